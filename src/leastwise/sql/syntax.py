"""The parts of a SQL statement, and their assembly: literals, operators, named values and joins on tables of values.

A user's text enters a statement only by `text`, `Statement.column` and `Statement.sql`, which quote it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby

from sqlglot import exp

from leastwise.errors import LeastwiseError, option, quoted

DIALECTS = ("duckdb", "sqlite", "postgres")
Sql = exp.Expr

_DATA = "data"  # the table's alias
_PREFIX = "_lw"  # of the names that a statement makes up, which the table's own columns are unlikely to have
_LONGEST_CHAIN = 50  # of operators without brackets. SQLite and DuckDB allow a tree 1,000 deep
_MOST_NAMED = 1_500  # PostgreSQL allows 1,664 columns in a subquery, and SQLite 2,000
_MOST_COLUMNS = {"postgres": 1_600, "sqlite": 1_999}  # of a table, to which the query adds one
_MOST_JOINS = 60  # SQLite joins 64 tables
_TABLE_PART = r'"(?:[^"]|"")+"|[^".][^.]*'
_OPERATORS: dict[str, type[exp.Binary]] = {
    "+": exp.Add,
    "-": exp.Sub,
    "*": exp.Mul,
    "/": exp.Div,
    "||": exp.DPipe,
    "<": exp.LT,
    "<=": exp.LTE,
    ">": exp.GT,
    ">=": exp.GTE,
    "==": exp.EQ,
    "!=": exp.NEQ,
    "&": exp.And,
    "|": exp.Or,
}
_PRECEDENCE: dict[type, int] = {exp.Or: 0, exp.And: 1, exp.Not: 2, exp.Add: 4, exp.Sub: 4, exp.Mul: 5, exp.Div: 5}
_OF_COMPARISONS = 3
_OF_OPERANDS = 6


def text(value: str) -> Sql:
    return exp.Literal(this=_checked(value), is_string=True)


def integer(value: int) -> Sql:
    return exp.Literal(this=str(value), is_string=False)


def call(function: str, *arguments: Sql) -> Sql:
    """A call of a function as it is spelt. sqlglot would rewrite one that it knows, and not always to the same end."""
    return exp.Anonymous(this=function, expressions=list(arguments))


def cast(value: Sql, kind: str) -> Sql:
    return exp.Cast(this=value, to=exp.DataType(this=exp.DataType.Type[kind]))


def op(left: Sql, sign: str, right: Sql) -> Sql:
    """Apply an operator, spelt as in a formula, with whatever brackets its operands need."""
    kind = _OPERATORS[sign]
    precedence = _PRECEDENCE.get(kind, _OF_OPERANDS - 1 if sign == "||" else _OF_COMPARISONS)
    first = _bracketed(left, precedence + (precedence == _OF_COMPARISONS))
    typed = {"typed": True} if sign == "/" else {}  # both are floats already
    return kind(this=first, expression=_bracketed(right, precedence + 1), **typed)


def _bracketed(value: Sql, precedence: int = _OF_OPERANDS) -> Sql:
    own = _OF_COMPARISONS if isinstance(value, exp.Binary | exp.In) else _OF_OPERANDS
    return _in_brackets(value) if _PRECEDENCE.get(type(value), own) < precedence else value


def _in_brackets(value: Sql) -> Sql:
    return call("", value)  # sqlglot would spread its own Paren over three lines


def chained(sign: str, operands: Sequence[Sql]) -> Sql:
    """The operands joined by an associative operator, in bracketed runs if they are many."""
    return in_runs(lambda run: reduce(lambda left, right: op(left, sign, right), run), operands)


def in_runs(combine: Callable[[Sequence[Sql]], Sql], operands: Sequence[Sql]) -> Sql:
    """Combine the operands a few at a time, then the results likewise, so that the tree stays shallow and narrow."""
    if len(operands) <= _LONGEST_CHAIN:
        return operands[0] if len(operands) == 1 else combine(operands)
    starts = range(0, len(operands), _LONGEST_CHAIN)
    return in_runs(combine, [_in_brackets(in_runs(combine, operands[k : k + _LONGEST_CHAIN])) for k in starts])


def minus(value: Sql) -> Sql:
    return exp.Neg(this=_in_brackets(value))


def negated(truth: Sql) -> Sql:
    return exp.Not(this=_bracketed(truth))


def is_null(value: Sql) -> Sql:
    return exp.Is(this=_bracketed(value), expression=exp.Null())


def is_in(value: Sql, members: Sequence[Sql]) -> Sql:
    return op(value, "==", members[0]) if len(members) == 1 else exp.In(this=_bracketed(value), expressions=[*members])


def case(branches: Iterable[tuple[Sql, Sql]], otherwise: Sql | None = None) -> Sql:
    """The value of the first (test, value) whose test holds, and failing that `otherwise`, or NULL."""
    ifs = [exp.If(this=test, true=value) for test, value in branches]
    return exp.Case(ifs=ifs, default=otherwise) if ifs else otherwise or exp.Null()


def choice(truth: Sql, yes: Sql, no: Sql) -> Sql:
    """R's ifelse, which is NULL where the test is."""
    branches = [exp.If(this=exp.true(), true=yes), exp.If(this=exp.false(), true=no)]
    return exp.Case(this=_bracketed(truth), ifs=branches)


