"""NumPy, Arrow and SciPy arrays as columns. Floats are never copied."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources import objects
from leastwise.sources.columns import BOOLEAN, EPSILON, EXACT_INTEGERS, Column, Kind, Labels, Numbers, as_labels

WhereIs = Callable[[int], str]  # a row's place, for a message
_NARROWEST_CAST = 128  # bits: shorter decimals are widened to this before they are encoded
_NATIVE = {np.dtype(np.float64): EPSILON, np.dtype(np.float32): 2.0**-23}
_TICKS_A_DAY = {"D": 1, "s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def to_column(values: Any, name: str, need: Kind | None, where_is: WhereIs) -> Column:
    if isinstance(values, Labels | Numbers):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return _masked(to_column(_unmasked(values), name, need, where_is), np.ma.getmaskarray(values))
    if isinstance(values, np.ndarray):
        return _from_numpy(values, name, need, where_is)
    if hasattr(values, "toarray"):
        return _from_numpy(values.toarray(), name, need, where_is)
    return _from_arrow(values, name, need)


def is_native(values: Any) -> bool:
    return type(values) is np.ndarray and values.dtype in _NATIVE


def _unmasked(values: Any) -> NDArray[Any]:
    plain: NDArray[Any] = values.filled(np.nan) if values.dtype == object else values.data
    return plain


def _masked(column: Column, mask: NDArray[np.bool_]) -> Column:
    if isinstance(column, Labels):
        return Labels(np.where(mask, -1, column.codes), column.levels, column.declared)
    return replace(column, hi=np.where(mask, np.nan, column.hi))


def _from_numpy(values: NDArray[Any], name: str, need: Kind | None, where_is: WhereIs) -> Column:
    kind = values.dtype.kind
    if values.dtype in _NATIVE:
        return Numbers(values, None, _NATIVE[values.dtype])
    if kind == "f":
        hi = values.astype(np.float64)
        with np.errstate(invalid="ignore"):
            lo = (values - hi).astype(np.float64)
        return Numbers.of(DD(hi, lo), float(np.finfo(values.dtype).eps))
    if kind == "b" and values.ndim == 1:
        return Labels(values.astype(np.int8), BOOLEAN)
    if kind in "iub":
        return integers(values)
    if kind in "Mm":
        return _times(values)
    if kind not in "OUST":
        raise LeastwiseError(f"{quoted(name)} holds values of type {values.dtype}. Convert it to real numbers.")
    if values.ndim != 1:
        return objects.as_numbers(values, name, where_is)
    column = _from_objects(values, name, need, where_is)
    if need == "label" and isinstance(column, Numbers) and not column.is_date:
        return as_labels(column)  # as another batch of this column is, if it has text among the numbers
    return column


def _from_objects(values: NDArray[Any], name: str, need: Kind | None, where_is: WhereIs) -> Column:
    import pyarrow as pa

    try:
        cells = values.astype(str) if values.dtype.kind == "S" else values
        array = pa.array(cells.astype(object) if cells.dtype.kind == "T" else cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # cells of several types, or huge numbers
        if need == "label":
            return Labels.of(np.arange(len(values)), map(objects.label, values))
        return objects.as_numbers(values, name, where_is)
    return _from_arrow(array, name, need)


def integers(values: NDArray[Any]) -> Numbers:
    """Exactly, whatever their size."""
    hi = values.astype(np.float64)
    if values.itemsize < hi.itemsize or not hi.size or max(hi.max(), -hi.min()) < EXACT_INTEGERS:
        return Numbers(hi, None, 0.0)
    low = values % 2048  # the rest then has at most 53 bits
    return Numbers.of(DD.of(values - low) + low.astype(np.float64), 0.0)


def _times(values: NDArray[Any]) -> Numbers:
    kind = values.dtype.kind
    unit, step = np.datetime_data(values.dtype)
    if unit not in _TICKS_A_DAY or step != 1:
        unit = "s" if unit in "YMWDhm" else "ns"
        values = values.astype(f"{kind}8[{unit}]")
    days = integers(values.astype(np.int64)).exact() / _TICKS_A_DAY[unit]
    days.hi[np.isnat(values)] = np.nan
    return Numbers.of(days, 0.0, is_date=kind == "M")


def arrow_numpy(array: Any, dtype: Any) -> NDArray[Any]:
    """The values of a flat array without nulls. `to_numpy` would import pandas, which takes long."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def arrow_nulls(array: Any) -> NDArray[np.bool_]:
    return arrow_numpy(array.is_null().cast("uint8"), np.bool_)


