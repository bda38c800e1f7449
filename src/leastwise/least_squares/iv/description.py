"""How two-stage least squares describes itself, and the table of its diagnostics."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from leastwise.access import parts_of
from leastwise.errors import listing
from leastwise.least_squares import tables
from leastwise.least_squares.description import FixedEffectsDescription, OLSDescription
from leastwise.least_squares.iv.diagnostics import Diagnostic
from leastwise.least_squares.iv.result import IVFit, IVParts
from leastwise.model.covariance import DEFAULT_LEVEL
from leastwise.model.description import FitCall, Statistic
from leastwise.render.formats import degrees, number, p_equals
from leastwise.render.table import Table


def _tests(parts: IVParts) -> list[tuple[Diagnostic, float]]:
    """Each test with its p-value. Weak instruments leave that of overidentification without one."""
    found = parts.diagnostics
    tests = [(each, each.p) for each in found.first_stage]
    if not parts.has_residuals:
        return tests
    tests.append((found.wu_hausman, found.wu_hausman.p))
    if found.overidentification:
        tests.append((found.overidentification, math.nan if found.are_weak else found.overidentification.p))
    return tests


def diagnostics_table(parts: IVParts) -> Table:
    tests = _tests(parts)
    columns = {name: [getattr(test, name) for test, _ in tests] for name in ("test", "statistic", "df", "df_resid")}
    notes = ["A small p for Wu-Hausman says that least squares differs from this fit by more than chance."]
    if surplus := parts.diagnostics.overidentification:
        notes.append(
            f"{surplus.test} has no p, since it can reject too often when the instruments are weak."
            if parts.is_weakly_identified
            else f"A small p for {surplus.test} says that the instruments disagree about the coefficients."
        )
    if parts.covariance.IS_ROBUST:
        notes.append(f"The tests are {parts.covariance.label}.")
    return Table(columns | {"p": [p for _, p in tests]}, notes, formats=tables.FORMATS, blank=True)


@dataclass(frozen=True, eq=False)
class IVDescription(OLSDescription):
    """What the printout and a comparison say of two-stage least squares."""

    fit: IVFit

    NAME = "two-stage least squares"

    @property
    def parts(self) -> IVParts:
        return parts_of(self.fit)

    @property
    def heading(self) -> str:
        return f"Weighted {self.NAME}" if self.parts.layout.spec.roles.weights else self.NAME.capitalize()

    @property
    def model(self) -> str:
        return self.parts.formula

    def call(self) -> FitCall:
        return replace(super().call(), function="lw.iv")

    def method_lines(self) -> Iterator[str]:
        parts = self.parts
        yield from super().method_lines()
        for test, p in _tests(parts):
            if not math.isnan(test.statistic):
                df = f"{test.df}" if math.isnan(test.df_resid) else f"{test.df} and {degrees(float(test.df_resid))}"
                ending = "" if math.isnan(p) else f", {p_equals(p)}"
                yield f"{test.test[0].upper()}{test.test[1:]}: {number(test.statistic)} on {df} df{ending}."
        if parts.anderson_rubin and parts.has_residuals and not parts.is_weakly_identified:
            yield parts.confidence_set(DEFAULT_LEVEL).sentence()

    def caveats(self, terms: Collection[str] | None = None) -> Iterator[str]:
        if self.parts.is_weakly_identified:
            yield self._about_weakness()
        yield from super().caveats(terms)

    def _about_weakness(self) -> str:
        parts = self.parts
        found = parts.diagnostics
        if math.isnan(found.strength):
            return (
                "These robust standard errors cannot test the instruments, which rest on too few rows, clusters or "
                "periods. Their strength is unknown, so no p-value or finite interval is given."
            )
        least = min(each.statistic for each in found.first_stage)
        kind = "first-stage" if parts.anderson_rubin else "least conditional"
        if least >= found.threshold:
            kind, least = "effective", found.strength
        weak = (
            f"The instruments are too weak for t tests: the {kind} F is {number(least)}, under "
            f"{number(found.threshold)}. So the standard errors may mislead"
        )
        if parts.anderson_rubin is None:
            return f"{weak}, and with several endogenous columns no p-value or interval is given."
        confidence_set = parts.confidence_set(DEFAULT_LEVEL)
        sentence = f"{weak}, and the p-values and intervals are Anderson-Rubin's."
        return sentence if confidence_set.shape == "bounded" else f"{sentence} {confidence_set.sentence()}"

    def notes(self) -> Iterator[str]:
        parts = self.parts
        yield from super().notes()
        first = parts.first_stage[0]
        controls = len(parts.estimate.coef) - len(parts.first_stage)
        if idle := [first.layout.names[k] for k in first.estimate.aliased if k >= controls]:
            yield f"The other columns determine {listing(idle)}, which is left out of the instruments."
        if self.fit.r2 < 0:
            yield "R-squared is negative, which is no fault: two-stage least squares does not minimise the residuals."

    @property
    def nonclassical_se(self) -> str | None:
        return self.parts.covariance.label if self.parts.covariance.IS_ROBUST else None

    @property
    def variant(self) -> str:
        return f"{self.NAME}, {super().variant}"

    def criteria(self) -> dict[str, float]:
        least = float(np.min([each.statistic for each in self.parts.diagnostics.first_stage]))
        return super().criteria() | {"first_stage_f": least}

    def statistics(self) -> dict[str, Statistic]:
        return super().statistics() | {"first_stage_f": Statistic("first-stage F", self.criteria()["first_stage_f"])}

    def settings(self) -> dict[str, str]:
        return {"instrumented": listing(self.parts.endogenous)} | super().settings()


@dataclass(frozen=True, eq=False)
class IVFixedEffectsDescription(IVDescription, FixedEffectsDescription):
    """The description of two-stage least squares with fixed effects."""
