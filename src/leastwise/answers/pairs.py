"""The differences between adjusted means, with p-values and intervals that allow for how many there are."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.answers import studentized_range
from leastwise.answers.grid import check_cells
from leastwise.answers.means import Means
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, listing, option
from leastwise.least_squares.linear_functions import Quantities, measured
from leastwise.model.distributions import critical
from leastwise.model.parts import FitParts

ADJUSTMENTS = ("tukey", "holm", "none")
MAX_PAIRS = 10_000


@dataclass(frozen=True, kw_only=True)
class Differences:
    """Within each group of the means in turn, level `firsts[i]` less level `seconds[i]`. Each group is a family."""

    firsts: Ints
    seconds: Ints
    quantities: Quantities

    def adjusted(self, adjust: str, level: float) -> Adjusted:
        size = len(self.firsts)
        families = [self.quantities[start : start + size] for start in range(0, len(self.quantities.values), size)]
        results = [self._of_family(family, adjust, level) for family in families]
        return Adjusted(np.concatenate([each.p for each in results]), np.concatenate([each.reach for each in results]))

    def _of_family(self, family: Quantities, adjust: str, level: float) -> Adjusted:
        """A pair without a test does not count, nor does a level that is in no other.

        Where each pair has its own degrees of freedom, Tukey's method is that of Games and Howell (1976).
        """
        assert family.errors
        df = family.errors.df
        p = family.p
        is_tested = ~np.isnan(p)
        count = int(is_tested.sum())
        multiples = critical(level, df)
        if count > 1 and adjust == "tukey":
            means = len(np.union1d(self.firsts[is_tested], self.seconds[is_tested]))
            tested = list(zip(family.t[is_tested].tolist(), df[is_tested].tolist(), strict=True))
            p[is_tested] = [studentized_range.tail(math.sqrt(2) * abs(t), means, own) for t, own in tested]
            multiples[is_tested] = studentized_range.criticals(level, means, df[is_tested]) / math.sqrt(2)
        elif count > 1 and adjust == "holm":
            p[is_tested] = holm(p[is_tested])
            multiples = critical(1 - (1 - level) / count, df)  # Bonferroni's, since Holm's steps give none
        return Adjusted(p, multiples * family.errors.se)


@dataclass(frozen=True)
class Adjusted:
    """`reach` is half the width of each interval."""

    p: Floats
    reach: Floats


def differences(parts: FitParts, means: Means) -> Differences:
    levels = means.levels.count
    count = levels * (levels - 1) // 2 * means.groups.count
    subject = listing(means.question.subjects)
    if not count:
        raise LeastwiseError(f"{subject} has one level here, so there is nothing to compare. Give at least two.")
    if count > MAX_PAIRS:
        raise LeastwiseError(
            f"The {levels:,} levels of {subject} make {count:,} pairs, over the limit of {MAX_PAIRS:,}. "
            f"Choose some of them with {option('at')}."
        )
    check_cells(count, parts.layout.width + 1)
    firsts, seconds = np.triu_indices(levels, 1)
    starts = np.arange(means.groups.count)[:, None] * levels
    functions = means.functions[(starts + firsts).ravel()] - means.functions[(starts + seconds).ravel()]
    return Differences(firsts=firsts, seconds=seconds, quantities=measured(parts, functions))


def holm(p: Floats) -> Floats:
    """The i-th smallest of k is multiplied by k - i + 1, and is at least the one before it (Holm, 1979)."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1.0)
