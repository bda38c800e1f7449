"""How principal components regression describes itself."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from leastwise.access import parts_of
from leastwise.errors import counted
from leastwise.model.description import FitCall, Plot
from leastwise.penalised.description import (
    PairedErrors,
    ShrinkageDescription,
    folds_keywords,
    verdict,
    without_held_out_error,
)
from leastwise.penalised.pcr.result import PCRFit, PCRParts
from leastwise.render.document import Part
from leastwise.render.formats import percent
from leastwise.render.table import Table
from leastwise.validation.search import AlphaRule

if TYPE_CHECKING:
    from leastwise.report.worked.sheet import Sheet, Step

_MOST_WORKED = 20  # components


@dataclass(frozen=True, eq=False)
class PCRDescription(ShrinkageDescription):
    """What the printout, the report and the other views say of a fit on principal components."""

    fit: PCRFit

    NAME = "principal components regression"

    @property
    def parts(self) -> PCRParts:
        return parts_of(self.fit)

    @property
    def _columns(self) -> str:
        return "the standardised columns" if self.fit.standardize else "the columns as given"

    @property
    def verdict(self) -> str:
        fit = self.fit
        selection = self._selection
        curve = selection.curve
        if curve is None or not selection.is_held_out:
            return without_held_out_error("this fit", has_ols=fit.ols_coef is not None)
        if math.isnan(curve.ols_mse):
            return self._with_warning_of_neighbours("There are too few rows to judge least squares on held-out data.")
        if fit.components == len(self.parts.solution.path.signal):
            return self._with_warning_of_neighbours(
                "With every component, this has the fitted values of least squares."
            )
        return verdict(PairedErrors.of("this fit", self.parts))

    def call(self) -> FitCall:
        selection = self._selection
        keywords: dict[str, Any] = {} if selection.is_tuned else {"components": self.fit.components}
        if not self.fit.standardize:
            keywords["standardize"] = False
        if selection.rule is not AlphaRule.MIN:
            keywords["rule"] = selection.rule.value
        return FitCall("lw.pcr", keywords | folds_keywords(selection))

    def coefficient_headings(self) -> dict[str, str]:
        return {"coef": "PCR", "ols_coef": "least squares"}

    def figures(self) -> dict[str, float]:
        fit = self.fit
        measure = "held-out MSE" if self._selection.is_held_out else "GCV"
        figures = {"n": fit.n, "components": fit.components, "R-squared": fit.r2, measure: fit.mse}
        return figures if math.isnan(fit.ols_mse) else figures | {"least squares": fit.ols_mse}

    def method_lines(self) -> Iterator[str]:
        yield f"{self._what_it_uses()} {self._how_measured()}"
        yield self.verdict

    def _what_it_uses(self) -> str:
        count = self.fit.components
        shares = self.fit.explained["variance"]
        if not count:
            return "The fit uses no component."
        spread = "variance" if self.fit.has_intercept else "sum of squares"
        return (
            f"The fit uses {count:,} of the {counted(len(shares) - 1, 'principal component')} of {self._columns}, "
            f"with {percent(shares[count])} of their {spread}."
        )

    def _how_measured(self) -> str:
        selection = self._selection
        if not selection.is_tuned:
            return f"The error is by {self.error_method}."
        rule = "for the least error"
        if selection.rule is AlphaRule.ONE_SE:
            rule = "as the fewest within one standard error of the least error"
        return f"That number was chosen by {self.error_method}, {rule}."

    @property
    def about_collinearity(self) -> str:
        return "the fit is on principal components, which are uncorrelated"

    @property
    def variant(self) -> str:
        return f"{counted(self.fit.components, 'principal component')} of {self._columns}"

    def settings(self) -> dict[str, str]:
        return {"components": f"{self.fit.components:,}"}

    def conclusions(self) -> Iterator[str]:
        yield self._what_it_uses()
        yield self.verdict

    def slope_plots(self) -> Iterator[Plot]:
        from leastwise.report.plots import selection as plots

        if self._selection.is_tuned:
            yield Plot("The error for each number of components. Lower is better.", partial(plots.components, self.fit))

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.report.worked import steps

        return [steps.matrices, self._worked_components, steps.residuals]

    def _worked_components(self, sheet: Sheet) -> Iterator[Part]:
        yield "The principal components"
        centred = ", once they are centred" if self.fit.has_intercept else ""
        yield (
            f"The components are the uncorrelated combinations of {self._columns}{centred}, from the one that varies "
            "most to the one that varies least. The first few together hold these shares of the variation:"
        )
        explained = self.fit.explained
        shown = slice(1, _MOST_WORKED + 1)
        headings = {"components": "components", "variance": "of the columns", "r2": "of y"}
        yield Table({heading: explained[name][shown] for name, heading in headings.items()})
        yield (
            f"Least squares on {counted(self.fit.components, 'component')} gives a slope for each. A column's "
            "coefficient is the sum of those slopes, each times the column's weight in that component:"
        )
        yield sheet.by_coefficient({"coef": sheet.excerpt.coef[sheet.listed]})
