"""The within estimator: least squares on the columns less their fixed effects.

By the Frisch-Waugh-Lovell theorem (Frisch and Waugh, 1933; Lovell, 1963), its slopes and residuals are those of the fit
with all the dummies D. With G = Z'WZ, T = D'WZ and any effects A, (Z - DA)'W(Z - DA) = G - A'T - (T - D'WD A)'A. The
last bracket is the residual of the effects' equations, so the error of the whole is of second order in that of A.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core import solve
from leastwise.core.coordinates import DATA_COLUMNS, ONES, RESPONSE, X_COLUMNS
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.sums import lower_products, to_user_units, zeros
from leastwise.core.gram import EXACT_NOISE, FLOAT64_CANCELLATION, Gram
from leastwise.core.grouping import Codes
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL, NormalEquations
from leastwise.design.absorbed_slopes import LevelSlopes
from leastwise.design.fixed_effects import NULL_TOLERANCE, FixedEffects
from leastwise.design.layout import Layout
from leastwise.design.terms.absorbed import Levels
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import LeastSquares, estimate_of, rereading
from leastwise.least_squares.fixed_effects.conjugate_gradients import EffectsSolver
from leastwise.least_squares.fixed_effects.equations import Equations
from leastwise.least_squares.fixed_effects.rank import Kept, rank_of, sums_of, with_digits_restored, without_singletons
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.first_pass import is_small
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.level_sums import LevelTotals
from leastwise.sources.columns import Labels
from leastwise.sources.levels import sorted_levels
from leastwise.threads import one_blas_thread

_FEW_PAIRS = 2**18
_ACCURATE_ENOUGH = 1e-10  # a bound on the effects' relative error. That of the slopes is its square
_LEVEL_NOISE = 4  # times an exact Gram's error, which allows for the rounding of the sums by level too


@dataclass(frozen=True, slots=True, kw_only=True)
class Within:
    """The cross-products of the columns after the within transformation, in the Gram's coordinates.

    `products` and `error` are as in a Gram, with nothing left of the ones. `effects` solve the `equations`, with
    a random null vector of D in the place of the ones. `null_vectors` has that and any others.
    """

    products: DD
    error: Floats
    effects: DD
    null_vectors: list[Floats]
    equations: Equations


def within(gram: Gram, totals: LevelTotals) -> Within:
    """Project the fixed effects out of a Gram. It may zero the weights in the `totals`' sums."""
    equations = Equations.of(totals)
    system = equations.system
    sums = equations.sums
    effects = DD(np.zeros(sums.hi.shape), np.zeros(sums.hi.shape))  # whose pages the solver's threads then fetch
    m = len(gram.error)
    null_rows = [ONES, *range(m, len(sums.hi))]
    if len(totals.levels) > 2 or (totals.slopes and system.size):  # noqa: PLR2004  or components give the null space
        for row in null_rows:
            equations.randomise(effects.hi[row], seed=row)
    norms = np.pad(gram.error, (0, len(sums.hi) - m), constant_values=gram.error[ONES]) / math.sqrt(EXACT_NOISE)
    solver = equations.solver(sums, effects, norms)
    with one_blas_thread():
        solver.solve()
        products = _products(gram, solver)
        if system.size and not _is_accurate_enough(gram, solver, products):
            solver.refine()
            products = _products(gram, solver)
    error = (
        _LEVEL_NOISE * gram.error + solver.errors[:m] + math.sqrt(EXACT_NOISE) * equations.term_norms(effects.hi[:m])
    )
    error[ONES] = 0.0
    return Within(
        products=products,
        error=error,
        effects=effects[:m],
        null_vectors=[effects.hi[row] for row in null_rows],
        equations=equations,
    )


