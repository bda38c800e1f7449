"""Files as one table: which they are, what format each has, and that none changes while it is read."""

from __future__ import annotations

import glob
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from leastwise.atomic import FilePath
from leastwise.data.columns import Batch, Needs
from leastwise.data.sources.base import Source
from leastwise.errors import LeastwiseError, one_of, printable, quoted, unknown
from leastwise.progress import tracked

_SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".pq", ".xlsx")


@dataclass(frozen=True)
class File:
    """`name` is what the user called it; `path` is where its bytes are."""

    name: str
    path: Path

    def stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ino


@dataclass(frozen=True)
class Files:
    """Files to be read as one table, with the answers to what they leave open. See `leastwise.read`."""

    files: tuple[File, ...]
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None
    every_column: bool = False  # for a caller that will ask batches for their cells

    def refuse_as_output(self, path: FilePath) -> None:
        target = os.path.expanduser(path)
        if os.path.exists(target) and any(file.path.samefile(target) for file in self.files):
            raise LeastwiseError(f"{printable(str(path))} is an input, and would be overwritten. Choose another name.")


def read(
    paths: FilePath | Sequence[FilePath],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> Files:
    """Name files, with options, to pass wherever data is taken. A plain path does when none is needed.

    paths: CSV, TSV (gzipped or not), Parquet or xlsx files, folders or patterns; "-" is standard input.
    separator: the character between cells, or "tab".
    decimal: "." or ",", when a cell such as 2.600 could be either.
    dates: "dmy" or "mdy", when a cell such as 01/02/2024 could be either.
    sheet: a workbook's sheet, by name or by number from 1.
    encoding: of text that is not UTF-8, UTF-16 or cp1252.
    """
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and not (len(separator) == 1 and separator.isascii() and separator not in '"\r\n'):
        raise LeastwiseError(f"The separator is {quoted(separator)}. Give one character, or 'tab'.")
    one_of("decimal", decimal or ".", (".", ","))
    one_of("dates", dates or "dmy", ("dmy", "mdy"))
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise LeastwiseError(f"There is no encoding {quoted(encoding)}. Give one such as cp1251.") from None
    names = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = tuple(file for name in names for file in _find(os.fspath(name)))
    if len({file.path.resolve() for file in files}) < len(files):
        raise LeastwiseError("The same file is given twice, so its rows would count twice. Name it once.")
    return Files(files, separator, decimal, dates, sheet, encoding)


def _find(name: str) -> list[File]:
    path = Path(os.path.expanduser(name))
    if name == "-":
        return [_spooled("standard input", sys.stdin.buffer)]
    if os.path.isdir(path):
        inside = (p for p in path.rglob("*") if not any(s[0] in "._~" for s in p.relative_to(path).parts))
        found = sorted(p for p in inside if p.suffix.lower() in _SUFFIXES and p.is_file())
    elif os.path.isfile(path):
        found = [path]
    elif os.path.exists(path):
        with path.open("rb") as pipe:
            return [_spooled(name, pipe)]
    else:
        found = sorted(Path(match) for match in glob.glob(str(path), recursive=True) if os.path.isfile(match))
    if not found and " ~ " in name:
        raise LeastwiseError(f"{quoted(name)} is where the data should be. Give the formula first, then the data.")
    if not found:
        raise LeastwiseError(f"There is no data file at {printable(name[:300])}. Check the path and its spelling.")
    return [File(str(match), match) for match in found]


def _spooled(name: str, pipe: Any) -> File:
    """A pipe goes to a private temporary file, so that it can be read twice in bounded memory."""
    handle, path = tempfile.mkstemp(prefix="leastwise-")
    file = File(name, Path(path))
    weakref.finalize(file, os.unlink, path)
    with os.fdopen(handle, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return file


class Reader(Protocol):
    names: tuple[str, ...]

    def batches(self, needs: Needs, marks_seen: dict[str, set[str]]) -> Iterator[tuple[Batch, float]]:
        """Each with the fraction of the file read so far. `marks_seen` is what earlier files showed of decimals."""


class FileSource(Source):
    """`wanted` are the columns that will be asked for: they find the header and give it their spelling."""

    def __init__(self, spec: Files, wanted: Sequence[str]) -> None:
        self.spec, self.title = spec, printable(spec.files[0].name)
        self.stamps = [_guarded(file, file.stamp) for file in spec.files]
        self.readers = {0: _guarded(spec.files[0], _open, spec.files[0], spec, wanted)}
        self.names = self.readers[0].names

    def batches(self, needs: Needs) -> Iterator[Batch]:
        start, files, marks_seen = 0, self.spec.files, dict[str, set[str]]()
        steps = (
            (batch, (k + done) / len(files))
            for k in range(len(files))
            for batch, done in self._watched(k, self._reader(k, list(needs)).batches(needs, marks_seen))
        )
        for batch in tracked(steps, self.title if len(files) == 1 else f"{len(files)} files"):
            yield replace(batch, start=start, whole=batch.whole and len(files) == 1)
            start += batch.length

    def _reader(self, k: int, wanted: Sequence[str]) -> Reader:
        file = self.spec.files[k]
        reader: Reader = self.readers.get(k) or _guarded(file, _open, file, self.spec, wanted)
        for name in set(wanted) - set(reader.names):
            raise unknown("column", name, reader.names, f" in {printable(file.name)}")
        return reader

    def _watched(self, k: int, items: Iterator[Any]) -> Iterator[Any]:
        file = self.spec.files[k]
        while True:
            try:
                item = _guarded(file, next, items, None)
            finally:  # a change also explains any error that it caused
                if _guarded(file, file.stamp) != self.stamps[k]:
                    raise LeastwiseError(
                        f"{printable(file.name)} changed while it was being read. Run again when it is complete."
                    )
            if item is None:
                return
            yield item


def _guarded(file: File, function: Any, *arguments: Any) -> Any:
    import pyarrow as pa

    try:
        return function(*arguments)
    except (OSError, EOFError, UnicodeError, pa.ArrowException) as error:
        cause = printable(getattr(error, "strerror", None) or str(error))[:200]
        raise LeastwiseError(
            f"Cannot read {printable(file.name)}: {cause}. Check that it is a whole, readable CSV, Parquet or xlsx "
            "file; if it is text in another encoding, name that with --encoding or lw.read(encoding=)."
        ) from None


def _open(file: File, spec: Files, wanted: Sequence[str]) -> Reader:
    with file.path.open("rb") as stream:
        magic = stream.read(4)
    if magic == b"PAR1":
        from leastwise.data.sources.parquet import ParquetReader

        return ParquetReader(file, wanted, spec.every_column)
    if magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        from leastwise.data.sources.text.workbook import open_workbook

        return open_workbook(file, spec, wanted)
    from leastwise.data.sources.text.reader import open_text

    return open_text(file, spec, wanted, gzipped=magic[:2] == b"\x1f\x8b")
