"""Python objects as cells, one at a time: the slow way, for what Arrow cannot hold as one type."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.columns import EPSILON, EXACT_INTEGERS, Numbers
from leastwise.sources.levels import number_label, text_level

_UUID_BYTES = 16


def _is_missing(cell: object) -> bool:
    if isinstance(cell, Decimal):
        return cell.is_nan()
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def label(cell: object) -> str | None:
    """The level that a cell stands for, or None if it is missing. Equal values get one level, whatever their type."""
    stored = stored_label(cell)
    return stored and text_level(stored)


def stored_label(cell: object) -> str | None:
    """A cell as text, before that is respelt as a level."""
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, bytes):
        return str(UUID(bytes=cell)) if len(cell) == _UUID_BYTES else cell.decode(errors="backslashreplace")
    if isinstance(cell, np.timedelta64):
        return str(cell.astype("m8[us]").item())
    if _is_missing(cell):
        return None
    if isinstance(cell, bool | np.bool_):
        return "TRUE" if cell else "FALSE"
    if isinstance(cell, float | np.floating) and math.isfinite(cell):
        return number_label(float(str(cell)))  # by way of text, so that float32's 0.1 is 0.1
    if isinstance(cell, Decimal) and math.isfinite(cell):
        return _decimal_label(cell)
    return str(cell)


def _decimal_label(value: Decimal) -> str:
    if value == value.to_integral_value():
        return str(int(value))
    if Decimal(repr(float(value))) == value:
        return number_label(float(value))
    return f"{value:f}".rstrip("0")


def as_numbers(cells: NDArray[Any], name: str, where_is: Callable[[int], str]) -> Numbers:
    """Whole numbers keep about 31 digits."""
    result = DD.of(np.full(cells.shape, np.nan))
    precision = 0.0
    for at, cell in np.ndenumerate(cells):
        if _is_missing(cell):
            continue
        if not isinstance(cell, Real | Decimal | np.bool_):
            has_columns = cells.ndim > 1 and cells.shape[1] > 1
            raise LeastwiseError(
                f"Column {quoted(f'{name}{at[1] + 1}' if has_columns else name)} has {quoted(cell)} at "
                f"{where_is(at[0])}, which is not a number. "
                "Correct the cell; for categories, use a formula with factor()."
            )
        result.hi[at], result.lo[at] = _split(cell)
        if not isinstance(cell, Integral):
            precision = EPSILON
    return Numbers.of(result, precision)


def _split(number: Any) -> tuple[float, float]:
    """The nearest float, and the whole part of what that leaves out."""
    try:
        hi = float(number)
        return hi, float(int(number) - int(hi)) if abs(hi) >= EXACT_INTEGERS else 0.0
    except OverflowError:
        return math.inf, 0.0
