"""Evaluate an expression on a batch, as numbers or as text, with R's three-valued logic for missing values.

Arithmetic, and constant whole powers up to 64, are done in double-double.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.formula import functions
from leastwise.formula.functions import ELEMENTWISE, TextComparison, dates_in, equalities, numeric_inputs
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
from leastwise.sources import times
from leastwise.sources.codes import refuse_labelled_codes
from leastwise.sources.columns import BOOLEAN, BOOLEAN_VALUES, EPSILON, Batch, Column, Labels, Numbers
from leastwise.sources.levels import as_labels, equals_rounded, is_among_rounded, text_level
from leastwise.sources.times import in_local_time

_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}

_TIME_TOLERANCE = 1e-15  # days: far under a nanosecond, and far over the rounding of a time

INFINITY_HINT = "If infinity stands for never, use the column inside a comparison, ifelse() or factor()."
_HIGHEST_EXACT_POWER = 64
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}


@dataclass(frozen=True, slots=True)
class Values:
    """The values of an expression: (n,), or (1,) for a constant. TRUE is 1 and FALSE is 0.

    A NaN `is_missing` if it comes from a missing cell. Any other is undefined, as the logarithm of -1 is.
    """

    exact: DD
    is_missing: Bools

    @staticmethod
    def known(numbers: DD) -> Values:
        """Numbers of which none is missing."""
        return Values(numbers, np.zeros(numbers.hi.shape, dtype=np.bool_))

    @staticmethod
    def of_truths(truths: Bools, is_missing: Bools) -> Values:
        return Values(DD.of(np.where(is_missing, np.nan, truths)), is_missing)

    @staticmethod
    def of_operands(numbers: DD, left: Values, right: Values) -> Values:
        """Numbers that were computed from two operands, and are missing where either is."""
        is_missing = left.is_missing | right.is_missing
        if is_missing.any():  # NaN to the power of 0 is 1
            numbers = DD(np.where(is_missing, np.nan, numbers.hi), numbers.lo)
        return Values(numbers, is_missing)

    def with_numbers(self, numbers: DD) -> Values:
        return Values(numbers, self.is_missing)

    def truths(self) -> Floats:
        """The values as R takes numbers in logic: 0 for 0, and 1 for any other. NaN stays NaN."""
        return np.asarray(np.abs(np.sign(self.exact.hi)))


def compare(left: Values, sign: str, right: Values, tolerance: float = 0.0) -> Values:
    """Compare two operands by `sign`. Numbers that differ by no more than the `tolerance` are equal."""
    gap = (left.exact - right.exact).hi
    if np.isnan(gap).any():  # as it is beside an infinity
        gap = np.where(
            left.exact.hi == right.exact.hi,
            np.nan_to_num(gap),
            np.where(np.isnan(gap), left.exact.hi - right.exact.hi, gap),
        )
    gap[np.abs(gap) <= tolerance] = 0.0
    return Values.of_operands(DD.of(np.where(np.isnan(gap), np.nan, _COMPARISONS[sign](gap, 0.0))), left, right)


def logical_op(left: Values, sign: str, right: Values) -> Values:
    """Combine two operands by & or |, in Kleene's three-valued logic: FALSE & NA is FALSE, and TRUE | NA is TRUE."""
    one = left.truths()
    two = right.truths()
    decisive = 0.0 if sign == "&" else 1.0
    is_settled = (one == decisive) | (two == decisive)
    truths = np.where(is_settled, decisive, one * two)
    return Values(DD.of(truths), (left.is_missing | right.is_missing) & ~is_settled)


def ifelse(test: Values, yes: Values, no: Values) -> Values:
    """R's ifelse on numbers. The branch that a row does not take may be missing or undefined there."""
    truths = test.truths()
    is_yes = truths == 1
    is_unknown = np.isnan(truths)
    hi = np.where(is_unknown, np.nan, np.where(is_yes, yes.exact.hi, no.exact.hi))
    lo = np.where(is_yes, yes.exact.lo, no.exact.lo)
    return Values(DD(hi, lo), np.where(is_unknown, test.is_missing, np.where(is_yes, yes.is_missing, no.is_missing)))


