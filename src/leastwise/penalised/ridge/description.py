"""How ridge describes itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from leastwise.access import parts_of
from leastwise.model.description import Plot
from leastwise.penalised.description import PenalisedDescription
from leastwise.penalised.ridge.bias_variance import Decomposition, Population
from leastwise.penalised.ridge.result import BiasVariance, RidgeFit
from leastwise.penalised.ridge.statistics import RidgeParts
from leastwise.penalised.width import SHORT_SIDE
from leastwise.render.formats import number

if TYPE_CHECKING:
    from leastwise.report.worked.sheet import Step


@dataclass(frozen=True, eq=False)
class RidgeDescription(PenalisedDescription):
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

    def _own_keywords(self) -> dict[str, Any]:
        if self.parts.estimate.is_iterated or self.parts.layout.width > SHORT_SIDE:
            return {"solver": self.fit.solver}
        return {}

    def _size_figures(self) -> dict[str, float]:
        return {"effective df": self.fit.df}

    def slope_caveats(self) -> Iterator[str]:
        if self.parts.is_penalised:
            yield "These slopes are biased by the penalty, which also decides how related terms share an effect."

    def slope_plots(self) -> Iterator[Plot]:
        from leastwise.report.plots import coefficients as plots

        fit = self.fit
        yield from super().slope_plots()
        caption = "A larger penalty shrinks the slopes as a whole, though one may grow."
        yield Plot(caption, partial(plots.ridge_path, fit))
        if fit.ols_coef is not None:
            caption = "The penalty trades variance for bias. This takes the linear model to be true."
            yield Plot(caption, partial(plots.bias_variance, fit))

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.penalised.ridge import worked
        from leastwise.report.worked import steps

        return [
            steps.matrices,
            steps.normal_equations,
            partial(worked.penalty, fit=self.fit),
            partial(worked.solution, fit=self.fit),
            partial(worked.shrinkage, fit=self.fit),
            steps.residuals,
        ]


def bias_variance_table(decomposition: Decomposition, population: Population) -> BiasVariance:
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
