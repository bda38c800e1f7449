"""Dictionaries, decimals and long integers: distinct values stay distinct, and a level is the same from any source."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.sources import levels
from leastwise.sources.convert import to_column
from tests.support import close, sample

N = 600
GROUP = np.arange(N) // 30  # in runs, so that batches differ
X, Y = sample(N, 1)
X = X[:, 0]
MEANS = [Y[k == GROUP].mean() for k in range(20)]


def decimals(kind):
    return lambda ids: pa.chunked_array([pa.array(map(Decimal, part), kind) for part in (ids[:7], ids[7:])])


HOLDERS = {
    "list": list,
    "objects": lambda ids: pd.Series(ids, dtype=object),
    "Decimal objects": lambda ids: pd.Series(map(Decimal, ids)),
    "decimal128": decimals(pa.decimal128(38, 0)),
    "decimal256": decimals(pa.decimal256(50, 0)),
    "Int128": lambda ids: pl.Series(ids, dtype=pl.Int128),
}
LABEL_HOLDERS = HOLDERS | {
    "decimal with places": decimals(pa.decimal256(50, 2)),
    "categorical": lambda ids: pd.Categorical(pd.Series(ids, dtype=object)),
}


@pytest.mark.slow
@pytest.mark.parametrize("first", [-(10**19) - 5, 10**18, 2**63 - 10, 2**64 - 10, 10**37])
@pytest.mark.parametrize("holder", LABEL_HOLDERS)
def test_long_ids_are_distinct_groups(holder, first, small_batches):
    ids = [first + k for k in GROUP.tolist()]
    data = {"y": Y, "x": X, "id": LABEL_HOLDERS[holder](ids)}
    close(lw.ols("y ~ x", data, cluster="id").se, lw.ols(X, Y, cluster=GROUP).se, 1e-12)
    fit = lw.ols("y ~ factor(id) - 1", data)
    assert sorted(fit.terms) == sorted(f"factor(id){first + k}" for k in range(20))
    for other in ("list", "decimal128"):
        close(fit.predict({"id": HOLDERS[other](ids[::30])}), MEANS)


@pytest.mark.parametrize("holder", HOLDERS)
def test_long_integers_are_exact_as_numbers(holder, small_batches):
    values = HOLDERS[holder]([10**19 + k for k in GROUP.tolist()])
    close(lw.ols("y ~ id", {"y": Y, "id": values}).coef[1], np.polyfit(GROUP, Y, 1)[0])
    trained = lw.ols("y ~ factor(id)", {"y": Y, "id": np.uint64(10**19) + GROUP.astype(np.uint64)})
    close(trained.predict({"id": values})[::30], MEANS)


@given(st.sampled_from([(pa.decimal128, 31), (pa.decimal256, 31), (pa.decimal128, 9)]), st.data())
def test_whole_decimals_convert_exactly(kind, data):
    make, digits = kind
    values = data.draw(st.lists(st.none() | st.integers(1 - 10**digits, 10**digits - 1)))
    column = to_column(pa.array([0, *values], make(digits, 0))[1:], "x", None, str).exact()
    assert [None if np.isnan(hi) else int(hi) + int(lo) for hi, lo in zip(column.hi, column.lo, strict=True)] == values


@pytest.mark.skipif(not hasattr(pa, "decimal32"), reason="needs Arrow 19")
@pytest.mark.parametrize("bits", [32, 64])
def test_narrow_decimals(bits):
    data = {"y": Y, "g": pa.array((GROUP - 9).tolist(), getattr(pa, f"decimal{bits}")(5, 0))}
    close(lw.ols("y ~ g", data).coef[::-1], np.polyfit(GROUP - 9, Y, 1))
    close(lw.ols("y ~ factor(g) - 1", data).coef, MEANS)


def test_a_long_integer_beside_a_gap_in_a_list_is_not_rounded():
    fit = lw.ols("y ~ factor(id) - 1", {"y": [1, 2, 3, 4], "id": [10**18, 10**18 + 1, np.nan, 10**18]})
    close(fit.coef, [2.5, 2])


def test_a_decimal_has_the_level_of_the_equal_float_and_no_other():
    cells = ["0.10", "2.00", "0.0000001", "0.1000000000000000000001", "NaN"]
    fit = lw.ols("y ~ factor(g) - 1", {"y": range(10), "g": [Decimal(cell) for cell in cells * 2]})
    assert [term.removeprefix("factor(g)") for term in fit.terms] == ["1e-07", "0.1", cells[3], "2"]
    close(fit.predict({"g": [0.1, 2.0, 1e-7]}), [2.5, 3.5, 4.5])


@pytest.mark.parametrize("cell", [Decimal("Infinity"), 10**400], ids=["infinity", "too long"])
def test_a_number_beyond_floats_is_refused(cell):
    with pytest.raises(lw.LeastwiseError, match="infinite at row 1"):
        lw.ols("y ~ x", {"y": [1, 2, 3], "x": [Decimal(1), cell, None]})


def test_a_factor_of_numbers_first_and_text_later(small_batches):
    codes = pd.Series([k if k < 15 else f"K{k}" for k in GROUP.tolist()], dtype=object)
    close(lw.ols("y ~ factor(g)", {"y": Y, "g": codes}).predict({"g": codes[::30]}), MEANS)


@pytest.mark.parametrize(
    "make",
    [pd.Categorical, pd.CategoricalIndex, pd.Index, lambda cells: pd.array(cells, dtype="string")],
    ids=["Categorical", "CategoricalIndex", "Index", "array"],
)
def test_bare_pandas_arrays_are_columns(make):
    cells = make([f"g{k:02}" for k in GROUP])
    close(lw.ols("y ~ g - 1", {"y": pd.array(Y), "g": cells}).coef, MEANS)
    close(lw.ols(X, Y, cluster=cells).se, lw.ols(X, Y, cluster=GROUP).se, 1e-12)


def test_a_pandas_scalar_is_not_a_column():
    with pytest.raises(lw.LeastwiseError, match="not a column"):
        lw.ols("y ~ day", {"y": Y, "day": pd.Timestamp("2024-01-01")})


@pytest.mark.parametrize(
    ("entries", "names"),
    [
        (pa.array(["b", None, "a"]), ["b", "a"]),
        (pa.array([2.0, np.nan, 0.1]), ["2", "0.1"]),
        (pa.array([2.0, None, 0.1], pa.float32()), ["2", "0.1"]),
        (pa.array([7, None, 2**62 + 1]), ["7", str(2**62 + 1)]),
    ],
)
@pytest.mark.parametrize("opened", [lambda table: table, pa.Table.to_reader], ids=["table", "stream"])
def test_null_and_nan_entries_of_a_dictionary_are_missing(entries, names, opened):
    chunks = [
        pa.DictionaryArray.from_arrays([0, 1, 2], entries),
        pa.DictionaryArray.from_arrays([0, 1, None, 2], entries.take([2, 1, 0])),
    ]
    chunks = [pa.DictionaryArray.from_arrays(chunk.indices, chunk.dictionary, ordered=True) for chunk in chunks]
    fit = lw.ols("y ~ g - 1", opened(pa.table({"y": [1, 99, 2, 4, 99, 99, 7], "g": pa.chunked_array(chunks)})))
    assert fit.terms == [f"g{level}" for level in names]
    assert fit.dropped == {"g": 3}
    close(fit.coef, [4, 3])


@pytest.mark.parametrize("chunk_rows", [None, 25], ids=["pandas", "arrow chunks"])
def test_a_dictionary_is_converted_once_however_many_the_batches(chunk_rows, monkeypatch):
    frame = pd.DataFrame({"y": Y, "g": pd.Categorical(GROUP, categories=range(500))})
    data = pa.Table.from_batches(pa.table(frame).to_batches(chunk_rows)) if chunk_rows else frame
    converted = []
    monkeypatch.setattr(levels, "number_label", lambda value: converted.append(value) or f"{value:.0f}")
    monkeypatch.setattr("leastwise.sources.base.BATCH_CELLS", 64)
    close(lw.ols("y ~ g - 1", data).coef, MEANS)
    assert 500 <= len(converted) <= 2 * 500
