"""Columns that are collinear but for the rounding of their decimals, such as shares saved to 8 places.

With T G T' = diag(d), row k of T gives column k's remainder, its residual on the earlier columns, as sum(T[k, j] *
x[j]). If column j was rounded to a step h[j], it carries noise of variance h[j]^2 / 12, so rounding alone would leave a
remainder of variance sum(T[k, j]^2 * h[j]^2 / 12). Where a tiny remainder is of just that size, those columns are given
an epsilon to match, and the usual test of rank aliases k.

Only the values are looked at, never the text, so a file and a frame give the same answer.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, Coordinates
from leastwise.core.gram import Gram, Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import LDL
from leastwise.design.layout import Layout
from leastwise.design.terms.base import Measurement
from leastwise.design.terms.numeric import MatrixTerm
from leastwise.estimation.estimate import over_blocks
from leastwise.formula.syntax import names_in
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.grams import Grams

# A remainder is tiny if it is under both of these.
TINY_BESIDE_SD = 1e-4  # of its own column's standard deviation
_TINY_BESIDE_SIZE = 1e-7  # of that column's size, as in R's lm; or of the constant that the columns add up to

_TAKES_PART = 10  # times the largest multiple that a column could get by fitting the remainder itself
_INFORMATIVE = 0.2  # the partial R^2 for y that shows a remainder to be more than rounding
_SIGNIFICANT = 20  # its squared t statistic, likewise
_FEWEST_PLACES = 3  # money and other short decimals are exact
_FINE_STEP = 1e-4  # of the standard deviation: a coarser step is how the column was measured
_MOST_NOISE = 4  # times the remainder. A column that would have left more than this was not rounded
_LEAST_NOISE = 1 / 3  # of the remainder, that all the rounded columns must explain
_ALLOWED_STEPS = 0.6  # that a value may be off: half a step, and a margin

_DIGITS = 15  # that a float keeps of any decimal
_ULPS = 2  # by which a parser or a change of units may miss the nearest float
_LARGEST_DECADE = 250
_MOST_IN_A_PRODUCT = 100  # columns of a relation, among which one is tested for being a product of two
_SAME_PRODUCT = 1e-9
_CELLS_AT_A_TIME = 2**20


@dataclass(frozen=True, kw_only=True)
class Relation:
    """A near dependence: these `multiples` of `columns` of X, in the user's units, add up to nearly a constant.

    `remainder` is the standard deviation of that sum.
    """

    columns: Ints
    multiples: Floats
    remainder: float


def tiny_relations(factor: LDL, moments: Moments, layout: Layout, df_resid: float) -> list[Relation]:
    """The near dependences that rounding might explain. It takes O(m) unless some pivot is tiny."""
    coordinates = factor.coordinates
    scale = coordinates.scale[PREDICTORS]
    root_weight = math.sqrt(moments.weight) * coordinates.weight_scale
    norms = np.sqrt(factor.pivots[PREDICTORS])
    is_tiny = (norms > 0) & (norms < TINY_BESIDE_SD * root_weight * scale * moments.sd[PREDICTORS])
    if df_resid <= 0 or not is_tiny.any():
        return []
    basis = factor.basis.hi[PREDICTORS, PREDICTORS]
    sizes = np.hypot(moments.mean, moments.sd)[PREDICTORS] * scale * root_weight
    inverse_pivots = np.divide(1.0, np.square(norms), out=np.zeros(len(norms)), where=norms > 0)
    relations = []
    for k in np.flatnonzero(is_tiny).tolist():
        takes_part = np.abs(basis[k]) > _TAKES_PART * norms[k] * np.sqrt(inverse_pivots[:k] @ np.square(basis[:k]))
        takes_part[ONES] = False
        columns = np.flatnonzero(takes_part)
        size = max(sizes[k], abs(factor.constants[k]) * root_weight)
        if norms[k] > _TINY_BESIDE_SIZE * size or _explains_y(factor, k, df_resid) or _is_a_curve(layout, columns):
            continue
        # The fit has used up some of the noise.
        remainder = norms[k] / root_weight * math.sqrt(1 + np.count_nonzero(norms) / df_resid)
        multiples = basis[k, columns] * scale[columns]
        relations.append(Relation(columns=columns, multiples=multiples, remainder=remainder))
    return relations


def may_be_aliased(factor: LDL, gram: Gram, layout: Layout) -> bool:
    """Whether any response that shares these columns would need a look at their decimals."""
    without_y = replace(factor, whitened_coef=np.zeros(len(factor.whitened_coef)))
    relations = tiny_relations(without_y, gram.moments(), layout, gram.n - int(factor.kept.sum()))
    values = np.array([gram.low, gram.high, gram.coordinates.origin])
    return any(may_be_rounded(values[:, relation.columns]).any() for relation in relations)


def _explains_y(factor: LDL, k: int, df_resid: float) -> bool:
    """Whether column k's remainder explains y too well to be rounding, by its partial R^2 and its t statistic."""
    explained = factor.whitened_coef[k] ** 2
    rss = factor.pivots[RESPONSE]
    return bool(explained > _INFORMATIVE * (explained + rss) and explained * df_resid > _SIGNIFICANT * rss)


