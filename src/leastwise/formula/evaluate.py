"""Compute an expression on a batch. Arithmetic and whole powers are done in double-double."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.formula import dates, labels
from leastwise.formula.arithmetic import ELEMENTWISE, TextComparison, equalities
from leastwise.formula.syntax import (
    COMPARISONS,
    Binned,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Scaled,
    is_comparison,
    is_text,
    names_in,
    show,
    unwrapped,
)
from leastwise.formula.values import Values, chosen, compared, extreme, joined
from leastwise.sources.columns import BOOLEAN, EPSILON, TRUTHS, Batch, Column, Labels, Numbers, as_labels

_HIGHEST_EXACT_POWER = 64
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@dataclass(frozen=True, slots=True)
class Scope:
    """The columns of one batch, by name."""

    batch: Batch
    columns: Mapping[str, Column]

    def numbers(self, node: Node) -> Numbers:
        """One number a row, NaN only where that rests on a missing cell."""
        if isinstance(node, Name):
            return self.numeric(node.text)
        inputs = {name: self.columns[name] for name in names_in(node)}
        numeric = {name: column for name, column in inputs.items() if isinstance(column, Numbers)}
        with np.errstate(all="ignore"):
            values = self._compute(node)
        is_undefined = ~np.isfinite(values.exact.hi) & ~values.is_missing
        if is_undefined.any():
            raise self._undefined(node, numeric, int(is_undefined.argmax()))
        return Numbers.of(values.exact, max([EPSILON, *(column.precision for column in numeric.values())]))

    def unchecked(self, node: Node) -> DD:
        """The same, but NaN or infinite wherever it is undefined."""
        with np.errstate(all="ignore"):
            return self._compute(node).exact

    def numeric(self, name: str) -> Numbers:
        """A column as numbers, where TRUE is 1 and FALSE is 0."""
        column = self.columns[name]
        if isinstance(column, Numbers):
            return column
        words = _words_in(column)
        if words:
            raise self._text_for_number(name, column, words)
        by_code = np.array([*(TRUTHS.get(level, np.nan) for level in column.levels), np.nan])
        return Numbers(by_code[column.codes], precision=0.0)

    def labels(self, node: Node) -> Labels:
        """One label a row: the text that it gives, or else its values spelt out."""
        if isinstance(node, Name):
            return as_labels(self.columns[node.text])
        if is_comparison(node):
            return Labels(np.nan_to_num(self.numbers(node).hi, nan=-1).astype(np.int8), BOOLEAN)
        match unwrapped(node):
            case Literal(str(text)):
                return Labels(np.zeros(self.batch.length, dtype=np.int8), (text,))
            case Binned() as cut:
                return self._intervals(cut)
            case Call("ifelse", (test, yes, no)) if is_text(node):
                truths = np.abs(np.sign(self.numbers(test).hi))
                return labels.chosen_labels(truths, self.labels(yes), self.labels(no))
        return as_labels(self.numbers(node))

    def _intervals(self, cut: Binned) -> Labels:
        x = self.numbers(cut.arguments[0])
        if x.is_date:
            raise LeastwiseError(
                f"{quoted(cut.text)} needs numbers, and was given dates. Use factor(year(x)), factor(month(x)), "
                'or a comparison such as I(x >= "2020-01-31").'
            )
        return labels.intervals(cut, x.hi)

    def _compute(self, node: Node) -> Values:
        match node:
            case Name(name):
                column = self.numeric(name)
                return Values(column.exact(), np.isnan(column.hi))
            case Literal(value):
                return Values.known(DD.of([float(value)]))
            case Call():
                return self._call(node)
        assert isinstance(node, Chain)
        return self._of_text(node) or self._chain(node)

    def _of_text(self, chain: Chain) -> Values | None:
        """None unless it compares a column with text, or with another column of text."""
        if comparison := TextComparison.of(chain):
            return labels.compared_with_text(self.columns[comparison.column], comparison)
        match chain:
            case Chain(Name(first), (("==" | "!=" as sign, Name(second)),)):
                pair = [self.columns[first], self.columns[second]]
                has_words = any(isinstance(column, Labels) and _words_in(column) for column in pair)
                if has_words and all(isinstance(column, Labels) or column.missing().all() for column in pair):
                    return labels.equal_labels(as_labels(pair[0]), sign, as_labels(pair[1]))
        return None

    def _chain(self, chain: Chain) -> Values:
        if chain.rest[0][0] == "%in%":
            is_member = reduce(operator.or_, (self._compute(each).exact.hi == 1 for each in equalities(chain)))
            return Values.known(DD.of(is_member))
        result = self._compute(chain.first)
        for sign, operand in chain.rest:
            result = _combined(result, sign, self._compute(operand), operand)
        return result

    def _call(self, call: Call) -> Values:
        match call:
            case Call("as.Date"):
                return Values.known(dates.written(call))
            case Call("is.na", (Name(name),)):
                return Values.known(DD.of(self.columns[name].missing()))
            case Call("ifelse", arguments):
                return chosen(*map(self._compute, arguments))
            case Call("pmin" | "pmax", arguments):
                return reduce(partial(extreme, call.function), map(self._compute, arguments))
        if call.function in dates.PARTS:
            self._require_dates(call)
        x = self._compute(call.arguments[0])
        if call.function == "is.na":
            return Values.known(DD.of(np.isnan(x.exact.hi)))
        return x.becoming(_called(call, x))

    def _require_dates(self, call: Call) -> None:
        columns = [self.columns[name] for name in names_in(call)]
        if not any((isinstance(each, Numbers) and each.is_date) or each.missing().all() for each in columns):
            raise LeastwiseError(
                f"{quoted(show(call))} needs dates, and {quoted(show(call.arguments[0]))} holds none. "
                "Convert it to dates, or use the column as it is."
            )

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


def _words_in(column: Labels) -> list[str]:
    return [level for level in column.present(None) if level not in TRUTHS]


def _called(call: Call, argument: Values) -> DD:
    x = argument.exact
    if isinstance(call, Scaled):
        return (x - call.mean) / call.sd
    if call.function in ELEMENTWISE:
        return DD.of(ELEMENTWISE[call.function](x.hi))
    if call.function in dates.PARTS:
        return DD.of(dates.part_of(x, call.function))
    if call.function == "abs":
        return x * np.sign(x.hi)
    if call.function == "!":
        return DD.of(1 - argument.truths())
    return -x if call.function == "-" else x


def _combined(left: Values, sign: str, right: Values, right_node: Node) -> Values:
    if sign in COMPARISONS:
        return compared(left, sign, right)
    if sign in ("&", "|"):
        return joined(left, sign, right)
    if sign == "^":
        return Values.of_both(_power(left.exact, right.exact, right_node), left, right)
    return Values(_OPERATORS[sign](left.exact, right.exact), left.is_missing | right.is_missing)


def _power(base: DD, exponent: DD, exponent_node: Node) -> DD:
    if not names_in(exponent_node):
        power = float(exponent.hi[0])
        if abs(power) <= _HIGHEST_EXACT_POWER and power.is_integer():
            return base ** int(power)
    return DD.of(base.hi**exponent.hi)
