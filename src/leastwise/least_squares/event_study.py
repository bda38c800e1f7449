"""An event study's effects by period, their average after treatment, and the test of those before it.

For sunab() they are the interaction-weighted estimates of Sun and Abraham (2021): each is a mean of cells'
coefficients, weighted by the cells' shares of the rows' weight. The shares count as fixed, so each is a contrast.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats
from leastwise.design.layout import Layout, PlacedTerm
from leastwise.design.terms.events import ALWAYS, NEVER, CohortTerm, IndicatorTerm, cohort_of, time_of
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError, counted, listing, option
from leastwise.formula.syntax import show
from leastwise.least_squares import tables
from leastwise.least_squares.linear_functions import Functions, Quantities, contrasts_of, estimate_functions
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test, reason_of
from leastwise.model.covariance import DEFAULT_LEVEL, Reason, check_level
from leastwise.model.description import Aggregates
from leastwise.render.formats import degrees, number, p_equals
from leastwise.render.table import Table
from leastwise.sources.columns import PLAIN_NUMBER
from leastwise.sources.levels import number_label

ATT = "ATT"


@dataclass(frozen=True, kw_only=True)
class Effect:
    """An estimate, with its standard error, two-sided p-value, 95% interval and degrees of freedom."""

    estimate: float
    se: float
    p: float
    lower: float
    upper: float
    df: float


def event_term(layout: Layout) -> PlacedTerm | None:
    """The term of sunab(), or else the first i() that has one column for each period. One with references leads."""
    found = []
    for term, crossing, columns in zip(layout.terms, layout.spec.crossings, layout.term_columns, strict=True):
        for k, variable in zip(crossing, term.variables, strict=True):
            if isinstance(variable, IndicatorTerm | CohortTerm) and variable.width == term.width > 0:
                rank = (isinstance(variable, IndicatorTerm), not variable.references, k)
                found.append((rank, PlacedTerm.of(term, columns)))
    return min(found, key=lambda each: each[0])[1] if found else None


@dataclass(frozen=True, eq=False, kw_only=True)
class EventStudy:
    """The effects of one `term` of a fit. `weights`, (periods, columns of the term), make each period's effect.

    `times` has the number or the days of each period's label, or NaN. A period that `is_reference` has no weights.
    """

    parts: OLSParts
    term: PlacedTerm
    variable: FactorTerm
    labels: list[str]
    times: Floats
    is_reference: Bools
    weights: Floats

    @staticmethod
    def of(parts: OLSParts) -> EventStudy | None:
        term = event_term(parts.layout)
        if term is None:
            return None
        variable = next(each for each in term.variables if isinstance(each, IndicatorTerm | CohortTerm))
        if isinstance(variable, CohortTerm):
            relative = np.array([variable.cohorts.relative.get(cell, np.nan) for cell in variable.labels])
            times = np.union1d(relative[~np.isnan(relative)], variable.references)
            labels = list(map(number_label, times.tolist()))
            weights = (times[:, None] == relative) * parts.estimate.moments.mean[term.columns]
            is_reference = np.isin(times, variable.references)
        else:
            labels = list(variable.levels_of_values)
            times = np.array(list(map(time_of, labels)))
            weights = (np.array(labels)[:, None] == np.array(variable.labels)).astype(np.float64)
            is_reference = ~weights.any(axis=1)
        kept = np.flatnonzero(np.where(is_reference, ~_is_remote(times, is_reference), weights.any(axis=1)))
        return EventStudy(
            parts=parts,
            term=term,
            variable=variable,
            labels=[labels[k] for k in kept],
            times=times[kept],
            is_reference=is_reference[kept],
            weights=weights[kept],
        )

    @staticmethod
    def required(parts: object) -> EventStudy:
        if not isinstance(parts, OLSParts):
            raise LeastwiseError("An event study needs least squares, since a penalty shrinks its effects. Use ols.")
        study = EventStudy.of(parts)
        if study is None:
            raise LeastwiseError(
                "An event study needs a term with one coefficient for each period, such as i(year, treated, ref = "
                "2005) with a treated of 0 and 1; or sunab(cohort, year), if units start in different years."
            )
        return study

    @property
    def is_staggered(self) -> bool:
        return isinstance(self.variable, CohortTerm)

    @property
    def is_in_time(self) -> bool:
        """Whether its periods are numbers or dates, about a reference that the formula chose."""
        return self.variable.has_own_coding and bool(self.is_reference.any() and np.isfinite(self.times).all())

    @property
    def period_name(self) -> str:
        return "periods since treatment" if self.is_staggered else show(self.variable.expression)

    @property
    def row_names(self) -> list[str]:
        return [f"period {label}" for label in self.labels]

    @property
    def references(self) -> list[str]:
        return [label for label, is_chosen in zip(self.labels, self.is_reference, strict=True) if is_chosen]

    @property
    def is_before(self) -> Bools:
        """The periods with an estimate that come before treatment, or for i() before its last reference."""
        if self.is_staggered:
            return np.asarray(~self.is_reference & (self.times < 0))
        last = self.times[self.is_reference].max() if self.is_in_time else -np.inf
        return np.asarray(~self.is_reference & (self.times < last))

    def functions(self, weights: Floats) -> Functions:
        """The weighted means of the term's coefficients, one for each row of `weights`."""
        totals = weights.sum(axis=1, keepdims=True)
        rows = np.zeros((len(weights), self.parts.layout.width + 1))
        rows[:, self.term.columns] = weights / np.where(totals > 0, totals, 1.0)
        return Functions(DD.of(rows), np.zeros(len(rows)), np.zeros(len(rows)))

    @cached_property
    def by_period(self) -> Quantities:
        """The effect in each period. That of a reference is 0, with no standard error and no reason."""
        found = estimate_functions(self.parts, self.functions(self.weights))
        assert found.errors
        errors = found.errors.without(self.is_reference, Reason.NONE)
        return Quantities(values=found.values + 0.0, errors=errors, blockers=found.blockers)

    @property
    def weights_after(self) -> Floats:
        """(1, columns): the weights of the treated rows of sunab(), or of the periods after the reference of i()."""
        return np.asarray(self.weights[~(self.is_before | self.is_reference)].sum(axis=0, keepdims=True))

    @cached_property
    def average(self) -> Quantities:
        return self._means(self.weights_after)

    def _means(self, weights: Floats) -> Quantities:
        found = estimate_functions(self.parts, self.functions(weights))
        return found.without(np.asarray(~weights.any(axis=1)), Reason.NOT_ESTIMABLE)

    def att(self) -> Effect:
        found = self.average
        assert found.errors
        lower, upper = found.bounds(DEFAULT_LEVEL)
        figures = {"estimate": found.values, "se": found.errors.se, "p": found.p, "lower": lower, "upper": upper}
        return Effect(**{name: float(values[0]) for name, values in figures.items()}, df=float(found.errors.df[0]))

    @cached_property
    def pre_test(self) -> tuple[Test, list[str]] | None:
        """The joint test that the effects before treatment are zero, and the periods that it covers.

        It takes those that have a standard error, less as many of the earliest as the clusters cannot bear. That
        choice rests on the design, and not on the response.
        """
        assert self.by_period.errors
        chosen = np.flatnonzero(self.is_before & (self.by_period.errors.se > 0))
        contrasts = contrasts_of(self.parts.estimate, self.functions(self.weights[chosen]))
        for first in range(len(chosen)):
            test = self.parts.wald.test_directions(contrasts[first:])
            if reason_of(test) is Reason.NONE:
                return test, [self.labels[k] for k in chosen[first:]]
        return None

    def about_pre_test(self) -> Iterator[str]:
        before = "before treatment" if self.is_staggered else "before the reference"
        if self.pre_test:
            test, periods = self.pre_test
            count = int(self.is_before.sum())
            span = periods[0] if len(periods) == 1 else f"{periods[0]} to {periods[-1]}"
            if len(periods) < count:
                span += f": {len(periods)} of the {count} can be tested"
            df = f"{test.df} and {degrees(float(test.df_resid))}" if math.isfinite(test.df_resid) else test.df
            figures = f"F = {number(test.f)} on {df} degrees of freedom, {p_equals(test.p)}"
            yield f"The joint test of no effect {before} ({span}) has {figures}."
        elif self.is_before.any():
            yield f"There is no joint test of the periods {before}, since none has a standard error."

    def about_design(self) -> Iterator[str]:
        """The notes on what each effect is measured against."""
        if not isinstance(self.variable, CohortTerm):
            omitted = [self.variable.levels[k] for k in self.variable.omitted]
            if omitted:
                yield f"Effects are measured from where {self.period_name} is {' or '.join(omitted)}."
            return
        cohorts = self.variable.cohorts
        periods = f"Periods count the dates that {self.variable.period_name} has, from" if cohorts.counts_dates else ""
        codes = [cohort for cohort in cohorts.controls if cohort != NEVER]
        controls = ["that are never treated"] * (NEVER in cohorts.controls)
        controls += [f"of cohort {listing(codes)}, which counts as not treated in these periods"] * bool(codes)
        yield (
            f"{periods or 'Periods count from'} the start of treatment, and effects are measured from period "
            f"{listing(self.references)}. They average over {counted(len(cohorts.treated), 'cohort')}, by their shares "
            f"of the rows. The controls are the units {' and those '.join(controls)}."
        )
        if cohorts.left_out:
            names = ["those treated from their first row" if each == ALWAYS else each for each in cohorts.left_out]
            yield (
                "A cohort with no row in a reference period, as when it is always treated, is neither averaged nor "
                f"used as a control: {listing(names)}."
            )

    def _columns(self, found: Quantities, level: float, estimate: str) -> dict[str, Any]:
        assert found.errors
        lower, upper = found.bounds(level)
        columns = {estimate: found.values, "se": found.errors.se, "t": found.t, "p": found.p}
        return columns | {"lower": lower, "upper": upper} | tables.error_columns(self.parts, found.errors)

    def table(self, level: float) -> Table:
        check_level(level)
        found = self.by_period
        assert found.errors
        periods: Any = np.array(self.labels, dtype=object)
        if all(map(PLAIN_NUMBER.fullmatch, self.labels)):
            periods = self.times if (self.times % 1).any() else self.times.astype(np.int64)
        columns = {"period": periods} | self._columns(found, level, "estimate")
        notes = [f"These are {100 * level:g}% intervals.", *self.about_design(), *self.about_pre_test()]
        notes += [*self._reasons(found, self.row_names), *tables.caveats(self.parts)]
        return Table(columns, notes, formats=tables.FORMATS | {"period": number_label}, blank=True)

    def _reasons(self, found: Quantities, names: list[str]) -> Iterator[str]:
        assert found.errors
        yield from tables.reason_sentences(self.parts, found.errors.reasons, names)
        lacking = [name for name, value in zip(names, found.values, strict=True) if math.isnan(value)]
        if lacking:
            remedy = "" if self.is_reference.any() else " Choose a reference period, with ref= inside i()."
            yield f"There is no estimate for {listing(lacking)}: the rows give nothing to compare with.{remedy}"

    def aggregates(self, level: float) -> Aggregates:
        """What stands for the cells of sunab() in a table of coefficients: each period's effect, and the ATT."""
        chosen = np.flatnonzero(~self.is_reference)
        found = self._means(np.vstack([self.weights[chosen], self.weights_after]))
        names = [*np.array(self.row_names)[chosen].tolist(), ATT]
        columns = {"term": names} | self._columns(found, level, "coef")
        notes = [*self._reasons(found, names), *self._about_lone_cohorts()]
        return Aggregates(self.term.columns, Table(columns, notes, formats=tables.FORMATS))

    def _about_lone_cohorts(self) -> Iterator[str]:
        """The remedy for an ATT that has no standard error because some cohorts are one cluster each."""
        assert self.average.errors
        assert isinstance(self.variable, CohortTerm)
        if self.average.errors.reasons[0] != Reason.UNOBSERVED or not self.parts.clusters:
            return
        reasons = self.parts.errors.reasons[self.parts.positions(self.term.columns)]
        cells = zip(self.variable.labels, reasons, strict=True)
        observed = {cohort_of(cell) for cell, reason in cells if reason != Reason.UNOBSERVED}
        lone = [cohort for cohort in self.variable.cohorts.treated if cohort not in observed]
        if 0 < len(lone) < len(self.variable.cohorts.treated):
            yield (
                f"Each of these cohorts rests on one cluster: {listing(lone)}. For an ATT with a standard error, leave "
                f"their units out with {option('where')}."
            )


def _is_remote(times: Floats, is_reference: Bools) -> Bools:
    """Which periods lie too far from those with an estimate to be shown, as a code of -1000 for the untreated does."""
    estimated = times[~is_reference]
    if not len(estimated) or np.isnan(times).any() or is_reference.sum() <= 1:
        return np.zeros(len(times), np.bool_)
    distances = np.abs(times - times.clip(estimated.min(), estimated.max()))
    return np.asarray(distances > max(np.ptp(estimated), is_reference.sum() * distances[is_reference].min(), 1))