def _products(gram: Gram, solver: EffectsSolver) -> DD:
    """G - A'T - (T - D'WD A)'A, in the lower triangle."""
    data = slice(ONES + 1, len(gram.error))
    effects = solver.effects[data]
    correction = np.tril(solver.residuals[data] @ effects.hi[:, solver.system.eliminated :].T)
    products = zeros(*gram.products.hi.shape)
    products[DATA_COLUMNS, DATA_COLUMNS] = (
        gram.products[DATA_COLUMNS, DATA_COLUMNS] - lower_products(effects, solver.sums[data]) - correction
    )
    return products


def _is_accurate_enough(gram: Gram, solver: EffectsSolver, products: DD) -> bool:
    """Whether refining would cost time and add nothing, the errors being tiny beside every combination of columns."""
    if solver.factor or len(solver.system.table.partners) < _FEW_PAIRS:
        return False
    if solver.errors[ONES] > NULL_TOLERANCE * math.sqrt(gram.coordinates.scale_weights(gram.low[ONES])):
        return False
    lower = products.hi[DATA_COLUMNS, DATA_COLUMNS]
    if not (lower.diagonal() > 0).all():
        return False
    norms = np.sqrt(lower.diagonal())
    weakest = math.sqrt(max(np.linalg.eigvalsh(lower / norms / norms[:, None])[0], 0.0))
    return bool((solver.errors[ONES + 1 : len(gram.error)] <= _ACCURATE_ENOUGH * weakest * norms).all())


def absorbed_least_squares(summed: Grams, rows: Dataset | None, *, keeps_singletons: bool = False) -> LeastSquares:
    """Fit the within estimator from exact, coded Grams with their sums by level.

    The `rows` are read again only if too few digits survive.
    """
    assert summed.by_level
    kept = Kept(summed.total, summed.by_level.totals(summed.total.coordinates), singletons=0)
    if not keeps_singletons:
        kept = without_singletons(summed.layout.spec, kept.gram, kept.totals)
    if kept.singletons:
        kept = with_digits_restored(summed.layout, kept, rows)
    grams = Grams(
        summed.layout,
        {ALL_ROWS: kept.gram},
        replace(summed.counts, singletons=kept.singletons),
        decimal_epsilons=summed.decimal_epsilons,
    )
    demeaned = within(kept.gram, kept.totals)
    problem = _within_equations(grams, demeaned)
    effects = _fixed_effects(kept.gram, kept.totals, demeaned, problem)
    solution = solve.solve(problem)
    gram_error = max(solution.variance_error_bound, solution.rss_error)
    is_refined = False
    if solution.error > solve.TOLERANCE and rows and not rows.source.once and not problem.skip[RESPONSE]:
        is_refined = True
        solution = solve.refine(problem, solution, rereading(rows.under(replace(grams.layout, effects=effects))))
    elif solution.error > solve.TOLERANCE:
        solution = solve.finalised(solution)
    if not is_small(kept.gram.n, len(problem.error)) and not _cancels(kept.gram, effects, solution.ldl):
        effects = replace(effects, needs_double_double=False)
    grams = replace(grams, layout=replace(grams.layout, effects=effects))

    moments = kept.gram.moments()
    slopes_only = estimate_of(solution.ldl, grams, moments)
    rank = min(effects.rank, grams.n - round(slopes_only.rank))  # a bound may pass the number of rows
    estimate = replace(
        slopes_only,
        rank=slopes_only.rank + rank,
        absorbed_rank=rank,
        tss=float((moments.sd[RESPONSE] * problem.coordinates.residual_scale) ** 2 * moments.weight),
    )
    return LeastSquares(
        estimate=estimate, error=solution.error, grams=grams, gram_error=gram_error, is_refined=is_refined
    )


def _within_equations(grams: Grams, demeaned: Within) -> NormalEquations:
    """The slopes' normal equations. A column with no more left than rounding error is skipped, and made zero."""
    gram = grams.total
    whole = solve.normal_equations(gram, gram.moments(), grams.epsilons, intercept=False, centred=True)
    products = demeaned.products
    is_absorbed = products.hi.diagonal() <= (demeaned.error + whole.rounding) ** 2
    products[is_absorbed] = DD.of(0.0)
    products[:, is_absorbed] = DD.of(0.0)
    return replace(
        whole,
        coordinates=replace(gram.coordinates, origin=np.zeros(len(is_absorbed))),
        products=products,
        error=demeaned.error,
        skip=is_absorbed,
        is_exact=True,
    )


