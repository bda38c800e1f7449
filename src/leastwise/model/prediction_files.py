"""Stream predictions to CSV, beside the columns of the files that they are for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from leastwise.adding import added
from leastwise.atomic import FilePath, replacing
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.model import prediction, predictor
from leastwise.model.parts import FitParts
from leastwise.model.prediction import Trouble
from leastwise.passes.dataset import Piece
from leastwise.render.csv_text import as_csv, csv_header, require_csv_name
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files


@dataclass(frozen=True)
class Lines:
    """Some rows as CSV, and the names of their file's columns."""

    names: list[str]
    text: bytes

    @staticmethod
    def of(table: Any, values: Floats, *, terminal: bool) -> Lines:
        """An Arrow table's rows, each followed by its `values`."""
        numbers = [pa.array(column, mask=np.isnan(column)) for column in values.T]
        return Lines(table.column_names, as_csv([*table.columns, *numbers], terminal=terminal))


def write_file(write: Callable[[Files, BinaryIO], None], data: Any, path: FilePath) -> None:
    files = as_files(data)
    if files is None:
        raise LeastwiseError(f"This streams files, and was given a {type(data).__name__}. Give a path, or use predict.")
    files.refuse_as_output(path)
    require_csv_name(path)
    with replacing(path) as stream:
        write(files, stream)


def write(parts: FitParts, request: predictor.Request, files: Files, stream: BinaryIO) -> None:
    job = predictor.of_request(parts, replace(files, every_column=True), request)
    terminal = stream.isatty()
    trouble = None

    def of_piece(piece: Piece) -> tuple[Lines, Trouble]:
        answer = job.of_piece(piece)
        assert piece.batch.cells
        table = piece.batch.cells().slice(piece.offset, piece.block.length)
        return Lines.of(table, answer.values, terminal=terminal), answer.trouble

    def by_piece() -> Iterator[Lines]:
        nonlocal trouble
        for lines, own in job.rows.map(of_piece):
            trouble = added((trouble, own))
            yield lines

    write_lines(stream, by_piece(), job.outputs)
    prediction.warn(job.rows.layout, [trouble] if trouble else [])


def write_lines(stream: BinaryIO, every: Iterator[Lines], outputs: Sequence[str]) -> None:
    """After a header that ends in the names of the `outputs`."""
    header = None
    for lines in every:
        if header is None:
            header = lines.names
            names = [*header, *(_unused(name, header) for name in outputs)]
            stream.write(csv_header(names, terminal=stream.isatty()))
        _require_same_columns(header, lines.names)
        stream.write(lines.text)
    if header is None:
        raise LeastwiseError("The data has no rows. Give at least one.")


def _unused(name: str, taken: list[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _require_same_columns(header: list[str], names: list[str]) -> None:
    if [name.casefold() for name in names] != [name.casefold() for name in header]:
        raise LeastwiseError(
            f"The files differ in their columns or their order ({quoted(', '.join(names))}). Predict each by itself."
        )
