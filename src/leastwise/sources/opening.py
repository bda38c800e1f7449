"""The choice of a source for what the user passed as data, and the detection of columns that count its rows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError
from leastwise.sources.base import Source, SourceView, with_pass_check
from leastwise.sources.columns import Batch, Needs, Numbers
from leastwise.sources.files import Files, FileSource, read
from leastwise.sources.memory import from_frame, library
from leastwise.sources.streams import OnePassSource, open_c_stream, open_query

_ROW_NAMES = re.compile(r"row[ ._]*names?|unnamed: \d+(\.\d+)?|\.\.\.1", re.IGNORECASE)  # as R and pandas write them
_COUNTER_NAME = re.compile(
    r"id|no\.?|nr\.?|#|index|idx|obs|(row|record|serial|s|sl|sr)[ ._]*(names?|id|no\.?|num|number)|row|"
    + _ROW_NAMES.pattern,
    re.IGNORECASE,
)
_MOST_SKIPS = 0.1  # of a counter's steps, that may pass over a number
_FEWEST_ROWS = 3
_ROWS_AHEAD = 100_000


def as_files(data: Any) -> Files | None:
    """The data as `Files`, if it is that or one or more paths; otherwise None."""
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return read(paths)
    return data if isinstance(data, Files) else None


def are_records(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(row, Mapping) for row in data)


def open_table(data: Any, wanted: Sequence[str]) -> Source | None:
    """A source of named columns, or None if `data` is a bare array or list."""
    if isinstance(data, Source):
        return data
    if files := as_files(data):
        return FileSource(files, wanted)
    if are_records(data):  # a key that a record lacks is a missing value
        names = dict.fromkeys(name for record in data for name in record)
        data = {name: [record.get(name) for record in data] for name in names}
    source = open_query(data, wanted) or from_frame(data)
    if source is None and hasattr(data, "__arrow_c_stream__"):
        return open_c_stream(data)
    return source


def wrap_if_remote(data: Any) -> Any:
    """A source if `data` is a Dask or Spark collection; otherwise `data` itself."""
    package = "" if type(data) is np.ndarray else library(data)
    if package == "dask":
        from leastwise.sources.engines.dask import dask_source

        return with_pass_check(dask_source(data))
    if package == "pyspark":
        from leastwise.sources.engines.spark import SparkSource

        return with_pass_check(SparkSource(data))
    return data


def row_counters(source: Source, names: Sequence[str]) -> list[str]:
    """The columns among `names` that merely number the rows, by their names and their values.

    The check is a pass of its own. So it is not made on a cluster, and a stream is tested on its first rows.
    """
    candidates = list(filter(_COUNTER_NAME.fullmatch, names))
    if candidates and isinstance(source, OnePassSource):
        source = source.first_rows(_ROWS_AHEAD)
    if source.remote or source.once:
        return []
    return [name for name in candidates if _counts_rows(source, name)]


def _counts_rows(source: Source, name: str) -> bool:
    """Whether a column's whole numbers rise by one, but for a few rows that were removed. Row names need only rise."""
    values = np.empty(0)
    lines = np.empty(0)
    rows = 0
    skips = 0
    try:
        for batch in source.batches({name: "number"}):
            column = batch.read()[name]
            if not isinstance(column, Numbers) or column.is_date or column.is_duration:
                return False
            is_present = np.isfinite(column.hi)
            batch_lines = np.arange(batch.length) + batch.start if batch.lines is None else batch.lines
            values = np.append(values[-1:], column.hi[is_present])
            lines = np.append(lines[-1:], batch_lines[is_present])
            steps = np.diff(values)
            if not (np.all(values % 1 == 0) and np.all(steps >= 1)):
                return False
            rows += batch.length
            skips += int(np.count_nonzero(steps > np.maximum(np.diff(lines), 1)) + np.count_nonzero(~is_present))
    except LeastwiseError:  # not numbers; any other fault comes up again in the fit
        return False
    return rows >= _FEWEST_ROWS and skips <= (rows - 1 if _ROW_NAMES.fullmatch(name) else _MOST_SKIPS * rows)


class NotedSource(SourceView):
    """A source whose first batch carries one more note."""

    def __init__(self, source: Source, note: str) -> None:
        super().__init__(source)
        self.note = note

    def batches(self, needs: Needs) -> Iterator[Batch]:
        for k, batch in enumerate(self.source.batches(needs)):
            yield batch if k else replace(batch, notes=(*batch.notes, self.note))
