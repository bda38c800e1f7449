"""Cut a stream of text into chunks of whole rows, and split those into cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from leastwise.core.jit import Bools, Ints
from leastwise.errors import LeastwiseError
from leastwise.sources.columns import arrow_nulls, arrow_numpy
from leastwise.sources.text.header import MAX_ROW_BYTES, SPACES, WIDE_SPACES, Header, read_rows

Types = Mapping[int, Any]  # Arrow types, by column
CATEGORIES = pa.dictionary(pa.int32(), pa.string())
CHUNK_BYTES = 2**22
_LINE_END = re.compile(rb"\r\n|\n|\r")


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """The bytes of consecutive whole rows. Lines are numbered from 1 in the file, and `lines` counts them."""

    data: bytes
    first_line: int
    lines: int
    line_above: bytes  # the last of the chunk before
    is_last: bool


@dataclass(frozen=True)
class Cells:
    """Some columns of a chunk's rows, as Arrow arrays by their position. Empty rows are not among the rows.

    `ragged` has, by line, the number of cells in each row that had to be padded or cut to the header's width.
    """

    columns: dict[int, Any]
    lines: Ints
    ragged: dict[int, int] = field(default_factory=dict)

    def without(self, unwanted: Bools) -> Cells:
        """A copy without the rows at which `unwanted` is true."""
        if not unwanted.any():
            return self
        rows = np.flatnonzero(~unwanted)
        gone = set(self.lines[unwanted].tolist())
        return Cells(
            {k: column.take(arrow_rows(rows)) for k, column in self.columns.items()},
            self.lines[rows],
            {line: count for line, count in self.ragged.items() if line not in gone},
        )


def arrow_rows(rows: Ints) -> Any:
    """Row numbers as an Arrow array. `pa.array` would import pandas, which takes long."""
    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))])


def rows_where(flags: Any) -> Ints:
    """The positions at which an Arrow array of booleans is true."""
    return arrow_numpy(pc.indices_nonzero(flags), np.int64)


def is_blank(cells: Any) -> Bools:
    """Which cells are null or white space."""
    if cells.type == CATEGORIES and is_blank(cells.dictionary).any():
        cells = cells.cast(pa.string())
    if cells.type != pa.string():
        return arrow_nulls(cells) if cells.null_count else np.zeros(len(cells), np.bool_)
    lengths = arrow_numpy(pc.binary_length(pc.ascii_trim_whitespace(cells)), np.int32)
    blank: Bools = (lengths == 0) | arrow_nulls(cells)
    return blank


def chunks(stream: IO[bytes], header_lines: int, separator: str, name: str, width: int = 0) -> Iterator[Chunk]:
    """The rows below the header. There is always at least one chunk."""
    line = header_lines + 1
    line_above = b"header"
    size = CHUNK_BYTES * min(1 + width // 2048, 8)  # each column of a chunk has a fixed cost to spread
    for data, is_last in _with_short_end_joined(_whole_rows(stream, separator, name, size), size):
        start = 0
        while header_lines and start < len(data):
            end = _LINE_END.search(data, start)
            start = end.end() if end else len(data)
            header_lines -= 1
        rows = data[start:]
        chunk = Chunk(data=rows, first_line=line, lines=_count_lines(rows), line_above=line_above, is_last=is_last)
        yield chunk
        line += chunk.lines
        if chunk.data:
            line_above = data[_line_start(data, len(data) - (2 if data.endswith(b"\r\n") else 1)) :]


def _with_short_end_joined(pieces: Iterator[bytes], size: int) -> Iterator[tuple[bytes, bool]]:
    """Each piece, and whether it is the last. That one is never just a few closing lines."""
    held = [next(pieces)]
    for piece in pieces:
        if len(held) > 1 or len(piece) > size // 8:
            yield from ((each, False) for each in held)
            held = []
        held.append(piece)
    yield b"".join(held), True


def _count_lines(data: bytes) -> int:
    codes = np.frombuffer(data, np.uint8)
    has_returns = b"\r" in data
    count = 1 if data else 0
    for start in range(0, len(codes) - 1, 2**18):  # in pieces that stay in the cache
        piece = codes[start : start + 2**18 + 1]
        count += int(np.count_nonzero(piece[:-1] == ord("\n")))
        if has_returns:
            count += int(np.count_nonzero((piece[:-1] == ord("\r")) & (piece[1:] != ord("\n"))))
    return count


def _line_start(data: bytes, before: int) -> int:
    after_newline = data.rfind(b"\n", 0, before) + 1
    return max(after_newline, data.rfind(b"\r", after_newline, before) + 1)


def _whole_rows(stream: IO[bytes], separator: str, name: str, size: int) -> Iterator[bytes]:
    rest = b""
    while len(fresh := stream.read(size)) == size:
        if len(rest) > MAX_ROW_BYTES:
            raise LeastwiseError(
                f"{name} has a row of over {MAX_ROW_BYTES >> 20} MB. Check that it is a table whose quotes close."
            )
        cut = _line_start(fresh, size - 1 if fresh.endswith(b"\r") else size)  # a \n may follow
        data = b"".join((rest, memoryview(fresh)[:cut])) if cut else b""
        rest = fresh[cut:] if cut else rest + fresh
        if b'"' in data and data.count(b'"') % 2:
            end = _end_of_closed_rows(data, separator)
            rest = data[end:] + rest
            data = data[:end]
        if data:
            yield data
    yield rest + fresh


def _end_of_closed_rows(data: bytes, separator: str) -> int:
    """The end of the last row whose quotes all close. Only a quote at the start of a cell opens: 5" pipe is text."""
    signs = re.escape((" \t" if separator in (SPACES, WIDE_SPACES) else separator).encode())
    cell = rb'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^%b\r\n]*+' % signs
    rows = re.match(rb"(?:%b(?:[%b]%b)*+(?:\r\n|\n|\r))*+" % (cell, signs, cell), data)
    return rows.end() if rows else 0