def _fixed_effects(gram: Gram, totals: LevelTotals, demeaned: Within, problem: NormalEquations) -> FixedEffects:
    """The fitted `FixedEffects`, with their rank. It converts those of `demeaned` to the user's units in place."""
    spans = totals.spans
    count = len(totals.rows)
    largest = next(span for span in spans if not span.start)
    equations = demeaned.equations
    rank = rank_of(totals, equations, demeaned.null_vectors)
    groups = np.zeros(count, np.int32)
    if len(spans) > 1:
        groups = np.concatenate(totals.table.components(largest, slice(largest.stop, count)))
    absorbed = np.flatnonzero(problem.skip[X_COLUMNS]) + X_COLUMNS.start
    to_user_units(demeaned.effects, gram.coordinates, with_origin=largest)
    weights = equations.of_levels(equations.system.weights).hi
    return FixedEffects(
        levels=totals.levels,
        values=equations.of_levels(demeaned.effects),
        slopes=equations.slopes(demeaned.effects, gram.coordinates),
        weights=weights / gram.coordinates.weight_scale / gram.coordinates.weight_scale,
        rows=totals.rows,
        groups=groups,
        components=rank.components,
        rank=rank.value,
        is_rank_exact=rank.is_exact,
        needs_double_double=True,
        constant_within={j: _absorbing_factor(j, gram, equations, problem) for j in absorbed.tolist()},
    )


def _absorbing_factor(j: int, gram: Gram, equations: Equations, problem: NormalEquations) -> int | None:
    """The smallest factor that alone leaves nothing of column j: G_jj - sum(T^2 / weight) is zero."""
    floor = (problem.error[j] + problem.rounding[j]) ** 2
    for factor, span in sorted(enumerate(equations.columns), key=lambda item: -item[1].start):
        sums = equations.sums[j : j + 1, span].copy()
        if (gram.products[j, j] - lower_products(sums / equations.system.weights[span], sums)[0, 0]).hi <= floor:
            return factor
    return None


def _cancels(gram: Gram, effects: FixedEffects, factor: LDL) -> bool:
    """Whether the remainder of some column, or of y, is far smaller than the values and effects that make it."""
    sizes = np.maximum(-gram.low, gram.high)
    counted = [
        (len(effects.levels), effects.values.hi),
        *((each.count, each.values.hi) for each in effects.slopes.values()),
    ]
    for count, values in counted:
        sizes = sizes + count * np.maximum(-values.min(axis=1), values.max(axis=1))
    addends = np.abs(factor.basis.hi) @ (sizes * gram.coordinates.scale) * math.sqrt(gram.products.hi[ONES, ONES])
    return bool((addends > FLOAT64_CANCELLATION * np.sqrt(factor.pivots))[ONES + 1 :].any())


def nested_rank(estimate: Estimate, rows: CodedDataset, others: Sequence[int], *, with_slopes: bool) -> int:
    """The rank that the nested absorbed factors add to the `others`, by their slopes too if `with_slopes`."""
    effects = rows.layout.effects
    assert effects
    if len(others) == len(effects.levels):
        return 0

    def rank_of_dummies(factors: Sequence[int]) -> int:
        return effects.rank_of_only(factors) or counted_rank(rows, factors)

    if effects.slopes and not with_slopes:
        return rank_of_dummies(range(len(effects.levels))) - rank_of_dummies(others)
    return max(estimate.absorbed_rank - rank_of_dummies(others) - effects.slope_count(others), 0)


