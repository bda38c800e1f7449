"""The lasso path by coordinate descent (Friedman, Hastie and Tibshirani, 2010), with Anderson acceleration.

It needs no products of columns, so it serves any number of active ones in memory that follows the stored values. The
unpenalised columns are never projected out of the others, which would fill them in. Instead the residuals r keep their
components h along the `free_basis` of a `TrainingRows`, and an unknown's gradient is (z'W r - free_coef h) * inv_norm.
Any bounds must be zeros.
"""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats, Ints, helper, inlined, kernel
from leastwise.penalised.lasso.elastic_net import Quadratic
from leastwise.penalised.lasso.rows import PathPoint, TrainingRows
from leastwise.threads import ordered_map

_ANDERSON_DEPTH = 8  # steps

PATH_TOLERANCE = 1e-8  # by which the KKT conditions may be missed, as a correlation
_MOST_SWEEPS = 3_000  # at one alpha, on the path
_NEARLY_ACTIVE = 0.9  # of its penalty: a column whose gradient is over this is swept too
_OBJECTIVE_ROUNDING = 1e-16  # relative to y's mean square
_SWEEPS_BEFORE_DIRECT = 100  # or as many as there are swept columns, after which those are solved directly
_MOST_SOLVED = 2_000  # columns
_SWEEPS_PER_CHECK = 20
_COST_OF_A_COLUMN = 10.0  # in stored entries
_WORTH_REPEATING = 2.0  # times a sweep's mean gain for its cost
_STILL_WORTH_REPEATING = 0.02
_SWEEPS_PER_ZERO_VISIT = 5


class AndersonAcceleration:
    """Anderson acceleration (Anderson, 1965) of a fixed-point iteration x -> g(x), over its last few steps."""

    def __init__(self) -> None:
        self._images: deque[Floats] = deque(maxlen=_ANDERSON_DEPTH)
        self._residuals: deque[Floats] = deque(maxlen=_ANDERSON_DEPTH)

    def extrapolate(self, start: Floats, end: Floats) -> Floats:
        """Record a step, and return the affine combination of the g(x) whose residual g(x) - x is shortest."""
        self._images.append(end)
        self._residuals.append(end - start)
        if len(self._images) == 1:
            return end
        changes = np.diff(self._residuals, axis=0)
        multiples = np.linalg.lstsq(changes @ changes.T, changes @ self._residuals[-1])[0]
        return np.asarray(end - multiples @ np.diff(self._images, axis=0))


class _StoredColumns(NamedTuple):
    """Compressed sparse columns, for the kernels. The last three fields are those of a `TrainingRows`."""

    starts: NDArray[np.uint64]
    rows: NDArray[np.uint32]
    entries: Floats
    train_weights: Floats
    free_coef: Floats
    inv_norm: Floats


class CoordinateDescent:
    """The paths of several training sets on the same rows, followed from the largest alpha down."""

    def __init__(self, trainings: list[TrainingRows]) -> None:
        compressed = trainings[0].data.compressed
        self._solvers = [DescentSolver(training, compressed) for training in trainings]

    def advance(self, alphas: Floats) -> list[list[PathPoint]]:
        """Each training set's solutions at these further alphas, which fall, as far as it converges."""
        return list(ordered_map(lambda solver: solver.solve_path(alphas), self._solvers))


