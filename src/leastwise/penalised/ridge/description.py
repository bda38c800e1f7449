"""The descriptions of a ridge fit, for the printout, the report and the other views."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.coordinates import SLOPES
from leastwise.model.description import Plot
from leastwise.penalised.description import PenalisedDescription, about_unconverged, how_to_measure
from leastwise.penalised.ridge.iterative.fitting import IterativeRidge
from leastwise.penalised.ridge.result import BiasVariance, Decomposition, Population, RidgeFit
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.penalised.tuning import SHORT_SIDE
from leastwise.render.formats import number

if TYPE_CHECKING:
    from leastwise.report.worked.sheet import Step

_STILL_FALLING = 1e-4  # of the error, from one alpha to the next


@dataclass(frozen=True, eq=False)
class RidgeDescription(PenalisedDescription):
    """The description of ridge by the direct solver."""

    fit: RidgeFit

    NAME = "ridge"
    SUBJECT = "ridge"
    FUNCTION = "lw.ridge"

    @property
    def parts(self) -> RidgeParts:
        return parts_of(self.fit)

    @property
    def heading(self) -> str:
        return "Ridge regression"

    @property
    def _has_penalised_slopes(self) -> bool:
        return len(self.parts.solution.spectrum.values) > 0

    def _method_keywords(self) -> dict[str, Any]:
        if self.parts.estimate.is_iterated or self.parts.layout.width > SHORT_SIDE:
            return {"solver": self.fit.solver}
        return {}

    def _size_figures(self) -> dict[str, float]:
        return {"effective df": self.fit.df}

    def slope_caveats(self) -> Iterator[str]:
        if self.fit.alpha:
            yield "These slopes are biased by the penalty, which also decides how related terms share an effect."
        yield from super().slope_caveats()

    def slope_plots(self) -> Iterator[Plot]:
        from leastwise.report.plots import coefficients as plots

        fit = self.fit
        yield from super().slope_plots()
        caption = "A larger penalty shrinks the slopes as a whole, though one may grow."
        yield Plot(caption, partial(plots.ridge_path, fit))
        if fit.ols_coef is not None and not self.parts.solution.penalty.bounds:
            caption = "The penalty trades variance for bias. This takes the linear model to be true."
            yield Plot(caption, partial(plots.bias_variance, fit))

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.penalised.ridge import worked
        from leastwise.report.worked import bounds, steps

        solution: Step = partial(worked.solution, fit=self.fit)
        ridge = self.parts.solution
        if ridge.penalty.bounds and ridge.is_held:
            penalties = self.fit.alpha * self.parts.penalty_diagonal()
            solution = partial(bounds.solution, bounds=ridge.penalty.bounds, penalties=penalties)
        return [
            steps.matrices,
            steps.normal_equations,
            partial(worked.penalty, fit=self.fit),
            solution,
            partial(worked.shrinkage, fit=self.fit),
            steps.residuals,
        ]


def bias_variance_table(decomposition: Decomposition, population: Population) -> BiasVariance:
    """The bias-variance decomposition as a table, with notes on the best alpha and the assumptions."""
    assumptions = (
        "This assumes that the linear model is true, with independent errors of equal variance, "
        "and predicts at the training rows."
    )
    estimated = []
    if population.coef is None:
        estimated.append("the true coefficients")
    if population.sigma2 is None:
        estimated.append("the noise")
    if estimated:
        assumptions += f" Estimated from least squares: {' and '.join(estimated)}."
    best = f"Expected error is least at alpha = {number(decomposition.best_alpha)}."
    return BiasVariance(decomposition.columns, [best, assumptions], decomposition.best_alpha)


@dataclass(frozen=True, eq=False)
class IterativeRidgeDescription(RidgeDescription):
    """The description of iterative ridge, which has no effective df, GCV or least squares to compare with."""

    @property
    def error_method(self) -> str:
        return super().error_method if self.fit.is_held_out else "not measured"

    @property
    def verdict(self) -> str:
        ridge = self.parts.solution
        assert isinstance(ridge, IterativeRidge)
        sentence = (
            "This fit is iterative, so it has no effective df, no GCV and no verdict against least squares. "
            f"{ridge.direct_advice}"
        )
        return self._with_warning_of_neighbours(sentence)

    def figures(self) -> dict[str, float]:
        return {name: value for name, value in super().figures().items() if name not in ("effective df", "GCV")}

    def _how_measured(self) -> str:
        if self.fit.is_held_out:
            return super()._how_measured()
        return how_to_measure("the error")

    @property
    def _has_penalised_slopes(self) -> bool:
        path = self.parts.solution.coefficient_path()
        is_penalised = self.parts.penalty_diagonal()[path.columns] > 0
        return bool(np.any(path.coef[:, SLOPES][:, is_penalised[SLOPES]]))

    def _grid_notes(self) -> Iterator[str]:
        yield from super()._grid_notes()
        curve = self._selection.search_curve
        if curve is None:
            return
        yield from about_unconverged("iteration", curve.alphas[np.isnan(curve.mse)])
        is_best_lowest = self._selection.is_default_grid and len(curve.mse) > 1 and curve.mse.argmin() == 0
        if is_best_lowest and not math.isclose(curve.mse[0], curve.mse[1], rel_tol=_STILL_FALLING):
            yield "The error was still falling at the least alpha that the iterative search could reach."
