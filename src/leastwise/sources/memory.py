"""Columns that are already in memory: arrays, dicts, pandas, Polars and Arrow tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.sources import convert
from leastwise.sources.base import Source, SourceView, spans
from leastwise.sources.columns import EXACT_INTEGERS, Batch, Column, Labels, Needs
from leastwise.sources.convert import dictionary_labels, is_native, mark_declared_orders, to_column, with_level_order
from leastwise.sources.sparse import SparseNumbers, validated

_INT128_DIGITS = 39


def library(value: object) -> str:
    """The package that defines a value's class or its ancestor, found without importing anything."""
    for kind in type(value).__mro__:
        package = kind.__module__.partition(".")[0]
        if package in ("numpy", "pandas", "polars", "pyarrow", "scipy", "dask", "pyspark"):
            return package
    return ""


def as_array(values: Any, name: str) -> Any:
    """The values as an array that slices by rows and that `to_column` takes."""
    if type(values) is np.ndarray and values.ndim:
        return values
    package = library(values)
    if package == "pandas" and hasattr(values, "dtype"):
        return _from_pandas(values)
    if package == "polars" and hasattr(values, "to_frame"):
        return arrow_column(polars_table(values.to_frame()), values.name)
    if package == "scipy":
        matrix = validated(values, name)
        return matrix if matrix.ndim > 1 else matrix.toarray()
    if package == "pyarrow":
        return with_level_order(values, name, {})
    if isinstance(values, np.ma.MaskedArray):
        return values
    try:
        array = np.asarray(values)
    except ValueError:
        raise LeastwiseError(f"The rows of {name} differ in length. Give every row the same cells.") from None
    if not array.ndim:
        raise LeastwiseError(f"{name} is {quoted(values)}, not a column. Give a list or an array, one entry a row.")
    return np.asarray(values, dtype=object) if _may_have_changed(values, array) else array


def _may_have_changed(values: Any, array: NDArray[Any]) -> bool:
    """Whether making the `array` may have altered the `values`.

    NumPy turns [1, "a"] into text, which hides the cell at fault, and rounds long integers beside a float.
    """
    if array.dtype.kind == "f" and isinstance(values, list | tuple):
        is_long = np.abs(array, dtype=np.float64) >= EXACT_INTEGERS
        return bool(is_long.any()) and any(isinstance(cell, Integral) for cell in np.asarray(values, object)[is_long])
    return array.dtype.kind in "US"


def _from_pandas(values: Any) -> Any:
    """Convert a Series, an Index, or a bare array such as a Categorical, to a NumPy or Arrow array."""
    import pandas as pd

    series = values if isinstance(values, pd.Series) else pd.Series(values, copy=False)
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if series.dtype.name == "category":
        import pyarrow as pa

        codes = np.asarray(series.array.codes)
        names = series.array.categories
        levels = pa.array(names if names.dtype.kind in "fbiuMm" else list(map(convert.stored_label, names.tolist())))
        return pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0, ordered=bool(series.array.ordered))
    if series.dtype.name.startswith("period"):
        return series.array.to_timestamp().to_numpy()
    if hasattr(series.array, "__arrow_array__") or series.dtype.kind == "M":
        import pyarrow as pa

        return with_level_order(pa.array(series), str(series.name), {})
    return series.to_numpy()


def polars_table(frame: Any) -> Any:
    """A Polars frame as an Arrow table. 128-bit integers become decimals, and Python objects text."""
    import polars as pl
    import pyarrow as pa

    for series in (series for series in frame if series.dtype == pl.Object):  # Arrow would get their addresses
        frame = frame.with_columns(pl.Series(series.name, map(convert.stored_label, series), pl.String))
    long = [series.cast(str) for series in frame if str(series.dtype) in ("Int128", "UInt128")]
    table = (frame.with_columns(long) if long else frame).to_arrow()
    for series in long:
        decimals = table[series.name].cast("large_string").cast(pa.decimal256(_INT128_DIGITS, 0))
        table = table.set_column(table.column_names.index(series.name), series.name, decimals)
    return table


