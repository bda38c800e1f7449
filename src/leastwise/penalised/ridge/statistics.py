"""The statistics of a ridge fit."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.core.jit import Floats, Ints
from leastwise.penalised.ridge.solution import RidgeSolution
from leastwise.penalised.statistics import PenalisedParts


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeParts(PenalisedParts):
    solution: RidgeSolution

    def sizes(self) -> dict[str, Floats | Ints]:
        return {"df": self.solution.df_at(self.solution.alphas)}

    def penalty_diagonal(self) -> Floats:
        """D, over [1 X], where the penalty is alpha b'Db in the user's units."""
        return self.solution.penalty.scales(self.estimate.moments, self.estimate.epsilons) ** 2
