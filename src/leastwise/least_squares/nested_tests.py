"""F tests between nested models, and whether two fits are nested and of the same rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise, product

import numpy as np

from leastwise.core.coordinates import SLOPES, X_COLUMNS
from leastwise.core.gram import Moments
from leastwise.design.layout import Layout
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import listing, quoted
from leastwise.formula.syntax import Call, Chain, Literal, Name, Node, show
from leastwise.model.covariance import f_tail
from leastwise.model.parts import FitParts

Power = tuple[str, float]  # of a column; an infinite power is any function of it
Monomial = frozenset[Power]

_SAME = 1e-9  # of a standard deviation, a total weight or a TSS
_MEAN_ROUNDING = 1e-14


def difference_in_rows(first: FitParts, other: FitParts) -> str | None:
    """How their rows or weights differ, if they do."""
    return _different_rows(first, other) or _different_values(first, other)


def _different_rows(first: FitParts, other: FitParts) -> str | None:
    one = first.counts
    two = other.counts
    if one.used != two.used:
        cause = f"{one.used:,} and {two.used:,} rows"
    elif one.read == two.read and one.unused_checksum != two.unused_checksum:
        cause = "as many, but not the same"
    else:
        return None
    gaps = [name for name in one.missing | two.missing if one.missing.get(name) != two.missing.get(name)]
    if gaps:
        cause += f", because of missing cells in {listing(map(quoted, gaps))}"
    if one.singletons != two.singletons:
        cause += ", as rows that are alone in an absorbed level are dropped"
    return cause


def _different_values(first: FitParts, other: FitParts) -> str | None:
    one = first.estimate.moments
    two = other.estimate.moments
    if first.counts.singletons or other.counts.singletons:  # the ranges then include rows that were dropped
        one = replace(one, low=one.mean, high=one.mean)
        two = replace(two, low=two.mean, high=two.mean)
    first_columns = _numbers_by_name(first)
    other_columns = _numbers_by_name(other)
    # Arrays' columns are named by position alone, so only y is known to be the same column.
    shared = [first.response] if _has_array(first, other) else list(first_columns)
    for name in shared:
        if name in other_columns and not _same_column(one, first_columns[name], two, other_columns[name]):
            return f"the values of {quoted(name)}, or the weights, differ"
    if not math.isclose(one.weight, two.weight, rel_tol=_SAME):
        return "the weights differ"
    return None


def _numbers_by_name(parts: FitParts) -> dict[str, int]:
    return {name: k for k, name in enumerate([*parts.layout.names[SLOPES], parts.response], 1)}


def _has_array(*fits: FitParts) -> bool:
    return any(parts.layout.spec.form == "array" for parts in fits)


def _same_column(one: Moments, j: int, two: Moments, k: int | slice) -> bool:
    """Whether column j of one is among the k of the other. With no rows, it is known by its mean, spread and range."""
    allowed = _SAME * one.sd[j] + _MEAN_ROUNDING * abs(one.mean[j])
    pairs = ((one.low, two.low), (one.high, two.high), (one.mean, two.mean), (one.sd, two.sd))
    return bool(np.all([np.abs(left[j] - right[k]) <= allowed for left, right in pairs], axis=0).any())


def is_nested(small: FitParts, large: FitParts) -> bool:
    """Whether every product of powers that the small model spans is spanned by the large one."""
    if small.estimate.rss < large.estimate.rss - _SAME * small.estimate.tss:
        return False
    if _has_array(small, large):
        if small.layout.effects or (small.has_intercept and not (large.has_intercept or large.layout.effects)):
            return False
        one = small.estimate.moments
        two = large.estimate.moments
        return all(_same_column(one, j, two, X_COLUMNS) for j in range(len(one.sd))[X_COLUMNS])
    spanned = _monomials(large.layout)
    return all(each in spanned or any(_covers(wider, each) for wider in spanned) for each in _monomials(small.layout))


def _covers(wider: Monomial, one: Monomial) -> bool:
    """Whether they differ only in columns of which the wider holds any function."""
    free = {name for name, power in wider if power == math.inf}

    def rest(monomial: Monomial) -> set[Power]:
        return {(name, power) for name, power in monomial if name not in free}

    return bool(free) and rest(wider) == rest(one)


def _monomials(layout: Layout) -> set[Monomial]:
    """The products of powers that the model spans.

    Centring mixes in lower powers, so a term whose lower powers the model lacks spans only itself.
    """
    powers = [_powers(variable, layout) for variable in layout.spec.variables]
    positive = [[(name, power) for name, power in of_variable if power] for of_variable in powers]
    constant: set[Monomial] = {frozenset()} if layout.spec.has_intercept else set()
    constant.update(frozenset((show(node), math.inf) for node in each.expressions) for each in layout.spec.absorbed)
    for each in layout.spec.absorbed:
        levels = [(show(node), math.inf) for node in each.expressions]
        constant.update(frozenset([*levels, (show(slope), 1)]) for slope in each.slopes)
    if layout.spec.absorbed:
        constant.add(frozenset())
    present = constant.union(*(_products(positive, crossing) for crossing in layout.spec.crossings))
    spanned = set(constant)
    for crossing, term in zip(layout.spec.crossings, layout.terms, strict=True):
        if _products(powers, crossing) <= present:
            spanned |= _products(positive, crossing)
        else:
            spanned.add(frozenset([(term.name, 1)]))
    return spanned


def _products(powers: list[list[Power]], crossing: tuple[int, ...]) -> set[Monomial]:
    choices = product(*(powers[k] for k in crossing))
    return {frozenset((name, power) for name, power in choice if power) for choice in choices}


def _powers(variable: Variable, layout: Layout) -> list[Power]:
    """The powers of a column that a variable spans, with power 0 if it is centred."""
    node: Node = variable.expression
    is_centred = 0 in variable.powers
    while isinstance(node, Call) and node.function in ("I", "", "scale"):
        is_centred = is_centred or node.function == "scale"
        node = node.arguments[0]
    if isinstance(variable, FactorTerm) and variable.has_own_coding:  # it does not span every function of its column
        return [(repr(variable.definition), 1)]
    if variable.name in layout.factors:
        return [(show(node), math.inf)]
    if not variable.powers:  # a curve that no other term is known to span, though it may span some powers
        spanned = range(variable.spanned_degree + 1) if variable.spanned_degree else ()
        return [(variable.name, 1), *((show(node), power) for power in spanned)]
    exponents: list[float] = list(range(1, max(variable.powers) + 1))
    match node:
        case Chain(Name() as base, (("^", Literal(float(power))),)) if not variable.is_curve:
            node = base
            exponents = [power]
    if is_centred:
        exponents.append(0.0)
    return [(show(node), exponent) for exponent in exponents]


@dataclass(frozen=True, kw_only=True)
class NestedTest:
    """The extra-sum-of-squares test, F = (sum_sq / df) / s^2: `df` more coefficients lower the RSS by `sum_sq`."""

    df: float
    sum_sq: float
    f: float
    p: float


class NoTest(Enum):
    """Why two models have no F test."""

    RESPONSES_DIFFER = auto()
    ROWS_DIFFER = auto()
    NOT_LEAST_SQUARES = auto()
    NOT_NESTED = auto()
    SAME_FIT = auto()
    NOT_CLASSICAL = auto()


def consecutive_tests(fits: Sequence[FitParts]) -> list[NestedTest | NoTest]:
    """Test each fit against the one before. As in R, s^2 is that of the largest model, where that holds the pair."""
    outcomes: list[NestedTest | NoTest] = []
    for pair in pairwise(fits):
        small, large = sorted(pair, key=lambda fit: fit.estimate.rank)
        outcomes.append(_obstacle(small, large) or _test(small, large, _largest(large, fits)))
    return outcomes


def have_the_same_outcomes(one: FitParts, two: FitParts) -> bool:
    """Whether both explain the same values with the same weights, so that their sums of squares can be compared."""
    return one.response == two.response and not difference_in_rows(one, two)


def _largest(large: FitParts, fits: Sequence[FitParts]) -> FitParts:
    candidates = [fit for fit in fits if fit.has_classical_errors and have_the_same_outcomes(large, fit)]
    largest = min(candidates, key=lambda fit: fit.estimate.df_resid)
    return largest if is_nested(large, largest) else large


def _obstacle(small: FitParts, large: FitParts) -> NoTest | None:
    if small.response != large.response:
        return NoTest.RESPONSES_DIFFER
    if difference_in_rows(small, large):
        return NoTest.ROWS_DIFFER
    if not (small.IS_LEAST_SQUARES and large.IS_LEAST_SQUARES):
        return NoTest.NOT_LEAST_SQUARES
    if not is_nested(small, large):
        return NoTest.NOT_NESTED
    if small.estimate.rank == large.estimate.rank:
        return NoTest.SAME_FIT
    if not (small.has_classical_errors and large.has_classical_errors):
        return NoTest.NOT_CLASSICAL
    return None


def _test(small: FitParts, large: FitParts, largest: FitParts) -> NestedTest:
    noise = largest.estimate
    df = large.estimate.rank - small.estimate.rank
    squares = max(small.estimate.rss - large.estimate.rss, 0.0)
    f = squares / df / (noise.variance or np.nan)
    return NestedTest(df=df, sum_sq=float(large.estimate.unscaled(squares)), f=f, p=f_tail(f, df, noise.df_resid))
