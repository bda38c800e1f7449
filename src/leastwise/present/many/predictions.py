"""Stream the predictions of many fits to CSV, beside the columns of the files that they are for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

from leastwise.atomic import FilePath, replacing
from leastwise.passes.many.chunks import chunks_of
from leastwise.present.predictions import Lines, Request, checked_files, write_lines
from leastwise.results.many.members import FitsParts
from leastwise.results.many.predicting import Complaints, Interval, Prediction
from leastwise.sources.files import Files


def write_file(parts: FitsParts, data: Any, path: FilePath, request: Request) -> None:
    files = checked_files(data, path)
    with replacing(path) as stream:
        write(parts, files, stream, request)


def write(parts: FitsParts, files: Files, stream: BinaryIO, request: Request) -> None:
    interval = Interval(request.interval, request.level, request.weights) if request.interval is not None else None
    prediction = Prediction.of(parts, replace(files, every_column=True), interval=interval, manner=request.manner)
    rows = prediction.rows
    complaints = Complaints.none()

    def by_batch() -> Iterator[Lines]:
        for batch in rows.source.batches(rows.needs):
            assert batch.cells
            (chunk,) = chunks_of(iter([batch]), rows.needs)
            yield Lines.of(batch.cells(), prediction.of_chunk(chunk, complaints), terminal=stream.isatty())

    write_lines(stream, by_batch(), prediction.outputs)
    complaints.warn("NaN")
