"""What a column is: numbers, dates, durations or labels. Every reader's arrays become columns here.

Floats are never copied.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources import categories, objects, times
from leastwise.sources.columns import (
    BOOLEAN,
    EPSILON,
    Column,
    Kind,
    Labels,
    Numbers,
    arrow_nulls,
    arrow_numpy,
    integers,
    masked,
)
from leastwise.sources.levels import as_labels, distinct_texts, respelt, text_labels, text_level

WhereIs = Callable[[int], str]  # a row's place, for a message
_NARROWEST_CAST = 128  # bits: shorter decimals are widened to this before they are encoded
_NATIVE = {np.dtype(np.float64): EPSILON, np.dtype(np.float32): 2.0**-23}


def to_column(values: Any, name: str, need: Kind | None, where_is: WhereIs) -> Column:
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
    """Categories of numbers or dates give those, if they are asked for."""
    decoded = column.decoded() if isinstance(column, Labels) and need in ("number", "date") else None
    return decoded or column


def is_native(values: Any) -> bool:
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
        return objects.as_numbers(values, name, where_is)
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
            stored = Labels.of(np.arange(len(values)), map(objects.stored_label, values))
            return respelt(stored, map(text_level, stored.levels))
        return objects.as_numbers(values, name, where_is)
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
        return distinct_texts(getattr(array, "storage", array), objects.label)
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
        return distinct_texts(array, objects.label)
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


def dictionary_labels(array: Any, name: str) -> Labels:
    return categories.dictionary_labels(array, partial(_entries, name))


def with_its_order(array: Any, name: str, marks: dict[bytes, bytes]) -> Any:
    """An Arrow array as `to_column` should see it, given the metadata of its field."""
    from pyarrow import types

    return categories.of_field(array, marks, partial(_entries, name)) if types.is_dictionary(array.type) else array


def _entries(name: str, dictionary: Any) -> Column:
    """Text that spells dates or durations has those behind it, as it would outside a dictionary."""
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
    """Text as durations, if that is what all of it spells."""
    values = times.durations(labels.levels) if labels.levels else None
    return values and replace(values.at(labels.codes), stored=labels.stored or labels)
