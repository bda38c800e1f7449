"""Ridge as a path solver."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.core.coordinates import ONES
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import Estimate, OverBlocks
from leastwise.passes.first_pass import is_small
from leastwise.passes.grams import Grams
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.ridge import leave_one_out, tall
from leastwise.penalised.ridge.leave_one_out import gcv_losses
from leastwise.penalised.ridge.path import RidgePath, path
from leastwise.penalised.ridge.spectral import eigen_path
from leastwise.validation.from_grams import PathSolver, SolvedPath
from leastwise.validation.schemes import Candidates, Losses


@dataclass(frozen=True)
class RidgeSolver(PathSolver[RidgePath]):
    """Minimises sum(w * residual^2) + alpha * sum((s * b)^2), with s from the `penalty` (Hoerl and Kennard, 1970)."""

    penalty: Penalty

    def path(self, gram: Gram, epsilons: Floats) -> RidgePath:
        return path(gram, epsilons, self.penalty)

    def quick_path(self, gram: Gram, epsilons: Floats) -> SolvedPath:
        """Small data keeps all its digits, which costs it next to nothing."""
        if gram.is_exact and is_small(gram.n, len(epsilons)):
            return self.path(gram, epsilons)
        return eigen_path(gram, epsilons, self.penalty) or self.path(gram, epsilons)

    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        return tall.fit_at(grams.total, grams.epsilons, self.penalty, alpha, grams.n, over)

    def fit_near(self, grams: Grams, alpha: float, over: OverBlocks | None, ols: Estimate) -> tuple[Estimate, float]:
        return tall.fit_at(grams.total, grams.epsilons, self.penalty, alpha, grams.n, over, refined_ols=ols)

    def leave_one_out(self, path: RidgePath, over: OverBlocks, candidates: Candidates) -> Losses:
        return leave_one_out.losses(path, over, candidates)

    def gcv(self, path: RidgePath, grams: Grams, candidates: Candidates) -> Losses:
        return gcv_losses(path.spectrum, candidates, grams.n, float(grams.total.products.hi[ONES, ONES]))
