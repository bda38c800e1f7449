"""Recognise what the user passed as data on this machine."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from leastwise.data.sources.base import Source
from leastwise.data.sources.files import Files, FileSource, read
from leastwise.data.sources.memory import from_frame, library
from leastwise.data.sources.streams import LazyFrameSource, ReaderSource


def as_files(data: Any) -> Files | None:
    paths = [data] if isinstance(data, str | os.PathLike) else data
    if isinstance(paths, list | tuple) and paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return read(paths)
    return data if isinstance(data, Files) else None


def open_table(data: Any, wanted: Sequence[str]) -> Source | None:
    """A source of named columns, or None if `data` is a bare array or list."""
    if isinstance(data, Source):
        return data
    if files := as_files(data):
        return FileSource(files, wanted)
    if library(data) == "polars" and hasattr(data, "collect"):
        return LazyFrameSource(data)
    if hasattr(data, "read_next_batch"):
        return ReaderSource(data)
    return from_frame(data)
