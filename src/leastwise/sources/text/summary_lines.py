"""Test whether a line's numbers summarise other rows, by running statistics of the rows between suspect lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints
from leastwise.sources.levels import tidy
from leastwise.sources.text.chunks import Cells, Chunk
from leastwise.sources.text.non_data_lines import LABELS, NUMBER_COLUMNS, LineClassifier, SuspectLine
from leastwise.sources.text.numbers import lenient_numbers

UNLIKELY = 0.01  # an agreement with a chance below this is no accident
_ROUNDING = 0.51  # of the last digit shown
_SUM_TOLERANCE = 1e-3  # of a sum: the most that is put down to the rounding of its parts
_LEAST_SHARE = 0.5  # of the columns, that must agree
_FLOAT_ERROR = 1e-9
_MOST_DECIMALS = 12
_WEAK_STATISTICS = ("min", "max", "median", "count")  # ordinary rows meet these exactly, so they prove nothing alone

Scan = Callable[[Sequence[int]], Iterator[tuple[Chunk, Cells]]]  # the whole file, split into these columns

_MEDIAN_LINES = 10_000  # a median needs the values themselves, so it is checked only this far


@dataclass(frozen=True, kw_only=True)
class Span:
    """Summary statistics of consecutive rows, with an entry for each column. `squares` are about the mean."""

    rows: int
    count: Floats
    total: Floats
    squares: Floats
    low: Floats
    high: Floats
    values: Floats | None  # (rows, columns), if they are kept for a median

    @staticmethod
    def of(values: Floats, *, keep: bool) -> Span:
        """The statistics of `values`, which is (rows, columns) and NaN where missing. `keep` stores it for a median."""
        count = np.isfinite(values).sum(axis=0).astype(np.float64)
        total = np.nansum(values, axis=0)
        return Span(
            rows=len(values),
            count=count,
            total=total,
            squares=np.nansum((values - total / np.maximum(count, 1)) ** 2, axis=0),
            low=np.fmin.reduce(values, axis=0, initial=np.inf),
            high=np.fmax.reduce(values, axis=0, initial=-np.inf),
            values=values if keep or not len(values) else None,
        )

    @property
    def rows_with_numbers(self) -> int:
        """A lower bound on the rows that hold a number: the largest count in any column."""
        return int(self.count.max(initial=0))

    @property
    def mean(self) -> Floats:
        return self.total / np.maximum(self.count, 1)

    def __add__(self, other: Span) -> Span:
        """Pool two spans, by the pairwise update of the sum of squares (Chan, Golub and LeVeque, 1979)."""
        count = self.count + other.count
        between = (self.mean - other.mean) ** 2 * self.count * other.count / np.maximum(count, 1)
        return Span(
            rows=self.rows + other.rows,
            count=count,
            total=self.total + other.total,
            squares=self.squares + other.squares + between,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            values=None if self.values is None or other.values is None else np.vstack([self.values, other.values]),
        )

    def statistic(self, name: str) -> Floats:
        if name == "median":
            median = np.full(len(self.total), np.nan)
            if self.values is not None:
                median[self.count > 0] = np.nanmedian(self.values[:, self.count > 0], axis=0)
            return median
        variance = self.squares / np.maximum(self.count - 1, 1)
        return {
            "sum": self.total,
            "mean": self.mean,
            "min": self.low,
            "max": self.high,
            "count": self.count,
            "variance": variance,
            "sd": np.sqrt(variance),
            "population sd": np.sqrt(self.squares / np.maximum(self.count, 1)),
            "se": np.sqrt(variance / np.maximum(self.count, 1)),
        }[name]


def chance_of_agreement(row: Floats, span: Span, statistics: Sequence[str]) -> float | None:
    """A rough probability that an ordinary row would match these statistics of the span as `row` does.

    None if it does not match them. Each column may hold another of the statistics. Up to half may hold none, as a ratio
    does, if the rest leave no doubt. A column's chance is the width of the rounding over the spread of its values, and
    the columns' chances are multiplied.
    """
    is_zero = (row == 0) & (span.low == 0) & (span.high == 0)
    compared = np.isfinite(row) & (span.count > 0) & ~is_zero
    if not compared.any():
        return None
    spread = np.maximum(span.statistic("population sd"), np.abs(row - span.mean))
    chances = np.full(len(row), np.nan)
    for name in statistics:
        agrees, allowed = agreements(row, span, name)
        agrees &= compared
        chance = np.ones(len(row)) if name in _WEAK_STATISTICS else 2 * allowed / np.maximum(spread, 2 * allowed)
        chances[agrees] = np.fmin(chances, chance)[agrees]
    share = np.isfinite(chances).sum() / compared.sum()
    joint = float(np.nanprod(chances))
    return joint if share == 1 or (share >= _LEAST_SHARE and joint < UNLIKELY**2) else None


def agreements(row: Floats, span: Span, statistic: str) -> tuple[Bools, Floats]:
    """For each column, whether the row has that statistic of the span, and the gap that rounding allows."""
    unit = _last_digit(row)
    allowed = _ROUNDING * unit + _FLOAT_ERROR * np.abs(row)
    if statistic == "sum":
        allowed = np.maximum(allowed, np.minimum(np.sqrt(span.count) * unit, _SUM_TOLERANCE * np.abs(row)))
    return np.abs(row - span.statistic(statistic)) <= allowed, allowed


def _last_digit(row: Floats) -> Floats:
    """The place value of each number's last digit: 0.01 for 51.96, and 1 for 520."""
    return 10.0 ** -np.array(list(map(_decimals, row.tolist())), dtype=np.float64)


