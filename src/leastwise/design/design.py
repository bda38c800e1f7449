"""The design: all that is needed to turn a table's columns into the model's, now and at predict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.functions import Variable
from leastwise.formula.syntax import Name, names_in
from leastwise.formula.terms import Model, expand
from leastwise.sources.columns import Kind, sorted_levels

Levels = dict[str, tuple[str, ...]]
Part = tuple[int, Sequence[str]]  # a variable, and the levels or suffixes of its columns


@dataclass(frozen=True, slots=True)
class Found:
    """What the rows showed: each column's kind, and each variable's levels, declared order and epsilon."""

    kinds: dict[str, Kind]
    levels: Levels
    orders: Levels
    precision: dict[str, float]

    def __add__(self, other: Found) -> Found:
        if self == other:
            return self
        for name, kind in self.kinds.items():
            if other.kinds[name] != kind:
                raise LeastwiseError(
                    f"Column {quoted(name)} holds {kind}s in one part of the data and {other.kinds[name]}s in "
                    f"another. Correct the cells at fault, or write factor({name}) if they are all categories."
                )
        orders = {
            name: order for name in self.orders.keys() & other.orders.keys()
            if (order := _common_order(self.orders[name], other.orders[name]))
        }  # fmt: skip
        levels = {name: in_order({*own, *other.levels[name]}, orders.get(name)) for name, own in self.levels.items()}
        precision = {name: max(own, other.precision[name]) for name, own in self.precision.items()}
        return Found(self.kinds, levels, orders, precision)


def _common_order(one: tuple[str, ...], two: tuple[str, ...]) -> tuple[str, ...] | None:
    short, long = sorted((one, two), key=len)
    rest = iter(long)
    return long if all(level in rest for level in short) else None


@lru_cache(maxsize=32)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple(str(k + 1) for k in range(count))


def in_order(levels: set[str], declared: tuple[str, ...] | None) -> tuple[str, ...]:
    return tuple(level for level in declared if level in levels) if declared else sorted_levels(levels)


@dataclass(frozen=True)
class SavedColumns:
    """The parts of each term, and the name of each column of X, as a file has them."""

    terms: list[list[Part]]
    names: list[str]


@dataclass(frozen=True)
class Design:
    """`form` is how the model was called. An array X is the one variable x, of `width` columns (0 if 1-D).

    `dot` holds the columns that '.' stood for. `groups` names the column of folds or clusters.
    `given` names those of the weights and the groups that were arrays beside the data.
    A design that was loaded has its `saved_model` and `saved_columns`, so that nothing is derived again.
    """

    formula: str
    form: Literal["formula", "frame", "array"] = "formula"
    dot: tuple[str, ...] = ()
    width: int = 0
    weights: str | None = None
    weight_kind: Literal["precision", "frequency"] = "precision"
    groups: str | None = None
    given: tuple[str, ...] = ()
    learnt: dict[str, tuple[float, ...]] = field(default_factory=dict)
    found: Found | None = None
    saved_model: Model | None = None
    saved_columns: SavedColumns | None = None
    has_rounded_levels: bool = False  # see `rounded_levels`

    @property
    def model(self) -> Model:
        return self.saved_model or expand(self.formula, self.dot, self.form == "formula")

    def knowing(self, found: Found) -> Design:
        """As `dataclasses.replace` would give, which alone takes a twentieth of a small fit."""
        fields: dict[str, Any] = vars(self) | {"found": found, "saved_columns": None}
        return Design(**fields)

    def suffixes(self, variable: Variable) -> tuple[str, ...]:
        """What follows a numeric variable's name in each of its columns."""
        count = self.width or variable.degree
        return _numbered(count) if count > (not self.width) else ("",)

    def needs(self, response: bool = True) -> dict[str, Kind | None]:
        model = self.model
        needs: dict[str, Kind | None] = dict.fromkeys(model.columns + (model.response_columns if response else ()))
        if self.found:
            needs.update((name, self.found.kinds[name]) for name in needs)
        elif factors := [v.inner.text for v in model.variables if v.is_factor and isinstance(v.inner, Name)]:
            uses = Counter(name for v in (model.response, *model.variables) for name in names_in(v.inner))
            needs.update((name, "label") for name, count in Counter(factors).items() if uses[name] == count)
        if self.weights:
            needs.setdefault(self.weights, "number")
        if self.groups:
            needs.setdefault(self.groups, "label")
        return needs
