"""What any penalised fit keeps and can answer, whichever method and route it took."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from leastwise.core.block import Block
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, option
from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.penalised.penalty import Penalty
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.search import Selection

PATH_TERMS = 1_000  # a fit without a Gram keeps the path of this many terms


@dataclass(frozen=True, eq=False)
class CoefficientPath:
    """`coef` is (alphas, columns), in the user's units. The first of `columns` is the ones."""

    alphas: Floats
    columns: Ints
    coef: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedSolution(ABC):
    """`ols_coef` and `ols_gcv` are of least squares, if it is unique. Variances are for y as the estimate scales it."""

    penalty: Penalty
    selection: Selection
    estimate: Estimate
    ols_coef: Floats | None = None
    ols_gcv: float = math.nan

    @property
    @abstractmethod
    def alphas(self) -> Floats:
        """The grid that was searched, or else one that the method chooses."""

    @abstractmethod
    def coefficient_path(self) -> CoefficientPath:
        """Along `alphas`."""

    @abstractmethod
    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        """x (X'WX + penalty)^-1 x' for each training row: its leverage over its weight."""

    @abstractmethod
    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        """For each split, what a fit on its training rows leaves of its held-out ones, in the user's units."""

    @property
    @abstractmethod
    def noise(self) -> float:
        """The variance of a new response of weight 1 about its prediction, less `mean_variance`."""

    @abstractmethod
    def mean_variance(self, block: Block) -> Floats:
        """What the uncertainty of the coefficients adds to that, for each row."""

    @property
    def df(self) -> float:
        """The effective degrees of freedom, not counting an unpenalised intercept."""
        return self.estimate.rank - self._free_intercepts

    @property
    @abstractmethod
    def interval_df(self) -> float:
        """The degrees of freedom of `noise`."""

    @property
    def gcv(self) -> float:
        return self.estimate.gcv

    @property
    def _held_out_noise(self) -> float:
        """`noise` for a fit whose residuals do not say how much smaller they are than those of new rows."""
        curve = self.selection.curve
        if curve is None:
            raise LeastwiseError(
                "With so many columns, intervals rest on the held-out error, which was not measured. "
                f"Refit with {option('cv', 10)}."
            )
        return float(curve.mse[curve.chosen(self.selection.rule)] * self.estimate.scaled_weight / self.estimate.n)

    @property
    def _free_intercepts(self) -> int:
        return 1 if self.penalty.centred else 0


SolutionT = TypeVar("SolutionT", bound=PenalisedSolution)


@dataclass(frozen=True, eq=False)
class Fitted(Generic[SolutionT]):
    """`error` is the estimate's relative error, as far as it can be told."""

    grams: Grams
    solution: SolutionT
    error: float
