"""Bind new rows for all the members of a `Fits` at once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.design.roles import Roles
from leastwise.errors import LeastwiseError, option
from leastwise.many.members import FitsParts
from leastwise.passes.new_rows import GIVEN_WEIGHTS
from leastwise.passes.predictors import new_predictors
from leastwise.sources.base import Source
from leastwise.sources.columns import Kind
from leastwise.sources.engines.dispatch import adopted
from leastwise.sources.memory import extended


@dataclass(frozen=True, kw_only=True)
class NewRows:
    """What all the members read of a `source`. `weights` is the name of a column of it, or a number, or None."""

    source: Source
    needs: dict[str, Kind | None]
    weights: Any


def rows_for_members(
    parts: FitsParts, data: Any, arrays: dict[str, Any], *, weights: Any, by: Any, with_response: bool
) -> NewRows:
    needs: dict[str, Kind | None] = {}
    for layout in parts.layouts():
        unweighted = layout.with_roles(Roles(weight_kind=layout.spec.roles.weight_kind))
        needs = unweighted.needs(with_response=with_response) | needs
    if weights is not None and not isinstance(weights, str | int | float | np.number):
        arrays = arrays | {GIVEN_WEIGHTS: weights}
        weights = GIVEN_WEIGHTS
    if isinstance(weights, str):
        needs.setdefault(weights, "number")
    for name in parts.by_columns:
        needs.setdefault(name, "label")
    arrays = arrays | _given_groups(parts, by)
    wanted = [name for name in needs if name not in arrays]
    source = new_predictors(layout.spec, adopted(data), wanted)
    source.require(wanted)
    return NewRows(source=extended(source, arrays) if arrays else source, needs=needs, weights=weights)


def _given_groups(parts: FitsParts, by: Any) -> dict[str, Any]:
    if by is None and any(role.is_given for role in parts.by):
        raise LeastwiseError(
            "The groups were given as an array, so these rows need theirs. Pass by= here too. "
            "To write predictions, which takes no by=, fit with the name of a column."
        )
    if by is None:
        return {}
    if len(parts.by) != 1 or isinstance(by, str):
        raise LeastwiseError(f"Here {option('by')} takes each row's group, for fits whose groups one column makes.")
    return {parts.by[0].column: by}


def as_x(source: Source, parts: FitsParts) -> Source:
    """A model of arrays takes a source for its X only if that has a width."""
    spec = next(parts.layouts()).spec
    source.matrix_width = spec.array_width if spec.form == "array" else None
    return source
