"""One delimited text file as batches: decode, find the header, then split and convert on threads."""

from __future__ import annotations

import gzip
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, Any

import chardet
import numpy as np
import pyarrow as pa

from leastwise.core.jit import Ints
from leastwise.data.columns import Batch, Needs
from leastwise.data.sources.files import File, Files
from leastwise.data.sources.text.cells import ColumnReader
from leastwise.data.sources.text.chunks import Chunk, chunks, split
from leastwise.data.sources.text.decimals import DecimalMarks
from leastwise.data.sources.text.header import Header, find_header, no_table
from leastwise.data.sources.text.totals import Labelled, Sums, labelled_foot
from leastwise.errors import printable
from leastwise.threads import ordered_map

Opener = Callable[[], AbstractContextManager[tuple[IO[bytes], Callable[[], float]]]]  # bytes, fraction read
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_HEAD_BYTES = 2**16


def _encoding(data: bytes) -> str:
    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"] or "utf-8"


def open_text(file: File, spec: Files, wanted: Sequence[str], gzipped: bool) -> TextReader:
    @contextmanager
    def opener(encoding: str = "ascii") -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
        size = max(file.path.stat().st_size, 1)
        with file.path.open("rb") as raw:
            stream: Any = gzip.GzipFile(fileobj=raw) if gzipped else raw
            if encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
            try:
                yield stream, lambda: raw.tell() / size
            except zlib.error as error:
                raise OSError(error) from None

    with opener() as (stream, _):
        encoding = spec.encoding or _encoding(stream.read(_HEAD_BYTES))
    with opener(encoding) as (stream, _):
        head = stream.read(_HEAD_BYTES)
        while head.count(b"\n") + head.count(b"\r") < 8 and len(head) < 2**26 and (more := stream.read(len(head))):
            head += more
        header = find_header(head.decode(errors="replace"), wanted, spec.separator, whole=not stream.read(1))
    if header is None:
        raise no_table(printable(file.name))
    return TextReader(file.name, partial(opener, encoding), header, spec, all_ascii=encoding == "ascii")


class TextReader:
    """`all_ascii` means that the first rows could not tell the encoding."""

    def __init__(self, name: str, opener: Opener, header: Header, spec: Files, all_ascii: bool = False) -> None:
        self.name, self.opener, self.header, self.spec, self.all_ascii = name, opener, header, spec, all_ascii
        self.names = tuple(name for name in header.names if name)
        self.places = {name: k for k, name in enumerate(header.names)}
        self.readers: dict[str, ColumnReader] = {}

    def batches(self, needs: Needs, marks_seen: dict[str, set[str]]) -> Iterator[tuple[Batch, float]]:
        samples = {name: self._sample(self.places[name]) for name in needs}
        marks = DecimalMarks(samples, self.header.separator == ",", marks_seen)
        for name in needs.keys() - self.readers.keys():
            survey = partial(self._survey, self.places[name])
            self.readers[name] = ColumnReader(name, samples[name], survey, marks, self.spec)
        sums, held, foot, first = Sums(), None, Labelled(), True
        with self.opener() as (stream, done):
            pieces = chunks(stream, self.header.lines, printable(self.name), len(needs))
            for batch, labelled in ordered_map(partial(self._batch, needs), pieces):
                if held and batch.length:  # the last rows wait, since they may be totals
                    yield held, done()
                    held, first = None, False
                held, foot = held or batch, labelled
                sums.include(batch.read())
        assert held
        yield replace(self._without(held, sums.total_rows(held, foot)), whole=first), 1.0

    def _batch(self, needs: Needs, chunk: Chunk) -> tuple[Batch, Labelled]:
        chunk, labelled = self._prepared(chunk)
        wanted = [self.places[name] for name in needs] or [0]
        plain = [self.places[name] for name, need in needs.items() if self.readers[name].is_plain(need)]
        cells, lines = split(chunk, self.header, wanted, printable(self.name), plain=plain)
        batch = Batch(dict, len(lines), name=self.name, lines=lines)
        columns = {
            name: self.readers[name].read(column, need, batch.place)
            for (name, need), column in zip(needs.items(), cells, strict=False)
        }
        return replace(batch, read=columns.copy, cells=partial(self._every_cell, chunk, lines)), labelled

    def _prepared(self, chunk: Chunk) -> tuple[Chunk, Labelled]:
        if not chunk.data.isascii():
            encoding = _encoding(chunk.data) if self.all_ascii else "utf-8"
            chunk = replace(chunk, data=chunk.data.decode(encoding).encode())
        return labelled_foot(chunk, self.header.separator) if chunk.is_last else (chunk, {})

    def _without(self, batch: Batch, totals: list[int]) -> Batch:
        if not (totals and batch.lines is not None and (cells := batch.cells)):
            return batch
        keep = np.delete(np.arange(batch.length), totals)
        columns = {name: column[keep] for name, column in batch.read().items()}
        notes = tuple(f"Left out {batch.place(row)}, which sums up the rows above it." for row in sorted(totals))
        lines = batch.lines[keep]
        return Batch(
            columns.copy, len(keep), name=self.name, lines=lines, notes=notes, cells=lambda: cells().take(keep)
        )

    def _every_cell(self, chunk: Chunk, lines: Ints) -> Any:
        names = [name or f"column{k + 1}" for k, name in enumerate(self.header.names)]
        cells, found = split(chunk, self.header, range(len(names)), printable(self.name), missing=("",))
        table = pa.Table.from_arrays(cells, names)
        return table if len(found) == len(lines) else table.take(found.searchsorted(lines))

    def _survey(self, k: int) -> Iterator[Any]:
        with self.opener() as (stream, _):
            for chunk in chunks(stream, self.header.lines, printable(self.name)):
                yield split(self._prepared(chunk)[0], self.header, [k], printable(self.name))[0][0]

    def _sample(self, k: int) -> list[str]:
        return [row[k] for row in self.header.sample if k < len(row)]


@contextmanager
def in_memory(data: bytes) -> Iterator[tuple[IO[bytes], Callable[[], float]]]:
    stream = io.BytesIO(data)
    yield stream, lambda: stream.tell() / len(data)
