"""Round values of an input at which to read a model, taken from where its rows lie."""

from __future__ import annotations

import math

import numpy as np

from leastwise.answers.grid import Grid
from leastwise.answers.profiles import Profile
from leastwise.core.jit import Floats
from leastwise.sources.columns import Column, Numbers

_SIDES = 2  # values that a yes-or-no column has
_FEW_GROUPS = 4  # values up to which a number splits the rows into groups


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
