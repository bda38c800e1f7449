"""Lazy tables, which run again for each pass: Polars lazy frames, DuckDB relations and Arrow datasets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from leastwise.caching import cached_property
from leastwise.errors import LeastwiseError, printable
from leastwise.sources.base import Source, batch_rows
from leastwise.sources.categories import with_chosen_orders
from leastwise.sources.checked import checked
from leastwise.sources.memory import library, polars_table
from leastwise.sources.streams import StreamSource, index_columns

# The steps of a plan after which the engine promises no order, as `explain` prints them. A sort leaves ties open.
_POLARS_REORDERS = re.compile(
    r"(?m)^ *((?!ASOF)\w+ )?JOIN\b|^ *(UNPIVOT|SORT BY)|^ *(AGGREGATE|UNIQUE)(?!\[maintain_order: true)"
    r"|UNION\[maintain_order: false|\.(unique|mode|value_counts|shuffle|sort_by|top_k_by|bottom_k_by)\("
)
_DUCKDB_REORDERS = re.compile(
    r"(?i)(╭─|│) *([a-z]+[ _])*(join|(group|order)[ _]by|top[ _]n|(?<!streaming[ _])window"
    r"|cross[ _]product|pivot|rec\w*[ _]cte) *[─│]"
)


class _Query(StreamSource):
    """`reorders` tells whether its plan has a step, such as a join or a grouping, that leaves the order open."""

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
    """None if the data is no lazy table."""
    if library(data) == "polars" and hasattr(data, "collect"):
        return checked(_polars_query(data))
    if library(data) == "pyarrow" and hasattr(data, "scanner"):
        index = set(index_columns(data.schema)) - set(wanted)
        names = [name for name in data.schema.names if name not in index]
        return checked(_Query(names, partial(_scanned, data), lambda: False, "Read it first, with .to_table()."))
    if type(data).__name__ == "DuckDBPyRelation":
        return checked(_duckdb_query(data))
    return None


def _matches_plan(steps: re.Pattern[str], explain: Callable[[], str]) -> bool:
    return bool(steps.search(explain()))


def _polars_query(frame: Any) -> _Query:
    how_to_hold = "Collect it first, with .collect()."
    if not hasattr(frame, "collect_batches"):
        raise LeastwiseError(f"Streaming a lazy frame needs Polars 1.34 or later. {how_to_hold} Or upgrade Polars.")
    reorders = partial(_matches_plan, _POLARS_REORDERS, partial(frame.explain, optimized=False))
    return _Query(frame.collect_schema().names(), partial(_collected, frame), reorders, how_to_hold)


def _duckdb_query(relation: Any) -> _Query:
    import duckdb

    how_to_hold = "Fetch it first, with .df()."
    if tuple(map(int, re.findall(r"\d+", duckdb.__version__))) < (1, 1, 1):
        raise LeastwiseError(f"Streaming a relation needs DuckDB 1.1.1 or later. {how_to_hold} Or upgrade DuckDB.")
    reorders = partial(_matches_plan, _DUCKDB_REORDERS, relation.explain)
    return _Query(relation.columns, partial(_queried, relation), reorders, how_to_hold)


def _collected(frame: Any, names: list[str]) -> Iterator[Any]:
    import polars as pl

    every_name = frame.collect_schema().names()
    used = frame.select(pl.nth([every_name.index(name) for name in names]))  # Polars reads ^a$ as a pattern
    return map(polars_table, used.collect_batches(chunk_size=batch_rows(len(names))))


def _scanned(dataset: Any, names: list[str]) -> Iterable[Any]:
    batches: Iterable[Any] = dataset.to_batches(columns=names, batch_readahead=2, fragment_readahead=1)
    return batches


def _queried(relation: Any, names: list[str]) -> Iterator[Any]:
    """DuckDB's only dictionaries are enums, whose order was chosen."""
    import duckdb
    import pyarrow as pa

    selection = ", ".join('"{}"'.format(name.replace('"', '""')) for name in names)
    try:
        for batch in pa.RecordBatchReader.from_stream(relation.select(selection)):
            yield with_chosen_orders(pa.table(batch), are_all_chosen=True)
    except (duckdb.Error, OSError) as error:
        raise LeastwiseError(
            f"DuckDB could not run the query: {printable(str(error).splitlines()[0])[:200].rstrip('.')}. Check that it "
            "runs by itself. If it reads from a stream, which allows only one pass, fetch it first, with .df()."
        ) from None
