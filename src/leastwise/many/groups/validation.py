"""Choose ridge's alpha in every group at once, by K-fold cross-validation.

The groups are small and the alphas many. So each fold's equations, (X'WX + alpha S^2) b = X'Wy, are solved in float64
by one LDL' factorisation whose every step is on a vector of alphas. A group in which that would keep too few digits
gets no selection, and is then fitted singly.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.gram import FAST_NOISE
from leastwise.core.group_ldl import each_symmetrised
from leastwise.core.jit import Floats, Ints, inlined, kernel
from leastwise.core.solve import TOLERANCE
from leastwise.many.groups.rows import GroupRows
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.passes.folds import RandomFolds
from leastwise.penalised.problem import FLOAT64_TOLERANCE, Penalty
from leastwise.penalised.ridge.spectrum import FEWEST_ALPHAS, grid_length, grid_limits
from leastwise.threads import ordered_map
from leastwise.validation.row_splits import if_clearly_positive
from leastwise.validation.schemes import KFold, Losses, pooled_over_folds
from leastwise.validation.search import Curve, Search, Selection

_LOSSES_AT_A_TIME = 2**17  # groups x folds x alphas, which then stay in the cache


def can_select(search: Search) -> bool:
    """Whether this search can be made for all the groups at once."""
    return isinstance(search.scheme, KFold) and isinstance(search.fold_plan, RandomFolds)


def select(
    search: Search, penalty: Penalty, rows: GroupRows, equations: GroupEquations, ols: BatchedEstimates
) -> tuple[Ints, list[Selection]]:
    """The groups whose search can be trusted, and the selection of each. `ols` solves the `equations`."""
    plan = search.fold_plan
    assert search.scheme
    assert isinstance(plan, RandomFolds)
    sizes = equations.grams.n
    terms = rows.layout.width + int(penalty.intercept)
    has_ols = (ols.error <= TOLERANCE) & (ols.rank == terms) & (ols.rss > 0)
    validator = _GroupValidator.of(plan, penalty, rows, equations)
    # With fewer rows, one fit judges the folds by other residuals than those of least squares.
    groups = np.flatnonzero(has_ols & (sizes >= max(2 * terms, plan.count)) & validator.folds.penalised.any())
    given = search.grid if search.alpha is None else np.array([search.alpha])
    dependence = _dependence(rows, equations, ols)
    step = max(_LOSSES_AT_A_TIME // plan.count // (FEWEST_ALPHAS if given is None else len(given)), 1)
    slabs = (groups[start : start + step] for start in range(0, len(groups), step))
    selections = {}
    for measured in ordered_map(partial(validator.measure, given, ols), slabs):
        for group, alpha, curve in measured.curves(search):
            selections[group] = Selection(
                alpha=alpha,
                is_tuned=search.alpha is None,
                rule=search.rule,
                is_default_grid=given is None,
                curve=curve,
                dependence=dependence[group],
            )
    return np.array(list(selections), np.int64), list(selections.values())


@dataclass(frozen=True, eq=False, kw_only=True)
class _Measured:
    """The `losses` of some `groups` at their `alphas` and then at 0, and the relative `error` of each group's."""

    groups: Ints
    alphas: Floats
    losses: Losses
    error: Floats

    def curves(self, search: Search) -> Iterator[tuple[int, float, Curve]]:
        """Yield each group that kept its digits and chose a penalty, with its alpha and its curve."""
        assert search.scheme
        losses = self.losses
        assert losses.wins is not None
        grid = slice(self.alphas.shape[1])
        chosen = search.rule.chosen(self.alphas, losses.mse[:, grid], losses.se[:, grid])
        alphas = self.alphas[np.arange(len(chosen)), chosen]
        for k in np.flatnonzero((self.error <= FLOAT64_TOLERANCE) & (alphas > 0)).tolist():
            curve = Curve(
                scheme=search.scheme,
                folds=losses.units,
                alphas=self.alphas[k],
                mse=losses.mse[k, grid],
                se=losses.se[k, grid],
                ols_mse=losses.mse.item(k, -1),
                gap_se=losses.gap_se[k, grid],
                wins=losses.wins[k, grid],
            )
            yield self.groups.item(k), alphas.item(k), curve


class _Folds(NamedTuple):
    """Rows `z` of [1 X y], sorted by group, as the kernel takes them. A group's row i is in the fold `folds[i]`.

    The model has the columns from `first` on, and the `penalised` ones are 1 there.
    """

    z: Floats
    weights: Floats
    starts: Ints
    folds: Ints
    penalised: Floats
    standardize: bool
    first: int


