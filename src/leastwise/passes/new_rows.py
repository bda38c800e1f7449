"""Bind a fitted layout to rows: new ones to predict or score, one that a person types, or the training rows again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.condition import Condition
from leastwise.design.layout import Layout
from leastwise.design.spec import Role, Roles
from leastwise.errors import LeastwiseError, counted, in_syntax, listing, option, quoted, unknown
from leastwise.formula.syntax import Name
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.predictors import input_names, new_predictors
from leastwise.passes.selection import selected
from leastwise.sources.columns import Kind
from leastwise.sources.memory import extended
from leastwise.sources.opening import wrap_if_remote
from leastwise.sources.times import DURATION, offsets_written_in

GIVEN_WEIGHTS = "weights="  # no column of the data is likely to be called that


def new_rows(layout: Layout, data: Any, y: Any = None, weights: Any = None, *, with_response: bool) -> CodedDataset:
    """Bind new rows to a layout. They are unweighted, unless `weights` names a column or is an array."""
    roles = Roles(weight_kind=layout.spec.roles.weight_kind)
    return _bind(layout.with_roles(roles), data, y, weights, with_response=with_response)


def training_rows(layout: Layout, data: Any, y: Any = None, weights: Any = None) -> CodedDataset:
    """Bind the data as for fitting. Arrays of clusters, folds or times had no missing cell, so they are not needed."""
    trained = layout.spec.roles
    if weights is None:
        weights = training_weights(trained, "its rows count by them")
    return _bind(
        layout.with_roles(_named_roles(trained)), data, y, weights, with_response=True, where=layout.spec.where
    )


def rows_to_hold_out(layout: Layout, data: Any, y: Any, weights: Any, arrays: dict[str, Any]) -> CodedDataset:
    """Bind the training rows with their folds and times.

    `arrays` has those by keyword, with None for any not given. It has "cluster" too if the folds follow the clusters.
    """
    trained = layout.spec.roles
    given = {}
    clusters = trained.clusters if "cluster" in arrays else _if_named(trained.clusters)
    for keyword in arrays:
        role = {"folds": trained.folds, "time": trained.time, "cluster": clusters}[keyword]
        is_needed = role is not None and role.is_given
        if is_needed and arrays[keyword] is None:
            raise LeastwiseError(f"The model was fitted with an array as {keyword}. Pass {keyword}= here too.")
        if arrays[keyword] is not None and not is_needed:
            raise LeastwiseError(f"The model was not fitted with an array as {keyword}. Leave {keyword}= out.")
        if role and is_needed:
            given[role.column] = arrays[keyword]
    if weights is None:
        weights = training_weights(trained, "its rows count by them")
    layout = layout.with_roles(
        replace(_named_roles(trained), folds=trained.folds, time=trained.time, clusters=clusters)
    )
    return _bind(layout, data, y, weights, with_response=True, where=layout.spec.where, given=given)


def _named_roles(trained: Roles) -> Roles:
    return Roles(
        weight_kind=trained.weight_kind,
        clusters=_if_named(trained.clusters),
        second_clusters=_if_named(trained.second_clusters),
        folds=_if_named(trained.folds),
        time=_if_named(trained.time),
    )


def training_weights(roles: Roles, reason: str) -> str | None:
    """The name of the column of weights, if any. If they were an array, raise an error that gives this `reason`."""
    if roles.weights and roles.weights.is_given:
        raise LeastwiseError(f"The model was fitted with an array of weights, and {reason}. Pass weights= here too.")
    return roles.weights.column if roles.weights else None


def _if_named(role: Role | None) -> Role | None:
    return None if role and role.is_given else role


def _bind(
    layout: Layout,
    data: Any,
    y: Any,
    weights: Any,
    *,
    with_response: bool,
    where: Condition | None = None,
    given: dict[str, Any] | None = None,
) -> CodedDataset:
    """Bind `data` to a layout. `given` has further columns, which came beside the data."""
    spec = layout.spec
    arrays = dict(given or {})
    if weights is not None:
        role = Role(weights) if isinstance(weights, str) else Role(GIVEN_WEIGHTS, is_given=True)
        layout = layout.with_roles(replace(spec.roles, weights=role))
        if role.is_given:
            arrays[role.column] = weights
    response = spec.response_inputs[0]
    if y is not None:
        if not isinstance(spec.response.expression, Name):
            raise LeastwiseError(f"The response is {quoted(spec.response.name)}, so give it inside the data, not as y.")
        arrays[response] = y
    wanted = [name for name in layout.needs(with_response=with_response) if name not in arrays]
    source = new_predictors(layout.spec, wrap_if_remote(data), [*wanted, *(where.inputs if where else ())])
    if with_response and y is None and spec.form != "formula" and response not in source.names:
        raise LeastwiseError("This needs the response too. Call it with X and y.")
    if isinstance(weights, str) and weights not in source.names:
        source.require([name for name in wanted if name != weights])
        raise LeastwiseError(
            f"The rows' weights are needed, and the data has no column {quoted(weights)}. Add it, or give weights."
        )
    source.require(wanted)
    return CodedDataset(layout, selected(extended(source, arrays) if arrays else source, where), with_response)


def one_row(layout: Layout, at: Any) -> Any:
    """The row `at` as data to predict for. Values are by name, or in the predictors' order; a frame stays as it is."""
    names = input_names(layout.spec)
    if np.isscalar(at) or isinstance(at, list | tuple | np.ndarray):
        values = np.array(at, dtype=object).ravel().tolist()
        if len(values) != len(names):
            raise LeastwiseError(
                f"{option('at')} has {counted(len(values), 'value')}. Give one for each of: {listing(names, 12)}."
            )
        at = dict(zip(names, values, strict=True))
    if not isinstance(at, Mapping):
        return at
    for name in at:
        if name not in names:
            raise unknown("predictor", str(name), names, f" for {option('at')} to set")
    lacking = [name for name in names if name not in at]
    if lacking:
        raise LeastwiseError(f"{option('at')} has no value for {listing(lacking)}. Give one for each predictor.")
    return {name: np.atleast_1d(typed(name, at[name], kind_in(layout, name))) for name in names}


def kind_in(layout: Layout, name: str) -> Kind:
    """The kind of value that a predictor or an absorbed factor reads."""
    return layout.inputs.get(name) or layout.needs(with_response=False).get(name) or "number"


def typed(name: str, value: Any, kind: Kind) -> Any:
    """Convert text to the number or the date that the column held in training."""
    if not isinstance(value, str) or kind == "label" or DURATION.fullmatch(value) or offsets_written_in([value]).any():
        return value  # it is read as such text in a table is
    try:
        return np.datetime64(value, "us") if kind == "date" else float(value)
    except ValueError:
        wanted = "a date, such as 2024-12-31" if kind == "date" else "a number, such as 2.5"
        if "," in value or "=" in value:
            wanted += in_syntax(python="", command=", and repeat --at for each column and each value")
        raise LeastwiseError(f"{option('at')} sets {quoted(name)} to {quoted(value)}. Give {wanted}.") from None


def columns_of(layout: Layout, row: Any) -> Floats:
    """One row's values of [1 X], (m - 1,). The row must be usable."""
    (values,) = new_rows(layout, row, with_response=False).map(_first_row)
    return values


def _first_row(piece: Piece) -> Floats:
    block = piece.block.original
    values: Floats = block.shifted(np.zeros(block.m), np.ones(block.m))[0]
    return values
