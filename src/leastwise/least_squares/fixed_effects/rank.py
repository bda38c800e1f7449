"""The rank of the absorbed factors' dummies, and the dropping of singleton rows.

A null vector of the dummies is a change in the effects that alters no fitted value. Each connected component of two
factors' levels gives one: add to one factor's effects there, and take as much from the other's. With two factors there
are no others (Abowd, Creecy and Kramarz, 2002). With more, those along a spanning tree of the factors are independent,
and so bound the rank. A random null vector then shows whether they are all. Any further ones are counted by factoring
the effects' equations, or failing that from more random null vectors.

Absorbed slopes add their number to the bound, and may add dependences: under firm[year] + year, a trend that all the
firms share is also a change in the years' effects. Random null vectors count those, since the pivots of a factorisation
are too rough to.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import DATA_COLUMNS, ONES
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.pairs import (
    ROWS,
    WITH_PRECISIONS,
    Pairs,
    PairTable,
    Singletons,
    amounts_of,
    remove_singletons,
)
from leastwise.core.fixed_effects.sums import zeros
from leastwise.core.gram import EXACT_NOISE, Gram
from leastwise.core.grouping import NO_LEVEL, Codes, spans_of
from leastwise.core.jit import Floats, Ints
from leastwise.core.products import gram_of
from leastwise.design.fixed_effects import NULL_TOLERANCE, maximum_spanning_tree
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.absorbed import Levels
from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.least_squares.fixed_effects.conjugate_gradients import SchurComplement
from leastwise.least_squares.fixed_effects.equations import Equations
from leastwise.passes.audit import Counts
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.level_sums import LevelSums, LevelTotals, level_part, totals_of
from leastwise.passes.slope_sums import pair_amounts
from leastwise.sources.columns import Column

MOST_PROBED = 256  # further dependences that are counted without a factor,
_MOST_CELLS = 2**25  # and that number times the levels
_PROBES = 8  # at a time
_CLEAR = 100  # the factor by which unrefined null vectors must miss the tolerance, either way
_ALWAYS_FACTORED = 1_000  # levels outside the largest factor
_BUDGET = 2e8  # products that a factor of more may cost
_WORK_PER_PAIR = 50
_LEAST_PIVOT = 1e-10  # of the number of rows,
_SURE_PIVOT = 1e-3  # or this, if it is less

_ENOUGH_DIGITS = 24  # of the 29 that an exact Gram has
_FEWEST_DIGITS = 4  # from which a fit can say how many are right


@dataclass(frozen=True, slots=True, kw_only=True)
class Rank:
    """The dummies' rank: an upper bound unless it `is_exact`. `components` counts those of each two factors."""

    value: int
    is_exact: bool
    components: Ints


def rank_of(totals: LevelTotals, equations: Equations, null_vectors: Sequence[Floats]) -> Rank:
    """Find the rank of D. The `null_vectors` are random ones, over the columns of the `equations`."""
    table = totals.table
    spans = totals.spans
    rows = totals.rows
    labels: dict[tuple[int, int], Codes] = {}  # by (factor, other): its levels' components with that other
    components = np.zeros((len(spans), len(spans)), np.int64)
    for pair in combinations(range(len(spans)), 2):
        earlier, later = sorted(pair, key=lambda factor: spans[factor].start)
        labels[earlier, later], labels[later, earlier] = table.components(spans[earlier], spans[later])
        components[earlier, later] = labels[later, earlier].max() + 1
    components += components.T
    tree = maximum_spanning_tree(components)
    bound = len(rows) - sum(int(components[edge]) for edge in tree) + equations.slope_count
    beyond_tree = partial(_beyond_tree, tree, labels, equations.ones)
    null_vector = null_vectors[0]
    is_settled = len(tree) <= (0 if totals.slopes else 1)
    if is_settled or np.abs(beyond_tree(null_vector)).max() <= NULL_TOLERANCE * (1 + np.abs(null_vector).max()):
        return Rank(value=bound, is_exact=True, components=components)
    if totals.slopes:
        left = np.array([beyond_tree(vector)[equations.system.eliminated :] for vector in null_vectors])
        sizes = np.linalg.svd(left, compute_uv=False)
        further = int(np.count_nonzero(sizes > _CLEAR * NULL_TOLERANCE))
        if further == np.count_nonzero(sizes > NULL_TOLERANCE / _CLEAR) < len(null_vectors):
            return Rank(value=bound - further, is_exact=True, components=components)
        further, are_all = _further_dependences(equations, beyond_tree)
        return Rank(value=bound - further, is_exact=are_all, components=components)

    # The rank does not depend on the weights, and without them a zero is easier to tell from a small number.
    eliminated = next(span.stop for span in spans if not span.start)
    by_rows = PairTable(table.starts, table.partners, table.amounts[ROWS:])
    system = SchurComplement(table=by_rows, weights=DD.of(rows), eliminated=eliminated)
    least_pivot = min(_LEAST_PIVOT * rows[:eliminated].sum(), _SURE_PIVOT)
    budget = max(system.size**3, _BUDGET) if system.size <= _ALWAYS_FACTORED else _BUDGET
    factor = system.factored(budget + _WORK_PER_PAIR * len(table.partners), np.full(system.size, least_pivot))
    if factor:
        return Rank(value=min(len(rows) - factor.zero_pivots, bound), is_exact=True, components=components)
    further, are_all = _further_dependences(replace(equations, system=system), beyond_tree)
    return Rank(value=bound - further, is_exact=are_all, components=components)


