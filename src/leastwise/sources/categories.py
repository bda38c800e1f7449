"""Categories: Arrow dictionaries as labels, with the order that someone chose and the numbers behind them."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.sources.columns import Column, Labels, Numbers, arrow_codes
from leastwise.sources.levels import as_labels, sorted_levels

# Keys of a field's metadata.
_CHOSEN = b"leastwise.chosen"  # the order of its dictionary was chosen
_CODING = b"leastwise.coding"  # the number behind each entry, and its other name

Convert = Callable[[Any], Column]  # an Arrow array as a column


def dictionary_labels(array: Any, convert: Convert) -> Labels:
    """A dictionary column, in any number of chunks. An entry that is null or NaN is missing, like a null index."""
    import pyarrow as pa

    dictionaries: list[Any] = []
    codes = [np.empty(0, np.int32)]
    start = 0
    for chunk in getattr(array, "chunks", [array]):
        if not dictionaries or not chunk.dictionary.equals(dictionaries[-1]):  # chunks mostly share one
            start = sum(map(len, dictionaries))
            dictionaries.append(chunk.dictionary)
        own = arrow_codes(chunk)
        codes.append(np.where(own < 0, own, own + start) if start else own)
    entries = convert(pa.concat_arrays(dictionaries or [pa.nulls(0, array.type.value_type)]))
    return _categories(np.concatenate(codes), entries, is_ordered=array.type.ordered)


def _categories(codes: Any, entries: Column, *, is_ordered: bool) -> Labels:
    """Row i has entry codes[i]."""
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

    return pa.field(name, kind, metadata={_CHOSEN: b"", _CODING: json.dumps([numbers, aliases])})


def with_chosen_orders(table: Any, *, are_all_chosen: bool = False) -> Any:
    """The table with a mark on each column that was a category of pandas or a factor of R.

    Parquet keeps only text as a dictionary, so other categories are encoded again.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    marks = table.schema.metadata or {}
    is_ordered = _pandas_categories(marks.get(b"pandas", b"{}"))
    if not (is_ordered or are_all_chosen or b"r" in marks):
        return table
    for k, name in enumerate(table.column_names):
        column = table.column(k)
        if name in is_ordered and not pa.types.is_dictionary(column.type):
            entries = column.unique().drop_null().sort()
            indices = pc.index_in(column, entries).combine_chunks()
            column = pa.DictionaryArray.from_arrays(indices, entries, ordered=is_ordered[name])
        if pa.types.is_dictionary(column.type) and (name in is_ordered or b"pandas" not in marks):
            table = table.set_column(k, pa.field(name, column.type, metadata={_CHOSEN: b""}), column)
    return table


@lru_cache(maxsize=8)
def _pandas_categories(metadata: bytes) -> dict[str, bool]:
    """Whether each is ordered, by name."""
    columns = json.loads(metadata).get("columns", ()) if b"categorical" in metadata else ()
    return {
        str(column.get("field_name")): bool((column.get("metadata") or {}).get("ordered"))
        for column in columns
        if column.get("pandas_type") == "categorical"
    }


def of_field(array: Any, marks: dict[bytes, bytes], convert: Convert) -> Any:
    """A dictionary column, by what its field's metadata `marks` say. Without any, order of appearance is no order."""
    if _CODING in marks:
        numbers, aliases = json.loads(marks[_CODING])
        labels = dictionary_labels(array, convert)
        if len(aliases) != len(labels.levels):  # the marks are not ours, or no longer fit
            return labels
        values = None if numbers is None else Numbers(np.array(numbers, dtype=np.float64))
        return replace(labels, values=values, aliases=tuple(map(str, aliases)))
    if _CHOSEN in marks or array.type.ordered or not _is_in_order_of_appearance(array):
        return array
    return _sorted(dictionary_labels(array, convert))


def _is_in_order_of_appearance(array: Any) -> bool:
    first = next((chunk for chunk in getattr(array, "chunks", [array]) if len(chunk)), None)
    return first is not None and bool((np.diff(np.maximum.accumulate(arrow_codes(first)), prepend=-1) <= 1).all())


def _sorted(labels: Labels) -> Labels:
    levels = sorted_levels(labels.levels)
    old = {level: k for k, level in enumerate(labels.levels)}
    order = np.array([old[level] for level in levels], np.int64)
    codes = np.append(np.argsort(order), -1).astype(np.int32)[labels.codes]
    return replace(labels, codes=codes, levels=levels, values=labels.values and labels.values[order])
