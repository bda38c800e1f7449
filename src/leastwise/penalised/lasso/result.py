"""The result of the lasso or the elastic net, whichever route it took, and its statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import PREDICTORS, SLOPES
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import without_dropped
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.solution import CoefficientPath, PenalisedParts, PenalisedSolution
from leastwise.penalised.tuning import is_best_held_dense
from leastwise.validation import reading
from leastwise.validation.row_splits import RowSplits

if TYPE_CHECKING:
    from leastwise.penalised.lasso.description import LassoDescription

NOT_REACHED = -1  # the count of slopes at an alpha where the path did not converge

_MOST_OPTIMISM = 2.0  # in variance. More than this comes from a few outlying rows


@dataclass(frozen=True, eq=False)
class CountedPath(CoefficientPath):
    """A path with the number of non-zero slopes at each alpha, counting the columns whose path is not kept."""

    counts: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoSolution(PenalisedSolution):
    """The lasso's solution. `solve_path` is called only when the path is first read.

    `kkt_gradient` is mean(w x e) / (p s) for each penalised column of [1 X], with e the residuals and p its
    penalty weight: the KKT conditions compare it with alpha. Leverages and intervals are those of the columns kept, as
    if they had been chosen beforehand.
    """

    net: ElasticNetOptions
    solve_path: Callable[[], CountedPath]
    kkt_gradient: Floats

    @cached_property
    def path(self) -> CountedPath:
        return self.solve_path()

    @property
    def alphas(self) -> Floats:
        return self.path.alphas

    def coefficient_path(self) -> CoefficientPath:
        return self.path

    @property
    def scales(self) -> Floats:
        """The penalty's scales s, over [1 X], in the user's units, with the roots of its weights."""
        return self.penalty.scales(self.estimate.moments, self.estimate.epsilons)

    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        """Each row's leverage over its weight. A wide fit has no factor, so one is made from its kept columns."""
        estimate = self.estimate
        if not estimate.is_wide:
            return rows.map(lambda piece: (piece, estimate.whitened_lengths(piece.block)))
        from leastwise.penalised.lasso.rows import RowsInMemory

        columns = np.union1d(
            np.flatnonzero(estimate.coef), self.penalty.free_columns(estimate.moments, estimate.epsilons)
        )
        pieces = rows.pieces()
        ends = np.cumsum([piece.block.n for piece in pieces])
        if not ends.any():
            return iter(())
        if len(columns) > guards.MAX_COLUMNS or ends.max() * len(columns) > guards.MAX_DENSIFIED_CELLS:
            raise LeastwiseError(
                f"Leverages take a dense array of the {len(columns):,} columns that the fit kept, and the limits are "
                f"{guards.MAX_COLUMNS:,} columns and {guards.MAX_DENSIFIED_CELLS:,} cells. Refit with a larger alpha."
            )
        data = RowsInMemory.sparse([piece.block for piece in pieces], estimate.epsilons, self.penalty)
        scales = (self.scales * data.coordinates.scale[PREDICTORS])[columns]
        penalties = self.selection.alpha * (1 - self.net.l1_ratio) * data.weights.sum()
        stacked = np.vstack(
            [data.columns(columns) * np.sqrt(data.weights)[:, None], np.diag(np.sqrt(penalties) * scales)]
        )
        leverage = _hat_diagonal(stacked)[: len(data.weights)]
        return zip(pieces, np.split(leverage / data.weights, ends), strict=False)

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        from leastwise.penalised.lasso import in_memory
        from leastwise.penalised.lasso.fitting import LassoSolver

        alpha = self.selection.alpha
        if not self.estimate.is_wide:
            return reading.held_out_residuals(
                LassoSolver(self.penalty, self.net), alpha, rows, plan, splits, self.estimate.epsilons
            )
        falling = np.unique(self.alphas[self.alphas >= alpha])[::-1]
        is_dense = is_best_held_dense(rows.source, rows.layout, splits.rows)
        return in_memory.held_out_residuals(
            rows.blocks(), self.estimate.epsilons, self.penalty, self.net, falling, splits, is_dense=is_dense
        )

    @property
    def noise(self) -> float:
        """The residual mean square; for a wide fit, whose residuals say little, the held-out error."""
        return self._held_out_noise if self.estimate.is_wide else self.estimate.variance

    def mean_variance(self, block: Block) -> Floats:
        """The variance of each row's fitted mean; 0 for a wide fit, whose held-out error includes it on average."""
        if self.estimate.is_wide:
            return np.zeros(block.n)
        return self.noise * self.estimate.whitened_lengths(block)

    @property
    def interval_df(self) -> float:
        return self.estimate.n - 1 if self.estimate.is_wide else self.estimate.df_resid


