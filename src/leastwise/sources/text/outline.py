"""A table in outline: its odd lines, and running statistics of the ordinary rows between them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.sources.levels import tidy
from leastwise.sources.text.arithmetic import Span
from leastwise.sources.text.chunks import Cells, Chunk
from leastwise.sources.text.numbers import lenient_numbers
from leastwise.sources.text.odd import LABELS, NUMBER_COLUMNS, Odd, Spotter

Scan = Callable[[Sequence[int]], Iterator[tuple[Chunk, Cells]]]  # the whole file, split into these columns

_MEDIAN_LINES = 10_000  # a median needs the values themselves, so it is checked only this far


@dataclass
class Claim:
    """A line that may sum up others. The chances are those of `chance_of_agreement` with the rows on each side."""

    odd: Odd
    numbers: Floats
    rows_before: Span  # the ordinary rows since the claim before
    above: float | None = None
    below: float | None = None


@dataclass
class Outline:
    """`first` is the line of the first row of data, and `last` that of the last with numbers."""

    rows_after: Span  # the ordinary rows since the last claim
    claims: list[Claim] = field(default_factory=list)
    others: list[Odd] = field(default_factory=list)
    first: float = np.inf
    last: int = 0
    end: int = 0
    is_whole: bool = True
    ends: dict[str, tuple[Odd, Floats]] = field(default_factory=dict)  # the first row and the last, with their numbers


def outline_of(spotter: Spotter, scan: Scan, *, categories: set[str], most: int, last_line: float = np.inf) -> Outline:
    """One pass, up to `last_line`. It keeps one more than `most` of the lines with each label."""
    columns = spotter.number_columns[:NUMBER_COLUMNS]
    table = Outline(Span.of(np.empty((0, len(columns))), keep=True))
    counts: Counter[str] = Counter()
    for chunk, all_cells in scan(sorted({*spotter.label_columns, *columns})):
        is_beyond = all_cells.lines > last_line
        cells = all_cells.without(is_beyond)
        table.is_whole = not is_beyond.any()
        odd_lines = []
        judged_enough = {kind for kind, count in counts.items() if count > most}
        for odd in spotter.odd_lines(chunk, cells, categories | judged_enough):
            if counts[odd.kind] <= most:
                odd_lines.append(odd)
            if odd.kind not in ("header", "comment", "ruling"):
                counts[odd.kind] += 1
        numbers = np.empty((len(cells.lines), len(columns)))
        for j, k in enumerate(columns):
            numbers[:, j] = lenient_numbers(cells.columns[k], spotter.decimal)
        _include(table, odd_lines, cells.lines, numbers)
        if spotter.name_column is not None:
            _note_ends(table, cells.columns[spotter.name_column], cells.lines, numbers)
        if not table.is_whole:
            break
    return table


def _note_ends(table: Outline, names: Any, lines: Ints, numbers: Floats) -> None:
    for end, line in (("first", table.first), ("last", table.last)):
        for row in np.flatnonzero(lines == line).tolist():
            odd = Odd(kind="named total", line=int(line), text=tidy(names[row].as_py() or ""), is_after_gap=False)
            table.ends[end] = (odd, numbers[row].copy())


def _include(table: Outline, odd_lines: list[Odd], lines: Ints, numbers: Floats) -> None:
    """Add a chunk's rows to the table: `lines` is (rows,) and `numbers` is (rows, columns)."""
    is_ordinary = ~np.isin(lines, [odd.line for odd in odd_lines])

    def ordinary(rows: slice) -> Span:
        last_line = int(lines[rows][is_ordinary[rows]].max(initial=0))
        return Span.of(numbers[rows][is_ordinary[rows]], keep=last_line <= _MEDIAN_LINES)

    start = 0
    for odd in odd_lines:
        if odd.kind not in (*LABELS, "blank"):
            table.others.append(odd)
            continue
        row = int(lines.searchsorted(odd.line))
        table.claims.append(Claim(odd, numbers[row].copy(), table.rows_after + ordinary(slice(start, row))))
        table.rows_after = ordinary(slice(0))
        start = row
    table.rows_after += ordinary(slice(start, None))
    table.end = int(lines.max(initial=table.end))
    if is_ordinary.any():
        table.first = min(table.first, lines[is_ordinary][0])
    has_values = np.isfinite(numbers).any(axis=1) if numbers.shape[1] else is_ordinary
    table.last = int(lines[is_ordinary & has_values].max(initial=table.last))
