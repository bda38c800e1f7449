"""Join a call's arguments (a formula and data, or X and y) into a design and a source."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from leastwise.design.coding import as_panel
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError, counted, listing, one_of, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Name, show
from leastwise.formula.terms import mentions
from leastwise.passes.dataset import Rows
from leastwise.passes.learn import learn
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Column, Needs, Numbers
from leastwise.sources.counters import Noted, row_counters
from leastwise.sources.memory import MemorySource, as_array, extended, library
from leastwise.sources.opening import are_records, open_table


def for_fitting(
    first: Any, second: Any, intercept: bool, weights: Any, weight_kind: str, groups: tuple[str, Any]
) -> Rows:
    """`groups` is the keyword's name and its value. Like `weights`, that is a column's name or an array."""
    one_of("weight_kind", weight_kind, ("precision", "frequency"))
    if second is None:
        raise LeastwiseError("The data is missing. Call it with a formula and data, or with X and y.")
    if isinstance(second, str) and not isinstance(first, str) and "~" in second:
        raise LeastwiseError(f"{quoted(second)} is where the data should be. Give the formula first, then the data.")
    named = [value for value in (weights, groups[1]) if isinstance(value, str)]
    if isinstance(first, str):
        design, source = _from_formula(first, second, intercept, named)
    else:
        design, source = _from_xy(first, second, intercept, named)
    if weights is not None or groups[1] is not None:
        names, extras = list[Any](), dict[str, Any]()
        for keyword, value in (("weights", weights), groups):
            names.append(value if value is None or isinstance(value, str) else _unused(keyword, source.names))
            if value is not None and not isinstance(value, str):
                extras[names[-1]] = value
        source = extended(source, extras) if extras else source
        kind: Literal["precision", "frequency"] = (
            "frequency" if weight_kind == "frequency" and names[0] else "precision"
        )
        design = replace(design, weights=names[0], weight_kind=kind, groups=names[1], given=tuple(extras))
    return Rows(learn(design, source), source)


def _from_formula(formula: str, data: Any, intercept: bool, named: list[str]) -> tuple[Design, Source]:
    left, columns, has_dot = mentions(formula)
    source = open_table(data, [*columns, *named])
    if source is None:
        raise LeastwiseError(
            f"A formula needs named columns, and the data is a {type(data).__name__}. "
            "Give a file, a data frame or a dict of columns; or call it with X and y."
        )
    source.require([*columns, *named])
    taken = {*left, *named}
    dot = tuple(name for name in source.names if name not in taken) if has_dot else ()
    counters = row_counters(source, [name for name in dot if name not in columns])
    if counters and len(counters) < len(dot):
        dot = tuple(name for name in dot if name not in counters)
        shown = listing(map(quoted, counters))
        source = Noted(source, f"'.' leaves out {shown}, which counts the rows. To fit it, name it in the formula.")
    if has_dot and not dot:
        raise LeastwiseError(
            "'.' stands for the other columns, and there are none. In a file, one without a heading can be named "
            "by its place: column1."
        )
    design = Design(formula if intercept else formula + " - 1", "formula", dot)
    source.require(design.model.columns)
    return design, source


def _from_xy(X: Any, y: Any, intercept: bool, named: list[str]) -> tuple[Design, Source]:
    tail = "" if intercept else " - 1"
    source = None if isinstance(X, list | tuple) and not are_records(X) else _as_table(X, named)
    if source is None:
        source, width = _from_matrix(X, None)
        design = Design("y ~ x" + tail, "array", width=width)
    else:
        title = getattr(y, "name", None)
        response = _unused(title if isinstance(title, str) and title else "y", source.names)
        source.require(source.names)
        design = Design(f"{show(Name(response))} ~ .{tail}", "frame", tuple(n for n in source.names if n not in named))
    source.require(named)
    return design, extended(source, {design.model.response_columns[0]: y})


def _as_table(X: Any, wanted: Sequence[str]) -> Source | None:
    if (type(X) is np.ndarray and not X.dtype.names) or (isinstance(X, Source) and X.matrix_width is not None):
        return None
    if library(X) in ("pandas", "polars") and hasattr(X, "to_frame"):
        X = X.to_frame("x" if X.name in (None, "") else X.name)
    return open_table(X, wanted)


def _from_matrix(X: Any, trained: int | None) -> tuple[Source, int]:
    """`trained` is the number of columns that X must have."""
    if isinstance(X, Source):
        assert X.matrix_width is not None
        check_width(X.matrix_width or 1, trained)
        return X, X.matrix_width
    array, width = _matrix(X, trained)
    return MemorySource(("x",), array.shape[0], lambda _: array), width


def _matrix(X: Any, trained: int | None) -> tuple[Any, int]:
    """X in two dimensions, and its width as a design counts it: 0 if it came with one."""
    array = as_array([X] if trained and np.isscalar(X) else X, "X")
    if library(array) == "pyarrow":
        array = array.to_numpy(zero_copy_only=False)
    if is_flat := array.ndim == 1:
        array = array[None, :] if trained and trained > 1 else array[:, None]
    if array.ndim != 2 or not array.shape[1]:
        raise LeastwiseError(
            f"X has shape {array.shape}. Give it one row for each case and one column for each predictor."
        )
    check_width(array.shape[1], trained)
    return array, 0 if is_flat else array.shape[1]


def check_width(width: int, trained: int | None) -> None:
    if trained and width != trained:
        raise LeastwiseError(
            f"X has {counted(width, 'column')}, and the model was fitted on {trained}. Give the same columns, in order."
        )


def _unused(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def for_using(design: Design, data: Any, y: Any, response: bool, given: Mapping[str, Any]) -> Rows:
    """New rows under a frozen design, whose weights and groups say what else is to be read."""
    extras = dict(given)
    if y is not None:
        if design.form == "formula" and not isinstance(design.model.response.inner, Name):
            raise LeastwiseError(
                f"The response is {quoted(design.model.response.name)}, so give it inside the data, not as y."
            )
        extras[design.model.response_columns[0]] = y
    wanted = [name for name in design.needs(response) if name not in extras]
    source = _predictors(design, data, wanted)
    if response and y is None and design.form != "formula" and design.model.response_columns[0] not in source.names:
        raise LeastwiseError("This needs the response too. Call it with X and y.")
    source.require(wanted)
    return Rows(design, extended(source, extras) if extras else source, response)


def column_names(design: Design) -> list[str]:
    """The predictors as a table would hold them."""
    if design.form == "array":
        return ["x" + suffix for suffix in design.suffixes(design.model.variables[0])]
    return list(design.model.columns)


def _predictors(design: Design, data: Any, wanted: list[str]) -> Source:
    columns = column_names(design)
    is_series = library(data) in ("pandas", "polars") and hasattr(data, "to_frame")
    if is_series and len(columns) > 1 and library(data) == "pandas" and data.index.dtype.kind == "O":
        data, is_series = data.to_dict(), False  # one row of a frame
    source = None if is_series and data.name not in columns else _as_table(data, [*columns, *wanted])
    if design.form == "array":
        return _from_matrix(data, len(columns))[0] if source is None else _Stacked(source, columns)
    if source is not None:
        return source
    if design.form == "formula" and len(columns) > 1:
        raise LeastwiseError(
            f"The model reads its columns by name: {listing(map(quoted, columns))}. Give a data frame, "
            "a dict or a file."
        )
    array, _ = _matrix(data, len(columns))
    array = array.toarray() if hasattr(array, "toarray") else array
    return MemorySource(tuple(columns), len(array), dict(zip(columns, array.T, strict=True)).__getitem__)


class _Stacked(Source):
    """A table as the matrix x of a model fitted on arrays: by the names x1, x2, ..., or else in order."""

    def __init__(self, source: Source, columns: list[str]) -> None:
        if not set(columns) <= set(source.names):
            check_width(len(source.names), len(columns))
            columns = list(source.names)
        self.source, self.columns, self.names = source, columns, ("x", *(n for n in source.names if n != "x"))
        self.length, self.index = source.length, source.index

    def batches(self, needs: Needs) -> Iterator[Batch]:
        inner = {name: need for name, need in needs.items() if name != "x"} | dict.fromkeys(self.columns, needs["x"])
        return (replace(batch, read=partial(self._read, batch, batch.read)) for batch in self.source.batches(inner))

    def _read(self, batch: Batch, read: Callable[[], dict[str, Column]]) -> dict[str, Column]:
        columns, stacked = read(), set(self.columns)
        parts = [Scope(batch, columns, {}).numeric(name) for name in self.columns]
        hi = np.hstack([as_panel(part).hi for part in parts], dtype=np.float64)
        lo = np.column_stack([part.exact().lo for part in parts])
        others = {name: column for name, column in columns.items() if name not in stacked}
        return others | {"x": Numbers(hi, lo, is_date=parts[0].is_date)}
