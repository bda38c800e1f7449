"""Files whose columns have types: Parquet and Arrow IPC (Feather)."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from leastwise.sources.base import batch_rows
from leastwise.sources.columns import Needs
from leastwise.sources.convert import mark_declared_orders
from leastwise.sources.folders import File
from leastwise.sources.formats import FileReader, Seen, Task
from leastwise.sources.streams import BATCH_BYTES, arrow_batches, decoded, index_columns
from leastwise.sources.text.header import respelt


@dataclass(frozen=True, kw_only=True)
class Contents:
    """A typed file's columns and length. `tables` yields the rows of the columns that it is told are needed."""

    names: list[str]
    length: int | None
    tables: Callable[[Needs], Iterator[Any]]
    index: Sequence[str] = ()


def open_typed(kind: str, file: File, wanted: Sequence[str], *, every_column: bool) -> FileReader:
    contents = _parquet(file.path) if kind == "parquet" else _arrow(file.path, is_stream=kind == "arrow stream")
    return TypedReader(file.name, contents, wanted, every_column=every_column)


class TypedReader(FileReader):
    """The reader of a file whose `Contents` come as Arrow tables."""

    def __init__(self, name: str, contents: Contents, wanted: Sequence[str], *, every_column: bool) -> None:
        self.name = name
        self.contents = contents
        self.every_column = every_column
        stored = [name for name in contents.names if not re.fullmatch(r"__(index_level_\d+|null_dask_index)__", name)]
        spelt = respelt(stored, wanted)
        self.stored = dict(zip(spelt, stored, strict=True))
        # As in the frame that was saved, its index is no part of '.'.
        self.names = tuple(name for name in spelt if self.stored[name] not in contents.index or name in wanted)

    def tasks(self, needs: Needs, seen: Seen) -> Iterator[Task]:
        names = list(self.stored) if self.every_column else list(needs) or list(self.stored)[:1]
        stored = {self.stored[name]: needs.get(name) for name in names}
        tables = (
            mark_declared_orders(table.select(list(stored))).rename_columns(names)
            for table in self.contents.tables(stored)
        )
        for batch in arrow_batches(tables, needs, self.name):
            yield partial(replace, batch), (batch.start + batch.length) / (self.contents.length or float("inf"))


def _parquet(path: Path) -> Contents:
    # Spark's INT96 timestamps overflow as nanoseconds.
    opened = partial(pq.ParquetFile, path, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")
    with opened() as parquet:
        schema = parquet.schema_arrow
        metadata = parquet.metadata

    def tables(needs: Needs) -> Iterator[Any]:
        """Yield the rows. Text is read encoded, as it is stored, so a long repeated string is decoded in slices."""
        text = {
            field.name for field in schema if field.name in needs and field.type in (pa.string(), pa.large_string())
        }
        for k in range(metadata.num_row_groups):
            group = metadata.row_group(k)
            columns = map(group.column, range(group.num_columns) if text else ())
            chunks = [chunk for chunk in columns if chunk.path_in_schema in text]
            encoded = [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page]
            text_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
            rows = min(batch_rows(len(needs)) // 2, BATCH_BYTES * group.num_rows // (text_bytes + 1) + 1)
            with opened(metadata=metadata, read_dictionary=encoded) as parquet:
                for batch in parquet.iter_batches(rows, [k], list(needs), use_threads=False):
                    yield from decoded(pa.table(batch), {name: schema.field(name).type for name in encoded})

    return Contents(names=schema.names, length=metadata.num_rows, tables=tables, index=index_columns(schema))


def _arrow(path: Path, *, is_stream: bool) -> Contents:
    open_ipc = pa.ipc.open_stream if is_stream else pa.ipc.open_file
    with pa.OSFile(str(path)) as stream:
        schema = open_ipc(stream).schema

    def tables(needs: Needs) -> Iterator[Any]:
        only = pa.ipc.IpcReadOptions(included_fields=[schema.names.index(name) for name in needs])
        with pa.OSFile(str(path)) as stream:
            reader = open_ipc(stream, options=only)
            yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))

    return Contents(names=schema.names, length=None, tables=tables, index=index_columns(schema))
