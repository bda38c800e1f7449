"""Whether the columns are too many for a Gram, found out before any sums are made. It serves any penalty."""

from __future__ import annotations

from dataclasses import replace

from leastwise.design.layout import Layout
from leastwise.passes import guards
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.sources.base import PrefetchedSource, Source
from leastwise.validation.reading import coded_width

WIDE_FROM = 100  # columns; below it the Gram is cheap, and exact
SHORT_SIDE = 1_000  # columns, or rows, up to which a direct solver takes no more than seconds
FEW_CELLS = 10**7  # of sparse columns, that may be made dense unasked


def is_large_and_sparse(rows: Dataset) -> bool:
    columns = rows.source.sparse_width
    length = rows.source.length
    has_few_rows = length is not None and length <= SHORT_SIDE and length * columns <= FEW_CELLS
    return columns > SHORT_SIDE and not has_few_rows


def is_best_held_dense(source: Source, layout: Layout, rows: int) -> bool:
    """Columns that are mostly zeros are spread out only where that costs little."""
    is_small = rows * layout.width <= FEW_CELLS
    if source.sparse_width:
        return is_small
    return is_small or layout.width <= guards.FEW_DUMMIES * (layout.spec.array_width or len(layout.spec.crossings))


def columns_only(rows: Dataset) -> Grams:
    """The layout and the counts, without any sums."""
    seen = rows.levels_and_counts()
    guards.check_iterative_size(coded_width(seen))
    return seen.coded()


def read_if_wide(rows: Dataset) -> tuple[Dataset, Grams | None]:
    """The rows to go on with; and their layout and counts, without any sums, if the columns outnumber them."""
    rows, are_few = _few_rows(rows)
    if not are_few:
        return rows, None
    guards.check_made_dense(rows.source.length or 0, rows.source.sparse_width)
    seen = rows.levels_and_counts()
    width = coded_width(seen)
    if width < max(seen.counts.used, WIDE_FROM):
        return rows, None
    given_columns = rows.spec.array_width or len(rows.spec.predictor_inputs)
    guards.check_iterative_size(width - given_columns)
    guards.check_made_dense(seen.counts.read, width - given_columns)
    return rows, seen.coded()


def _few_rows(rows: Dataset) -> tuple[Dataset, bool]:
    """Whether the rows are so few that the columns might outnumber them. A stream is read only as far as that takes."""
    source = rows.source
    spec = rows.spec
    most = spec.array_width if spec.form == "array" else max(len(spec.crossings), guards.MAX_COLUMNS)
    if not source.can_hold_rows or most < WIDE_FROM:
        return rows, False
    if source.length is not None:
        return rows, source.length <= most
    batches = source.batches(spec.needs())
    held = []
    count = 0
    for batch in batches:
        held.append(batch)
        count += batch.length
        if count > most:
            break
    if count <= most:
        return replace(rows, source=PrefetchedSource(source.names, held)), True
    if source.once:
        return replace(rows, source=PrefetchedSource(source.names, held, rest=batches)), False
    return rows, False