def pmin_or_pmax(function: str, left: Values, right: Values) -> Values:
    """R's pmin or pmax of two operands. The one that is not chosen may be infinite, as in pmax(log(x), 0)."""
    one = left.exact
    two = right.exact
    beats = np.less if function == "pmin" else np.greater
    is_left = beats(one.hi, two.hi) | ((one.hi == two.hi) & beats(one.lo, two.lo)) | np.isnan(one.hi)
    return Values.of_operands(DD(np.where(is_left, one.hi, two.hi), np.where(is_left, one.lo, two.lo)), left, right)


def compare_with_text(column: Column, comparison: TextComparison, *, verbatim: bool) -> Values:
    """Compare a column with quoted text: dates and durations by any operator, and other text only by == or !=.

    A date without an offset is read in the column's local time.
    """
    text = comparison.text
    if days := functions.dates_in(column):
        if functions.days_of(text) is not None and not functions.has_offset(text):
            days = times.in_local_time(days)
        return _compare_with_date(Values(days.exact(), days.missing()), comparison)
    if isinstance(column, Numbers) and column.is_duration and (duration := times.durations((text,))):
        durations = Values(column.exact(), column.missing())
        return compare(durations, comparison.sign, Values.known(duration.exact()), _TIME_TOLERANCE)
    if comparison.sign not in ("==", "!="):
        return _compare_with_date(_as_dates(column, comparison), comparison)
    labels = as_labels(column, verbatim=verbatim)
    is_equal = _is_spelt_as(labels, [text], verbatim=verbatim)
    return Values.of_truths(is_equal if comparison.sign == "==" else ~is_equal, labels.missing())


def is_among_texts(column: Column, comparisons: list[TextComparison], *, verbatim: bool) -> Bools:
    """Whether any of these equalities holds in each row, by the rules of `compare_with_text`."""
    found = np.zeros(len(column.missing()), np.bool_)
    if days := functions.dates_in(column):
        for has_offset in (True, False):
            dates = [_date_in(each) for each in comparisons if functions.has_offset(each.text) == has_offset]
            if dates:
                own_days = days if has_offset else times.in_local_time(days)
                found |= is_among(own_days.exact(), DD.hstack(dates), _TIME_TOLERANCE)
        return found
    texts = [each.text for each in comparisons]
    if isinstance(column, Numbers) and column.is_duration:
        parsed = {text: times.durations((text,)) for text in texts}
        texts = [text for text, duration in parsed.items() if not duration]
        if durations := [duration.exact() for duration in parsed.values() if duration]:
            found |= is_among(column.exact(), DD.hstack(durations), _TIME_TOLERANCE)
    return found | _is_spelt_as(as_labels(column, verbatim=verbatim), texts, verbatim=verbatim) if texts else found


def is_among(values: DD, members: DD, tolerance: float = 0.0) -> Bools:
    """Whether each value is within the `tolerance` of any of the `members`."""
    is_found = np.isin(values.hi, members.hi)
    if not (tolerance or values.lo.any() or members.lo.any()):
        return is_found
    is_found &= np.isinf(values.hi)
    finite = members[np.isfinite(members.hi)]
    ordered = finite[np.lexsort((finite.lo, finite.hi))]
    after = np.searchsorted(ordered.hi + 1j * ordered.lo, values.hi + 1j * values.lo)  # by hi, and then by lo
    for neighbour in (after - 1, after) if len(ordered.hi) else ():
        is_found |= np.abs((values - ordered[neighbour.clip(0, len(ordered.hi) - 1)]).hi) <= tolerance
    return is_found


def _is_spelt_as(labels: Labels, texts: list[str], *, verbatim: bool) -> Bools:
    spellings = set(texts) if verbatim else {*texts, *map(text_level, texts)}
    return np.asarray(np.array([*(level in spellings for level in labels.levels), False])[labels.codes])


def _compare_with_date(days: Values, comparison: TextComparison) -> Values:
    return compare(days, comparison.sign, Values.known(_date_in(comparison)), _TIME_TOLERANCE)


def _date_in(comparison: TextComparison) -> DD:
    date = functions.days_of(comparison.text)
    if date is None:
        raise LeastwiseError(
            f"Column {quoted(comparison.column)} is compared with {quoted(comparison.text)}, which is not a date. "
            f"{functions.DATE_HINT}"
        )
    return date


