"""Conversion of every reader's arrays to columns of numbers, dates, durations or labels.

Floats are never copied.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache, partial
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources import times
from leastwise.sources.columns import (
    BOOLEAN,
    EPSILON,
    EXACT_INTEGERS,
    Column,
    Kind,
    Labels,
    Numbers,
    arrow_codes,
    arrow_nulls,
    arrow_numpy,
    integers,
    masked,
)
from leastwise.sources.levels import (
    as_labels,
    distinct_texts,
    number_label,
    respelt,
    sorted_levels,
    text_labels,
    text_level,
)

_UUID_BYTES = 16

# Keys of a field's metadata.
_DECLARED_ORDER = b"leastwise.chosen"  # the order of its dictionary was declared by the user
_CODING = b"leastwise.coding"  # the number behind each entry, and its other name

Convert = Callable[[Any], Column]  # an Arrow array as a column

WhereIs = Callable[[int], str]  # a row's place, for a message
_NARROWEST_CAST = 128  # bits: shorter decimals are widened to this before they are encoded
_NATIVE = {np.dtype(np.float64): EPSILON, np.dtype(np.float32): 2.0**-23}


def _is_missing(cell: object) -> bool:
    if isinstance(cell, Decimal):
        return cell.is_nan()
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def label(cell: object) -> str | None:
    """The level that a cell stands for, or None if it is missing. Equal values get one level, whatever their type."""
    stored = stored_label(cell)
    return stored and text_level(stored)


def stored_label(cell: object) -> str | None:
    """A cell as text, before that is respelt as a level."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return str(UUID(bytes=cell)) if len(cell) == _UUID_BYTES else cell.decode(errors="backslashreplace")
    if isinstance(cell, np.timedelta64):
        return str(cell.astype("m8[us]").item())
    if _is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float | np.floating) and math.isfinite(cell):
        return number_label(float(str(cell)))  # by way of text, so that float32's 0.1 is 0.1
    if isinstance(cell, Decimal) and math.isfinite(cell):
        return _decimal_label(cell)
    return str(cell)


def _decimal_label(value: Decimal) -> str:
    if value == value.to_integral_value():
        return str(int(value))
    if Decimal(repr(float(value))) == value:
        return number_label(float(value))
    return f"{value:f}".rstrip("0")


def as_numbers(cells: NDArray[Any], name: str, where_is: Callable[[int], str]) -> Numbers:
    """Convert an array of Python objects to numbers. Whole numbers keep about 31 digits."""
    result = DD.of(np.full(cells.shape, np.nan))
    precision = 0.0
    for at, cell in np.ndenumerate(cells):
        if _is_missing(cell):
            continue
        if not isinstance(cell, Real | Decimal | np.bool_):
            has_columns = cells.ndim > 1 and cells.shape[1] > 1
            raise LeastwiseError(
                f"Column {quoted(f'{name}{at[1] + 1}' if has_columns else name)} has {quoted(cell)} at "
                f"{where_is(at[0])}, which is not a number. "
                "Correct the cell; for categories, use a formula with factor()."
            )
        result.hi[at], result.lo[at] = _split(cell)
        if not isinstance(cell, Integral):
            precision = EPSILON
    return Numbers.of(result, precision)


def _split(number: Any) -> tuple[float, float]:
    """The nearest float, and the whole part of what that leaves out."""
    try:
        hi = float(number)
        return hi, float(int(number) - int(hi)) if abs(hi) >= EXACT_INTEGERS else 0.0
    except OverflowError:
        return math.inf, 0.0


def _labels_of_dictionary(array: Any, convert: Convert) -> Labels:
    """Convert a dictionary column, in any number of chunks. A null or NaN entry is missing, like a null index."""
    import pyarrow as pa

    dictionaries: list[Any] = []
    codes = [np.empty(0, np.int32)]
    start = 0
    for chunk in getattr(array, "chunks", [array]):
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):  # chunks mostly share one
            start = sum(map(len, dictionaries))
            dictionaries.append(chunk.dictionary)
        indices = arrow_codes(chunk)
        codes.append(np.where(indices < 0, indices, indices + start) if start else indices)
    entries = convert(pa.concat_arrays(dictionaries or [pa.nulls(0, array.type.value_type)]))
    return _categories(np.concatenate(codes), entries, is_ordered=array.type.ordered)


def _categories(codes: Any, entries: Column, *, is_ordered: bool) -> Labels:
    """The categorical column whose row i is entries[codes[i]]."""
    named = as_labels(entries)
    names = [None if code < 0 else named.levels[code] for code in named.codes.tolist()]
    labels = replace(Labels.of(codes, names, declared=True), is_ordered=is_ordered)
    if entries.stored:
        labels = replace(labels, stored=_categories(codes, entries.stored, is_ordered=is_ordered))
    if isinstance(entries, Labels):
        return labels
    entry_of = {name: k for k, name in enumerate(names)}
    return replace(labels, values=entries[np.array([entry_of[level] for level in labels.levels], np.int64)])