def _is_a_curve(layout: Layout, columns: Ints) -> bool:
    """Whether the formula makes several of these columns from one input, or one from two.

    What they leave of each other is then curvature, which rounding the input would not change.
    """
    terms = [
        term for term, members in zip(layout.terms, layout.term_columns, strict=True) if np.isin(members, columns).any()
    ]
    by_term = [[each for each in term.variables if isinstance(each, Measurement)] for term in terms]
    variables = {each.name: each for members in by_term for each in members if not isinstance(each, MatrixTerm)}
    uses = Counter(name for each in variables.values() for name in [*set(names_in(each.expression))] * each.width)
    return any(len(members) > 1 for members in by_term) or any(count > 1 for count in uses.values())


def epsilons_for(relations: list[Relation], grams: Grams, moments: Moments, rows: CodedDataset | None) -> Floats:
    """The relative error, (m,), of each column whose rounding explains one of the `relations`, and 0 for the rest.

    With `rows` it takes a pass. Without, it uses the values that Grams keep: each column's least, greatest and origin.
    """
    columns = np.unique(np.concatenate([relation.columns for relation in relations]))
    if rows:
        sample: _ColumnDecimals = over_blocks(rows)(partial(_decimals_in, columns))
    else:
        kept = [values for gram in grams.in_order for values in (gram.low, gram.high, gram.coordinates.origin)]
        sample = _ColumnDecimals.of(np.array(kept)[:, columns], np.ones(len(kept)))
    steps = np.zeros(len(moments.sd))
    steps[columns] = [decimals.step(sample.weight) for decimals in sample.decimals]
    steps[steps > _FINE_STEP * moments.sd] = 0.0
    allowed = np.zeros(len(steps))
    for relation in relations:
        if not _has_a_product(grams.total, relation.columns):
            rounded = _rounded_columns(relation, steps)
            allowed[rounded] = _ALLOWED_STEPS * steps[rounded]
    return np.divide(allowed, np.hypot(moments.mean, moments.sd), out=allowed, where=allowed > 0)


def _rounded_columns(relation: Relation, steps: Floats) -> Ints:
    """The columns whose rounding explains the remainder; none if it is larger than that."""
    noise = np.abs(relation.multiples) * steps[relation.columns] / math.sqrt(12)
    is_rounded = (noise > 0) & (noise <= _MOST_NOISE * relation.remainder)
    if math.hypot(*noise[is_rounded]) < _LEAST_NOISE * relation.remainder:
        return relation.columns[:0]
    return relation.columns[is_rounded]


def _has_a_product(gram: Gram, columns: Ints) -> bool:
    """Whether one of the columns seems to be a product of two, in that its mean equals that of their product.

    This is `_is_a_curve` for powers and interactions that came ready made. Dummies are left out, since a dummy is its
    own square.
    """
    if len(columns) > _MOST_IN_A_PRODUCT:
        return False
    subset = gram.take(np.append(ONES, columns))
    with np.errstate(over="ignore", invalid="ignore"):
        products = subset.moved(
            replace(Coordinates.identity(len(subset.low)), weight_scale=subset.coordinates.weight_scale)
        )
        sums = products.products.symmetrised().hi
        numbers = np.flatnonzero(~np.isclose(sums.diagonal(), sums[ONES], _SAME_PRODUCT, 0))
        pairs = sums[np.ix_(numbers, numbers)]
        return bool(np.isclose(pairs[:, :, None], sums[ONES, numbers], _SAME_PRODUCT, 0).any())


