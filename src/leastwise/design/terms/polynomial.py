"""poly(x, degree): plain powers, or polynomials that are orthogonal over the training rows."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from leastwise.core import solve
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.design.terms.base import Measurement, Variable, numbered
from leastwise.design.terms.numeric import MeanAndSD, gram_where_present, too_few_values
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import Arguments
from leastwise.formula.syntax import Call, Node, show
from leastwise.sources.columns import EPSILON, Numbers

MAX_DEGREE = 25
_DEGREES = range(1, MAX_DEGREE + 1)


@dataclass(frozen=True, kw_only=True)
class _Polynomial(Measurement):
    """A polynomial in one expression, with a column for each degree from 1 to `degree`."""

    degree: int

    def __post_init__(self) -> None:
        if self.degree not in _DEGREES:
            raise ValueError(f"a degree is {self.degree}")

    @property
    def labels(self) -> tuple[str, ...]:
        return ("",) if self.degree == 1 else numbered(self.degree)


@dataclass(frozen=True, kw_only=True)
class PowersTerm(_Polynomial):
    """The raw powers x, x^2, ..., x^degree, in double-double."""

    KIND = "powers"

    class State(TypedDict):
        epsilon: float
        degree: int

    def evaluate(self, scope: Scope) -> Numbers:
        x = scope.numbers(self.expression)
        return Numbers.of(_powers(x.exact(), self.degree), x.precision)

    def derivative(self, scope: Scope) -> DD:
        lowered = DD.of(np.ones((scope.batch.length, self.degree)))
        lowered[:, 1:] = _powers(scope.numbers(self.expression).exact(), self.degree)[:, :-1]
        return lowered * self.powers

    @property
    def powers(self) -> tuple[int, ...]:
        return tuple(range(1, self.degree + 1))

    @property
    def vanishes_at_zero(self) -> bool:
        return True

    def state(self) -> State:
        return {"epsilon": self.epsilon, "degree": self.degree}

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        return cls(name, expression, epsilon=state["epsilon"], degree=state["degree"])


@dataclass(frozen=True, kw_only=True)
class OrthogonalTerm(_Polynomial):
    """Polynomials that are orthonormal over the training rows, as in R's poly.

    With u = (x - mean) / sd, c the `centres` and n the `squared_norms`, the three-term recurrence (Forsythe, 1957) is

        P[0] = 1,   P[k + 1] = (u - c[k]) P[k] - n[k] / n[k - 1] P[k - 1],

    and column k is P[k] / sqrt(n[k]), for k from 1. One preliminary pass finds the `scaling`, and another c and n.
    """

    scaling: MeanAndSD | None = None
    centres: tuple[float, ...] = ()  # (degree,)
    squared_norms: tuple[float, ...] = ()  # (degree + 1,)

    KIND = "orthogonal"
    FUNCTIONS = ("poly",)
    ONE_PASS_FORM = "poly(x, k, raw = TRUE) or I(x^2)"

    class State(TypedDict):
        mean: float
        sd: float
        centres: tuple[float, ...]
        squared_norms: tuple[float, ...]

    @classmethod
    def from_call(cls, call: Call) -> Variable:
        arguments = Arguments.of(call, "x", "degree", "raw")
        degree = arguments.whole_number("degree", _DEGREES) or 1
        kind = PowersTerm if arguments.boolean("raw", default=False) else OrthogonalTerm
        return kind(show(call), arguments.given["x"], degree=degree)

    @property
    def needs_training(self) -> bool:
        return not self.centres

    def training_statistic(self, scope: Scope) -> Gram | None:
        if self.scaling is None:
            return gram_where_present(scope.numbers(self.expression))
        return gram_where_present(Numbers.of(_powers(self._standardised(scope), self.degree), EPSILON))

    def trained(self, gram: Gram | None) -> Self:
        if self.scaling is None:
            scaling = MeanAndSD.of(gram)
            if scaling is None:
                raise too_few_values(self.name, self.expression, self.degree)
            return replace(self, scaling=scaling)
        assert gram
        no_rounding = np.zeros(self.degree + 1)
        ldl = solve.solve(solve.normal_equations(gram, gram.moments(), no_rounding, intercept=True, centred=False)).ldl
        if not ldl.pivots.all():
            raise too_few_values(self.name, self.expression, self.degree)
        # Row k of the basis holds P[k]. Its coefficient of u^(k - 1) is minus the sum of the centres before k.
        second_coefficients = np.append(0.0, ldl.basis.hi.diagonal(-1))
        centres = second_coefficients[:-1] - second_coefficients[1:]
        return replace(self, centres=tuple(centres.tolist()), squared_norms=tuple(ldl.pivots.tolist()))

    def evaluate(self, scope: Scope) -> Numbers:
        u = self._standardised(scope).hi
        norms = self.squared_norms
        columns = np.empty((self.degree, len(u)))
        previous = np.zeros(len(u))
        current = np.ones(len(u))
        with np.errstate(all="ignore"):
            for k, centre in enumerate(self.centres):
                ratio = norms[k] / norms[k - 1] if k else 0.0
                following = (u - centre) * current - ratio * previous
                columns[k] = following / math.sqrt(norms[k + 1])
                previous = current
                current = following
        return Numbers(columns.T)

    def derivative(self, scope: Scope) -> DD:
        """The derivatives in x, from P'[k + 1] = P[k] + (u - c[k]) P'[k] - n[k] / n[k - 1] P'[k - 1]."""
        assert self.scaling
        u = self._standardised(scope).hi
        norms = np.array(self.squared_norms)
        values = np.column_stack([np.ones(len(u)), self.evaluate(scope).hi * np.sqrt(norms[1:])])
        slopes = np.zeros((self.degree + 1, len(u)))
        for k, centre in enumerate(self.centres):
            slopes[k + 1] = values[:, k] + (u - centre) * slopes[k]
            if k:
                slopes[k + 1] -= norms[k] / norms[k - 1] * slopes[k - 1]
        return DD.of(slopes[1:].T / np.sqrt(norms[1:]) / self.scaling.sd)

    def _standardised(self, scope: Scope) -> DD:
        assert self.scaling
        return (scope.numbers(self.expression).exact() - self.scaling.mean) / self.scaling.sd

    @property
    def definition(self) -> Hashable:
        learnt = (self.scaling, self.centres, self.squared_norms)
        return super().definition, learnt

    @property
    def powers(self) -> tuple[int, ...]:
        return tuple(range(self.degree + 1))

    def state(self) -> State:
        assert self.scaling
        return {
            "mean": self.scaling.mean,
            "sd": self.scaling.sd,
            "centres": self.centres,
            "squared_norms": self.squared_norms,
        }

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        degree = len(state["centres"])
        norms = state["squared_norms"]
        if len(norms) != degree + 1 or min(state["sd"], *norms) <= 0:
            raise ValueError("the polynomials have no norms")
        scaling = MeanAndSD(state["mean"], state["sd"])
        return cls(name, expression, degree=degree, scaling=scaling, centres=state["centres"], squared_norms=norms)


def _powers(x: DD, degree: int) -> DD:
    """The powers of x from 1 to `degree`, (n, degree)."""
    powers = DD.of(np.empty((degree, len(x.hi))))
    powers[0] = x
    for k in range(1, degree):
        powers[k] = powers[k - 1] * x
    return powers.T
