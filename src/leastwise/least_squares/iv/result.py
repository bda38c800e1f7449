"""A fit by two-stage least squares."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, in_syntax, quoted
from leastwise.least_squares import tables
from leastwise.least_squares.iv.anderson_rubin import AndersonRubin, AndersonRubinSet, hull
from leastwise.least_squares.iv.diagnostics import Diagnostics
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test
from leastwise.model.covariance import DEFAULT_LEVEL, Covariance, Reason
from leastwise.render.table import Table, json_ready

if TYPE_CHECKING:
    from leastwise.least_squares.description import OLSDescription

_NOT_OF_THE_RESIDUALS = "Its residuals are meant to be correlated with the endogenous terms"
_NOT_FOR_PREDICTION = "It estimates causal effects, and does not aim at the best prediction"


@dataclass(frozen=True, eq=False, kw_only=True)
class IVParts(OLSParts):
    """The parts of a two-stage fit. The layout is of [1 W X y], with the endogenous columns last.

    The estimate's factor is that of the projected columns, and its `rss` is of the structural residuals.
    """

    formula: str
    first_stage: tuple[OLSParts, ...]
    diagnostics: Diagnostics
    anderson_rubin: AndersonRubin | None

    IS_LEAST_SQUARES = False

    @property
    def endogenous(self) -> list[str]:
        return self.layout.names[-len(self.first_stage) :]

    @property
    def is_weakly_identified(self) -> bool:
        return self.diagnostics.are_weak and self.has_residuals

    @property
    def has_residuals(self) -> bool:
        """Whether the fit leaves more than rounding error, without which only the first stage can be tested."""
        return not (self.is_perfect or self.estimate.is_constant)

    @property
    def has_classical_errors(self) -> bool:
        return False  # its tests do not follow from a change in the RSS

    def uncertainty(self, kind: str) -> Covariance:
        if kind == "prediction":
            raise _unavailable("A prediction interval", _NOT_FOR_PREDICTION)
        if self.is_weakly_identified:
            raise LeastwiseError(f"There is no confidence interval: {tables.cause(self, Reason.WEAK_INSTRUMENTS)}.")
        return super().uncertainty(kind)

    @property
    def within_tss(self) -> float:
        return float(self.estimate.factor.pivots[RESPONSE]) + self._ess

    @property
    def r2_within(self) -> float:
        return 1 - self.estimate.rss / self.within_tss if self.layout.effects and self.within_tss else math.nan

    @property
    def loglik(self) -> float:
        return math.nan

    @cached_property
    def overall(self) -> Test:
        test = self._test_of_slopes()
        if not self.is_weakly_identified:
            return replace(test, sum_sq=math.nan)
        return replace(test, f=math.nan, p=math.nan, sum_sq=math.nan, _reason=Reason.WEAK_INSTRUMENTS)

    def confidence_set(self, level: float, value: float = 0.0) -> AndersonRubinSet:
        """The Anderson-Rubin set of the one endogenous coefficient, and the test of a `value`, in the user's units."""
        assert self.anderson_rubin
        unit = float(self.estimate.factor.units()[-1])
        intervals = tuple((lower * unit, upper * unit) for lower, upper in self.anderson_rubin.intervals(level))
        test = self.anderson_rubin.test(value / unit)
        return AndersonRubinSet(term=self.terms[-1], level=level, intervals=intervals, value=value, test=test)

    def _tested_controls(self) -> list[tuple[int, float]]:
        """The column and degrees of freedom of each control that has a standard error."""
        errors = self._errors_by_column
        return [(k, float(errors.df[k])) for k in np.flatnonzero(errors.se[:-1] > 0).tolist()]

    @property
    def p(self) -> Floats:
        return self._weak_p.copy() if self.is_weakly_identified else super().p

    @cached_property
    def _weak_p(self) -> Floats:
        p = np.full(len(self.estimate.coef), np.nan)
        if self.anderson_rubin:
            p[-1] = self.anderson_rubin.test(0.0).p
            for k, df in self._tested_controls():
                p[k] = self.anderson_rubin.p_of_control(k, df)
        return self.by_term(p)

    def bounds(self, level: float) -> tuple[Floats, Floats]:
        """The confidence limits. Under weak instruments, they are the ends of each Anderson-Rubin set."""
        usual = super().bounds(level)
        if not self.is_weakly_identified:
            return usual
        limits = np.full((len(self.estimate.coef), 2), np.nan)
        if self.anderson_rubin:
            limits[-1] = hull(self.anderson_rubin.intervals(level))
            for k, df in self._tested_controls():
                limits[k] = self.anderson_rubin.bounds_of_control(k, df, level)
        lower, upper = self.by_term(limits * self.estimate.factor.units()[:, None]).T
        return lower, upper