def _as_dates(column: Column, comparison: TextComparison) -> Values:
    """The days since 1970 of a column that came as text, or that is empty in these rows."""
    labels = as_labels(column)
    by_code = DD.of(np.full(len(labels.levels) + 1, np.nan))
    for code in np.unique(labels.codes[~labels.missing()]).tolist():
        days = functions.days_of(labels.levels[code])
        if days is None:
            raise LeastwiseError(
                f"{quoted(comparison.sign)} compares text only if it is a date, and column {quoted(comparison.column)} "
                f"has {quoted(labels.levels[code])}. Write a number without quotes, compare words by ==, != or %in%, "
                "or convert the column to dates."
            )
        by_code[code] = days[0]
    return Values(by_code[labels.codes], labels.missing())


def compare_labels(left: Labels, sign: str, right: Labels) -> Values:
    """Compare two columns of text, by == or !=."""
    both = Labels.of(np.arange(len(left.levels) + len(right.levels)), left.levels + right.levels).codes
    by_code = np.append(both, -1)
    is_equal = by_code[left.codes] == by_code[len(left.levels) :][right.codes]
    return Values.of_truths(is_equal if sign == "==" else ~is_equal, left.missing() | right.missing())


def ifelse_labels(truths: Floats, yes: Labels, no: Labels) -> Labels:
    """R's ifelse on labels."""
    after_yes = np.where(no.missing(), -1, no.codes.astype(np.int64) + len(yes.levels))
    codes = np.where(np.isnan(truths), -1, np.where(truths == 1, yes.codes, after_yes))
    return Labels.of(codes, yes.levels + no.levels)


def cut_labels(cut: Binned, x: Floats) -> Labels:
    """The interval of cut() that holds each value. As in R, a value outside the breaks is missing."""
    breaks = _rounded_breaks(x.dtype.type, cut.breaks)
    codes = np.searchsorted(breaks, x, side="left" if cut.is_right_closed else "right") - 1
    last = len(cut.labels) - 1
    if cut.has_both_ends:
        codes[x == breaks[0]] = 0
        codes[x == breaks[-1]] = last
    codes[codes > last] = -1  # NaN sorts there too
    return Labels.of(codes, cut.labels, declared=True)


def _rounded_breaks(kind: type[np.floating[Any]], breaks: tuple[float, ...]) -> Sequence[float]:
    """The breaks, rounded to the float type wherever that keeps their decimal spelling.

    float32's 0.1 is a little over 0.1, and must still lie on a break at 0.1.
    """
    if kind is np.float64:
        return breaks
    with np.errstate(over="ignore"):
        return [float(kind(value)) if float(str(kind(value))) == value else value for value in breaks]


