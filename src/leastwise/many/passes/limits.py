"""Refuse more models than memory could hold, before it is spent on them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import Spec
from leastwise.design.terms.base import Variable
from leastwise.design.terms.cut import CutTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.undecided import UndecidedTerm
from leastwise.errors import LeastwiseError
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Name, names_in
from leastwise.many.passes.bad_cells import bisected
from leastwise.many.passes.chunks import RowChunk
from leastwise.many.passes.grouping import NO_GROUP, Grouping, Label, label_of
from leastwise.passes import guards
from leastwise.sources.columns import Batch, Labels

MAX_FITS = 10**6
MAX_SINGLY_FITTED = 10**5
MAX_CELLS = 10**8  # fits x folds x columns^2
_CELLS_IN_A_PATH = 30  # of cross-products, that take as much memory as one coefficient does along the alphas
_MOST_LEVELS = 2**32
K = TypeVar("K")


class TooManyFits(LeastwiseError):
    """It is about them all, so it is never the reason that one of them failed."""


def check_fits(count: int, columns: float, *, most: int, cells_a_column: int | None = None) -> None:
    """`columns` counts the ones and y. Without `cells_a_column`, each fit keeps all their products."""
    _require_room(count, columns * (cells_a_column or columns), columns, most=most, folds=1)


def _require_room(count: int, cells: float, columns: float, *, most: int, folds: int) -> None:
    """Each fit keeps so many `cells`, on average."""
    limit = min(most, int(MAX_CELLS / cells))
    if count > max(limit, 1):
        by_fold = f" and {folds:,} folds" if folds > 1 else ""
        raise TooManyFits(
            f"This asks for at least {count:,} fits, over the limit of {limit:,} for about {columns:,.0f} "
            f"columns{by_fold}. Use fewer terms, or fit a part of the groups or responses at a time."
        )


@dataclass(frozen=True, kw_only=True)
class SizeCheck:
    """For models that are fitted one by one, each with a Gram for each of its `folds`.

    One that `is_penalised` keeps its path in their place if it `is_iterated`, has fewer rows than columns, or is too
    large for them. Least squares is then refused by its own limits, and keeps nothing.
    """

    spec: Spec
    folds: int
    is_penalised: bool
    is_iterated: bool = False

    def require_room(self, count: int, columns: Floats, rows: Floats | None) -> None:
        """For `count` members, in groups of these sizes. `rows` is None unless each is fitted on its rows in memory."""
        has_grams = (columns - 2 <= guards.MAX_COLUMNS) & (self.folds * (columns - 2) ** 2 <= guards.MAX_FOLD_CELLS)
        if self.is_iterated:
            has_grams[:] = False
        if self.is_penalised and rows is not None:
            has_grams &= np.maximum(rows, _CELLS_IN_A_PATH) >= columns
        path = _CELLS_IN_A_PATH * np.minimum(columns, guards.MAX_ITERATIVE_COLUMNS) if self.is_penalised else 1
        cells = np.where(has_grams, self.folds * columns**2, path).mean()
        folds = self.folds if has_grams.any() else 1
        _require_room(count, cells, math.sqrt(np.mean(columns**2)), most=MAX_SINGLY_FITTED, folds=folds)


class GroupSizes:
    """The rows and levels of each group in the chunks so far, which are held to a `check` as they grow."""

    def __init__(self, check: SizeCheck) -> None:
        self._check = check
        self._groups: dict[Label, int] = {}
        self._rows: Floats = np.zeros(0)
        self._levels: defaultdict[int, _LevelCounts] = defaultdict(_LevelCounts)  # by variable

    def add(self, count: int, chunk: RowChunk, grouping: Grouping) -> None:
        """Refuse `count` members if, with this chunk, they are too large."""
        if not grouping.values:
            return
        is_all = chunk.is_last and not self._groups
        numbers = _numbered(self._groups, map(label_of, grouping.values))
        size = len(self._groups)
        self._rows = np.pad(self._rows, (0, size - len(self._rows)))
        self._rows[numbers] += np.bincount(grouping.codes - NO_GROUP, minlength=len(numbers) + 1)[1:]
        widths: list[Floats | int] = []
        for k, variable in enumerate(self._check.spec.variables):
            for rows, labels in _levels_in(chunk, variable, grouping):
                self._levels[k].add(grouping.codes[rows], numbers, labels)
            if isinstance(variable, CutTerm):  # whose breaks each group has yet to learn
                widths.append(np.minimum(self._rows, variable.count))
            else:
                widths.append(self._levels[k].by_group(size) if k in self._levels else max(variable.width, 1))
        terms = (math.prod(widths[k] for k in crossing) for crossing in self._check.spec.crossings)
        self._check.require_room(count, np.full(size, 2.0) + sum(terms), self._rows if is_all else None)


class _LevelCounts:
    """Which levels of one factor each group has."""

    def __init__(self) -> None:
        self._levels: dict[str, int] = {}
        self._pairs: list[Ints] = []  # each is group * _MOST_LEVELS + level

    def add(self, codes: Ints, numbers: Ints, labels: Labels) -> None:
        """Row i is in the group `numbers[codes[i]]`."""
        count = max(len(labels.levels), 1)
        is_counted = (codes != NO_GROUP) & ~labels.missing()
        groups, levels = np.divmod(np.unique((codes * count + labels.codes)[is_counted]), count)
        self._pairs.append(numbers[groups] * _MOST_LEVELS + _numbered(self._levels, labels.levels)[levels])

    def by_group(self, size: int) -> Floats:
        self._pairs = [np.unique(np.concatenate(self._pairs))]
        return np.bincount(self._pairs[0] // _MOST_LEVELS, minlength=size).astype(np.float64)


def _numbered(numbers: dict[K, int], keys: Iterable[K]) -> Ints:
    """The `numbers` of these keys. A new one gets the next."""
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)


def _levels_in(chunk: RowChunk, variable: Variable, grouping: Grouping) -> Iterator[tuple[slice | Ints, Labels]]:
    """Rows and their levels, if the variable is a factor. A group in which it has no value is left to fail alone."""
    expression = variable.expression
    is_text = isinstance(expression, Name) and isinstance(chunk.columns[expression.text], Labels)
    is_factor = isinstance(variable, FactorTerm) or (is_text and isinstance(variable, UndecidedTerm))
    if not is_factor or isinstance(variable, CutTerm):
        return
    scope = Scope(Batch(dict, chunk.length), {name: chunk.columns[name] for name in names_in(expression)})
    try:
        yield slice(None), scope.labels(expression)
    except LeastwiseError:
        groups = rows_by_code(grouping.codes, len(grouping.values))
        outcomes = bisected(lambda own: own.labels(expression), scope, groups)
        yield from ((rows, labels) for rows, labels in outcomes if isinstance(labels, Labels))
