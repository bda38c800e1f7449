"""The fitted response along one input, in each group, with its band."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.answers.grid import Grid
from leastwise.answers.landmarks import as_column, group_values, is_discrete
from leastwise.answers.means import Means, MeansQuestion, adjusted_means
from leastwise.core.jit import Floats
from leastwise.least_squares.linear_functions import has_no_error_of_level, measured
from leastwise.model.distributions import refuse_level
from leastwise.model.parts import FitParts

POINTS = 120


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
