"""Mean imputation with missing indicators (Cohen and Cohen, 1975), in a form whose sums still add.

A numeric variable v becomes v + f d, where d is 1 in the rows that lack it, and its fill f is the mean of the others.
Each term that has v gains a twin with d in its place. So a change of f by s adds s times the twin's columns to the
term's: see `Refill`. By that map, batches and summaries that were filled with their own means add, and each fold gets
the means of its own training rows. A factor needs no statistic: its gaps are a level of their own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.base import Measurement, Variable, as_dense, term_of
from leastwise.design.terms.events import CohortTerm
from leastwise.design.terms.factor import FactorTerm, with_missing_level
from leastwise.design.terms.numeric import Fill, MissingIndicator, OffsetTerm
from leastwise.design.terms.registry import MAX_TERMS
from leastwise.errors import LeastwiseError, option, printable, quoted
from leastwise.formula.lags import lags_in
from leastwise.sources.columns import Column, Labels, Numbers

_ROUNDING = 2.0**-42  # of a column's spread before a refill, or of the weight: what is left below that is rounding


def is_imputed(variable: Variable) -> bool:
    """Whether imputation fills this variable's gaps. A row without its offset or its period is still dropped.

    So is one without a lag: the first period's row alone would then predict every row that comes without its past.
    """
    return not (isinstance(variable, OffsetTerm | MissingIndicator | CohortTerm) or lags_in([variable.expression]))


def _may_be_numeric(variable: Variable) -> bool:
    return is_imputed(variable) and not isinstance(variable, FactorTerm)


def with_indicators(spec: Spec) -> Spec:
    """The spec with an indicator for each variable that may be numeric, and the twins of its terms.

    They have no columns until a gap is seen.
    """
    variables = list(spec.variables)
    positions: dict[str, int] = {}
    indicator_of = {}
    for k, variable in enumerate(spec.variables):
        if _may_be_numeric(variable):
            indicator = MissingIndicator.of(variable)
            if indicator.name not in positions:
                positions[indicator.name] = len(variables)
                variables.append(indicator)
            indicator_of[k] = positions[indicator.name]
    numeric = [[k for k in crossing if k in indicator_of] for crossing in spec.crossings]
    if sum(2 ** len(each) for each in numeric) > 2 * MAX_TERMS:
        raise LeastwiseError(
            f"With {option('impute')}, the interactions expand past the limit of {2 * MAX_TERMS:,} terms. "
            "Cross fewer columns, or to a lower order."
        )
    twins: dict[frozenset[int], tuple[int, ...]] = {}
    for crossing, own in zip(spec.crossings, numeric, strict=True):
        for replaced in _subsets(own):
            twin = tuple(dict.fromkeys(indicator_of[k] if k in replaced else k for k in crossing))
            twins.setdefault(frozenset(twin), twin)
    return replace(spec, variables=tuple(variables), crossings=(*spec.crossings, *twins.values()))


def _subsets(items: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every subset but the empty one."""
    for size in range(1, len(items) + 1):
        yield from combinations(items, size)


def observed(spec: Spec, values: Sequence[Column], weights: Floats | None, usable: Ints | None) -> Spec:
    """The spec with the means and the gaps of a batch's `usable` rows. Its variables have observed those rows."""
    rows = slice(None) if usable is None else usable
    variables = list(spec.variables)
    needed = set()
    for k, (variable, column) in enumerate(zip(spec.variables, values, strict=True)):
        if is_imputed(variable) and column.missing()[rows].any():
            if isinstance(variable, FactorTerm):
                variables[k] = variable.with_missing_level()
            else:
                needed.add(MissingIndicator.of(variable).name)
    for k, variable in enumerate(variables):
        if isinstance(variable, MissingIndicator):
            variables[k] = replace(variable, has_gaps=variable.name in needed)
    return replace(spec, variables=tuple(variables), fills=fills_of(spec, values, weights, rows))


