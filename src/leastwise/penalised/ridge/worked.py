"""The steps that ridge adds to the worked solution of `explain`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.coordinates import PREDICTORS
from leastwise.core.jit import Floats
from leastwise.errors import listing
from leastwise.model.excerpt import zap_small
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.render.document import Part
from leastwise.report.worked.sheet import MOST_SLOPES, Sheet
from leastwise.report.worked.steps import solve_system


def penalty(sheet: Sheet, *, fit: RidgeFit) -> Iterator[Part]:
    """The step that states the penalty, and forms X'WX + alpha D."""
    entries = "1 for each penalised column"
    if fit.standardize:
        entries = "each column's variance, which is the same as standardising the columns"
    if fit.standardize == "numbers":
        entries = "1 for each column of zeros and ones, and any other's variance"
    if parts_of(fit).solution.penalty.weights:
        entries += ", times the column's penalty weight"
    origin = f", chosen by {fit.error_method}" if fit.cv else ""
    yield "The penalty"
    yield (
        f"Ridge minimises RSS + alpha * b'Db, with alpha = {sheet.number(fit.alpha)}{origin}. "
        "Most textbooks write alpha as λ (lambda): it is the same number."
    )
    if _penalises_all_alike(fit):
        yield "Every coefficient is penalised alike, so D is the identity matrix, I."
    else:
        yield f"The diagonal of D holds {entries}; 0 leaves a coefficient free."
        yield sheet.square("D", _penalty_matrix(sheet, fit))
    yield sheet.square(_symbol(sheet, fit), _system(sheet, fit))


def solution(sheet: Sheet, *, fit: RidgeFit) -> Iterator[Part]:
    """The step that solves the penalised normal equations."""
    return solve_system(sheet, "penalised sum of squares", _symbol(sheet, fit), _system(sheet, fit))


def _penalty_matrix(sheet: Sheet, fit: RidgeFit) -> Floats:
    return np.diag(parts_of(fit).penalty_diagonal()[sheet.columns])


def _penalises_all_alike(fit: RidgeFit) -> bool:
    parts = parts_of(fit)
    return bool((parts.by_term(parts.penalty_diagonal()[: len(parts.estimate.coef)]) == 1).all())


def _symbol(sheet: Sheet, fit: RidgeFit) -> str:
    penalty = "I" if _penalises_all_alike(fit) else "D"
    return f"X'{sheet.W}X + alpha {penalty}"


def _system(sheet: Sheet, fit: RidgeFit) -> Floats:
    return sheet.excerpt.products[PREDICTORS, PREDICTORS] + fit.alpha * _penalty_matrix(sheet, fit)


def shrinkage(sheet: Sheet, *, fit: RidgeFit) -> Iterator[Part]:
    """The step that compares the coefficients with those of least squares."""
    yield "What the penalty did"
    if not fit.alpha:
        yield "With alpha 0 there is no penalty, so these are the coefficients of least squares."
        return
    if sheet.parts.estimate.is_iterated:
        yield "It made b'Db as a whole smaller. The iterative solver does not find least squares to set beside this."
        return
    if fit.ols_coef is None or np.isnan(fit.ols_coef).any():
        yield "Least squares has no single solution for these columns. The penalty picks out one."
        return
    listed = sheet.parts.positions(sheet.listed)
    terms = np.array(fit.terms)[listed]
    ols = fit.ols_coef[listed]
    ridge = fit.coef[listed]
    if parts_of(fit).solution.penalty.bounds:
        yield "Least squares is here fitted within the same bounds."
    yield sheet.by_coefficient({"least squares": ols, "ridge": ridge})
    is_slope = terms != fit.constant_term
    yield from _how_slopes_moved(terms[is_slope], ols[is_slope], ridge[is_slope])


def _how_slopes_moved(terms: Any, ols: Floats, ridge: Floats) -> Iterator[str]:
    change = zap_small(np.abs(ridge) - np.abs(ols), np.abs(ols))
    has_flipped = np.sign(ridge) * np.sign(ols) < 0
    moves = {
        "Nearer zero than in least squares": (change < 0) & ~has_flipped,
        "Further from zero": (change > 0) & ~has_flipped,
        "Of the other sign": has_flipped,
    }
    lists = [f"{move}: {listing(terms[chosen], MOST_SLOPES)}." for move, chosen in moves.items() if chosen.any()]
    if lists:
        yield " ".join(lists)
    conclusion = "The penalty makes b'Db as a whole smaller, accepting some bias for less variance."
    if (change > 0).any() or has_flipped.any():
        conclusion += " One slope can still grow or change sign, by taking over from a related term that shrank."
    yield conclusion