def _hat_diagonal(columns: Floats) -> Floats:
    """The diagonal of the hat matrix of these columns, which may be dependent."""
    from scipy.linalg import orth

    if not columns.size:
        return np.zeros(len(columns))
    squares: Floats = np.square(orth(columns / np.linalg.norm(columns, axis=0))).sum(axis=1)
    return squares


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoParts(PenalisedParts):
    """The parts of a `LassoFit`."""

    solution: LassoSolution

    def sizes(self) -> dict[str, Floats | Ints]:
        counts = self.solution.path.counts
        return {"kept": np.where(counts == NOT_REACHED, np.nan, counts) if NOT_REACHED in counts else counts}

    @cached_property
    def for_new_rows(self) -> LassoParts:
        if not self.alpha:
            return self
        estimate = self.estimate
        is_dropped = estimate.coef == 0
        if estimate.ldl:  # an unpenalised slope that happens to be zero still widens an interval
            is_dropped &= ~estimate.ldl.kept
        layout = without_dropped(self.layout, is_dropped, estimate.coordinates, estimate.moments)
        return replace(self, layout=layout)

    def residual_inflation(self) -> float:
        """sqrt(held-out error / GCV), within limits: the cost of choosing the columns, which leverages ignore."""
        if self.estimate.is_wide:
            return super().residual_inflation()
        gcv = float(self.in_y_units(self.solution.gcv))
        return math.sqrt(min(max(self.mse / gcv, 1.0), _MOST_OPTIMISM)) if gcv > 0 else 1.0

    @property
    def kept_columns(self) -> Ints:
        """The columns of X whose coefficient is not zero."""
        return np.flatnonzero(np.nan_to_num(self.estimate.coef[SLOPES])) + SLOPES.start


@dataclass(frozen=True, eq=False, repr=False)
class LassoFit(PenalisedFit):
    """What `leastwise.lasso` returns. Its terms were chosen and shrunk by the data, so it has no p-values."""

    _parts: LassoParts

    _EXPORTED = ("kept", "l1_ratio", "positive", *PenalisedFit._EXPORTED)
    _HINTS: ClassVar[dict[str, str]] = PenalisedFit._HINTS | dict.fromkeys(
        ("se", "t", "p", "confint"), "lw.ols on other rows: these chose the lasso's terms, so they cannot test them"
    )

    def describe(self) -> LassoDescription:
        """What the printout, the report and the other views need to know of the lasso."""
        from leastwise.penalised.lasso.description import ElasticNetDescription, LassoDescription

        return LassoDescription(self) if self.l1_ratio == 1 else ElasticNetDescription(self)

    @property
    def l1_ratio(self) -> float:
        """The share of the penalty that is on absolute values: 1 for the lasso, and less for the elastic net."""
        return self._parts.solution.net.l1_ratio

    @property
    def positive(self) -> bool:
        """Whether the penalised coefficients were held at zero or above."""
        return self._parts.solution.net.positive

    @property
    def kept(self) -> list[str]:
        """The terms whose coefficient is not zero, apart from the intercept."""
        names = self._parts.layout.names
        return [names[column] for column in self._parts.kept_columns]