def arrow_column(table: Any, key: str) -> Any:
    """One column of an Arrow table. A Polars Categorical has no declared order, so it becomes text."""
    if table.schema.metadata:
        table = mark_declared_orders(table.select([key]))
    metadata = table.schema.field(key).metadata or {}
    column = table.column(key)
    if b"pandas.period" in (metadata.get(b"ARROW:extension:name"), getattr(column.type, "extension_name", "").encode()):
        raise LeastwiseError(f"Column {quoted(key)} holds pandas periods. Convert it with .dt.to_timestamp() first.")
    return (
        column.cast("large_string")
        if any(entry.startswith(b"_PL_CATEGORICAL") for entry in metadata)
        else with_level_order(column, key, metadata)
    )


def row_count(array: Any) -> int:
    if isinstance(array, Labels):
        return len(array.codes)
    return int(array.shape[0]) if hasattr(array, "shape") else len(array)


def shared_index(values: Mapping[str, Any], index: Any = None) -> Any:
    """The pandas index that the `values` share. Rows are matched by position, so one that differs is refused."""
    for name, value in values.items():
        if type(value) is not np.ndarray and library(value) == "pandas" and hasattr(value, "index"):
            if index is not None and len(index) == len(value) and not index.equals(value.index):
                raise LeastwiseError(
                    f"The index of {name} differs from that of the other columns, so its rows may be in another "
                    "order. Align it with .reindex(), or pass .to_numpy() to match rows by position."
                )
            index = value.index
    return index


def check_length(name: str, length: int, expected: int) -> None:
    if length != expected:
        raise LeastwiseError(
            f"The lengths differ: {name} has {length:,} rows and the other data {expected:,}. "
            "Give one value for each row."
        )


def read_columns(
    arrays: Mapping[str, Any], needs: Needs, span: slice, name: str = "", start: int = 0
) -> dict[str, Column]:
    """Convert the rows `span` of each array. `name` and `start` place those rows in messages."""

    def where_is(row: int) -> str:
        return Batch(dict, 0, start + span.start, name=name).place(row)

    return {key: to_column(array[span], key, needs[key], where_is) for key, array in arrays.items()}


def _sliceable(array: Any, name: str) -> Any:
    """The array, with a dictionary converted once here: each batch would otherwise convert all its entries again."""
    is_dictionary = hasattr(getattr(array, "type", None), "index_type")
    return dictionary_labels(array, name) if is_dictionary else array


def _is_integer_vector(array: Any) -> bool:
    """Whether it is 1-D integers, such as cluster labels, whose conversion takes little memory beside a matrix."""
    return type(array) is np.ndarray and array.ndim == 1 and array.dtype.kind in "iu"


class MemorySource(Source):
    """A table in memory. `fetch(name)` gives a whole column, and is called only for those that are used."""

    length: int

    def __init__(
        self,
        names: tuple[str, ...],
        length: int,
        fetch: Callable[[str], Any],
        *,
        index: Any = None,
        sparse_width: int = 0,
    ) -> None:
        self.names = names
        self.length = length
        self.fetch = fetch
        self.index = index
        self.sparse_width = sparse_width

    def batches(self, needs: Needs) -> Iterator[Batch]:
        arrays = {name: _sliceable(self.fetch(name), name) for name in needs}
        matrices = [array for array in arrays.values() if getattr(array, "ndim", 1) > 1]
        width = len(arrays) + sum([matrix.shape[1] - 1 for matrix in matrices])
        in_place = bool(matrices) and all(is_native(array) or _is_integer_vector(array) for array in arrays.values())
        if self.sparse_width:
            stored = [len(array.hi) for array in arrays.values() if isinstance(array, SparseNumbers)]
            width += sum(stored) // max(self.length, 1) + 1 - len(stored)
            in_place = True
        slices = spans(self.length, width, in_place=in_place)
        for span in slices:
            read = partial(read_columns, arrays, needs, span)
            yield Batch(read, span.stop - span.start, span.start, whole=len(slices) == 1)

    def whole_batch(self, needs: Needs) -> Batch:
        arrays = {name: _sliceable(self.fetch(name), name) for name in needs}
        return Batch(partial(read_columns, arrays, needs, slice(0, self.length)), self.length, whole=True)


