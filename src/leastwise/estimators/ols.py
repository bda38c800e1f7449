"""Least squares from a first pass, reading the rows again only when too few digits would survive."""

from __future__ import annotations

import numpy as np

from leastwise.core import solve
from leastwise.core.dd import DD
from leastwise.core.gram import Coordinates, cross_products
from leastwise.estimators.estimate import Estimate
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.first_pass import is_small
from leastwise.passes.grams import Grams

_LAST_DIGITS = 1e-15


def least_squares(grams: Grams, rows: Dataset | None) -> tuple[Estimate, float, Grams]:
    """The estimate, its relative error, and the grams that it rests on. Without `rows` there is no second pass."""
    gram, intercept = grams.total, grams.layout.spec.has_intercept
    moments = gram.moments()
    problem = solve.pose(gram, moments, grams.epsilons, intercept, centred=intercept)
    exact = problem.is_exact
    tolerance = _LAST_DIGITS if exact and is_small(gram.n, len(gram.low)) else solve.TOLERANCE
    solution = solve.solve(problem, tolerance)
    if solution.error > tolerance and (rows is None or rows.source.once):
        solution = solve.settled(solution)
    elif solution.error > tolerance and rows is not None:
        if exact or solution.doubt <= solve.TOLERANCE:
            solution = solve.refine(problem, solution, _rereader(rows.under(grams.layout)))
        if not exact and solution.error > solve.TOLERANCE:
            return least_squares(rows.grams(exact=True).coded(), rows)
    factor = solution.ldl
    kept, rss, effects = factor.kept, float(factor.pivots[-1]), factor.effects[1:]
    coef = np.where(kept, factor.slopes() * factor.units(), np.nan)
    slopes = DD(0.0 - factor.basis.hi[-1, :-1], 0.0 - factor.basis.lo[-1, :-1])
    n, rank = grams.n, np.count_nonzero(kept)
    tss = rss + float(effects @ effects)
    estimate = Estimate(factor.coordinates, slopes, coef, rss, tss, n, float(rank), moments, grams.epsilons, factor)
    return estimate, solution.error, grams


def _rereader(rows: CodedDataset) -> solve.Reread:
    def reread(coordinates: Coordinates, mix: DD) -> DD:
        products = rows.reduce(lambda piece: cross_products(piece.block, coordinates, mix) if piece.block.n else None)
        assert products
        return products

    return reread
