"""The columns that folders named key=value add, as `pyarrow.dataset` reads them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from leastwise.sources.columns import PLAIN_NUMBER, Batch, Needs
from leastwise.sources.convert import to_column
from leastwise.sources.folders import File
from leastwise.sources.text.header import respelt


class Keys:
    """A key that is the same for all the files comes only when wanted."""

    def __init__(self, files: Sequence[File], wanted: Sequence[str]) -> None:
        self.columns: dict[str, Any] = {}  # Arrow arrays, with a row for each file
        if any("=" in str(file.path.parent) for file in files):
            table = _discovered(files)
            self.rows = {file: k for k, file in enumerate(files)}
            for name, array in zip(respelt(table.column_names, wanted), table.columns, strict=True):
                if name in wanted or len(array.unique()) > 1:
                    self.columns[name] = array

    def leave_to_the_file(self, own: Sequence[str]) -> None:
        self.columns = {name: array for name, array in self.columns.items() if name not in own}

    def added_to(self, batch: Batch, file: File, needs: Needs) -> Batch:
        if not self.columns:
            return batch
        import pyarrow as pa

        arrays = {name: pa.repeat(array[self.rows[file]], batch.length) for name, array in self.columns.items()}

        def cells() -> Any:
            assert batch.cells
            table = batch.cells()
            return pa.Table.from_arrays([*table.columns, *arrays.values()], [*table.column_names, *arrays])

        keys = {name: to_column(arrays[name], name, needs[name], batch.place) for name in needs.keys() & arrays.keys()}
        return replace(batch, read=(batch.read() | keys).copy, cells=cells)


def _discovered(files: Sequence[File]) -> Any:
    """An Arrow table with a row for each file, typed across them all."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    paths = [os.path.normpath(file.path).replace(os.sep, "/") for file in files]
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), paths, ds.ParquetFileFormat(), options)
    schema = factory.inspect(fragments=0)
    parts = factory.finish(schema).get_fragments()
    table = pa.Table.from_pylist([ds.get_partition_keys(part.partition_expression) for part in parts], schema)
    return pa.table(
        {name: table[name].cast("float64") if _are_fractions(table[name]) else table[name] for name in schema.names}
    )


def _are_fractions(array: Any) -> bool:
    """Arrow leaves dose=0.5 as text. It is a number unless that would merge two keys, such as 3.1 and 3.10."""
    texts = [str(value) for value in array.drop_null().unique().to_pylist()]
    are_numbers = "." in "".join(texts) and all(map(PLAIN_NUMBER.fullmatch, texts))
    return are_numbers and len(set(map(float, texts))) == len(texts)
