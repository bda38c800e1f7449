"""Least squares from a first pass, reading the rows again only when too few digits would survive."""

from __future__ import annotations

import numpy as np

from leastwise.core import solve
from leastwise.core.dd import DD
from leastwise.core.gram import Coordinates, Summary, cross_products
from leastwise.design.design import Design
from leastwise.estimators.estimate import Estimate
from leastwise.passes.dataset import Rows, Totals, finish
from leastwise.passes.first_pass import is_small

_LAST_DIGITS = 1e-15


def least_squares(totals: Totals, rows: Rows | None) -> tuple[Estimate, float, Totals]:
    """The estimate, its relative error, and the totals that it rests on. Without `rows` there is no second pass."""
    summary, intercept = totals.summary, totals.coding.model.intercept
    moments = summary.moments()
    problem = solve.pose(summary, moments, totals.precision, intercept, centred=intercept)
    exact = problem.is_exact
    tolerance = _LAST_DIGITS if exact and is_small(summary.n, len(summary.low)) else solve.TOLERANCE
    solution = solve.solve(problem, tolerance)
    if solution.error > tolerance and (rows is None or rows.source.once):
        solution = solve.settled(solution)
    elif solution.error > tolerance and rows is not None:
        if exact or solution.doubt <= solve.TOLERANCE:
            solution = solve.refine(problem, solution, _rereader(rows.under(totals.design)))
        if not exact and solution.error > solve.TOLERANCE:
            return least_squares(finish(rows.tally(exact=True)), rows)
    factor = solution.factor
    kept, rss, effects = factor.kept, float(factor.pivots[-1]), factor.effects[1:]
    coef = np.where(kept, factor.slopes() * factor.units(), np.nan)
    slopes = DD(0.0 - factor.basis.hi[-1, :-1], 0.0 - factor.basis.lo[-1, :-1])
    n, rank = observations(totals.design, summary), np.count_nonzero(kept)
    tss = rss + float(effects @ effects)
    estimate = Estimate(factor.coordinates, slopes, coef, rss, tss, n, float(rank), moments, totals.precision, factor)
    return estimate, solution.error, totals


def observations(design: Design, summary: Summary) -> int:
    return round(summary.weight) if design.weight_kind == "frequency" else summary.n


def _rereader(rows: Rows) -> solve.Reread:
    def reread(coordinates: Coordinates, mix: DD) -> DD:
        products = rows.reduce(lambda piece: cross_products(piece.block, coordinates, mix) if piece.block.n else None)
        assert products
        return products

    return reread
