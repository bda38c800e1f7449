"""Arrow columns as CSV that is safe to open in a spreadsheet or to print in a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from leastwise.atomic import FilePath, replacing
from leastwise.errors import LeastwiseError, printable
from leastwise.render.table import Table


def require_csv_name(path: FilePath) -> None:
    """Raise if the path's suffix is that of another known format."""
    if Path(path).suffix.lower() in (".parquet", ".xlsx", ".gz", ".tsv", ".json"):
        raise LeastwiseError(f"This is written as CSV, so {printable(str(path))} would mislead. End its name in .csv.")


def write_table(table: Table, path: FilePath) -> None:
    """Write a table to `path` as CSV. NaN is an empty cell."""
    require_csv_name(path)
    with replacing(path) as stream:
        stream.write(table_as_csv(table, terminal=stream.isatty()))


def table_as_csv(table: Table, *, terminal: bool) -> bytes:
    """A table's header and rows as CSV."""
    if not table.columns:
        return b""
    rows = as_csv([_arrow(table[name]) for name in table], terminal=terminal)
    return csv_header(table, terminal=terminal) + rows


def text_as_csv(rows: Sequence[Sequence[str]]) -> bytes:
    """Rows of text, all of one length, as CSV."""
    return as_csv([pa.array(list(map(printable, column))) for column in zip(*rows, strict=True)], terminal=False)


def _arrow(values: Any) -> Any:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # a column of several types
        is_missing = [value is None or (isinstance(value, float) and math.isnan(value)) for value in values]
        return pa.array(list(map(str, values)), pa.string(), mask=pa.array(is_missing))


def csv_header(names: Iterable[str], *, terminal: bool) -> bytes:
    return as_csv([pa.array([name]) for name in names], terminal=terminal)


def as_csv(columns: list[Any], *, terminal: bool) -> bytes:
    """The rows of Arrow columns as lines of CSV. For a `terminal`, control characters become question marks."""
    cells = [_cells(column, terminal=terminal) for column in columns]
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    # Readers skip a blank line, so a lone empty cell is quoted.
    return "".join([(line or '""') + "\n" for line in lines.to_pylist()]).encode()


def _cells(column: Any, *, terminal: bool) -> Any:
    """A column as CSV cells. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    try:
        cells = column.cast(pa.string())
    except pa.ArrowException:  # lists and the like
        cells = pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if not pc.any(pc.match_substring_regex(cells, r"[^0-9.eE+-]|^[-+][^0-9.]|[0-9.+-][-+]")).as_py():
        return cells
    is_number = pc.match_substring_regex(cells, r"^ *[-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)?\** *$")
    cells = pc.if_else(
        is_number, cells, pc.replace_substring_regex(cells, r"^([\s\p{Z}]*[-+=@＝＋－＠]|[\t\r])", r"'\1")
    )
    if terminal:
        cells = pc.replace_substring_regex(cells, r"\p{Cc}", "?")
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[",;\t\r\n]'), in_quotes, cells)
