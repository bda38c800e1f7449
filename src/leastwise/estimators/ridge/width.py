"""Whether the columns outnumber the rows, found out before any sums are made."""

from __future__ import annotations

from dataclasses import replace

from leastwise.estimators.validation.reading import coded_width
from leastwise.passes import guards
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.sources.prefetched import PrefetchedSource

WIDE_FROM = 100  # columns; below it the Gram is cheap, and exact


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
    if source.remote or most < WIDE_FROM:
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
