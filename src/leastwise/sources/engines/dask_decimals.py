"""Numbers that Dask has turned into text.

Where a frame is made, Dask converts every column of Python objects to strings, Decimals among them. Their
text alone does not tell them from codes such as "1" and "2", but the frame's expression still holds the objects.
"""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from numbers import Real
from typing import Any

import pandas as pd
from dask.dataframe.dask_expr import new_collection

from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.columns import Needs


def with_numbers_restored(frame: Any, needs: Needs) -> Any:
    texts = [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)]
    if not texts:
        return frame
    numbers, is_certain = _former_numbers(frame, texts)
    doubtful = [] if is_certain else [name for name in texts if name not in numbers and needs[str(name)] is None]
    if not (numbers or doubtful):
        return frame
    return frame.map_partitions(_restored, numbers, doubtful, meta=frame._meta.astype(dict.fromkeys(numbers, object)))


def _former_numbers(frame: Any, texts: list[Any]) -> tuple[list[Any], bool]:
    """Those of `texts` that were numbers, and whether the others surely were not.

    Follows columns through renames and joins, by asking which would be floats if they had been so at first.
    """
    trial = frame.expr
    hiding = {"FromGraph"}  # all that persist() leaves
    for step, names in _conversions(frame.expr):
        hiding.add("MapPartitions")  # whose types are declared, not inferred
        floats = dict.fromkeys(names, float) if step.ndim > 1 else float
        trial = trial.substitute(step, new_collection(step).astype(floats).expr)
    try:
        dtypes = new_collection(trial).dtypes
    except (AttributeError, RuntimeError, TypeError, ValueError):  # a later step treats them as text
        return [], False
    numbers = [name for name in texts if dtypes[name] == "float64"]
    return numbers, hiding.isdisjoint(type(step).__name__ for step in frame.expr.walk())


def _conversions(expression: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each step that made text of numbers, with the columns that it did that to."""
    for step in expression.walk():
        if type(step).__name__ == "FromPandas":
            original = pd.DataFrame(step.frame._data)
        elif type(step).__name__ == "ArrowStringConversion":
            original = _first_objects(new_collection(step.frame))
        else:
            continue
        names = [name for name, column in original.items() if _holds_number_objects(column)]
        if names:
            yield step, names


def _first_objects(data: Any) -> Any:
    """A row with the first value of each column of objects, from the first partition that has one."""
    frame = data if data.ndim > 1 else data.to_frame()
    wanted = [name for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
    if not wanted:
        return pd.DataFrame()
    firsts = frame[wanted].map_partitions(_first_values, meta=frame._meta[wanted])
    row = firsts.partitions[0].compute()
    return row if row.notna().to_numpy().all() else firsts.compute()


def _first_values(part: Any) -> Any:
    return pd.DataFrame({name: [next(iter(column.dropna()), None)] for name, column in part.items()}, dtype=object)


def _holds_number_objects(column: Any) -> bool:
    if not pd.api.types.is_object_dtype(column.dtype):
        return False
    first = next((cell for cell in column if pd.notna(cell) is True), None)
    return isinstance(first, Decimal | Real) and not isinstance(first, bool)


def _restored(part: Any, names: list[Any], doubtful: list[Any]) -> Any:
    for name in doubtful:
        cells = part[name].dropna()
        if len(cells) and cells.str.fullmatch(r"(0|-?[1-9][0-9]*)").all():
            raise LeastwiseError(
                f"Column {quoted(name)} holds digits as text, which may be categories, or numbers that Dask has "
                'turned into text. Convert it with .astype("category") or .astype(float).'
            )
    part = part.copy(deep=False)
    for name in names:
        part[name] = pd.Series([_number(cell) for cell in part[name].tolist()], index=part.index, dtype=object)
    return part


def _number(cell: Any) -> Any:
    """Text among the numbers stays, to be reported as it would be in memory."""
    try:
        return Decimal(cell) if isinstance(cell, str) else None
    except InvalidOperation:
        return cell
