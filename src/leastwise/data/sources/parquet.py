"""One Parquet file, a batch at a time. Folders named key=value add a column, as Spark and Dask write them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from leastwise.data.columns import Batch, Needs
from leastwise.data.sources.base import batch_rows
from leastwise.data.sources.files import File
from leastwise.data.sources.streams import arrow_batches
from leastwise.data.sources.text.header import respelt


class ParquetReader:
    def __init__(self, file: File, wanted: Sequence[str], every_column: bool) -> None:
        self.file, self.every_column = file, every_column
        with self._open() as parquet:
            schema, self.length = parquet.schema_arrow, parquet.metadata.num_rows
        stored = [name for name in schema.names if not re.fullmatch(r"__(index_level_\d+|null_dask_index)__", name)]
        folders = (part.partition("=") for part in file.path.parts[:-1] if "=" in part)
        self.keys = {key: _typed(unquote(value)) for key, _, value in folders if key not in stored}
        self.stored = [*stored, *self.keys]
        self.names = respelt(self.stored, wanted)

    def _open(self) -> Any:
        return pq.ParquetFile(self.file.path, buffer_size=2**20, pre_buffer=False)

    def _tables(self, names: Sequence[str]) -> Iterator[Any]:
        spelling = dict(zip(self.names, self.stored, strict=True))
        stored = [spelling[name] for name in names]
        with self._open() as parquet:
            columns = [name for name in stored if name not in self.keys] or self.stored[:1]
            for batch in parquet.iter_batches(batch_rows(len(names)) // 2, columns=columns, use_threads=False):
                for key in self.keys:
                    batch = batch.append_column(key, pa.repeat(self.keys[key], batch.num_rows))
                yield pa.table(batch.select(stored).rename_columns(names))

    def batches(self, needs: Needs, marks_seen: object) -> Iterator[tuple[Batch, float]]:
        for batch in arrow_batches(
            self._tables(self.names if self.every_column or not needs else list(needs)), needs, self.file.name
        ):
            yield (replace(batch, whole=batch.length == self.length), (batch.start + batch.length) / self.length)


def _typed(value: str) -> float | str | None:
    if value == "__HIVE_DEFAULT_PARTITION__":
        return None
    return float(value) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", value) else value