def fills_of(spec: Spec, values: Sequence[Column], weights: Floats | None, rows: Ints | slice) -> dict[str, Fill]:
    """The fill of each numeric variable, from these rows of a batch."""
    weights = None if weights is None else weights[rows]
    fills = {}
    for variable, column in zip(spec.variables, values, strict=True):
        if isinstance(variable, Measurement) and is_imputed(variable):
            assert isinstance(column, Numbers)
            columns = as_dense(variable.expanded(column[rows])).hi
            fills[variable.name] = Fill.of(columns, weights)
    return fills


def filled(spec: Spec, variable: Variable, column: Column) -> Column:
    """A variable's values, with their gaps filled if the spec imputes. It must have observed some rows."""
    if spec.fills is None or not is_imputed(variable) or not (is_missing := column.missing()).any():
        return column
    if isinstance(column, Labels):
        return with_missing_level(column)
    assert isinstance(variable, Measurement)
    column = variable.expanded(column)
    where = is_missing if column.hi.ndim == 1 else is_missing[:, None]
    lo = None if column.lo is None else np.where(where, 0.0, column.lo)
    return column.with_values(np.where(where, np.array(spec.fills[variable.name].means), column.hi), lo)


def filled_names(spec: Spec) -> tuple[list[str], list[str]]:
    """What had gaps in training: the numeric expressions, and the factors."""
    numeric = [each.marked for each in spec.variables if isinstance(each, MissingIndicator) and each.has_gaps]
    return numeric, [name for name, factor in spec.factors.items() if factor.has_missing_level]


def _twins(layout: Layout) -> Iterator[tuple[int, tuple[Variable, ...], int]]:
    """Yield the position of a term, some of its variables that have gaps, and the twin with their indicators."""
    needed = {each.name for each in layout.spec.variables if isinstance(each, MissingIndicator) and each.has_gaps}
    if not needed:
        return
    positions = {frozenset(each.name for each in term.variables): t for t, term in enumerate(layout.terms)}
    for t, term in enumerate(layout.terms):
        variables = term.variables
        indicators = {k: MissingIndicator.of(each).name for k, each in enumerate(variables) if _may_be_numeric(each)}
        for replaced in _subsets([k for k, name in indicators.items() if name in needed]) if term.width else ():
            names = frozenset(indicators[k] if k in replaced else each.name for k, each in enumerate(variables))
            if names in positions:  # a search for subsets may have left it out
                yield t, tuple(variables[k] for k in replaced), positions[names]


def twin_pairs(layout: Layout) -> list[tuple[int, int]]:
    """The position of each term that has a number with gaps, beside that of each of its twins."""
    return [(t, twin) for t, _, twin in _twins(layout)]


def indicator_columns(layout: Layout) -> list[int]:
    """The numbers of the columns that mark gaps in numbers."""
    twins = {twin for _, twin in twin_pairs(layout)} if layout.spec.imputes else set()
    return [column for twin in sorted(twins) for column in layout.term_columns[twin].tolist()]


def with_twins_coded_alike(layout: Layout) -> Layout:
    """The layout in which a twin has a dummy for every level that its term has."""
    terms = list(layout.terms)
    for t, _, twin in _twins(layout):
        in_full = {
            each.name: each for each in terms[t].variables if isinstance(each, FactorTerm) and each.baseline is None
        }
        terms[twin] = term_of([in_full.get(each.name, each) for each in terms[twin].variables])
    return replace(layout, terms=tuple(terms))


def without_unused_indicators(layout: Layout) -> Layout:
    """The layout without the indicators of variables that had no gaps. Its columns are the same."""
    spec = layout.spec
    kept = [k for k, each in enumerate(spec.variables) if not isinstance(each, MissingIndicator) or each.has_gaps]
    positions = {old: new for new, old in enumerate(kept)}
    terms = [t for t, crossing in enumerate(spec.crossings) if all(k in positions for k in crossing)]
    spec = replace(
        spec,
        variables=tuple(spec.variables[k] for k in kept),
        crossings=tuple(tuple(positions[k] for k in spec.crossings[t]) for t in terms),
    )
    return Layout(spec, layout.inputs, tuple(layout.terms[t] for t in terms))


@dataclass(frozen=True, eq=False)
class _Layer:
    """Columns `targets`, all different, each with its twin among `sources`.

    Each row of `shifts` has, for every target, the position of one change of fill. Their product multiplies the twin.
    """

    targets: Ints
    sources: Ints
    shifts: Ints


