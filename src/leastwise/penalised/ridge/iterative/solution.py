"""What an iterative fit keeps and can answer."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Floats
from leastwise.core.products import gram_of
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import FoldPlan, Split
from leastwise.penalised.ridge import tall
from leastwise.penalised.ridge.iterative import refinement
from leastwise.penalised.ridge.iterative.equations import Equations
from leastwise.penalised.ridge.iterative.limits import direct_advice, not_converged
from leastwise.penalised.ridge.solution import RidgeSolution, TallRidge
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.solution import CoefficientPath
from leastwise.penalised.sparse.design import gather
from leastwise.threads import one_blas_thread, ordered_map
from leastwise.validation.row_splits import RowSplits


@dataclass(frozen=True, eq=False, kw_only=True)
class IterativeRidge(RidgeSolution):
    """It has the path of the columns that matter most, but no spectrum, so its degrees of freedom are NaN.

    `row_count` is the number of rows that were fitted.
    """

    kept_path: CoefficientPath
    row_count: int

    keeps_design = False

    @property
    def direct_advice(self) -> str:
        return direct_advice(self.row_count, self._width)

    @property
    def spectrum(self) -> Spectrum:
        raise self._lacks("the singular values")

    @property
    def alphas(self) -> Floats:
        return self.kept_path.alphas

    def coefficient_path(self) -> CoefficientPath:
        return self.kept_path

    def true_signal(self, coef: Floats, rows: CodedDataset | None) -> tuple[Spectrum, Floats]:
        raise self._lacks("the singular values")

    def whitened_squares(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        """By the direct solver, now that the rows are at hand again."""
        if self._width > guards.MAX_COLUMNS:
            raise self._lacks("the leverages")
        gram = rows.reduce(lambda piece: gram_of(piece.block, exact=True) if piece.block.n else None)
        if gram is None:
            return iter(())
        own = self.estimate
        estimate, _ = tall.fit_at(gram, own.epsilons, self.penalty, self.selection.alpha, own.n, None)
        direct = TallRidge(penalty=self.penalty, selection=self.selection, estimate=estimate, gram=gram)
        return direct.whitened_squares(rows)

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        alpha = self.selection.alpha
        design = gather(rows.blocks(), may_shift=self.penalty.centred)

        def of_split(split: Split) -> Floats:
            training = Equations.of(design.rows(split.train), self.penalty, self.estimate.epsilons)
            refined = refinement.solve(training, alpha)
            if refined is None:
                raise not_converged(alpha, design)
            return np.asarray(design.times(refined.mix.hi)[split.test] / design.coordinates.scale[RESPONSE])

        with one_blas_thread():
            return list(ordered_map(of_split, iter(splits)))

    @property
    def noise(self) -> float:
        return self._held_out_noise

    def mean_variance(self, block: Block) -> Floats:
        """Held-out error already includes it, on average."""
        return np.zeros(block.n)

    @property
    def interval_df(self) -> float:
        return self.estimate.n - 1

    def df_at(self, alphas: Floats) -> Floats:
        return np.full(len(alphas), np.nan)

    @property
    def gcv(self) -> float:
        return math.nan

    @property
    def _width(self) -> int:
        return len(self.estimate.coef) - 1

    def _lacks(self, what: str) -> LeastwiseError:
        return LeastwiseError(f"This needs {what}, which the iterative solver does not find. {self.direct_advice}")