@lru_cache(maxsize=4_096)  # a line is compared with several spans, by several statistics
def _decimals(number: float) -> int:
    if round(number, _MOST_DECIMALS - 1) != number:
        return _MOST_DECIMALS
    return next((k for k in range(_MOST_DECIMALS) if round(number, k) == number), _MOST_DECIMALS)


@dataclass
class Candidate:
    """A line that may summarise other rows. `above` and `below` are its `chance_of_agreement` with each side."""

    suspect: SuspectLine
    numbers: Floats
    rows_before: Span  # the ordinary rows since the previous candidate
    above: float | None = None
    below: float | None = None


@dataclass
class Outline:
    """A table reduced to its suspect lines and the statistics of the rows between them.

    `first` is the line of the first row of data, `last` that of the last with numbers, and `end` that of the last row.
    """

    rows_after: Span  # the ordinary rows since the last candidate
    candidates: list[Candidate] = field(default_factory=list)
    others: list[SuspectLine] = field(default_factory=list)
    first: float = np.inf
    last: int = 0
    end: int = 0
    is_whole: bool = True
    ends: dict[str, tuple[SuspectLine, Floats]] = field(
        default_factory=dict
    )  # the first row and the last, with their numbers


def outline_of(
    classifier: LineClassifier, scan: Scan, *, categories: set[str], most: int, last_line: float = np.inf
) -> Outline:
    """Outline the table in one pass, up to `last_line`, keeping at most `most` + 1 lines with each label."""
    columns = classifier.number_columns[:NUMBER_COLUMNS]
    table = Outline(Span.of(np.empty((0, len(columns))), keep=True))
    counts: Counter[str] = Counter()
    for chunk, all_cells in scan(sorted({*classifier.label_columns, *columns})):
        is_beyond = all_cells.lines > last_line
        cells = all_cells.without(is_beyond)
        table.is_whole = not is_beyond.any()
        suspects = []
        over_limit = {kind for kind, count in counts.items() if count > most}
        for suspect in classifier.suspect_lines(chunk, cells, categories | over_limit):
            if counts[suspect.kind] <= most:
                suspects.append(suspect)
            if suspect.kind not in ("header", "comment", "ruling"):
                counts[suspect.kind] += 1
        numbers = np.empty((len(cells.lines), len(columns)))
        for j, k in enumerate(columns):
            numbers[:, j] = lenient_numbers(cells.columns[k], classifier.decimal)
        _add_rows(table, suspects, cells.lines, numbers)
        if classifier.total_column is not None:
            _record_end_rows(table, cells.columns[classifier.total_column], cells.lines, numbers)
        if not table.is_whole:
            break
    return table


def _record_end_rows(table: Outline, names: Any, lines: Ints, numbers: Floats) -> None:
    for end, line in (("first", table.first), ("last", table.last)):
        for row in np.flatnonzero(lines == line).tolist():
            suspect = SuspectLine(
                kind="named total", line=int(line), text=tidy(names[row].as_py() or ""), is_after_gap=False
            )
            table.ends[end] = (suspect, numbers[row].copy())


def _add_rows(table: Outline, suspects: list[SuspectLine], lines: Ints, numbers: Floats) -> None:
    """Add a chunk's rows to the table: `lines` is (rows,) and `numbers` is (rows, columns)."""
    is_ordinary = ~np.isin(lines, [suspect.line for suspect in suspects])

    def ordinary(rows: slice) -> Span:
        last_line = int(lines[rows][is_ordinary[rows]].max(initial=0))
        return Span.of(numbers[rows][is_ordinary[rows]], keep=last_line <= _MEDIAN_LINES)

    start = 0
    for suspect in suspects:
        if suspect.kind not in (*LABELS, "blank"):
            table.others.append(suspect)
            continue
        row = int(lines.searchsorted(suspect.line))
        table.candidates.append(Candidate(suspect, numbers[row].copy(), table.rows_after + ordinary(slice(start, row))))
        table.rows_after = ordinary(slice(0))
        start = row
    table.rows_after += ordinary(slice(start, None))
    table.end = int(lines.max(initial=table.end))
    if is_ordinary.any():
        table.first = min(table.first, lines[is_ordinary][0])
    has_values = np.isfinite(numbers).any(axis=1) if numbers.shape[1] else is_ordinary
    table.last = int(lines[is_ordinary & has_values].max(initial=table.last))
