"""An absorbed factor, which follows a formula's |, and its levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.grouping import NO_LEVEL, Codes
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.simd import as_input
from leastwise.design.terms.base import Variable
from leastwise.design.terms.events import CohortTerm, IndicatorTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import NumericTerm, untrained_scales
from leastwise.design.terms.registry import Expansion, UndecidedTerm
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import (
    SLOPES_OF,
    Call,
    Chain,
    Dot,
    Name,
    Node,
    as_term,
    is_comparison,
    is_text,
    names_in,
    show,
    walk,
)
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.sources.levels import LevelIndex, as_decimals, as_labels, distinct_numbers, entry_levels

MAX_FACTORS = 20
MAX_SLOPES = 10  # of all the factors together

_SPARSEST_TABLE = 16  # entries for each value, in a table that whole numbers index
_SMALL_TABLE = 2**16
_WHOLE = 2.0**52  # whole numbers under this are one apart, and so are their differences


@dataclass(frozen=True)
class AbsorbedFactor:
    """A factor whose fixed effects are absorbed, rather than fitted as dummies.

    It has a level for each combination of the values of its `expressions`: one for firm, and two for region:year.
    Each level also has a coefficient for each of the `slopes`, as in firm[year].
    """

    name: str
    expressions: tuple[Node, ...]
    slopes: tuple[Node, ...] = ()

    @property
    def inputs(self) -> list[str]:
        return [name for expression in (*self.expressions, *self.slopes) for name in names_in(expression)]

    @property
    def bare_name(self) -> str:
        """Its name without the slopes."""
        return ":".join(map(show, self.expressions)) if self.slopes else self.name

    @property
    def is_column(self) -> bool:
        """Whether it is one column of the data, as that stands."""
        return len(self.expressions) == 1 and isinstance(self.expressions[0], Name)

    def evaluate(self, scope: Scope) -> list[Column]:
        """The columns whose values make a row's level, and then the slope variables."""
        return [*(_evaluated(expression, scope) for expression in self.expressions), *map(scope.numbers, self.slopes)]


def slope_variables(columns: Sequence[Column], count: int) -> list[Numbers]:
    """The `count` slope variables among a factor's evaluated columns."""
    return cast(list[Numbers], columns[len(columns) - count :])


def _evaluated(expression: Node, scope: Scope) -> Column:
    if is_text(expression):
        return scope.labels(expression)
    column = scope.values(expression)
    if not scope.is_verbatim:
        return as_decimals(column)
    return as_labels(column) if isinstance(column, Numbers) and column.hi.dtype != np.float64 else column


def absorbed_factors(node: Node | None) -> tuple[AbsorbedFactor, ...]:
    """The factors in the part of a formula that follows the |, in the order written."""
    if node is None:
        return ()
    for part in walk(node):
        _refuse_other_syntax(part)
    expansion = Expansion(dot=())

    def crossings(node: Node) -> list[tuple[Node, ...]]:
        terms = expansion.terms(node)
        return [tuple(dict.fromkeys(_expression_of(expansion.variables[k]) for k in sorted(term))) for term in terms]

    slopes: dict[tuple[Node, ...], list[Node]] = {each: [] for each in crossings(_without_slopes(node))}
    for part in walk(node):
        if isinstance(part, Call) and part.function == SLOPES_OF:
            for expressions in slopes.keys() & crossings(part.arguments[0]):
                slopes[expressions] += map(_checked_slope, part.arguments[1:])
    factors = [_factor(expressions, tuple(dict.fromkeys(own))) for expressions, own in slopes.items()]
    if not factors:
        raise LeastwiseError("The formula names no factor after its '|'. Name one, as in y ~ x | firm, or remove it.")
    if len(factors) > MAX_FACTORS:
        raise LeastwiseError(f"The formula absorbs {len(factors)} factors, over the limit of {MAX_FACTORS}. Use fewer.")
    if (count := sum(len(factor.slopes) for factor in factors)) > MAX_SLOPES:
        raise LeastwiseError(f"The formula absorbs {count} slopes, over the limit of {MAX_SLOPES}. Use fewer.")
    return tuple(factors)