@dataclass(frozen=True, eq=False)
class Twins:
    """How the columns of a layout depend on the fills. `spans` places each variable's fills in one vector of all."""

    layout: Layout
    spans: dict[str, slice]
    layers: list[_Layer]

    @staticmethod
    def of(layout: Layout) -> Twins | None:
        """The twins of a layout, or None if no numeric variable has gaps."""
        spans: dict[str, slice] = {}
        end = 0
        by_layer = defaultdict(list)
        counts: dict[int, int] = defaultdict(int)
        for t, replaced, twin in _twins(layout):
            for variable in replaced:
                if variable.name not in spans:
                    spans[variable.name] = slice(end, end + variable.width)
                    end += variable.width
            counts[t] += 1
            for target, labels, source in _paired_columns(layout, t, twin):
                shifts = [spans[each.name].start + each.labels.index(labels[each.name]) for each in replaced]
                by_layer[counts[t], len(replaced)].append([target, source, *shifts])
        tables = (np.array(rows).T for rows in by_layer.values())
        layers = [_Layer(table[0], table[1], table[2:]) for table in tables]
        return Twins(layout, spans, layers) if layers else None

    def vector(self, fills: Mapping[str, Fill]) -> Floats:
        return np.concatenate([fills[name].means for name in self.spans])

    def refill_from(self, old: Mapping[str, Fill]) -> Refill:
        """The change from the `old` fills to the layout's own."""
        assert self.layout.spec.fills
        is_empty = np.concatenate([[not old[name].weight] * len(old[name].means) for name in self.spans])
        return Refill(self.layers, self.vector(old), self.vector(self.layout.spec.fills), is_empty)

    def refill_for(self, training: Gram) -> Refill:
        """The change from the layout's fills to the means of the rows of a Gram, which has those fills."""
        assert self.layout.spec.fills
        old = self.vector(self.layout.spec.fills)
        new = old.copy()
        means = training.moments().mean
        for name, span in self.spans.items():
            columns, twins = self._parts[name]
            present = 1 - means[twins].sum()
            if present > _ROUNDING:
                new[span] += (means[columns].sum(axis=1) - old[span]) / present
        return Refill(self.layers, old, new, np.zeros(len(old), np.bool_))

    @cached_property
    def _parts(self) -> dict[str, tuple[Ints, Ints]]:
        """For each variable, the columns that add up to its own, (width, cells), and those that do to its indicator.

        They are those of a term in which it is alone, or with factors that have a dummy for every level.
        """
        parts = {}
        for t, (variable, *_), twin in _twins(self.layout):
            name = variable.name
            others = [each for each in self.layout.terms[t].variables if each.name != name]
            if name not in parts and all(isinstance(each, FactorTerm) and each.baseline is None for each in others):
                pairs = list(_paired_columns(self.layout, t, twin))
                columns = [[k for k, labels, _ in pairs if labels[name] == label] for label in variable.labels]
                parts[name] = np.array(columns), np.unique([source for _, _, source in pairs])
        if lacking := [name for name in self.spans if name not in parts]:
            raise LeastwiseError(
                f"With {option('impute')}, each fold needs the mean of {quoted(lacking[0])}, which is only in "
                f"interactions. Add {printable(' + '.join(lacking))} to the formula."
            )
        return parts


def _paired_columns(layout: Layout, t: int, twin: int) -> Iterator[tuple[int, dict[str, str], int]]:
    """Yield each column of term t, the labels of its variables by name, and the same column of its twin."""
    term = layout.terms[t]
    names = [each.name for each in term.variables]
    twin_names = [each.name for each in layout.terms[twin].variables]
    sources = dict(zip(layout.terms[twin].column_labels(), layout.term_columns[twin].tolist(), strict=True))
    for column, each in zip(layout.term_columns[t].tolist(), term.column_labels(), strict=True):
        labels = dict(zip(names, each, strict=True))
        yield column, labels, sources[tuple(labels.get(name, "") for name in twin_names)]


