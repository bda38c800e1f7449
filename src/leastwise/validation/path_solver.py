"""What a penalised method must give to be cross-validated and tuned: a Gram to coefficients along a grid."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.estimation.blocks import OverBlocks
from leastwise.estimation.estimate import Estimate
from leastwise.passes.grams import Grams
from leastwise.validation.losses import Candidates, Losses


class SolvedPath(ABC):
    """A method's solutions on one training Gram, at any alpha. Alpha 0 is least squares.

    `error` is the Gram's relative error as it bears on them. A large one sends for an exact Gram.
    """

    error: float

    @property
    @abstractmethod
    def coordinates(self) -> Coordinates:
        """Those of `slopes`."""

    @property
    @abstractmethod
    def rank(self) -> int:
        """The coefficients that least squares estimates from this Gram."""

    @abstractmethod
    def default_grid(self, n: int) -> Floats:
        """The alphas worth trying on these n observations, in ascending order."""

    def longer_grid(self, alphas: Floats) -> Floats | None:
        """As for a `Validator`."""
        return None

    @abstractmethod
    def slopes(self, alphas: Floats) -> Floats:
        """(alphas, m - 1): the slopes of [1 X]."""

    def refined_slopes(self, alphas: Floats) -> DD:
        """The same with more digits, if the method can give them. They are asked for where residuals cancel."""
        return DD.of(self.slopes(alphas))


P = TypeVar("P", bound=SolvedPath)


class PathSolver(ABC, Generic[P]):
    """K folds need only `path`. Leave-one-out and GCV need a closed form, which not every method has."""

    @abstractmethod
    def path(self, gram: Gram, epsilons: Floats) -> P:
        """All that the method learns, scales included, must come from `gram`, so that no held-out row leaks in."""

    def quick_path(self, gram: Gram, epsilons: Floats) -> SolvedPath:
        """The same for K folds and the grid, which ask only for slopes, in case a method can find those for less."""
        return self.path(gram, epsilons)

    @abstractmethod
    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        """The fit to report, for a positive alpha, and its relative error. `over` can read the rows again."""

    def fit_near(self, grams: Grams, alpha: float, over: OverBlocks | None, ols: Estimate) -> tuple[Estimate, float]:
        """The same, where least squares was refined from the rows. A method may spare itself that pass."""
        return self.fit_at(grams, alpha, over)

    def leave_one_out(self, path: P, over: OverBlocks, candidates: Candidates) -> Losses:
        raise LeastwiseError("This method has no formula for leave-one-out. Give a number of folds.")

    def gcv(self, path: P, grams: Grams, candidates: Candidates) -> Losses:
        raise LeastwiseError("This method has no formula for GCV. Give a number of folds.")
