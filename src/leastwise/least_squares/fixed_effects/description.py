"""How least squares with absorbed effects describes itself."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from leastwise.least_squares.description import OLSDescription
from leastwise.model import notes
from leastwise.render.markup import number, percent

if TYPE_CHECKING:
    from leastwise.report.worked.sheet import Step


@dataclass(frozen=True, eq=False)
class AbsorbedDescription(OLSDescription):
    def method_lines(self) -> Iterator[str]:
        line = notes.summary_line(self.parts.layout)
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
        yield from notes.about_effects(self.parts)
        if self.fit.terms and not self.parts.within_tss and not self.parts.estimate.is_constant:
            yield f"The effects alone account for all of {self.parts.response}, which leaves nothing to the terms."
        held_out = self.held_out_error()
        if held_out and held_out.omission:
            yield f"The held-out error {held_out.omission}."

    def criteria(self) -> dict[str, float]:
        return super().criteria() | {"r2_within": self.parts.r2_within}

    def about_r2(self) -> Iterator[str]:
        sentence = f"That includes an effect for each level of {notes.in_words(self.parts.layout)}."
        if self.fit.terms and not math.isnan(self.parts.r2_within):
            sentence += f" Of the variation within them, the terms account for {percent(self.parts.r2_within)}."
        if not math.isnan(self.fit.r2):
            yield sentence

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.report.worked import absorbed as own
        from leastwise.report.worked import errors, steps

        standard_errors = partial(errors.standard_errors, parts=self.parts)
        slopes = (
            [steps.matrices, steps.normal_equations, steps.solution] if self.parts.estimate.factor.kept.any() else []
        )
        return [
            own.taking_out,
            *slopes,
            steps.residuals,
            standard_errors,
            partial(own.r_squared_within, parts=self.parts),
        ]
