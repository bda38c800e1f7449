"""A formula's expressions in SQL, as `formula.evaluate` computes them: as numbers, truths, or the key of a factor."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from sqlglot import exp

from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import DATE_PARTS, TextComparison, days_of, equalities, has_offset, needs_local_time
from leastwise.formula.syntax import (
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
from leastwise.sources.columns import BOOLEAN, Batch, Kind
from leastwise.sources.levels import number_label, text_level
from leastwise.sources.times import nanoseconds_of
from leastwise.sql.functions import MICROSECONDS_A_DAY, Functions
from leastwise.sql.levels import Key, as_float32, column_key, number_key, text_key
from leastwise.sql.syntax import Sql, call, case, cast, chained, choice, is_in, is_null, minus, negated, op, text

_HIGHEST_PLAIN_POWER = 8  # that is written as a product


def constant_of(node: Node) -> float | None:
    """The value of an expression that reads no column, or None if it reads any."""
    return None if names_in(node) else float(Scope(Batch(dict, 1), {}).unchecked(node).hi[0])


@dataclass(frozen=True)
class Translator:
    """The translation of expressions whose columns are of these `kinds`.

    Where an infinity may lead to a finite value, as in pmax(log(x), 0), the `pole` is infinite. Elsewhere it is NaN,
    and such a row gets NULL. `is_local` is whether dates go by their own clock, and `is_verbatim` is as for `Scope`.
    """

    functions: Functions
    kinds: Mapping[str, Kind]
    is_verbatim: bool = False
    is_local: bool = False
    pole: float = math.nan

    def number(self, node: Node) -> Sql:
        """The expression as a float64, where TRUE is 1 and a date is its days since 1970."""
        node = unwrapped(node)
        if isinstance(node, Name):
            return self._column(node.text)
        if (constant := constant_of(node)) is not None:
            return self.functions.number(constant)
        if is_comparison(node):
            return choice(self.truth(node), self.functions.number(1), self.functions.number(0))
        if isinstance(node, Call):
            return self._for(node)._call(node)
        assert isinstance(node, Chain)
        return self._for(node)._arithmetic(node)

    def less(self, node: Node, centre: float) -> Sql:
        """The expression less a constant. A time is shifted before it is divided into days, which would round it."""
        number = self.functions.number
        node = unwrapped(node)
        if not centre:
            return self.number(node)
        if not (isinstance(node, Name) and self._is_date(node.text)):
            return op(self.number(node), "-", number(centre))
        exact = Fraction(centre) * MICROSECONDS_A_DAY
        shifted = op(self._microseconds(node.text), "-", number(round(exact)))
        if rest := float(exact - Fraction(float(round(exact)))):
            shifted = op(shifted, "-", number(rest))
        return op(shifted, "/", number(MICROSECONDS_A_DAY))

    def truth(self, node: Node) -> Sql:
        """The expression as a boolean. SQL's three-valued logic is R's."""
        node = unwrapped(node)
        inner = replace(self, pole=math.inf)
        match node:
            case _ if not (is_comparison(node) and names_in(node)):
                return self.functions.compared(inner.number(node), "!=", 0)
            case Call("!", (operand,)):
                return negated(self.truth(operand))
            case Call("is.na", (Name(name),)) if self.kinds.get(name) != "number":
                return is_null(self.functions.statement.column(name))
            case Call("is.na", (operand,)):
                return is_null(inner.number(operand))
            case Chain(first, ((("&" | "|") as sign, _), *_) as rest):
                return chained(sign, [self.truth(each) for each in (first, *(operand for _, operand in rest))])
            case Chain(_, (("%in%", _), *_)):
                return call("COALESCE", inner._membership(node), exp.false())
        assert isinstance(node, Chain)
        return inner._comparison(node)

    def key(self, node: Node, levels: Sequence[str]) -> Key:
        """The key by which a factor's expression is matched with its `levels`."""
        functions = self.functions
        name = show(node)
        node = unwrapped(node)
        if isinstance(node, Name):
            return column_key(functions, node.text, levels, is_factor=True)
        if is_comparison(node):
            value = functions.named(self.truth(node), name)
            return Key(value, is_null(value), {level: [exp.Boolean(this=level in ("TRUE", "1"))] for level in levels})
        if is_text(node):
            value = functions.named(self._label(node), name)
            return text_key(value, name, levels, is_null(value))
        if any(math.isfinite(float(level)) and float(level) % 1 for level in levels):
            raise _inexpressible(node, "its levels are computed fractions, which a database may round otherwise")
        value = functions.named(replace(self, pole=math.inf).number(node), name)
        return number_key(functions.statement, value, levels, is_null(value))

    def _for(self, node: Node) -> Translator:
        """The translator of a node's operands. If it needs dates and none is known, the columns not of numbers are.

        That is so of categories of dates, and of the columns of an absorbed factor, whose kinds are not kept.
        """
        if not needs_local_time(node):
            return self
        kinds = {name: self.kinds.get(name, "label") for name in names_in(node)}
        if "date" not in kinds.values():
            kinds = {name: "number" if kind == "number" else "date" for name, kind in kinds.items()}
        return replace(self, kinds=kinds, is_local=True)

    def _is_date(self, name: str) -> bool:
        return self.kinds.get(name) == "date"

    def _microseconds(self, name: str) -> Sql:
        column = self.functions.statement.column(name)
        is_local = self.is_local and not self.is_verbatim
        return self.functions.named(self.functions.microseconds(column, is_local=is_local), name)

    def _column(self, name: str) -> Sql:
        functions = self.functions
        if self._is_date(name):
            return op(self._microseconds(name), "/", functions.number(MICROSECONDS_A_DAY))
        column = functions.statement.column(name)
        if self.kinds.get(name) == "number":
            return functions.named(functions.as_number(column), name)
        key = column_key(functions, name, BOOLEAN, is_factor=True)
        truths = [(key.test(level), functions.number(k)) for k, level in enumerate(BOOLEAN)]
        return functions.named(case(truths, functions.if_number(column)), name)

    def _call(self, node: Call) -> Sql:
        functions = self.functions
        function = node.function
        first = node.arguments[0]
        if isinstance(node, Scaled):
            return op(self.less(first, node.mean), "/", functions.number(node.sd))
        if function == "ifelse":
            return choice(self.truth(first), *map(self.number, node.arguments[1:]))
        if function in ("pmin", "pmax"):
            return functions.extreme(function, list(map(replace(self, pole=math.inf).number, node.arguments)))
        if function in DATE_PARTS:
            return functions.date_part(function, self.number(first))
        x = (replace(self, pole=math.inf) if function == "exp" else self).number(first)
        special = {
            "+": lambda: x,
            "-": lambda: minus(x),
            "exp": lambda: functions.exp(x),
            "sqrt": lambda: functions.sqrt(x),
            "log": lambda: functions.log(x, self.pole),
            "log2": lambda: functions.log_to_base(2, x, self.pole),
            "log10": lambda: functions.log_to_base(10, x, self.pole),
            "log1p": lambda: functions.log1p(x, self.pole),
        }
        if function in special:
            return special[function]()
        if function in ("abs", "sin", "cos", "asinh"):
            return call(function.upper(), x)
        raise _inexpressible(node, f"there is no translation of {function}()")

    def _arithmetic(self, chain: Chain) -> Sql:
        functions = self.functions
        sign, second = chain.rest[0]
        if sign == "^":
            power = constant_of(second)
            if power is not None and power in range(1, _HIGHEST_PLAIN_POWER + 1):
                return chained("*", [functions.named(self.number(chain.first))] * int(power))
            inner = replace(self, pole=math.inf)
            return functions.power(inner.number(chain.first), inner.number(second), self.pole)
        if sign in ("+", "-"):
            shift = constant_of(second) if sign == "-" else None
            start = [self.number(chain.first)] if shift is None else [self.less(chain.first, shift)]
            rest = chain.rest if shift is None else chain.rest[1:]
            return chained("+", start + [minus(self.number(x)) if sign == "-" else self.number(x) for sign, x in rest])
        value = self.number(chain.first)
        for sign, operand in chain.rest:
            if sign == "*" or constant_of(operand):
                value = op(value, sign, self.number(operand))
            else:
                value = functions.quotient(value, replace(self, pole=math.inf).number(operand), self.pole)
        return value

    def _comparison(self, chain: Chain) -> Sql:
        if comparison := TextComparison.of(chain):
            return self._with_texts(chain, comparison.sign, [comparison])
        functions = self.functions
        match chain:
            case Chain(Name(one), (("==" | "!=" as equality, Name(two)),)) if (
                self.kinds.get(one) == self.kinds.get(two) == "label"
            ):
                left, right = (functions.as_text(functions.statement.column(name)) for name in (one, two))
                return op(left, equality, right)
        scope = self._for(chain)
        *earlier, (sign, last) = chain.rest
        first = Chain(chain.first, tuple(earlier)) if earlier else chain.first
        return op(scope._snapped(first, last), sign, scope._snapped(last, first))

    def _snapped(self, node: Node, other: Node) -> Sql:
        """An operand of a comparison. A column that holds the `other`, a constant, as a float32 is set to it."""
        value = self.number(node)
        constant = constant_of(other)
        if constant is None or not (widened := self._as_float32(node, constant)):
            return value
        return case([(self.functions.compared(value, "==", widened[0]), self.functions.number(constant))], value)

    def _as_float32(self, node: Node, constant: float) -> list[float]:
        is_roundable = isinstance(node, Name) and not self._is_date(node.text) and not self.is_verbatim
        return as_float32(constant) if is_roundable else []

    def _membership(self, chain: Chain) -> Sql:
        texts = []
        by_clock: dict[bool, tuple[Translator, list[float]]] = {}
        for equality in equalities(chain):
            if comparison := TextComparison.of(equality):
                texts.append(comparison)
            elif (member := constant_of(equality.rest[0][1])) is not None:
                scope, members = by_clock.setdefault(needs_local_time(equality), (self._for(equality), []))
                members += [member, *scope._as_float32(chain.first, member)]
        tests = [self._with_texts(chain, "==", texts)] if texts else []
        for scope, members in by_clock.values():
            tests.append(is_in(scope.number(chain.first), list(map(self.functions.number, members))))
        return chained("|", tests)

    def _with_texts(self, node: Node, sign: str, comparisons: list[TextComparison]) -> Sql:
        """Whether a column compares so with any of these texts."""
        name = comparisons[0].column
        kind = self.kinds.get(name)
        texts = [each.text for each in comparisons]
        if kind != "label" and any(nanoseconds_of(each) is not None for each in texts):
            raise _inexpressible(node, "it compares durations")
        if kind == "date" or sign not in ("==", "!=") or (not kind and days_of(texts[0]) is not None):
            dated = replace(self, kinds={name: "date"})
            days = [
                (replace(dated, is_local=not has_offset(each)), Call("as.Date", (Literal(each),))) for each in texts
            ]
            return chained("|", [op(scope.number(Name(name)), sign, scope.number(day)) for scope, day in days])
        if self.is_verbatim and kind == "label":
            found = is_in(cast(self.functions.statement.column(name), "TEXT"), list(map(text, texts)))
        else:
            levels = list(dict.fromkeys(map(text_level, texts)))
            key = column_key(self.functions, name, levels, is_factor=False)
            found = case([(negated(key.is_missing), call("COALESCE", key.test(*levels), exp.false()))])
        return found if sign == "==" else negated(found)

    def _label(self, node: Node) -> Sql:
        """The level that an expression of text gives, or one of its branches."""
        match unwrapped(node):
            case Literal(str(label)):
                return text(text_level(label))
            case Binned() as cut:
                return self._interval(cut)
            case Call("ifelse", (test, yes, no)) if is_text(node):
                return choice(self.truth(test), self._label(yes), self._label(no))
            case Name(name) if self.kinds.get(name, "label") == "label":
                return self.functions.as_text(self.functions.statement.column(name))
        if is_comparison(node):
            return choice(self.truth(node), text("TRUE"), text("FALSE"))
        if (constant := constant_of(node)) is None:
            raise _inexpressible(node, "it gives numbers or dates where the other branch of its ifelse() gives text")
        return text(number_label(constant))

    def _interval(self, cut: Binned) -> Sql:
        functions = self.functions
        (argument,) = cut.arguments
        x = replace(self, pole=math.inf).number(argument)
        if isinstance(argument, Name) and functions.dialect != "sqlite" and any(map(as_float32, cut.breaks)):
            column = cast(functions.statement.column(argument.text), "TEXT")  # so that a float32's 0.1 is on that break
            x = functions.as_number(column)
        x = functions.named(x)
        signs = ["<=" if cut.is_right_closed else "<"] * len(cut.breaks)
        if cut.has_both_ends:
            signs[0], signs[-1] = "<", "<="
        labels = [exp.Null(), *(text(text_level(label)) for label in cut.labels)]
        ends = zip(signs, cut.breaks, labels, strict=True)
        return case([(functions.compared(x, sign, end), label) for sign, end, label in ends])


def _inexpressible(node: Node, reason: str) -> LeastwiseError:
    return LeastwiseError(
        f"{quoted(show(node))} cannot be written in SQL: {reason}. Make it a column of the data, and fit again."
    )
