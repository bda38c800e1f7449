"""How ridge describes itself when it was solved by iteration, which finds less than the direct solver."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.core.coordinates import SLOPES
from leastwise.penalised.description import about_unconverged, how_to_measure
from leastwise.penalised.ridge.description import RidgeDescription
from leastwise.penalised.ridge.iterative.solution import IterativeRidge

_STILL_FALLING = 1e-4  # of the error, from one alpha to the next


@dataclass(frozen=True, eq=False)
class IterativeRidgeDescription(RidgeDescription):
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
        is_best_lowest = self._selection.own_grid and len(curve.mse) > 1 and curve.mse.argmin() == 0
        if is_best_lowest and not math.isclose(curve.mse[0], curve.mse[1], rel_tol=_STILL_FALLING):
            yield "The error was still falling at the least alpha that the iterative search could reach."
