"""The steps of a worked solution for least squares or ridge with an active bound, which no formula solves."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leastwise.core.coordinates import PREDICTORS, RESPONSE
from leastwise.core.jit import Floats
from leastwise.model.excerpt import zap_small
from leastwise.penalised.bounds import Bounds, in_words
from leastwise.render.document import Equation, Part
from leastwise.report.worked.sheet import Sheet


def solution(sheet: Sheet, *, bounds: Bounds, penalties: Floats | None = None) -> Iterator[Part]:
    """Show the coefficients, and that they meet the KKT conditions. `penalties` is the diagonal of ridge's alpha D."""
    coef = sheet.parts.estimate.coef
    yield "The coefficients within their bounds"
    yield in_words(bounds, coef, sheet.names)
    yield (
        "The solution of the normal equations is outside the bounds, and no formula gives the best one within them. "
        "A search finds which coefficients to hold at a bound, and the others solve their own equations. To check it, "
        "find by how much each equation is missed:"
    )
    yield Equation(f"pull = X'{sheet.W}(y - X b)" + ("" if penalties is None else " - alpha D b"))
    yield (
        "The pull is 0 for a coefficient between its bounds. It is 0 or less at a lower bound, and 0 or more at an "
        "upper one, so only a move past a bound could do better."
    )
    if sheet.is_elided:
        yield sheet.by_coefficient({"b": coef[sheet.listed]})
        return
    b = np.nan_to_num(coef[sheet.columns])
    system = sheet.excerpt.products[PREDICTORS, PREDICTORS]
    if penalties is not None:
        system = system + np.diag(penalties[sheet.columns])
    target = sheet.excerpt.products[PREDICTORS, RESPONSE]
    pull = np.zeros(len(coef))
    pull[sheet.columns] = zap_small(target - system @ b, np.abs(target) + np.abs(system) @ np.abs(b))
    yield sheet.by_coefficient({"b": coef[sheet.listed], "pull": pull[sheet.listed]})
