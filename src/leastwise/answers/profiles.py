"""Summary statistics of each input over some rows: its mean, standard deviation and levels, and any nesting."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement, permutations
from typing import Any, ClassVar, TypeVar

import numpy as np

from leastwise.adding import added, added_by_key
from leastwise.answers.inputs import Inputs
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import Layout, PlacedTerm
from leastwise.design.spec import ARRAY
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm, recoded, with_missing_level
from leastwise.errors import LeastwiseError
from leastwise.model.sums import Sums
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.groups import Groups, pairs_of
from leastwise.passes.level_sums import Nesting
from leastwise.passes.new_rows import new_rows, training_rows, training_weights
from leastwise.passes.predictors import new_predictors
from leastwise.passes.selection import selected
from leastwise.sources.base import Job, Source, SourceView
from leastwise.sources.columns import Batch, Column, Labels, Needs, Numbers
from leastwise.sources.levels import as_labels, sorted_levels
from leastwise.sources.opening import wrap_if_remote
from leastwise.sources.sparse import SparseNumbers

T = TypeVar("T")

FEW_VALUES = 20  # that a numeric column may have, and still stand for groups
_MOST_COMBINATIONS = 100_000
_FIRST_ROWS = 500  # rows that mostly suffice to show that a column has more


def columns_from(variable: Variable, values: Column) -> Labels | DD:
    """A factor's levels, or the (n, width) columns of any other variable."""
    if isinstance(variable, FactorTerm):
        assert isinstance(values, Labels)
        return values
    part = variable.columns([values]).dense()
    return Numbers(part.hi.astype(np.float64, copy=False), part.lo).exact()


def interleaved(variables: Sequence[Variable], rest: Collection[int], of_set: DD, of_rest: DD) -> DD:
    """A term's (n, width) columns, from the products of two sets of its variables.

    `of_rest`, (1, any), is for the variables at the positions `rest`, and `of_set`, (n, any), is for the others.
    """
    widths = [variable.width for variable in variables]
    places = np.unravel_index(np.arange(math.prod(widths)), widths, order="F")

    def columns(chosen: list[int]) -> Ints:
        return np.asarray(np.ravel_multi_index([places[k] for k in chosen], [widths[k] for k in chosen], order="F"))

    return of_set[:, columns([k for k in range(len(widths)) if k not in rest])] * of_rest[:, columns(list(rest))]


def term_sums(
    variables: Sequence[Variable], values: Sequence[Labels | DD], groups: Ints, count: int, weights: Floats
) -> DD:
    """The weighted sums by group, (count, width), of a term's columns, from its variables' levels or columns.

    Row i is in group `groups[i]`, and counts `weights[i]` times. The numeric variables multiply to a few products in
    each row, and the factors say which columns those fall in.
    """
    n = len(groups)
    width = math.prod(variable.width for variable in variables)
    products = DD.of(weights[:, None])
    steps = np.zeros(1, np.int64)  # from a row's first column to that of each product
    firsts = groups.astype(np.int64) * width
    has_columns = np.ones(n, np.bool_)
    stride = 1
    for variable, column in zip(variables, values, strict=True):
        if isinstance(column, Labels):
            codes = recoded(column, variable.labels).astype(np.int64)
            has_columns &= codes >= 0
            firsts += stride * codes
        else:
            products = _row_kronecker(products, column)
            steps = (stride * np.arange(variable.width)[:, None] + steps).ravel()
        stride *= variable.width
    sums = _sums_by_bin(products[has_columns], firsts[has_columns, None] + steps, count * width)
    return DD(sums.hi.reshape(count, width), sums.lo.reshape(count, width))


def _row_kronecker(fast: DD, slow: DD) -> DD:
    products = slow[:, :, None] * fast[:, None, :]
    return DD(products.hi.reshape(len(slow.hi), -1), products.lo.reshape(len(slow.hi), -1))


