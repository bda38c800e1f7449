"""A ridge fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from leastwise.core.jit import Floats
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.ridge.bias_variance import Population, decomposed
from leastwise.penalised.ridge.statistics import RidgeParts
from leastwise.render.table import Table
from leastwise.validation.search import checked_grid

if TYPE_CHECKING:
    from leastwise.penalised.ridge.description import RidgeDescription


class BiasVariance(Table):
    """A Table of `alpha`, `df`, `bias2`, `variance`, `noise` and `total`, with the `best_alpha` for the total."""

    def __init__(self, columns: dict[str, Floats], notes: list[str], best_alpha: float) -> None:
        super().__init__(columns, notes)
        self.best_alpha = best_alpha


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(PenalisedFit):
    """What `leastwise.ridge` returns. Its coefficients are biased on purpose, so it has no p-values."""

    _parts: RidgeParts

    _EXPORTED = (*PenalisedFit._EXPORTED, "solver")
    _HINTS: ClassVar[dict[str, str]] = PenalisedFit._HINTS | dict.fromkeys(
        ("se", "t", "p", "confint"), "lw.ols: ridge is biased on purpose, so these would mislead"
    )

    def describe(self) -> RidgeDescription:
        """What the printout, the report and the other views need to know of ridge."""
        from leastwise.penalised.ridge.description import RidgeDescription
        from leastwise.penalised.ridge.iterative.description import IterativeRidgeDescription

        return IterativeRidgeDescription(self) if self._parts.estimate.is_iterated else RidgeDescription(self)

    @property
    def solver(self) -> str:
        """How it was fitted: "direct", or "iterative", which finds no `df`, GCV or least squares."""
        return "iterative" if self._parts.estimate.is_iterated else "direct"

    def bias_variance(
        self, coef: Any = None, sigma2: float | None = None, *, alphas: Any = None, data: Any = None, y: Any = None
    ) -> BiasVariance:
        """Expected squared error along the path, split into squared bias, variance and noise.

        It is for new responses at the training rows, if the linear model is true and the errors independent
        with variance sigma2 / weight. The true `coef` (in the order of `terms`) and `sigma2` are estimated
        from least squares unless given. With no more rows than columns both must be given, and from 100
        columns the training `data` (and `y`) too.
        """
        from leastwise.penalised.ridge.description import bias_variance_table

        population = Population(coef=coef, sigma2=sigma2, data=data, y=y)
        grid = self._parts.solution.alphas if alphas is None else checked_grid(alphas)
        return bias_variance_table(decomposed(self._parts, population, grid), population)