def _from_arrow(array: Any, name: str, need: Kind | None) -> Column:
    import pyarrow as pa
    from pyarrow import types

    kind = array.type
    if types.is_dictionary(kind):
        return dictionary_labels(array)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return _from_strings(array.cast("large_string") if types.is_string_view(kind) else array, need)
    if types.is_decimal(kind):
        return _from_decimals(array, need)
    if types.is_null(kind):
        array = array.cast("float64")
    elif types.is_date(kind):
        array = array.cast("timestamp[s]")
    if types.is_boolean(kind):
        values = arrow_numpy(array.cast("uint8"), np.bool_)
    else:
        values = arrow_numpy(array, _numpy_type(array.type, name))
    column = _from_numpy(values, name, need, str)
    return _masked(column, arrow_nulls(array)) if array.null_count else column


def _from_decimals(array: Any, need: Kind | None) -> Column:
    import pyarrow as pa

    kind = array.type
    if need == "label":
        if kind.bit_width < _NARROWEST_CAST:
            array = array.cast(pa.decimal128(kind.precision, kind.scale))
        return strings_as_labels(array, objects.label)
    if kind.scale:
        floats = array.cast("string").cast("float64")  # the direct cast does not round correctly
        column = Numbers(arrow_numpy(floats, np.float64))
    else:
        column = _long_integers(array)
    return _masked(column, arrow_nulls(array)) if array.null_count else column


def _long_integers(array: Any) -> Numbers:
    """Decimals without a fraction, exact to 31 digits. Each is 32-bit words in two's complement, the lowest first."""
    words = arrow_numpy(array, np.dtype((np.uint32, (array.type.bit_width // 32,))))
    total = DD.of(words[:, -1].view(np.int32).astype(np.float64))
    for word in words.T[-2::-1]:
        total = total * 2.0**32 + word.astype(np.float64)
    return Numbers.of(total, 0.0)


def dictionary_labels(array: Any) -> Labels:
    """A dictionary column, in any number of chunks. An entry that is null or NaN is missing, like a null index."""
    positions: dict[str, int] = {}
    codes = [np.empty(0, np.int32)]
    dictionary = None
    for chunk in getattr(array, "chunks", [array]):
        if dictionary is None or not chunk.dictionary.equals(dictionary):  # chunks mostly share one
            dictionary = chunk.dictionary
            names = map(objects.label, _entries(dictionary))
            by_entry = [-1 if name is None else positions.setdefault(name, len(positions)) for name in names]
            table = np.array([*by_entry, -1], dtype=np.int32)
        codes.append(table[_codes(chunk)])
    return Labels(np.concatenate(codes), tuple(positions), declared=True)


def _entries(dictionary: Any) -> Any:
    """Floats stay NumPy's, which know their own precision."""
    from pyarrow import types

    return dictionary.to_numpy(zero_copy_only=False) if types.is_floating(dictionary.type) else dictionary.to_pylist()


def _numpy_type(kind: Any, name: str) -> str:
    from pyarrow import types

    if types.is_timestamp(kind) or types.is_duration(kind):
        return f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]"
    for letter, test in (("f", types.is_floating), ("i", types.is_signed_integer), ("u", types.is_unsigned_integer)):
        if test(kind):
            return f"{letter}{kind.bit_width // 8}"
    raise LeastwiseError(
        f"Column {quoted(name)} holds values of type {kind}. Convert it to numbers, dates or text, or leave it out."
    )


def _codes(array: Any) -> NDArray[Any]:
    codes = arrow_numpy(array.indices.cast("int32"), np.int32)
    return np.where(arrow_nulls(array), -1, codes) if array.null_count else codes


def strings_as_labels(array: Any, tidy: Callable[[str], str | None] = str) -> Labels:
    encoded = array.dictionary_encode()
    return Labels.of(_codes(encoded), map(tidy, encoded.dictionary.to_pylist()))


def iso_dates(array: Any) -> Numbers | None:
    """Text that is all ISO 8601 dates, either all with a UTC offset or all without."""
    import pyarrow as pa

    first = array.drop_null()[:1].to_pylist()
    if not first or not re.match(r"\d{4}-\d\d-\d\d", first[0]):
        return None
    zoned = re.search(r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$", first[0])
    try:
        column = _from_arrow(array.cast(pa.timestamp("us", "UTC" if zoned else None)), "", "date")
    except pa.ArrowInvalid:
        return None
    assert isinstance(column, Numbers)
    return column


def _from_strings(array: Any, need: Kind | None) -> Column:
    dates = None if need == "label" else iso_dates(array)
    return dates or strings_as_labels(array)
