"""The elastic net as a path solver."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import ONES
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Estimate, OverBlocks
from leastwise.passes.grams import Grams
from leastwise.penalised.lasso.elastic_net import Net
from leastwise.penalised.lasso.exact_solution import optimum
from leastwise.penalised.lasso.path import LassoPath, path, with_rates
from leastwise.penalised.penalty import Penalty
from leastwise.penalised.problem import estimate_of
from leastwise.threads import one_blas_thread
from leastwise.validation.from_grams import PathSolver
from leastwise.validation.schemes import Candidates, Losses


@dataclass(frozen=True)
class LassoSolver(PathSolver[LassoPath]):
    """Minimises the objective in `elastic_net` (Tibshirani, 1996; Zou and Hastie, 2005)."""

    penalty: Penalty
    net: Net

    def path(self, gram: Gram, epsilons: Floats) -> LassoPath:
        with one_blas_thread():
            return path(gram, epsilons, self.penalty, self.net)

    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        problem, rates = with_rates(grams.total, grams.epsilons, self.penalty, self.net)
        with one_blas_thread():
            best = optimum(problem, rates, alpha)
        estimate, rss_error = estimate_of(
            best.factor, best.l2, grams.total, grams.epsilons, self.penalty, grams.n, over
        )
        # A column without a pivot is aliased only if it is free. The penalty has set any other to zero.
        coef = np.where((rates.full_l1 > 0) & ~best.factor.kept, 0.0, estimate.coef)
        return replace(estimate, coef=coef), max(best.error, rss_error)

    def gcv(self, path: LassoPath, grams: Grams, candidates: Candidates) -> Losses:
        """Generalised cross-validation, on the degrees of freedom of Zou, Hastie and Tibshirani (2007)."""
        alphas = candidates.alphas
        slopes = path.slopes(alphas)
        after_free = path.reduced
        df = np.full(len(alphas), float(path.rank))
        for k in np.flatnonzero(alphas):
            df[k] = len(after_free.free) + after_free.quadratic.df(alphas[k], slopes[k, after_free.penalised])
        df_resid = np.where(df < grams.n, grams.n - df, np.nan)
        weight = grams.total.products.hi[ONES, ONES]
        mse = fit_statistics.gcv(path.residual_squares(slopes), df_resid, n=grams.n, weight=weight)
        return Losses(units=0, mse=mse, se=mse * np.sqrt(2 / df_resid), gap_se=np.full(len(alphas), np.nan))
