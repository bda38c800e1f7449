"""Read one delimited text file as batches: decode it, find the header, then split, filter and convert each chunk."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError, counted, in_syntax, printable, quoted
from leastwise.sources.columns import Batch, Needs
from leastwise.sources.formats import FileReader, Opener, Seen, Task
from leastwise.sources.options import Ambiguity, Options, line_ranges
from leastwise.sources.text.cells import ColumnReader
from leastwise.sources.text.chunks import Cells, Chunk, Types, chunks, rows_where, split
from leastwise.sources.text.header import MAX_ROW_BYTES, Header, find_header, no_table
from leastwise.sources.text.line_rule import LineRule, Verdict
from leastwise.sources.text.non_data_lines import LineClassifier
from leastwise.sources.text.numbers import DecimalMarks
from leastwise.sources.text.spellings import MISSING
from leastwise.sources.text.survey import ColumnSurvey, TextColumn

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_HEAD_BYTES = 2**16
_HEAD_LINES = 8  # at least, below those that the options pass over
_CONTROLS = re.compile("[\x01-\x08\x0e-\x19\x1c-\x1f]|\0(?=[^\0])")
_RAGGED_ADVISED = 10_000  # lines in one piece of advice
_MOST_CONTROLS = 0.01  # their share in any text


def _encoding(data: bytes) -> str | None:
    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]


def open_text(name: str, opener: Opener, options: Options, wanted: Sequence[str]) -> TextReader:
    """Detect the file's encoding, separator and header, and return its reader. Raise if it is binary or empty."""
    with opener.open() as (stream, _):
        start = stream.read(_HEAD_BYTES)
    if len(start) == _HEAD_BYTES and b"\0" not in start:
        start = start.rstrip(bytes(range(128, 256)))  # the last character may be cut short
    encoding = options.encoding or _encoding(start) or "utf-8"
    opener = replace(opener, encoding=encoding)
    text = start.decode(encoding, errors="replace")
    length = len(text) - text.count("\0")
    if text.startswith("%PDF") or len(_CONTROLS.findall(text)) > max(_MOST_CONTROLS * length, 2):
        raise LeastwiseError(
            f"{printable(name)} is a binary file of a kind that leastwise does not read. Save the table as CSV, "
            "Parquet, Feather or xlsx."
        )
    skipped = options.skipped(name)
    lines = _HEAD_LINES + max([options.header or 0, *(len(run) for run in skipped if run.start == 1)])
    with opener.open() as (stream, _):
        head = stream.read(_HEAD_BYTES)
        while max(head.count(b"\n"), head.count(b"\r")) < lines and len(head) < MAX_ROW_BYTES:
            if not (more := stream.read(len(head))):
                break
            head += more
        header = find_header(head.decode(errors="replace"), wanted, options, skipped, whole=not stream.read(1))
    if header is None:
        raise no_table(printable(name))
    return TextReader(name=name, opener=opener, header=header, options=options, skipped=skipped)


