import os
import signal
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import leastwise as lw
from tests.engines.agreement import (
    FORMULA,
    FRAME,
    assert_agrees,
    assert_agrees_in_time,
    assert_handles_the_rest,
    require,
)
from tests.engines.events import assert_events_agree
from tests.engines.iv import assert_instruments_agree
from tests.engines.lasso import assert_lasso_agrees
from tests.engines.many import assert_many_agree
from tests.engines.subsets import assert_selection_agrees
from tests.least_squares.fixed_effects.panels import assert_engine_agrees, panel
from tests.one_table import KINDS, assert_every_role, holds, table
from tests.support import ROOT, close, examples, sample

require("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
from distributed import Client, LocalCluster  # noqa: E402

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "dashboard": False},
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def cut(*ends):
    return dd.from_delayed(
        [dask.delayed(FRAME[a:b]) for a, b in pairwise([0, *ends, 400])], meta=FRAME[:0], verify_meta=False
    )


@pytest.mark.parametrize("ends", [(), (0, 2, 2, 5, 399), range(10, 400, 10)], ids=["one", "empty and tiny", "a tree"])
def test_any_partitioning_agrees_with_memory(ends):
    assert_agrees(cut(*ends))


@pytest.mark.parametrize("ends", [(0, 2, 2, 5, 399), range(20, 400, 20)], ids=["empty and tiny", "a tree"])
def test_time_runs_on_across_partitions(ends):
    assert_agrees_in_time(cut(*ends))


def test_the_rest(tmp_path):
    assert_handles_the_rest(cut(150), tmp_path)


def test_predict_is_a_lazy_column():
    fit, frame = lw.ols(FORMULA, FRAME), dd.from_pandas(FRAME.dropna(), npartitions=3)
    assert isinstance(fit.predict(frame), dd.Series)
    close(frame.assign(fit=fit.predict(frame)).compute().fit, fit.predict(FRAME.dropna()), 0)
    close(fit.interval(frame).compute(), fit.interval(FRAME.dropna()), 1e-13)
    close(lw.ols(frame[["x", "g"]], frame.y, weights=frame.w).se, lw.ols("y ~ x + g", FRAME, weights="w").se)


def test_unseen_levels_on_the_scale_of_the_data():
    fit = lw.ols("log(y) ~ z * g", FRAME[FRAME.g != "c"])
    options = {"scale": "response", "unseen": "average"}
    close(fit.predict(dd.from_pandas(FRAME, npartitions=3), **options).compute(), fit.predict(FRAME, **options), 1e-13)


def test_columns_named_like_the_attributes_of_an_array():
    frame = dd.from_pandas(FRAME.rename(columns={"z": "chunks", "w": "rechunk"}), npartitions=3)
    close(lw.ols("y ~ chunks + rechunk", frame).coef, lw.ols("y ~ z + w", FRAME).coef)


def test_what_is_no_frame_or_array_is_refused():
    with pytest.raises(lw.LeastwiseError, match="Give a Dask frame or array"):
        lw.ols("y ~ z", dask.delayed(FRAME))


def restarting(*ends):
    """As read_csv makes them: the divisions are unknown, and the index starts again in each partition."""
    parts = [dask.delayed(FRAME[a:b].reset_index(drop=True)) for a, b in pairwise([0, *ends, 400])]
    return dd.from_delayed(parts, meta=FRAME[:0], verify_meta=False)


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (restarting(100, 300), restarting(100, 300).y),
        lambda: (restarting(100, 300), restarting(100, 300)[["y"]]),
        lambda: (restarting(100, 300), da.from_array(FRAME.y.to_numpy(), ((100, 200, 100),))),
        lambda: (dd.from_pandas(FRAME, npartitions=3), dd.from_pandas(FRAME, npartitions=7).y),
    ],
    ids=["series", "frame", "array", "known divisions"],
)
def test_x_and_y_from_different_collections(pair):
    X, y = pair()
    fit = lw.ols(X[["z", "g"]], y)
    right = lw.ols(FRAME[["z", "g"]], FRAME.y)
    close(fit.se, right.se)
    close(fit.residuals(X[["z", "g"]], y).compute(), right.residuals(FRAME[["z", "g"]], FRAME.y), atol=1e-12)


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (restarting(100, 300), restarting(200).y),
        lambda: (restarting(100, 300), restarting(100, 200).y),
        lambda: (restarting(100, 300), da.from_array(FRAME.y.to_numpy(), 134)),
        lambda: (restarting(100, 300), da.from_array(FRAME.y.to_numpy(), 200)),
        lambda: (dd.from_pandas(FRAME, npartitions=3), dd.from_pandas(FRAME[9:], npartitions=3).y),
    ],
    ids=["fewer partitions", "other cuts", "other chunks", "fewer chunks", "other rows"],
)
def test_x_and_y_that_do_not_line_up_are_refused(pair):
    X, y = pair()
    with pytest.raises(lw.LeastwiseError, match="cannot be matched"):
        lw.ols(X[["z"]], y)


