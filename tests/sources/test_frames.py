import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import leastwise as lw
from tests.support import close, mixed_frame, sample

FRAME = mixed_frame(90).assign(flag=lambda f: f.z > 4, day=pd.date_range("2024-01-01", periods=90))
FRAME.loc[3, "x"], FRAME.loc[5, "g"] = np.nan, None
FORMULA = "y ~ x + g + fold + flag + day"
KINDS = {
    "pandas": lambda: FRAME,
    "nullable": FRAME.convert_dtypes,
    "arrow-backed": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda: FRAME.astype(object),
    "categorical": lambda: FRAME.astype({"g": "category"}),
    "time zone": lambda: FRAME.assign(day=FRAME.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "ISO text": lambda: FRAME.assign(day=FRAME.day.astype(str)),
    "decimals and dates": lambda: FRAME.assign(fold=[Decimal(k) for k in FRAME.fold], day=FRAME.day.dt.date),
    "polars": lambda: pl.from_pandas(FRAME),
    "polars categorical": lambda: pl.from_pandas(FRAME).cast({"g": pl.Categorical, "day": pl.Date}),
    "lazy": lambda: pl.from_pandas(FRAME).lazy(),
    "arrow": lambda: pa.Table.from_batches(pa.table(FRAME).to_batches(7)),
    "dict of lists": lambda: FRAME.to_dict("list"),
    "dict of series": lambda: dict(FRAME.items()),
    "records": lambda: FRAME.to_records(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_table_gives_the_same_fit(kind, small_batches):
    clean = FRAME.dropna()
    X = np.column_stack([clean.x, clean.g == "b", clean.g == "c", clean.fold, clean.flag, 19723 + clean.index])
    fit, right = lw.ols(FORMULA, KINDS[kind]()), lw.ols(X, clean.y.to_numpy())
    assert fit.terms == ["(Intercept)", "x", "gb", "gc", "fold", "flagTRUE", "day"]
    assert fit.dropped == {"x": 1, "g": 1}
    close(fit.coef, right.coef)
    with pytest.warns(lw.LeastwiseWarning, match="2 rows"):
        close(np.delete(lw.ols(FORMULA, FRAME).predict(KINDS[kind]()), [3, 5]), right.predict(X))


def test_a_polars_enum_keeps_its_order():
    assert lw.ols("y ~ g", pl.from_pandas(FRAME).cast({"g": pl.Enum(["c", "a", "b"])})).terms[1:] == ["ga", "gb"]


@pytest.mark.parametrize("convert", [lambda f: f, pl.from_pandas, pa.table])
def test_frames_keep_their_names_as_x_and_y(convert):
    frame = convert(FRAME[["z", "h"]])
    fit = lw.ols(frame, convert(FRAME[["y"]]))
    assert fit.terms == ["(Intercept)", "z", "hv"]
    close(fit.score(frame, FRAME.y), lw.ols("y ~ z + h", FRAME).r2)


def test_arrays_and_frames_mix_at_predict():
    frame = FRAME[["z", "w"]]
    right = lw.ols(frame, FRAME.y).predict(frame)
    close(lw.ols(frame, FRAME.y).predict(frame.to_numpy()), right, 0)
    close(lw.ols(frame.to_numpy(), FRAME.y).predict(frame), right, 0)
    close(lw.ols(frame, FRAME.y).predict(frame.iloc[0].to_dict()), right[:1], 0)
    close(lw.ols(frame, FRAME.y).predict(frame.iloc[0][::-1]), right[:1], 0)
    close(lw.ols(FRAME.z, FRAME.y).predict(4.0), lw.ols("y ~ z", FRAME).predict([4.0]), 0)
    assert len(lw.ols(frame, FRAME.y).predict(frame[:0])) == 0


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.coo_matrix, sparse.csc_array])
def test_sparse_input(kind, small_batches):
    X, y = sample(300, 4)
    X[X < 3] = 0
    close(lw.ols(kind(X), y).predict(kind(X)), lw.ols(X, y).predict(X))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "?", "4", "4", "2"], r"numbers as text: it has '\?' at row 2"),
        ([1.5, 2, "n.d.", 4, 4, 2], "'n.d.' at row 2"),
        (["1 kg", "2 kg", "3 kg"] * 2, "with a unit"),
        (["13/01/2024", "14/01/2024"] * 3, "dates as text"),
        ([[1], [2], [3, 4]] * 2, "holds values of type list"),
    ],
)
def test_disguised_numbers_never_become_dummies(cells, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols("y ~ x", pd.DataFrame({"x": cells, "y": range(6)}))


def test_a_column_of_another_kind_at_predict():
    fit = lw.ols("y ~ z + day", FRAME)
    with pytest.raises(lw.LeastwiseError, match="held dates"):
        fit.predict({"z": [1], "day": [45000]})
    with pytest.raises(lw.LeastwiseError, match="'z' must hold numbers"):
        fit.predict({"z": ["one"], "day": [datetime.date(2024, 1, 1)]})
    with pytest.raises(lw.LeastwiseError, match="no column 'day'"):
        fit.predict({"z": [1]})


def test_clock_times_are_not_called_numbers_with_a_unit():
    with pytest.raises(lw.LeastwiseError, match="times of day or durations"):
        lw.ols("y ~ t", {"t": ["00:30", "01:30", "02:30"] * 3, "y": range(9)})
