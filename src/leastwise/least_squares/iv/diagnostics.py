"""The tests of a model with instruments, each under the fit's kind of covariance.

All but one are regressions of some combination of [X y] on [1 W Z], which differ only in their residuals. Each test
first names the stages that it needs, so that one pass can sum the robust covariances of them all.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.sandwich import Sandwich
from leastwise.least_squares.iv.anderson_rubin import AndersonRubin
from leastwise.least_squares.iv.stages import StageOnRows, Stages
from leastwise.least_squares.wald import Wald
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, f_tail

Covariances = Mapping[StageOnRows, Covariance]

_STRONG = 104.7  # the F from which a 5% t test holds its level (Lee, McCrary, Moreira and Porter, 2022)
_STRONG_BY_INSTRUMENT = 20.0  # the bias is up to sqrt(k / F) standard errors, which this keeps under a quarter
_EXACT_FIT = 1e-26  # of a sum of squares


@dataclass(frozen=True, kw_only=True)
class Diagnostic:
    """One test. It is F on `df` and `df_resid` degrees of freedom, or chi-squared if there is no `df_resid`."""

    test: str
    statistic: float
    df: int
    df_resid: float = math.nan

    @property
    def p(self) -> float:
        if math.isnan(self.df_resid):
            return float(f_tail(self.statistic / self.df, self.df, math.inf)) if self.df else math.nan
        return float(f_tail(self.statistic, self.df, self.df_resid))


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """The first-stage F of each endogenous column, and the other tests.

    `strength` is the least of those, and of the effective F of each (Montiel Olea and Pflueger, 2013), which is what
    counts where the errors' variances differ by instrument. `endogeneity` is the largest correlation of a first stage's
    residuals with the structural ones.
    """

    first_stage: tuple[Diagnostic, ...]
    wu_hausman: Diagnostic
    overidentification: Diagnostic | None
    strength: float
    endogeneity: float

    @property
    def threshold(self) -> float:
        """The `strength` from which t tests hold their level.

        Under high endogeneity, F is large in just those samples where t errs most. So choosing the test by F adds to
        the error rate, up to 8% at the usual threshold. A higher one keeps that near 6%.
        """
        return max(_STRONG, _STRONG_BY_INSTRUMENT * self.first_stage[0].df) * max(1.0, 3 * self.endogeneity**2)

    @property
    def are_weak(self) -> bool:
        return not self.strength >= self.threshold


@dataclass(frozen=True, eq=False)
class Tests:
    """The tests of a two-stage estimate that has this structural `residual`."""

    stages: Stages
    residual: DD
    is_robust: bool

    def needs(self) -> list[StageOnRows]:
        """The stages whose covariances are needed."""
        others = self._anderson_rubin_stages if len(self.first) == 1 else self._conditional
        hansen = [self._moments] if self.is_robust and self._surplus else []
        return [*self.first, *others, self._augmented_on_rows, *hansen]

    def diagnostics(self, covariances: Covariances) -> Diagnostics:
        by_column = [self._strength(stage, covariances[stage]) for stage in self._conditional]
        names = [self.stages.terms.layout.names[k] for k in self.stages.endogenous]
        kind = "first-stage F" if len(names) == 1 else "conditional F"
        first_stage = (
            Diagnostic(test=f"{kind}, {name}", statistic=f.value, df=self._surplus + 1, df_resid=f.df)
            for name, (f, _) in zip(names, by_column, strict=True)
        )
        return Diagnostics(
            first_stage=tuple(first_stage),
            wu_hausman=self._wu_hausman(covariances[self._augmented_on_rows]),
            overidentification=self._overidentification(covariances) if self._surplus else None,
            strength=float(np.min([(f.value, effective) for f, effective in by_column])),
            endogeneity=max(map(self._endogeneity, self._conditional)),
        )

    def _endogeneity(self, stage: StageOnRows) -> float:
        first, second = (self.stages.components(residual) for residual in (stage.residual, self.residual))
        return float(abs(first @ second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1.0))

    @property
    def _surplus(self) -> int:
        return len(self.stages.excluded) - len(self.stages.endogenous)

    @cached_property
    def first(self) -> list[StageOnRows]:
        """Each first stage."""
        stages = self.stages
        columns = stages.every_instrument
        return [
            stages.on_rows(estimate, columns, stages.residual_of(estimate, columns, column))
            for estimate, column in zip(stages.first, stages.endogenous.tolist(), strict=True)
        ]

    def _with_residual(self, residual: DD) -> StageOnRows:
        return replace(self.first[0], residual=residual, rss=self.stages.rss_of(residual))

    @cached_property
    def _directions(self) -> DD:
        """The whitened coefficients of Z, (k, rank), which are the last."""
        return DD.of(np.eye(len(self.first[0].whitener.hi))[-len(self.stages.excluded) :])

    @cached_property
    def _explained(self) -> Floats:
        """The whitened coefficients of Z in the regression of each of [X y], (p + 1, k)."""
        return self.stages.root.hi[self.stages.endogenous[0] :, self.stages.excluded]

    def _f(self, covariance: Covariance, gaps: Floats) -> FStatistic:
        u = self._directions
        return covariance.statistic(Hypothesis(u, DD.of(gaps), 0, u.hi, gaps))

    @cached_property
    def _conditional(self) -> list[StageOnRows]:
        """For each column of X, the regression of its two-stage residual on the others."""
        if len(self.first) == 1:
            return self.first
        residuals = DD.vstack([each.residual for each in self.first])
        explained = self._explained[:RESPONSE]
        sizes = np.linalg.norm(explained, axis=1, keepdims=True)
        inverse = np.linalg.pinv(explained / sizes, rtol=0.0)
        precision = inverse.T @ inverse / sizes / sizes.T
        combined = DD.of(precision / precision.diagonal()[:, None]) @ residuals
        return [self._with_residual(combined[j]) for j in range(len(self.first))]

    def _strength(self, stage: StageOnRows, covariance: Covariance) -> tuple[FStatistic, float]:
        """The conditional F of Sanderson and Windmeijer (2016), and the effective F.

        Each is on k - p + 1 degrees of freedom. With one endogenous column, the first is the usual F.
        """
        gaps = stage.residual.hi[self.stages.endogenous] @ self._explained[:RESPONSE]
        if stage.rss <= _EXACT_FIT * (gaps @ gaps):
            return FStatistic(math.inf, covariance.df), math.inf
        f = self._f(covariance, gaps)
        ratio = len(gaps) / (self._surplus + 1)
        with np.errstate(divide="ignore"):
            effective = gaps @ gaps / np.square(covariance.covariance_root(self._directions)).sum()
        return replace(f, value=f.value * ratio), float(effective) * ratio

    @cached_property
    def _augmented(self) -> Estimate:
        stages = self.stages
        return stages.regression(stages.exogenous, stages.endogenous, stages.projected, stages.response)

    @cached_property
    def _augmented_on_rows(self) -> StageOnRows:
        stages = self.stages
        columns = np.hstack([stages.exogenous, stages.endogenous, stages.projected])
        return stages.on_rows(self._augmented, columns, stages.residual_of(self._augmented, columns, stages.response))

    def _wu_hausman(self, covariance: Covariance) -> Diagnostic:
        """The test that the projected X adds nothing to least squares of y on W and X (Wu, 1973; Hausman, 1978)."""
        added = np.arange(len(self._augmented.coef))[-len(self.first) :]
        test = Wald(replace(covariance, estimate=self._augmented)).test_sequential(added)
        return Diagnostic(test="Wu-Hausman", statistic=test.f, df=test.df, df_resid=test.df_resid)

    @cached_property
    def _moments(self) -> StageOnRows:
        return self._with_residual(self.residual)

    def _overidentification(self, covariances: Covariances) -> Diagnostic:
        """Sargan's n R-squared of the residuals on the instruments, or Hansen's J.

        J is the least g'S^-1 g over the coefficients, where g has the instruments' products with the residuals and S is
        their covariance at the two-stage estimate, without a small-sample factor.
        """
        gaps = self.stages.components(self.residual)[self.stages.excluded]
        moments = self._moments
        if not self.is_robust:
            statistic = moments.n * float(gaps @ gaps) / moments.rss if moments.rss else math.nan
            return Diagnostic(test="Sargan", statistic=statistic, df=self._surplus)
        covariance = covariances[moments]
        assert isinstance(covariance, Sandwich)
        slopes = self._explained[:RESPONSE]
        free = np.linalg.svd(slopes / np.linalg.norm(slopes, axis=1, keepdims=True))[2][len(slopes) :]
        u = DD.of(free @ self._directions.hi)
        # These scores do not add up to zero, so their total is no measure of error.
        f = replace(covariance, floor=0.0, degrees=None).statistic(
            Hypothesis(u, DD.of(free @ gaps), 0, u.hi, free @ gaps)
        )
        return Diagnostic(test="Hansen's J", statistic=f.value * len(free) * covariance.correction, df=self._surplus)

    @cached_property
    def _remainder(self) -> DD:
        """y's residual on all the columns. It is uncorrelated with that of the first stage."""
        return self.stages.fitted.estimate.factor.basis[RESPONSE]

    @cached_property
    def _step(self) -> float:
        """The change in beta that moves the residual by its own size."""
        of_x = self.first[0].rss or float(np.square(self._explained[0]).sum())
        return math.sqrt(self.stages.fitted.estimate.rss / of_x) or 1.0

    @cached_property
    def _anderson_rubin_stages(self) -> list[StageOnRows]:
        """The regressions of y - beta x at t = 0 and 1. With the first stage they fix a covariance quadratic in t."""
        moved = self._remainder - self.first[0].residual * self._step
        return [self._with_residual(self._remainder), self._with_residual(moved)]

    def anderson_rubin(self, covariances: Covariances) -> AndersonRubin | None:
        """The sums of the Anderson-Rubin test, if there is one endogenous column."""
        if len(self.first) > 1:
            return None
        stages = self.stages
        (x,) = stages.endogenous
        k = len(stages.excluded)
        factor = stages.first[0].factor
        loadings = factor.loadings().T[stages.exogenous]
        loadings[:, -k:] = DD.of(0.0)  # which leaves those of a regression on W alone
        u = DD.vstack([self._directions, loadings])

        coordinates = stages.fitted.estimate.coordinates
        about_zero = stages.root[x:].copy()
        shifts = DD.of((coordinates.origin * coordinates.scale)[x:])
        about_zero[:, ONES] = about_zero[:, ONES] + shifts * math.sqrt(factor.pivots[ONES])
        centre = -float(self._remainder.hi[x])
        combinations = DD.of([[-centre, 1.0], [-self._step, 0.0]])
        means = combinations @ about_zero[:, np.flatnonzero(factor.kept)] @ u.T

        three = [covariances[stage] for stage in (*self._anderson_rubin_stages, self.first[0])]
        roots = [covariance.covariance_root(u) for covariance in three]
        to_powers = np.array([[1.0, 0.0, 0.0], [-1.0, 1.0, -(self._step**2)], [0.0, 0.0, self._step**2]])
        multiple, df = self._reference(three)
        return AndersonRubin(
            centre=centre,
            step=self._step,
            means=means.hi,
            covariances=np.tensordot(to_powers, [root @ root[:k].T for root in roots], 1),
            variances=to_powers @ [np.square(root[k:]).sum(axis=1) for root in roots],
            multiple=multiple,
            df=df,
        )

    def _reference(self, covariances: list[Covariance]) -> tuple[float, float]:
        """The small-sample multiple and df of a test of the instruments: the most cautious, where they differ."""
        at_one = covariances[1]
        if self._f(at_one, self._explained[0]).reason:
            return math.nan, at_one.df
        rules = [each.degrees for each in covariances if isinstance(each, Sandwich) and each.degrees]
        multiple, df = np.min([(1.0, at_one.df), *(rule.of_hypothesis(self._directions.hi) for rule in rules)], axis=0)
        return (float(multiple), float(df)) if df > 0 else (math.nan, at_one.df)