def _unavailable(feature: str, reason: str) -> LeastwiseError:
    remedy = in_syntax(python="See fit.diagnostics, or fit.first_stage", command="The printout has its diagnostics")
    if reason == _NOT_FOR_PREDICTION:
        remedy = f"To predict, use {in_syntax(python='lw.ols', command='leastwise ols')}"
    return LeastwiseError(f"{feature} is not available for two-stage least squares. {reason}. {remedy}.")


def _refused(feature: str, reason: str) -> Any:
    """A method of least squares that would mislead here."""

    def method(self: IVFit, *arguments: Any, **keywords: Any) -> NoReturn:
        raise _unavailable(feature, reason)

    method.__doc__ = f"Not available for two-stage least squares. {reason}."
    return method


@dataclass(frozen=True, eq=False, repr=False)
class IVFit(OLSFit):
    """A fit by two-stage least squares, as `leastwise.iv` returns it. The endogenous terms are the last.

    It predicts from the controls and the endogenous terms alone. Under `weak_instruments`, `p` and the intervals are
    Anderson-Rubin's, and do not follow from `se`. `loglik`, `aic` and `bic` are NaN, since it has no likelihood.
    """

    _parts: IVParts

    def describe(self) -> OLSDescription:
        """What the printout and the other views need to know of two-stage least squares."""
        from leastwise.least_squares.iv.description import IVDescription, IVFixedEffectsDescription

        return (IVFixedEffectsDescription if self._parts.layout.effects else IVDescription)(self)

    @property
    def formula(self) -> str:
        """The formula, with its instruments."""
        return self._parts.formula

    @property
    def first_stage(self) -> dict[str, OLSFit]:
        """By the name of each endogenous column, its least squares fit on the controls and the instruments."""
        return dict(zip(self._parts.endogenous, map(OLSFit, self._parts.first_stage), strict=True))

    @property
    def weak_instruments(self) -> bool:
        """Whether the first stage is too weak for t tests to be sure of their level."""
        return self._parts.is_weakly_identified

    @property
    def diagnostics(self) -> Table:
        """The first-stage F, Wu-Hausman, and Sargan or Hansen's J: `test`, `statistic`, `df`, `df_resid` and `p`."""
        from leastwise.least_squares.iv.description import diagnostics_table

        return diagnostics_table(self._parts)

    def anderson_rubin(self, level: float = DEFAULT_LEVEL, *, value: float = 0.0) -> AndersonRubinSet:
        """The confidence set for the one endogenous coefficient that holds however weak the instruments are.

        It has `intervals` and `shape`, and the `test` that the coefficient is `value`.
        """
        parts = self._parts
        if parts.anderson_rubin is None:
            raise LeastwiseError(
                f"The Anderson-Rubin set is for one endogenous column, and this model has {len(parts.first_stage)}. "
                "See fit.diagnostics for the strength of each."
            )
        if not parts.has_residuals:
            raise LeastwiseError("The fit is perfect, so there is no Anderson-Rubin test. Check the response.")
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise LeastwiseError(f"value is {quoted(value)}. Give a number.")
        return parts.confidence_set(level, float(value))

    def test(self, *hypotheses: Any, equals: Any = 0.0) -> Test:
        """A joint Wald test, with the arguments that least squares takes. It is refused under `weak_instruments`."""
        return replace(super().test(*hypotheses, equals=equals), sum_sq=math.nan)

    def _require_tests(self, what: str) -> None:
        if self.weak_instruments:
            remedy = " To test a value, use fit.anderson_rubin(value=...)." if self._parts.anderson_rubin else ""
            raise LeastwiseError(f"There is no {what}: {tables.cause(self._parts, Reason.WEAK_INSTRUMENTS)}.{remedy}")

    def to_dict(self) -> dict[str, Any]:
        """The main attributes as plain values, ready for strict JSON: NaN and infinity are None."""
        values: dict[str, Any] = {"weak_instruments": self.weak_instruments, "diagnostics": self.diagnostics}
        if self._parts.anderson_rubin and self._parts.has_residuals:
            found = self.anderson_rubin()
            values["anderson_rubin"] = {"shape": found.shape, "intervals": found.intervals, "p": found.test.p}
        return super().to_dict() | {name: json_ready(value) for name, value in values.items()}

    anova = _refused("Analysis of variance", "Its sums of squares do not add up")
    vif = _refused("Variance inflation", "What widens its intervals is a weak first stage")
    influence = _refused("A table of influence", _NOT_OF_THE_RESIDUALS)
    check = _refused("A check of the assumptions", _NOT_OF_THE_RESIDUALS)
    report = _refused("The report", _NOT_OF_THE_RESIDUALS)
    explain = _refused("A worked solution", "Only each first stage is a fit by least squares")
    inverse = _refused("Inverse prediction", _NOT_FOR_PREDICTION)
    calibrate = _refused("Calibration", _NOT_FOR_PREDICTION)
    held_out_predictions = _refused("Cross-validation", _NOT_FOR_PREDICTION)