@dataclass(frozen=True, slots=True)
class Scope:
    """The columns of one batch, by name, on which expressions are evaluated.

    One that `is_verbatim` is for a model that reads them `as_stored`. Such a model compares a short float with a number
    as it was written only if the expression `is_condition`.
    """

    batch: Batch
    columns: Mapping[str, Column]
    is_verbatim: bool = False
    is_condition: bool = False

    def numbers(self, node: Node) -> Numbers:
        """One finite number a row, NaN only where that rests on a missing cell. A bare column is not checked."""
        if not isinstance(node, Name) or isinstance(self.columns[node.text], Labels):
            for name in numeric_inputs(node):
                refuse_labelled_codes(name, self.columns[name], self.batch)
        return self.numeric(node.text) if isinstance(node, Name) else self.computed(node)

    def values(self, node: Node) -> Column:
        """One value a row, for use as a category and not as a magnitude. So it may be infinite."""
        return self.columns[node.text] if isinstance(node, Name) else self.computed(node, may_be_infinite=True)

    def computed(self, node: Node, *, may_be_infinite: bool = False) -> Numbers:
        """Evaluate an expression as numbers. Raise at a row where it is undefined, and not just missing."""
        inputs = {name: self.columns[name] for name in names_in(node)}
        numeric = {name: column for name, column in inputs.items() if isinstance(column, Numbers)}
        with np.errstate(all="ignore"):
            values = self._compute(node)
        hi = values.exact.hi
        is_undefined = (np.isnan(hi) if may_be_infinite else ~np.isfinite(hi)) & ~values.is_missing
        if is_undefined.any():
            raise self._undefined(node, numeric, int(is_undefined.argmax()))
        return Numbers.of(values.exact, max([EPSILON, *(column.precision for column in numeric.values())]))

    def _in_local_time(self, node: Node) -> Scope:
        """A scope of the node's columns, with their dates in local time."""
        columns = {name: self.columns[name] for name in names_in(node)}
        for name, column in columns.items():
            if days := dates_in(column):
                columns[name] = in_local_time(days)
        return replace(self, columns=columns)

    def unchecked(self, node: Node) -> DD:
        """Evaluate an expression as `computed` does, but give NaN or infinity wherever it is undefined."""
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
        by_code = np.array([*(BOOLEAN_VALUES.get(level, np.nan) for level in column.levels), np.nan])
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
                return ifelse_labels(truths, self.labels(yes), self.labels(no))
        return as_labels(self.values(node), verbatim=self.is_verbatim)

    def _intervals(self, cut: Binned) -> Labels:
        (argument,) = cut.arguments
        x = self.numeric(argument.text) if isinstance(argument, Name) else self.computed(argument, may_be_infinite=True)
        if x.is_date:
            raise LeastwiseError(
                f"{quoted(cut.text)} needs numbers, and was given dates. Use factor(year(x)), factor(month(x)), "
                'or a comparison such as I(x >= "2020-01-31").'
            )
        return cut_labels(cut, x.hi)

    def _compute(self, node: Node) -> Values:
        match node:
            case Name(name):
                column = self.numeric(name)
                return Values(column.exact(), np.isnan(column.hi))
            case Literal(value):
                return Values.known(DD.of([float(value)]))
        scope = self._in_local_time(node) if functions.needs_local_time(node) else self
        if isinstance(node, Call):
            return scope._call(node)
        assert isinstance(node, Chain)
        return self._text_comparison(node) or scope._chain(node)

    def _text_comparison(self, chain: Chain) -> Values | None:
        """Evaluate a comparison of a column with text, or with another column of text. None for any other chain."""
        if comparison := TextComparison.of(chain):
            return compare_with_text(self.columns[comparison.column], comparison, verbatim=self.is_verbatim)
        match chain:
            case Chain(Name(first), (("==" | "!=" as sign, Name(second)),)):
                pair = [self.columns[first], self.columns[second]]
                has_words = any(isinstance(column, Labels) and _words_in(column) for column in pair)
                if has_words and all(isinstance(column, Labels) or column.missing().all() for column in pair):
                    return compare_labels(as_labels(pair[0]), sign, as_labels(pair[1]))
        return None

    def _chain(self, chain: Chain) -> Values:
        if chain.rest[0][0] == "%in%":
            return Values.known(DD.of(self._membership(chain)))
        result = self._compute(chain.first)
        if len(chain.rest) == 1 and chain.rest[0][0] in COMPARISONS and (self.is_condition or not self.is_verbatim):
            ((sign, second),) = chain.rest
            right = self._compute(second)
            return compare(self._snap_to(chain.first, result, right), sign, self._snap_to(second, right, result))
        for sign, operand in chain.rest:
            result = _apply_operator(result, sign, self._compute(operand), operand)
        return result

    def _membership(self, chain: Chain) -> Bools:
        """Whether x == a for any a in x %in% c(...), in O((rows + members) log members)."""
        texts = []
        by_clock: dict[bool, list[Chain]] = {}
        for equality in equalities(chain):
            if comparison := TextComparison.of(equality):
                texts.append(comparison)
            else:
                by_clock.setdefault(functions.needs_local_time(equality), []).append(equality)
        found = [is_among_texts(self.columns[texts[0].column], texts, verbatim=self.is_verbatim)] if texts else []
        for is_local, alike in by_clock.items():
            scope = self._in_local_time(chain.first) if is_local else self
            members = DD.hstack([scope._compute(equality.rest[0][1]).exact for equality in alike])
            found.append(is_among(scope._compute(chain.first).exact, members))
            if (column := scope._roundable(chain.first)) and (self.is_condition or not self.is_verbatim):
                found.append(is_among_rounded(column, members.hi, verbatim=self.is_verbatim))
        return reduce(np.logical_or, found)

    def _roundable(self, node: Node) -> Numbers | None:
        """The column of numbers that the node names, whose type rounds whatever it is compared with."""
        column = self.columns[node.text] if isinstance(node, Name) else None
        return column if isinstance(column, Numbers) and not column.is_date else None

    def _snap_to(self, node: Node, values: Values, other: Values) -> Values:
        """A column's values, set exactly to those of `other` wherever the two agree in the column's type.

        Otherwise dose == 0.1 would never hold for a float32 or a decimal, since each rounds 0.1 in its own way.
        """
        column = self._roundable(node)
        if column is None:
            return values
        given = other.exact
        is_equal = equals_rounded(column, given.hi, verbatim=self.is_verbatim)
        if not is_equal.any():
            return values
        exact = values.exact
        return values.with_numbers(DD(np.where(is_equal, given.hi, exact.hi), np.where(is_equal, given.lo, exact.lo)))

    def _call(self, call: Call) -> Values:
        match call:
            case Call("as.Date"):
                return Values.known(functions.date_literal(call))
            case Call("is.na", (Name(name),)):
                return Values.known(DD.of(self.columns[name].missing()))
            case Call("ifelse", arguments):
                return ifelse(*map(self._compute, arguments))
            case Call("pmin" | "pmax", arguments):
                return reduce(partial(pmin_or_pmax, call.function), map(self._compute, arguments))
        if call.function in functions.DATE_PARTS:
            self._require_dates(call)
        x = self._compute(call.arguments[0])
        if call.function == "is.na":
            return Values.known(DD.of(np.isnan(x.exact.hi)))
        return x.with_numbers(_apply_function(call, x))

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
            remedy = f"Correct the cell. {INFINITY_HINT}"
        return LeastwiseError(
            f"{quoted(show(node))} has no finite value at {self.batch.place(row)}, where {cells}. {remedy}"
        )

    def _text_for_number(self, name: str, column: Labels, words: list[str]) -> LeastwiseError:
        """The error for text where numbers are needed. It names a word, or failing that a number stored as text."""
        word = next((word for word in words if not word.replace(".", "").lstrip("+-").isdigit()), words[0])
        row = int((column.codes == column.levels.index(word)).argmax())
        return LeastwiseError(
            f"Column {quoted(name)} must hold numbers here, but has the text {quoted(word)} at "
            f"{self.batch.place(row)}. Correct the cell, or convert the column to numbers; for a yes or no, "
            f'write I({name} == "{printable(word[:40])}").'
        )


