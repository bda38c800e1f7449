"""Stream predictions to CSV, beside the columns of the files that they are for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.atomic import FilePath, replacing
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.inference import prediction, predictor
from leastwise.inference.parts import FitParts
from leastwise.inference.trouble import Trouble
from leastwise.passes.dataset import Piece
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files


@dataclass(frozen=True)
class Request:
    """The kind of `interval`, if one is wanted, with its `level` and the new rows' `weights`."""

    interval: str | None
    level: float
    weights: Any


@dataclass(frozen=True)
class _Lines:
    """A piece as CSV, and the names of its file's columns."""

    names: list[str]
    text: bytes
    trouble: Trouble


def write_file(parts: FitParts, data: Any, path: FilePath, request: Request) -> None:
    files = as_files(data)
    if files is None:
        raise LeastwiseError(f"This streams files, and was given a {type(data).__name__}. Give a path, or use predict.")
    files.refuse_as_output(path)
    if Path(path).suffix.lower() in (".parquet", ".xlsx", ".gz", ".tsv", ".json"):
        raise LeastwiseError(
            f"Predictions are written as CSV, so {printable(str(path))} would mislead. End its name in .csv."
        )
    with replacing(path) as stream:
        write(parts, files, stream, request)


def write(parts: FitParts, files: Files, stream: BinaryIO, request: Request) -> None:
    files = replace(files, every_column=True)
    if request.interval is None:
        job = predictor.of_means(parts, files)
    else:
        job = predictor.of_intervals(parts, files, request.interval, request.level, request.weights)
    terminal = stream.isatty()

    def of_piece(piece: Piece) -> _Lines:
        answer = prediction.answer(parts.estimate, job.compute, piece, watch_range=True)
        assert piece.batch.cells
        table = piece.batch.cells().slice(piece.offset, piece.block.length)
        numbers = [pa.array(column, mask=np.isnan(column)) for column in answer.values.T]
        return _Lines(table.column_names, _as_csv([*table.columns, *numbers], terminal=terminal), answer.trouble)

    def written() -> Iterator[Trouble]:
        header = None
        for lines in job.rows.map(of_piece):
            if header is None:
                header = lines.names
                names = [*header, *(_unused(name, header) for name in job.outputs)]
                stream.write(_as_csv([pa.array([name]) for name in names], terminal=terminal))
            _require_same_columns(header, lines.names)
            stream.write(lines.text)
            yield lines.trouble
        if header is None:
            raise LeastwiseError("The data has no rows. Give at least one.")

    prediction.warn(job.rows.layout, written())


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _require_same_columns(header: list[str], names: list[str]) -> None:
    if [name.casefold() for name in names] != [name.casefold() for name in header]:
        raise LeastwiseError(
            f"The files differ in their columns or their order ({quoted(', '.join(names))}). Predict each by itself."
        )


def _as_csv(columns: list[Any], *, terminal: bool) -> bytes:
    cells = [_cells(column, terminal=terminal) for column in columns]
    lines = pc.binary_join_element_wise(*cells, ",", null_handling="replace")
    return ("\n".join(lines.to_pylist()) + "\n").encode()


def _cells(column: Any, *, terminal: bool) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column.cast(pa.string())
    try:
        cells = column.cast(pa.string())
    except pa.ArrowException:  # lists and the like
        cells = pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if not pc.any(pc.match_substring_regex(cells, r"[^0-9.eE+-]|^[-+][^0-9.]|[0-9.+-][-+]")).as_py():
        return cells
    is_number = pc.match_substring_regex(cells, r"^ *[-+][0-9.,]*[0-9]([eE][-+]?[0-9]+)? *$")
    cells = pc.if_else(
        is_number, cells, pc.replace_substring_regex(cells, r"^([\s\p{Z}]*[-+=@＝＋－＠]|[\t\r])", r"'\1")
    )
    if terminal:
        cells = pc.replace_substring_regex(cells, r"\p{Cc}", "?")
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(cells, '[",;\t\r\n]'), in_quotes, cells)
