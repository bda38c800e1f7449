"""What each dialect makes of a column as numbers, text or times, and of the mathematical functions.

Outside its domain a function gives NULL, where PostgreSQL and some versions of DuckDB would stop the whole query. A
`pole` is the size of the value at a pole, such as that of log(0): infinity, or NaN for NULL.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from sqlglot import exp

from leastwise.sql.syntax import Sql, Statement, call, case, cast, chained, in_runs, integer, is_null, negated, op, text

MICROSECONDS_A_DAY = 86_400_000_000

_LARGEST_EXPONENT = 709.78  # of e, in a float64
_SMALLEST_EXPONENT = -690.0  # PostgreSQL raises at an underflow, so this leaves room to multiply by a coefficient
_NUMBER = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})? *$"
_SPACES = {
    "duckdb": r"[\s\v\x1c-\x1f\x85\pZ]+",
    "postgres": r"[\s\u001c-\u001f\u0085\u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]+",
}
_COMMON_SPACES = "\t\n\r\u00a0\u3000"  # each costs SQLite a call, and it cannot nest many
_TO_SECONDS = len("2020-01-31 14:30:00")


class Functions:
    """The functions of a `statement`'s dialect. Numbers are float64 throughout, so no division is of integers."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.dialect = statement.dialect
        self.number = statement.number
        self.named = statement.named

    def as_number(self, column: Sql) -> Sql:
        """A column of numbers, with NULL for NaN, which a database takes as larger than any number."""
        if self.dialect == "sqlite":
            return self.if_number(column)
        return call("NULLIF", cast(column, "DOUBLE"), cast(text("NaN"), "DOUBLE"))

    def if_number(self, column: Sql) -> Sql:
        """A column of any type as numbers, with NULL for any cell that is not one."""
        if self.dialect == "duckdb":
            number = exp.TryCast(this=column, to=exp.DataType.build("DOUBLE"))
            return call("NULLIF", number, cast(text("NaN"), "DOUBLE"))
        if self.dialect == "postgres":
            spelt = cast(column, "TEXT")
            is_number = op(exp.RegexpLike(this=spelt, expression=text(_NUMBER)), "|", _is_infinity(spelt))
            return case([(is_number, cast(spelt, "DOUBLE"))])
        numeric = exp.Cast(this=column, to=exp.DataType(this=exp.DataType.Type.USERDEFINED, kind="NUMERIC"))
        return case([(op(numeric, "==", column), cast(column, "DOUBLE"))])  # SQLite casts an empty cell or NA to 0

    def as_text(self, column: Sql) -> Sql:
        """A column of any type as text, without padding and with single spaces, as `sources.levels.tidy` leaves it."""
        spelt = cast(column, "TEXT")
        if self.dialect != "sqlite":
            return call("TRIM", call("REGEXP_REPLACE", spelt, text(_SPACES[self.dialect]), text(" "), text("g")))
        # Without regular expressions: each space becomes <>, each >< goes, and what is left of a run is one <>.
        space, pair, between = text(" "), call("CHAR", integer(1), integer(2)), call("CHAR", integer(2), integer(1))
        changes = [(call("CHAR", integer(ord(each))), space) for each in _COMMON_SPACES]
        for old, new in (*changes, (space, pair), (between, text("")), (pair, space)):
            spelt = call("REPLACE", spelt, old, new)
        return call("TRIM", spelt)

    def microseconds(self, column: Sql, *, is_local: bool) -> Sql:
        """A column of dates or times as whole microseconds since 1970, in UTC or else by its own clock."""
        if self.dialect == "sqlite":
            start, rest = call("SUBSTR", column, integer(1), integer(_TO_SECONDS)), _after_seconds(column)
            whole = start if is_local else op(start, "||", call("LTRIM", rest, text(".0123456789")))
            seconds = cast(call("STRFTIME", text("%s"), whole), "DOUBLE")
            fraction = op(cast(op(text("0"), "||", rest), "DOUBLE"), "*", self.number(1e6))
            return op(op(seconds, "*", self.number(1e6)), "+", call("ROUND", fraction))
        moment = cast(column, "TIMESTAMP") if is_local else column
        if self.dialect == "duckdb":
            return cast(call("EPOCH_US", moment), "DOUBLE")
        return cast(op(exp.Extract(this=exp.var("EPOCH"), expression=moment), "*", integer(10**6)), "DOUBLE")

    def date_part(self, part: str, days: Sql) -> Sql:
        """The "year", the "month", or the "weekday" from 1 for Monday, of a number of days since 1970."""
        whole = call("FLOOR", days)
        if self.dialect != "sqlite":
            date = op(cast(text("1970-01-01"), "DATE"), "+", cast(whole, "INT"))
            return cast(call("DATE_PART", text("isodow" if part == "weekday" else part), date), "DOUBLE")
        code = {"year": "%Y", "month": "%m", "weekday": "%w"}[part]
        value = call("STRFTIME", text(code), op(whole, "*", self.number(86_400)), text("unixepoch"))
        return cast(call("REPLACE", value, text("0"), text("7")) if part == "weekday" else value, "DOUBLE")

    def compared(self, x: Sql, sign: str, constant: float) -> Sql:
        return op(x, sign, self.number(constant))

    def at_least_zero(self, x: Sql) -> Sql:
        x = self.named(x)
        return case([(self.compared(x, "<", 0), self.number(0))], x)

    def extreme(self, function: str, values: Sequence[Sql]) -> Sql:
        """R's pmin or pmax, which is NULL if any value is. LEAST and GREATEST would pass over that one."""
        if self.dialect == "sqlite":
            return in_runs(lambda run: call("MIN" if function == "pmin" else "MAX", *run), values)
        values = list(map(self.named, values))
        is_complete = negated(chained("|", list(map(is_null, values))))
        return case([(is_complete, call("LEAST" if function == "pmin" else "GREATEST", *values))])

    def quotient(self, top: Sql, bottom: Sql, pole: float) -> Sql:
        if math.isnan(pole):
            return op(top, "/", call("NULLIF", bottom, self.number(0)))
        top, bottom = self.named(top), self.named(bottom)
        at_zero = case(
            [(self.compared(top, ">", 0), self.number(pole)), (self.compared(top, "<", 0), self.number(-pole))]
        )
        return case([(self.compared(bottom, "==", 0), at_zero)], self.quotient(top, bottom, math.nan))

    def power(self, base: Sql, exponent: Sql, pole: float) -> Sql:
        base, exponent = self.named(base), self.named(exponent)
        of_zero = [
            (self.compared(exponent, sign, 0), self.number(value)) for sign, value in ((">", 0), ("==", 1), ("<", pole))
        ]
        is_complex = op(self.compared(base, "<", 0), "&", op(exponent, "!=", call("FLOOR", exponent)))
        branches = [(self.compared(base, "==", 0), case(of_zero)), (is_complex, exp.Null())]
        size = op(exponent, "*", call("LN", call("ABS", base)))
        return case([*branches, *self._out_of_range(size)], call("POWER", base, exponent))

    def exp(self, x: Sql) -> Sql:
        x = self.named(x) if self.dialect == "postgres" else x
        return case(self._out_of_range(x), call("EXP", x))

    def _out_of_range(self, exponent: Sql) -> list[tuple[Sql, Sql]]:
        """The branches for a power of e that is too large or too small, at which PostgreSQL would raise."""
        if self.dialect != "postgres":
            return []
        return [
            (self.compared(exponent, ">", _LARGEST_EXPONENT), self.number(math.inf)),
            (self.compared(exponent, "<", _SMALLEST_EXPONENT), self.number(0)),
        ]

    def expm1(self, x: Sql) -> Sql:
        """exp(x) - 1, which near 0 is taken as 2 exp(x / 2) sinh(x / 2), so that nothing cancels."""
        x = self.named(x)
        half = op(x, "/", self.number(2))
        small = chained("*", [self.number(2), call("EXP", half), call("SINH", half)])
        return case([(self.compared(call("ABS", x), "<", 1), small)], op(self.exp(x), "-", self.number(1)))

    def sqrt(self, x: Sql) -> Sql:
        x = self.named(x)
        return case([(self.compared(x, ">=", 0), call("SQRT", x))])

    def log(self, x: Sql, pole: float) -> Sql:
        x = self.named(x)
        at_zero = [] if math.isnan(pole) else [(self.compared(x, "==", 0), self.number(-pole))]
        return case([(self.compared(x, ">", 0), call("LN", x)), *at_zero])

    def log_to_base(self, base: int, x: Sql, pole: float) -> Sql:
        """A logarithm that is whole at each power of its base, as a level or a comparison needs it to be."""
        x = self.named(x)
        value = self.named(op(self.log(x, pole), "/", self.number(math.log(base))))
        whole = call("ROUND", value)
        is_in_range = self.compared(call("ABS", value), "<", -_SMALLEST_EXPONENT / math.log(base))
        is_whole = case([(is_in_range, op(call("POWER", self.number(base), whole), "==", x))])
        return case([(is_whole, whole)], value)

    def log1p(self, x: Sql, pole: float) -> Sql:
        """log(1 + x), as log(u) x / (u - 1) with u = 1 + x, which undoes the rounding of u."""
        x = self.named(x)
        u = self.named(op(self.number(1), "+", x))
        correction = self.quotient(x, op(u, "-", self.number(1)), math.nan)
        return case([(self.compared(u, "==", 1), x)], op(self.log(u, pole), "*", correction))


def _is_infinity(spelt: Sql) -> Sql:
    return op(call("LTRIM", spelt, text("-")), "==", text("Infinity"))


def _after_seconds(timestamp: Sql) -> Sql:
    """Any fraction of a second, and any offset from UTC."""
    return call("SUBSTR", timestamp, integer(_TO_SECONDS + 1))
