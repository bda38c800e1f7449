"""Stream the predictions of many fits to CSV, beside the columns of the files that they are for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

from leastwise.many.members import FitsParts
from leastwise.many.passes.chunks import chunks_of
from leastwise.many.prediction import Complaints, Prediction
from leastwise.model.prediction_files import Lines, write_lines
from leastwise.model.predictor import Request
from leastwise.sources.files import Files


def write(parts: FitsParts, request: Request, files: Files, stream: BinaryIO) -> None:
    prediction = Prediction.of(parts, replace(files, every_column=True), request, by=None)
    rows = prediction.rows
    complaints = Complaints()

    def by_batch() -> Iterator[Lines]:
        for batch in rows.source.batches(rows.needs):
            assert batch.cells
            (chunk,) = chunks_of(iter([batch]), rows.needs)
            yield Lines.of(batch.cells(), prediction.of_chunk(chunk, complaints), terminal=stream.isatty())

    write_lines(stream, by_batch(), prediction.outputs)
    complaints.warn("NaN")