def _factor(expressions: tuple[Node, ...], slopes: tuple[Node, ...]) -> AbsorbedFactor:
    brackets = f"[{', '.join(map(show, slopes))}]" if slopes else ""
    return AbsorbedFactor(":".join(map(show, expressions)) + brackets, expressions, slopes)


def _without_slopes(node: Node) -> Node:
    """The part after the | with each factor's brackets taken off."""
    if isinstance(node, Call) and node.function == SLOPES_OF:
        return node.arguments[0]
    if not isinstance(node, Chain):
        return node
    bare = Chain(_without_slopes(node.first), tuple((sign, _without_slopes(each)) for sign, each in node.rest))
    if bare != node and any(sign != "+" for sign, _ in node.rest):
        raise LeastwiseError(
            f"{quoted(show(node))} does not say which factors have slopes. Join them with +, as in a + a:b[t]."
        )
    return bare


def _checked_slope(node: Node) -> Node:
    """The expression of a slope variable, which must be one number for each row, from that row alone."""
    if isinstance(node, Chain) and node.rest[0][0] in ("+", ":"):
        raise LeastwiseError(
            f"The absorbed slope {quoted(show(node))} is ambiguous. Part several slopes with commas, as in firm[a, b], "
            "and put arithmetic inside I()."
        )
    expansion = Expansion(dot=())
    expansion.terms(as_term(node))
    kinds = [type(variable) for variable in expansion.variables]
    is_a_number = kinds in ([UndecidedTerm], [NumericTerm]) or is_comparison(node)
    if not is_a_number or is_text(node) or any(untrained_scales(node)):
        raise LeastwiseError(
            f"{quoted(show(node))} cannot be an absorbed slope, which is a numeric column or arithmetic on such. "
            "For a curve, list its powers, as in firm[t, I(t^2)]. For a category, cross the factors, as in firm:g."
        )
    return node


def _refuse_other_syntax(node: Node) -> None:
    match node:
        case Dot():
            raise LeastwiseError("'.' cannot stand after the '|' of a formula. Name each factor to absorb.")
        case Chain(Name() as first, (("^", Name() as second),)):
            raise LeastwiseError(f"To cross two absorbed factors, write {show(first)}:{show(second)}, without '^'.")


def _expression_of(variable: Variable) -> Node:
    if not isinstance(variable, UndecidedTerm | FactorTerm | NumericTerm) or any(untrained_scales(variable.expression)):
        raise LeastwiseError(
            f"{quoted(variable.name)} is no category, so it cannot be absorbed. Put it before the '|'."
        )
    if isinstance(variable, IndicatorTerm | CohortTerm):
        raise LeastwiseError(f"{quoted(variable.name)} cannot be absorbed. Put it before the '|'.")
    if variable.needs_training:
        raise LeastwiseError(f"To absorb {quoted(variable.name)}, list its breaks, as in cut(x, c(0, 10, 20)).")
    return variable.expression


@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of an absorbed factor. Level k is the combination of entry k of each of the `columns`.

    Numbers stay numbers until they are shown.
    """

    columns: tuple[Column, ...]

    def __len__(self) -> int:
        first = self.columns[0]
        return len(first.codes if isinstance(first, Labels) else first.hi)

    def __getitem__(self, chosen: Ints) -> Levels:
        return Levels(tuple(column[chosen] for column in self.columns))

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.columns,)  # the cached index is not sent to workers

    def names(self) -> list[str]:
        """The name of each level. For a crossed factor, the values are joined by colons."""
        spelt = list(map(entry_levels, self.columns))
        return spelt[0] if len(spelt) == 1 else list(map(":".join, zip(*spelt, strict=True)))

    def find(self, columns: Sequence[Column], first: int) -> Codes:
        """The number of each row's level, counting from `first`, or NO_LEVEL. Slope variables may follow."""
        codes = self._index.find(columns[: len(self.columns)])
        if codes.min(initial=0) == NO_LEVEL:
            return np.where(codes == NO_LEVEL, codes, codes + first)
        codes += first
        return codes

    @cached_property
    def _index(self) -> _CrossedIndex:
        return _CrossedIndex(self.columns)