def _sums_by_bin(values: DD, bins: Ints, count: int) -> DD:
    """Sum (n, k) values by bin, using the error-free extraction of Rump, Ogita and Oishi (2008).

    Each value is split at a power of two so high that the upper parts add without rounding.
    """
    largest = np.abs(values.hi).max(axis=0, initial=0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        split = np.ldexp(1.0, np.frexp(largest * (len(bins) + 2))[1])
        upper = (values.hi + split) - split
        rest = (values.hi - upper) + values.lo
    return DD.of(np.bincount(bins.ravel(), upper.ravel(), count)) + np.bincount(bins.ravel(), rest.ravel(), count)


def rows_to_average(layout: Layout, data: Any, weights: Any, others: Sequence[str] = ()) -> CodedDataset:
    """The rows to average over: those a fit would use if the data has all that it reads, else all predictable ones.

    `others` are columns to read besides the model's.
    """
    roles = layout.spec.roles
    are_given = weights is not None
    if weights is None and not roles.weights_are_precisions:
        weights = training_weights(roles, "its rows count by them")
    if layout.spec.form == "array":
        rows = new_rows(layout, data, weights=weights, with_response=False)
    else:
        rows = _named_rows(layout, data, weights, others)
    if are_given and roles.weights_are_precisions:  # the fit's own do not count, but those given here do
        rows = replace(rows, layout=rows.layout.with_roles(replace(rows.roles, weight_kind="sampling")))
    rows.source.require(others)
    return replace(rows, source=_WithExtraColumns(rows.source, others)) if others else rows


def rows_to_calibrate(layout: Layout, data: Any, y: Any, weights: Any) -> list[CodedDataset]:
    """The rows to calibrate on, chosen as in `rows_to_average`, but with their responses and weights.

    After `where=`, a second dataset has all the rows, unless they are a stream.
    """
    if weights is None:
        weights = training_weights(layout.spec.roles, "its residuals count by them")
    if layout.spec.form != "formula" or y is not None:
        return [new_rows(layout, data, y, weights, with_response=True)]
    every_row = _named_rows(
        replace(layout, spec=replace(layout.spec, where=None)), data, weights, (), with_response=True
    )
    if layout.spec.where is None or every_row.source.once:
        return [every_row]
    return [_named_rows(layout, data, weights, (), with_response=True), every_row]


def _named_rows(
    layout: Layout, data: Any, weights: Any, others: Sequence[str], *, with_response: bool = False
) -> CodedDataset:
    spec = layout.spec
    roles = spec.roles
    given = {role.column for role in (roles.weights, *roles.groupings) if role and role.is_given}
    tested = spec.where.inputs if spec.where else ()
    needs = [*(name for name in layout.needs(with_response=True) if name not in given), *tested]
    source = new_predictors(spec, wrap_if_remote(data), [*needs, *others])
    lacks_weights = weights is None and roles.weights and roles.weights.is_given
    if set(needs) <= set(source.names) and not lacks_weights:
        return training_rows(layout, source, weights=weights)
    if weights is None and roles.weights and roles.weights.column in source.names and not lacks_weights:
        weights = roles.weights.column
    rows = new_rows(layout, source, weights=weights, with_response=with_response)
    return replace(rows, source=selected(rows.source, spec.where)) if set(tested) <= set(source.names) else rows


class _WithExtraColumns(SourceView):
    """A source that reads some `others` as labels, along with whatever it is asked for."""

    def __init__(self, source: Source, others: Sequence[str]) -> None:
        super().__init__(source)
        self.others: Needs = dict.fromkeys(others, "label")

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return self.source.batches({**self.others, **needs})

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return self.source.reduce({**self.others, **needs}, job)


@dataclass(frozen=True)
class Nest:
    """Nested factors: the `cells` that occur, with the outer factor first.

    Each level shares its weight equally among the levels within it, as in R's emmeans.
    """

    cells: dict[str, Labels]
    weights: Floats


def factor_inputs(inputs: Inputs) -> list[str]:
    """The inputs that are factors, or none if there are too few for one to be nested in another."""
    names = [name for name in inputs.terms_by_input if inputs.factor(name)]
    return names if len(names) > 1 else []


def nests_of(inputs: Inputs, combinations: Collection[tuple[int, ...]], *, by_data: bool) -> list[Nest]:
    """The sets of nested factors, from the `combinations` of the `factor_inputs`' levels that the rows have.

    A factor is nested in another if every term that has it has the other too, as in zone / site. With `by_data`, it
    also is if each of its levels occurs with just one of the other's.
    """
    names = factor_inputs(inputs)
    if not (names and combinations):
        return []
    codes = dict(zip(names, np.array(list(combinations)).T, strict=True))
    levels = {name: factor.levels for name in names if (factor := inputs.factor(name))}
    whole = [name for name in names if _count_distinct([codes[name]]) == len(levels[name])]
    parents: dict[str, set[str]] = {name: set() for name in whole}
    for inner, outer in permutations(whole, 2):
        pairs = _count_distinct([codes[inner], codes[outer]])
        is_finer = by_data and pairs == len(levels[inner]) > len(levels[outer])
        is_written = set(inputs.terms_by_input[inner]) < set(inputs.terms_by_input[outer])
        if (is_finer or is_written) and pairs < len(levels[inner]) * len(levels[outer]):
            parents[inner].add(outer)
    families: list[set[str]] = []
    for name in filter(parents.get, whole):
        related = [family for family in families if family & {name, *parents[name]}]
        families = [family for family in families if family not in related] + [{name}.union(parents[name], *related)]
    ordered = [sorted(family, key=lambda name: (len(parents[name]), names.index(name))) for family in families]
    return [_nest(family, codes, levels) for family in ordered]


def _count_distinct(columns: Sequence[Ints]) -> int:
    return len(np.unique(np.column_stack(columns), axis=0))


def _nest(names: list[str], codes: dict[str, Ints], levels: dict[str, tuple[str, ...]]) -> Nest:
    cells = np.unique(np.column_stack([codes[name] for name in names]), axis=0)
    weights = np.ones(len(cells))
    outer = np.zeros(len(cells), np.int64)
    for depth in range(len(names)):
        _, firsts, inner = np.unique(cells[:, : depth + 1], axis=0, return_index=True, return_inverse=True)
        weights /= np.bincount(outer[firsts])[outer]
        outer = inner.ravel()
    return Nest({name: Labels(cells[:, k], levels[name]) for k, name in enumerate(names)}, weights)


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Summary statistics of one input, which add over pieces. Rows count by `copies_of`.

    `counts` has the weight of each value, or is None for over FEW_VALUES numbers. The other fields leave out any
    numbers that are missing or infinite.
    """

    weight: float
    counts: dict[str, float] | None
    is_numeric: bool = False
    is_whole: bool = False
    mean: float = math.nan
    sd: float = math.nan  # with the divisor `weight`
    low: float = math.nan
    high: float = math.nan

    @staticmethod
    def of(column: Column, weights: Floats) -> Profile:
        weight = float(weights.sum())
        if isinstance(column, Labels):
            return Profile(weight=weight, counts=_counts(column, weights))
        x = column.hi.astype(np.float64, copy=False)
        is_few = len(np.unique(x[:_FIRST_ROWS])) <= FEW_VALUES and len(np.unique(x)) <= FEW_VALUES
        counts = _counts(as_labels(column), weights) if is_few else None
        low = float(x.min())
        high = float(x.max())
        if not (math.isfinite(low) and math.isfinite(high)):  # as they may be inside is.na() or a comparison
            is_finite = np.isfinite(x)
            finite = (
                Profile.of(column[np.flatnonzero(is_finite)], weights[is_finite]) if is_finite.any() else _NO_NUMBERS
            )
            return replace(finite, counts=counts)
        width = high - low or 1.0
        shares = (x - low) / width  # from 0 to 1, so that no square overflows and no offset costs digits
        mean = float(weights @ shares) / weight
        return Profile(
            weight=weight,
            counts=counts,
            is_numeric=True,
            is_whole=bool((x == np.rint(x)).all()),
            mean=low + width * mean,
            sd=width * math.sqrt(weights @ (shares - mean) ** 2 / weight),
            low=low,
            high=high,
        )

    def __add__(self, other: Profile) -> Profile:
        weight = self.weight + other.weight
        share = self.weight / weight if weight else 1.0
        other_share = other.weight / weight if weight else 0.0
        step = other.mean - self.mean
        counts = None
        if self.counts is not None and other.counts is not None:
            counts = added_by_key(self.counts, other.counts)
        if self.is_numeric and counts and len(counts) > FEW_VALUES:
            counts = None
        return Profile(
            weight=weight,
            counts=counts,
            is_numeric=self.is_numeric,
            is_whole=self.is_whole and other.is_whole,
            mean=self.mean + step * other_share,
            sd=math.hypot(
                self.sd * math.sqrt(share), other.sd * math.sqrt(other_share), step * math.sqrt(share * other_share)
            ),
            low=min(self.low, other.low),
            high=max(self.high, other.high),
        )

    @property
    def values(self) -> tuple[str, ...]:
        """The distinct values in order; none if they are too many."""
        return sorted_levels(self.counts or ())


_NO_NUMBERS = Profile(
    weight=0.0, counts={}, is_numeric=True, is_whole=True, mean=0.0, sd=0.0, low=math.inf, high=-math.inf
)


def _counts(labels: Labels, weights: Floats) -> dict[str, float]:
    totals = np.bincount(labels.codes + np.int64(1), weights)[1:]  # without the missing
    return {labels.levels[code]: float(totals[code]) for code in np.flatnonzero(totals).tolist()}


@dataclass(frozen=True, kw_only=True)
class Profiles:
    """The result of a `Profiler`'s pass: each input's profile, and the other fields that are described there."""

    by_name: dict[str, Profile]
    combinations: frozenset[tuple[int, ...]] | None
    nesting: Nesting | None
    products: dict[Any, DD]
    weight: float

    def __add__(self, other: Profiles) -> Profiles:
        combinations = self.combinations | other.combinations if self.combinations and other.combinations else None
        return Profiles(
            by_name={name: value + other.by_name[name] for name, value in self.by_name.items()},
            combinations=combinations if combinations and len(combinations) <= _MOST_COMBINATIONS else None,
            nesting=added([self.nesting, other.nesting]),
            products={key: value + other.products[key] for key, value in self.products.items()},
            weight=self.weight + other.weight,
        )


@dataclass(frozen=True)
class Profiler:
    """One pass that profiles the inputs in `names`, and finds how the inputs go together:

    - the `combinations` of the factors' levels that occur, unless they are very many;
    - the `nesting` of the absorbed factors in the inputs that have no main effect;
    - with `averages_rows`, the sums of the `products` of some of each interaction's variables, by the term's name and
      those variables' positions.
    """

    inputs: Inputs
    names: Sequence[str]
    averages_rows: bool = False

    def over(self, rows: CodedDataset) -> Profiles:
        """Make the pass. Raise if there is no usable row."""
        total = rows.reduce(self)
        if total is None:
            raise no_usable_rows()
        return total

    def __call__(self, piece: Piece) -> Profiles | None:
        if not piece.block.n:
            return None
        inputs = self.inputs
        weights = copies_of(piece)
        return Profiles(
            by_name={name: Profile.of(self._values(name, piece), weights) for name in self.names},
            combinations=self._combinations(piece),
            nesting=absorbed_inputs(inputs, list(inputs.terms_by_input), piece),
            products=dict(self._products(piece, weights)) if self.averages_rows else {},
            weight=float(weights.sum()),
        )

    def _values(self, name: str, piece: Piece) -> Column:
        is_filled = self.inputs.layout.spec.imputes and self.inputs.factor(name)
        return (levels_in if is_filled else values_in)(self.inputs, name, piece)

    def _combinations(self, piece: Piece) -> frozenset[tuple[int, ...]] | None:
        factors = {name: factor for name in factor_inputs(self.inputs) if (factor := self.inputs.factor(name))}
        codes = [recoded(levels_in(self.inputs, name, piece), each.levels) for name, each in factors.items()]
        groups = Groups.of(Numbers(np.zeros(piece.block.n)))
        for each in codes:
            groups = pairs_of(groups, Groups.of(Numbers(each.astype(np.float64))))[0]
            if groups.count > _MOST_COMBINATIONS:
                return None
        rows = np.empty(groups.count, np.int64)
        rows[groups.codes] = np.arange(piece.block.n)
        return frozenset(zip(*(each[rows].tolist() for each in codes), strict=True))

    def _products(self, piece: Piece, weights: Floats) -> Iterator[tuple[Any, DD]]:
        """The sums of the products of those variables of each term that remain when one input is set, or two."""
        inputs = self.inputs
        places = {variable.name: k for k, variable in enumerate(inputs.layout.spec.variables)}
        one_group = np.zeros(piece.block.n, np.int64)
        for term in inputs.terms:
            names = [name for name in inputs.of_term(term) if name in self.names]
            for rest in {unset_variables(inputs, term, pair) for pair in combinations_with_replacement(names, 2)}:
                if rest:
                    variables = [term.variables[k] for k in rest]
                    values = [
                        columns_from(each, piece.usable(piece.rows.values[places[each.name]])) for each in variables
                    ]
                    yield (term.name, rest), term_sums(variables, values, one_group, 1, weights)


def unset_variables(inputs: Inputs, term: PlacedTerm, names: Collection[str]) -> tuple[int, ...]:
    """The positions of the term's variables that read none of these inputs."""
    return tuple(k for k, variable in enumerate(term.variables) if set(names).isdisjoint(inputs.of(variable)))


def absorbed_inputs(inputs: Inputs, names: Sequence[str], piece: Piece) -> Nesting | None:
    """A piece's evidence on which of these inputs have their main effect absorbed. None without fixed effects."""
    if not piece.block.taken_out:
        return None
    return Nesting.of(
        piece, {name: values_in(inputs, name, piece) for name in names if not inputs.has_main_effect(name)}
    )


@dataclass(frozen=True, kw_only=True)
class Profiling(CodedDataset):
    """Rows whose pass, which must give `Sums`, gathers some profiles too. So a stream need be read only once."""

    profiler: Profiler

    KEY: ClassVar[str] = "profiles"

    def reduce(self, compute: Callable[[Piece], Any]) -> Any:
        return super().reduce(partial(_with_profiles, compute, self.profiler))


def _with_profiles(compute: Callable[[Piece], Any], profiler: Profiler, piece: Piece) -> Any:
    sums = compute(piece)
    return None if sums is None else Sums(sums.values | {Profiling.KEY: profiler(piece)})


def copies_of(piece: Piece) -> Floats:
    """How many rows each usable row stands for. A precision says nothing of that."""
    return np.ones(piece.block.n) if piece.roles.weights_are_precisions else piece.block.picked_weights()


def values_in(inputs: Inputs, name: str, piece: Piece) -> Column:
    """The values of an input, a variable, or any other column that was read, in the usable rows."""
    spec = inputs.layout.spec
    if name in inputs.variables and name not in inputs.uses:
        position = [variable.name for variable in spec.variables].index(name)
        return piece.usable(piece.rows.values[position])
    if spec.form == "array" and name in inputs.terms_by_input:
        return _one_column(piece.rows.inputs[ARRAY], inputs.terms_by_input[name][0].columns[0] - 1, piece.positions())
    column = piece.rows.inputs[name]
    return _one_column(column, 0, piece.positions()) if isinstance(column, SparseNumbers) else piece.usable(column)


def levels_in(inputs: Inputs, name: str, piece: Piece) -> Labels:
    """`values_in` as labels, with a level for any gaps."""
    labels = as_labels(values_in(inputs, name, piece))
    return with_missing_level(labels) if labels.missing().any() else labels


def _one_column(matrix: Column, position: int, rows: Ints) -> Numbers:
    assert isinstance(matrix, Numbers)
    if not isinstance(matrix, SparseNumbers):
        return Numbers(matrix.hi.reshape(len(matrix.hi), -1)[rows, position], is_date=matrix.is_date)
    stored_rows, stored_columns = matrix.cells()
    in_column = stored_columns == position
    return Numbers(np.bincount(stored_rows[in_column], matrix.hi[in_column], matrix.length)[rows])


def no_usable_rows() -> LeastwiseError:
    return LeastwiseError("The data has no row that the model can use. Give the rows that it was fitted on.")
