"""Refuse more models than memory could hold, before it is spent on them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.design.spec import Spec
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import LeastwiseError
from leastwise.formula.syntax import Name
from leastwise.passes.many.chunks import RowChunk
from leastwise.passes.many.grouping import Grouping
from leastwise.sources.columns import Labels, as_labels

MAX_FITS = 10**6
MAX_SINGLY_FITTED = 10**5
MAX_CELLS = 10**8  # fits x folds x columns^2
_CELLS_IN_A_PATH = 30  # of cross-products, that take as much memory as one coefficient does along the alphas


class TooManyFits(LeastwiseError):
    """It is about them all, so it is never the reason that one of them failed."""


def check_fits(count: int, columns: float, *, most: int, folds: int = 1, cells_a_column: int | None = None) -> None:
    """`columns` counts the ones and y. Without `cells_a_column`, each fit keeps all their products."""
    limit = min(most, int(MAX_CELLS / (folds * columns * (cells_a_column or columns))))
    if count > max(limit, 1):
        by_fold = f" and {folds:,} folds" if folds > 1 else ""
        raise TooManyFits(
            f"This asks for at least {count:,} fits, over the limit of {limit:,} for about {columns:,.0f} "
            f"columns{by_fold}. Use fewer terms, or fit a part of the groups or responses at a time."
        )


@dataclass(frozen=True, kw_only=True)
class SizeCheck:
    """For models that are fitted one by one, each with a Gram for each of its `folds`.

    One that `is_penalised` and has fewer rows than columns keeps its path in their place.
    """

    spec: Spec
    folds: int
    is_penalised: bool

    def __call__(self, count: int, chunk: RowChunk, grouping: Grouping) -> None:
        if not chunk.length:
            return
        widths = [_usual_width(variable, chunk, grouping) for variable in self.spec.variables]
        columns = 2 + sum(math.prod(widths[k] for k in crossing) for crossing in self.spec.crossings)
        rows = chunk.length / max(len(grouping.values), 1)
        is_wide = self.is_penalised and chunk.is_last and max(rows, _CELLS_IN_A_PATH) < columns
        if is_wide:
            check_fits(count, columns, most=MAX_SINGLY_FITTED, cells_a_column=_CELLS_IN_A_PATH)
        else:
            check_fits(count, columns, most=MAX_SINGLY_FITTED, folds=self.folds)


def _usual_width(variable: Variable, chunk: RowChunk, grouping: Grouping) -> float:
    """For a column of categories, the mean number of its levels in a group."""
    column = chunk.columns[variable.expression.text] if isinstance(variable.expression, Name) else None
    if column is None or not (isinstance(variable, FactorTerm) or isinstance(column, Labels)):
        return max(variable.width, 1)
    labels = as_labels(column)
    is_counted = (grouping.codes >= 0) & ~labels.missing()
    pairs = np.unique((grouping.codes * len(labels.levels) + labels.codes)[is_counted])
    return len(pairs) / max(len(grouping.values), 1)
