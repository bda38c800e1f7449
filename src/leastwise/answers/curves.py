"""The fitted response along one input, and round values at which to read it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.answers.grid import Grid
from leastwise.answers.means import Means, MeansQuestion, adjusted_means
from leastwise.answers.profiles import Profile
from leastwise.core.jit import Floats
from leastwise.least_squares.linear_functions import has_no_error_of_level, measured
from leastwise.model.distributions import refuse_level
from leastwise.model.parts import FitParts
from leastwise.sources.columns import Column, Numbers

_SIDES = 2  # values that a yes-or-no column has
_FEW_GROUPS = 4  # values up to which a number splits the rows into groups

POINTS = 120


def is_discrete(grid: Grid, name: str) -> bool:
    """Whether it is a category or has just two values, so that it is compared by levels and has no slope."""
    return grid.is_balanced(name) or 0 < len(grid.profiles[name].values) <= _SIDES


def group_values(grid: Grid, name: str) -> Column:
    """Its levels; for a number with many values, one a standard deviation below its mean and one above."""
    if grid.is_balanced(name) or 0 < len(grid.profiles[name].values) <= _FEW_GROUPS:
        return grid.levels(name)
    return as_column(grid, name, usual_range(grid, name, 1.0))


def usual_range(grid: Grid, name: str, deviations: float) -> list[float]:
    profile = grid.profiles[name]
    ends = [rounded(grid, name, profile.mean + side * deviations * profile.sd) for side in (-1, 1)]
    return ends if ends[0] < ends[1] else [profile.low, profile.high]


def rounded(grid: Grid, name: str, value: float) -> float:
    """A round number near it and within the data. If the rows have few values, it is one of those."""
    profile = grid.profiles[name]
    if profile.values:
        taken = grid.inputs.column(name, profile.values)
        assert isinstance(taken, Numbers)
        return float(taken.hi[np.abs(taken.hi - value).argmin()])
    places = -math.floor(math.log10(profile.sd / 2))
    if profile.is_whole:
        places = min(places, 0)
    step = 10.0**-places
    lowest = math.ceil(profile.low / step) * step
    highest = math.floor(profile.high / step) * step
    return min(max(round(min(max(value, lowest), highest), places), profile.low), profile.high)


def natural_step(profile: Profile) -> float:
    """A power of ten near the standard deviation; but 1 for the like of bedrooms, which has no tenths."""
    step = 10.0 ** math.floor(math.log10(profile.sd))
    return max(step, 1.0) if profile.is_whole else step


def as_column(grid: Grid, name: str, values: list[float] | Floats) -> Numbers:
    return Numbers(np.array(values, dtype=np.float64), is_date=grid.inputs.is_date(name))


@dataclass(frozen=True, kw_only=True)
class Curves:
    """`values` has a row for each of the means: the fit, then its lower and upper bounds if the method has any.

    A band that `is_relative` leaves out the uncertainty of the height of the average row.
    """

    means: Means
    values: Floats
    is_discrete: bool
    is_relative: bool


def curves(parts: FitParts, question: MeansQuestion, grid: Grid, level: float) -> Curves:
    """The question has one subject."""
    (subject,) = question.subjects
    at = {name: group_values(grid, name) for name in question.groups if name not in question.at} | question.at
    has_levels = is_discrete(grid, subject)
    if not has_levels and subject not in at:
        profile = grid.profiles[subject]
        at[subject] = as_column(grid, subject, np.linspace(profile.low, profile.high, POINTS))
    means = adjusted_means(replace(question, at=at), grid)
    is_relative = has_no_error_of_level(parts)
    quantities = measured(parts, means.functions, level_is_known=is_relative)
    if quantities.errors is None:
        refuse_level(level)
    bounds = () if quantities.errors is None else quantities.bounds(level)
    values = np.column_stack([quantities.values, *bounds])
    return Curves(means=means, values=values, is_discrete=has_levels, is_relative=is_relative)
