"""Row counters, such as an Id that counts up by one. '.' in a formula leaves them out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Needs, Numbers
from leastwise.sources.streams import OnePassSource

_NAME = re.compile(
    r"id|no\.?|nr\.?|#|index|idx|obs|(row|record|serial|s|sl|sr)[ ._]*(names?|id|no\.?|num|number)|row|"
    r"unnamed: \d+(\.\d+)?|\.\.\.1",
    re.IGNORECASE,
)
_FEWEST_ROWS = 3
_ROWS_AHEAD = 100_000


def row_counters(source: Source, names: Sequence[str]) -> list[str]:
    """The check is a pass of its own. So it is not made on a cluster, and a stream is judged by its first rows."""
    candidates = list(filter(_NAME.fullmatch, names))
    if candidates and isinstance(source, OnePassSource):
        source = source.first_rows(_ROWS_AHEAD)
    if source.remote or source.once:
        return []
    return [name for name in candidates if _counts_rows(source, name)]


def _counts_rows(source: Source, name: str) -> bool:
    """Each number is one more than the last; or more by as many lines as were left out between them."""
    values = np.empty(0)
    lines = np.empty(0)
    rows = 0
    try:
        for batch in source.batches({name: "number"}):
            column = batch.read()[name]
            if not isinstance(column, Numbers) or column.is_date:
                return False
            own_lines = np.arange(rows, rows + batch.length) if batch.lines is None else batch.lines
            values = np.append(values[-1:], column.hi)
            lines = np.append(lines[-1:], own_lines)
            steps = np.diff(values)
            if not (np.all(values % 1 == 0) and np.all((steps >= 1) & (steps <= np.maximum(np.diff(lines), 1)))):
                return False
            rows += batch.length
    except LeastwiseError:  # not numbers; any other fault comes up again in the fit
        return False
    return rows >= _FEWEST_ROWS


class Noted(Source):
    """A source whose first batch carries one more note."""

    def __init__(self, source: Source, note: str) -> None:
        self.source = source
        self.note = note
        self.names = source.names
        self.title = source.title
        self.length = source.length
        self.sparse_width = source.sparse_width
        self.once = source.once
        self.index = source.index

    def batches(self, needs: Needs) -> Iterator[Batch]:
        for k, batch in enumerate(self.source.batches(needs)):
            yield batch if k else replace(batch, notes=(*batch.notes, self.note))
