"""Estimated marginal means, and their pairwise comparisons, adjusted by Tukey's or Holm's method."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.answers import studentized_range
from leastwise.answers.inputs import Inputs
from leastwise.answers.profiles import Profiler, rows_to_average
from leastwise.answers.reference_grid import ReferenceGrid, Settings, check_cells, length
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, listing, option, quoted
from leastwise.least_squares.linear_functions import Functions, Quantities, estimate_functions
from leastwise.model.covariance import critical
from leastwise.model.parts import FitParts
from leastwise.sources.columns import Column

ADJUSTMENTS = ("tukey", "holm", "none")
MAX_PAIRS = 10_000


@dataclass(frozen=True, kw_only=True)
class MeansQuestion:
    """A request for marginal means: the `subjects` are compared within each combination of the `groups`.

    `at` has the values that were given. An input that was given several, and is no subject, is among the groups.
    """

    inputs: Inputs
    subjects: list[str]
    groups: list[str]
    at: dict[str, Column]

    @staticmethod
    def of(layout: Layout, term: Any, by: Any, at: Any) -> MeansQuestion:
        """Parse and check the arguments of `Fit.means`."""
        every = Inputs(layout)
        subjects = input_names(every, term)
        groups = input_names(every, by)
        given = given_values(every, at)
        if not subjects:
            raise LeastwiseError("No term is named. Name the column whose levels are to be compared.")
        if twice := [name for name in subjects if name in groups]:
            raise LeastwiseError(f"{quoted(twice[0])} is named both as the term and for its groups. Name it once.")
        inputs = Inputs(layout, {*subjects, *groups, *given})
        columns = {name: inputs.column(name, values) for name, values in given.items()}
        several = [name for name, column in columns.items() if length(column) > 1 and name not in subjects]
        return MeansQuestion(inputs=inputs, subjects=subjects, groups=list(dict.fromkeys(groups + several)), at=columns)

    @property
    def held(self) -> dict[str, Column]:
        """The inputs that were given one value, for every row of the answer."""
        return {name: column for name, column in self.at.items() if name not in (*self.subjects, *self.groups)}

    def grid(self, parts: FitParts, data: Any, weights: Any) -> ReferenceGrid:
        """The reference grid, from one pass over the data."""
        rows = rows_to_average(self.inputs.layout, data, weights)
        names = [name for name in self.inputs.terms_by_input if not self.inputs.factor(name)]
        return ReferenceGrid.of(parts, self.inputs, Profiler(self.inputs, names).over(rows))


def input_names(inputs: Inputs, given: Any) -> list[str]:
    """The inputs that are named by None, a name, an interaction such as "a:b", or a list of those."""
    if given is None:
        return []
    if isinstance(given, list | tuple):
        return list(dict.fromkeys(name for each in given for name in input_names(inputs, each)))
    is_a_name = not isinstance(given, str) or given in inputs.uses or given in inputs.variables
    return [inputs.named(given)] if is_a_name else [inputs.named(part.strip()) for part in given.split(":")]


def given_values(inputs: Inputs, at: Any) -> dict[str, list[Any]]:
    """The argument `at`, as a list of values for each input."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise LeastwiseError(f'at is {quoted(at)}. Give a dict of columns and values, such as at={{"age": [30, 50]}}.')
    return {inputs.named(name): list(values) if np.ndim(values) else [values] for name, values in at.items()}


@dataclass(frozen=True, kw_only=True)
class Means:
    """Estimated marginal means: one of the `functions` for each of the `levels` within each of the `groups`."""

    question: MeansQuestion
    grid: ReferenceGrid
    groups: Settings
    levels: Settings
    functions: Functions


def marginal_means(question: MeansQuestion, grid: ReferenceGrid) -> Means:
    """The estimated marginal means (Searle, Speed and Milliken, 1980), as linear functions of the coefficients."""

    def crossing(names: list[str]) -> Settings:
        return Settings.crossing({name: question.at.get(name) or grid.levels(name) for name in names})

    groups = crossing(question.groups)
    levels = crossing(question.subjects)
    functions = grid.functions(levels.within(groups).within(Settings(question.held, 1)))
    return Means(question=question, grid=grid, groups=groups, levels=levels, functions=functions)


@dataclass(frozen=True, kw_only=True)
class Differences:
    """Pairwise differences: within each group in turn, level `firsts[i]` less level `seconds[i]`."""

    firsts: Ints
    seconds: Ints
    quantities: Quantities

    def adjusted(self, adjust: str, level: float) -> Adjusted:
        """Adjust the p-values and intervals for multiple comparisons. Each group is a family."""
        size = len(self.firsts)
        families = [self.quantities[start : start + size] for start in range(0, len(self.quantities.values), size)]
        results = [self._of_family(family, adjust, level) for family in families]
        return Adjusted(
            np.concatenate([each.p for each in results]), np.concatenate([each.half_width for each in results])
        )

    def _of_family(self, family: Quantities, adjust: str, level: float) -> Adjusted:
        """Adjust one family. A pair without a test does not count, nor does a level that is in no other.

        The Tukey-Kramer method (Tukey, 1953; Kramer, 1956) refers sqrt(2) |t| to the studentised range. Where each pair
        has its own degrees of freedom, it is that of Games and Howell (1976).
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
            p[is_tested] = [studentized_range.tail(math.sqrt(2) * abs(t), means, pair_df) for t, pair_df in tested]
            multiples[is_tested] = studentized_range.criticals(level, means, df[is_tested]) / math.sqrt(2)
        elif count > 1 and adjust == "holm":
            p[is_tested] = holm(p[is_tested])
            multiples = critical(1 - (1 - level) / count, df)  # Bonferroni's, since Holm's steps give none
        return Adjusted(p, multiples * family.errors.se)


@dataclass(frozen=True)
class Adjusted:
    """Adjusted p-values, and the half-widths of the matching intervals."""

    p: Floats
    half_width: Floats


def pairwise_differences(parts: FitParts, means: Means) -> Differences:
    """The difference between each pair of levels within each group. Raise if there are none, or too many."""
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
    return Differences(firsts=firsts, seconds=seconds, quantities=estimate_functions(parts, functions))


def holm(p: Floats) -> Floats:
    """Step-down p-values (Holm, 1979): the i-th smallest of k is multiplied by k - i + 1, and made monotone."""
    order = np.argsort(p)
    adjusted = np.empty(len(p))
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(adjusted, 1.0)
