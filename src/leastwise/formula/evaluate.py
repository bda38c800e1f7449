"""Compute an expression on a batch. Arithmetic and whole powers are done in double-double."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.formula import dates, labels
from leastwise.formula.arithmetic import ELEMENTWISE, TextComparison, equalities
from leastwise.formula.dates import dates_in, magnitudes_in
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
from leastwise.sources.codes import refuse_labelled_codes
from leastwise.sources.columns import BOOLEAN, EPSILON, TRUTHS, Batch, Column, Labels, Numbers
from leastwise.sources.levels import as_labels, stands_for
from leastwise.sources.times import on_the_clock

IF_IT_MEANS_NEVER = "If infinity stands for never, use the column inside a comparison, ifelse() or factor()."
_HIGHEST_EXACT_POWER = 64
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}


@dataclass(frozen=True, slots=True)
class Scope:
    """The columns of one batch, by name. One that `is_verbatim` is for a model that reads them `as_stored`.

    Such a model compares a short float with a number as it was written only if the expression `is_condition`.
    """

    batch: Batch
    columns: Mapping[str, Column]
    is_verbatim: bool = False
    is_condition: bool = False

    def numbers(self, node: Node) -> Numbers:
        """One finite number a row, NaN only where that rests on a missing cell. A bare column is not checked."""
        if not isinstance(node, Name) or isinstance(self.columns[node.text], Labels):
            for name in magnitudes_in(node):
                refuse_labelled_codes(name, self.columns[name], self.batch)
        return self.numeric(node.text) if isinstance(node, Name) else self.computed(node)

    def values(self, node: Node) -> Column:
        """One value a row, to be told from the others and not measured. So it may be infinite."""
        return self.columns[node.text] if isinstance(node, Name) else self.computed(node, may_be_infinite=True)

    def computed(self, node: Node, *, may_be_infinite: bool = False) -> Numbers:
        """An expression's numbers. It refuses one that is undefined."""
        inputs = {name: self.columns[name] for name in names_in(node)}
        numeric = {name: column for name, column in inputs.items() if isinstance(column, Numbers)}
        with np.errstate(all="ignore"):
            values = self._compute(node)
        hi = values.exact.hi
        is_undefined = (np.isnan(hi) if may_be_infinite else ~np.isfinite(hi)) & ~values.is_missing
        if is_undefined.any():
            raise self._undefined(node, numeric, int(is_undefined.argmax()))
        return Numbers.of(values.exact, max([EPSILON, *(column.precision for column in numeric.values())]))

    def _on_the_clocks(self, node: Node) -> Scope:
        """For a part of an expression that goes by the calendar: with its dates as their own clocks show them."""
        columns = {name: self.columns[name] for name in names_in(node)}
        for name, column in columns.items():
            if days := dates_in(column):
                columns[name] = on_the_clock(days)
        return replace(self, columns=columns)

    def unchecked(self, node: Node) -> DD:
        """The same, but NaN or infinite wherever it is undefined."""
        with np.errstate(all="ignore"):
            return self._compute(node).exact

    def numeric(self, name: str) -> Numbers:
        """A column as numbers, where TRUE is 1 and FALSE is 0, and a category is the number behind it."""
        column = self.columns[name]
        if isinstance(column, Numbers):
            return column
        if decoded := column.decoded():
            return decoded
        words = _words_in(column)
        if words:
            raise self._text_for_number(name, column, words)
        by_code = np.array([*(TRUTHS.get(level, np.nan) for level in column.levels), np.nan])
        return Numbers(by_code[column.codes], precision=0.0)

    def labels(self, node: Node) -> Labels:
        """One label a row: the text that it gives, or else its values spelt out."""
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
        return as_labels(self.values(node), verbatim=self.is_verbatim)

    def _intervals(self, cut: Binned) -> Labels:
        (argument,) = cut.arguments
        x = self.numeric(argument.text) if isinstance(argument, Name) else self.computed(argument, may_be_infinite=True)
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
        scope = self._on_the_clocks(node) if dates.goes_by_the_calendar(node) else self
        if isinstance(node, Call):
            return scope._call(node)
        assert isinstance(node, Chain)
        return self._of_text(node) or scope._chain(node)

    def _of_text(self, chain: Chain) -> Values | None:
        """None unless it compares a column with text, or with another column of text."""
        if comparison := TextComparison.of(chain):
            return labels.compared_with_text(self.columns[comparison.column], comparison, verbatim=self.is_verbatim)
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
        if len(chain.rest) == 1 and chain.rest[0][0] in COMPARISONS and (self.is_condition or not self.is_verbatim):
            ((sign, second),) = chain.rest
            right = self._compute(second)
            return compared(self._as_written(chain.first, result, right), sign, self._as_written(second, right, result))
        for sign, operand in chain.rest:
            result = _combined(result, sign, self._compute(operand), operand)
        return result

    def _as_written(self, node: Node, values: Values, other: Values) -> Values:
        """A column that is compared with the `other`, made exactly that wherever the two agree in its own type.

        Otherwise dose == 0.1 would never hold for a float32 or a decimal, since each rounds 0.1 in its own way.
        """
        column = self.columns[node.text] if isinstance(node, Name) else None
        if not isinstance(column, Numbers) or column.is_date:
            return values
        given = other.exact
        is_it = stands_for(column, given.hi, verbatim=self.is_verbatim)
        if not is_it.any():
            return values
        exact = values.exact
        return values.becoming(DD(np.where(is_it, given.hi, exact.hi), np.where(is_it, given.lo, exact.lo)))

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
        if not any(dates_in(each) or each.missing().all() for each in columns):
            raise LeastwiseError(
                f"{quoted(show(call))} needs dates, and {quoted(show(call.arguments[0]))} holds none. "
                "Convert it to dates, or use the column as it is."
            )

    def _undefined(self, node: Node, inputs: Mapping[str, Numbers], row: int) -> LeastwiseError:
        cells = " and ".join(f"{quoted(name)} is {column.hi[row]:g}" for name, column in inputs.items())
        remedy = "Correct or remove that row, or use a transform that is defined there, such as log1p."
        if any(np.isinf(column.hi[row]) for column in inputs.values()):
            remedy = f"Correct the cell. {IF_IT_MEANS_NEVER}"
        return LeastwiseError(
            f"{quoted(show(node))} has no finite value at {self.batch.place(row)}, where {cells}. {remedy}"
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
        return DD(np.abs(x.hi), x.lo * np.sign(x.hi))
    if call.function == "!":
        return DD.of(1 - argument.truths())
    return -x if call.function == "-" else x


def _combined(left: Values, sign: str, right: Values, right_node: Node) -> Values:
    if sign in COMPARISONS:
        return compared(left, sign, right)
    if sign in ("&", "|"):
        return joined(left, sign, right)
    operation = partial(_power, exponent_node=right_node) if sign == "^" else _OPERATORS[sign]
    exact = operation(left.exact, right.exact)
    is_lost = np.isnan(exact.hi)
    if is_lost.any():  # double-double arithmetic makes NaN of an infinity
        plain = _OPERATORS[sign](left.exact.hi, right.exact.hi)
        exact = DD(np.where(is_lost, plain, exact.hi), np.where(is_lost, 0.0, exact.lo))
    return Values.of_both(exact, left, right)


def _power(base: DD, exponent: DD, exponent_node: Node) -> DD:
    if not names_in(exponent_node):
        power = float(exponent.hi[0])
        if abs(power) <= _HIGHEST_EXACT_POWER and power.is_integer():
            return base ** int(power)
    return DD.of(base.hi**exponent.hi)
