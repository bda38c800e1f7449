"""A least squares fit."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, one_of
from leastwise.estimation.bounds import terms_at_bounds, without_inference
from leastwise.least_squares import anova
from leastwise.least_squares.hypotheses import joint_test
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test
from leastwise.model.fit import Fit
from leastwise.render.table import Table, json_ready, read_only

if TYPE_CHECKING:
    from leastwise.least_squares.description import OLSDescription
    from leastwise.least_squares.event_study import Effect


@dataclass(frozen=True, eq=False, repr=False)
class OLSFit(Fit):
    """A least squares fit, as `leastwise.ols` returns it. Arrays are in the order of `terms`."""

    _parts: OLSParts

    _EXPORTED = (
        "se", "t", "p", "vcov", "cov", "df_resid", "sigma", "adj_r2", "f", "f_p", "aliased", "loglik", "aic", "bic",
        "mse", "error_method", "lags",
    )  # fmt: skip

    def describe(self) -> OLSDescription:
        """What the printout, the report and the other views need to know of least squares."""
        from leastwise.least_squares.description import OLSDescription

        if self._parts.layout.effects:
            from leastwise.least_squares.description import FixedEffectsDescription

            return FixedEffectsDescription(self)
        if not self._parts.IS_LEAST_SQUARES:
            from leastwise.least_squares.description import BoundedDescription

            return BoundedDescription(self)
        if self._parts.is_selected:
            from leastwise.least_squares.subsets.description import SelectedDescription

            return SelectedDescription(self)
        return OLSDescription(self)

    @property
    def cov(self) -> str:
        """The kind of standard errors: "classical", "HC0" to "HC3", "CR2", "CR3", "HAC", or "none" after a search."""
        return self._parts.covariance.name

    @property
    def lags(self) -> int | None:
        """How many periods apart HAC errors may be correlated; None for any other kind."""
        return self._parts.lags

    @property
    def se(self) -> Floats:
        """The standard errors."""
        return read_only(self._parts.se)

    @property
    def t(self) -> Floats:
        """The t statistics, coef / se: z values if `sigma2` was given."""
        return self._parts.t

    @property
    def p(self) -> Floats:
        """Two-sided p-values for each coefficient being zero."""
        return self._parts.p

    @property
    def vcov(self) -> Floats:
        """The coefficients' covariance matrix."""
        return read_only(self._parts.vcov)

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom: n less the coefficients estimated."""
        return self._parts.df_resid

    @property
    def sigma(self) -> float:
        """The residual standard error, sqrt(rss / df_resid)."""
        return self._parts.sigma

    @property
    def adj_r2(self) -> float:
        """R-squared adjusted for the number of terms."""
        return self._parts.adj_r2

    @property
    def absorbed(self) -> dict[str, int]:
        """The factors after the formula's |, each with its number of levels."""
        return self._parts.layout.absorbed_sizes()

    @property
    def r2_within(self) -> float:
        """The within R-squared: the terms' share of what the fixed effects leave of y. NaN without fixed effects."""
        return self._parts.r2_within

    @property
    def n_singletons(self) -> int:
        """The number of rows dropped for being alone in a level of an absorbed factor."""
        return self._parts.counts.singletons

    def effects(self, factor: str | None = None) -> Table:
        """The fixed effects, of all the factors or of one: `factor`, `level`, `effect`, `n` and `group`.

        A prediction is the slopes' part plus its levels' effects. Only levels in one connected `group` compare.
        """
        from leastwise.model.notes import effects_table

        return effects_table(self._parts, factor)

    def event_study(self, level: float = 0.95) -> Table:
        """The effect in each `period` of a term `i()` or `sunab()`: `estimate`, `se`, `t`, `p`, `lower` and `upper`.

        The reference period has 0. The notes hold the joint test of the periods before it.
        """
        from leastwise.least_squares.event_study import EventStudy

        return EventStudy.required(self._parts).table(level)

    @property
    def att(self) -> Effect | None:
        """The average effect on the treated rows of `sunab()`: `estimate`, `se`, `p`, `lower`, `upper` and `df`.

        It is None for any other fit.
        """
        from leastwise.least_squares.event_study import EventStudy

        study = EventStudy.of(self._parts)
        return study.att() if study and study.is_staggered else None

    def to_dict(self) -> dict[str, Any]:
        """The main attributes as plain values, ready for strict JSON: NaN and infinity are None."""
        names: tuple[str, ...] = ("absorbed", "r2_within", "n_singletons") if self.absorbed else ()
        names += ("at_bounds",) if self._parts.box else ()
        contrast_df = {"df": json_ready(self._parts.errors.df)} if self._parts.covariance.has_df_by_contrast else {}
        att = {"att": json_ready(asdict(effect))} if (effect := self.att) else {}
        return super().to_dict() | {name: json_ready(getattr(self, name)) for name in names} | contrast_df | att

    @property
    def overall(self) -> Test:
        """The test that every coefficient but that of the `constant_term` is zero."""
        return self._with_notes(self._parts.overall)

    @property
    def f(self) -> float:
        """The F statistic of `overall`; Wald's, under robust standard errors."""
        return self._parts.overall.f

    @property
    def f_p(self) -> float:
        """The p-value of `f`."""
        return self._parts.overall.p

    @property
    def aliased(self) -> list[str]:
        """The terms that the earlier ones already span, and that therefore have no estimate."""
        return [name for name, value in zip(self.terms, self.coef, strict=True) if math.isnan(value)]

    @property
    def at_bounds(self) -> list[str]:
        """The terms whose coefficient is at one of its `bounds`."""
        return terms_at_bounds(self._parts.box, self._parts.estimate.coef, self._parts.layout.names)

    @property
    def loglik(self) -> float:
        """The normal log-likelihood at its maximum, as R gives it."""
        return self._parts.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion. As in R, sigma counts as a parameter."""
        return self._parts.aic

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion. As in R, sigma counts as a parameter."""
        return self._parts.bic

    @property
    def mse(self) -> float:
        """The held-out mean squared error, if the fit was given `cv` or `folds`; otherwise NaN."""
        return self._parts.held_out.mse if self._parts.held_out else math.nan

    @property
    def error_method(self) -> str | None:
        """How `mse` was measured, in words; None if it was not."""
        return self.describe().error_method

    def confint(self, level: float = 0.95) -> Table:
        """Confidence intervals for the coefficients: `term`, `lower` and `upper`."""
        from leastwise.least_squares import tables

        return tables.intervals(self._parts, level, self._caveats())

    def table(self, level: float = 0.95) -> Table:
        """The coefficients with `se`, `t`, `p`, `lower` and `upper`.

        It also has `df` where each has its own degrees of freedom, and `note` if any has no standard error.
        """
        from leastwise.least_squares import tables

        return tables.coefficients(self._parts, level, self._caveats())

    def anova(self, type: int = 1) -> Table:
        """Analysis of variance by term: `df`, `sum_sq`, `mean_sq`, `f` and `p`, then the residuals.

        Type 1 adds the terms in order. Type 2 tests each after all the others that do not contain it.
        Type 3 tests each averaged over the levels of the factors that it is crossed with, whatever their baselines.
        """
        from leastwise.least_squares import tables

        if isinstance(type, Fit):
            raise LeastwiseError("anova() takes one model. To test one against another, use lw.compare(small, large).")
        one_of("type", type, (1, 2, 3))
        self._require_tests("analysis of variance")
        if type not in (1, 2):
            return tables.type3_anova(self._parts)
        tests = anova.sequential(self._parts) if type == 1 else anova.marginal(self._parts)
        return tables.anova(self._parts, tests)

    def test(self, *hypotheses: Any, equals: Any = 0.0) -> Test:
        """A joint F test, with `f`, `df`, `df_resid` and `p`.

        Name terms or coefficients to test that all are zero, `test("region", "age")`; write equations,
        `test("TV = radio", "2*a - b = 1")`; or give a matrix with a column for each term, and `equals`.
        """
        from leastwise.least_squares.anova import conditions_of_test

        self._require_tests("test")
        joint = joint_test(self._parts, hypotheses, equals)
        return self._with_notes(joint.test, conditions_of_test(self._parts.layout, joint.columns, joint.test.df))

    def _require_tests(self, what: str) -> None:
        if not self._parts.IS_LEAST_SQUARES:
            raise without_inference(what)

    def _with_notes(self, test: Test, conditions: Iterable[str] = ()) -> Test:
        from leastwise.least_squares import tables

        return replace(test, notes=(*tables.about_test(self._parts, test), *conditions, *tables.caveats(self._parts)))

    def vif(self) -> Table:
        """Variance inflation by term: `vif` (generalised, for several columns), `df`, and `se_factor`,
        vif^(1/(2 df)), the factor by which collinearity stretches the term's standard errors."""
        from leastwise.least_squares import tables

        return tables.vif(self._parts)
