"""Rows that steer the fit. One far from the others has a large say by right, and is at fault only if they differ."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.checks.contrasts import unit_loadings
from leastwise.checks.evidence import LEVEL
from leastwise.checks.notable import NOTABLE_COOKS
from leastwise.checks.survey import Survey
from leastwise.core.jit import Bools
from leastwise.core.numbering import ONES, PREDICTORS
from leastwise.design.structure import Structure, zero_or_one
from leastwise.model.distributions import two_sided
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts

_LEVEL = 3 * LEVEL  # since few rows have the leverage to use their share of it
_NOTABLE_SHIFT = 1.0  # standard errors
_LONE_LEVERAGE = 0.99
_MOST_OF_IT = 0.5  # of a coefficient's variance


@dataclass(frozen=True, kw_only=True)
class Steering:
    """Some rows, the gravest first. The first bears most on this `column`, if the fit has one to name.

    Leaving it out moves that by `shift` classical standard errors.
    """

    rows: Columns
    column: int | None = None
    shift: float = np.nan

    @property
    def count(self) -> int:
        return len(self.rows["row"])


def steering_rows(parts: FitParts, survey: Survey) -> tuple[Steering, Steering]:
    """Those that move the fit and are outliers, and those that move it and are not.

    A row moves the fit if its Cook's distance is over 0.5, or its DFBETAS for a slope is over 1. It is an outlier by
    Bonferroni's test of its studentized residual, in which each row has the share h / rank of the level.
    """
    estimate = parts.estimate
    rows = survey.rows("influential", "highest_leverage")
    contrasts = survey.plan.contrasts
    columns = contrasts.columns[contrasts.columns > ONES]
    shifts = np.zeros((len(rows["row"]), 0))
    if left_out := survey.influential_rows():
        shifts = np.abs(left_out.shifts(contrasts.loadings[contrasts.columns > ONES])) / np.sqrt(estimate.variance)
    moves = (rows["cooks_distance"] > NOTABLE_COOKS) | (shifts > _NOTABLE_SHIFT).any(axis=1)
    p = two_sided(rows["studentized"], estimate.df_resid - 1)
    is_outlier = p * estimate.rank < _LEVEL * rows["leverage"]

    def those(chosen: Bools) -> Steering:
        order = np.flatnonzero(chosen)[np.argsort(-rows["cooks_distance"][chosen], kind="stable")]
        found = {name: values[order] for name, values in rows.items()}
        if not len(order) or not shifts.size:
            return Steering(rows=found)
        return Steering(rows=found, column=int(columns[shifts[order[0]].argmax()]), shift=shifts[order[0]].max())

    return those(moves & is_outlier), those(moves & ~is_outlier)


def lone_rows(parts: FitParts, survey: Survey) -> Steering | None:
    """Those on which the slope of a measured column rests, so that the others cannot say whether they are right.

    The only row of a level is not among them: that sets nothing but its level's coefficient, as it should.
    """
    estimate = parts.estimate
    left_out = survey.influential_rows()
    if left_out is None or not (left_out.leverage > _LONE_LEVERAGE).any():
        return None
    is_measured = estimate.factor.kept & ~zero_or_one(estimate.moments)[PREDICTORS]
    is_measured[ONES] = False
    for term in Structure(parts.layout).terms:
        is_measured[term.columns] &= not term.cells
    columns = np.flatnonzero(is_measured)
    shares = np.square(left_out.whitened @ unit_loadings(estimate, columns).T)
    chosen = np.flatnonzero((left_out.leverage > _LONE_LEVERAGE) & (shares > _MOST_OF_IT).any(axis=1))
    if not len(chosen):
        return None
    rows = {name: values[chosen] for name, values in left_out.places.items()}
    return Steering(rows=rows, column=int(columns[shares[chosen[0]].argmax()]))
