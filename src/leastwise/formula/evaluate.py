"""Compute an expression on a batch. Arithmetic and whole powers are done in double-double."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.formula.arithmetic import ELEMENTWISE, TextComparison
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, Scaled, names_in, show
from leastwise.sources.columns import EPSILON, TRUTHS, Batch, Column, Labels, Numbers, as_labels

_HIGHEST_EXACT_POWER = 64
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


@dataclass(frozen=True, slots=True)
class Scope:
    """The columns of one batch, by name."""

    batch: Batch
    columns: Mapping[str, Column]

    def numbers(self, node: Node) -> Numbers:
        """One number a row, NaN only where a column that it reads is missing."""
        if isinstance(node, Name):
            return self.numeric(node.text)
        inputs = {name: self.columns[name] for name in names_in(node)}
        numeric = {name: column for name, column in inputs.items() if isinstance(column, Numbers)}
        with np.errstate(all="ignore"):
            values = self._compute(node)
        is_missing = np.logical_or.reduce([column.missing() for column in inputs.values()])
        is_undefined = ~np.isfinite(values.hi) & ~is_missing
        if is_undefined.any():
            raise self._undefined(node, numeric, int(is_undefined.argmax()))
        values.hi[is_missing] = np.nan
        return Numbers.of(values, max([EPSILON, *(column.precision for column in numeric.values())]))

    def numeric(self, name: str) -> Numbers:
        """A column as numbers, where TRUE is 1 and FALSE is 0."""
        column = self.columns[name]
        if isinstance(column, Numbers):
            return column
        words = [level for level in column.present(None) if level not in TRUTHS]
        if words:
            raise self._text_for_number(name, column, words)
        by_code = np.array([*(TRUTHS.get(level, np.nan) for level in column.levels), np.nan])
        return Numbers(by_code[column.codes], precision=0.0)

    def _compute(self, node: Node) -> DD:
        match node:
            case Name(name):
                return self.numeric(name).exact().copy()
            case Literal(value):
                return DD.of([float(value)])
            case Call():
                return _called(node, self._compute(node.arguments[0]))
        assert isinstance(node, Chain)
        if comparison := TextComparison.of(node):
            return self._compared_with_text(comparison)
        result = self._compute(node.first)
        for sign, operand in node.rest:
            result = _combined(result, sign, self._compute(operand), operand)
        return result

    def _compared_with_text(self, comparison: TextComparison) -> DD:
        labels = as_labels(self.columns[comparison.column])
        by_code = np.array([*(level == comparison.text for level in labels.levels), False])
        is_equal = by_code[labels.codes]
        return DD.of(is_equal if comparison.sign == "==" else ~is_equal)

    def _undefined(self, node: Node, inputs: Mapping[str, Numbers], row: int) -> LeastwiseError:
        cells = " and ".join(f"{quoted(name)} is {column.hi[row]:g}" for name, column in inputs.items())
        return LeastwiseError(
            f"{quoted(show(node))} has no finite value at {self.batch.place(row)}, where {cells}. "
            "Correct or remove that row, or use a transform that is defined there, such as log1p."
        )

    def _text_for_number(self, name: str, column: Labels, words: list[str]) -> LeastwiseError:
        """Point at a cell that is no number, or failing that at a number stored as text."""
        word = next((word for word in words if not word.replace(".", "").lstrip("+-").isdigit()), words[0])
        row = int((column.codes == column.levels.index(word)).argmax())
        return LeastwiseError(
            f"Column {quoted(name)} must hold numbers here, but has the text {quoted(word)} at "
            f"{self.batch.place(row)}. Correct the cell, or convert the column to numbers; for a yes or no, "
            f'write I({name} == "{printable(word[:40])}").'
        )


def _called(call: Call, x: DD) -> DD:
    if isinstance(call, Scaled):
        return (x - call.mean) / call.sd
    if call.function in ELEMENTWISE:
        return DD.of(ELEMENTWISE[call.function](x.hi))
    if call.function == "abs":
        return x * np.sign(x.hi)
    if call.function == "-":
        return -x
    return x


def _combined(left: DD, sign: str, right: DD, right_node: Node) -> DD:
    if sign in _COMPARISONS:
        gap = (left - right).hi
        return DD.of(np.where(np.isnan(gap), np.nan, _COMPARISONS[sign](gap, 0.0)))
    if sign != "^":
        result: DD = _OPERATORS[sign](left, right)
        return result
    if not names_in(right_node):
        power = float(right.hi[0])
        if abs(power) <= _HIGHEST_EXACT_POWER and power.is_integer():
            return left ** int(power)
    return DD.of(left.hi**right.hi)
