"""The active-set method for the elastic net (Osborne, Presnell and Turlach, 2000), in float64.

It minimises v'A v / 2 - c'v + sum(l1 * |v| + l2 * v^2 / 2) over lower <= v <= upper, where A has a unit diagonal. An
entry is either held at a breakpoint, which is zero or a bound, or is active between two. Given which entries are
active, and their signs, the minimum solves a linear system. So the method keeps that system's Cholesky factor, moves
towards its solution, drops an entry that reaches a breakpoint on the way, and adds those that violate the KKT
conditions. Unlike coordinate descent, it is not slowed by columns that are nearly equal. A change costs O(k^2) for k
entries. Without a penalty it is bounded-variable least squares (Stark and Parker, 1995).

Where columns depend on each other, many v may share the minimum. The one that is taken has the least sum(tie_weights *
l1 * |v|), with weights that rise from the first column to the last. The simplex method finds it.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from leastwise.core.jit import Floats, Ints, helper, inlined, kernel
from leastwise.core.simd import LANES, Value, address_of, loop, vector_code
from leastwise.core.tile import FLOAT64
from leastwise.penalised.bounds import Bounds

_ROUNDING = 2e-15  # of a gradient, relative to 1 + sum(|v|)
_DEPENDENT = 1e-13  # a column with a smaller Schur complement is taken as spanned by the active ones
_LEAST_PIVOT = 1e-16
_MOST_ENTERING = 32  # between two solutions of the system
_TIED = 1e-12  # a gradient that is this near its penalty, relative to 1 + sum(|v|), is equal to it
TIED_AT_MOST = 1e-5  # of that penalty
_SPANNED_IN_A_TIE = 1e-10  # as _DEPENDENT, which the rounding of a long relation can pass
_NEGLIGIBLE_MULTIPLE = 1e-9  # a column's multiple in a relation, under which it is only rounding
_MOST_TIE_ROUNDS = 50
_NONE = -1


class Workspace(NamedTuple):
    """The method's state. `root` is the Cholesky factor U, with U'U = A + diag(l2) over the `active` columns.

    `values` is v, `signs` is 0 for a column that is held, and `l1` and `l2` are the penalties at the present alpha.
    `work` and `lanes` are scratch.
    """

    products: Floats
    target: Floats
    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats
    tie_weights: Floats
    values: Floats
    signs: Floats
    gradient: Floats
    active: Ints
    root: Floats
    work: Floats
    lanes: Floats


def workspace(products: Floats, target: Floats, bounds: Bounds, tie_weights: Floats, start: Floats) -> Workspace:
    p = len(target)
    assert products.shape == (p, p)  # the kernel reads raw memory
    assert start.shape == tie_weights.shape == bounds.lower.shape == bounds.upper.shape == (p,)
    values = bounds.clip(start)
    return Workspace(
        products=np.ascontiguousarray(products),
        target=np.ascontiguousarray(target),
        l1=np.empty(p),
        l2=np.empty(p),
        lower=np.ascontiguousarray(bounds.lower),
        upper=np.ascontiguousarray(bounds.upper),
        tie_weights=np.ascontiguousarray(tie_weights),
        values=values,
        signs=np.where(bounds.are_active(values), 0.0, np.sign(values)),
        gradient=np.empty(p),
        active=np.empty(p, dtype=np.int64),
        root=np.empty((p, p)),
        work=np.empty(p),
        lanes=np.empty(LANES),
    )


@vector_code
def _products_by_lane(out: Value, a: Value, b: Value, count: Value) -> None:
    """Sum a * b in each SIMD lane, which the compiler would not do by itself.

    It runs over two halves of `count` values each, so that neither sum waits for the other.
    """

    def body(at: Value, totals: list[Value]) -> list[Value]:
        return [
            (a + k).load().fma((b + k).load(), total)
            for k, total in zip((at, at + count * FLOAT64), totals, strict=True)
        ]

    first, second = loop(count, [a.constant(0.0)] * 2, body)
    out.store(first + second)


@helper
def _dot(a: Floats, b: Floats, lanes: Floats) -> float:
    half = len(a) // (2 * LANES) * LANES
    total = 0.0
    if half:
        _products_by_lane(address_of(lanes), address_of(a), address_of(b), half)
        for lane in range(LANES):
            total += lanes[lane]
    for i in range(2 * half, len(a)):
        total += a[i] * b[i]
    return total


@helper
def _subtract(out: Floats, multiple: float, row: Floats) -> None:
    for i in range(len(out)):
        out[i] -= multiple * row[i]


@helper
def _solve_lower(space: Workspace, k: int) -> None:
    """Substitute forwards: work = U'^-1 work."""
    work = space.work
    for i in range(k):
        work[i] /= space.root[i, i]
        _subtract(work[i + 1 : k], work[i], space.root[i][i + 1 : k])


