"""Arrow record batches that arrive one after another: from a reader, a file, a lazy table or an engine."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from leastwise.caching import cached_property
from leastwise.errors import LeastwiseError, printable
from leastwise.sources.base import Source, batch_rows, with_pass_check
from leastwise.sources.columns import Batch, Needs
from leastwise.sources.convert import mark_declared_orders
from leastwise.sources.memory import arrow_column, library, polars_table, read_columns

BATCH_BYTES = 2**25  # for rows of long text, of which a batch takes fewer

# The steps of a plan after which the engine promises no order, as `explain` prints them. A sort leaves ties open.
_POLARS_REORDERS = re.compile(
    r"(?m)^ *((?!ASOF)\w+ )?JOIN\b|^ *(UNPIVOT|SORT BY)|^ *(AGGREGATE|UNIQUE)(?!\[maintain_order: true)"
    r"|UNION\[maintain_order: false|\.(unique|mode|value_counts|shuffle|sort_by|top_k_by|bottom_k_by)\("
)
_DUCKDB_REORDERS = re.compile(
    r"(?i)(╭─|│) *([a-z]+[ _])*(join|(group|order)[ _]by|top[ _]n|(?<!streaming[ _])window"
    r"|cross[ _]product|pivot|rec\w*[ _]cte) *[─│]"
)


def arrow_batches(tables: Iterable[Any], needs: Needs, name: str = "") -> Iterator[Batch]:
    """Regroup tables or record batches of any size into batches of a useful one."""
    start = 0
    most_rows = batch_rows(len(needs))
    for table in coalesce_tables(tables, most_rows // 2):
        arrays = {key: arrow_column(table, key) for key in needs}
        rows = min(most_rows, _rows_within_bytes(table))
        for at in range(0, table.num_rows, rows):
            span = slice(at, min(at + rows, table.num_rows))
            read = partial(read_columns, arrays, needs, span, name, start)
            yield Batch(read, span.stop - at, start + at, name=name, cells=partial(table.slice, at, span.stop - at))
        start += table.num_rows


def coalesce_tables(tables: Iterable[Any], rows: int) -> Iterator[Any]:
    """Concatenate consecutive tables until each result has at least `rows` rows, or half of `BATCH_BYTES`."""
    import pyarrow as pa

    held = []
    count = 0
    size = 0
    for table in map(pa.table, tables):
        held.append(table)
        count += table.num_rows
        size += table.get_total_buffer_size()
        if count >= rows or size >= BATCH_BYTES // 2:
            yield pa.concat_tables(held)
            held = []
            count = 0
            size = 0
    if count:
        yield pa.concat_tables(held)


def _rows_within_bytes(table: Any) -> int:
    """How many rows fit in a batch once their dictionary-encoded text is spelt out."""
    import pyarrow as pa
    import pyarrow.compute as pc

    row_bytes = 1
    for column in table.columns:
        if pa.types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.large_string()):
            row_bytes += max(
                (pc.max(pc.binary_length(part.dictionary)).as_py() or 0 for part in column.chunks), default=0
            )
    return max(BATCH_BYTES // row_bytes, 1)


def decoded(table: Any, types: Mapping[str, Any]) -> Iterator[Any]:
    """Yield the table in slices, with these dictionary columns as plain text."""
    rows = _rows_within_bytes(table)
    for start in range(0, table.num_rows, rows):
        piece = table.slice(start, rows)
        for name, kind in types.items():
            piece = piece.set_column(piece.column_names.index(name), name, piece[name].cast(kind))
        yield piece


def index_columns(schema: Any) -> list[str]:
    """The columns that hold the index of the pandas frame that was saved."""
    return [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]


def one_pass_only(feature: str) -> LeastwiseError:
    """The error for a `feature` that needs a second pass over a stream that allows only one."""
    return LeastwiseError(
        f"{feature} needs a second pass over the rows, and this stream can be read only once. "
        "Give a file, a table or a lazy frame instead."
    )


class StreamSource(Source):
    """A source whose `scan` yields Arrow tables of the columns that it is given, once for each pass."""

    def __init__(self, names: Sequence[str], scan: Callable[[list[str]], Iterable[Any]]) -> None:
        self.names = tuple(names)
        self.scan = scan

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return arrow_batches(self.scan(list(needs) or list(self.names[:1])), needs)


class OnePassSource(Source):
    """A source over an Arrow reader, which can be read only once."""

    once = True

    def __init__(self, reader: Any) -> None:
        self.names = tuple(reader.schema.names)
        self.held: list[Any] = []
        self.rest = iter(reader)
        self.is_used = False

    def first_rows(self, rows: int) -> Source:
        """A source of the first rows. They are buffered, so that the one pass still sees them."""
        self.held = self.held or list(islice(coalesce_tables(self.rest, rows), 1))
        return _stream_of(self.names, [table.slice(0, rows) for table in self.held])

    def batches(self, needs: Needs) -> Iterator[Batch]:
        if self.is_used:
            raise one_pass_only("This")
        self.is_used = True
        return _stream_of(self.names, chain(self.held, self.rest)).batches(needs)


def _stream_of(names: Sequence[str], tables: Iterable[Any]) -> StreamSource:
    return StreamSource(names, lambda wanted: (table.select(wanted) for table in tables))


def open_c_stream(data: Any) -> Source | None:
    """A one-pass source for an Arrow C stream, which may not be repeatable; None if it is not a table."""
    import pyarrow as pa

    try:
        reader = data if hasattr(data, "read_next_batch") else pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid:  # one column, not a table
        return None
    return OnePassSource(reader)


class _Query(StreamSource):
    """A lazy table. `reorders` tells whether its plan has a step, such as a join, that leaves the order open."""

    gives_same_rows = False

    def __init__(
        self,
        names: Sequence[str],
        scan: Callable[[list[str]], Iterable[Any]],
        reorders: Callable[[], bool],
        how_to_hold: str,
    ) -> None:
        super().__init__(names, scan)
        self._reorders = reorders
        self.how_to_hold = how_to_hold

    @cached_property
    def keeps_order(self) -> bool:
        return not self._reorders()


def open_query(data: Any, wanted: Sequence[str]) -> Source | None:
    """A source for a Polars lazy frame, an Arrow dataset or a DuckDB relation; otherwise None."""
    if library(data) == "polars" and hasattr(data, "collect"):
        return with_pass_check(_polars_query(data))
    if library(data) == "pyarrow" and hasattr(data, "scanner"):
        index = set(index_columns(data.schema)) - set(wanted)
        names = [name for name in data.schema.names if name not in index]
        return with_pass_check(
            _Query(names, partial(_scan_dataset, data), lambda: False, "Read it first, with .to_table().")
        )
    if type(data).__name__ == "DuckDBPyRelation":
        return with_pass_check(_duckdb_query(data))
    return None


def _matches_plan(steps: re.Pattern[str], explain: Callable[[], str]) -> bool:
    return bool(steps.search(explain()))


def _polars_query(frame: Any) -> _Query:
    how_to_hold = "Collect it first, with .collect()."
    if not hasattr(frame, "collect_batches"):
        raise LeastwiseError(f"Streaming a lazy frame needs Polars 1.34 or later. {how_to_hold} Or upgrade Polars.")
    reorders = partial(_matches_plan, _POLARS_REORDERS, partial(frame.explain, optimized=False))
    return _Query(frame.collect_schema().names(), partial(_scan_polars, frame), reorders, how_to_hold)


def _duckdb_query(relation: Any) -> _Query:
    import duckdb

    how_to_hold = "Fetch it first, with .df()."
    if tuple(map(int, re.findall(r"\d+", duckdb.__version__))) < (1, 1, 1):
        raise LeastwiseError(f"Streaming a relation needs DuckDB 1.1.1 or later. {how_to_hold} Or upgrade DuckDB.")
    reorders = partial(_matches_plan, _DUCKDB_REORDERS, relation.explain)
    return _Query(relation.columns, partial(_scan_duckdb, relation), reorders, how_to_hold)


def _scan_polars(frame: Any, names: list[str]) -> Iterator[Any]:
    import polars as pl

    every_name = frame.collect_schema().names()
    used = frame.select(pl.nth([every_name.index(name) for name in names]))  # Polars reads ^a$ as a pattern
    return map(polars_table, used.collect_batches(chunk_size=batch_rows(len(names))))


def _scan_dataset(dataset: Any, names: list[str]) -> Iterable[Any]:
    batches: Iterable[Any] = dataset.to_batches(columns=names, batch_readahead=2, fragment_readahead=1)
    return batches


def _scan_duckdb(relation: Any, names: list[str]) -> Iterator[Any]:
    """Yield these columns of a DuckDB relation. Its only dictionaries are enums, whose order is declared."""
    import duckdb
    import pyarrow as pa

    selection = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
    try:
        for batch in pa.RecordBatchReader.from_stream(relation.select(selection)):
            yield mark_declared_orders(pa.table(batch), all_declared=True)
    except (duckdb.Error, OSError) as error:
        raise LeastwiseError(
            f"DuckDB could not run the query: {printable(str(error).splitlines()[0])[:200].rstrip('.')}. Check that it "
            "runs by itself. If it reads from a stream, which allows only one pass, fetch it first, with .df()."
        ) from None
