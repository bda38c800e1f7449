"""One table with a column `v` of any kind, in any format, and that column in every role.

Row i holds the k[i]-th of six values. What each role must give is worked out from k and from the values' numbers alone.
"""

import datetime as dt
import uuid
from dataclasses import dataclass
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet
import pyreadstat
import pytest

import leastwise as lw
from tests.support import close

ROWS = 72


@dataclass(frozen=True)
class Kind:
    """Each of the `spellings` gives the same values, in their order as `levels`.

    A format must hold all that the kind `needs`. A kind that `is_measured` gets a slope on its `numbers`.
    """

    spellings: list
    levels: list
    numbers: list | None = None
    dtype: object = None
    needs: frozenset = frozenset()
    is_measured: bool = True
    has_order: bool = True
    second: str | None = None  # the second value in a condition, if not its level in quotes


def kind(spellings, levels, numbers=None, dtype=None, needs="", **others):
    return Kind(spellings, levels, numbers, dtype, frozenset(needs.split()), **others)


def days(stamps):
    return [(pd.Timestamp(stamp).value / 86_400e9) for stamp in stamps]


DOSES = [0.1, 0.3, 0.7, 1.1, 2.5, 3.3]
DAYS = ["2019-12-31", "2020-01-01", "2020-01-03", "2020-02-29", "2020-03-02", "2020-07-01"]
TIMES = [*DAYS[:4], "2020-03-02T08:30:00", "2020-03-02T23:59:59"]
BERLIN = pd.to_datetime(
    ["2021-03-26", "2021-03-27", "2021-03-29", "2021-04-02", "2021-10-31", "2021-11-01"]
).tz_localize("Europe/Berlin")
CLOCK = ["00:00:00", "06:30:00", "08:00:05", "12:00:00", "18:45:00", "23:00:00"]
SPANS = ["00:45:00", "12:00:00", "1 day", "1 day 02:30:00", "3 days", "10 days 00:00:30"]
WORDS = ["Ash", "béta", "New York", "WD", "x1", "zed"]
RANKS = ["low", "mid", "high", "top", "best", "all in"]
IDS = sorted(uuid.UUID(int=k * 0x2545F4914F6CDD1D_9E3779B97F4A7C15 % 2**128) for k in range(1, 7))


def in_days(texts):
    return [pd.Timedelta(text) / pd.Timedelta(days=1) for text in texts]


KINDS = {
    "float64": kind([DOSES], list(map(str, DOSES)), DOSES, second="0.3"),
    "float32": kind([DOSES], list(map(str, DOSES)), DOSES, "float32", second="0.3"),
    "signed zeros": kind([[0.0, 1, 2, 3, 5, 8], [-0.0, 1, 2, 3, 5, 8]], list("012358"), [0, 1, 2, 3, 5, 8], second="1"),
    "small floats": kind(
        [[k * 1e-7 for k in (1, 2, 4, 8, 16, 32)]],
        ["1e-07", "2e-07", "4e-07", "8e-07", "1.6e-06", "3.2e-06"],
        [k * 1e-7 for k in (1, 2, 4, 8, 16, 32)],
        second="2e-7",
    ),
    "integers": kind(
        [[2, 3, 10, 11, 20, 100]], ["2", "3", "10", "11", "20", "100"], [2, 3, 10, 11, 20, 100], second="3"
    ),
    "long integers": kind([[2**60 + k for k in range(6)]], [str(2**60 + k) for k in range(6)], needs="int64"),
    "decimals": kind(
        [[Decimal(str(dose)) for dose in DOSES]], list(map(str, DOSES)), DOSES, object, "objects", second="0.3"
    ),
    "truths": kind(
        [[False, True]], ["FALSE", "TRUE"], [0, 1], needs="truths", is_measured=False, has_order=False, second="TRUE"
    ),
    "text": kind(
        [WORDS, [" Ash", "be\u0301ta", "New  York", "WD ", "x1", "zed\xa0"]], WORDS, is_measured=False, has_order=False
    ),
    "uuids": kind([IDS], list(map(str, IDS)), dtype=object, needs="objects uuids", is_measured=False, has_order=False),
    "categories": kind([RANKS], RANKS, dtype=pd.CategoricalDtype(RANKS), needs="categories", is_measured=False),
    "integer categories": kind(
        [[1, 2, 5, 10, 20, 30]],
        ["1", "2", "5", "10", "20", "30"],
        [1, 2, 5, 10, 20, 30],
        "category",
        "categories any-categories",
        is_measured=False,
        second="2",
    ),
    "date categories": kind(
        [pd.to_datetime(DAYS)], DAYS, days(DAYS), "category", "categories any-categories", is_measured=False
    ),
    "dates": kind([[dt.date.fromisoformat(day) for day in DAYS]], DAYS, days(DAYS), object),
    "dates as text": kind([DAYS, [f"{day} 00:00:00" for day in DAYS]], DAYS, days(DAYS)),
    "timestamps": kind([pd.to_datetime(TIMES, format="ISO8601")], TIMES, days(TIMES)),
    "zoned": kind(
        [BERLIN],
        [stamp.isoformat()[:19] for stamp in BERLIN.tz_convert("UTC")],
        days(BERLIN),
        needs="zones",
        second='"2021-03-27"',
    ),
    "durations": kind([pd.to_timedelta(SPANS)], SPANS, in_days(SPANS), needs="durations"),
    "times of day": kind([[dt.time.fromisoformat(time) for time in CLOCK]], CLOCK, in_days(CLOCK), object, "times"),
}


