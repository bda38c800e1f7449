"""Polars lazy frames and DuckDB relations, which may give their rows in any order, or other rows each time."""

import itertools

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import leastwise as lw
from tests.support import close

RANDOM = np.random.default_rng(0)
N = 400
FRAME = pd.DataFrame({"id": np.arange(N), "g": np.arange(N) % 20, "x": RANDOM.normal(size=N)})
FRAME["y"] = 2 * FRAME.x + RANDOM.normal(size=N)
FIT = lw.ols("y ~ x", FRAME, cv=5)
LAZY = pl.from_pandas(FRAME).lazy()


def sql(query):
    duckdb.register("t", FRAME)
    return duckdb.sql(query)


UNORDERED = {
    "Polars sort": lambda: LAZY.sort("g"),
    "Polars top": lambda: LAZY.top_k(N, by="g"),
    "DuckDB sort": lambda: sql("select * from t order by g"),
    "DuckDB top": lambda: sql(f"select * from t order by g limit {N}"),
    "Polars join": lambda: LAZY.join(LAZY.select("id"), on="id"),
    "Polars grouping": lambda: LAZY.group_by("id").agg(pl.all().first()),
    "Polars unique": lambda: LAZY.unique("id").filter(pl.col("id") >= 0),
    "DuckDB join": lambda: sql("select a.* from t a join t b using (id)"),
    "DuckDB grouping": lambda: sql("select id, min(g) g, avg(x) x, avg(y) y from t group by id"),
    "DuckDB distinct": lambda: sql("select distinct * from t"),
    "DuckDB window": lambda: sql("select id, g, avg(x) over (partition by id) x, y from t"),
}
ORDERED = {
    "Polars filter": lambda: LAZY.filter(pl.col("id") >= 0).with_columns(pl.col("x").mean().over("id").alias("JOIN")),
    "Polars concat": lambda: pl.concat([LAZY.head(9), LAZY.tail(N - 9)]),
    "Polars kept order": lambda: LAZY.group_by("id", maintain_order=True).agg(pl.all().first()),
    "DuckDB filter": lambda: sql("select *, g as joined from t where id >= 0"),
}
BY_POSITION = {
    "y": lambda data: lw.ols(data.select("x"), FRAME.y.to_numpy()).coef,
    "weights": lambda data: lw.ols("y ~ x", data, weights=1.0 + FRAME.g.to_numpy()).coef,
    "clusters": lambda data: lw.ols("y ~ x", data, cluster=FRAME.g.to_numpy()).se,
    "groups": lambda data: lw.ols("y ~ x", data, by=FRAME.g.to_numpy()).coef,
    "predict": FIT.predict,
    "interval": lambda data: FIT.interval(data)["lower"],
    "residuals": FIT.residuals,
    "influence": lambda data: FIT.influence(data)["leverage"],
    "held out": FIT.held_out_predictions,
    "predict by group": lambda data: lw.ols("y ~ x", FRAME, by="g").predict(data),
    "predict from an array": lambda data: lw.ols(FRAME[["x"]].to_numpy(), FRAME.y).predict(data.select("x")),
    "HAC": lambda data: lw.ols("y ~ x", data, cov="HAC").se,
    "HAC by group": lambda data: lw.ols("y ~ x", data, cov="HAC", lags=1, by="g").se,
    "forward": lambda data: lw.ridge("y ~ x", data, cv="forward").mse,
    "splits": lambda data: lw.ols("y ~ x", data, cv=[(np.arange(300), np.arange(300, N))]).mse,
}


@pytest.mark.slow
@pytest.mark.parametrize("use", BY_POSITION)
@pytest.mark.parametrize("query", UNORDERED)
def test_rows_without_an_order_are_not_matched_by_position(query, use):
    with pytest.raises(lw.LeastwiseError, match=r"no fixed order.* \.(collect|df)\(\)"):
        BY_POSITION[use](UNORDERED[query]())


@pytest.mark.slow
@pytest.mark.parametrize("use", BY_POSITION)
@pytest.mark.parametrize("query", ORDERED)
def test_rows_with_an_order_are(query, use):
    close(BY_POSITION[use](ORDERED[query]()), BY_POSITION[use](pl.from_pandas(FRAME)))


@pytest.mark.slow
@pytest.mark.parametrize("query", UNORDERED)
def test_what_needs_no_order_works(query):
    for keywords in ({"cluster": "g", "cv": 4}, {"cov": "HAC", "time": "id"}, {"by": "g", "cov": "HC3"}):
        close(
            lw.ols("y ~ poly(x, 2)", UNORDERED[query](), **keywords).se, lw.ols("y ~ poly(x, 2)", FRAME, **keywords).se
        )
    close(FIT.score(UNORDERED[query]()), FIT.r2)


def changing(change):
    """A lazy frame whose rows are changed anew for each pass."""
    passes = itertools.count()
    return LAZY.map_batches(lambda rows: change(rows, next(passes)), projection_pushdown=False)


@pytest.mark.parametrize(
    "change",
    [
        lambda rows, k: rows.sample(fraction=0.5, seed=k),
        lambda rows, k: rows.head(N - k),
        lambda rows, k: rows.with_columns(pl.col("y") + 1e-3 * k),
        lambda rows, k: rows.with_columns(pl.col("y").shuffle(k)),
    ],
)
@pytest.mark.parametrize("keywords", [{"cov": "HC1"}, {"cluster": "g"}, {"cv": "loo"}])
def test_a_pass_with_other_rows_is_refused(change, keywords):
    with pytest.raises(lw.LeastwiseError, match=r"other rows when it was read again.* \.collect\(\)"):
        lw.ols("y ~ x", changing(change), **keywords)


def test_a_pass_in_another_order_or_rounded_otherwise_is_not():
    data = changing(lambda rows, k: rows.sample(N, shuffle=True, seed=k).with_columns(pl.col("y") * (1 + 1e-15 * k)))
    close(lw.ols("y ~ x", data, cov="HC1", cv=5).se, lw.ols("y ~ x", FRAME, cov="HC1").se)


def test_folds_are_not_dealt_twice_in_different_orders():
    with pytest.raises(lw.LeastwiseError, match="another order"):
        lw.ols("y ~ x | g", changing(lambda rows, k: rows.sample(N, shuffle=True, seed=k)), cv=5)


def test_a_relation_that_samples():
    with pytest.raises(lw.LeastwiseError, match=r"other rows.* \.df\(\)"):
        lw.ols("y ~ x", sql("select * from t where random() < 0.5"), cov="HC1")


def test_a_relation_over_a_stream_gives_one_pass():
    close(lw.ols("y ~ x", duckdb.from_arrow(pa.table(FRAME).to_reader())).coef, FIT.coef)
    with pytest.raises(lw.LeastwiseError, match=r"only (once|one pass).* \.df\(\)"):
        lw.ols("y ~ x", duckdb.from_arrow(pa.table(FRAME).to_reader()), cov="HC1")


def test_a_polars_that_cannot_stream_is_named(monkeypatch):
    monkeypatch.delattr(pl.LazyFrame, "collect_batches")
    with pytest.raises(lw.LeastwiseError, match="Polars 1.34"):
        lw.ols("y ~ x", LAZY)


def test_a_duckdb_that_cannot_stream_is_named(monkeypatch):
    monkeypatch.setattr(duckdb, "__version__", "1.1.0")
    with pytest.raises(lw.LeastwiseError, match="DuckDB 1.1.1"):
        lw.ols("y ~ x", sql("select * from t"))
