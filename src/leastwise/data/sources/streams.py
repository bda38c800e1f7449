"""Arrow record batches that arrive one after another: batch readers and Polars lazy frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from leastwise.data.columns import Batch, Needs
from leastwise.data.sources.base import Source, batch_rows
from leastwise.data.sources.memory import arrow_column, read_columns
from leastwise.errors import LeastwiseError


def arrow_batches(tables: Iterable[Any], needs: Needs, name: str = "") -> Iterator[Batch]:
    """Regroup tables or record batches of any size into batches of a useful one."""
    start, rows = 0, batch_rows(len(needs))
    for table in grouped(tables, rows // 2):
        arrays = {key: arrow_column(table, key) for key in needs}
        for at in range(0, table.num_rows, rows):
            span = slice(at, min(at + rows, table.num_rows))
            read = partial(read_columns, arrays, needs, span, name, start)
            yield Batch(read, span.stop - at, start + at, name=name, cells=partial(table.slice, at, span.stop - at))
        start += table.num_rows


def grouped(tables: Iterable[Any], rows: int) -> Iterator[Any]:
    import pyarrow as pa

    held, count = [], 0
    for table in tables:
        held.append(pa.table(table))
        count += table.num_rows
        if count >= rows:
            yield pa.concat_tables(held)
            held, count = [], 0
    if count:
        yield pa.concat_tables(held)


class ReaderSource(Source):
    once = True

    def __init__(self, reader: Any) -> None:
        self.reader, self.names, self.used = reader, tuple(reader.schema.names), False

    def batches(self, needs: Needs) -> Iterator[Batch]:
        if self.used:
            raise one_pass_only("This")
        self.used = True
        return arrow_batches((batch.select(list(needs)) for batch in self.reader), needs)


def one_pass_only(feature: str) -> LeastwiseError:
    return LeastwiseError(
        f"{feature} needs a second pass over the rows, and this stream can be read only once. "
        "Give a file, a table or a lazy frame instead."
    )


class LazyFrameSource(Source):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, tuple(frame.collect_schema().names())

    def batches(self, needs: Needs) -> Iterator[Batch]:
        import polars as pl

        # By position: Polars reads a name such as ^a$ as a pattern.
        used = self.frame.select(pl.nth([self.names.index(name) for name in needs] or [0]))
        frames = used.collect_batches(chunk_size=batch_rows(len(needs)))
        return arrow_batches((frame.to_arrow() for frame in frames), needs)