def counted_rank(rows: CodedDataset, factors: Sequence[int]) -> int:
    """The rank of the dummies of these absorbed `factors` alone, without slopes, on the fitted rows, by one pass."""
    spec = rows.layout.spec
    absorbed = tuple(replace(spec.absorbed[factor], slopes=()) for factor in factors)
    layout = replace(rows.layout, spec=replace(spec, absorbed=absorbed), effects=None)
    summed = rows.reduce(partial(_sums_by, layout, factors))
    assert summed
    return absorbed_least_squares(summed, None, keeps_singletons=True).estimate.absorbed_rank


def _sums_by(layout: Layout, factors: Sequence[int], piece: Piece) -> Grams | None:
    if not piece.block.n:
        return None
    levels = [
        [piece.usable(column) for column in piece.rows.absorbed[factor][: len(each.expressions)]]
        for factor, each in zip(factors, layout.spec.absorbed, strict=True)
    ]
    return sums_of(layout, piece.block.original, levels)


@dataclass(frozen=True, kw_only=True)
class FactorEffects:
    """One factor's effects, with an entry for each level in display order. The connected `groups` count from 1.

    `slopes` has a row for each slope variable, with NaN where it is aliased. The effects are where those are all 0.
    """

    names: list[str]
    values: Floats
    slopes: Floats
    rows: Ints
    groups: Ints


def net_effects(estimate: Estimate, effects: FixedEffects | LevelSlopes) -> DD:
    """The effect of each of the N levels, or each slope, A_y - A_X b, before any is chosen as a baseline."""
    scale = estimate.coordinates.scale
    combination = DD(np.append(-estimate.slopes.hi, 1.0), np.append(-estimate.slopes.lo, 0.0)) * (
        scale / scale[RESPONSE]
    )
    combination[ONES] = DD.of(0.0)
    values: DD = (combination[None] @ effects.values)[0]
    return values


def level_effects(estimate: Estimate, effects: FixedEffects) -> list[FactorEffects]:
    """Each level's effect, a = A_y - A_X b, so that a row's prediction is x b plus its levels' effects.

    Only such sums are determined. So in each connected group the first level of every later factor is set to 0, and the
    first factor takes up the rest, the intercept included.
    """
    values = net_effects(estimate, effects)
    slopes = [np.empty((0, len(levels))) for levels in effects.levels]
    for factor, each in effects.slopes.items():
        written = each.as_written(net_effects(estimate, each))
        values[effects.spans[factor]] = values[effects.spans[factor]] + written[ONES]
        slopes[factor] = np.where(each.weights.reshape(each.count, -1) > 0, written.hi[ONES + 1 :], np.nan)
    orders = [_shown_order(levels) for levels in effects.levels]
    numbers = [order + span.start for order, span in zip(orders, effects.spans, strict=True)]
    groups = _by_first_appearance(effects.groups, numbers[0])
    for positions in numbers[1:]:
        baselines = values[positions[np.unique(groups[positions], return_index=True)[1]]]
        values[positions] = values[positions] - baselines[groups[positions]]
        values[numbers[0]] = values[numbers[0]] + baselines[groups[numbers[0]]]
    return [
        FactorEffects(
            names=levels[order].names(),
            values=values.hi[positions],
            slopes=own[:, order],
            rows=effects.rows[positions].astype(np.int64),
            groups=groups[positions] + 1,
        )
        for levels, order, positions, own in zip(effects.levels, orders, numbers, slopes, strict=True)
    ]


def _shown_order(levels: Levels) -> Ints:
    keys = []
    for column in levels.columns:
        if isinstance(column, Labels):
            positions = {name: k for k, name in enumerate(sorted_levels(column.levels))}
            keys.append(np.array([positions[name] for name in column.levels])[column.codes])
        else:
            keys += [column.hi, column.exact().lo]
    return np.lexsort(keys[::-1])


def _by_first_appearance(groups: Codes, order: Ints) -> Ints:
    """The `groups` renumbered from 0, as they first appear among the levels in this `order`."""
    firsts = np.unique(groups[order], return_index=True)[1]
    return np.argsort(np.argsort(firsts))[groups]