@dataclass(frozen=True, eq=False)
class Refill:
    """The linear map T that takes the columns [1 X y] from the `old` fills to the `new`. A Gram G becomes T G T'.

    An old fill `is_empty` if its variable had no values at all.
    """

    layers: list[_Layer]
    old: Floats
    new: Floats
    is_empty: Bools

    def of_gram(self, gram: Gram) -> Gram:
        """The Gram of the same rows under the new fills, in O(m^2)."""
        low, high = self._ranges(gram)
        coordinates = coordinates_for(gram.coordinates.origin, low, high)
        if not coordinates.has_scales_of(gram.coordinates):
            gram = gram.moved(coordinates)
        products = self.of_sums(self.of_sums(gram.products.symmetrised(), coordinates).T, coordinates)
        squared_errors = np.square(gram.error)
        for layer, of_twin, of_ones in self._multiples(coordinates):
            squared_errors[layer.targets] += np.square(of_twin.hi * gram.error[layer.sources])
            squared_errors[layer.targets] += np.square(of_ones.hi * gram.error[ONES])
        lower = DD(*(np.ascontiguousarray(np.tril(part)) for part in (products.hi, products.lo)))
        return replace(gram, products=lower, error=np.sqrt(squared_errors), low=low, high=high)

    def of_sums(self, sums: DD, coordinates: Coordinates) -> DD:
        """T @ sums, for (m, k) sums of the columns in these coordinates."""
        result = sums.copy()
        for layer, of_twin, of_ones in self._multiples(coordinates):
            added = sums[layer.sources] * of_twin[:, None] + sums[[ONES]] * of_ones[:, None]
            result[layer.targets] = result[layer.targets] + added
        return result

    def undone(self, combinations: DD, coordinates: Coordinates) -> DD:
        """combinations @ T: (k, m) combinations of the refilled columns, as ones of the columns with the old fills."""
        return combinations @ self.of_sums(DD.of(np.eye(len(coordinates.origin))), coordinates)

    def _multiples(self, coordinates: Coordinates) -> Iterator[tuple[_Layer, DD, DD]]:
        """Yield each layer with the multiples of the twin and of the ones that its targets gain, in coordinates."""
        shifts = DD.of(self.new) - self.old
        for layer in self.layers:
            multiple = DD.of(coordinates.scale[layer.targets])
            for positions in layer.shifts:
                multiple = multiple * shifts[positions]
            yield layer, multiple / coordinates.scale[layer.sources], multiple * coordinates.origin[layer.sources]

    def _ranges(self, gram: Gram) -> tuple[Floats, Floats]:
        """The columns' ranges, widened to the newly filled values. The old fills stay in them, unless empty."""
        low = gram.low.copy()
        high = gram.high.copy()
        for layer in self.layers:
            ends = np.array([gram.low[layer.sources], gram.high[layer.sources]])
            values = ends * self.new[layer.shifts].prod(axis=0)
            is_empty = self.is_empty[layer.shifts].any(axis=0)
            values[(ends == 0) & ~is_empty] = np.nan  # a twin is 0 where there is no gap
            low[layer.targets] = np.fmin(np.where(is_empty, np.nan, low[layer.targets]), np.fmin(*values))
            high[layer.targets] = np.fmax(np.where(is_empty, np.nan, high[layer.targets]), np.fmax(*values))
        return low, high

    def of_training(self, gram: Gram) -> Gram:
        """`of_gram`, with exactly constant columns where the rows that have a value all have the same one.

        Rounding would leave such a column a trace of its indicator, which standardising would magnify.
        """
        refilled = self.of_gram(gram)
        if not gram.is_exact:  # its error bound calls for the exact one
            return refilled
        moments = refilled.moments()
        spread = gram.moments().sd
        is_constant = moments.sd < _ROUNDING * spread
        if not is_constant.any():
            return refilled
        constant = refilled.take(np.where(is_constant, -1, np.arange(len(is_constant))))
        value = np.where(np.abs(moments.mean) < _ROUNDING * spread, 0.0, moments.mean)
        origin, low, high = (
            np.where(is_constant, value, each) for each in (constant.coordinates.origin, constant.low, constant.high)
        )
        return replace(constant, coordinates=replace(constant.coordinates, origin=origin), low=low, high=high)
