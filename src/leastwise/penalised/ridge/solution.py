"""What a ridge fit keeps, and the statistics that follow from it, whichever solver made it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import scaled_slopes
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan
from leastwise.penalised.ridge import leave_one_out, wide
from leastwise.penalised.ridge.primal import RidgeSolver
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.ridge.svd_path import RidgePath, svd_path
from leastwise.penalised.solution import CoefficientPath, PenalisedParts, PenalisedSolution
from leastwise.validation import reading
from leastwise.validation.row_splits import RowSplits, imputed_by_fold

FEW_DF = 1e-2  # residual degrees of freedom under which n - df has lost digits


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeSolution(PenalisedSolution):
    """A ridge estimate, with the statistics that follow from the spectrum of its design."""

    keeps_design: ClassVar[bool]  # whether it knows enough of X to do without the training rows

    @property
    @abstractmethod
    def spectrum(self) -> Spectrum: ...

    @abstractmethod
    def true_signal(self, coef: Floats, rows: CodedDataset | None) -> tuple[Spectrum, Floats]:
        """A spectrum, and the components U'[1 X] coef along its U. It needs the rows unless it `keeps_design`."""

    def left_out_residuals(self, rows: CodedDataset) -> Floats:
        """The leave-one-out residual of each usable row, in the user's units."""
        return leave_one_out.residuals(rows, self.estimate.epsilons, self.penalty, self.selection.alpha)

    def df_at(self, alphas: Floats) -> Floats:
        """The effective degrees of freedom at each alpha: the unpenalised slopes, plus sum(s^2 / (s^2 + alpha))."""
        return np.asarray(
            self.spectrum.filter_factors(alphas).sum(axis=0) + (self.spectrum.free_count - self._free_intercepts)
        )

    @property
    def gcv(self) -> float:
        estimate = self.estimate
        alpha = self.selection.alpha
        if estimate.df_resid > FEW_DF or not alpha:
            return estimate.gcv
        return float(self.spectrum.gcv(estimate.n, estimate.scaled_weight, np.array([alpha]))[0])

    @property
    def interval_df(self) -> float:
        """The degrees of freedom of `noise`: Satterthwaite's, or those of least squares at alpha 0."""
        alpha = self.selection.alpha
        if not alpha:
            return self.estimate.df_resid
        return float(self.spectrum.error_df(self.estimate.n, np.array([alpha]))[0])


@dataclass(frozen=True, eq=False, kw_only=True)
class TallRidge(RidgeSolution):
    """Ridge solved from a Gram, which it keeps. The path is computed when it is first asked for."""

    gram: Gram

    keeps_design = True

    @property
    def spectrum(self) -> Spectrum:
        return self._path.spectrum

    @property
    def alphas(self) -> Floats:
        curve = self.selection.search_curve
        return curve.alphas if curve else self._path.default_grid(self.estimate.n)

    def coefficient_path(self) -> CoefficientPath:
        alphas = self.alphas
        return CoefficientPath(alphas, np.arange(len(self.estimate.coef)), self._path.exact_coefficients(alphas))

    def true_signal(self, coef: Floats, rows: CodedDataset | None) -> tuple[Spectrum, Floats]:
        return self.spectrum, self._path.signal_of(scaled_slopes(coef, self._path.coordinates))

    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        return rows.map(lambda piece: (piece, self.estimate.whitened_lengths(piece.block)))

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        return reading.held_out_residuals(
            RidgeSolver(self.penalty), self.selection.alpha, rows, plan, splits, self.estimate.epsilons
        )

    @property
    def noise(self) -> float:
        """The residual mean square on effective degrees of freedom, which takes in the bias as well."""
        return self.estimate.variance

    def mean_variance(self, block: Block) -> Floats:
        return self.noise * self.estimate.whitened_lengths(block)

    @cached_property
    def _path(self) -> RidgePath:
        return svd_path(self.gram, self.estimate.epsilons, self.penalty)


@dataclass(frozen=True, eq=False, kw_only=True)
class WideRidge(RidgeSolution):
    """Ridge solved from the rows. It keeps only their spectrum, and the path of the columns that matter most."""

    kept_spectrum: Spectrum
    kept_path: CoefficientPath
    loo_mse: float

    keeps_design = False

    @property
    def spectrum(self) -> Spectrum:
        return self.kept_spectrum

    @property
    def alphas(self) -> Floats:
        return self.kept_path.alphas

    def coefficient_path(self) -> CoefficientPath:
        return self.kept_path

    def true_signal(self, coef: Floats, rows: CodedDataset | None) -> tuple[Spectrum, Floats]:
        assert rows
        whole, _ = wide.read_rows(rows, self.estimate.epsilons, self.penalty)
        return whole.spectrum, whole.signal_of(scaled_slopes(coef, whole.training.matrix.coordinates))

    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        whole, pieces = wide.read_rows(rows, self.estimate.epsilons, self.penalty)
        leverage = 1 - whole.left_out(np.array([self.selection.alpha])).one_less_leverage[:, 0]
        ends = np.cumsum([piece.block.n for piece in pieces])
        return zip(pieces, np.split(leverage / whole.training.matrix.weights, ends), strict=False)

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        whole, pieces = wide.read_rows(rows, self.estimate.epsilons, self.penalty)
        imputed = imputed_by_fold(rows.layout, pieces)
        alphas = np.array([self.selection.alpha])
        y_scale = whole.training.matrix.coordinates.scale[RESPONSE]
        masks = map(splits.masks, range(splits.count))
        return [
            wide.trained_in_fold(train, whole, imputed).held_out_residuals(alphas, test)[:, 0] / y_scale
            for train, test in masks
        ]

    def left_out_residuals(self, rows: CodedDataset) -> Floats:
        whole, _ = wide.read_rows(rows, self.estimate.epsilons, self.penalty)
        residuals = wide.left_out_residuals(whole, np.array([self.selection.alpha]))[:, 0]
        return np.asarray(residuals / whole.training.matrix.coordinates.scale[RESPONSE])

    @property
    def noise(self) -> float:
        """The leave-one-out error, since the residuals of a fit that can pass through every row say little."""
        return self.loo_mse * self.estimate.scaled_weight / self.estimate.n

    def mean_variance(self, block: Block) -> Floats:
        """Zero for each row, since the leave-one-out error already includes it, on average."""
        return np.zeros(block.n)


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeParts(PenalisedParts):
    """The parts of a ridge fit."""

    solution: RidgeSolution

    def sizes(self) -> dict[str, Floats | Ints]:
        return {"df": self.solution.df_at(self.solution.alphas)}

    def penalty_diagonal(self) -> Floats:
        """The diagonal of D, over [1 X], where the penalty is alpha b'Db in the user's units."""
        return self.solution.penalty.scales(self.estimate.moments, self.estimate.epsilons) ** 2