class DescentSolver:
    """Coordinate descent on one training set, warm-started from its last solution. `values` are all its unknowns."""

    def __init__(self, training: TrainingRows, compressed: Any) -> None:
        self.training = training
        self.values = np.zeros(len(training.inv_norm))
        self.residuals = training.response
        self._gradient: Floats | None = None
        self._compressed = compressed
        self._columns = _StoredColumns(
            starts=compressed.indptr.astype(np.uint64),
            rows=compressed.indices.astype(np.int32, copy=False).view(np.uint32),
            entries=compressed.data,
            train_weights=training.train_weights,
            free_coef=training.free_coef,
            inv_norm=training.inv_norm,
        )

    def start_from(self, point: PathPoint) -> None:
        self.values[:] = 0.0
        self.values[point.columns] = point.values
        self.residuals = self.training.residuals(self.values)
        self._gradient = None

    def solve_path(self, alphas: Floats) -> list[PathPoint]:
        points = []
        for alpha in alphas:
            if not self.solve(alpha, PATH_TOLERANCE, _MOST_SWEEPS):
                break
            points.append(self.training.point(np.arange(len(self.values)), self.values, self.residuals))
        return points

    def solve(self, alpha: float, tolerance: float, most_sweeps: int) -> bool:
        """Solve at one alpha, and return whether the KKT conditions hold on freshly computed residuals."""
        training = self.training
        rates = training.tie_broken_rates
        l1 = alpha * rates.l1
        l2 = alpha * rates.l2
        sweeps = 0
        at_last_solution = 0
        swept: Ints = np.zeros(0, np.int64)
        anderson = AndersonAcceleration()
        while True:
            if self._gradient is None:
                self._gradient = training.gradient(self.residuals)
            gradient_size = rates.gradient_size(self._gradient)
            is_active = self.values != 0
            stationarity = np.abs(self._gradient - l2 * self.values - l1 * np.sign(self.values))
            violations = np.where(is_active, stationarity, gradient_size - l1)
            if violations.max() <= tolerance:
                return True
            if sweeps >= most_sweeps:
                return False
            violations[swept] = 0.0
            if violations.max() > tolerance:  # the same columns get the same sweeps, which extrapolation needs
                swept = np.flatnonzero(is_active | (gradient_size > _NEARLY_ACTIVE * l1))
                anderson = AndersonAcceleration()
            if len(swept) <= _MOST_SOLVED and sweeps - at_last_solution >= max(_SWEEPS_BEFORE_DIRECT, len(swept)):
                self._solve_directly(swept, alpha)
                at_last_solution = sweeps
                anderson = AndersonAcceleration()
                continue
            start = self.values[swept]
            sweeps += self._sweep(swept, l1, l2, tolerance / 2)
            self._try_extrapolation(swept, anderson.extrapolate(start, self.values[swept]), l1, l2)

    def _solve_directly(self, swept: Ints, alpha: float) -> None:
        """Solve on the swept columns by the active-set method, which nearly equal columns do not slow."""
        training = self.training
        columns = self._compressed[:, swept]
        free_coef = training.free_coef[swept]
        inv_norm = training.inv_norm[swept]
        products = (columns.T @ columns.multiply(training.train_weights[:, None])).toarray() - free_coef @ free_coef.T
        quadratic = Quadratic(
            products=products * np.outer(inv_norm, inv_norm),
            target=training.gradient(training.response)[swept],
            rates=training.tie_broken_rates.take(swept),
        )
        (self.values[swept],) = quadratic.solve_path(np.array([alpha]))
        self.residuals = training.residuals(self.values)
        self._gradient = None

    def _sweep(self, swept: Ints, l1: Floats, l2: Floats, tolerance: float) -> int:
        training = self.training
        state = _Descent(
            l1=l1,
            l2=l2,
            lower=training.rates.bounds.lower,
            upper=training.rates.bounds.upper,
            values=self.values,
            residuals=self.residuals.copy(),
            along_free=np.zeros(training.free_coef.shape[1]),
            gains=np.empty(len(l1)),
        )
        count = _descend(self._columns, swept.copy(), state, tolerance)
        self.residuals = training.residuals(self.values)
        self._gradient = None
        return count

    def _try_extrapolation(self, swept: Ints, proposed: Floats, l1: Floats, l2: Floats) -> None:
        """Move the swept unknowns to `proposed`, or to zero where a sign would change, if the objective allows."""
        training = self.training
        values = self.values[swept]
        step = np.where(proposed * values > 0, proposed - values, -values)
        if not step.any():
            return
        moved = self.values.copy()
        moved[swept] += step
        residuals = training.residuals(moved)
        loss_change = training.train_weights @ ((residuals - self.residuals) * (residuals + self.residuals)) / 2
        penalty_change = step @ (l1[swept] * np.sign(values) + l2[swept] * (values + step / 2))
        if loss_change + penalty_change < _OBJECTIVE_ROUNDING:
            self.values = moved
            self.residuals = residuals