@helper
def _solve_upper(space: Workspace, k: int) -> None:
    """Substitute backwards: work = U^-1 work."""
    work = space.work
    for i in range(k - 1, -1, -1):
        work[i] = (work[i] - _dot(space.root[i][i + 1 : k], work[i + 1 : k], space.lanes)) / space.root[i, i]


@helper
def _schur_complement(space: Workspace, k: int, j: int) -> float:
    """The squared pivot that column j would have after the k active ones. `work` becomes its column of U."""
    row = space.products[j]
    for i in range(k):
        space.work[i] = row[space.active[i]]
    _solve_lower(space, k)
    return float(row[j] + space.l2[j] - _dot(space.work[:k], space.work[:k], space.lanes))


@helper
def _append(space: Workspace, k: int, j: int, remainder: float) -> None:
    """Add column j to the active set and to U. Call it after `_schur_complement`."""
    for i in range(k):
        space.root[i, k] = space.work[i]
    space.root[k, k] = math.sqrt(max(remainder, _LEAST_PIVOT))
    space.active[k] = j


@helper
def _factor(space: Workspace) -> int:
    """Compute U afresh, for the entries that have a sign, and return their number."""
    k = 0
    for j in range(len(space.signs)):
        if space.signs[j] != 0.0:
            space.active[k] = j
            k += 1
    root = space.root
    for i in range(k):
        row = root[i][i:k]
        products = space.products[space.active[i]]
        columns = space.active[i:k]
        for c in range(len(row)):
            row[c] = products[columns[c]]
        row[0] += space.l2[space.active[i]]
        _subtract_rows_above(root, i, k)
        pivot = math.sqrt(max(row[0], _LEAST_PIVOT))
        for c in range(len(row)):
            row[c] /= pivot
        row[0] = pivot
    return k


@helper
def _subtract_rows_above(root: Floats, i: int, k: int) -> None:
    """Subtract root[r, i] times each earlier row r from row i: four at a time, which saves most of the stores."""
    row = root[i][i:k]
    for r in range(0, i - 3, 4):
        a = root[r][i:k]
        b = root[r + 1][i:k]
        c = root[r + 2][i:k]
        d = root[r + 3][i:k]
        by_a = a[0]
        by_b = b[0]
        by_c = c[0]
        by_d = d[0]
        for j in range(len(row)):
            row[j] -= (by_a * a[j] + by_b * b[j]) + (by_c * c[j] + by_d * d[j])
    for r in range(i - i % 4, i):
        _subtract(row, root[r, i], root[r][i:k])


@helper
def _drop(space: Workspace, k: int, position: int, value: float) -> None:
    """Hold an active entry at `value`, delete its column of U, and restore the triangle by Givens rotations."""
    root = space.root
    space.values[space.active[position]] = value
    space.signs[space.active[position]] = 0.0
    for i in range(k):
        row = root[i][max(i - 1, position) : k]
        for c in range(len(row) - 1):
            row[c] = row[c + 1]
    for i in range(position, k - 1):
        space.active[i] = space.active[i + 1]
        upper = root[i][i : k - 1]
        lower = root[i + 1][i : k - 1]
        length = math.hypot(upper[0], lower[0])
        cosine = upper[0] / length
        sine = lower[0] / length
        for c in range(len(upper)):
            above = upper[c]
            upper[c] = cosine * above + sine * lower[c]
            lower[c] = cosine * lower[c] - sine * above


@helper
def _breakpoint(space: Workspace, j: int, sign: float, direction: float) -> float:
    """The bound or zero that entry j, which has this `sign`, reaches first in a `direction`. It may be infinite."""
    if direction > 0.0:
        return float(space.upper[j] if sign > 0.0 else min(space.upper[j], 0.0))
    return float(space.lower[j] if sign < 0.0 else max(space.lower[j], 0.0))


@helper
def _ratio_test(space: Workspace, k: int, longest: float) -> tuple[int, float, float]:
    """The first active entry to reach a breakpoint along `work`, within the `longest` step; its step; and where."""
    position = _NONE
    step = longest
    reached = 0.0
    for i in range(k):
        j = space.active[i]
        end = _breakpoint(space, j, space.signs[j], space.work[i])
        if space.work[i] != 0.0 and abs(end) < np.inf and (end - space.values[j]) / space.work[i] <= step:
            position = i
            step = max((end - space.values[j]) / space.work[i], 0.0)
            reached = end
    return position, step, reached


@helper
def _move(space: Workspace, k: int, step: float) -> None:
    for i in range(k):
        space.values[space.active[i]] += step * space.work[i]