def coded_field(name: str, kind: Any, numbers: Sequence[float] | None, aliases: Sequence[str]) -> Any:
    """The field of a dictionary whose entries stand for these `numbers`, and may also be called by their `aliases`."""
    import pyarrow as pa

    return pa.field(name, kind, metadata={_DECLARED_ORDER: b"", _CODING: json.dumps([numbers, aliases])})


def mark_declared_orders(table: Any, *, all_declared: bool = False) -> Any:
    """The table with each pandas category or R factor marked, in its metadata, as having a declared order.

    Parquet keeps only text as a dictionary, so other categories are encoded again.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    metadata = table.schema.metadata or {}
    is_ordered = _pandas_categories(metadata.get(b"pandas", b"{}"))
    if not (is_ordered or all_declared or b"r" in metadata):
        return table
    for k, name in enumerate(table.column_names):
        column = table.column(k)
        if name in is_ordered and not pa.types.is_dictionary(column.type):
            entries = column.unique().drop_null().sort()
            indices = pc.index_in(column, entries).combine_chunks()
            column = pa.DictionaryArray.from_arrays(indices, entries, ordered=is_ordered[name])
        if pa.types.is_dictionary(column.type) and (name in is_ordered or b"pandas" not in metadata):
            table = table.set_column(k, pa.field(name, column.type, metadata={_DECLARED_ORDER: b""}), column)
    return table


@lru_cache(maxsize=8)
def _pandas_categories(metadata: bytes) -> dict[str, bool]:
    """Whether each categorical column in pandas' `metadata` is ordered, by name."""
    columns = json.loads(metadata).get("columns", ()) if b"categorical" in metadata else ()
    return {
        str(column.get("field_name")): bool((column.get("metadata") or {}).get("ordered"))
        for column in columns
        if column.get("pandas_type") == "categorical"
    }


def apply_field_metadata(array: Any, metadata: dict[bytes, bytes], convert: Convert) -> Any:
    """Apply a field's `metadata` to its dictionary column: the coding, or the declared order of the levels.

    Without either, the levels of an unordered dictionary are sorted if they are merely in order of appearance.
    """
    if _CODING in metadata:
        numbers, aliases = json.loads(metadata[_CODING])
        labels = _labels_of_dictionary(array, convert)
        if len(aliases) != len(labels.levels):  # the metadata is not ours, or no longer fits
            return labels
        values = None if numbers is None else Numbers(np.array(numbers, dtype=np.float64))
        return replace(labels, values=values, aliases=tuple(map(str, aliases)))
    if _DECLARED_ORDER in metadata or array.type.ordered or not _is_in_order_of_appearance(array):
        return array
    return _sorted(_labels_of_dictionary(array, convert))


def _is_in_order_of_appearance(array: Any) -> bool:
    first = next((chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)), None)
    return first is not None and bool((np.diff(np.maximum.accumulate(arrow_codes(first)), prepend=-1) <= 1).all())


def _sorted(labels: Labels) -> Labels:
    levels = sorted_levels(labels.levels)
    old = {level: k for k, level in enumerate(labels.levels)}
    order = np.array([old[level] for level in levels], np.int64)
    codes = np.append(np.argsort(order), -1).astype(np.int32)[labels.codes]
    return replace(labels, codes=codes, levels=levels, values=labels.values and labels.values[order])


def to_column(values: Any, name: str, need: Kind | None, where_is: WhereIs) -> Column:
    """Convert a NumPy, SciPy or Arrow array to a column, of the kind `need` where the values allow a choice."""
    if isinstance(values, Labels | Numbers):
        return _as_needed(values, need)
    if isinstance(values, np.ma.MaskedArray):
        return _masked(to_column(_unmasked(values), name, need, where_is), np.ma.getmaskarray(values))
    if isinstance(values, np.ndarray):
        return _from_numpy(values, name, need, where_is)
    if hasattr(values, "toarray"):
        return _from_numpy(values.toarray(), name, need, where_is)
    return _from_arrow(values, name, need)


def _as_needed(column: Column, need: Kind | None) -> Column:
    """The column, or the numbers or dates behind its categories if those are asked for."""
    decoded = column.decoded() if isinstance(column, Labels) and need in ("number", "date") else None
    return decoded or column


def is_native(values: Any) -> bool:
    """Whether the values are a plain float32 or float64 array, which needs no conversion."""
    return type(values) is np.ndarray and values.dtype in _NATIVE