class TextReader(FileReader):
    """The reader of one delimited text file, or of a sheet that was written out as one.

    `stored` names the columns in which a workbook holds fractions, whose decimal mark is thus known.
    """

    has_lines = True

    def __init__(
        self,
        *,
        name: str,
        opener: Opener,
        header: Header,
        options: Options,
        skipped: list[range],
        stored: Set[str] = set(),
    ) -> None:
        self.name = name
        self.opener = opener
        self.header = header
        self.options = options
        self.skipped = skipped
        self.stored = stored
        self.names = tuple(name for name in header.names if name)
        self.positions = {name: k for k, name in enumerate(header.names)}
        self.nulls = ("",) if options.as_is else MISSING
        self.classifier = LineClassifier(header, options)
        self.rule = LineRule(self.classifier, self._scan, printable(name))
        self.readers: dict[str, ColumnReader] = {}

    def non_data_lines(self) -> set[int]:
        """The numbers of the lines that `LineRule` leaves out."""
        return self.rule.verdict().left_out

    def tasks(self, needs: Needs, seen: Seen) -> Iterator[Task]:
        if not needs.keys() <= self.readers.keys():
            self.readers = self._column_readers(needs, seen)
        readers = {name: self.readers[name] for name in needs}
        with self.opener.open() as (stream, done):
            for chunk in self._chunks(stream, len(needs)):
                yield partial(self._batch, readers, needs, chunk), done()

    def _column_readers(self, needs: Needs, seen: Seen) -> dict[str, ColumnReader]:
        rows = [row for row in self.classifier.ordinary_sample if self.header.fits(row.cells)]
        samples = {}
        for name in needs:
            k = self.positions[name]
            samples[name] = {row.line: row.cells[k] for row in rows if row.cells[k] not in self.classifier.marks[k]}
        survey = ColumnSurvey(samples, self._scan_data)
        marks = DecimalMarks(survey, self.stored, seen, comma_separated=self.header.separator == ",")
        columns = (TextColumn(name=name, survey=survey, options=self.options, seen=seen) for name in needs)
        return {column.name: ColumnReader(column, marks) for column in columns}

    def _chunks(self, stream: Any, width: int) -> Iterator[Chunk]:
        return chunks(stream, self.header.lines, self.header.separator, printable(self.name), width)

    def _batch(self, readers: dict[str, ColumnReader], needs: Needs, chunk: Chunk) -> Batch:
        chunk = self._decoded(chunk)
        types = {self.positions[name]: readers[name].direct_type(need) for name, need in needs.items()}
        may_hold_na = [name for name in needs if readers[name].na_may_be_code]
        nulls = [null for null in self.nulls if null != "NA" or not may_hold_na]
        cells, verdict = self._data_rows(chunk, [self.positions[name] for name in needs], nulls, types)
        for name in may_hold_na:
            self._require_na_to_be_clear(name, chunk, cells)
        notes = [note for line, note in sorted(verdict.notes.items()) if 0 <= line - chunk.first_line < chunk.lines]
        is_first = chunk.first_line == self.header.lines + 1 and chunk.lines > 0
        if is_first and not self.header.row and self.options.header is None:
            notes.insert(0, f"{printable(self.name)} has no header, so its columns are column1, column2 and so on.")
        batch = Batch(dict, len(cells.lines), name=self.name, lines=cells.lines, notes=tuple(notes))
        columns = {name: readers[name].read(cells.columns[self.positions[name]], needs[name], batch) for name in needs}
        return replace(batch, read=columns.copy, cells=partial(self._every_cell, chunk, cells.lines))

    def _decoded(self, chunk: Chunk) -> Chunk:
        """The chunk in UTF-8. If the first rows were ASCII, its encoding has yet to be detected."""
        if chunk.data.isascii():
            return chunk
        encoding = _encoding(chunk.data) if self.opener.encoding == "ascii" else None
        return replace(chunk, data=chunk.data.decode(encoding or "utf-8").encode().removeprefix(b"\xef\xbb\xbf"))

    def _split(self, chunk: Chunk, columns: Sequence[int], nulls: Sequence[str], types: Types) -> Cells:
        """The chunk's cells, without the lines that the user skips, and null for the user's missing values."""
        cells = split(chunk, self.header, columns, printable(self.name), nulls, types)
        is_skipped = np.zeros(len(cells.lines), np.bool_)
        for run in self.skipped:
            is_skipped[cells.lines.searchsorted(run.start) : cells.lines.searchsorted(run.stop)] = True
        cells = cells.without(is_skipped)
        for k, column in cells.columns.items():
            if marks := self.classifier.marks[k]:
                is_mark = pc.is_in(pc.utf8_trim_whitespace(column), pa.array(marks))
                cells.columns[k] = pc.if_else(is_mark, None, column)
        return cells

    def _data_rows(
        self, chunk: Chunk, columns: Sequence[int], nulls: Sequence[str], types: Types
    ) -> tuple[Cells, Verdict]:
        """The rows that `LineRule` takes for data, and its verdict. Raise at an uncertain or ragged line."""
        cells = self._split(chunk, sorted({*columns, *self.classifier.label_columns}), nulls, types)
        verdict = Verdict() if self.options.as_is else self.rule.for_chunk(chunk, cells)
        if verdict.ambiguity:
            raise verdict.ambiguity
        cells = cells.without(np.isin(cells.lines, list(verdict.left_out)))
        for line, count in cells.ragged.items():
            raise self._ragged_error(line, count, verdict)
        return cells, verdict

    def _ragged_error(self, line: int, count: int, verdict: Verdict) -> Ambiguity:
        header = self.header
        width = len(header.names)
        problem = f"Line {line} of {printable(self.name)} has {counted(count, 'cell')} where the table has {width}."
        remedy = "Complete the row."
        if count > width:
            remedy = "A cell may hold the separator, as a decimal comma does: correct it or put it in quotes."
        if header.is_aligned:
            way = in_syntax(
                python=" If its columns have fixed widths, give pandas.read_fwf(path) as the data.", command=""
            )
            remedy = "Spaces separate its cells, so put quotes round a cell that holds one, and NA in an empty one."
            return Ambiguity(f"{problem} {remedy}{way}", offer_as_is=False)
        if header.row and not any(header.fits(row.cells) for row in header.sample):
            remedy += f" Or correct the header at line {header.row.line}, which none of the first rows fits."
            return Ambiguity(f"{problem} {remedy}", offer_as_is=False)
        ragged = (each for _, cells in self._scan([0]) for each in cells.ragged if each not in verdict.left_out)
        lines = list(islice(ragged, _RAGGED_ADVISED))
        condition = "If it is not data" if len(lines) == 1 else "If it and the other such lines are not data"
        return Ambiguity(f"{problem} {remedy}", {condition: {"skip": line_ranges(lines)}}, offer_as_is=False)

    def _require_na_to_be_clear(self, name: str, chunk: Chunk, cells: Cells) -> None:
        """Raise an `Ambiguity` where NA is written like the codes. R quotes a code, but not a missing value."""
        lines = cells.lines[rows_where(pc.match_substring_regex(cells.columns[self.positions[name]], "^ *NA *$"))]
        physical = chunk.data.splitlines() if len(lines) else []
        for line in lines.tolist():
            if b'"NA"' in physical[line - chunk.first_line] or not self.header.quotes_names:
                raise Ambiguity(
                    f"Column {quoted(name)} has 'NA' at line {line} of {printable(self.name)}, among codes such as "
                    f"{quoted(self.readers[name].column.values[0])}.",
                    {"If it means that the value is missing": {"missing": ["NA"]}},
                )

    def _all_chunks(self, width: int) -> Iterator[Chunk]:
        with self.opener.open() as (stream, _):
            yield from map(self._decoded, self._chunks(stream, width))

    def _scan(self, columns: Sequence[int]) -> Iterator[tuple[Chunk, Cells]]:
        """A pass for `LineRule`, which includes the lines that are not data."""
        for chunk in self._all_chunks(len(columns)):
            yield chunk, self._split(chunk, columns, self.nulls, types={})

    def _scan_data(self, names: Sequence[str]) -> Iterator[tuple[dict[str, Any], Ints]]:
        """A pass for a survey of columns, with the data alone."""
        for chunk in self._all_chunks(len(names)):
            cells, _ = self._data_rows(chunk, [self.positions[name] for name in names], self.nulls, types={})
            yield {name: cells.columns[self.positions[name]] for name in names}, cells.lines

    def _every_cell(self, chunk: Chunk, lines: Ints) -> Any:
        """All the columns of these lines, as an Arrow table of text."""
        names = [name or f"column{k + 1}" for k, name in enumerate(self.header.names)]
        cells = split(chunk, self.header, range(len(names)), printable(self.name), nulls=("",), types={})
        return pa.Table.from_arrays(list(cells.without(~np.isin(cells.lines, lines)).columns.values()), names)
