"""What any penalised fit keeps, and the statistics that follow from it, whichever method and solver made it."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, in_syntax, option
from leastwise.estimation.bounds import without_inference
from leastwise.estimation.estimate import Estimate
from leastwise.model.covariance import StdErrors
from leastwise.model.influence import PieceInfluence
from leastwise.model.parts import FitParts
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.validation.row_splits import RowSplits
from leastwise.validation.schemes import Scheme
from leastwise.validation.search import Selection

PATH_TERMS = 1_000  # a fit without a Gram keeps the path of this many terms

UNUSED = -1  # the fold of a row that was not fitted


@dataclass(frozen=True, eq=False)
class CoefficientPath:
    """The regularisation path: `coef` is (alphas, columns), in the user's units. The first column is the ones."""

    alphas: Floats
    columns: Ints
    coef: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedSolution(ABC):
    """A penalised estimate, with its penalty and how alpha was chosen.

    `ols_coef` and `ols_gcv` are of least squares, if it is unique. Variances are for y as the estimate scales it.
    """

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
        """The coefficients at each of `alphas`."""

    @abstractmethod
    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        """Each training row's leverage per unit weight, x (X'WX + penalty)^-1 x', piece by piece."""

    @abstractmethod
    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        """For each split, the held-out residuals of a fit on its training rows, in the user's units."""

    @property
    @abstractmethod
    def noise(self) -> float:
        """The variance of a new response of weight 1 about its prediction, less `mean_variance`."""

    @abstractmethod
    def mean_variance(self, block: Block) -> Floats:
        """For each row, the variance that the uncertainty of the coefficients adds to `noise`."""

    @property
    def is_held(self) -> bool:
        """Whether any coefficient is at a bound."""
        return self.penalty.bounds is not None and bool(self.penalty.bounds.are_active(self.estimate.coef).any())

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
        """`noise` from the held-out error, for a fit that cannot tell how far its residuals understate new ones."""
        measured = self.selection.mse
        if measured is None or not self.selection.is_held_out:
            raise LeastwiseError(
                "With so many columns, intervals rest on the held-out error, which was not measured. "
                f"Refit with {option('cv', 10)}."
            )
        return measured * self.estimate.scaled_weight / self.estimate.n

    @property
    def _free_intercepts(self) -> int:
        return 1 if self.penalty.centred else 0


SolutionT = TypeVar("SolutionT", bound=PenalisedSolution)


@dataclass(frozen=True, eq=False)
class Fitted(Generic[SolutionT]):
    """A solution with the Grams that it came from, and the estimated relative error of its estimate."""

    grams: Grams
    solution: SolutionT
    error: float


@dataclass(frozen=True)
class _Uncertainty:
    """The variances behind a penalised fit's intervals."""

    solution: PenalisedSolution
    df: float
    noise: float

    def mean_std_errors(self, block: Block) -> StdErrors:
        return StdErrors.of(np.sqrt(self.mean_variances(block)), self.df)

    def mean_variances(self, block: Block) -> Floats:
        return self.solution.mean_variance(block)


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedParts(FitParts):
    """The parts of a penalised fit. Its mean squared errors are in the user's units."""

    solution: PenalisedSolution

    @abstractmethod
    def sizes(self) -> dict[str, Floats | Ints]:
        """By name, how large the model is at each alpha of the path."""

    @property
    def alpha(self) -> float:
        return self.solution.selection.alpha

    @property
    def is_penalised(self) -> bool:
        return self.alpha > 0 or self.solution.is_held

    def uncertainty(self, kind: str) -> _Uncertainty:
        if kind == "confidence" and self.solution.is_held and not self.alpha:
            raise without_inference("confidence interval")
        if kind == "confidence" and self.is_penalised:
            remedy = in_syntax(python='kind="prediction", or lw.ols', command="--interval prediction, or leastwise ols")
            raise LeastwiseError(
                f"{self.BIASED_BY} makes a fit biased, so a confidence interval around it would not cover the truth. "
                f"Use {remedy}."
            )
        return _Uncertainty(self.solution, df=self.solution.interval_df, noise=self.solution.noise)

    def residual_inflation(self) -> float:
        """The factor by which training residuals are scaled up to stand for those of new rows.

        It is 1 unless the estimate is wide. Then there are no leverages, and the held-out error stands in for them.
        """
        estimate = self.estimate
        if not estimate.is_wide:
            return 1.0
        if not estimate.rss:
            raise LeastwiseError("The fit passes through every training row. Give other rows.")
        return math.sqrt(max(self.solution.noise * estimate.n / estimate.rss, 1.0))

    def influence(self, rows: CodedDataset) -> Iterator[PieceInfluence]:
        if not self.estimate.is_wide:
            return super().influence(rows)
        return (
            PieceInfluence.of(self.estimate, piece, squares, weights_are_copies=rows.roles.weights_are_frequencies)
            for piece, squares in self.solution.whitened_squares(rows)
        )

    @property
    def scheme(self) -> Scheme | None:
        curve = self.solution.selection.curve
        return curve.scheme if curve else None

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        return self.solution.held_out_residuals(rows, plan, splits)

    @property
    def mse(self) -> float:
        """The mean squared error at alpha: from the curve if there is one, and otherwise by GCV."""
        measured = self.solution.selection.mse
        return float(self.in_y_units(self.solution.gcv if measured is None else measured))

    @property
    def ols_mse(self) -> float:
        curve = self.solution.selection.curve
        return float(self.in_y_units(curve.ols_mse if curve else self.solution.ols_gcv))

    def in_y_units(self, mean_square: Any) -> Any:
        """Convert a mean square of the scaled y to the user's units."""
        scale = self.estimate.coordinates.scale[RESPONSE]
        with np.errstate(over="ignore"):
            return mean_square / scale / scale

    def path(self) -> CoefficientPath:
        """The coefficient path of the `terms`, so without the ones if there is no intercept."""
        path = self.solution.coefficient_path()
        if self.has_intercept:
            return path
        return CoefficientPath(path.alphas, path.columns[SLOPES], path.coef[:, SLOPES])

    def zeroed_constants(self) -> Ints:
        """The constant columns, which a penalty sets to zero when the intercept is unpenalised."""
        if not (self.alpha and self.solution.penalty.centred):
            return np.zeros(0, np.int64)
        is_zeroed = (self.estimate.moments.sd[X_COLUMNS] == 0) & (np.nan_to_num(self.estimate.coef[SLOPES]) == 0)
        return np.flatnonzero(is_zeroed) + X_COLUMNS.start

    def folds(self, rows: CodedDataset) -> Ints:
        """The fold of each row that was read, or `UNUSED`. The folds must have been random."""
        plan = self.solution.selection.random_folds
        assert plan
        used = np.concatenate(
            [np.zeros(0, np.int64), *rows.map(lambda piece: piece.batch.row_numbers(piece.positions()))]
        )
        length = self.counts.in_the_data
        if len(used) != self.counts.used or used.max() >= length:
            raise LeastwiseError("This is not the data that the model was fitted on. Give the training rows.")
        labels = np.full(length, UNUSED)
        labels[used] = plan.folds_at(0, len(used))
        return labels
