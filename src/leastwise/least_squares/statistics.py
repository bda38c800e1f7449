"""The statistics of a least squares fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import SLOPES
from leastwise.core.jit import Floats
from leastwise.design.fixed_effects import require_leverage
from leastwise.errors import LeastwiseError, option
from leastwise.estimation import fit_statistics
from leastwise.estimation.bounds import Bounds
from leastwise.least_squares.covariances.classical import KnownVariance
from leastwise.least_squares.covariances.meats import HAC, Meat
from leastwise.least_squares.covariances.sandwich import Sandwich
from leastwise.least_squares.covariances.undefined import AfterSelection
from leastwise.least_squares.wald import Test, Wald
from leastwise.model.covariance import Covariance, Reason, StdErrors, two_sided
from leastwise.model.parts import FitParts
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.folds import FoldPlan
from leastwise.validation.schemes import Scheme

if TYPE_CHECKING:
    from leastwise.least_squares.held_out import HeldOut
    from leastwise.validation.row_splits import RowSplits

_ONLY_ROUNDING = 1e-28  # an RSS of this share of the TSS


@dataclass(frozen=True, eq=False, kw_only=True)
class OLSParts(FitParts):
    """The parts of a least squares fit, and the statistics that follow from them.

    `log_weight` is the sum of the logs of the weights, and `box` has any bounds on the coefficients. Arrays are
    over the `terms`.
    """

    log_weight: float
    covariance: Covariance
    held_out: HeldOut | None = None
    box: Bounds | None = None

    IS_LEAST_SQUARES = True

    @property
    def is_penalised(self) -> bool:
        return False

    def uncertainty(self, kind: str) -> Covariance:
        require_leverage(self.layout, "An interval")
        if self.layout.effects and self.covariance.IS_ROBUST and kind == "confidence":
            raise LeastwiseError(
                "A confidence interval needs the variance of the fixed effects, which robust standard errors do not "
                f"give. Fit with classical standard errors: without {option('cov')} and {option('cluster')}."
            )
        if self.is_selected and kind == "confidence":
            from leastwise.least_squares.tables import cause

            raise LeastwiseError(f"There is no confidence interval: {cause(self, Reason.SELECTED)}.")
        return self.covariance

    @property
    def has_classical_errors(self) -> bool:
        return not (self.covariance.IS_ROBUST or self.is_selected) and self.sigma2 is None

    @property
    def is_selected(self) -> bool:
        return isinstance(self.covariance, AfterSelection)

    @property
    def is_weakly_identified(self) -> bool:
        """Whether it has instruments that are too weak for Wald tests."""
        return False

    @property
    def scheme(self) -> Scheme | None:
        return self.held_out.scheme if self.held_out else None

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        from leastwise.least_squares.held_out import solver_within
        from leastwise.validation import reading

        return reading.held_out_residuals(
            solver_within(self.layout, self.box), 0.0, rows, plan, splits, self.estimate.epsilons
        )

    @property
    def sigma2(self) -> float | None:
        """The error variance, if it was given as known."""
        return self.covariance.sigma2 if isinstance(self.covariance, KnownVariance) else None

    @property
    def clusters(self) -> int:
        """The number of clusters, in whichever way has fewer; 0 if the fit was given none."""
        if self.layout.spec.roles.clusters and isinstance(self.covariance, Sandwich):
            return self.covariance.groups
        return 0

    @property
    def meat(self) -> Meat | None:
        return self.covariance.meat if isinstance(self.covariance, Sandwich) else None

    @property
    def lags(self) -> int | None:
        """The number of lags of a HAC covariance; None for any other."""
        return self.meat.lags if isinstance(self.meat, HAC) else None

    @property
    def periods(self) -> int:
        """The number of periods behind a HAC covariance; 0 for any other."""
        return self.covariance.groups if self.lags is not None and isinstance(self.covariance, Sandwich) else 0

    @property
    def errors_are_rounding(self) -> bool:
        """Whether the standard errors come from residuals that are only rounding error."""
        estimate = self.estimate
        return self.sigma2 is None and not estimate.is_constant and estimate.rss <= _ONLY_ROUNDING * estimate.tss

    @cached_property
    def wald(self) -> Wald:
        if not self.confounded:
            return Wald(self.covariance)
        return Wald(self.covariance, tuple(k for k, name in enumerate(self.layout.names) if name in self.confounded))

    @cached_property
    def _errors_by_column(self) -> StdErrors:
        """The standard errors of [1 X]. As in R, an aliased column is left out, so the others are estimable."""
        errors = self.covariance.coef_std_errors() * self.covariance.ldl.units()
        errors = errors.without(np.isnan(self.estimate.coef), Reason.NOT_ESTIMABLE)
        if not self.confounded:
            return errors
        return errors.without(np.isin(np.arange(len(errors.se)), self.wald.confounded), Reason.CONFOUNDED)

    @property
    def errors(self) -> StdErrors:
        """The coefficients' standard errors, with their degrees of freedom."""
        return self._errors_by_column if self.has_intercept else self._errors_by_column[SLOPES]

    @property
    def se(self) -> Floats:
        return self.errors.se

    @property
    def t(self) -> Floats:
        """The t statistics, coef / se."""
        coef = self.by_term(self.estimate.coef)
        return fit_statistics.t_statistics(coef, self.se, is_constant=self.estimate.is_constant)

    @property
    def p(self) -> Floats:
        return np.asarray(two_sided(self.t, self.errors.df))

    @cached_property
    def vcov(self) -> Floats:
        matrix = self.covariance.matrix(self._errors_by_column.se)
        return matrix if self.has_intercept else matrix[SLOPES, SLOPES]

    def bounds(self, level: float) -> tuple[Floats, Floats]:
        """The confidence limits, coef -/+ t se."""
        coef = self.by_term(self.estimate.coef)
        half_widths = self.errors.half_widths(level)
        return coef - half_widths, coef + half_widths

    @property
    def df_resid(self) -> int:
        return round(self.estimate.df_resid)

    @property
    def sigma(self) -> float:
        """The residual standard error, sqrt(RSS / df_resid), with sampling weights scaled to a mean of 1."""
        return math.sqrt(self.estimate.variance / self.typical_weight) / self.estimate.coordinates.residual_scale

    @property
    def r2(self) -> float:
        estimate = self.estimate
        if not self.IS_LEAST_SQUARES:  # the sums of squares do not add up, and it may be negative
            return float(fit_statistics.r_squared(estimate.rss, estimate.tss_or_nan))
        is_partition = not (self._has_implicit_intercept or self.layout.effects)
        return float(
            fit_statistics.least_squares_r_squared(
                estimate.rss, self._ess, estimate.tss_or_nan, is_partition=is_partition
            )
        )

    @property
    def _ess(self) -> float:
        """The explained sum of squares of the slopes, scaled: that of their whitened coefficients."""
        whitened = self.estimate.factor.whitened_coef[SLOPES]
        return float(whitened @ whitened)

    @property
    def r2_within(self) -> float:
        """The share of `within_tss` that the slopes account for. NaN without fixed effects, or if that is 0."""
        if self.layout.effects is None or not self.within_tss:
            return math.nan
        return self._ess / self.within_tss

    @property
    def within_tss(self) -> float:
        """What the fixed effects alone leave of y's sum of squares, scaled."""
        return self.estimate.rss + self._ess

    @property
    def adj_r2(self) -> float:
        return self.adjusted(self.r2) if self.df_resid else math.nan

    @cached_property
    def overall(self) -> Test:
        """The test that every coefficient but the constant's is zero."""
        return self._test_of_slopes()

    def _test_of_slopes(self) -> Test:
        slopes = np.arange(len(self.estimate.coef))[SLOPES]
        if self._has_implicit_intercept:
            return self.wald.test_columns(slopes[slopes != self.constant_column], given=np.zeros(0, np.int64))
        return self.wald.test_sequential(slopes)

    @property
    def _has_implicit_intercept(self) -> bool:
        """Whether a constant column of the data stands in for the intercept."""
        return not self.has_intercept and self.constant_column is not None

    @property
    def loglik(self) -> float:
        """The log-likelihood, (sum(log w) - n (log(2 pi RSS / n) + 1)) / 2, where frequency weights add no logs."""
        estimate = self.estimate
        if not estimate.rss:
            return math.inf
        log_rss = math.log(estimate.rss) - 2 * math.log(estimate.coordinates.residual_scale)
        log_weight = 0.0 if self.layout.spec.roles.weights_are_frequencies else self.log_weight
        return (log_weight - estimate.n * (math.log(2 * math.pi / estimate.n) + 1 + log_rss)) / 2

    @property
    def aic(self) -> float:
        """-2 loglik + 2 k, where k counts sigma too (Akaike, 1974)."""
        return -2 * self.loglik + 2 * (self.estimate.rank + 1)

    @property
    def bic(self) -> float:
        """-2 loglik + k log n (Schwarz, 1978)."""
        return -2 * self.loglik + math.log(self.estimate.n) * (self.estimate.rank + 1)