@dataclass(frozen=True, eq=False, kw_only=True)
class _GroupValidator:
    """The rows of all the groups, ready to measure any of them."""

    count: int
    folds: _Folds
    equations: GroupEquations
    products: Floats
    scales: Floats

    @staticmethod
    def of(plan: RandomFolds, penalty: Penalty, rows: GroupRows, equations: GroupEquations) -> _GroupValidator:
        grams = equations.grams
        order = rows.rows.order
        centres = equations.moments.mean.copy() if penalty.centred else np.zeros(grams.origin.shape)
        centres[:, ONES] = 0.0
        z = rows.rows.values.take(order, axis=0)[:, : grams.m] - centres.repeat(grams.n, axis=0)
        if rows.rows.low_parts is not None:
            z += rows.rows.low_parts[order, : grams.m]
        penalised = np.ones(grams.m - 1)
        penalised[[*penalty.unpenalized, ONES]] = 0.0
        penalised[ONES] = penalty.penalize_intercept
        folds = _Folds(
            z=z,
            weights=rows.weights[order],
            starts=rows.rows.starts,
            folds=plan.folds_at(0, int(grams.n.max())),
            penalised=penalised,
            standardize=bool(penalty.standardize),
            first=ONES if penalty.intercept else ONES + 1,
        )
        return _GroupValidator(
            count=plan.count,
            folds=folds,
            equations=equations,
            products=(grams if penalty.centred else grams.about_zero()).hi,
            scales=penalty.scales(equations.moments, rows.layout.epsilons()),
        )

    def measure(self, given: Floats | None, ols: BatchedEstimates, groups: Ints) -> _Measured:
        """Measure these groups at the `given` alphas, or else each on its default grid."""
        with np.errstate(all="ignore"):
            alphas, condition = self._grids(groups, ols) if given is None else (np.tile(given, (len(groups), 1)), 1.0)
            candidates = np.pad(alphas, ((0, 0), (0, 1)))
            m = self.folds.z.shape[1]
            squares = np.zeros((len(groups), self.count, candidates.shape[1]))
            weights = np.empty((len(groups), self.count))
            cancellation = np.zeros(len(groups))
            work = (np.empty((self.count + 1, m, m)), np.empty((m, m, candidates.shape[1])))
            _held_out_squares(self.folds, groups, candidates, squares, weights, cancellation, *work)
            squares /= weights[:, :, None]
            closeness = np.sqrt(self.products[groups, RESPONSE, RESPONSE] / ols.rss[groups])
            return _Measured(
                groups=groups,
                alphas=alphas,
                losses=pooled_over_folds(squares, weights, reference=alphas.shape[1]),
                error=FAST_NOISE * np.maximum(cancellation * closeness, condition),
            )

    def _grids(self, groups: Ints, ols: BatchedEstimates) -> tuple[Floats, Floats]:
        """Each group's default grid, and the condition number of its spectrum: infinite if that gives no usual grid."""
        products = each_symmetrised(self.products[groups])
        columns = np.arange(self.folds.first, len(self.folds.penalised))
        is_penalised = self.folds.penalised[columns] > 0
        penalised = columns[is_penalised]
        for free in columns[~is_penalised]:  # their Schur complement
            products -= products[:, :, free, None] * (products[:, None, free] / products[:, None, free, free, None])
        scales = self.scales[groups[:, None], penalised]
        schur = products[:, penalised[:, None], penalised] / scales[:, None] / scales[:, :, None]
        values, vectors = np.linalg.eigh(np.nan_to_num(schur, posinf=0.0, neginf=0.0))
        signal = np.einsum("gi,gij->gj", products[:, RESPONSE, penalised] / scales, vectors) / np.sqrt(values)
        low, high = grid_limits(values, signal, ols.rss[groups], self.equations.n[groups] - ols.rank[groups])
        is_usual = (low > 0) & (grid_length(low, high) == FEWEST_ALPHAS)
        grids = np.geomspace(np.where(is_usual, low, 1.0), np.where(is_usual, high, 1.0), FEWEST_ALPHAS, axis=1)
        return grids, np.where(is_usual, values[:, -1] / values[:, 0], np.inf)


