"""Whether a row's numbers sum up a run of other rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Bools, Floats

UNLIKELY = 0.01  # an agreement with a chance below this is no accident
_ROUNDING = 0.51  # of the last digit shown
_PARTS_ROUNDED = 1e-3  # of a sum: the most that is put down to the rounding of its parts
_LEAST_SHARE = 0.5  # of the columns, that must agree
_FLOAT_ERROR = 1e-9
_MOST_DECIMALS = 12
_RANKS = ("min", "max", "median", "count")  # ordinary rows meet these exactly, so they prove nothing alone


@dataclass(frozen=True, kw_only=True)
class Span:
    """A run of rows. Each array has an entry for each column; `squares` are about the mean."""

    rows: int
    count: Floats
    total: Floats
    squares: Floats
    low: Floats
    high: Floats
    values: Floats | None  # (rows, columns), if they are kept for a median

    @staticmethod
    def of(values: Floats, *, keep: bool) -> Span:
        """`values` is (rows, columns), NaN where missing."""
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
        """At least so many."""
        return int(self.count.max(initial=0))

    @property
    def mean(self) -> Floats:
        return self.total / np.maximum(self.count, 1)

    def __add__(self, other: Span) -> Span:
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
    """None unless the row's numbers are these statistics of the span; else how likely that is for an ordinary row.

    Each column may hold another of the statistics. Up to half may hold none, as a ratio does, if the rest leave
    no doubt. A column's chance is the width of the rounding over the spread of its values.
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
        chance = np.ones(len(row)) if name in _RANKS else 2 * allowed / np.maximum(spread, 2 * allowed)
        chances[agrees] = np.fmin(chances, chance)[agrees]
    share = np.isfinite(chances).sum() / compared.sum()
    joint = float(np.nanprod(chances))
    return joint if share == 1 or (share >= _LEAST_SHARE and joint < UNLIKELY**2) else None


def agreements(row: Floats, span: Span, statistic: str) -> tuple[Bools, Floats]:
    """For each column, whether the row has that statistic of the span, and the gap that rounding allows."""
    unit = _last_digit(row)
    allowed = _ROUNDING * unit + _FLOAT_ERROR * np.abs(row)
    if statistic == "sum":
        allowed = np.maximum(allowed, np.minimum(np.sqrt(span.count) * unit, _PARTS_ROUNDED * np.abs(row)))
    return np.abs(row - span.statistic(statistic)) <= allowed, allowed


def _last_digit(row: Floats) -> Floats:
    """0.01 for 51.96, and 1 for 520."""
    decimals = [next((k for k in range(_MOST_DECIMALS) if round(x, k) == x), _MOST_DECIMALS) for x in row.tolist()]
    return 10.0 ** -np.array(decimals, dtype=np.float64)
