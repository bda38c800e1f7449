"""The terms of a model: variables, and their interactions a:b, whose columns are the products of theirs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, ClassVar, Self

import numpy as np

from leastwise.core.block import CodedColumns, DenseColumns, Part
from leastwise.core.dd import DD
from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Call, Node
from leastwise.sources.columns import EPSILON, Column, Numbers

MISSING_LEVEL = "(missing)"  # under imputation, the label of the column that marks a variable's gaps


class Term(ABC):
    """Adjacent columns of X that are named, and tested, together: one variable, or an interaction of several."""

    name: str

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of its columns."""

    @abstractmethod
    def column_labels(self) -> list[tuple[str, ...]]:
        """For each column, the label of each variable in it."""

    @abstractmethod
    def columns(self, values: Sequence[Column]) -> Part:
        """Its columns of X, (n, width), from the values of its variables."""

    def column_names(self) -> list[str]:
        """The names of its columns, as R gives them."""
        names = [variable.name for variable in self.variables]
        return [
            ":".join(name + label for name, label in zip(names, labels, strict=True)) for labels in self.column_labels()
        ]


@dataclass(frozen=True)
class Variable(Term):
    """A term made from one `expression`. It is frozen, so whatever it learns from the rows gives a new one.

    It is built in three steps. It may ask for preliminary passes, through `training_statistic` and `trained`. The first
    pass then shows it each batch, through `observed`, and joins the results by `merged`. After that it is fixed, and
    saved.
    """

    name: str
    expression: Node

    KIND: ClassVar[str]  # its type in a saved file
    State: ClassVar[Any]  # the TypedDict that `state` gives. Its keys are part of the saved format
    FUNCTIONS: ClassVar[tuple[str, ...]] = ()  # those that ask for it in a formula
    ONE_PASS_FORM: ClassVar[str] = ""  # what to write instead for a stream, which allows no extra pass

    @classmethod
    def from_call(cls, call: Call) -> Variable:
        """The variable that a call of one of its FUNCTIONS asks for."""
        raise NotImplementedError

    @abstractmethod
    def evaluate(self, scope: Scope) -> Column:
        """Its values on a batch."""

    @abstractmethod
    def observed(self, values: Column, rows: Ints | None) -> Variable:
        """The variable updated with the levels or precision of these values, in the usable `rows` (None for all)."""

    def merged(self, other: Self) -> Self:
        """The variable with what both have observed."""
        return self

    @abstractmethod
    def state(self) -> Any:
        """What is saved of it, apart from its name and expression."""
        ...

    @classmethod
    @abstractmethod
    def restored(cls, name: str, expression: Node, state: Any) -> Self:
        """Rebuild it from a saved `state`, or raise ValueError if that is invalid."""

    @property
    def labels(self) -> tuple[str, ...]:
        """What follows its name in the name of each of its columns."""
        return ("",)

    @property
    def definition(self) -> Hashable:
        """What must be the same in two models for their sums to add."""
        return self.name, self.expression

    @property
    def needs_training(self) -> bool:
        """Whether it needs a preliminary pass over the rows before it can be evaluated."""
        return False

    def training_statistic(self, scope: Scope) -> Any:
        """One batch's part of its training statistic, which adds over batches; None if no row has a value."""
        raise NotImplementedError

    def trained(self, total: Any, /) -> Variable:
        """The variable trained on the `total` of that statistic. It may then need another pass."""
        raise NotImplementedError

    @property
    def powers(self) -> tuple[int, ...]:
        """The powers of its expression that its columns are made of; none if they are no polynomials."""
        return ()

    @property
    def spanned_degree(self) -> int:
        """The degree of the polynomials that it spans together with a constant, if it is a curve without `powers`."""
        return 0

    @property
    def is_curve(self) -> bool:
        """Whether its columns make one curve together, so that no coefficient of theirs can be read alone."""
        return True

    @property
    def vanishes_at_zero(self) -> bool:
        """Whether all its columns are 0 where its expression is, or at its baseline."""
        return False

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self,)

    @property
    def width(self) -> int:
        return len(self.labels)

    def column_labels(self) -> list[tuple[str, ...]]:
        return [(label,) for label in self.labels]

    def column_names(self) -> list[str]:
        return [self.name + label for label in self.labels]