def _dependence(rows: GroupRows, equations: GroupEquations, ols: BatchedEstimates) -> list[float]:
    """The `row_splits.dependence` of each group's residuals."""
    sizes = equations.grams.n
    firsts = rows.rows.starts[:-1]
    with np.errstate(all="ignore"):
        centred = (rows.residuals(equations.origin, ols.slopes) * np.sqrt(rows.weights))[rows.rows.order]
        centred -= (np.add.reduceat(centred, firsts) / sizes).repeat(sizes)
        with_previous = centred * np.roll(centred, 1)
        with_previous[firsts] = 0.0
        ratios = np.add.reduceat(with_previous, firsts) / np.add.reduceat(np.square(centred), firsts)
        return list(if_clearly_positive(ratios * sizes / (sizes - 1), sizes - 1).tolist())


@kernel
def _held_out_squares(
    rows: _Folds,
    groups: Ints,
    alphas: Floats,
    squares: Floats,
    weights: Floats,
    cancellation: Floats,
    grams: Floats,
    work: Floats,
) -> None:
    """Fill each group's held-out `squares` by fold and alpha, its folds' `weights`, and its worst `cancellation`.

    The last of a group's `alphas` is 0. `grams` is scratch for each fold's Gram and then a training one.
    """
    count = len(grams) - 1
    train = grams[count]
    for k, group in enumerate(groups):
        start = rows.starts[group]
        size = rows.starts[group + 1] - start
        _sum_folds(rows, start, size, grams)
        for fold in range(count):
            weights[k, fold] = grams[fold, ONES, ONES]
            for i in range(len(train)):
                for j in range(i + 1):
                    total = 0.0
                    for other in range(count):  # subtracting would let a held-out outlier cancel digits
                        total += 0.0 if other == fold else grams[other, i, j]
                    train[i, j] = total
            lost = _solve_for_each_alpha(rows, train, alphas[k], work)
            if not lost <= cancellation[k]:
                cancellation[k] = lost if lost > 0 else np.inf
            for row in range(start, start + size):
                if rows.folds[row - start] == fold:
                    _add_squared_residuals(squares[k, fold], rows, row, work)


@inlined
def _add_squared_residuals(squares: Floats, rows: _Folds, row: int, work: Floats) -> None:
    """Add a row's weighted squared residual at each alpha, from the slopes in work[:, y]."""
    y = len(work) - 1
    residuals = work[y, y]
    for a in range(len(squares)):
        residuals[a] = rows.z[row, y]
    for j in range(rows.first, y):
        slopes = work[j, y]
        x = rows.z[row, j]
        for a in range(len(squares)):
            residuals[a] -= x * slopes[a]
    weight = rows.weights[row]
    for a in range(len(squares)):
        squares[a] += weight * residuals[a] * residuals[a]


@inlined
def _sum_folds(rows: _Folds, start: int, size: int, grams: Floats) -> None:
    m = rows.z.shape[1]
    for fold in range(len(grams)):
        for i in range(m):
            for j in range(i + 1):
                grams[fold, i, j] = 0.0
    for row in range(start, start + size):
        gram = grams[rows.folds[row - start]]
        for i in range(m):
            by = rows.weights[row] * rows.z[row, i]
            for j in range(i + 1):
                gram[i, j] += by * rows.z[row, j]


@inlined
def _solve_for_each_alpha(rows: _Folds, gram: Floats, alphas: Floats, work: Floats) -> float:
    """Leave the slopes in work[:, y], and return the sum over the columns of their squares over their pivots.

    L D goes below the diagonal of `work`, 1 / D on it, and L' above it.
    """
    y = len(gram) - 1
    cancellation = 0.0
    for i in range(rows.first, y + 1):
        for j in range(rows.first, min(i + 1, y)):
            entry = work[i, j]
            scale = rows.penalised[j] if i == j else 0.0
            if scale and rows.standardize and j != ONES:
                centred = gram[j, j] - gram[j, ONES] ** 2 / gram[ONES, ONES]
                cancellation += abs(gram[j, j] / centred)
                scale = centred / gram[ONES, ONES]
            product = gram[i, j]
            for a in range(len(alphas)):
                entry[a] = product + alphas[a] * scale
            for earlier in range(rows.first, j):
                _subtract_product(entry, work[i, earlier], work[earlier, j])
            if i == j:
                cancellation += abs(gram[j, j] / entry[-1])
                for a in range(len(alphas)):
                    entry[a] = 1 / entry[a]
            else:
                multiple, inverse = work[j, i], work[j, j]
                for a in range(len(alphas)):
                    multiple[a] = entry[a] * inverse[a]
    for j in range(y - 1, rows.first - 1, -1):
        for later in range(j + 1, y):
            _subtract_product(work[j, y], work[j, later], work[later, y])
    return cancellation


@inlined
def _subtract_product(total: Floats, one: Floats, two: Floats) -> None:
    for a in range(len(total)):
        total[a] -= one[a] * two[a]
