"""How least squares describes itself, with or without fixed effects."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.access import parts_of
from leastwise.caching import cached_property
from leastwise.core.coordinates import SLOPES
from leastwise.errors import counted
from leastwise.estimation.bounds import in_words
from leastwise.least_squares import anova, tables
from leastwise.least_squares.covariances.clustered import clustered_by
from leastwise.least_squares.covariances.meats import HAC
from leastwise.least_squares.event_study import EventStudy
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.statistics import OLSParts
from leastwise.model import notes
from leastwise.model.covariance import DEFAULT_LEVEL, Reason
from leastwise.model.description import Aggregates, Description, FitCall, HeldOutError, StandardErrors, Statistic
from leastwise.passes.guards import absorb_hint
from leastwise.render.formats import count, number, p_equals, percent
from leastwise.render.table import Table
from leastwise.validation import schemes

if TYPE_CHECKING:
    from leastwise.least_squares.held_out import HeldOut
    from leastwise.report.worked.sheet import Step

_WORTH_ABSORBING = 1_000  # levels
_ANOVA_SIZES = range(3, 151)  # the numbers of coefficients for which a report has an analysis of variance


@dataclass(frozen=True, eq=False)
class OLSDescription(Description):
    """What the printout, the report and the other views say of a least squares fit."""

    fit: OLSFit

    NAME = "least squares"

    @property
    def parts(self) -> OLSParts:
        return parts_of(self.fit)

    @property
    def heading(self) -> str:
        method = "Weighted least squares" if self.parts.layout.spec.roles.weights else "Least squares"
        return f"{method} within bounds" if self.parts.box else method

    @property
    def error_method(self) -> str | None:
        held_out = self.parts.held_out
        return schemes.in_words(held_out.scheme, held_out.folds) if held_out else None

    def call(self) -> FitCall:
        parts = self.parts
        keywords: dict[str, Any] = {}
        if parts.covariance.name != "classical":
            keywords["cov"] = parts.covariance.name
        if isinstance(parts.meat, HAC) and not parts.meat.is_prewhitened:
            keywords["lags"] = parts.lags
        if parts.sigma2 is not None:
            keywords["sigma2"] = parts.sigma2
        if parts.box:
            keywords["bounds"] = parts.box.as_keyword(parts.layout.names)
        if parts.held_out and not parts.layout.spec.roles.folds:
            keywords |= schemes.as_keywords(parts.held_out.scheme, parts.held_out.folds)
        return FitCall("lw.ols", keywords)

    @cached_property
    def _staggered(self) -> EventStudy | None:
        study = EventStudy.of(self.parts)
        return study if study and study.is_staggered else None

    def aggregates(self, level: float = DEFAULT_LEVEL) -> Aggregates | None:
        return self._staggered.aggregates(level) if self._staggered else None

    def coefficient_headings(self) -> dict[str, str]:
        statistic = "z" if math.isinf(self.parts.covariance.df) else "t"
        return {"coef": "estimate", "se": "std. error", "t": statistic}

    def figures(self) -> dict[str, float]:
        fit = self.fit
        figures = {"n": fit.n, "residual df": fit.df_resid, "RSS": fit.rss, "RSE": fit.sigma}
        if self.parts.is_perfect:
            figures |= {"RSS": 0.0, "RSE": 0.0 if fit.df_resid else math.nan}
        return figures | {"R-squared": fit.r2, "adjusted": fit.adj_r2}

    def method_lines(self) -> Iterator[str]:
        parts = self.parts
        if not math.isnan(parts.overall.f):
            yield self._overall_test()
        if parts.box:
            yield in_words(parts.box, parts.estimate.coef, parts.layout.names)
        if parts.covariance.IS_ROBUST:
            yield f"Standard errors are {parts.covariance.label}."
        if parts.sigma2 is not None and parts.IS_LEAST_SQUARES:
            yield f"The error variance is taken as known, {parts.sigma2:g}, so tests and intervals are normal."
        held_out = self.held_out_error()
        if held_out:
            yield f"The held-out mean squared error is {number(held_out.mse)}, by {held_out.method}."
        if parts.held_out and parts.held_out.dependence > 0:
            yield self._about_neighbours(parts.held_out.dependence)

    def _about_neighbours(self, dependence: float) -> str:
        return schemes.dependence_note(dependence, self.parts.counts.in_the_data)

    def _overall_test(self) -> str:
        test = self.parts.overall
        df = f"{test.df} and {test.df_resid:,.1f}".removesuffix(".0") if math.isfinite(test.df_resid) else f"{test.df}"
        return f"F = {number(test.f)} on {df} degrees of freedom, {p_equals(test.p)}."

    def caveats(self, terms: Collection[str] | None = None) -> Iterator[str]:
        parts = self.parts
        if not parts.df_resid and parts.sigma2 is None:
            yield "There are no residual degrees of freedom, so standard errors and p-values are undefined."
        elif parts.errors_are_rounding:
            yield "The fit is perfect, to rounding, so standard errors and p-values say nothing about chance."
        if parts.df_resid:
            lacking = (
                parts.errors.reasons if terms is None else parts.errors.reasons * np.isin(parts.terms, list(terms))
            )
            if averages := self.aggregates():
                if terms is None:  # the cells are not shown, and `table` has a note beside each
                    lacking = lacking * ~np.isin(parts.term_columns, averages.columns)
                if terms is None or not set(terms).isdisjoint(averages.table["term"]):
                    yield from averages.table.notes
            yield from tables.reason_sentences(parts, lacking, parts.terms)
        yield from tables.caveats(parts)

    def notes(self) -> Iterator[str]:
        parts = self.parts
        if parts.covariance.IS_ROBUST and parts.df_resid and not parts.estimate.is_constant:
            yield from tables.notes(parts)
        if self._staggered:
            yield from self._staggered.about_design()
            yield from self._staggered.about_pre_test()
        for factor in parts.layout.factors.values():
            is_plain = factor.name in parts.layout.columns_by_term and not factor.has_own_coding
            if len(factor.levels) >= _WORTH_ABSORBING and is_plain:
                yield f"{factor.name} has {len(factor.levels):,} levels. It is far quicker to {absorb_hint(factor)}."

    def standard_errors(self) -> StandardErrors | None:
        parts = self.parts
        return StandardErrors(
            values=parts.se,
            kind=tables.kind_of_errors(parts),
            is_robust=parts.covariance.IS_ROBUST,
            is_known=parts.sigma2 is not None,
        )

    @property
    def nonclassical_se(self) -> str | None:
        return None if self.parts.has_classical_errors else self.parts.covariance.label

    def intervals(self, level: float) -> Table | None:
        return tables.intervals(self.parts, level)

    def held_out_error(self) -> HeldOutError | None:
        held_out = self.parts.held_out
        if held_out is None or math.isnan(held_out.mse):
            return None
        method = schemes.in_words(held_out.scheme, held_out.folds)
        omission = _about_unpredicted(held_out) if held_out.unpredicted else None
        return HeldOutError(held_out.mse, method, is_too_low=held_out.dependence > 0, omission=omission)

    @property
    def variant(self) -> str:
        parts = self.parts
        if parts.clusters:
            return f"{parts.covariance.name} standard errors clustered by {clustered_by(parts.layout.spec.roles)}"
        if parts.lags is not None:
            return f"HAC standard errors with {counted(parts.lags, 'lag')}"
        if parts.sigma2 is not None:
            return f"a known error variance of {parts.sigma2:g}"
        return f"{parts.covariance.name} standard errors"

    def criteria(self) -> dict[str, float]:
        return {"adj_r2": self.fit.adj_r2, "aic": self.fit.aic, "bic": self.fit.bic}

    def settings(self) -> dict[str, str]:
        return tables.settings(self.parts)

    def statistics(self) -> dict[str, Statistic]:
        return super().statistics() | {
            "clusters": Statistic("clusters", self.parts.clusters or math.nan, count),
            "sigma": Statistic("residual standard error", self.fit.sigma, is_usual=False),
            "overall_f": Statistic("overall F", self.parts.overall.f, is_usual=False),
        }

    def tables(self) -> dict[str, Table]:
        parts = self.parts
        if len(parts.terms) not in _ANOVA_SIZES or not parts.df_resid:
            return {}
        headings = {"sum_sq": "sum of squares", "mean_sq": "mean square", "f": "F"}
        return {"Each term after the others (type II ANOVA)": tables.anova(parts, anova.marginal(parts), headings)}

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.least_squares import worked
        from leastwise.report.worked import steps

        standard_errors = partial(worked.standard_errors, parts=self.parts)
        if steps.is_simple_regression(self.parts):
            return [steps.means, steps.sums, steps.coefficients, steps.residuals, standard_errors]
        return [steps.matrices, steps.normal_equations, steps.solution, steps.residuals, standard_errors]


@dataclass(frozen=True, eq=False)
class BoundedDescription(OLSDescription):
    """The description of least squares with an active bound."""

    NAME = "bounded least squares"

    def caveats(self, terms: Collection[str] | None = None) -> Iterator[str]:
        yield f"There are no standard errors or tests: {tables.cause(self.parts, Reason.ACTIVE_BOUND)}."

    def notes(self) -> Iterator[str]:
        estimate = self.parts.estimate
        if (~estimate.factor.kept & ~np.isnan(estimate.coef))[SLOPES].any():
            yield "A bounded column is a combination of others, so other coefficients may fit equally well."

    @property
    def variant(self) -> str:
        return self.NAME

    @property
    def about_collinearity(self) -> str:
        return "a fit with an active bound has no standard errors for it to widen"

    def slope_caveats(self) -> Iterator[str]:
        parts = self.parts
        assert parts.box
        yield in_words(parts.box, parts.estimate.coef, parts.layout.names)

    def tables(self) -> dict[str, Table]:
        return {}

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.report.worked import bounds, steps

        assert self.parts.box
        solution = partial(bounds.solution, bounds=self.parts.box)
        return [steps.matrices, steps.normal_equations, solution, steps.residuals]


def _about_unpredicted(error: HeldOut) -> str:
    return (
        f"leaves out {error.unpredicted:,} of the {error.predicted + error.unpredicted:,} held-out rows, "
        "whose levels or values their fold's training rows lack or do not connect"
    )


@dataclass(frozen=True, eq=False)
class FixedEffectsDescription(OLSDescription):
    """The description of a fit with fixed effects."""

    def method_lines(self) -> Iterator[str]:
        line = notes.absorbed_line(self.parts.layout)
        if self.fit.terms and not math.isnan(self.parts.r2_within):
            line += f" R-squared includes them; within them it is {number(self.parts.r2_within)}."
        yield line
        yield from super().method_lines()

    def _overall_test(self) -> str:
        return f"For the slopes alone, {super()._overall_test()}"

    def _about_neighbours(self, dependence: float) -> str:
        return (
            f"{super()._about_neighbours(dependence)} A level that is held out whole has no effect to predict with, "
            "so absorb no factor of the periods or blocks then."
        )

    def notes(self) -> Iterator[str]:
        yield from super().notes()
        yield from notes.about_fixed_effects(self.parts)
        if self.fit.terms and not self.parts.within_tss and not self.parts.estimate.is_constant:
            yield f"The effects alone account for all of {self.parts.response}, which leaves nothing to the terms."
        held_out = self.held_out_error()
        if held_out and held_out.omission:
            yield f"The held-out error {held_out.omission}."

    def criteria(self) -> dict[str, float]:
        return super().criteria() | {"r2_within": self.parts.r2_within}

    def about_r2(self) -> Iterator[str]:
        sentence = f"That includes an effect for each level of {notes.absorbed_names(self.parts.layout)}."
        if self.fit.terms and not math.isnan(self.parts.r2_within):
            sentence += f" Of the variation within them, the terms account for {percent(self.parts.r2_within)}."
        if not math.isnan(self.fit.r2):
            yield sentence

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.least_squares import worked
        from leastwise.report.worked import steps

        standard_errors = partial(worked.standard_errors, parts=self.parts)
        slopes = (
            [steps.matrices, steps.normal_equations, steps.solution] if self.parts.estimate.factor.kept.any() else []
        )
        return [
            worked.within_transformation,
            *slopes,
            steps.residuals,
            standard_errors,
            partial(worked.r_squared_within, parts=self.parts),
        ]
