"""Analysis of variance by term, of types 1, 2 and 3."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from leastwise.core.coordinates import ONES
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import Layout, PlacedTerm, TermStructure
from leastwise.design.terms.base import Term, Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import in_syntax, listing
from leastwise.least_squares.linear_functions import NO_COLUMN, blockers_of, in_coordinates
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test, Wald
from leastwise.model.covariance import Reason


def sequential(parts: OLSParts) -> dict[str, Test]:
    """The type 1 tests: each term after those before it."""
    by_term = parts.layout.columns_by_reported_term()
    return {name: parts.wald.test_sequential(columns) for name, columns in by_term.items()}


def marginal(parts: OLSParts) -> dict[str, Test]:
    """The type 2 tests: each term after all the others that do not contain it."""
    layout = parts.layout
    variables = {term.name: set(crossing) for term, crossing in zip(layout.terms, layout.spec.crossings, strict=True)}
    interactions = [name for name in variables if len(variables[name]) > 1]

    def containing(name: str) -> Ints:
        wider = [layout.columns_by_term[other] for other in interactions if variables[name] < variables[other]]
        return np.concatenate([np.zeros(0, np.int64), *wider])

    by_term = layout.columns_by_reported_term()
    return {name: parts.wald.test_columns(columns, containing(name)) for name, columns in by_term.items()}


def anova_columns(parts: OLSParts, tests: dict[str, Test]) -> dict[str, Any]:
    """The columns of an ANOVA table, with a row for each test and a last one for the residuals."""
    df = np.array([*(test.df for test in tests.values()), parts.df_resid])
    squares = np.array([*(test.sum_sq for test in tests.values()), parts.rss])
    return {
        "df": df,
        "sum_sq": squares,
        "mean_sq": squares / np.where(df > 0, df, np.nan),
        "f": [*(test.f for test in tests.values()), np.nan],
        "p": [*(test.p for test in tests.values()), np.nan],
    }


def type3_tests(parts: OLSParts) -> dict[str, Test]:
    """The type 3 tests: each term averaged equally over the levels of the factors that it is crossed with."""
    layout = parts.layout
    nothing = np.zeros(0, np.int64)
    by_name = {term.name: term for term in layout.terms}
    has_factors = [term for term in layout.terms if any(each.name in layout.factors for each in term.variables)]
    tests = {}
    for name, columns in layout.columns_by_reported_term().items():
        term = by_name.get(name)  # a column of an array is none
        others = [other for other in has_factors if other is not term]
        if term and term.width and any(_shares_a_coefficient(term, other) for other in others):
            tests[name] = _test_if_estimable(parts, _type3_matrix(layout, term))
        else:
            tests[name] = parts.wald.test_columns(columns, nothing)
    return tests


def _test_if_estimable(parts: OLSParts, matrix: Floats) -> Test:
    estimate = parts.estimate
    is_blocked = (blockers_of(estimate, in_coordinates(estimate, DD.of(matrix))) != NO_COLUMN).any()
    if is_blocked:
        return Test(
            f=np.nan,
            df=len(matrix),
            df_resid=parts.covariance.df,
            p=np.nan,
            sum_sq=np.nan,
            _reason=Reason.NOT_ESTIMABLE,
        )
    # Any solution gives such functions one value, so take that in which the aliased coefficients are 0.
    return Wald(parts.covariance).test_hypothesis(matrix * estimate.factor.kept, np.zeros(len(matrix)))


def _shares_a_coefficient(tested: Term, other: Term) -> bool:
    """Whether `other` has the same numeric variables, and every factor whose levels `tested` contrasts."""
    names = {variable.name for variable in other.variables}
    contrasted = {factor.name for factor in _factors(tested) if factor.baseline is not None}
    return _numeric_names(tested) == _numeric_names(other) and contrasted <= names


def _type3_matrix(layout: Layout, tested: Term) -> Floats:
    """The (width, m - 1) contrasts among the levels of the term's factors, averaged over those of all the others."""
    matrix = np.zeros((tested.width, layout.width + 1))
    if len(_factors(tested)) == len(tested.variables) and all(each.baseline is None for each in _factors(tested)):
        matrix[:, ONES] = 1.0  # its columns are the cells' own means
    for other, columns in zip(layout.terms, layout.term_columns, strict=True):
        if _shares_a_coefficient(tested, other):
            in_tested = {variable.name: variable for variable in tested.variables}
            in_other = {variable.name: variable for variable in other.variables}
            # A variable's place is the same in every term, and the first varies fastest.
            names = [
                each.name for each in reversed(layout.spec.variables) if each.name in in_tested or each.name in in_other
            ]
            block = np.ones((1, 1))
            for name in names:
                block = np.asarray(np.kron(block, _kronecker_factor(in_tested.get(name), in_other.get(name))))
            matrix[:, columns] = block
    return matrix