@dataclass(frozen=True, kw_only=True)
class Measurement(Variable):
    """A numeric variable, whose values are its columns unless it overrides `expanded`.

    `epsilon` is the relative precision of the coarsest type that it was read from.
    """

    epsilon: float = EPSILON

    def observed(self, values: Column, rows: Ints | None) -> Self:
        assert isinstance(values, Numbers)
        return self if values.precision == self.epsilon else replace(self, epsilon=values.precision)

    def derivative(self, scope: Scope) -> DD:
        """The derivative of each column with respect to the expression, (n, width). Only a curve is asked for it."""
        raise LeastwiseError(f"{quoted(self.name)} has no known derivative. Compare two values of it with pairs.")

    def merged(self, other: Self) -> Self:
        return self if self.epsilon >= other.epsilon else other

    def columns(self, values: Sequence[Column]) -> Part:
        (numbers,) = values
        assert isinstance(numbers, Numbers)
        return as_dense(self.expanded(numbers))

    def expanded(self, numbers: Numbers) -> Numbers:
        """Its columns, from its values. Those that imputation has expanded already must pass unchanged."""
        return numbers


def as_dense(numbers: Numbers) -> DenseColumns:
    if numbers.hi.ndim > 1:
        return DenseColumns(numbers.hi, numbers.lo)
    return DenseColumns(numbers.hi[:, None], None if numbers.lo is None else numbers.lo[:, None])


def numbered(count: int) -> tuple[str, ...]:
    """The labels "1", "2" and so on, up to `count`."""
    return tuple(str(k) for k in range(1, count + 1))


@dataclass(frozen=True)
class InteractionTerm(Term):
    """An interaction a:b of the variables in `parts`. As in R, the first varies fastest among the columns."""

    name: str
    parts: tuple[Variable, ...]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.parts

    @property
    def width(self) -> int:
        return math.prod(part.width for part in self.parts)

    def column_labels(self) -> list[tuple[str, ...]]:
        slowest_first = [part.labels for part in reversed(self.parts)]
        return [labels[::-1] for labels in product(*slowest_first)]

    def columns(self, values: Sequence[Column]) -> Part:
        """Its columns of X. The factors choose a row's columns, and the other variables fill them."""
        codes = None
        numbers = None
        offsets = [0]
        step = 1
        for variable, column in zip(self.parts, values, strict=True):
            part = variable.columns([column])
            if isinstance(part, CodedColumns):
                codes = _crossed_codes(codes, part.codes, step)
            else:
                numbers = part.dense() if numbers is None else _crossed(numbers, part.dense())
                offsets = [offset + k * step for k in range(part.width) for offset in offsets]
            step *= part.width
        if codes is None:
            assert numbers
            return numbers
        return CodedColumns(codes, self.width, numbers, tuple(offsets))


def term_of(variables: Sequence[Variable]) -> Term:
    """A variable alone, or the interaction of several."""
    if len(variables) == 1:
        return variables[0]
    return InteractionTerm(":".join(variable.name for variable in variables), tuple(variables))


def _crossed_codes(fast: Ints | None, slow: Ints, step: int) -> Ints:
    """The code fast + slow * step of each pair of codes, or -1 where either is -1."""
    if fast is None:
        return np.where(slow < 0, -1, slow * step)
    return np.where((fast < 0) | (slow < 0), -1, fast + slow * step)


def _crossed(fast: DenseColumns, slow: DenseColumns) -> DenseColumns:
    """The row-wise Kronecker product: every column of one times every column of the other, in double-double."""
    across = _by_column(fast)[None]
    down = _by_column(slow)[:, None]
    shape = (fast.hi.shape[1] * slow.hi.shape[1], len(fast.hi))
    with np.errstate(invalid="ignore"):
        products = across * down
    return as_dense(Numbers.of(DD(products.hi.reshape(shape).T, products.lo.reshape(shape).T), EPSILON))


def _by_column(columns: DenseColumns) -> DD:
    return DD.of(columns.hi.T) if columns.lo is None else DD(columns.hi.T, columns.lo.T)
