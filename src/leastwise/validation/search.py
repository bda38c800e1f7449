"""The search for alpha: its options, the cross-validation curve, and when to extend the grid.

A score test finds columns in small units, which a search that stops at the first minimum would never have let in.
Without standardising, such a column is shrunk to nothing until alpha is far below what suits the others. The held-out
error then has a second minimum down there, and the column's correlation with the residuals reveals it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.passes.folds import FEWEST_UNITS, FoldPlan, RandomFolds
from leastwise.validation.schemes import Candidates, Scheme, Validator

_STILL_FALLING = 1e-3  # of the error, from one alpha to the next

_MOST_ALPHAS = 10_000

_CRITICAL_SCORE = 30.0  # a squared t statistic that one in twenty million columns of noise reaches
_LEAST_GAIN = 1e-3  # of the error
_AIC_COST = 2.0  # of each column, in squared t


class AlphaRule(Enum):
    """The rule that chooses alpha from a curve. Each value is the keyword that asks for it."""

    MIN = "min"  # the least error
    ONE_SE = "1se"  # the largest alpha within one standard error of the least (Breiman et al., 1984)

    def chosen(self, alphas: Floats, mse: Floats, se: Floats) -> Ints:
        """The position of the chosen alpha along the last axis. One whose `mse` is NaN is never chosen."""
        best: Ints = np.where(np.isnan(mse), np.inf, mse).argmin(axis=-1)
        if self is AlphaRule.MIN:
            return best
        limit = np.take_along_axis(mse + np.nan_to_num(se), best[..., None], axis=-1)
        return np.asarray(np.where(mse <= limit, alphas, -np.inf).argmax(axis=-1))


@dataclass(frozen=True, eq=False, kw_only=True)
class Curve:
    """The cross-validation curve: `mse` and `se` by alpha, for y as the estimate scales it.

    `folds` counts the folds or rows held out. `ols_mse` is least squares on the same folds, NaN where it has no unique
    fit; `gap_se` is the standard error of each alpha's difference from it. For K folds, `wins` counts those in which
    each alpha's error is below that of least squares, and `by_fold`, which is not saved, is the (folds, alphas) MSE.
    """

    scheme: Scheme
    folds: int
    alphas: Floats
    mse: Floats
    se: Floats
    ols_mse: float
    gap_se: Floats
    wins: Ints | None = None
    by_fold: Floats | None = None

    def chosen(self, rule: AlphaRule) -> int:
        """The position in `alphas` that the rule chooses."""
        return int(rule.chosen(self.alphas, self.mse, self.se))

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
    assessment = scheme.measure(validator, Candidates(np.append(alphas, 0.0), reference=ols))
    losses = assessment.losses
    if np.isnan(losses.mse[grid]).all():
        raise scheme.undefined_error()
    curve = Curve(
        scheme=scheme.unbound(),
        folds=losses.units,
        alphas=alphas,
        mse=losses.mse[grid],
        se=losses.se[grid],
        ols_mse=float(losses.mse[ols]) if assessment.has_ols else np.nan,
        gap_se=losses.gap_se[grid],
        wins=None if losses.wins is None else losses.wins[grid],
        by_fold=None if losses.by_fold is None else losses.by_fold[:, grid],
    )
    return curve, assessment.error


@dataclass(frozen=True, eq=False, kw_only=True)
class Selection:
    """The alpha that was chosen or given, and how. Unless `is_tuned`, a `curve` measures the one given alpha.

    `is_default_grid` means that the data gave the grid. `dependence` is that of neighbouring rows in different folds
    (see `row_splits.dependence`); NaN where it was not looked at.
    """

    alpha: float
    is_tuned: bool
    rule: AlphaRule
    is_default_grid: bool
    curve: Curve | None
    dependence: float = math.nan

    @property
    def search_curve(self) -> Curve | None:
        """The curve of the search, or None if alpha was given."""
        return self.curve if self.is_tuned else None

    @property
    def mse(self) -> float | None:
        """The curve's error at alpha, or None if there is no curve."""
        return float(self.curve.mse[self.curve.chosen(self.rule)]) if self.curve else None

    @property
    def is_held_out(self) -> bool:
        return self.curve is not None and self.curve.scheme.holds_out

    @property
    def random_folds(self) -> RandomFolds | None:
        """The plan that assigned the rows to random folds, if one did."""
        plan = self.curve.scheme.fold_plan if self.curve else None
        return plan if isinstance(plan, RandomFolds) else None

    def alpha_by(self, rule: AlphaRule) -> float | None:
        """The alpha that this rule would have chosen, or None if alpha was given."""
        curve = self.search_curve
        return float(curve.alphas[curve.chosen(rule)]) if curve else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    """A request for a fixed `alpha`, or for the one that `rule` chooses in a `grid` (None for the default).

    Only a fixed alpha can go without a `scheme`, and it is then not measured.
    """

    alpha: float | None = None
    grid: Floats | None = None
    scheme: Scheme | None
    rule: AlphaRule = AlphaRule.MIN

    @property
    def holds_out(self) -> bool:
        return self.scheme is not None and self.scheme.holds_out

    @property
    def fold_plan(self) -> FoldPlan | None:
        return self.scheme.fold_plan if self.scheme else None

    def select(self, validator: Validator) -> tuple[Selection, float]:
        """Choose alpha, and return the selection with the estimated relative error of its curve."""
        alphas = self.grid if self.alpha is None else np.array([self.alpha])
        curve = None
        error = 0.0
        if self.scheme:
            curve, error = error_curve(validator, self.scheme, alphas)
        alpha = self.alpha
        if alpha is None:
            assert curve
            alpha = float(curve.alphas[curve.chosen(self.rule)])
        selection = Selection(
            alpha=alpha, is_tuned=self.alpha is None, rule=self.rule, is_default_grid=alphas is None, curve=curve
        )
        return selection, error


