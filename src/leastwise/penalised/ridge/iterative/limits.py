"""What iteration cannot do, each with the way round it."""

from __future__ import annotations

import numpy as np

from leastwise.errors import LeastwiseError, option, quoted
from leastwise.passes import guards
from leastwise.penalised.sparse.design import SparseDesign
from leastwise.sources.base import Source
from leastwise.validation.search import Search

MAX_FREE_COLUMNS = 1_000


class NotConverged(LeastwiseError):
    """The direct solver may still manage, if the model is within its limits."""


def obstacle(search: Search, source: Source) -> LeastwiseError | None:
    """Why this cannot be done by iteration, if it cannot."""
    if source.remote:
        return LeastwiseError(
            "The iterative solver holds the rows on one machine, and these are on a cluster. Collect them first, or "
            f"keep to {guards.MAX_COLUMNS:,} columns and leave {option('solver')} out."
        )
    if search.scheme is not None and search.fold_plan is None:
        return without_leverages()
    if search.alpha == 0 or (search.grid is not None and not np.all(search.grid)):
        return LeastwiseError(
            f"Alpha 0 is least squares, which takes the direct solver and at most {guards.MAX_COLUMNS:,} columns. "
            "Give only alphas above 0."
        )
    return None


def without_leverages() -> LeastwiseError:
    return LeastwiseError(
        "Leave-one-out and GCV need the leverages, which the iterative solver for very many columns does not find. "
        f"Give a number of folds, as in {option('cv', 10)}."
    )


def check_free_columns(count: int) -> None:
    if count > MAX_FREE_COLUMNS:
        raise NotConverged(
            f"{count:,} columns are unpenalised, over the iterative solver's limit of {MAX_FREE_COLUMNS:,}. "
            f"Name fewer in {option('unpenalized')}."
        )


def aliased_free_column(name: str) -> NotConverged:
    return NotConverged(
        f"{quoted(name)} is unpenalised, and is all but a combination of the other unpenalised columns, which the "
        f"iterative solver cannot tell apart. Leave it out of {option('unpenalized')}."
    )


def not_converged(alpha: float, design: SparseDesign) -> NotConverged:
    remedy = "Give a larger alpha"
    if guards.can_solve_directly(len(design.weights), design.full_width - 2):
        remedy += f", or {option('solver', 'direct')}"
    return NotConverged(
        f"The iterative solver did not converge at alpha = {alpha:g}: the columns are too nearly dependent for so "
        f"slight a penalty. {remedy}."
    )


def direct_advice(rows: int, columns: int) -> str:
    """How to get what an iterative fit of this size lacks."""
    if not guards.can_solve_directly(rows, columns):
        return "That takes the direct solver, and this model is over its limits."
    if guards.USUAL_FOLDS * columns**2 > guards.MAX_FOLD_CELLS and rows > columns:
        return f"For that, refit with {option('solver', 'direct')} and a number for alpha, which is far slower."
    return f"For that, refit with {option('solver', 'direct')}, which is far slower."
