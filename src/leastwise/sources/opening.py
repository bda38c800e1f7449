"""Recognise what the user passed as data on this machine."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from leastwise.sources.base import Source
from leastwise.sources.files import Files, FileSource, read
from leastwise.sources.memory import from_frame
from leastwise.sources.queries import open_query
from leastwise.sources.streams import open_c_stream


def as_files(data: Any) -> Files | None:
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
