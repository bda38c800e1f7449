"""The result of principal components regression."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES
from leastwise.core.gram import Gram
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.estimation.estimate import user_units
from leastwise.model.fit import Fit
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan
from leastwise.penalised.pcr.solver import ComponentPath, PCRSolver, alphas_of, components_of
from leastwise.penalised.result import ShrinkageFit
from leastwise.penalised.solution import CoefficientPath, PenalisedParts, PenalisedSolution
from leastwise.render.table import Table
from leastwise.validation import reading
from leastwise.validation.row_splits import RowSplits

if TYPE_CHECKING:
    from leastwise.penalised.pcr.description import PCRDescription

_ROWS_PER_COLUMN = 5  # from which 95% intervals by the residuals hold over 94%


@dataclass(frozen=True, eq=False, kw_only=True)
class PCRSolution(PenalisedSolution):
    """A fit on some principal components. It keeps the Gram, from which the others are found when they are read."""

    gram: Gram

    @cached_property
    def path(self) -> ComponentPath:
        return PCRSolver(self.penalty).path(self.gram, self.estimate.epsilons)

    @property
    def alphas(self) -> Floats:
        """Those of every number of components, from 0."""
        return alphas_of(np.arange(len(self.path.signal) + 1))

    def coefficient_path(self) -> CoefficientPath:
        coef = user_units(self.path.slopes(self.alphas), self.path.coordinates)
        return CoefficientPath(self.alphas, np.arange(coef.shape[1]), coef)

    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        return rows.map(lambda piece: (piece, self.estimate.whitened_lengths(piece.block)))

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        return reading.held_out_residuals(
            PCRSolver(self.penalty), self.selection.alpha, rows, plan, splits, self.estimate.epsilons
        )

    @property
    def noise(self) -> float:
        """The residual mean square, or the held-out error if that is larger.

        New rows lie further from the span of the components than the rows that gave them. Only where the rows far
        outnumber the columns is that too slight to need measuring.
        """
        estimate = self.estimate
        if not self.selection.is_held_out and estimate.n >= _ROWS_PER_COLUMN * (len(estimate.coef) - 1):
            return estimate.variance
        return max(estimate.variance, self._held_out_noise)

    def mean_variance(self, block: Block) -> Floats:
        return self.estimate.variance * self.estimate.whitened_lengths(block)

    @property
    def interval_df(self) -> float:
        return self.estimate.df_resid


@dataclass(frozen=True, eq=False, kw_only=True)
class PCRParts(PenalisedParts):
    """The parts of a `PCRFit`."""

    solution: PCRSolution

    BIASED_BY = "Leaving components out"

    @property
    def columns_in_basis(self) -> Bools:
        """Only the ones, since the components mix all the others."""
        return np.asarray((np.arange(len(self.estimate.coef)) == ONES) & self.has_intercept)

    def sizes(self) -> dict[str, Floats | Ints]:
        return {"components": components_of(self.solution.alphas)}

    def residual_inflation(self) -> float:
        variance = self.estimate.variance
        return math.sqrt(self.solution.noise / variance) if variance > 0 else 1.0


@dataclass(frozen=True, eq=False, repr=False)
class PCRFit(ShrinkageFit):
    """What `leastwise.pcr` returns. Its coefficients are those of the columns themselves, and have no p-values."""

    _parts: PCRParts

    _EXPORTED = ("components", "standardize", "cv", "mse", "error_method", "ols_coef", "ols_mse", "verdict")
    _HINTS: ClassVar[dict[str, str]] = Fit._HINTS | dict.fromkeys(("ncomp", "n_components", "alpha"), "components")

    def describe(self) -> PCRDescription:
        """What the printout, the report and the other views need to know of the method."""
        from leastwise.penalised.pcr.description import PCRDescription

        return PCRDescription(self)

    @property
    def components(self) -> int:
        """The number of principal components that the fit is on."""
        return int(components_of(self._parts.alpha))

    @property
    def standardize(self) -> bool:
        """Whether the components are of columns scaled to unit variance."""
        return bool(self._parts.solution.penalty.standardize)

    @cached_property
    def cv(self) -> Table | None:
        """A Table of `components`, `mse` (pooled over all held-out rows) and its `se`. None if they were given."""
        parts = self._parts
        curve = parts.solution.selection.search_curve
        if curve is None:
            return None
        errors = {"mse": parts.in_y_units(curve.mse), "se": parts.in_y_units(curve.se)}
        return Table({"components": components_of(curve.alphas)} | errors)

    @cached_property
    def explained(self) -> Table:
        """A Table of each number of `components`, the share of the columns' `variance` that they hold, and `r2`."""
        path = self._parts.solution.path
        variances = np.cumsum(np.append(0.0, np.square(path.singular_values)))
        shares = {
            "variance": variances / (variances[-1] or np.nan),
            "r2": 1 - path.rss / self._parts.estimate.tss_or_nan,
        }
        return Table(self._parts.sizes() | shares)

    @cached_property
    def path(self) -> Table:
        """A Table of each number of `components`, and each term's coefficient. A term of that name is in backticks."""
        coef = self._parts.path().coef
        names = [f"`{name}`" if name == "components" else name for name in self.terms]
        return Table(self._parts.sizes() | dict(zip(names, coef.T, strict=True)))

    def table(self) -> Table:
        """The coefficients beside those of least squares."""
        if self.ols_coef is None:
            return super().table()
        return Table({"term": self.terms, "coef": self.coef, "ols_coef": self.ols_coef})
