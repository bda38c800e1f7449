"""Back-transformation: invert a transform of y, such as log(y + 1), to predict in the units of the data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, option, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Call, Chain, Literal, Node, Scaled, is_comparison, names_in, show, unwrapped
from leastwise.sources.columns import Batch

_UNKNOWN = np.full(2, np.nan)
SCALES = ("model", "response")
Inverse = Callable[[Floats], Floats]


@dataclass(frozen=True, kw_only=True)
class Affine:
    """The affine function intercept + slope * x."""

    intercept: float = 0.0
    slope: float = 1.0

    def __call__(self, values: Floats) -> Floats:
        return self.intercept + self.slope * values


def clipped_power(values: Floats, power: float, multiple: float = 1.0) -> Floats:
    """The power of values that cannot be negative, times `multiple`. A negative prediction is clipped to zero first."""
    return np.asarray(np.maximum(values, 0.0) ** power * multiple)


def odd_power(values: Floats, power: float) -> Floats:
    return np.asarray(np.sign(values) * np.abs(values) ** power)


def _log(values: Floats) -> Floats:
    return np.log(np.maximum(values, 0.0))


@dataclass(frozen=True, kw_only=True)
class FromOdds:
    """The inverse of the odds multiple * (x - start) / (end - x), where the `multiple` is positive."""

    start: float
    end: float
    multiple: float

    def __call__(self, odds: Floats) -> Floats:
        share = 1 / (1 + self.multiple / np.maximum(odds, 0.0))
        return np.asarray(self.start + (self.end - self.start) * share)


INVERSES: dict[str, Inverse] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": partial(np.power, 10.0),
    "log1p": np.expm1,
    "exp": _log,
    "sqrt": partial(clipped_power, power=2.0),
    "asinh": np.sinh,
    "-": Affine(slope=-1.0),
    "+": Affine(),
}
_EXPONENTIALS = (INVERSES["log"], INVERSES["log2"], INVERSES["log10"])


@dataclass(frozen=True)
class ResponseScale:
    """The inverse of a response's transform: `steps` that lead to `inner`, a column or an expression of several.

    Each is monotonic, so it takes a quantile to a quantile. The centre of a symmetric error thus becomes a median.
    """

    inner: Node
    steps: tuple[Inverse, ...]

    @staticmethod
    def of(response: Node, ends: Floats = _UNKNOWN) -> ResponseScale | None:
        """The inverse of `response`, or None. `ends` are its extremes in training, which settle a reciprocal's sign."""
        node = unwrapped(response)
        steps: list[Inverse] = []
        while not is_comparison(node) and (operands := _varying_operands(node)):
            if len(operands) > 1 and len(set(names_in(node))) > 1:
                break
            if len(operands) > 1:
                odds = _odds_inverse(node) if steps and steps[-1] in _EXPONENTIALS else None
                return odds and ResponseScale(odds.inner, (*steps, *odds.steps))
            step = _inverse_of(node, operands[0], is_positive=bool(ends.min() > 0))
            if step is None:
                return None
            steps.append(step)
            with np.errstate(all="ignore"):
                ends = step(ends)
            node = unwrapped(operands[0])
        return ResponseScale(node, tuple(steps))

    @property
    def name(self) -> str:
        return show(self.inner)

    @property
    def is_affine(self) -> bool:
        """Whether it is affine, and so takes a mean to a mean."""
        return all(isinstance(step, Affine) for step in self.steps)

    def __call__(self, values: Floats) -> Floats:
        """Back-transform (n, 1) predictions, or (n, 3) with lower and upper bounds, which a decreasing step swaps."""
        with np.errstate(all="ignore"):
            for step in self.steps:
                values = step(values)
        if values.shape[1] == 1:
            return values
        fitted, one, other = values.T
        return np.column_stack([fitted, np.minimum(one, other), np.maximum(one, other)])


def cannot_undo(response: str) -> LeastwiseError:
    return LeastwiseError(
        f"{option('scale', 'response')} cannot undo {quoted(response)}. It undoes logarithms, exp, roots, odd powers, "
        "asinh, a logit written as log(p / (1 - p)), a positive reciprocal and arithmetic with constants. "
        "Leave it out, and transform the result yourself."
    )


def _varying_operands(node: Node) -> list[Node]:
    operands: tuple[Node, ...] = ()
    if isinstance(node, Call):
        operands = node.arguments
    elif isinstance(node, Chain):
        operands = (node.first, *(operand for _, operand in node.rest))
    return [operand for operand in operands if names_in(operand)]


def _inverse_of(node: Node, operand: Node, *, is_positive: bool) -> Inverse | None:
    """The function from the node's value to that of its one non-constant `operand`, or None if there is none."""
    if isinstance(node, Scaled):
        return Affine(intercept=node.mean, slope=node.sd)
    if isinstance(node, Call):
        return INVERSES.get(node.function)
    assert isinstance(node, Chain)
    sign, last = node.rest[-1]
    if sign == "^":
        return None if last is operand else _root(_constant(last), is_positive=is_positive)
    operand_sign = next((sign for sign, each in node.rest if each is operand), "")
    if sign in ("+", "-"):
        slope = -1.0 if operand_sign == "-" else 1.0
        return Affine(intercept=-slope * _constant(_with_number(node, operand, 0.0)), slope=slope)
    multiple = _constant(_with_number(node, operand, 1.0))
    if operand_sign == "/":
        return partial(clipped_power, power=-1.0, multiple=multiple) if is_positive else None
    return Affine(slope=1 / multiple) if multiple else None


def _odds_inverse(node: Node) -> ResponseScale | None:
    """The inverse of a ratio such as p / (1 - p): two affine functions of one column, of which just one increases."""
    if not isinstance(node, Chain) or [sign for sign, _ in node.rest] != ["/"]:
        return None
    numerator = ResponseScale.of(node.first)
    denominator = ResponseScale.of(node.rest[0][1])
    if not (
        numerator
        and denominator
        and numerator.is_affine
        and denominator.is_affine
        and numerator.inner == denominator.inner
    ):
        return None
    zero_and_one = np.array([[0.0], [1.0]])
    start, after_start = numerator(zero_and_one)[:, 0]
    end, after_end = denominator(zero_and_one)[:, 0]
    multiple = (end - after_end) / (after_start - start)
    if multiple <= 0:
        return None
    return ResponseScale(numerator.inner, (FromOdds(start=start, end=end, multiple=multiple),))


def _root(power: float, *, is_positive: bool) -> Inverse | None:
    """The inverse of x ** power, or None if the sign of x is unknown. A fractional power needs x >= 0 anyway."""
    if power % 2 == 0:
        return None
    if power.is_integer() and power > 0:
        return partial(odd_power, power=1 / power)
    return partial(clipped_power, power=1 / power) if is_positive or not power.is_integer() else None


def _with_number(chain: Chain, operand: Node, number: float) -> Chain:
    def replaced(node: Node) -> Node:
        return Literal(number) if node is operand else node

    return Chain(replaced(chain.first), tuple((sign, replaced(each)) for sign, each in chain.rest))


def _constant(node: Node) -> float:
    return float(Scope(Batch(dict, 1), {}).unchecked(node).hi[0])
