"""Principal components regression (Massy, 1965) as a path solver.

Let R be the Cholesky factor of the centred Gram of X, with its columns divided by the scales S, and c the whitened
coefficients of y. With the singular value decomposition R S^-1 = U diag(d) V', the slopes on k components are

    b = S^-1 V[:, :k] diag(1 / d[:k]) U[:, :k]' c.

The search knows a path by an alpha that falls as the model grows, and is 0 for least squares. Here it is 1 / (k + 1).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core import solve
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL, Elimination, NormalEquations, read_out, square_root
from leastwise.errors import LeastwiseError, counted, option
from leastwise.estimation.estimate import Estimate, OverBlocks, exact_user_units
from leastwise.passes.grams import Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.tuning import gcv_from_df
from leastwise.sources.columns import EPSILON
from leastwise.threads import one_blas_thread
from leastwise.validation.from_grams import PathSolver, SolvedPath
from leastwise.validation.schemes import Candidates, Losses


def alphas_of(components: Ints | int) -> Floats:
    return np.asarray(1 / (np.asarray(components) + 1.0))


def components_of(alphas: Floats | float) -> Ints:
    """The inverse of `alphas_of`, for positive alphas."""
    return np.asarray(np.rint(1 / np.asarray(alphas)) - 1).astype(np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class ComponentPath(SolvedPath):
    """The principal components of one Gram, in its scaled units.

    Row j of `whitener`, (components, m - 1), combines [1 X] into component j at unit norm, and `signal[j]` is y's
    product with that. `mean` is y's, or 0 without an intercept. `least_rss` is that of all the components.
    """

    problem: NormalEquations
    whitener: Floats
    singular_values: Floats
    signal: Floats
    mean: float
    least_rss: float
    error: float

    @property
    def coordinates(self) -> Coordinates:
        return self.problem.coordinates

    @property
    def intercepts(self) -> int:
        return 0 if self.problem.skip[ONES] else 1

    @property
    def rank(self) -> int:
        return len(self.signal) + self.intercepts

    def default_grid(self, n: int) -> Floats:
        """Every number of components that leaves a residual degree of freedom.

        The fewest come first, and so win the ties that arise where the folds have run out of components.
        """
        return alphas_of(np.arange(min(self.rank, n - 1) - self.intercepts + 1))

    def counts(self, alphas: Floats) -> Ints:
        """The number of components at each alpha, or all that this Gram has."""
        return components_of(np.maximum(alphas, alphas_of(len(self.signal))))

    def slopes(self, alphas: Floats) -> Floats:
        first = np.zeros(self.whitener.shape[1])
        first[ONES] = self.mean
        return np.cumsum(np.vstack([first, self.signal[:, None] * self.whitener]), axis=0)[self.counts(alphas)]

    @property
    def rss(self) -> Floats:
        """The RSS on each number of components, from 0."""
        return np.cumsum(np.append(self.least_rss, np.square(self.signal[::-1])))[::-1]

    def factor(self, count: int, slopes: Floats) -> LDL:
        """The factor whose whitened rows give the leverages of a fit on `count` components.

        Any rotation of the components has the same leverages, and a QL decomposition gives the one that is lower
        triangular. So the pivots are those of the last columns, and say nothing of which columns the fit uses.
        """
        m = len(slopes) + 1
        basis = np.eye(m)
        pivots = np.zeros(m)
        last = slice(m - 1 - count, m - 1)
        if count:
            basis[last, PREDICTORS] = np.flip(np.linalg.qr(self.whitener[:count, ::-1], mode="r"))
        basis[RESPONSE, PREDICTORS] = -slopes
        pivots[ONES] = self.intercepts * self.problem.products.hi[ONES, ONES]
        pivots[last] = 1.0
        pivots[RESPONSE] = self.rss[count]
        return read_out(self.problem, Elimination(DD.of(basis), pivots, np.zeros(m)))


@dataclass(frozen=True)
class PCRSolver(PathSolver[ComponentPath]):
    """The path solver of principal components regression. Of the `penalty`, it heeds the centring and the scaling."""

    penalty: Penalty

    def path(self, gram: Gram, epsilons: Floats) -> ComponentPath:
        has_intercept = self.penalty.intercept
        moments = gram.moments()
        problem = solve.normal_equations(gram, moments, epsilons, intercept=has_intercept, centred=has_intercept)
        root, elimination = square_root(problem)
        rows = np.flatnonzero(elimination.pivots[X_COLUMNS]) + 1
        is_used = moments.varies(epsilons) if has_intercept else np.asarray(root.any(axis=0))
        columns = np.flatnonzero(is_used[X_COLUMNS]) + 1
        factor = root[np.ix_(rows, columns)]
        units = problem.coordinates.scale[columns]
        scales = np.linalg.norm(factor, axis=0) if self.penalty.standardize else units / units.min(initial=np.inf)
        with one_blas_thread():
            left, singular_values, right = np.linalg.svd(factor / scales, full_matrices=False)
        means = root[ONES] / (root[ONES, ONES] or 1.0)
        whitener = np.zeros((len(singular_values), len(root) - 1))
        whitener[:, columns] = right / scales / singular_values[:, None]
        whitener[:, ONES] = -whitener @ means[PREDICTORS]
        return ComponentPath(
            problem=problem,
            whitener=whitener,
            singular_values=singular_values,
            signal=root[rows, RESPONSE] @ left,
            mean=float(means[RESPONSE]),
            least_rss=float(elimination.pivots[RESPONSE]),
            error=solve.variance_error_bound(problem, elimination),
        )

    def fit_at(self, grams: Grams, alpha: float, over: OverBlocks | None) -> tuple[Estimate, float]:
        path = self.path(grams.total, grams.epsilons)
        count = int(components_of(alpha))
        most = len(path.signal)
        if count > most:
            raise LeastwiseError(
                f"components is {count:,}, and these columns have only {counted(most, 'component')} on these rows. "
                f"Give {option('components', most)} or fewer."
            )
        (slopes,) = path.slopes(np.array([alpha]))
        estimate = Estimate(
            coordinates=path.coordinates,
            slopes=DD.of(slopes),
            coef=exact_user_units(DD.of(slopes), path.coordinates).hi + 0.0,  # never a negative zero
            rss=float(path.rss[count]),
            tss=float(path.rss[0]),
            n=grams.n,
            rank=float(count + path.intercepts),
            moments=grams.total.moments(),
            epsilons=grams.epsilons,
            ldl=path.factor(count, slopes),
        )
        condition = path.singular_values[0] / path.singular_values[count - 1] if slopes[SLOPES].any() else 1.0
        return estimate, max(path.error, float(EPSILON * condition))

    def gcv(self, path: ComponentPath, grams: Grams, candidates: Candidates) -> Losses:
        counts = path.counts(candidates.alphas)
        return gcv_from_df(path.rss[counts], counts + path.intercepts, grams)