def _words_in(column: Labels) -> list[str]:
    return [level for level in column.present(None) if level not in BOOLEAN_VALUES]


def _apply_function(call: Call, argument: Values) -> DD:
    x = argument.exact
    if isinstance(call, Scaled):
        return (x - call.mean) / call.sd
    if call.function in ELEMENTWISE:
        return DD.of(ELEMENTWISE[call.function](x.hi))
    if call.function in functions.DATE_PARTS:
        return DD.of(functions.date_part(x, call.function))
    if call.function == "abs":
        return DD(np.abs(x.hi), x.lo * np.sign(x.hi))
    if call.function == "!":
        return DD.of(1 - argument.truths())
    return -x if call.function == "-" else x


def _apply_operator(left: Values, sign: str, right: Values, right_node: Node) -> Values:
    if sign in COMPARISONS:
        return compare(left, sign, right)
    if sign in ("&", "|"):
        return logical_op(left, sign, right)
    operation = partial(_power, exponent_node=right_node) if sign == "^" else _OPERATORS[sign]
    exact = operation(left.exact, right.exact)
    is_lost = np.isnan(exact.hi)
    if is_lost.any():  # double-double arithmetic makes NaN of an infinity
        plain = _OPERATORS[sign](left.exact.hi, right.exact.hi)
        exact = DD(np.where(is_lost, plain, exact.hi), np.where(is_lost, 0.0, exact.lo))
    return Values.of_operands(exact, left, right)


def _power(base: DD, exponent: DD, exponent_node: Node) -> DD:
    if not names_in(exponent_node):
        power = float(exponent.hi[0])
        if abs(power) <= _HIGHEST_EXACT_POWER and power.is_integer():
            return base ** int(power)
    return DD.of(base.hi**exponent.hi)
