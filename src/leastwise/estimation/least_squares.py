"""Least squares from a first pass, reading the rows again only when too few digits would survive."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core import solve
from leastwise.core.coordinates import PREDICTORS, RESPONSE, SLOPES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Moments
from leastwise.core.ldl import LDL
from leastwise.core.products import cross_products
from leastwise.estimation import rounded_decimals
from leastwise.estimation.estimate import Estimate, OverBlocks, over_blocks
from leastwise.passes.dataset import CodedDataset, Dataset
from leastwise.passes.first_pass import is_small
from leastwise.passes.grams import Grams

_LAST_DIGITS = 1e-15  # the relative error allowed where a second pass costs next to nothing


@dataclass(frozen=True, eq=False, slots=True)
class LeastSquares:
    """The estimate, its relative error, and the Grams that it rests on: exact ones, if the first would not do.

    `gram_error` is the relative error of the variances and the RSS that those Grams would give alone. `is_refined`
    tells whether the rows were read again for the residuals.
    """

    estimate: Estimate
    error: float
    grams: Grams
    gram_error: float
    is_refined: bool


def least_squares(grams: Grams, rows: Dataset | None, *, refines: bool = True, sums_again: bool = True) -> LeastSquares:
    """Solve the normal equations X'WX b = X'Wy, aliasing columns that differ only by rounded decimals.

    Without `rows` there is no second pass, and unless it `refines`, none for accuracy. Unless it `sums_again`, a
    fast Gram is refined only if that will do, and is never replaced. The equations are solved again with larger
    epsilons for as long as rounded decimals explain some column's tiny remainder.
    """
    fit = partial(_solved, rows=rows if refines else None, sums_again=sums_again)
    fitted = fit(grams)
    if grams.decimal_epsilons is not None:
        return fitted
    while fitted.grams.total.is_exact:  # a fast Gram that has a tiny pivot is about to be replaced
        solved_from = fitted.grams
        estimate = fitted.estimate
        relations = rounded_decimals.tiny_relations(
            estimate.factor, estimate.moments, solved_from.layout, estimate.df_resid
        )
        if not relations:
            break
        readable = rows.under(solved_from.layout) if rows and not rows.source.once else None
        epsilons = rounded_decimals.epsilons_for(relations, solved_from, estimate.moments, readable)
        if (epsilons <= solved_from.epsilons).all():
            break
        # Fixed effects are fitted from the sums by level, which the fitted Grams no longer have.
        summed = grams if solved_from.layout.effects else solved_from
        fitted = fit(replace(summed, decimal_epsilons=np.maximum(epsilons, solved_from.epsilons)))
    return fitted


def _solved(grams: Grams, rows: Dataset | None, *, sums_again: bool = True) -> LeastSquares:
    """Solve once. If the error bound is too large and `rows` can be read again, refine or sum an exact Gram."""
    if grams.layout.spec.absorbed:
        from leastwise.least_squares.fixed_effects.within_estimator import absorbed_least_squares

        return absorbed_least_squares(grams, rows)
    gram = grams.total
    has_intercept = grams.layout.spec.has_intercept
    moments = gram.moments()
    equations = solve.normal_equations(gram, moments, grams.epsilons, intercept=has_intercept, centred=has_intercept)
    tolerance = _LAST_DIGITS if equations.is_exact and is_small(gram.n, len(gram.low)) else solve.TOLERANCE
    solution = solve.solve(equations, tolerance)
    gram_error = max(solution.variance_error_bound, solution.rss_error)
    is_inaccurate = solution.error > tolerance
    is_refined = False
    is_too_rough = not sums_again and gram_error > solve.TOLERANCE and not gram.has_spare_digits
    if is_inaccurate and (rows is None or rows.source.once or is_too_rough):
        solution = solve.finalised(solution)
    elif is_inaccurate and rows is not None:
        # Refining a fast Gram repairs y's remainder alone, so error in the predictors needs the exact one.
        if gram.has_spare_digits and not equations.is_exact and gram_error <= solve.TOLERANCE:
            solution = solve.refine(equations, solution, solve.from_products(equations))
        elif equations.is_exact or solution.variance_error_bound <= solve.TOLERANCE:
            solution = solve.refine(equations, solution, rereading(rows.under(grams.layout)))
            is_refined = True
        if sums_again and not equations.is_exact and solution.error > solve.TOLERANCE:
            return _solved(rows.grams(exact=True).coded(), rows)
    estimate = estimate_of(solution.ldl, grams, moments)
    return LeastSquares(
        estimate=estimate, error=solution.error, grams=grams, gram_error=gram_error, is_refined=is_refined
    )


def is_overdetermined(ols: Estimate, grams: Grams) -> bool:
    """Whether there are more rows than the rank, so that least squares need not interpolate them."""
    return ols.df_resid > 0 and ols.rank < grams.total.n


def estimate_of(factor: LDL, grams: Grams, moments: Moments) -> Estimate:
    """The estimate that a factored Gram gives. An aliased column's coefficient is NaN."""
    kept = factor.kept
    rank = np.count_nonzero(kept)
    coef = factor.slopes() * factor.units()
    if rank < len(kept):
        coef[~kept] = np.nan
    rss = float(factor.pivots[RESPONSE])
    whitened = factor.whitened_coef[SLOPES]
    of_y = (RESPONSE, PREDICTORS)
    return Estimate(
        coordinates=factor.coordinates,
        slopes=DD(0.0 - factor.basis.hi[of_y], 0.0 - factor.basis.lo[of_y]),  # never a negative zero
        coef=coef,
        rss=rss,
        tss=rss + float(whitened @ whitened),
        n=grams.n,
        rank=float(rank),
        moments=moments,
        epsilons=grams.epsilons,
        ldl=factor,
    )


def rereading(rows: CodedDataset) -> solve.Reread:
    """The function by which iterative refinement reads the rows again, for the cross-products of some combinations."""
    return partial(_reread, over_blocks(rows))


def _reread(over: OverBlocks, coordinates: Coordinates, combinations: DD) -> DD:
    products: DD = over(partial(cross_products, coordinates=coordinates, combinations=combinations))
    return products
