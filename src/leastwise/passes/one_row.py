"""One new row as a person types it, such as `at=7`, `at={"x": 7}` or `--at x=7`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, counted, listing, option, quoted, unknown
from leastwise.passes.dataset import Piece
from leastwise.passes.new_rows import new_rows
from leastwise.passes.predictors import input_names
from leastwise.sources.columns import Kind
from leastwise.sources.times import DURATION, offsets_written_in


def one_row(layout: Layout, at: Any) -> Any:
    """As data to predict for. Values are by name, or else in the order of the predictors; a frame stays as it is."""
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
    return {name: np.atleast_1d(typed(name, at[name], layout.inputs.get(name, "number"))) for name in names}


def typed(name: str, value: Any, kind: Kind) -> Any:
    """Text becomes the number or the date that the column held in training."""
    if not isinstance(value, str) or kind == "label" or DURATION.fullmatch(value) or offsets_written_in([value]).any():
        return value  # it is read as such text in a table is
    try:
        return np.datetime64(value, "us") if kind == "date" else float(value)
    except ValueError:
        wanted = "a date, such as 2024-12-31" if kind == "date" else "a number, such as 2.5"
        raise LeastwiseError(f"{option('at')} sets {quoted(name)} to {quoted(value)}. Give {wanted}.") from None


def columns_of(layout: Layout, row: Any) -> Floats:
    """(m - 1,): its values of [1 X]. The row must be usable."""
    (values,) = new_rows(layout, row, with_response=False).map(_first_row)
    return values


def _first_row(piece: Piece) -> Floats:
    block = piece.block.original
    values: Floats = block.shifted(np.zeros(block.m), np.ones(block.m))[0]
    return values