def _checked(value: str) -> str:
    if re.search("[\0\ud800-\udfff]", value):
        raise LeastwiseError(f"{quoted(value)} has a character that SQL cannot hold. Rename it, and fit again.")
    return value


def _identifier(name: str) -> exp.Identifier:
    return exp.Identifier(this=_checked(name), quoted=True)


def _table(name: str) -> exp.Table:
    """A table from its name, in which dots follow a schema or a database, unless they are inside double quotes."""
    if not isinstance(name, str) or not re.fullmatch(rf"(?:{_TABLE_PART})(?:\.(?:{_TABLE_PART})){{0,2}}", name):
        raise LeastwiseError(f"{option('table')} is {quoted(name)}. Give a name, such as houses or sales.houses.")
    parts = [part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_TABLE_PART, name)]
    return exp.Table(
        **dict(zip(("this", "db", "catalog"), map(_identifier, parts[::-1]), strict=False)), alias=_alias()
    )


def _alias(name: str = _DATA, columns: Iterable[str] = ()) -> exp.TableAlias:
    return exp.TableAlias(this=exp.to_identifier(name), columns=[exp.to_identifier(each) for each in columns])


@dataclass(frozen=True)
class _Named:
    """A `value` that is computed once for each row, in a `layer` above those of the named values that it `uses`."""

    value: Sql
    uses: frozenset[str]
    layer: int


class Join:
    """A table of values, joined to the data where its first columns equal the `keys`."""

    def __init__(self, name: str, keys: Sequence[Sql], rows: Iterable[Sequence[Sql]]) -> None:
        self.name = name
        self.keys = keys
        self.rows = [list(row) for row in rows]

    def column(self, position: int) -> Sql:
        return exp.column(f"column{position + 1}", self.name)

    def added(self, values: Iterable[Sql]) -> Sql:
        """Add a column with a value for each row, and return it."""
        for row, value in zip(self.rows, values, strict=True):
            row.append(value)
        return self.column(len(self.rows[0]) - 1)

    def clause(self, dialect: str) -> exp.Join:
        names = [f"column{k + 1}" for k in range(len(self.rows[0]))] if dialect == "duckdb" else []  # as the rest have
        values = exp.Values(
            expressions=[exp.Tuple(expressions=row) for row in self.rows], alias=_alias(self.name, names)
        )
        matches = [op(key, "==", self.column(k)) for k, key in enumerate(self.keys)]
        return exp.Join(this=values, side="LEFT", on=chained("&", matches))