@inlined
def _gradient(columns: _StoredColumns, j: int, residuals: Floats, along_free: Floats) -> float:
    total = 0.0
    for k in range(columns.starts[j], columns.starts[j + 1]):
        row = columns.rows[k]
        total += columns.entries[k] * columns.train_weights[row] * residuals[row]
    for f in range(len(along_free)):
        total -= columns.free_coef[j, f] * along_free[f]
    return float(total * columns.inv_norm[j])


@inlined
def _update_residuals(columns: _StoredColumns, j: int, change: float, residuals: Floats, along_free: Floats) -> None:
    amount = change * columns.inv_norm[j]
    for k in range(columns.starts[j], columns.starts[j + 1]):
        residuals[columns.rows[k]] -= amount * columns.entries[k]
    for f in range(len(along_free)):
        along_free[f] -= amount * columns.free_coef[j, f]


@helper
def _shuffle(values: Ints, state: np.uint64) -> np.uint64:
    """Shuffle in place (Fisher-Yates) by Knuth's linear congruential generator, and return its next state."""
    for i in range(1, len(values)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(i + 1) >> np.uint64(32)
        value = values[i]
        values[i] = values[other]
        values[other] = value
    return state


class _Descent(NamedTuple):
    """The state of the sweeps. `gains` has each unknown's last fall in the objective, per entry that it had to read."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    values: Floats
    residuals: Floats
    along_free: Floats
    gains: Floats


@helper
def _sweep_once(columns: _StoredColumns, swept: Ints, state: _Descent, sweep: int) -> tuple[float, float, float]:
    """Update each of the `swept` unknowns by soft thresholding. Returns the largest move, the gain and the work."""
    values = state.values
    largest = 0.0
    gain = 0.0
    work = 0.0
    for j in swept:
        state.gains[j] = 0.0
        if values[j] == 0.0 and sweep % _SWEEPS_PER_ZERO_VISIT:
            continue
        cost = _COST_OF_A_COLUMN + (columns.starts[j + 1] - columns.starts[j])
        work += cost
        unshrunk = values[j] + _gradient(columns, j, state.residuals, state.along_free)
        size = max(abs(unshrunk) - state.l1[j], 0.0) / (1 + state.l2[j])
        best = min(size, state.upper[j]) if unshrunk > 0 else max(-size, state.lower[j])
        if best != values[j]:
            move = abs(best - values[j]) * (1 + state.l2[j])
            largest = max(largest, move)
            gain += move * move
            state.gains[j] = move * move / cost
            _update_residuals(columns, j, best - values[j], state.residuals, state.along_free)
            values[j] = best
    return largest, gain, work


@helper
def _to_front(swept: Ints, gains: Floats, least: float) -> int:
    """Move the unknowns whose gain is over the `least` to the front, and return their number."""
    count = 0
    for i in range(len(swept)):
        j = swept[i]
        if gains[j] > least:
            swept[i] = swept[count]
            swept[count] = j
            count += 1
    return count


@kernel
def _descend(columns: _StoredColumns, swept: Ints, state: _Descent, tolerance: float) -> int:
    """Sweep until no unknown moves or a check is due, and return the sweeps made.

    Each sweep takes a new order: on correlated columns a fixed one is slower by orders of magnitude. In text, the slow
    unknowns are a few rare words that occur together. So after each sweep, those that gained most for their cost are
    swept again, for up to as much work.
    """
    seed = np.uint64(len(swept))
    for sweep in range(_SWEEPS_PER_CHECK):
        seed = _shuffle(swept, seed)
        largest, gain, budget = _sweep_once(columns, swept, state, sweep)
        if largest <= tolerance:
            return sweep + 1
        mean_gain = gain / budget
        count = _to_front(swept, state.gains, _WORTH_REPEATING * mean_gain)
        while count and budget > 0:
            seed = _shuffle(swept[:count], seed)
            budget -= _sweep_once(columns, swept[:count], state, sweep)[2]
            count = _to_front(swept[:count], state.gains, _STILL_WORTH_REPEATING * mean_gain)
    return _SWEEPS_PER_CHECK