def one_column(values: Any, name: str) -> Any:
    """A single column, from anything that holds exactly one."""
    if type(values) is not np.ndarray and (frame := from_frame(values)):
        if len(frame.names) != 1:
            raise LeastwiseError(f"{name} has {len(frame.names)} columns. Give it one.")
        return frame.fetch(frame.names[0])
    array = as_array(values, name)
    if getattr(array, "ndim", 1) == 1:
        return array
    if array.shape[1:] != (1,):
        raise LeastwiseError(f"{name} has shape {array.shape}. Give it one value for each row.")
    return (array.toarray() if hasattr(array, "toarray") else array)[:, 0]


def from_frame(data: Any) -> MemorySource | None:
    """A source for a mapping, a structured array, or a pandas, Polars or Arrow table; otherwise None."""
    package = library(data)
    if isinstance(data, Mapping) and package != "scipy":  # whose DOK format is a dict
        return _from_mapping(data)
    if package == "pandas" and hasattr(data, "iloc") and data.ndim > 1:
        labels = data.columns.tolist()
        names = tuple(map(str, labels))
        positions = {name: k for k, name in enumerate(names)}
        has_plain_names = len(positions) == len(names) and all(type(name) is str for name in labels)

        @cache  # since pandas takes longer to find a column than a small fit takes to sum it
        def fetch(name: str) -> Any:
            return _from_pandas(data[name] if has_plain_names else data.iloc[:, positions[name]])

        return MemorySource(names, len(data), fetch, index=data.index)
    if package == "polars" and hasattr(data, "height"):
        return MemorySource(tuple(data.columns), data.height, lambda name: as_array(data[name], name))
    if package == "pyarrow" and hasattr(data, "num_rows"):
        return MemorySource(tuple(data.schema.names), data.num_rows, partial(arrow_column, data))
    if package == "numpy" and data.dtype.names:
        return MemorySource(data.dtype.names, len(data), data.__getitem__)
    return None


def _from_mapping(data: Mapping[Any, Any]) -> MemorySource:
    """A source for a mapping from names to columns. If it holds only single values, they are one row."""
    if all(np.isscalar(value) or not hasattr(value, "__len__") for value in data.values()):
        data = {name: [value] for name, value in data.items()}
    arrays = {str(name): one_column(values, f"column {quoted(name)}") for name, values in data.items()}
    length = row_count(next(iter(arrays.values()), ()))
    for name, array in arrays.items():
        check_length(f"column {quoted(name)}", row_count(array), length)
    return MemorySource(tuple(arrays), length, arrays.__getitem__, index=shared_index(data))


def extended(source: Source, extras: Mapping[str, Any]) -> Source:
    """A source with columns that were given beside it (y, weights, folds), matched by position."""
    if source.remote:
        return source.joined(extras)
    index = shared_index(extras, source.index)
    arrays = {name: one_column(values, name) for name, values in extras.items()}
    if not isinstance(source, MemorySource):
        return _Extended(source, arrays)
    for name, array in arrays.items():
        check_length(name, row_count(array), source.length)
    names = (*(name for name in source.names if name not in arrays), *arrays)
    return MemorySource(
        names,
        source.length,
        lambda name: arrays[name] if name in arrays else source.fetch(name),
        index=index,
        sparse_width=source.sparse_width,
    )


class _Extended(SourceView):
    """A source that is not in memory, with `extras` that are, matched to its rows by position."""

    def __init__(self, source: Source, extras: Mapping[str, Any]) -> None:
        source.require_order(f"An array for {listing(extras)}", "Or make that a column of the query, and name it.")
        super().__init__(source)
        self.names = (*source.names, *extras)
        self.extras = extras

    def batches(self, needs: Needs) -> Iterator[Batch]:
        arrays = {name: _sliceable(array, name) for name, array in self.extras.items() if name in needs}
        shortest = min(map(row_count, self.extras.values()))
        end = 0
        for batch in self.source.batches({name: need for name, need in needs.items() if name not in arrays}):
            span = slice(end, end + batch.length)
            end = span.stop
            if end <= shortest:  # otherwise count on, so that the error has the true length
                yield replace(batch, read=partial(_read_with_extras, batch.read, arrays, needs, span))
        for name, array in self.extras.items():
            check_length(name, row_count(array), end)


def _read_with_extras(read: Callable[[], dict[str, Column]], *extras: Any) -> dict[str, Column]:
    return read() | read_columns(*extras)