def _beyond_tree(
    tree: list[tuple[int, int]], labels: dict[tuple[int, int], Codes], spans: list[slice], null_vector: Floats
) -> Floats:
    """What is left of a null vector once the tree's dependences move all they can from each leaf to its parent."""
    left = null_vector.copy()
    for parent, leaf in reversed(tree):
        by_component = np.empty(labels[leaf, parent].max() + 1)
        by_component[labels[leaf, parent]] = left[spans[leaf]]
        left[spans[leaf]] -= by_component[labels[leaf, parent]]
        left[spans[parent]] += by_component[labels[parent, leaf]]
    return left


def _further_dependences(equations: Equations, beyond_tree: Callable[[Floats], Floats]) -> tuple[int, bool]:
    """Count the dependences beyond the tree's, and say whether that is all. Enough random null vectors span them."""
    system = equations.system
    count = len(system.weights.hi)
    norms = np.full(_PROBES, np.sqrt(system.weights.hi[: system.eliminated].sum()))
    random = np.random.default_rng(0)
    basis = np.empty((0, system.size))  # a null vector's eliminated part follows from the rest
    while len(basis) < MOST_PROBED and len(basis) * count < _MOST_CELLS:
        null_vectors = zeros(_PROBES, count)
        null_vectors.hi[:, system.eliminated :] = random.standard_normal((_PROBES, system.size))
        solver = equations.solver(zeros(_PROBES, count), null_vectors, norms)
        solver.solve()
        solver.refine()
        left = np.array([beyond_tree(vector)[system.eliminated :] for vector in null_vectors.hi])
        for _ in range(2):  # Gram-Schmidt, twice for its rounding
            left -= left @ basis.T @ basis
        _, sizes, directions = np.linalg.svd(left, full_matrices=False)
        is_new = sizes > NULL_TOLERANCE
        basis = np.vstack([basis, directions[is_new]])
        if np.count_nonzero(is_new) < _PROBES:
            return len(basis), True
    return len(basis), False


@dataclass(frozen=True, slots=True)
class Kept:
    """The sums of the rows that are not singletons, and the number of `singletons` dropped."""

    gram: Gram
    totals: LevelTotals
    singletons: int


def without_singletons(spec: Spec, gram: Gram, totals: LevelTotals) -> Kept:
    """Drop the singletons, rows alone in a level, until none is left (Correia, 2015).

    Such a row is fitted exactly by its own effect. It changes no slope, but would count in n and as a cluster. This
    uses up the `totals`, which must be in the Gram's coordinates.
    """
    if not (totals.rows == 1).any():
        return Kept(gram, totals, singletons=0)
    slopes = totals.slopes
    sums = slopes.stacked_under(totals.sums) if slopes else totals.sums
    singletons = remove_singletons(sums, totals.rows, totals.table, totals.spans)
    if not totals.rows.any():
        raise LeastwiseError(
            f"Every row is alone in its level of {listing(factor.name for factor in spec.absorbed)}, or is once other "
            "such rows are dropped, so the effects leave nothing to fit. Absorb categories that rows share, and put "
            "a measurement before the '|'."
        )
    variables = []
    if slopes:
        plain, left = slopes.unstacked(sums)
        totals = replace(totals, sums=plain, slopes=replace(left, former_squares=slopes.squares.hi))
        values, of_singletons = slopes.unstacked(singletons.values)
        singletons = replace(singletons, values=values)
        variables = [each[ONES] / values[ONES] for each in of_singletons.sums]
    rows = _as_block(singletons, gram)
    return Kept(_gram_without(gram, rows), _totals_without(totals, singletons, rows, variables), singletons=rows.n)


def with_digits_restored(layout: Layout, kept: Kept, rows: Dataset | None) -> Kept:
    """Sum the kept rows again if subtracting huge singletons left few digits. Without a second pass, it may raise."""
    digits = _digits_left(kept.gram)
    if rows and not rows.source.once:
        return kept if digits.min() >= _ENOUGH_DIGITS else _summed_again(rows.under(layout), kept)
    for column in np.flatnonzero(digits < _FEWEST_DIGITS).tolist():
        if column == ONES or not _has_one_mean(kept.totals, column):
            raise _cancellation_error(layout, column)
    return kept


def _digits_left(gram: Gram) -> Floats:
    """The correct digits, (m,), of the total weight and of each column's sum of squares about its mean."""
    weight = gram.products.hi[ONES, ONES]
    if weight <= gram.error[ONES] ** 2:
        return np.zeros(len(gram.error))
    norms = gram.moments().sd * gram.coordinates.scale
    norms[ONES] = 1.0
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(gram.error > 0, 2 * np.log10(norms * np.sqrt(weight) / gram.error), np.inf)


