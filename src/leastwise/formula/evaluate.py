"""Compute a variable on a batch. Arithmetic and whole powers are done in double-double."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.formula.functions import ELEMENTWISE, Variable, text_comparison
from leastwise.formula.syntax import COMPARISONS, Call, Chain, Literal, Name, Node, is_comparison, names_in, show
from leastwise.sources.columns import BOOLEAN, EPSILON, TRUTHS, Batch, Column, Labels, Numbers, as_labels

# What scale() and poly() learnt, by their text: the mean and sd, then for poly the `degree` centres and
# the `degree + 1` squared norms of its three-term recurrence.
Learnt = Mapping[str, tuple[float, ...]]


@dataclass(frozen=True, slots=True)
class Scope:
    batch: Batch
    columns: Mapping[str, Column]
    learnt: Learnt

    def variable(self, variable: Variable) -> Column:
        inner = variable.inner
        if isinstance(inner, Name) and not variable.degree:
            column = self.columns[inner.text]
            return as_labels(column) if variable.is_factor else column
        values = self.numbers(inner)
        if is_comparison(inner) and not variable.degree:
            return Labels(np.nan_to_num(values.hi, nan=-1).astype(np.int8), BOOLEAN)
        if variable.is_factor:
            return as_labels(values)
        if not variable.degree:
            return values
        if variable.raw:
            return Numbers.of(powers(values.exact(), variable.degree), values.precision)
        return Numbers(_orthogonal(values.exact(), variable.degree, self.learnt[variable.name]))

    def numbers(self, node: Node) -> Numbers:
        """One number a row, NaN only where a column that it reads is missing."""
        if isinstance(node, Name):
            return self.numeric(node.text)
        inputs = {name: self.columns[name] for name in names_in(node)}
        with np.errstate(all="ignore"):
            values = self._compute(node)
        gaps = np.logical_or.reduce([column.missing() for column in inputs.values()])
        numeric = {name: column for name, column in inputs.items() if isinstance(column, Numbers)}
        if (undefined := ~np.isfinite(values.hi) & ~gaps).any():
            row = int(undefined.argmax())
            cells = " and ".join(f"{quoted(name)} is {column.hi[row]:g}" for name, column in numeric.items())
            raise LeastwiseError(
                f"{quoted(show(node))} has no finite value at {self.batch.place(row)}, where {cells}. "
                "Correct or remove that row, or use a transform that is defined there, such as log1p."
            )
        values.hi[gaps] = np.nan
        return Numbers.of(values, max([EPSILON, *(column.precision for column in numeric.values())]))

    def numeric(self, name: str) -> Numbers:
        column = self.columns[name]
        if isinstance(column, Numbers):
            return column
        words = [level for level in column.present(None) if level not in TRUTHS]
        if words:
            raise text_for_number(name, column, words, self.batch)
        return Numbers(
            np.array([*(TRUTHS.get(level, np.nan) for level in column.levels), np.nan])[column.codes], None, 0.0
        )

    def _compute(self, node: Node) -> DD:
        if isinstance(node, Name):
            return self.numeric(node.text).exact().copy()
        if isinstance(node, Literal):
            return DD.of([float(node.value)])
        if compared := text_comparison(node):
            labels = as_labels(self.columns[compared[0]])
            equal = np.array([*(level == compared[2] for level in labels.levels), False])[labels.codes]
            return DD.of(equal == (compared[1] == "=="))
        if isinstance(node, Chain):
            left = self._compute(node.first)
            for sign, part in node.rest:
                left = _OPERATORS[sign](left, self._compute(part), part)
            return left
        assert isinstance(node, Call)
        x = self._compute(node.arguments[0])
        if node.function in ELEMENTWISE:
            return DD.of(ELEMENTWISE[node.function](x.hi))
        if node.function == "scale":
            mean, sd = self.learnt[show(node)]
            return (x - mean) / sd
        return x * np.sign(x.hi) if node.function == "abs" else -x if node.function == "-" else x


def _raised(base: DD, power: DD, node: Node) -> DD:
    if not names_in(node) and abs(power.hi[0]) <= 64 and power.hi[0] == round(power.hi[0]):
        return base ** int(power.hi[0])
    return DD.of(base.hi**power.hi)


def _compared(test: Callable[[Floats, float], Any], left: DD, right: DD, _: Node) -> DD:
    gap = (left - right).hi
    return DD.of(np.where(np.isnan(gap), np.nan, test(gap, 0.0)))


_TESTS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_OPERATORS: dict[str, Callable[[DD, DD, Node], DD]] = {
    "+": lambda a, b, _: a + b,
    "-": lambda a, b, _: a - b,
    "*": lambda a, b, _: a * b,
    "/": lambda a, b, _: a / b,
    "^": _raised,
    **{sign: partial(_compared, test) for sign, test in zip(COMPARISONS, _TESTS, strict=True)},
}


def powers(x: DD, degree: int) -> DD:
    result = DD.of(np.empty((degree, len(x.hi))))
    for k in range(degree):
        result[k] = result[k - 1] * x if k else x
    return result.T


def _orthogonal(x: DD, degree: int, learnt: tuple[float, ...]) -> np.ndarray:
    u, centres, norms = ((x - learnt[0]) / learnt[1]).hi, learnt[2 : 2 + degree], learnt[2 + degree :]
    result, older, newer = np.empty((degree, len(u))), np.zeros(len(u)), np.ones(len(u))
    with np.errstate(all="ignore"):
        for k in range(degree):
            older, newer = newer, (u - centres[k]) * newer - (norms[k] / norms[k - 1] if k else 0.0) * older
            result[k] = newer / math.sqrt(norms[k + 1])
    return result.T


def text_for_number(name: str, column: Labels, words: list[str], batch: Batch) -> LeastwiseError:
    """Point at a cell that is no number, or failing that at a number stored as text."""
    word = next((word for word in words if not word.replace(".", "").lstrip("+-").isdigit()), words[0])
    row = int((column.codes == column.levels.index(word)).argmax())
    return LeastwiseError(
        f"Column {quoted(name)} must hold numbers here, but has the text {quoted(word)} at {batch.place(row)}. "
        "Correct the cell, or convert the column to numbers; for a yes or no, "
        f'write I({name} == "{printable(word[:40])}").'
    )