def _kronecker_factor(tested: Variable | None, other: Variable | None) -> Floats:
    """How one variable's columns in the other term enter its rows in the tested one."""
    if other is None:
        assert tested
        return np.ones((tested.width, 1))
    if not isinstance(other, FactorTerm):
        return np.eye(other.width)
    if tested is None:
        return np.full((1, other.width), 1 / len(other.levels))
    assert isinstance(tested, FactorTerm)
    labels = np.array(other.labels, dtype=object)
    is_level = np.array(tested.labels, dtype=object)[:, None] == labels
    return np.where(labels == tested.baseline, -1.0, np.where(is_level, 1.0, 0.0))


def _factors(term: Term) -> list[FactorTerm]:
    return [variable for variable in term.variables if isinstance(variable, FactorTerm)]


def _numeric_names(term: Term) -> set[str]:
    return {variable.name for variable in term.variables if not isinstance(variable, FactorTerm)}


def conditions_of_test(layout: Layout, tested: Ints, df: int) -> Iterator[str]:
    """Yield notes on what a test means where its terms are also in wider ones that it leaves in the model.

    `tested` holds the columns of [1 X] that the hypothesis uses, and `df` counts its restrictions.
    """
    if not df:
        yield "The other terms already account for all that these could, so there is nothing left to test."
        return
    structure = TermStructure(layout)
    is_tested = {term: bool(np.isin(term.columns, tested).any()) for term in structure.terms}
    for term in structure.terms:
        if not is_tested[term]:
            continue
        wider = [other for other in structure.related_terms(term) if term in structure.lower_order_terms(other)]
        left_in = [other for other in wider if not is_tested[other]]
        if left_in:
            yield _condition(layout, term, left_in)


def _condition(layout: Layout, term: PlacedTerm, wider: list[PlacedTerm]) -> str:
    values = dict.fromkeys(value for other in wider for value in _where_it_vanishes(layout, other, term))
    labels = [other.name for other in wider]
    sentence = f"{term.name} is also in {listing(labels)}, so this tests it only where {' and '.join(values)}."
    if all(len(other.variables) > 1 for other in wider):
        return f"{sentence} {_advice(term, wider)}"
    return f"{sentence} To test it as a whole, name {listing(labels)} too."


def _advice(term: PlacedTerm, wider: list[PlacedTerm]) -> str:
    if not _numeric_partners(term, wider):
        return "To test it averaged over those levels, use anova(3)."
    if term.is_factor:
        return "To compare its levels with the numbers at their means, use pairs()."
    if not term.cells and len(term.reads) == 1:
        return "To test its average slope, use slopes()."
    return "To test it over all the rows, use anova(2)."


def _numeric_partners(term: PlacedTerm, wider: list[PlacedTerm]) -> list[str]:
    names = (each.name for other in wider for each in other.variables if each.name not in other.baselines)
    return [name for name in dict.fromkeys(names) if name not in {each.name for each in term.variables}]


def about_type3(layout: Layout, tests: dict[str, Test]) -> Iterator[str]:
    """Yield the notes of a type 3 table: where its tests hold, and why any is missing."""
    structure = TermStructure(layout)
    by_partners = defaultdict(list)
    for term in structure.terms:
        wider = [other for other in structure.related_terms(term) if other.contains(*term.variables)]
        if partners := _numeric_partners(term, wider):
            by_partners[" and ".join(_at_zero(layout, name) for name in partners)].append(term.name)
    for condition, names in by_partners.items():
        yield f"The test of {listing(names)} is where {condition}."
    if by_partners:
        remedy = in_syntax(python="pairs() or slopes()", command="--pairs or --slopes")
        yield f"For an effect at values that are usual in the data, use {remedy}."
    untested = [name for name, test in tests.items() if math.isnan(test.sum_sq)]
    if untested:
        yield (
            f"There is no test of {listing(untested)}: an empty cell or an aliased column leaves the average "
            "over all the levels unknown. Type 2 needs no such average."
        )


def _at_zero(layout: Layout, name: str) -> str:
    return f"{name} is 1970-01-01" if layout.inputs.get(name) == "date" else f"{name} is 0"


def _where_it_vanishes(layout: Layout, wider: PlacedTerm, term: PlacedTerm) -> Iterator[str]:
    if len(wider.variables) == 1:
        yield from (_at_zero(layout, name) for name in sorted(wider.reads - term.reads or wider.reads))
        return
    for variable in wider.variables:
        if not term.contains(variable):
            baseline = wider.baselines.get(variable.name)
            yield f"{variable.name} is {baseline}" if baseline else _at_zero(layout, variable.name)
