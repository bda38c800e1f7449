"""Stream predictions to CSV, beside the columns of the files that they are for."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.atomic import FilePath, replacing
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.inference import prediction
from leastwise.passes.dataset import Piece
from leastwise.results.fit import Fit
from leastwise.results.parts import parts_of
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files


def write_file(fit: Fit, data: Any, path: FilePath, interval: str | None, level: float, weights: Any) -> None:
    files = as_files(data)
    if files is None:
        raise LeastwiseError(f"This streams files, and was given a {type(data).__name__}. Give a path, or use predict.")
    files.refuse_as_output(path)
    if Path(path).suffix.lower() in (".parquet", ".xlsx", ".gz", ".tsv", ".json"):
        raise LeastwiseError(
            f"Predictions are written as CSV, so {printable(str(path))} would mislead. End its name in .csv."
        )
    with replacing(path) as stream:
        write(fit, files, stream, interval, level, weights)


def write(fit: Fit, files: Files, stream: BinaryIO, interval: str | None, level: float, weights: Any) -> None:
    rows, outputs, compute = fit.predictor(replace(files, every_column=True), interval, level, weights)
    terminal = stream.isatty()

    def of_piece(piece: Piece) -> tuple[list[str], bytes, tuple[Floats, prediction.Trouble]]:
        answer = prediction.answer(parts_of(fit).estimate, compute, True, piece)
        assert piece.batch.cells
        table = piece.batch.cells().slice(piece.offset, piece.block.length)
        numbers = [pa.array(column, mask=np.isnan(column)) for column in answer[0].T]
        return table.column_names, _lines([*table.columns, *numbers], terminal), answer

    def written() -> Iterator[tuple[Floats, prediction.Trouble]]:
        header = None
        for names, text, answer in rows.map(of_piece):
            if header is None:
                header = names
                added = [
                    name + "_" * next(k for k in range(len(names) + 1) if name + "_" * k not in names)
                    for name in outputs
                ]
                stream.write(_lines([pa.array([name]) for name in (*names, *added)], terminal))
            elif [name.casefold() for name in names] != [name.casefold() for name in header]:
                raise LeastwiseError(
                    f"The files differ in their columns or their order ({quoted(', '.join(names))}). "
                    "Predict each by itself."
                )
            stream.write(text)
            yield answer
        if header is None:
            raise LeastwiseError("The data has no rows. Give at least one.")

    deque(prediction.reported(rows.layout, written()), maxlen=0)


def _lines(columns: list[Any], terminal: bool) -> bytes:
    lines = pc.binary_join_element_wise(*(_cells(column, terminal) for column in columns), ",", null_handling="replace")
    return ("\n".join(lines.to_pylist()) + "\n").encode()


def _cells(column: Any, terminal: bool) -> Any:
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
