"""The error along a grid of alphas beside that of least squares, and the rules that choose among them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError
from leastwise.validation.losses import Candidates
from leastwise.validation.schemes import Scheme
from leastwise.validation.validator import FEWEST_UNITS, Validator

_STILL_FALLING = 1e-3  # of the error, from one alpha to the next


class AlphaRule(Enum):
    """Each value is the keyword that asks for it."""

    MIN = "min"  # the least error
    ONE_SE = "1se"  # the largest alpha within one standard error of the least


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve:
    """`mse` and `se` are by alpha, for y as the estimate scales it. `folds` counts the folds or rows held out.

    `ols_mse` is least squares on the same folds, NaN where it has no unique fit; `gap_se` is the standard
    error of each alpha's difference from it. For K folds, `wins` counts those in which each alpha's error is
    below that of least squares.
    """

    scheme: Scheme
    folds: int
    alphas: Floats
    mse: Floats
    se: Floats
    ols_mse: float
    gap_se: Floats
    wins: Ints | None = None

    def chosen(self, rule: AlphaRule) -> int:
        """A position in `alphas`."""
        best = int(np.nanargmin(self.mse))
        if rule is AlphaRule.MIN:
            return best
        is_near_best = self.mse <= self.mse[best] + np.nan_to_num(self.se[best])
        return int(np.where(is_near_best, self.alphas, -np.inf).argmax())

    @property
    def is_still_falling(self) -> bool:
        """Whether an alpha below this ascending grid is likely to do better than any in it."""
        if len(self.mse) == 1 or self.chosen(AlphaRule.MIN) != 0:
            return False
        return bool(self.mse[1] > (1 + _STILL_FALLING) * self.mse[0])


def error_curve(validator: Validator, scheme: Scheme, alphas: Floats | None) -> tuple[Curve, float]:
    """The curve along `alphas`, or else along the method's own grid; and its estimated relative error."""
    if validator.row_count < FEWEST_UNITS:
        raise LeastwiseError("One row is too few to choose alpha or to hold any out. Give alpha alone, or more rows.")
    if alphas is not None:
        return _curve_along(validator, scheme, alphas)
    curve, error = _curve_along(validator, scheme, validator.default_grid())
    if scheme.holds_out and curve.is_still_falling and (longer := validator.longer_grid(curve.alphas)) is not None:
        return _curve_along(validator, scheme, longer)
    return curve, error


def _curve_along(validator: Validator, scheme: Scheme, alphas: Floats) -> tuple[Curve, float]:
    # Least squares is measured as one more candidate, so that it meets the very same folds.
    grid = slice(len(alphas))
    ols = len(alphas)
    measurement = scheme.measure(validator, Candidates(np.append(alphas, 0.0), reference=ols))
    losses = measurement.losses
    if np.isnan(losses.mse[grid]).all():
        raise scheme.undefined()
    curve = Curve(
        scheme=scheme.unplaced(),
        folds=losses.units,
        alphas=alphas,
        mse=losses.mse[grid],
        se=losses.se[grid],
        ols_mse=float(losses.mse[ols]) if measurement.has_ols else np.nan,
        gap_se=losses.gap_se[grid],
        wins=None if losses.wins is None else losses.wins[grid],
    )
    return curve, measurement.error
