"""Smooth functions of the coefficients, with standard errors by the delta method."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.design.terms.numeric import untrained_scales
from leastwise.design.terms.registry import check_expression
from leastwise.errors import LeastwiseError, listing, quoted, unknown
from leastwise.formula.derivative import derivative, has_steps
from leastwise.formula.evaluate import Scope
from leastwise.formula.lags import spaced
from leastwise.formula.syntax import Name, Node, names_in, parse_expression, show, unshadowed_constants
from leastwise.least_squares.linear_functions import (
    NO_COLUMN,
    Functions,
    Quantities,
    blockers_of,
    estimate_functions,
    in_coordinates,
    values_of,
)
from leastwise.model.collinearity import Relations
from leastwise.model.covariance import Reason
from leastwise.model.parts import FitParts
from leastwise.sources.columns import EPSILON, Batch, Numbers

_IN_BACKTICKS = r"`(?:[^`\\]|\\.)+`"
_NULL_STEP = 1e-3  # how far to step to another solution, as a share of the root of the TSS


@dataclass(frozen=True, kw_only=True)
class Derived:
    """The estimates of some expressions. If all are linear, their standard errors involve no approximation."""

    quantities: Quantities
    is_linear: bool


@dataclass(frozen=True)
class _Linearisation:
    """(k,) values and their (k, m - 1) gradients, at some coefficients."""

    values: DD
    gradients: DD


def estimate_expressions(parts: FitParts, texts: Sequence[str]) -> Derived:
    """Estimate expressions g(b) of the coefficients by the delta method (see Oehlert, 1992).

    With V the covariance of b, var(g(b)) is about g'(b) V g'(b)^T. The gradient g' is symbolic.
    """
    nodes = [_parsed(parts, text) for text in texts]
    used = {name for node in nodes for name in names_in(node)}
    columns = {name: k for name, k in zip(parts.terms, parts.term_columns.tolist(), strict=True) if name in used}
    picks = np.zeros((len(columns), len(parts.estimate.coef)))
    picks[np.arange(len(columns)), list(columns.values())] = 1.0
    coef = values_of(parts.estimate, DD.of(picks))
    coef[parts.estimate.coef[list(columns.values())] == 0] = DD.of(0.0)
    tangents = _linearise(nodes, columns, coef, picks.shape[1])
    is_defined = np.isfinite(tangents.values.hi)
    has_gradient = is_defined & np.isfinite(tangents.gradients.hi).all(axis=1)
    tangents.gradients[~has_gradient] = DD.of(0.0)
    linear = estimate_functions(parts, Functions(tangents.gradients, *np.zeros((2, len(nodes)))))

    blockers = linear.blockers
    if len(parts.estimate.aliased):
        # A function may be flat at this solution by chance, as b^2 is where an aliased b is taken as 0.
        elsewhere = _linearise(nodes, columns, coef + picks @ _null_space_step(parts), picks.shape[1]).gradients
        blockers = np.maximum(blockers, blockers_of(parts.estimate, in_coordinates(parts.estimate, elsewhere)))
    is_known = is_defined & (blockers == NO_COLUMN)
    values = np.where(is_known, tangents.values.hi, np.nan)
    linear = linear.without(~has_gradient, Reason.NOT_FINITE).without(blockers != NO_COLUMN, Reason.NOT_ESTIMABLE)
    quantities = replace(linear, values=values, blockers=blockers)
    return Derived(quantities=quantities, is_linear=all(map(_is_linear, nodes)))


def _linearise(nodes: Sequence[Node], columns: dict[str, int], coef: DD, width: int) -> _Linearisation:
    as_columns = {name: Numbers.of(coef[k : k + 1], EPSILON) for k, name in enumerate(columns)}
    scope = Scope(Batch(dict, 1), as_columns)
    tangents = _Linearisation(DD.of(np.zeros(len(nodes))), DD.of(np.zeros((len(nodes), width))))
    for i, node in enumerate(nodes):
        tangents.values[i] = scope.unchecked(node)[0]
        for name in set(names_in(node)):
            if (slope := derivative(node, name)) is not None:
                tangents.gradients[i, columns[name]] = scope.unchecked(slope)[0]
    return tangents


def _null_space_step(parts: FitParts) -> Floats:
    """A small random change in the coefficients, (m - 1,), that is in X's null space and so moves no fitted value."""
    estimate = parts.estimate
    relations = Relations.of(estimate)
    rows = np.where(np.abs(relations.rows.hi) > relations.noise, relations.rows.hi, 0.0)
    sizes = np.abs(rows) @ relations.norms
    steps = np.random.default_rng(0).uniform(1, 2, len(rows)) * _NULL_STEP * np.sqrt(estimate.tss)
    change = steps / np.where(sizes > 0, sizes, 1.0) @ rows * estimate.factor.units()
    change[ONES] -= change @ estimate.coordinates.origin[PREDICTORS]
    return np.asarray(change)


def _is_linear(node: Node) -> bool:
    slopes = (derivative(node, name) for name in set(names_in(node)))
    return not any(names_in(slope) for slope in slopes if slope is not None)


def _parsed(parts: FitParts, text: str) -> Node:
    if not isinstance(text, str):
        raise LeastwiseError(f'{quoted(text)} is no expression. Give it as text, such as "a + b".')
    spelt = _with_backticks(spaced(text), parts.terms)
    signs = re.sub(_IN_BACKTICKS, "", spelt)
    if ":" in signs:
        interactions = listing((quoted(name) for name in parts.terms if ":" in name), 12) or "none"
        raise LeastwiseError(
            f"{quoted(text)} names an interaction that is no coefficient. The order of its parts matters, and this "
            f"fit has: {interactions}."
        )
    if "=" in signs:
        raise LeastwiseError(f"{quoted(text)} is an equation. To estimate the gap between its sides, subtract them.")
    node = parse_expression(spelt, constants=unshadowed_constants(parts.terms))
    if not names_in(node):
        raise LeastwiseError(f"{quoted(text)} names no coefficient. They are: {listing(parts.terms, 12)}.")
    for name in names_in(node):
        coefficient_position(parts, name)
    check_expression(node)
    if has_steps(node) or any(untrained_scales(node)):
        raise LeastwiseError(f"{quoted(text)} is no smooth function of the coefficients. Use arithmetic, log or exp.")
    return node


def _with_backticks(text: str, terms: Sequence[str]) -> str:
    """The text with each coefficient's name quoted as needed, matching the longest first since I(a - b) holds signs."""
    present = sorted((name for name in terms if name in text), key=len, reverse=True)
    if not present:
        return text
    pattern = rf"(?<![\w.])(?P<name>{'|'.join(map(re.escape, present))})(?![\w.(])|{_IN_BACKTICKS}"
    return re.sub(pattern, lambda match: show(Name(match["name"])) if match["name"] else match[0], text)


def coefficient_position(parts: FitParts, name: str) -> int:
    """Where a coefficient is among the `terms`."""
    terms = parts.terms
    if name in terms:
        return terms.index(name)
    columns = parts.layout.columns_by_term.get(name)
    if columns is None or not len(columns):
        raise unknown("term", name, terms)
    choices = listing(quoted(parts.layout.names[column]) for column in columns)
    raise LeastwiseError(f"{quoted(name)} is a term whose coefficients have names of their own. Name one: {choices}.")
