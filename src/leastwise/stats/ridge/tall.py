"""Ridge from summaries: the fit at one alpha, the path, and exact K-fold and leave-one-out errors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import numpy as np

from leastwise.core import solve
from leastwise.core.dd import DD
from leastwise.core.factor import Problem, square_root
from leastwise.core.jit import Floats
from leastwise.core.summary import Coordinates, Summary
from leastwise.data.rows import Piece, Rows
from leastwise.data.sources.base import added
from leastwise.stats.estimate import Estimate, Sums
from leastwise.stats.ridge.curve import loss_sums, with_ols
from leastwise.stats.ridge.spectrum import Penalty, Spectrum, out_of_range, svd
from leastwise.threads import one_blas_thread, ordered_map

_LOO_CELLS = 2**16  # rows x alphas at a time, to stay in the cache
_THREADS_FROM = 100  # columns from which folds are worth a thread each


@dataclass(frozen=True, eq=False)
class Path:
    """The scaled slopes of [1 X] at any alpha: base + components @ (signal * kept share).

    z @ components are the columns of U, and z @ free an orthonormal basis of the unpenalised columns.
    `projector` takes slopes to their `signal`. `error` is the summary's relative error as it bears on all this.
    """

    spectrum: Spectrum
    coordinates: Coordinates
    base: Floats
    components: Floats
    free: Floats
    projector: Floats
    error: float

    def slopes(self, alphas: Floats) -> Floats:
        return self.base + (self.spectrum.kept(alphas).T * self.spectrum.signal) @ self.components.T

    def coefficients(self, alphas: Floats) -> Floats:
        return user_units(self.slopes(alphas), self.coordinates)


def user_units(slopes: Floats, place: Coordinates) -> Floats:
    coef: Floats = slopes * (place.scale[:-1] / place.scale[-1])
    coef[..., 0] += place.origin[-1] - coef @ place.origin[:-1]
    return coef


def _posed(summary: Summary, precision: Floats, penalty: Penalty) -> tuple[Problem, Floats]:
    """The problem, and the penalty scales in its coordinates."""
    moments = summary.moments()
    problem = solve.pose(summary, moments, precision, penalty.intercept, penalty.centred)
    place = problem.coordinates
    return problem, penalty.scales(moments, precision) * place.scale[:-1] * place.weight_scale


def path(summary: Summary, precision: Floats, penalty: Penalty) -> Path:
    """O(m^3): factor with the free columns first, then take the SVD of the penalised block of the root."""
    problem, scales = _posed(summary, precision, penalty)
    order = np.append(np.argsort(scales > 0, kind="stable"), len(scales))
    if (order != np.arange(len(order))).any():
        problem = problem.reordered(order)
    shuffled, found = square_root(problem)
    root, is_kept, count = np.empty_like(shuffled), found.pivots[:-1] > 0, int((scales == 0).sum())
    root[:, order] = shuffled
    free_rows, rows = np.flatnonzero(is_kept[:count]), np.flatnonzero(is_kept[count:]) + count
    penalised, free = order[count:-1], np.zeros((len(scales), len(free_rows)))
    free[order[:-1]] = found.basis.hi[free_rows, :-1].T / np.sqrt(found.pivots[free_rows])
    left, values, right = svd(root[np.ix_(rows, penalised)] / scales[penalised])
    components = np.zeros((len(scales), len(values)))
    components[penalised] = right / values / scales[penalised, None]
    components -= free @ (root[free_rows, :-1] @ components)
    spectrum = Spectrum(values**2, left.T @ root[rows, -1], len(free_rows), float(found.pivots[-1]))
    error = max(solve.doubt(problem, found), solve.rss_error(found))
    return Path(
        spectrum, problem.coordinates, free @ root[free_rows, -1], components, free, left.T @ root[rows, :-1], error
    )


def fit_at(summary: Summary, precision: Floats, penalty: Penalty, alpha: float, n: int) -> tuple[Estimate, float]:
    """Solved from the summary itself, in double-double. Also returns the estimated relative error."""
    problem, scales = _posed(summary, precision, penalty)
    with np.errstate(over="ignore"):
        ridge = alpha * scales * scales
    if not np.isfinite(ridge * 1e30).all():
        raise out_of_range()
    gram, diagonal = problem.gram.copy(), (np.arange(len(scales)),) * 2
    gram[diagonal] = gram[diagonal] + ridge
    # A penalised column is never aliased, so its rounding is beside the point.
    solution = solve.solve(replace(problem, gram=gram, rounding=problem.rounding * np.append(ridge == 0, True)))
    factor = solve.settled(solution).factor
    (rss,), (slack,) = summary.moved(problem.coordinates).squared_norms(factor.basis[-1:])
    moments, place = summary.moments(), problem.coordinates
    spread = np.hypot(moments.sd[-1], 0.0 if penalty.intercept else moments.mean[-1]) * place.scale[-1]
    rank = float((1 - ridge * factor.variances)[factor.kept].sum())
    # A constant column is given 0. Any other that was left out is an unpenalised one that others span.
    coef = np.where(factor.kept | ~moments.varies(precision)[:-1], factor.slopes() * factor.units(), np.nan)
    slopes, tss = DD.of(0.0) - factor.basis[-1, :-1], float(spread**2 * problem.gram.hi[0, 0])
    estimate = Estimate(place, slopes, coef, float(rss), tss, n, rank, moments, precision, factor)
    return estimate, max(solution.error, slack / rss if rss else 0.0)


def k_fold(
    folds: list[Summary], precision: Floats, penalty: Penalty, alphas: Floats, y_scale: float
) -> tuple[Sums, float]:
    """Each training set is the sum of the other folds: subtracting would let a held-out outlier cancel digits."""
    before = [None, *accumulate(folds[:-1])]
    after = [*reversed(list(accumulate(reversed(folds[1:])))), None]

    def held_out(k: int) -> tuple[Floats, float]:
        trained = path(added((before[k], after[k])), precision, penalty)
        slopes, test = trained.slopes(with_ols(alphas)), folds[k].moved(trained.coordinates)
        squares, slack = test.squared_norms(DD.of(np.column_stack([-slopes, np.ones(len(slopes))])))
        error = max(trained.error, float(np.max(slack / np.maximum(squares, 1e-300))))
        return squares / test.gram.hi[0, 0] * (y_scale / trained.coordinates.scale[-1]) ** 2, error

    with one_blas_thread():
        results = list((ordered_map if len(precision) >= _THREADS_FROM else map)(held_out, range(len(folds))))
    weights = np.array([fold.weight for fold in folds])
    return loss_sums(np.array([losses for losses, _ in results]), weights / weights.max()), max(
        error for _, error in results
    )


def leave_one_out(trained: Path, rows: Rows, alphas: Floats) -> Sums:
    sums = rows.reduce(partial(_left_out, trained, with_ols(alphas)))
    assert sums
    return sums


def _left_out(trained: Path, alphas: Floats, piece: Piece) -> Sums | None:
    """Residual and 1 - leverage are each that of least squares plus what ridge gives back, so nothing cancels."""
    spectrum, place, block = trained.spectrum, trained.coordinates, piece.block
    lost, rank = spectrum.lost(alphas), len(spectrum.values)
    given_back = np.vstack([lost * spectrum.signal[:, None], np.ones(len(alphas))])
    freed = np.vstack([lost, np.ones(len(alphas))])
    ols = np.append(-trained.slopes(np.zeros(1))[0], 1.0)
    mix = np.column_stack([np.pad(trained.components, ((0, 1), (0, 0))), ols, np.pad(trained.free, ((0, 1), (0, 0)))])
    everything, step, parts = block.picked(np.arange(block.length)), max(_LOO_CELLS // len(alphas), 64), []
    for start in range(0, block.n, step):
        part = replace(block, rows=everything[start : start + step])
        weights = place.weighed(part.picked_weights())
        u = part.shifted(place.origin, place.scale) @ mix
        squares = np.square(u) * weights[:, None]
        squares[:, rank] = 0.0
        squares[:, rank] = 1 - squares.sum(axis=1)
        alone = squares[:, rank] < 1e-11
        u[alone, rank] = squares[alone, rank] = 0.0
        losses = u[:, : rank + 1] @ given_back
        with np.errstate(invalid="ignore", divide="ignore"):
            losses /= squares[:, : rank + 1] @ freed
        parts.append(loss_sums(np.square(losses, out=losses), weights))
    total: Sums | None = added(parts)
    return total