def _unmasked(values: Any) -> NDArray[Any]:
    plain: NDArray[Any] = values.filled(np.nan) if values.dtype == object else values.data
    return plain


def _masked(column: Column, mask: NDArray[np.bool_]) -> Column:
    if isinstance(column, Labels):
        return column.with_codes(np.where(mask, -1, column.codes))
    return masked(column, mask)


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
        return times.from_numpy(values)
    if kind not in "OUST":
        raise LeastwiseError(f"{quoted(name)} holds values of type {values.dtype}. Convert it to real numbers.")
    if values.ndim != 1:
        return as_numbers(values, name, where_is)
    column = _from_objects(values, name, need, where_is)
    if need == "label" and isinstance(column, Numbers) and not (column.is_date or column.is_duration):
        return as_labels(column)  # as another batch of this column is, if it has text among the numbers
    return column


def _from_objects(values: NDArray[Any], name: str, need: Kind | None, where_is: WhereIs) -> Column:
    import pyarrow as pa

    try:
        cells = values.astype(str) if values.dtype.kind == "S" else values
        array = pa.array(cells.astype(object) if cells.dtype.kind == "T" else cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError):  # cells of several types, or huge numbers
        if need == "label":
            stored = Labels.of(np.arange(len(values)), map(stored_label, values))
            return respelt(stored, map(text_level, stored.levels))
        return as_numbers(values, name, where_is)
    return _from_arrow(array, name, need)


def _from_arrow(array: Any, name: str, need: Kind | None) -> Column:
    import pyarrow as pa
    from pyarrow import types

    kind = array.type
    if types.is_dictionary(kind):
        return _as_needed(dictionary_labels(array, name), need)
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return _from_strings(array.cast("large_string") if types.is_string_view(kind) else array, need)
    if types.is_decimal(kind):
        return _from_decimals(array, need)
    if types.is_temporal(kind):
        return times.from_arrow(array, name)
    if kind in (pa.uuid(), pa.binary(16), pa.binary(), pa.large_binary(), pa.binary_view()):
        return distinct_texts(getattr(array, "storage", array), label)
    if types.is_null(kind):
        array = array.cast("float64")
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
        return distinct_texts(array, label)
    if kind.scale:
        floats = array.cast("string").cast("float64")  # the direct cast does not round correctly
        column = Numbers(arrow_numpy(floats, np.float64))
    else:
        column = _long_integers(array)
    return _masked(column, arrow_nulls(array)) if array.null_count else column


def _long_integers(array: Any) -> Numbers:
    """Convert decimals without a fraction, exactly to 31 digits. Each is little-endian two's complement."""
    words = arrow_numpy(array, np.dtype((np.uint32, (array.type.bit_width // 32,))))
    total = DD.of(words[:, -1].view(np.int32).astype(np.float64))
    for word in words.T[-2::-1]:
        total = total * 2.0**32 + word.astype(np.float64)
    return Numbers.of(total, 0.0)


def dictionary_labels(array: Any, name: str) -> Labels:
    return _labels_of_dictionary(array, partial(_entries, name))


def with_level_order(array: Any, name: str, metadata: dict[bytes, bytes]) -> Any:
    """An Arrow array as `to_column` should see it, given the metadata of its field."""
    from pyarrow import types

    return apply_field_metadata(array, metadata, partial(_entries, name)) if types.is_dictionary(array.type) else array


def _entries(name: str, dictionary: Any) -> Column:
    """Convert a dictionary's entries. Text that spells dates or durations becomes those, as it would elsewhere."""
    entries = _from_arrow(dictionary, name, "label")
    if (
        isinstance(entries, Labels)
        and "string" in str(dictionary.type)
        and isinstance(typed := _from_arrow(dictionary, name, None), Numbers)
    ):
        return replace(typed, stored=entries.stored or entries)
    return entries


def _numpy_type(kind: Any, name: str) -> str:
    from pyarrow import types

    for letter, test in (("f", types.is_floating), ("i", types.is_signed_integer), ("u", types.is_unsigned_integer)):
        if test(kind):
            return f"{letter}{kind.bit_width // 8}"
    raise LeastwiseError(
        f"Column {quoted(name)} holds values of type {kind}. Convert it to numbers, dates or text, or leave it out."
    )


def _from_strings(array: Any, need: Kind | None) -> Column:
    if need == "label":
        return text_labels(array)
    if dates := times.iso_dates(array):
        return dates
    labels = text_labels(array)
    return as_durations(labels) or labels


def as_durations(labels: Labels) -> Numbers | None:
    """The text as durations, or None unless all of it spells durations."""
    values = times.durations(labels.levels) if labels.levels else None
    return values and replace(values.at(labels.codes), stored=labels.stored or labels)
