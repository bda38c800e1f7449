"""The query that predicts each row of a table, by one fit or by many."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from leastwise.access import parts_of
from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.dd import DD
from leastwise.design import response_scale
from leastwise.design.response_scale import Inverse
from leastwise.errors import LeastwiseError, one_of, option, quoted
from leastwise.estimation.estimate import Estimate, exact_user_units
from leastwise.many.members import FitsParts
from leastwise.model.parts import FitParts
from leastwise.model.predictor import UNSEEN, PredictOptions, back_transform
from leastwise.sql.functions import Functions
from leastwise.sql.levels import Lookup, column_key
from leastwise.sql.syntax import DIALECTS, Sql, Statement, call, case, chained, op
from leastwise.sql.terms import Terms, is_zero

MAX_NUMBERS = 500_000  # coefficients, fixed effects and entries of aliasing relations
MAX_FITS = 1_000
_NEGLIGIBLE = 1e-5  # of a relation's tolerance: what a column can add that is in it only by rounding


def to_sql(parts: FitParts | FitsParts, table: str, dialect: str, name: str, options: PredictOptions) -> str:
    """The SELECT of every column of the `table` and of the predictions, which are called `name`."""
    one_of("dialect", dialect, DIALECTS)
    one_of("unseen", options.unseen, UNSEEN)
    if not isinstance(name, str) or not name:
        raise LeastwiseError(f"{option('name')} is {quoted(name)}. Give a name for the column of predictions.")
    functions = Functions(Statement(table, dialect))
    if isinstance(parts, FitParts):
        members = [parts]
        _check(members)
        outputs = {name: _prediction(functions, parts, options)}
    else:
        fits = _members(parts)
        members = list(fits.values())
        _check(members)
        names = [f"{name}_{response}" for response in parts.responses] if parts.has_responses else [name]
        outputs = dict(zip(names, _by_response(functions, parts, fits, options), strict=True))
    by = () if isinstance(parts, FitParts) else parts.by_columns
    taken = {column.casefold() for column in (*by, *(c for each in members for c in _columns_of(each)))}
    query = functions.statement.sql({_unused(output, taken): value for output, value in outputs.items()})
    if dialect == "sqlite":
        _check_depth(query)
    return query


def _prediction(functions: Functions, parts: FitParts, options: PredictOptions) -> Sql:
    undo = back_transform(parts, options.scale)
    estimate = parts.estimate
    terms = Terms(functions, parts.for_new_rows, averages=options.unseen == "average")
    coef = exact_user_units(estimate.slopes, estimate.coordinates)
    value = chained("+", terms.summands(coef, with_effects=True) + terms.offsets())
    conditions = terms.conditions()
    for relation, relative, absolute in _relations(estimate):
        conditions.append(is_zero(functions, terms.summands(relation, with_effects=False), relative, absolute))
    for step in undo.steps if undo else ():
        value = _undone(functions, step, value)
    return case([(chained("&", conditions), value)]) if conditions else value


def _relations(estimate: Estimate) -> Iterator[tuple[DD, float, float]]:
    """Each combination of [1 X] that must be zero in a row, in the user's units, with its two tolerances."""
    if not len(estimate.aliased):
        return
    relations = estimate.relations
    relative, absolute = estimate.relation_tolerances(relations)
    origin, scale = estimate.coordinates.origin[PREDICTORS], estimate.coordinates.scale[PREDICTORS]
    ranges = (estimate.moments.high - estimate.moments.low)[PREDICTORS] * scale
    is_kept = (np.abs(relations.hi) * ranges > _NEGLIGIBLE * absolute[:, None]) | (ranges == 0)
    is_kept[:, ONES] = True
    relations = relations * (is_kept * scale)
    _check_count(int(np.count_nonzero(relations.hi)))
    relations[:, ONES] = relations[:, ONES] - (relations @ DD.of(origin[:, None]))[:, 0]
    for k, tolerance in enumerate(absolute.tolist()):
        yield relations[k], float(relative[relations.hi[k] != 0].max()), tolerance


