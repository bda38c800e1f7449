"""Type 3 tests: that a term's coefficients would be zero if every factor had sum-to-zero contrasts."""

from __future__ import annotations

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES
from leastwise.design.layout import Layout
from leastwise.design.terms.base import Term, Variable
from leastwise.design.terms.factor import FactorTerm
from leastwise.least_squares.linear_functions import NO_COLUMN, blockers_of, in_coordinates
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test, Wald
from leastwise.model.covariance import Reason


def balanced(parts: OLSParts) -> dict[str, Test]:
    """Each term averaged equally over the levels of the factors that it is crossed with."""
    layout = parts.layout
    nothing = np.zeros(0, np.int64)
    by_name = {term.name: term for term in layout.terms}
    has_factors = [term for term in layout.terms if any(each.name in layout.factors for each in term.variables)]
    tests = {}
    for name, columns in layout.columns_by_reported_term().items():
        term = by_name.get(name)  # a column of an array is none
        others = [other for other in has_factors if other is not term]
        if term and term.width and any(_shares_a_coefficient(term, other) for other in others):
            tests[name] = _test_if_estimable(parts, _hypothesis(layout, term))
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


def _hypothesis(layout: Layout, tested: Term) -> Floats:
    """(width, m - 1): contrasts among the levels of the term's own factors, averaged over those of all the others."""
    matrix = np.zeros((tested.width, layout.width + 1))
    if len(_factors(tested)) == len(tested.variables) and all(each.baseline is None for each in _factors(tested)):
        matrix[:, ONES] = 1.0  # its columns are the cells' own means
    for other, columns in zip(layout.terms, layout.term_columns, strict=True):
        if _shares_a_coefficient(tested, other):
            own = {variable.name: variable for variable in tested.variables}
            theirs = {variable.name: variable for variable in other.variables}
            # A variable's place is the same in every term, and the first varies fastest.
            names = [each.name for each in reversed(layout.spec.variables) if each.name in own or each.name in theirs]
            block = np.ones((1, 1))
            for name in names:
                block = np.asarray(np.kron(block, _part(own.get(name), theirs.get(name))))
            matrix[:, columns] = block
    return matrix


def _part(tested: Variable | None, other: Variable | None) -> Floats:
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