def crossed_key(earlier: Any, later: Any, count: int) -> Numbers:
    """One whole number for each pair of codes, where the later ones are under `count`."""
    return Numbers(earlier * float(count) + later, precision=0.0)


class _CrossedIndex:
    """An index from combinations of values in several columns to level numbers.

    Columns are crossed one at a time, so that no key outgrows the levels times one column's values.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.indexes = [_Index(column) for column in columns]
        self.keys = []
        codes = self.indexes[0].codes
        for index in self.indexes[1:]:
            self.keys.append(_Index(crossed_key(codes, index.codes, index.count)))
            codes = self.keys[-1].codes
        self.levels = np.full(codes.max() + 2, NO_LEVEL, np.int32)  # the extra last entry is for the code NO_LEVEL
        self.levels[codes] = np.arange(len(codes))
        self.is_in_order = np.array_equal(codes, np.arange(len(codes)))

    def find(self, columns: Sequence[Column]) -> Codes:
        codes = self.indexes[0].find(columns[0])
        for index, keys, column in zip(self.indexes[1:], self.keys, columns[1:], strict=True):
            later = index.find(column)
            key = crossed_key(codes, later, index.count)
            key.hi[(codes == NO_LEVEL) | (later == NO_LEVEL)] = np.nan
            codes = keys.find(key)
        return codes if self.is_in_order else self.levels[codes]


class _Index:
    """An index of a column's `count` distinct `values`, with the `codes` of its entries among them."""

    def __init__(self, column: Column) -> None:
        self.values: Column
        if isinstance(column, Labels):
            present, self.codes = np.unique(column.codes, return_inverse=True)
            self.values = column if np.array_equal(present, column.codes) else Labels(present, column.levels)
        elif column.lo is None and (column.hi[1:] > column.hi[:-1]).all():
            self.values = column
            self.codes = np.arange(len(column.hi))
        else:
            self.values, self.codes = distinct_numbers(column)
        self.count = int(self.codes.max()) + 1

    def find(self, column: Column) -> Codes:
        """The code of each entry of `column`, or NO_LEVEL if the index lacks its value."""
        values = self.values
        if isinstance(values, Labels) or isinstance(column, Labels) or values.is_date != column.is_date:
            return self._by_name.find(as_labels(column))
        if self._table is not None and column.lo is None:
            codes = np.empty(len(column.hi), np.int32)
            _look_up(codes, as_input(column.hi), self._table, float(values.hi[0]))
            return codes
        is_plain = values.lo is None and column.lo is None
        known = values.hi if is_plain else self._exact_keys
        wanted = column.hi if is_plain else column.sortable()
        positions = np.searchsorted(known, wanted).clip(max=self.count - 1)
        return np.where(known[positions] == wanted, positions, NO_LEVEL).astype(np.int32)

    @cached_property
    def _by_name(self) -> LevelIndex:
        return LevelIndex(entry_levels(self.values))

    @cached_property
    def _exact_keys(self) -> Any:
        assert isinstance(self.values, Numbers)
        return self.values.sortable()

    @cached_property
    def _table(self) -> Codes | None:
        """The code of each whole number from the lowest value on, if the values are such and lie close together."""
        assert isinstance(self.values, Numbers)
        values = self.values.hi
        if self.values.lo is not None or max(-values[0], values[-1]) >= _WHOLE or (values != np.floor(values)).any():
            return None
        size = int(values[-1] - values[0]) + 1
        if size > max(_SPARSEST_TABLE * self.count, _SMALL_TABLE):
            return None
        table = np.full(size, NO_LEVEL, np.int32)
        table[(values - values[0]).astype(np.int64)] = np.arange(self.count)
        return table


@kernel
def _look_up(codes: Codes, values: Floats, table: Codes, lowest: float) -> None:
    for i in range(len(values)):
        position = values[i] - lowest
        is_listed = 0 <= position < len(table) and values[i] == np.floor(values[i])
        codes[i] = table[np.uint64(position)] if is_listed else NO_LEVEL