def _has_one_mean(totals: LevelTotals, column: int) -> bool:
    """Whether the sums by level, which keep their digits, show a column to be constant and not merely lost."""
    means = totals.sums[column] / totals.sums[ONES]
    return len(means.hi) > 1 and bool((np.abs((means - means[:1]).hi) <= EXACT_NOISE * np.abs(means.hi)).all())


def _summed_again(rows: CodedDataset, kept: Kept) -> Kept:
    """Sum the rows of the levels that were `kept`, in one more pass."""
    summed = rows.reduce(partial(_sums_of_kept, rows.layout, kept.totals.levels))
    assert summed
    assert summed.by_level
    return Kept(summed.total, summed.by_level.totals(summed.total.coordinates), kept.singletons)


def _sums_of_kept(layout: Layout, levels: tuple[Levels, ...], piece: Piece) -> Grams | None:
    columns = [[piece.usable(column) for column in each] for each in piece.rows.absorbed]
    is_kept = np.all([each.find(values, 0) >= 0 for each, values in zip(levels, columns, strict=True)], axis=0)
    rows = np.flatnonzero(is_kept)
    if not len(rows):
        return None
    return sums_of(layout, piece.block.only(rows), [[column[rows] for column in each] for each in columns])


def sums_of(layout: Layout, block: Block, levels: Sequence[Sequence[Column]]) -> Grams:
    """The exact Gram and sums by level of a non-empty block, as it was read. `levels` has each factor's columns."""
    block = Block.stacked([block])
    gram = gram_of(block, exact=True)
    assert gram  # since that of all the rows was finite
    by_level = level_part(layout.spec, block, gram.coordinates, levels)
    return Grams(layout, {ALL_ROWS: gram}, Counts(read=block.n), by_level=LevelSums((by_level,)))


def _cancellation_error(layout: Layout, column: int) -> LeastwiseError:
    name = "the weights" if column == ONES else quoted([*layout.names, layout.spec.target][column])
    return LeastwiseError(
        f"A row that is alone in its level of {listing(factor.name for factor in layout.spec.absorbed)} dwarfs the "
        f"others in {name}, so that their sums are lost beside it. Leave that row out, or fit from rows that can be "
        "read twice, and not from a summary or a one-shot stream."
    )


def _as_block(singletons: Singletons, gram: Gram) -> Block:
    coordinates = gram.coordinates
    weights = singletons.values[ONES]
    values = (
        singletons.values[DATA_COLUMNS] / weights / coordinates.scale[DATA_COLUMNS, None]
        + coordinates.origin[DATA_COLUMNS, None]
    )
    in_user_units = weights.hi / coordinates.weight_scale / coordinates.weight_scale
    return Block((DenseColumns(values.hi.T, values.lo.T),), len(in_user_units), weights=in_user_units)


def _gram_without(gram: Gram, rows: Block) -> Gram:
    """The Gram less these `rows`. The ranges stay those of all the rows, and the error bound still covers them all."""
    dropped = gram_of(rows, exact=True)
    assert dropped
    dropped = dropped.moved(gram.coordinates)
    return replace(
        gram,
        n=gram.n - dropped.n,
        products=gram.products - dropped.products,
        error=np.hypot(gram.error, dropped.error),
        log_weight=gram.log_weight - dropped.log_weight,
    )


def _totals_without(totals: LevelTotals, singletons: Singletons, rows: Block, variables: list[DD]) -> LevelTotals:
    """The totals less the singletons' pairs and the levels left empty. The sums have lost those rows already.

    `variables` has the singletons' slope variables.
    """
    kept = [np.flatnonzero(totals.rows[span]) for span in totals.spans]
    numbers = np.full(len(totals.rows), NO_LEVEL, np.int32)
    for each, old, new in zip(kept, totals.spans, spans_of(list(map(len, kept))), strict=True):
        numbers[each + old.start] = np.arange(new.start, new.stop)
    amounts = amounts_of(-rows.picked_weights(), are_frequencies=len(totals.table.amounts) != WITH_PRECISIONS)
    if totals.slopes:
        amounts = pair_amounts(totals.slopes.counts, variables, -rows.picked_weights(), -1.0)
    assert amounts is not None
    amounts[ROWS] = -1.0
    part = totals.as_part()
    lost = tuple(Pairs(first, second, amounts) for first, second in combinations(singletons.codes, 2))
    levels = tuple(each[chosen] for each, chosen in zip(totals.levels, kept, strict=True))
    count = sum(map(len, kept))
    left = totals_of(levels, totals.coordinates, count, [(replace(part, pairs=part.pairs + lost), numbers)])
    if not (left.slopes and totals.slopes and totals.slopes.former_squares is not None):
        return left
    former = totals.slopes.former_squares[:, np.argsort(numbers)[len(numbers) - count :]]
    return replace(left, slopes=replace(left.slopes, former_squares=former))