def table(name, seed):
    """The frame, and each row's k. The last row's v is missing, where its type allows that."""
    own = KINDS[name]
    random = np.random.default_rng(seed)
    k = random.permutation(ROWS) % len(own.levels)
    cells = [own.spellings[random.integers(len(own.spellings))][each] for each in k]
    x = random.normal(size=ROWS).round(3)
    frame = pd.DataFrame({"x": x, "y": (x + np.sin(k) + random.normal(size=ROWS)).round(3)})
    frame["v"] = pd.Series(cells, dtype=own.dtype)
    if frame.v.dtype.kind not in "ib":
        frame.loc[ROWS - 1, "v"] = None
        k[-1] = -1
    return frame, k


def as_arrow(frame):
    if frame.v.dtype == object and isinstance(frame.v[0], uuid.UUID):
        cells = pa.array([cell and cell.bytes for cell in frame.v], pa.binary(16)).cast(pa.uuid())
        return pa.table(frame[["x", "y"]]).append_column("v", cells)
    return pa.table(frame)


def as_polars(frame):
    if frame.v.dtype == object and isinstance(frame.v[0], uuid.UUID):
        return pl.from_pandas(frame[["x", "y"]]).with_columns(v=pl.Series(list(frame.v), dtype=pl.Object))
    table = pl.from_pandas(frame)
    is_category = frame.v.dtype == "category"
    return table.with_columns(pl.col("v").cast(str).cast(pl.Enum(frame.v.cat.categories))) if is_category else table


def as_relation(frame):
    connection = duckdb.connect()
    connection.sql("set timezone = 'Europe/Berlin'")
    as_in_old_pandas = {"str": object, "timedelta64[us]": "timedelta64[ns]"}.get(str(frame.v.dtype), frame.v.dtype)
    rows = connection.from_df(frame.astype({"v": as_in_old_pandas}))
    rows.create("t")
    return connection.table("t"), connection


def with_value_labels(write):
    def written(frame, path):
        labels = {}
        if frame.v.dtype == "category":
            labels = {"v": dict(enumerate(frame.v.cat.categories, 1))}
            frame = frame.assign(v=(frame.v.cat.codes + 1).where(frame.v.notna()))
        write(frame, str(path), **({"variable_value_labels": labels} if labels else {}))

    return written


def to_stata(frame, path):
    """pandas keeps a float32 as Stata's float, where pyreadstat writes a double."""
    if frame.v.dtype == "float32":
        frame.to_stata(path, write_index=False)
    else:
        with_value_labels(pyreadstat.write_dta)(frame, path)


def to_workbook(frame, path):
    import openpyxl

    book = openpyxl.Workbook()
    for row in [list(frame), *frame.astype(object).where(frame.notna(), None).itertuples(index=False)]:
        book.active.append([str(cell) if isinstance(cell, uuid.UUID) else cell for cell in row])
    book.save(path)


def file(suffix, write):
    def stored(frame, folder):
        write(frame, folder / f"table.{suffix}")
        return folder / f"table.{suffix}"

    return stored