@helper
def _is_held_off_zero(space: Workspace, j: int) -> bool:
    return bool(space.values[j] != 0.0 and space.signs[j] == 0.0)


@helper
def _minimise(space: Workspace, k: int) -> int:
    """Minimise over the active entries without passing a breakpoint, and return how many stay active."""
    while True:
        for i in range(k):
            j = space.active[i]
            space.work[i] = space.target[j] - space.l1[j] * space.signs[j]
        for j in range(len(space.values)):
            if _is_held_off_zero(space, j):
                for i in range(k):
                    space.work[i] -= space.values[j] * space.products[j, space.active[i]]
        _solve_lower(space, k)
        _solve_upper(space, k)
        for i in range(k):
            space.work[i] -= space.values[space.active[i]]
        position, step, reached = _ratio_test(space, k, 1.0)
        _move(space, k, step)
        if position == _NONE:
            return k
        _drop(space, k, position, reached)
        k -= 1


@helper
def _gradient_and_objective(space: Workspace, k: int) -> tuple[float, float]:
    """Fill `gradient` with c - A v, and return the objective and sum(|v|). v must be a minimum over its active set."""
    for j in range(len(space.target)):
        space.gradient[j] = space.target[j]
    objective = 0.0
    l1_norm = 0.0
    for i in range(k):
        j = space.active[i]
        _subtract(space.gradient, space.values[j], space.products[j])
        objective -= space.values[j] * (space.target[j] - space.l1[j] * space.signs[j]) / 2
        l1_norm += abs(space.values[j])
    for j in range(len(space.values)):
        if _is_held_off_zero(space, j):
            _subtract(space.gradient, space.values[j], space.products[j])
    for j in range(len(space.values)):
        if _is_held_off_zero(space, j):
            value = space.values[j]
            objective += (
                space.l1[j] * abs(value) - value * (space.target[j] + space.gradient[j] - space.l2[j] * value) / 2
            )
            l1_norm += abs(value)
    return objective, l1_norm


@inlined
def _violation(space: Workspace, j: int) -> tuple[float, float]:
    """By how much a held entry violates the KKT conditions, and the direction in which it would move, 1 or -1."""
    value = space.values[j]
    net = space.gradient[j]
    threshold = space.l1[j]
    if value != 0.0:
        net -= space.l2[j] * value + math.copysign(threshold, value)
        threshold = 0.0
    rise = net if value < space.upper[j] else 0.0
    fall = -net if value > space.lower[j] else 0.0
    return max(rise, fall) - threshold, math.copysign(1.0, net)


@helper
def _worst_violator(space: Workspace, tolerance: float) -> tuple[int, float]:
    """The held entry that violates the KKT conditions most, if by over the tolerance, and by how much."""
    worst = _NONE
    most = tolerance
    for j in range(len(space.gradient)):
        excess = _violation(space, j)[0]
        if excess > most and space.signs[j] == 0.0:
            worst = j
            most = excess
    return worst, most


@helper
def _release(space: Workspace, j: int) -> tuple[float, float, float]:
    """How a held entry would leave its breakpoint: its direction, its sign on the way, and the next breakpoint."""
    direction = _violation(space, j)[1]
    sign = direction if space.values[j] == 0.0 else math.copysign(1.0, space.values[j])
    return direction, sign, _breakpoint(space, j, sign, direction)


@helper
def _exchange(space: Workspace, k: int, j: int, excess: float, remainder: float) -> bool:
    """Swap a column that the active ones span for one of them: the fit stays, and the penalty falls.

    Call it after `_schur_complement`. Returns False if there is nothing to gain.
    """
    _exchange_direction(space, k, j)
    return _pivot(space, k, j, excess / max(remainder, 0.0))


@helper
def _exchange_direction(space: Workspace, k: int, j: int) -> None:
    """Set `work` to the move of the active entries that offsets a unit of column j, after `_schur_complement`."""
    direction = _violation(space, j)[1]
    _solve_upper(space, k)
    for i in range(k):
        space.work[i] *= -direction


@helper
def _pivot(space: Workspace, k: int, j: int, longest: float) -> bool:
    """Move entry j along the `_exchange_direction` until it or an active one is at a breakpoint.

    Returns False if none is by `longest`.
    """
    direction, sign, end = _release(space, j)
    room = abs(end - space.values[j])
    position, step, reached = _ratio_test(space, k, min(longest, room))
    if position == _NONE and not room < longest:
        return False
    _move(space, k, step)
    if position == _NONE:
        space.values[j] = end
        return True
    _drop(space, k, position, reached)
    _append(space, k - 1, j, _schur_complement(space, k - 1, j))
    space.values[j] += direction * step
    space.signs[j] = sign
    return True