class Statement:
    """A SELECT from one table in one dialect, which gathers the named values and the joins that its outputs need."""

    def __init__(self, table: str, dialect: str) -> None:
        self.dialect = dialect
        self._table = _table(table)
        self._columns: dict[bytes, str] = {}
        self._named: dict[str, _Named] = {}
        self._names: dict[str, str] = {}  # by the value's SQL
        self._joins: list[Join] = []

    def column(self, name: str) -> Sql:
        """A column of the data."""
        column = exp.Column(this=_identifier(name), table=exp.to_identifier(_DATA))
        other = self._columns.setdefault(name.encode().lower(), name)
        if other != name and self.dialect != "postgres":
            raise LeastwiseError(
                f"{self.dialect} ignores the case of names, so it cannot tell {quoted(name)} from {quoted(other)}. "
                "Rename one, and fit again."
            )
        if len(self._columns) > _MOST_COLUMNS.get(self.dialect, math.inf):
            raise LeastwiseError(
                f"The model reads over {_MOST_COLUMNS[self.dialect]:,} columns, which is too many for {self.dialect}. "
                f"Use {option('dialect', 'duckdb')}, or fit fewer."
            )
        return column

    def number(self, value: float) -> Sql:
        """A float64, exactly. Without an exponent DuckDB would take it as a decimal, as PostgreSQL does regardless."""
        if math.isnan(value):
            return cast(exp.Null(), "DOUBLE")
        if math.isinf(value) and self.dialect != "sqlite":
            return cast(text("Infinity" if value > 0 else "-Infinity"), "DOUBLE")
        digits = repr(float(value)).replace("inf", "9e999").removesuffix(".0")
        if self.dialect == "postgres":
            return cast(exp.Literal(this=digits, is_string=False), "DOUBLE")
        return exp.Literal(this=digits if "e" in digits else f"{digits}e0", is_string=False)

    def named(self, value: Sql, hint: str = "") -> Sql:
        """A reference to the value, which is then written and computed once however often it is used."""
        is_literal = isinstance(value.this if isinstance(value, exp.Cast) else value, exp.Literal)
        if is_literal or (isinstance(value, exp.Column) and not value.table):
            return value
        spelt = value.sql(self.dialect, copy=False)
        if spelt not in self._names:
            if len(self._named) >= _MOST_NAMED and self.dialect != "duckdb":
                return value
            name = "_".join([f"{_PREFIX}{len(self._named) + 1}", *re.findall("[a-z0-9]+", hint[:30].lower())])
            uses = self._uses(value)
            self._named[name] = _Named(value, uses, 1 + max((self._named[each].layer for each in uses), default=0))
            self._names[spelt] = name
        return exp.column(self._names[spelt])

    def join(self, keys: Sequence[Sql], rows: Iterable[Sequence[Sql]]) -> Join | None:
        """A new join on a table whose `rows` have these `keys`, or None if there are too many already."""
        if len(self._joins) == _MOST_JOINS:
            return None
        self._joins.append(Join(f"{_PREFIX}_levels{len(self._joins) + 1}", list(map(self._written_out, keys)), rows))
        return self._joins[-1]

    def sql(self, outputs: dict[str, Sql]) -> str:
        """The SELECT of every column of the table, and then of the `outputs` under their names.

        The named values must stay out of the result. DuckDB can exclude them. The others compute them in a subquery
        for each output, which DuckDB would turn into a slow join.
        """
        joins = [join.clause(self.dialect) for join in self._joins]
        source: Sql = self._table
        star = exp.Star()
        if self.dialect == "duckdb":
            for layer in self._layers(outputs.values()):
                inner = _select([_every_column(exp.Star()), *layer], source, joins)
                source = exp.Subquery(this=inner, alias=_alias())
                joins = []
                for each in layer:
                    star.append("except_", exp.column(each.alias))
        else:
            outputs = {name: self._with_named(value) for name, value in outputs.items()}
        columns = [exp.Alias(this=value, alias=_identifier(name)) for name, value in outputs.items()]
        query = _select([_every_column(star), *columns], source, joins)
        return query.sql(self.dialect, copy=False, pretty=True, max_text_width=120)

    def _with_named(self, value: Sql) -> Sql:
        source = None
        for layer in self._layers([value]):
            inner = _select([exp.Star(), *layer] if source else layer, source)
            inner.set("limit", exp.Limit(expression=integer(1)))  # or the planner would write each value out again
            source = exp.Subquery(this=inner, alias=_alias(_PREFIX))
        return exp.Subquery(this=_select([value], source)) if source else value

    def _layers(self, values: Iterable[Sql]) -> list[list[Sql]]:
        """The definitions that the values need, in layers that each use only those before."""
        needed = {name for value in values for name in self._uses(value)}
        for name in reversed(self._named):
            if name in needed:
                needed |= self._named[name].uses
        names = sorted((name for name in self._named if name in needed), key=lambda name: self._named[name].layer)
        return [
            [exp.Alias(this=self._named[name].value, alias=exp.to_identifier(name)) for name in layer]
            for _, layer in groupby(names, lambda name: self._named[name].layer)
        ]

    def _uses(self, value: Sql) -> frozenset[str]:
        return frozenset(column.name for column in value.find_all(exp.Column) if not column.table)

    def _written_out(self, value: Sql) -> Sql:
        """The value with definitions in the place of names, as a join needs, since it comes before them."""

        def defined(node: Sql) -> Sql:
            is_name = isinstance(node, exp.Column) and not node.table
            return _bracketed(self._written_out(self._named[node.name].value)) if is_name else node

        return value.transform(defined)


def _every_column(star: exp.Star) -> Sql:
    return exp.Column(this=star, table=exp.to_identifier(_DATA))


def _select(columns: list[Sql], source: Sql | None, joins: Sequence[exp.Join] = ()) -> exp.Select:
    return exp.Select(expressions=columns, from_=source and exp.From(this=source), joins=list(joins))