def split(chunk: Chunk, header: Header, columns: Sequence[int], name: str, nulls: Sequence[str], types: Types) -> Cells:
    """Split a chunk into the cells of these columns.

    Cells are text, or null if among `nulls`. Columns get their `types` instead, if all convert directly.
    """
    cells = None if _needs_tidying(chunk.data, header) else _split_with_arrow(chunk, header, columns, nulls, types)
    if cells is None:
        data, cells = _rewritten(chunk, header, name)
        cells = replace(cells, columns=_parse(data, header, columns, nulls, types))
    return cells


def _needs_tidying(data: bytes, header: Header) -> bool:
    """Whether Arrow would misread the rows. It knows no runs of spaces, and takes padding before a quote as text."""
    if header.is_aligned:
        return True
    has_padding = b'"' in data and b" " in data and b' "' in data
    return has_padding and bool(re.search(rb'(?<![^%b\r\n]) +"' % re.escape(header.separator.encode()), data))


def _split_with_arrow(
    chunk: Chunk, header: Header, columns: Sequence[int], nulls: Sequence[str], types: Types
) -> Cells | None:
    """The cells as Arrow splits them, or None unless each line is either a whole row or nothing at all."""
    try:
        arrays = _parse(chunk.data, header, columns, nulls, types)
    except pa.ArrowInvalid:
        return None
    length = len(arrays[columns[0]])
    lines = np.arange(chunk.first_line, chunk.first_line + chunk.lines)
    if length < chunk.lines:
        lines = lines[np.fromiter(map(bool, chunk.data.splitlines()), np.bool_)]
    if length != len(lines):
        return None
    blank = np.ones(length, np.bool_)
    for array in sorted(arrays.values(), key=lambda array: array.type == pa.string()):  # text is slowest
        blank &= is_blank(array)
        if not blank.any():
            return Cells(arrays, lines)
    physical = chunk.data.splitlines()
    for row in np.flatnonzero(blank):
        blank[row] = is_empty(physical[lines[row] - chunk.first_line], header)
    return Cells(arrays, lines).without(blank)


def is_empty(line: bytes, header: Header) -> bool:
    """Whether the line has only separators, spaces and quotes. In a table of one column, "" is a missing value."""
    quote = b'"' if len(header.names) > 1 else b""
    return not line.strip(b" \t\r\n" + quote + header.separator.encode())


def _parse(data: bytes, header: Header, columns: Sequence[int], nulls: Sequence[str], types: Types) -> dict[int, Any]:
    if not data.lstrip(b"\r\n"):
        return {k: pa.nulls(0, pa.string()) for k in columns}
    keys = list(map(str, columns))
    all_keys = list(map(str, range(len(header.names))))
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=all_keys),
            arrow_csv.ParseOptions(delimiter=header.separator, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                include_columns=keys,
                column_types={str(k): types.get(k, pa.string()) for k in columns},
                null_values=nulls,
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        if not types:
            raise
        return _parse(data, header, columns, nulls, {})
    arrays = (column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns)
    return dict(zip(columns, arrays, strict=True))


def _rewritten(chunk: Chunk, header: Header, name: str) -> tuple[bytes, Cells]:
    """The rows again, each with the header's width; and their lines, as cells that have no columns yet."""
    width = len(header.names)
    physical = io.StringIO(chunk.data.decode(), newline="").readlines()
    out = io.StringIO()
    writer = csv.writer(out, delimiter=header.separator)
    lines = []
    ragged = {}
    # Only a quote that is still open runs on into the line added.
    for row in read_rows([*physical, "\n"], header.separator, chunk.first_line):
        if row.last_line > row.line:
            spanned = physical[row.line - chunk.first_line : row.last_line - chunk.first_line + 1]
            if row.last_line >= chunk.first_line + len(physical) or _are_rows(spanned, header):
                raise LeastwiseError(
                    f"Line {row.line} of {name} opens a quote that runs on over the rows below. Close or remove it."
                )
        if "".join(row.cells).strip() or (width == 1 and row.cells and '"' in physical[row.line - chunk.first_line]):
            if not header.fits(row.cells):
                ragged[row.line] = len(row.cells)
            writer.writerow(islice(chain(row.cells, repeat("")), width))
            lines.append(row.line)
    return out.getvalue().encode(), Cells({}, np.array(lines, dtype=np.int64), ragged)


def _are_rows(lines: list[str], header: Header) -> bool:
    """Whether each line of a quoted cell is a whole row, as when a stray quote meets another further down."""
    return len(header.names) > 1 and all(line.count(header.separator) >= len(header.names) - 1 for line in lines)