@dataclass(frozen=True, eq=False, kw_only=True)
class FinishedSearch(Search):
    """A search that has been made, for a fit that was one of many."""

    selection: Selection

    @staticmethod
    def of(selection: Selection) -> FinishedSearch:
        return FinishedSearch(alpha=selection.alpha, scheme=None, selection=selection)

    def select(self, validator: Validator) -> tuple[Selection, float]:
        return self.selection, 0.0


def require_few_alphas(alphas: Any, responses: int = 1) -> None:
    """Raise LeastwiseError if there are too many alphas. Each response may always have one.

    This comes before NumPy looks at them, since a range takes no memory until it is made an array.
    """
    most = max(_MOST_ALPHAS, responses)
    pending = [alphas]
    count = 0
    while pending and count <= most:
        entry = pending.pop()
        if isinstance(entry, list | tuple | range):
            inner = entry[: most + 1]
            count += len(inner)
            pending += inner
    if count > most:
        raise LeastwiseError(
            f"The grid has over {_MOST_ALPHAS:,} alphas. Give a flat list of 1 to {_MOST_ALPHAS:,} numbers, such as "
            "np.geomspace(low, high, 100)."
        )


def checked_grid(alphas: Any) -> Floats:
    require_few_alphas(alphas)
    try:
        grid = np.array(alphas, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise LeastwiseError(f"alpha is {quoted(alphas)}. Give a number, a list of numbers, or None.") from None
    if grid.ndim != 1 or not 0 < len(grid) <= _MOST_ALPHAS:
        raise LeastwiseError(
            f"The grid of alphas has shape {grid.shape}. Give a flat list of 1 to {_MOST_ALPHAS:,} numbers."
        )
    wrong = grid[~(np.isfinite(grid) & (grid >= 0))]
    if len(wrong):
        raise LeastwiseError(f"alpha is {wrong[0]:g}. It must be finite and not negative; 0 gives least squares.")
    return grid


def squared_scores(z: Any, weighted_residuals: Floats, means: Floats) -> Floats:
    """The robust score statistic t^2 = (sum u z)^2 / sum (u (z - mean))^2 of each column of z, (n, m), dense or SciPy.

    u is the weighted residual. The variance is heteroskedasticity-consistent (White, 1980), so that a rare column with
    one outlier does not stand out.
    """
    u = weighted_residuals / (np.abs(weighted_residuals).max() or 1.0)
    u2 = np.square(u)
    squares = np.einsum("ij,ij,i->j", z, z, u2) if isinstance(z, np.ndarray) else u2 @ z.power(2)
    variances = squares - means * (2 * (u2 @ z) - means * u2.sum())
    return np.asarray(np.divide(np.square(u @ z), variances, out=np.zeros(len(means)), where=variances > 0))


def omitted_columns(scores: Floats, squares: Floats, rows: int) -> Ints:
    """The positions of the columns that would lower the error if they were let in, by their `squared_scores`.

    A column counts alone, or with all those whose sums of `squares` have its power of ten, since they enter together.
    """
    least = max(_CRITICAL_SCORE, _LEAST_GAIN * rows)
    decades = np.unique(np.floor(np.log10(squares)), return_inverse=True)[1]
    gains = np.bincount(decades, scores - _AIC_COST)
    return np.flatnonzero((scores > least) | ((gains[decades] > least) & (scores > _AIC_COST)))