def _undone(functions: Functions, step: Inverse, x: Sql) -> Sql:
    """One step of a `ResponseScale`."""
    number = functions.number
    match step:
        case response_scale.Affine(intercept=intercept, slope=slope):
            return op(number(intercept), "+", op(number(slope), "*", x))
        case response_scale.FromOdds(start=start, end=end, multiple=multiple):
            against = functions.quotient(number(multiple), functions.at_least_zero(x), math.inf)
            return op(number(start), "+", op(number(end - start), "/", op(number(1), "+", against)))
        case partial(func=response_scale.clipped_power, keywords=given):
            power = functions.power(functions.at_least_zero(x), number(given["power"]), math.inf)
            return op(power, "*", number(given.get("multiple", 1)))
        case partial(func=response_scale.odd_power, keywords=given):
            x = functions.named(x)
            return op(call("SIGN", x), "*", functions.power(call("ABS", x), number(given["power"]), math.inf))
    return {
        "log": lambda: functions.exp(x),
        "log2": lambda: functions.power(number(2), x, math.inf),
        "log10": lambda: functions.power(number(10), x, math.inf),
        "log1p": lambda: functions.expm1(x),
        "exp": lambda: functions.log(functions.at_least_zero(x), math.inf),
        "asinh": lambda: call("SINH", x),
    }[next(function for function, inverse in response_scale.INVERSES.items() if inverse is step)]()


def _members(parts: FitsParts) -> dict[int, FitParts]:
    """The members that were fitted, by position."""
    if parts.group_roles != parts.by:
        raise LeastwiseError("Rolling windows have no SQL query. Export one window's fit, or join to their table.")
    if any(role.is_given for role in parts.by):
        raise LeastwiseError("The groups were given as an array, which SQL cannot read. Fit with the name of a column.")
    if parts.count > MAX_FITS:
        raise LeastwiseError(
            f"There are {parts.count:,} fits, and a query may hold {MAX_FITS:,}. "
            "Join the data to their table of coefficients, or predict with leastwise."
        )
    return {position: parts_of(fit) for position in range(parts.count) if (fit := parts.fit_at(position))}


def _by_response(
    functions: Functions, parts: FitsParts, members: dict[int, FitParts], options: PredictOptions
) -> Iterator[Sql]:
    """The prediction of each response, by the fit of the row's group. It is NULL where there is none."""
    by_column = zip(parts.by_columns, zip(*parts.labels, strict=True), strict=True)
    keys = [column_key(functions, name, list(dict.fromkeys(levels)), is_factor=True) for name, levels in by_column]
    groups = Lookup(functions.statement, keys, parts.labels)
    count = len(parts.responses)
    for response in range(count):
        values = {
            k // count: _prediction(functions, fit, options) for k, fit in members.items() if k % count == response
        }
        if parts.by and values:
            yield case((groups.test(group), value) for group, value in values.items())
        else:
            yield values.get(0, functions.number(math.nan))


def _check(members: Sequence[FitParts]) -> None:
    """Raise LeastwiseError if a model has lags, or if the query would be too large."""
    for spec in (each.layout.spec for each in members):
        for name in spec.lags.keys() & {*spec.predictor_inputs, *spec.absorbed_inputs}:
            raise LeastwiseError(
                f"{quoted(name)} needs other rows, and the query scores each row by itself. "
                "Make it a column of the table, and fit on that column."
            )
    effects = sum(size for each in members for size in each.layout.absorbed_sizes().values())
    _check_count(effects + sum(int(np.count_nonzero(each.estimate.coef)) for each in members))


def _check_count(count: int) -> None:
    if count > MAX_NUMBERS:
        raise LeastwiseError(
            f"The query would hold {count:,} coefficients, over the limit of {MAX_NUMBERS:,}. "
            "Fit fewer terms, or predict with leastwise."
        )


def _check_depth(query: str) -> None:
    """Have SQLite parse the query, since how deeply it can nest depends on what is nested. It runs nothing."""
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute(f"EXPLAIN {query}")
        except sqlite3.OperationalError as error:
            if str(error).startswith(("parser stack overflow", "Expression tree is too large", "Recursion limit")):
                raise LeastwiseError(
                    "The formula's functions are nested too deeply for SQLite. "
                    "Make the inner ones columns of the data, and fit again."
                ) from None


def _columns_of(parts: FitParts) -> list[str]:
    """The columns that the data is known to have."""
    spec = parts.layout.spec
    return [*parts.layout.needs(with_response=True), *(spec.where.inputs if spec.where else ())]


def _unused(name: str, taken: set[str]) -> str:
    while name.casefold() in taken:
        name += "_"
    taken.add(name.casefold())
    return name