@helper
def _tie_tolerance(space: Workspace, j: int, l1_norm: float) -> float:
    """How near its penalty a gradient must be, for column j to be as good as those that are active."""
    return 0.0 if space.l2[j] > 0.0 else float(min(_TIED * (1 + l1_norm), TIED_AT_MOST * space.l1[j]))


@helper
def _is_tied(space: Workspace, j: int, l1_norm: float) -> bool:
    tie = _tie_tolerance(space, j, l1_norm)
    return bool(space.signs[j] == 0.0 and space.values[j] == 0.0 and tie > 0.0 and _violation(space, j)[0] > -tie)


@helper
def _lowers_tie_cost(space: Workspace, k: int, j: int) -> bool:
    """Whether a move along the `_exchange_direction` would lower sum(tie_weights * l1 * |v|)."""
    change = space.tie_weights[j] * space.l1[j]
    for i in range(k):
        if abs(space.work[i]) < _NEGLIGIBLE_MULTIPLE:
            space.work[i] = 0.0
        column = space.active[i]
        change += space.work[i] * space.signs[column] * space.tie_weights[column] * space.l1[column]
    return bool(change < -_NEGLIGIBLE_MULTIPLE * space.l1[j])


@helper
def _break_ties(space: Workspace, k: int) -> tuple[int, bool]:
    """Pivot from a minimum to the one that prefers earlier columns. Returns the new k, and whether v moved."""
    l1_norm = 0.0
    for i in range(k):
        l1_norm += abs(space.values[space.active[i]])
    has_moved = False
    solved_k = k
    for _ in range(_MOST_TIE_ROUNDS):
        pivots = 0
        for j in range(len(space.signs)):
            if not _is_tied(space, j, l1_norm):
                continue
            remainder = _schur_complement(space, k, j)
            if remainder >= _SPANNED_IN_A_TIE:  # it joins at zero, since it may be what lets another in
                _append(space, k, j, remainder)
                space.signs[j] = math.copysign(1.0, space.gradient[j])
                k += 1
                continue
            _exchange_direction(space, k, j)
            if _lowers_tie_cost(space, k, j) and _pivot(space, k, j, np.inf):
                pivots += 1
        if not pivots:
            break
        has_moved = True
    if has_moved or k > solved_k:
        for position in range(k - 1, -1, -1):
            j = space.active[position]
            if abs(space.values[j]) <= _ROUNDING * l1_norm:
                _drop(space, k, position, min(max(0.0, space.lower[j]), space.upper[j]))
                k -= 1
    return k, has_moved


@helper
def _solve(space: Workspace, k: int) -> int:
    """Solve at one alpha, from the present values, and return the number of active entries."""
    lowest = np.inf
    tolerance = _ROUNDING
    while True:
        k = _minimise(space, k)
        objective, l1_norm = _gradient_and_objective(space, k)
        if not objective < lowest:
            tolerance *= 4  # only rounding error is left, and this ensures termination
        lowest = min(lowest, objective)

        # Each entry that joins takes a step of coordinate descent, which also lowers correlated columns' gradients.
        for entered in range(_MOST_ENTERING):
            j, excess = _worst_violator(space, tolerance * (1 + l1_norm))
            if j == _NONE:
                if entered == 0:
                    return k
                break
            remainder = _schur_complement(space, k, j)
            if remainder < _DEPENDENT:
                if entered == 0 and (
                    excess <= _tie_tolerance(space, j, l1_norm) or not _exchange(space, k, j, excess, remainder)
                ):
                    tolerance = max(tolerance, excess / (1 + l1_norm))
                break
            _append(space, k, j, remainder)
            k += 1
            direction, space.signs[j], end = _release(space, j)
            change = direction * min(excess / (1 + space.l2[j]), abs(end - space.values[j]))
            space.values[j] += change
            _subtract(space.gradient, change, space.products[j])


@kernel
def solve_path(space: Workspace, l1: Floats, l2: Floats, alphas: Floats, out: Floats) -> None:
    """Set out[a] to v at the penalties alphas[a] * (l1, l2), by warm starts."""
    k = 0
    for a in range(len(alphas)):
        is_stale = a == 0
        for j in range(len(l1)):
            space.l1[j] = alphas[a] * l1[j]
            space.l2[j] = alphas[a] * l2[j]
            is_stale |= l2[j] > 0.0
        if is_stale:
            k = _factor(space)
        k, has_moved = _break_ties(space, _solve(space, k))
        if has_moved:
            k = _solve(space, k)
        for j in range(len(l1)):
            out[a, j] = space.values[j]
