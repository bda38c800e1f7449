"""Fit the slopes on the columns less their effects, which gives those of the regression on dummies."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from leastwise.core import solve
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION, Gram
from leastwise.core.ldl import LDL, Problem
from leastwise.core.levels.sums import lower_products, to_user_units
from leastwise.core.numbering import ONES, RESPONSE, X_COLUMNS
from leastwise.design.absorbed.effects import Effects
from leastwise.estimation.least_squares import LeastSquares, estimate_of, rereading
from leastwise.least_squares.fixed_effects.rank import rank_of
from leastwise.least_squares.fixed_effects.singletons import Kept, with_digits_restored, without_singletons
from leastwise.least_squares.fixed_effects.within import Within, within
from leastwise.passes.dataset import Dataset
from leastwise.passes.first_pass import is_small
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.level_sums import LevelTotals


def absorbed_least_squares(summed: Grams, rows: Dataset | None, *, keeps_singletons: bool = False) -> LeastSquares:
    """From exact, coded Grams with their sums by level. The `rows` are read again only if too few digits survive."""
    assert summed.by_level
    kept = Kept(summed.total, summed.by_level.totals(summed.total.coordinates), alone=0)
    if not keeps_singletons:
        kept = without_singletons(summed.layout.spec, kept.gram, kept.totals)
    if kept.alone:
        kept = with_digits_restored(summed.layout, kept, rows)
    grams = Grams(
        summed.layout, {ALL_ROWS: kept.gram}, replace(summed.counts, alone=kept.alone), of_decimals=summed.of_decimals
    )
    swept = within(kept.gram, kept.totals)
    problem = _problem(grams, swept)
    effects = _effects(kept.gram, kept.totals, swept, problem)
    solution = solve.solve(problem)
    gram_error = max(solution.doubt, solution.rss_error)
    is_refined = False
    if solution.error > solve.TOLERANCE and rows and not rows.source.once and not problem.skip[RESPONSE]:
        is_refined = True
        solution = solve.refine(problem, solution, rereading(rows.under(replace(grams.layout, effects=effects))))
    elif solution.error > solve.TOLERANCE:
        solution = solve.settled(solution)
    if not is_small(kept.gram.n, len(problem.error)) and not _cancels(kept.gram, effects, solution.ldl):
        effects = replace(effects, keeps_remainders=False)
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


def _problem(grams: Grams, swept: Within) -> Problem:
    """A column is skipped, and made zero, if no more is left of it than its rounding and the arithmetic's."""
    gram = grams.total
    whole = solve.pose(gram, gram.moments(), grams.epsilons, intercept=False, centred=True)
    products = swept.products
    is_absorbed = products.hi.diagonal() <= (swept.error + whole.rounding) ** 2
    products[is_absorbed] = DD.of(0.0)
    products[:, is_absorbed] = DD.of(0.0)
    return replace(
        whole,
        coordinates=replace(gram.coordinates, origin=np.zeros(len(is_absorbed))),
        products=products,
        error=swept.error,
        skip=is_absorbed,
        is_exact=True,
    )


def _effects(gram: Gram, totals: LevelTotals, swept: Within, problem: Problem) -> Effects:
    """It puts the effects of `swept` into the user's units."""
    spans = totals.spans
    count = len(totals.rows)
    largest = next(span for span in spans if not span.start)
    rank = rank_of(totals.table, spans, totals.rows, swept.effects.hi[ONES])
    groups = np.zeros(count, np.int32)
    if len(spans) > 1:
        groups = np.concatenate(totals.table.components(largest, slice(largest.stop, count)))
    absorbed = np.flatnonzero(problem.skip[X_COLUMNS]) + X_COLUMNS.start
    to_user_units(swept.effects, gram.coordinates, with_origin=largest)
    return Effects(
        levels=totals.levels,
        values=swept.effects,
        weights=swept.weights.hi / gram.coordinates.weight_scale / gram.coordinates.weight_scale,
        rows=totals.rows,
        groups=groups,
        components=rank.components,
        rank=rank.value,
        is_rank_exact=rank.is_exact,
        keeps_remainders=True,
        constant_within={j: _absorbing_factor(j, gram, totals, swept, problem) for j in absorbed.tolist()},
    )


def _absorbing_factor(j: int, gram: Gram, totals: LevelTotals, swept: Within, problem: Problem) -> int | None:
    """The smallest factor that alone leaves nothing of column j: G_jj - sum(T^2 / weight) is zero."""
    floor = (problem.error[j] + problem.rounding[j]) ** 2
    for factor, span in sorted(enumerate(totals.spans), key=lambda item: -item[1].start):
        sums = totals.sums[j : j + 1, span].copy()
        if (gram.products[j, j] - lower_products(sums / swept.weights[span], sums)[0, 0]).hi <= floor:
            return factor
    return None


def _cancels(gram: Gram, effects: Effects, factor: LDL) -> bool:
    """Whether the remainder of some column, or of y, is far smaller than the values and effects that make it."""
    values = effects.values.hi
    sizes = np.maximum(-gram.low, gram.high) + len(effects.levels) * np.maximum(-values.min(axis=1), values.max(axis=1))
    addends = np.abs(factor.basis.hi) @ (sizes * gram.coordinates.scale) * math.sqrt(gram.products.hi[ONES, ONES])
    return bool((addends > FLOAT64_CANCELLATION * np.sqrt(factor.pivots))[ONES + 1 :].any())