@dataclass(frozen=True)
class _Decimals:
    """How a column is rounded: the most decimal `places` and significant `digits` of any value.

    A value that is no decimal has 16 digits. `by_decade` has the weight of the values in each power of ten.
    `float32_squares` is the weighted sum of their squared steps in that type, and NaN unless they are all float32
    numbers, or those as they are printed.
    """

    places: int
    digits: int
    by_decade: Counter[int]
    float32_squares: float

    @staticmethod
    def of(values: Floats, weights: Floats) -> _Decimals:
        is_nonzero = values != 0
        sizes = np.abs(values[is_nonzero])
        weights = weights[is_nonzero]
        decades = np.floor(np.log10(sizes)).clip(-_LARGEST_DECADE, _LARGEST_DECADE).astype(np.int64)
        whole = np.round(sizes * 10.0 ** (_DIGITS - 1 - decades))
        zeros = sum((whole % 10.0**count == 0).astype(np.int64) for count in range(1, _DIGITS))
        digits = np.where(_is_decimal(sizes, _DIGITS - 1 - decades), _DIGITS - zeros, _DIGITS + 1)
        places = digits - 1 - decades
        with np.errstate(over="ignore", invalid="ignore"):
            short = sizes.astype(np.float32)
            are_float32 = (np.abs(short - sizes) <= 10.0**-places / 2 + _ULPS * np.spacing(sizes)).all()
            squares = weights @ np.square(np.spacing(short), dtype=np.float64) if are_float32 else math.nan
        present, codes = np.unique(decades, return_inverse=True)
        by_decade = Counter(dict(zip(present.tolist(), np.bincount(codes, weights).tolist(), strict=True)))
        return _Decimals(int(np.max(places, initial=0)), int(np.max(digits, initial=0)), by_decade, float(squares))

    def __add__(self, other: _Decimals) -> _Decimals:
        return _Decimals(
            places=max(self.places, other.places),
            digits=max(self.digits, other.digits),
            by_decade=self.by_decade + other.by_decade,
            float32_squares=self.float32_squares + other.float32_squares,
        )

    def step(self, weight: float) -> float:
        """The root mean square rounding step, given the rows' total `weight`. It is 0 if the values are exact."""
        if self.places < _FEWEST_PLACES:
            return 0.0
        squares = np.nan_to_num(self.float32_squares)
        if self.digits <= _DIGITS:
            by_decade = self.by_decade.items()
            squares += sum(mass * 100.0 ** max(-self.places, decade + 1 - self.digits) for decade, mass in by_decade)
        return math.sqrt(squares / weight)


def _is_decimal(sizes: Floats, places: Ints | int) -> Bools:
    """Which of the `sizes` have at most so many decimal `places`, to within `_ULPS`."""
    with np.errstate(over="ignore", invalid="ignore"):
        factors = 10.0**places
        return np.asarray(np.abs(np.round(sizes * factors) / factors - sizes) <= _ULPS * np.spacing(sizes))


def may_be_rounded(values: Floats) -> Bools:
    """Which of these have more than a few decimal places."""
    return ~_is_decimal(np.abs(values), _FEWEST_PLACES - 1)


@dataclass(frozen=True)
class _ColumnDecimals:
    """The `decimals` of several columns over some rows, and the total `weight` of those rows."""

    decimals: list[_Decimals]
    weight: float

    @staticmethod
    def of(values: Floats, weights: Floats) -> _ColumnDecimals:
        decimals = [_Decimals.of(column, weights) for column in values.T]
        return _ColumnDecimals(decimals, float(weights.sum()))

    def __add__(self, other: _ColumnDecimals) -> _ColumnDecimals:
        decimals = [one + two for one, two in zip(self.decimals, other.decimals, strict=True)]
        return _ColumnDecimals(decimals, self.weight + other.weight)


def _decimals_in(columns: Ints, block: Block) -> _ColumnDecimals:
    def of_run(run: Block) -> _ColumnDecimals:
        return _ColumnDecimals.of(run.shifted(np.zeros(run.m), np.ones(run.m))[:, columns], run.picked_weights())

    seen: _ColumnDecimals = added(of_run(run) for _, run in block.original.runs(max(_CELLS_AT_A_TIME // block.m, 1)))
    return seen