def two_files(frame, folder):
    pa.parquet.write_table(as_arrow(frame[: ROWS // 2]), folder / "first.parquet")
    frame[ROWS // 2 :].to_csv(folder / "second.csv", index=False)
    return [folder / "first.parquet", folder / "second.csv"]


def relation(frame, _):
    rows, connection = as_relation(frame)
    CONNECTIONS.append(connection)
    return rows


def duckdb_csv(frame, path):
    rows, _connection = as_relation(frame)
    rows.to_csv(str(path))


CONNECTIONS = []  # a relation needs its connection alive
TEXT = "int64 objects uuids truths zones durations times"
ARROW = f"{TEXT} categories any-categories"
parquet = file("parquet", lambda frame, path: pa.parquet.write_table(as_arrow(frame), path))
FORMATS = {  # how to store a frame in a folder, and what that holds
    "pandas": (lambda frame, _: frame, ARROW),
    "records": (lambda frame, _: frame.astype(object).where(frame.notna(), None).to_dict("records"), TEXT),
    "Arrow": (lambda frame, _: as_arrow(frame), ARROW),
    "Polars": (lambda frame, _: as_polars(frame), f"{TEXT} categories"),
    "lazy Polars": (lambda frame, _: as_polars(frame).lazy(), f"{TEXT} categories"),
    "DuckDB": (relation, f"{TEXT} categories"),
    "dataset": (lambda frame, folder: pa.dataset.dataset(parquet(frame, folder)), ARROW),
    "Parquet": (parquet, ARROW),
    "Feather": (file("feather", lambda frame, path: pa.feather.write_feather(as_arrow(frame), path)), ARROW),
    "CSV": (file("csv", lambda frame, path: frame.to_csv(path, index=False)), TEXT),
    "German CSV": (
        file(
            "csv",
            lambda frame, path: frame.to_csv(
                path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M:%S%z"
            ),
        ),
        "int64 uuids truths zones times",
    ),
    "CSV from Polars": (
        file("csv", lambda frame, path: as_polars(frame).write_csv(path)),
        "int64 objects truths zones times",
    ),
    "CSV from DuckDB": (file("csv", duckdb_csv), TEXT),
    "Parquet and CSV": (two_files, TEXT),
    "workbook": (file("xlsx", to_workbook), "objects uuids truths durations times"),
    "Stata": (file("dta", to_stata), "categories times"),
    "SPSS": (file("sav", with_value_labels(pyreadstat.write_sav)), "categories times"),
    "SAS": (file("xpt", with_value_labels(pyreadstat.write_xport)), "times"),
}


def holds(what, name):
    return KINDS[name].needs <= set(what.split())


def least_squares(columns, y):
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), *columns]), y)[0]


def assert_every_role(name, frame, k, data):
    own = KINDS[name]
    plain = frame[["x", "y"]].assign(k=k)[k >= 0]
    x, y, k = plain.to_numpy().T
    k = k.astype(int)
    by_dummies = least_squares([x, *(k == each for each in range(1, len(own.levels)))], y)
    digits = 1e-6 if own.dtype == "float32" else 1e-9

    fit = lw.ols("y ~ x + factor(v)", data)
    assert fit.terms[2:] == [f"factor(v){level}" for level in own.levels[1:]]
    close(fit.coef, by_dummies)
    if not own.is_measured:
        assert lw.ols("y ~ x + v", data).terms[2:] == [f"v{level}" for level in own.levels[1:]]
    if own.numbers:
        numbers = np.array(own.numbers, float)[k]
        close(lw.ols("v ~ x", data).coef, least_squares([x], numbers), digits)
        if own.is_measured:
            close(
                lw.ols("y ~ x + v", data).coef[1:],
                least_squares([x, (numbers - numbers.mean()) / numbers.std()], y)[1:] / [1, numbers.std()],
                digits,
            )
    close(lw.ols("y ~ x | v", data).coef, by_dummies[1])
    close(lw.ols("y ~ x", data, cluster="v", cov="HC1").se, lw.ols("y ~ x", plain, cluster="k", cov="HC1").se)
    close(lw.ols("y ~ x", data, folds="v", where="!is.na(v)").mse, lw.ols("y ~ x", plain, folds="k").mse)
    fits = lw.ols("y ~ x", data, by="v")
    close(fits.coef, [least_squares([x[k == each]], y[k == each]) for each in range(len(own.levels))])
    close(fits[own.levels[1]].coef, fits.coef[1])
    second = own.second or f'"{own.levels[1]}"'
    close(lw.ols("y ~ x", data, where=f"v == {second}").coef, fits.coef[1])
    close(lw.ols(f"y ~ x + I(v == {second})", data).coef, least_squares([x, k == 1], y))
    if own.has_order:
        hac = {"cov": "HAC", "lags": 2}
        close(lw.ols("y ~ x", data, time="v", **hac).se, lw.ols("y ~ x", plain, time="k", **hac).se)
        close(lw.ols("y ~ x", data, time="v", where="!is.na(v)").mse, lw.ols("y ~ x", plain, time="k").mse)
    else:
        with pytest.raises(lw.LeastwiseError, match="do not show which comes first"):
            lw.ols("y ~ x", data, time="v", cov="HAC", lags=1)


def models_of(data):
    formulas = ["y ~ x + factor(v)", "y ~ x | v", "y ~ x + v"]
    return [*(lw.ols(formula, data) for formula in formulas), lw.ols("y ~ x", data, by="v")]
