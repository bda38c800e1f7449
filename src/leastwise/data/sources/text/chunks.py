"""Cut a stream of text into runs of whole rows, and split those into cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from leastwise.core.jit import Ints
from leastwise.data.sources.convert import arrow_nulls
from leastwise.data.sources.text.header import Header
from leastwise.data.sources.text.spellings import MISSING
from leastwise.errors import LeastwiseError, counted

CHUNK_BYTES = 2**22
MAX_ROW_BYTES = 2**26
LINE_END = re.compile(rb"\r\n|\n|\r")


@dataclass(frozen=True)
class Chunk:
    data: bytes
    first_line: int
    lines: int
    is_last: bool = False


def chunks(stream: IO[bytes], skip_lines: int, name: str, width: int = 0) -> Iterator[Chunk]:
    """The rows below line `skip_lines`. There is always at least one chunk."""
    line, held = skip_lines + 1, None
    size = CHUNK_BYTES * min(1 + width // 2048, 8)  # each column of a chunk has a fixed cost to spread
    for data in _whole_rows(stream, name, size):
        while skip_lines and data:
            end = LINE_END.search(data)
            data, skip_lines = data[end.end() if end else len(data) :], skip_lines - 1
        if held and 0 < len(data) < size // 4:  # keep a table's foot together with the rows above it
            held = Chunk(held.data + data, held.first_line, held.lines + _count_lines(data))
            line = held.first_line + held.lines
        elif data:
            if held:
                yield held
            held = Chunk(data, line, _count_lines(data))
            line += held.lines
    yield replace(held or Chunk(b"", line, 0), is_last=True)


def _count_lines(data: bytes) -> int:
    codes, count, has_returns = np.frombuffer(data, np.uint8), 1, b"\r" in data
    for start in range(0, len(codes) - 1, 2**18):  # in pieces that stay in the cache
        piece = codes[start : start + 2**18 + 1]
        count += int(np.count_nonzero(piece[:-1] == 10))
        if has_returns:
            count += int(np.count_nonzero((piece[:-1] == 13) & (piece[1:] != 10)))
    return count


def _whole_rows(stream: IO[bytes], name: str, size: int) -> Iterator[bytes]:
    rest = b""
    while len(fresh := stream.read(size)) == size:
        if len(rest) > MAX_ROW_BYTES:
            raise LeastwiseError(f"{name} has a row of over {MAX_ROW_BYTES >> 20} MB. Check that it is a table.")
        cut = _last_row_end(fresh, rest.count(b'"'))
        if cut:
            yield b"".join((rest, memoryview(fresh)[:cut]))
        rest = fresh[cut:] if cut else rest + fresh
    yield rest + fresh


def _last_row_end(data: bytes, quotes_before: int) -> int:
    """Just past the last line end that is outside quotes."""

    def line_start(before: int) -> int:
        return (data.rfind(b"\n", 0, before) + 1) or data.rfind(b"\r", 0, before - 1) + 1

    last = cut = line_start(len(data))
    inside = (quotes_before + (data.count(b'"', 0, cut) if b'"' in data else 0)) % 2
    while inside and cut:
        quote = data.rfind(b'"', 0, cut)
        earlier = line_start(quote + 1) if quote >= 0 else 0
        inside, cut = inside ^ data.count(b'"', earlier, cut) % 2, earlier
    # No cell is a megabyte long, so a quote that far back is a stray one, as in 5" pipe.
    return last if last - cut > 2**20 else cut


def split(
    chunk: Chunk,
    header: Header,
    columns: Sequence[int],
    name: str,
    missing: Sequence[str] = MISSING,
    plain: Sequence[int] = (),
) -> tuple[list[Any], Ints]:
    """The cells of `columns`, and each row's line. Empty rows are left out.

    Cells are Arrow text, except that the `plain` columns are floats if all of them convert directly.
    """
    if not _needs_tidying(chunk.data, header.separator):
        for floats in (plain, ()) if plain else ((),):
            try:
                cells = _split_regular(chunk.data, header, columns, missing, floats)
            except pa.ArrowInvalid:
                continue
            if len(cells[0]) == chunk.lines and not _has_empty_row(cells):
                return cells, np.arange(chunk.first_line, chunk.first_line + chunk.lines)
            break
    data, lines = _regularised(chunk, header, name)
    return _split_regular(data, header, columns, missing, ()), lines


def _needs_tidying(data: bytes, separator: str) -> bool:
    """Arrow takes padding before a quote as text, and a row of spaces as data."""
    sign = separator.encode()
    return b" " in data and (data[:1] == b" " or b"\n " in data or (b'"' in data and sign + b' "' in data))


def _split_regular(
    data: bytes, header: Header, columns: Sequence[int], missing: Sequence[str], floats: Sequence[int]
) -> list[Any]:
    if not data:
        return [pa.nulls(0, pa.string()) for _ in columns]
    keys, width = [str(k) for k in columns], len(header.names)
    table = arrow_csv.read_csv(
        pa.py_buffer(data),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))),
        arrow_csv.ParseOptions(delimiter=header.separator, newlines_in_values=b'"' in data),
        arrow_csv.ConvertOptions(
            include_columns=keys,
            column_types=dict.fromkeys(keys, pa.string()) | dict.fromkeys(map(str, floats), pa.float64()),
            null_values=missing,
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]


def _has_empty_row(cells: list[Any]) -> bool:
    return all(column.null_count for column in cells) and bool(
        np.logical_and.reduce(list(map(arrow_nulls, cells))).any()
    )


def _regularised(chunk: Chunk, header: Header, name: str) -> tuple[bytes, Ints]:
    """Write the rows again, one a line, without empty rows and trailing separators."""
    width, line, lines, out = len(header.names), chunk.first_line, [], io.StringIO()
    # Only a quote that is still open runs on into the two lines added.
    physical = io.StringIO(chunk.data.decode() + "\n\n", newline="").readlines()
    reader = csv.reader(physical, delimiter=header.separator, skipinitialspace=True)
    writer = csv.writer(out, delimiter=header.separator)
    try:
        for row in reader:
            spanned = physical[line - chunk.first_line : reader.line_num]
            if row and len(spanned) > 1 and (reader.line_num > chunk.lines or _are_rows(spanned, header)):
                raise csv.Error
            if "".join(row).strip() or (width == 1 and row == [""]):
                if len(row) < width or "".join(row[width:]).strip():
                    raise _ragged(row, width, f"Line {line} of {name}")
                writer.writerow(row[:width])
                lines.append(line)
            line = chunk.first_line + reader.line_num
    except csv.Error:
        raise LeastwiseError(
            f"Line {line} of {name} opens a quote that runs on over the rows below. Close or remove it."
        ) from None
    return out.getvalue().encode(), np.array(lines, dtype=np.int64)


def _are_rows(lines: list[str], header: Header) -> bool:
    """Whether each line of a quoted cell is a whole row, as when a stray quote meets another further down."""
    return len(header.names) > 1 and all(line.count(header.separator) >= len(header.names) - 1 for line in lines)


def _ragged(row: list[str], width: int, place: str) -> LeastwiseError:
    remedy = "Complete the row, or remove it if it is not data."
    if len(row) > width:
        remedy = "A cell may hold the separator, as a decimal comma does: correct it or put it in quotes."
    return LeastwiseError(f"{place} has {counted(len(row), 'cell')} where the header has {width}. {remedy}")
