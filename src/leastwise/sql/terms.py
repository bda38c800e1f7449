"""A linear function of a model's columns in SQL, such as its prediction.

`predict` sums in double-double, and a database has only float64. So the function is expanded exactly, as a polynomial
about the centre of the data: with u = x - c, a x + b x^2 becomes (a c + b c^2) + (a + 2 b c) u + b u^2. What would
cancel, for a year or a time, then cancels here. A factor makes a coefficient a table, with an entry for each level.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from leastwise.core.coordinates import ONES, RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.design.fixed_effects import NULL_TOLERANCE, refuse_slopes, with_average_levels
from leastwise.design.layout import DroppedTerms
from leastwise.design.spec import ARRAY
from leastwise.design.terms.base import Variable
from leastwise.design.terms.events import CohortTerm
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import MatrixTerm, MissingIndicator, NumericTerm
from leastwise.design.terms.polynomial import OrthogonalTerm, PowersTerm
from leastwise.design.terms.spline import SplineTerm
from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.formula.syntax import Chain, Name, Node, is_comparison, show, unwrapped
from leastwise.model.parts import FitParts
from leastwise.model.unseen import LevelAveraging
from leastwise.sources.columns import BOOLEAN
from leastwise.sources.levels import entry_levels
from leastwise.sql.expressions import Translator, constant_of
from leastwise.sql.functions import Functions
from leastwise.sql.levels import Lookup, LookupWithGaps
from leastwise.sql.syntax import Sql, call, case, chained, is_null, negated, op

_HIGHEST_POWER = 25  # that is expanded
_MOST_MONOMIALS = 4_096  # that one column is expanded into
_CENTRE_DIGITS = 2  # of a standard deviation, to which a centre is rounded

Base = Node | int  # what a column is a product of: an expression, or the number of one that is SQL already
Powers = tuple[tuple[Base, int], ...]


@dataclass(frozen=True)
class Monomial:
    """A column of X, as a product of `powers` times a constant `multiple` and over a constant `divisor`."""

    powers: Powers = ()
    multiple: float = 1.0
    divisor: float = 1.0

    @staticmethod
    def of(node: Node) -> Monomial:
        """An expression such as x, I(x^2 / 100) or I(x * z), taken apart as far as it is a product."""
        node = unwrapped(node)
        if (constant := constant_of(node)) is not None:
            return Monomial(multiple=constant)
        match node:
            case Chain(first, (("^", exponent),)) if (power := constant_of(exponent)) in range(1, _HIGHEST_POWER + 1):
                return Monomial(((unwrapped(first), int(power or 0)),))
            case Chain(first, ((("*" | "/"), _), *_) as rest) if all(s == "*" or constant_of(x) for s, x in rest):
                parts = [Monomial.of(x) if s == "*" else Monomial(divisor=constant_of(x) or 1) for s, x in rest]
                return math.prod(parts, start=Monomial.of(first))
        return Monomial(((node, 1),))

    def __mul__(self, other: Monomial) -> Monomial:
        powers = Counter(dict(self.powers)) + Counter(dict(other.powers))
        return Monomial(tuple(powers.items()), self.multiple * other.multiple, self.divisor * other.divisor)


class Terms:
    """The terms of one fit in SQL. With `averages`, an unseen level counts as the average of the others."""

    def __init__(self, functions: Functions, parts: FitParts, *, averages: bool) -> None:
        self.functions = functions
        self.layout = layout = parts.layout
        self.moments = parts.estimate.moments
        self.averages = averages
        spec = layout.spec
        refuse_slopes(spec, "Export to SQL")
        kinds = (
            dict.fromkeys(spec.variables[0].column_names(), layout.inputs[ARRAY]) if spec.array_width else layout.inputs
        )
        self.translator = Translator(functions, kinds, spec.is_verbatim)
        self._written: list[Sql] = []
        variables = {k: variable for k, variable in enumerate(spec.variables) if k not in spec.offsets}
        self._columns = {k: self._filled(x, self.columns(x)) for k, x in variables.items() if not _is_looked_up(x)}
        factors = {k: x for k, x in variables.items() if isinstance(x, FactorTerm)}
        averaging = LevelAveraging(layout, parts.estimate, None)
        self._shares = {k: averaging.shares(k) for k, x in factors.items() if averages and _may_be_unseen(x)}
        self._gap_shares = {}  # for the gaps of an imputed factor that had none in training
        for k in (k for k, x in factors.items() if spec.imputes and not x.has_missing_level):
            if (shares := averaging.known_shares(k)) is not None:
                self._gap_shares[k] = shares
        self._factors = {
            k: self.lookup(x, has_gaps=x.has_missing_level or k in self._gap_shares) for k, x in factors.items()
        }
        self._absorbed = list(self._absorbed_lookups())
        self._effects = with_average_levels(layout.effects) if averages and layout.effects else layout.effects
        self._centres = self._find_centres()
        self._shifted: dict[Base, Sql] = {}

    def columns(self, variable: Variable) -> list[Monomial]:
        """The columns of a numeric variable."""
        match variable:
            case MissingIndicator():
                return [Monomial.of(variable.expression)] * variable.width
            case NumericTerm():
                return [Monomial.of(variable.expression)]
            case PowersTerm():
                return [Monomial(((unwrapped(variable.expression), power),)) for power in variable.powers]
            case MatrixTerm():
                fills = self.layout.spec.fill_values  # NaN, unless a lasso dropped the column
                is_read = np.ones(variable.width) if fills is None else np.isnan(fills)
                pairs = zip(variable.column_names(), is_read, strict=True)
                return [Monomial(((Name(name), 1),)) if read else Monomial(multiple=0.0) for name, read in pairs]
            case DroppedTerms():
                return [Monomial(multiple=value) for value in variable.values]
            case OrthogonalTerm():
                return list(map(self._as_column, self._orthogonal(variable)))
            case SplineTerm():
                return list(map(self._as_column, self._spline(variable)))
        raise LeastwiseError(
            f"{quoted(variable.name)} is a kind of term that cannot be written in SQL. "
            "Make its columns part of the data, and fit again."
        )

    def _filled(self, variable: Variable, columns: list[Monomial]) -> list[Monomial]:
        """The columns, with their means in the gaps if the model imputes."""
        fill = (self.layout.spec.fills or {}).get(variable.name)
        if fill is None:
            return columns
        number = self.functions.number
        is_missing = self.translator.truth(MissingIndicator.of(variable).expression)
        filled = []
        for column, mean in zip(columns, fill.means, strict=True):
            factors = [self._value(base) for base, power in column.powers for _ in range(power)]
            ratio = column.multiple / column.divisor
            value = chained("*", factors if ratio == 1 and factors else [number(ratio), *factors])
            filled.append(self._as_column(case([(is_missing, number(mean))], value)))
        return filled

    def lookup(self, factor: FactorTerm, *, has_gaps: bool) -> Lookup:
        """The test of each level of a factor."""
        key = self.translator.key(factor.expression, factor.levels_of_values)
        kind = LookupWithGaps if has_gaps else Lookup
        return kind(self.functions.statement, [key], [(level,) for level in factor.levels_of_values])

    def summands(self, coef: DD, *, with_effects: bool) -> list[Sql]:
        """What adds up to [1 X] @ coef, where X has any fixed effects taken out. `with_effects` adds those of y."""
        tables: dict[tuple[tuple[int, ...], frozenset[tuple[Base, int]]], DD] = {((), frozenset()): coef[:1]}
        order: dict[frozenset[tuple[Base, int]], Powers] = {frozenset(): ()}
        for factors, monomial, table in self._by_monomial(coef):
            for powers, weight in self._expanded(monomial):
                key = factors, frozenset(powers)
                order.setdefault(key[1], powers)
                tables[key] = tables[key] + table * weight if key in tables else table * weight
        constant = tables.pop(((), frozenset()))
        summands = []
        # Each table of constants gives up its first entry, which may be large and cancel the intercept.
        for (factors, unordered), table in tables.items():
            first = table[:1] if len(factors) == 1 and not unordered else DD.of([0.0])
            constant = constant + first
            values = (table - first).hi
            if values.any():
                bases = [self._centred(base) for base, power in order[unordered] for _ in range(power)]
                summands.append(chained("*", [self._by_level(factors, values), *bases]))
        if self._effects:
            net = -(coef[None, SLOPES] @ self._effects.values[X_COLUMNS])[0]
            net = net + self._effects.values[RESPONSE] if with_effects else net
            for lookup, levels in zip(self._absorbed, self._absorbed_levels(), strict=True):
                constant = constant + net[levels[:1]]
                summands.append(lookup.value((net[levels] - net[levels[:1]]).hi))
        return [self.functions.number(constant.hi[0]), *summands]

    def offsets(self) -> list[Sql]:
        spec = self.layout.spec
        return [self.translator.number(spec.variables[k].expression) for k in spec.offsets]

    def conditions(self) -> list[Sql]:
        """What a row needs for a prediction, besides the values in the `summands` so far, which pass a NULL on."""
        tests = [lookup.is_usable(if_unseen=k in self._shares) for k, lookup in self._factors.items()]
        tests += [lookup.is_usable(if_unseen=self.averages) for lookup in self._absorbed]
        bases = dict.fromkeys(base for columns in self._columns.values() for x in columns for base, _ in x.powers)
        tests += [negated(is_null(self._value(base))) for base in bases if base not in self._shifted]
        return tests + self._are_connected()

    def _as_column(self, value: Sql) -> Monomial:
        self._written.append(value)
        return Monomial(((len(self._written) - 1, 1),))

    def _value(self, base: Base) -> Sql:
        if isinstance(base, int):
            return self._written[base]
        value = self.translator.number(base)
        return value if isinstance(base, Name) else self.functions.named(value, show(base))

    def _centred(self, base: Base) -> Sql:
        if base not in self._shifted:
            centre = self._centres.get(base, 0.0)
            if isinstance(base, Name):
                self._shifted[base] = self.translator.less(base, centre)
            else:
                value = self._value(base)
                self._shifted[base] = op(value, "-", self.functions.number(centre)) if centre else value
        return self._shifted[base]

    def _orthogonal(self, variable: OrthogonalTerm) -> Iterator[Sql]:
        """Each polynomial as a product over its roots, which are the eigenvalues of the recurrence's Jacobi matrix."""
        assert variable.scaling
        number = self.functions.number
        shifted = self.translator.less(variable.expression, variable.scaling.mean)
        u = self.functions.named(op(shifted, "/", number(variable.scaling.sd)), variable.name)
        norms = np.array(variable.squared_norms)
        jacobi = np.diag(variable.centres) + np.diag(np.sqrt(norms[1:-1] / norms[:-2]), -1)
        for degree in range(1, variable.degree + 1):
            roots = np.linalg.eigvalsh(jacobi[:degree, :degree])
            yield chained("*", [number(norms[degree] ** -0.5), *(op(u, "-", number(root)) for root in roots)])

    def _spline(self, variable: SplineTerm) -> Iterator[Sql]:
        """Each column as a piecewise polynomial, by Horner's rule about the middle of each piece."""
        number = self.functions.number
        x = self._value(unwrapped(variable.expression))
        ends, centres, coefficients = variable.pieces()

        def horner(centre: float, descending: Floats) -> Sql:
            value = number(descending[0] if len(descending) else 0)
            for each in descending[1:]:
                value = op(op(value, "*", op(x, "-", number(centre))), "+", number(each))
            return value

        for column in coefficients:
            is_zero = ~column.any(axis=1)
            kept = np.flatnonzero(~(is_zero & np.append(is_zero[1:], False)))  # a run of zeros is one piece
            tests = [op(x, "<", number(ends[k])) for k in kept[:-1]] + [negated(is_null(x))]
            yield case(zip(tests, (horner(centres[k], np.trim_zeros(column[k, ::-1], "f")) for k in kept), strict=True))

    def _find_centres(self) -> dict[Base, float]:
        """A short number near each base that lies far from zero, from the moments of a column that holds it."""
        moments = self.moments
        centres: dict[Base, float] = {}
        for t, crossing in enumerate(self.layout.spec.crossings):
            numeric = [k for k in crossing if k in self._columns]
            columns = self.layout.term_columns[t]
            if len(numeric) != 1 or not len(columns):
                continue
            monomials = self._columns[numeric[0]]
            for monomial, j in zip(monomials if len(crossing) == 1 else monomials[:1], columns, strict=False):
                if [power for _, power in monomial.powers] != [1] or not monomial.multiple:
                    continue
                mean, sd = float(moments.mean[j]), float(moments.sd[j])
                if len(crossing) > 1:  # the column is zero at other levels, so only its extreme is a value of the base
                    mean = max(float(moments.low[j]), float(moments.high[j]), key=abs)
                elif abs(mean) <= sd:
                    mean = 0.0
                elif sd:
                    mean = round(mean, _CENTRE_DIGITS - 1 - math.floor(math.log10(sd)))
                centres.setdefault(monomial.powers[0][0], mean * monomial.divisor / monomial.multiple)
        return centres

    def _by_monomial(self, coef: DD) -> Iterator[tuple[tuple[int, ...], Monomial, DD]]:
        """The coefficients of each product of numeric columns in each term, with an axis for each of its factors."""
        layout = self.layout
        for term, crossing, columns in zip(layout.terms, layout.spec.crossings, layout.term_columns, strict=True):
            if not coef.hi[columns].any():
                continue
            numbers = columns.reshape([variable.width for variable in term.variables], order="F")
            axes = [axis for axis, k in enumerate(crossing) if k in self._columns]
            numbers = np.moveaxis(numbers, axes, range(len(axes)))
            factors = {k: x for k, x in zip(crossing, term.variables, strict=True) if isinstance(x, FactorTerm)}
            is_used = coef.hi[numbers].reshape(*numbers.shape[: len(axes)], -1).any(axis=-1)
            for at in np.argwhere(is_used).tolist():
                monomial = math.prod(
                    (self._columns[crossing[a]][k] for a, k in zip(axes, at, strict=True)), start=Monomial()
                )
                table = coef[np.atleast_1d(numbers[tuple(at)])]
                for axis, (k, factor) in enumerate(factors.items()):
                    table = self._with_every_level(table, axis, k, factor)
                yield tuple(factors), monomial, table

    def _with_every_level(self, table: DD, axis: int, k: int, factor: FactorTerm) -> DD:
        """The table with zeros for the baseline of one axis, and then its average for gaps and for unseen levels."""
        halves = [np.moveaxis(half, axis, -1) for half in (table.hi, table.lo)]
        if factor.baseline is not None:
            places = np.array(factor.omitted) - np.arange(len(factor.omitted))
            halves = [np.insert(half, places, 0.0, axis=-1) for half in halves]
        by_level = DD(*(half.reshape(-1, half.shape[-1]) for half in halves))
        for shares in (each[k] for each in (self._gap_shares, self._shares) if k in each):
            average = by_level @ DD.of(shares[:, None])
            shape = (*halves[0].shape[:-1], 1)
            halves = [
                np.append(x, y.reshape(shape), axis=-1) for x, y in zip(halves, (average.hi, average.lo), strict=True)
            ]
        return DD(*(np.moveaxis(half, -1, axis) for half in halves))

    def _expanded(self, monomial: Monomial) -> Iterator[tuple[Powers, DD]]:
        """The monomial as a sum of powers of its centred bases, each with its weight, by the binomial theorem."""
        centres = [self._centres.get(base, 0.0) for base, _ in monomial.powers]
        choices = [range(n + 1) if c else range(n, n + 1) for (_, n), c in zip(monomial.powers, centres, strict=True)]
        if math.prod(map(len, choices)) > _MOST_MONOMIALS:
            names = listing(quoted(show(base)) for base, _ in monomial.powers if not isinstance(base, int))
            raise LeastwiseError(
                f"The product of {names} expands to over {_MOST_MONOMIALS:,} terms in SQL. "
                "Make it a column of the data, and fit again."
            )
        for kept in product(*choices):
            weight = DD.of([monomial.multiple]) / monomial.divisor
            for (_, n), centre, k in zip(monomial.powers, centres, kept, strict=True):
                if k < n:
                    weight = weight * DD.of([centre]) ** (n - k) * float(math.comb(n, k))
            yield tuple((base, k) for (base, _), k in zip(monomial.powers, kept, strict=True) if k), weight

    def _by_level(self, factors: tuple[int, ...], table: Floats) -> Sql:
        """A row's entry of a table that has an axis for each of the factors."""
        if not factors or not table.any():
            return self.functions.number(table.flat[0])
        lookup = self._factors[factors[0]]
        if len(factors) == 1:
            return lookup.value(table)
        count = len(lookup)
        entry = partial(self._by_level, factors[1:])
        unseen = table[count] if len(table) > count else np.zeros_like(table[0])
        return case(
            [(lookup.test(k), entry(table[k])) for k in range(count) if (table[k] != unseen).any()], entry(unseen)
        )

    def _absorbed_lookups(self) -> Iterator[Lookup]:
        effects = self.layout.effects
        for factor, levels in zip(self.layout.spec.absorbed, effects.levels if effects else (), strict=True):
            spelt = list(map(entry_levels, levels.columns))
            keys = [
                self.translator.key(x, list(dict.fromkeys(each)))
                for x, each in zip(factor.expressions, spelt, strict=True)
            ]
            yield Lookup(self.functions.statement, keys, list(zip(*spelt, strict=True)))

    def _absorbed_levels(self) -> list[Ints]:
        """The numbers of each absorbed factor's levels, and then that of its average if it is wanted."""
        assert self._effects
        spans = self._effects.spans
        count = max(span.stop for span in spans)
        return [np.r_[span, count + k : count + k + self.averages] for k, span in enumerate(spans)]

    def _are_connected(self) -> list[Sql]:
        """The tests of `FixedEffects`, by which the training rows connect a row's absorbed levels."""
        if not self._effects:
            return []

        def by_factor(values: Floats) -> list[Sql]:
            pairs = zip(self._absorbed, self._absorbed_levels(), strict=True)
            return [self.functions.named(lookup.value(values[levels])) for lookup, levels in pairs]

        tests = []
        groups = self._effects.groups
        if len(self._absorbed) > 1 and (groups != groups[0]).any():
            first, *others = by_factor(groups.astype(np.float64))
            tests += [op(first, "==", other) for other in others]
        null_vector = self._effects.values.hi[ONES]
        if null_vector.any():
            tests.append(is_zero(self.functions, by_factor(null_vector), NULL_TOLERANCE, NULL_TOLERANCE))
        return tests


def is_zero(functions: Functions, summands: list[Sql], relative: float, absolute: float) -> Sql:
    """Whether a sum is zero, to within a share of the sizes of its summands and an `absolute` tolerance."""
    size = chained("+", [call("ABS", each) for each in summands])
    allowed = op(functions.number(absolute), "+", op(functions.number(relative), "*", size))
    return op(call("ABS", chained("+", summands)), "<=", allowed)


def _is_looked_up(variable: Variable) -> bool:
    return isinstance(variable, FactorTerm) and not isinstance(variable, CohortTerm)


def _may_be_unseen(factor: Variable) -> bool:
    return not (is_comparison(factor.expression) and factor.labels == BOOLEAN)
