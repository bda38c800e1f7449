"""F tests between neighbouring models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import pairwise

import numpy as np

from leastwise.least_squares.nesting import difference_in_rows, is_nested
from leastwise.model.distributions import f_tail
from leastwise.model.parts import FitParts


@dataclass(frozen=True, kw_only=True)
class NestedTest:
    """F = (sum_sq / df) / s^2, where `sum_sq` is the fall in the RSS and `df` the coefficients added."""

    df: float
    sum_sq: float
    f: float
    p: float


class NoTest(Enum):
    """Why two models have none."""

    RESPONSES_DIFFER = auto()
    ROWS_DIFFER = auto()
    NOT_LEAST_SQUARES = auto()
    NOT_NESTED = auto()
    SAME_FIT = auto()
    NOT_CLASSICAL = auto()


def between_neighbours(fits: Sequence[FitParts]) -> list[NestedTest | NoTest]:
    """One for each fit after the first. As in R, s^2 is that of the largest model, where that holds the pair."""
    outcomes: list[NestedTest | NoTest] = []
    for pair in pairwise(fits):
        small, large = sorted(pair, key=lambda fit: fit.estimate.rank)
        outcomes.append(_obstacle(small, large) or _test(small, large, _largest(large, fits)))
    return outcomes


def have_the_same_outcomes(one: FitParts, two: FitParts) -> bool:
    """Whether both explain the same values with the same weights, so that their sums of squares can be compared."""
    return one.response == two.response and not difference_in_rows(one, two)


def _largest(large: FitParts, fits: Sequence[FitParts]) -> FitParts:
    candidates = [fit for fit in fits if fit.has_classical_errors and have_the_same_outcomes(large, fit)]
    largest = min(candidates, key=lambda fit: fit.estimate.df_resid)
    return largest if is_nested(large, largest) else large


def _obstacle(small: FitParts, large: FitParts) -> NoTest | None:
    if small.response != large.response:
        return NoTest.RESPONSES_DIFFER
    if difference_in_rows(small, large):
        return NoTest.ROWS_DIFFER
    if not (small.IS_LEAST_SQUARES and large.IS_LEAST_SQUARES):
        return NoTest.NOT_LEAST_SQUARES
    if not is_nested(small, large):
        return NoTest.NOT_NESTED
    if small.estimate.rank == large.estimate.rank:
        return NoTest.SAME_FIT
    if not (small.has_classical_errors and large.has_classical_errors):
        return NoTest.NOT_CLASSICAL
    return None


def _test(small: FitParts, large: FitParts, largest: FitParts) -> NestedTest:
    noise = largest.estimate
    df = large.estimate.rank - small.estimate.rank
    squares = max(small.estimate.rss - large.estimate.rss, 0.0)
    f = squares / df / (noise.variance or np.nan)
    return NestedTest(df=df, sum_sq=float(large.estimate.unscaled(squares)), f=f, p=f_tail(f, df, noise.df_resid))