def test_x_and_y_of_different_widths_from_many_parquet_files(tmp_path):
    dd.from_pandas(FRAME, npartitions=12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    close(lw.ols(frame[["z", "w", "g", "h"]], frame.y).coef, lw.ols("y ~ z + w + g + h", FRAME).coef)


DECIMALS = pd.DataFrame(
    {
        "count": [None] * 50 + [Decimal(k) for k in FRAME.fold[50:].tolist()],
        "price": [Decimal(f"{k / 2:.2f}") for k in FRAME.fold],
        "code": FRAME.fold.astype(str).astype(object),
        "y": FRAME.y,
    }
)


@pytest.mark.parametrize(
    "make",
    [
        lambda: dd.from_pandas(DECIMALS, npartitions=8),
        lambda: dd.from_map(lambda k: DECIMALS[k : k + 50], range(0, 400, 50), meta=DECIMALS[:0]),
    ],
    ids=["from_pandas", "from_map"],
)
def test_decimals_are_numbers_and_text_is_text(make):
    frame = make()
    for formula in ("y ~ count", "y ~ price", "y ~ factor(price)", "y ~ code", "price ~ y"):
        fit = lw.ols(formula, frame)
        right = lw.ols(formula, DECIMALS)
        assert fit.terms == right.terms
        close(fit.coef, right.coef)
    assert lw.ols("y ~ n", frame[frame.y > 0].rename(columns={"count": "n"})).terms[1:] == ["n"]
    assert len(lw.ols("y ~ count", frame.astype({"count": "string"})).terms) == 5
    close(lw.ols(frame.y, frame.price).coef, right.coef)
    fit = lw.ols("y ~ price", DECIMALS)
    close(fit.predict(frame).compute(), fit.predict(DECIMALS), 0)


@pytest.mark.parametrize(
    "hide",
    [
        lambda frame: frame.persist(),
        lambda frame: frame.map_partitions(pd.DataFrame.copy, meta=frame._meta),
        lambda frame: frame[frame.price.str.len() > 0],
    ],
    ids=["persist", "map_partitions", "used as text"],
)
def test_digits_of_unknown_origin_are_refused_with_advice_that_works(hide):
    frame = hide(dd.from_pandas(DECIMALS, npartitions=3))
    with pytest.raises(lw.LeastwiseError, match="'count' holds digits as text"):
        lw.ols("y ~ count", frame)
    close(lw.ols("y ~ count", frame.astype({"count": float})).coef, lw.ols("y ~ count", DECIMALS).coef)
    assert len(lw.ols("y ~ code", frame.astype({"code": "category"})).terms) == 5
    assert len(lw.ols("y ~ factor(code)", frame).terms) == 5


def test_the_example_in_the_docs(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = {}
    exec(next(code for _, code, _ in examples("docs/large-data.md") if "dask" in code), names)
    assert names["fit"].n == 342


def test_arrays():
    X, y = sample(500, 6)
    lazy, folds = da.from_array(X, chunks=((3, 0, 297, 200), 4)), np.arange(500) % 3
    fit, right = (
        lw.ols(lazy, da.from_array(y, 111), weights=abs(lazy[:, 0]), cov="HC1"),
        lw.ols(X, y, weights=abs(X[:, 0]), cov="HC1"),
    )
    close([fit.coef, fit.se], [right.coef, right.se], 1e-10)
    close(lw.ridge(lazy, y, folds=folds).cv["mse"], lw.ridge(X, y, folds=folds).cv["mse"], 1e-10)
    assert isinstance(fit.predict(lazy), da.Array)
    close(fit.residuals(lazy, y).compute(), fit.residuals(X, y), 0)
    close(lw.ols(lazy[:, 0], y).predict(lazy[:, 0]).compute(), lw.ols(X[:, 0], y).predict(X[:, 0]))


def test_a_model_of_named_or_chosen_columns_predicts_from_an_array():
    X, y = sample(500, 6)
    lazy = da.from_array(X, chunks=(200, 4))
    for fit in (lw.subsets(lazy, y).best(2), lw.ols(dict(zip("abcxde", X.T, strict=True)), y)):
        close(fit.predict(lazy).compute(), fit.predict(X))
        close(fit.score(lazy, y), fit.score(X, y))
        with pytest.raises(lw.LeastwiseError, match="X has 2 columns"):
            fit.predict(lazy[:, :2])


def test_workers_start_no_threads(client):
    lw.ols(da.random.default_rng(0).normal(size=(2_000_000, 3), chunks=1_000_000), np.arange(2e6))
    names = client.run(lambda: [thread.name for thread in __import__("threading").enumerate()])
    assert not any(name.startswith("leastwise") for own in names.values() for name in own)


def test_a_worker_killed_mid_fit(client, tmp_path):
    marker, before = tmp_path / "killed", set(client.run(os.getpid).values())

    def fatal(part):
        if part.index[0] == 200 and not marker.exists():
            marker.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    fit = lw.ols("y ~ z + g", dd.from_pandas(FRAME, npartitions=20).map_partitions(fatal, meta=FRAME[:0]))
    assert int(marker.read_text()) in before
    assert fit.n == 400
    close(fit.se, lw.ols("y ~ z + g", FRAME).se, 1e-12)


@pytest.mark.parametrize("partitions", [1, 37])
def test_absorbed_effects(partitions):
    assert_engine_agrees(lambda frame: dd.from_pandas(frame, npartitions=partitions), lambda column: column.compute())


@pytest.mark.parametrize("cv", [4, "forward"])
def test_absorbed_effects_are_measured_on_the_folds_that_dummies_get(cv):
    data = dd.from_pandas(panel(), npartitions=3)
    close(lw.ols("y ~ x | firm", data, cv=cv).mse, lw.ols("y ~ x + firm", data, cv=cv).mse)


def test_the_lasso():
    assert_lasso_agrees(cut(3, 150, 151))


def test_instruments():
    assert_instruments_agree(cut(3, 150, 151))


def test_subsets_and_pcr():
    assert_selection_agrees(cut(3, 150, 151))


def test_event_studies():
    assert_events_agree(lambda frame: dd.from_pandas(frame, npartitions=3))


def test_many_fits():
    assert_many_agree(cut(0, 2, 150), lambda lazy: lazy.compute().to_numpy())


def test_a_damaged_sparse_block_is_refused():
    def damaged(block):
        matrix = sparse.csc_array(block)
        matrix.indices[0] = 10**9
        return matrix

    X, y = sample(60, 3)
    blocks = da.from_array(X, chunks=(30, 3)).map_blocks(damaged, meta=np.empty((0, 0)))
    with pytest.raises(lw.LeastwiseError, match="not a valid sparse matrix"):
        lw.ols(blocks, y)


@pytest.mark.parametrize(
    "name", [name for name in KINDS if holds("int64 truths zones durations categories any-categories", name)]
)
def test_a_column_of_each_kind_in_every_role(name):
    frame, k = table(name, seed=2)
    with dask.config.set(scheduler="synchronous"):
        assert_every_role(name, frame, k, dd.from_pandas(frame, npartitions=3))


@pytest.fixture
def merged():
    random = np.random.default_rng(0)
    left = pd.DataFrame({"id": random.permutation(4000), "x": random.normal(size=4000)})
    right = left.assign(y=2 * left.x).drop(columns="x").sample(frac=1, random_state=0)
    return dd.from_pandas(left, npartitions=5).merge(
        dd.from_pandas(right, npartitions=5), on="id", shuffle_method="tasks"
    )


def test_x_and_y_from_one_merged_frame(merged):
    for frame in (merged, merged.persist()):
        fit = lw.ols(frame[["x"]], frame.y)
        close(fit.coef[1], 2)
        scored = frame.assign(fit=fit.predict(frame)).compute()
        close(scored.fit, scored.y, atol=1e-12)


def test_x_and_y_that_were_shuffled_apart_are_refused(merged):
    X, y = merged[["x"]], merged.y
    arrays = X.to_dask_array(lengths=True), y.to_dask_array(lengths=True)
    for pair in [
        (X.persist(), y),
        (X, y.persist()),
        (X.persist(), y.persist()),
        (arrays[0].persist(), arrays[1]),
        arrays,
    ]:
        with pytest.raises(lw.LeastwiseError, match="Persist one Dask frame"):
            lw.ols(*pair)


@pytest.mark.parametrize("method", ["p2p", "tasks", "disk"])
def test_each_way_of_shuffling_is_seen(method):
    frame = dd.from_pandas(FRAME, npartitions=3)
    for shuffled in (
        frame.shuffle("g", shuffle_method=method),
        frame.merge(frame[["x"]], on="x", shuffle_method=method),
    ):
        with pytest.raises(lw.LeastwiseError, match="Persist one Dask frame"):
            lw.ols(frame[["x"]], shuffled.y)


def test_x_and_y_with_an_index_that_names_each_row_may_be_persisted_apart(merged):
    frame = merged.set_index("id", divisions=[0, 2000, 3999], shuffle_method="tasks")
    close(lw.ols(frame[["x"]].persist(), frame.y).coef[1], 2)


def test_a_frame_that_samples_anew_for_each_pass_is_refused():
    frame = dd.from_pandas(FRAME, npartitions=3)
    sampled = frame.map_partitions(lambda part: part.sample(frac=0.5), meta=FRAME[:0])
    with pytest.raises(lw.LeastwiseError, match=r"other rows.*\.persist\(\)"):
        lw.ols(FORMULA, sampled, cov="HC1")
    held = sampled.persist()
    close(lw.ols(FORMULA, held, cov="HC1").se, lw.ols(FORMULA, held.compute(), cov="HC1").se)


def test_lags_are_refused_by_name():
    with pytest.raises(lw.LeastwiseError, match=r"'lag\(z\)' is not computed on a cluster"):
        lw.ols("y ~ lag(z)", dd.from_pandas(FRAME, npartitions=2), time="x")
