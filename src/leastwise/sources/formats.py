"""Detection of a file's compression and format from its first bytes, and the choice of its reader."""

from __future__ import annotations

import io
import lzma
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from leastwise.errors import LeastwiseError, listing, option, printable
from leastwise.sources.columns import Batch, Needs
from leastwise.sources.folders import File, data_files, spooled
from leastwise.sources.options import Options
from leastwise.sources.value_labels import Codebook, Coding, ValueLabels

Task = tuple[Callable[[], Batch], float]  # work for any thread, and the fraction of the file read so far
Seen = dict[tuple[str, str], set[Any]]  # by topic and column, what the files so far have shown: they must agree

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\0",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "parquet": rb"PAR1",
    "arrow file": rb"ARROW1",
    "arrow stream": rb"\xff\xff\xff\xff",
    "dta": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01",
    "sav": rb"\$FL[23]",
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
}
_MAGIC_BYTES = 32

_CODECS = ("gzip", "bz2", "xz", "zstd", "zip")


class FileReader(ABC):
    """The reader of one file. `names` are its columns, with the spelling of those that were wanted."""

    names: tuple[str, ...]
    has_lines = False  # whether it is text or a sheet, whose header is a line like any other
    codebook: Codebook | None = None  # of the files that it is read with, if there are others
    copy: File | None = None  # keeps an unpacked file alive

    @abstractmethod
    def tasks(self, needs: Needs, seen: Seen) -> Iterator[Task]:
        """Yield the task that reads each batch, in order."""

    def value_labels(self, name: str) -> ValueLabels:
        """The value labels of a column, by code."""
        return {}

    def codings(self, names: Sequence[str]) -> dict[str, Coding]:
        """The codings of these columns in this file, if its format has value labels."""
        return {}

    def labelled_codes(self, name: str) -> frozenset[float]:
        """The numbers that have a value label in a column that has been read."""
        return frozenset()

    def non_data_lines(self) -> set[int]:
        """The lines that are certainly not data."""
        return set()


@dataclass(frozen=True)
class Opener:
    """A file or some bytes that can be opened any number of times, unpacked and transcoded to UTF-8."""

    content: Path | bytes
    codec: str | None = None
    member: str = ""  # of a zip file
    encoding: str = "utf-8"

    @contextmanager
    def open(self) -> Iterator[tuple[Any, Callable[[], float]]]:
        """The stream, and a function that gives the fraction read."""
        import pyarrow as pa

        with ExitStack() as stack:
            raw = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")
            stack.enter_context(raw)
            size = max(raw.seek(0, io.SEEK_END), 1)
            raw.seek(0)
            stream: Any = raw
            if self.codec == "zip":
                stream = stack.enter_context(zipfile.ZipFile(raw).open(self.member))
            elif self.codec == "xz":
                stream = stack.enter_context(lzma.open(raw))
            elif self.codec:
                stream = stack.enter_context(pa.CompressedInputStream(raw, self.codec))
            if self.encoding.lower() not in ("ascii", "utf-8", "utf-8-sig"):
                stream = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), self.encoding, "utf-8")
            yield stream, lambda: raw.tell() / size

    def format(self) -> str:
        """The format that the first bytes show: a key of `_MAGIC`, or else "text"."""
        with self.open() as (stream, _):
            start = stream.read(_MAGIC_BYTES)
        return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), "text")


def open_reader(file: File, options: Options, wanted: Sequence[str], *, every_column: bool) -> FileReader:
    """Open the reader for a file's format. A packed file that is not text is first unpacked to a temporary one."""
    opener = _opener_for(file)
    if opener.format() == "text":
        from leastwise.sources.text.reader import open_text

        return open_text(file.name, opener, options, wanted)
    if not opener.codec:
        return _open_binary(file, options, wanted, every_column=every_column)
    with opener.open() as (stream, _):  # the other formats need to seek
        copy = spooled(file.name, stream)
    if _opener_for(copy).codec:
        raise LeastwiseError(f"{printable(file.name)} is packed twice over. Unpack it, and give the file inside.")
    reader = _open_binary(copy, options, wanted, every_column=every_column)
    reader.copy = copy
    return reader


def _opener_for(file: File) -> Opener:
    kind = Opener(file.path).format()
    if kind == "zip":
        member = _table_in_zip(file)
        return Opener(file.path, codec=kind, member=member) if member else Opener(file.path)
    return Opener(file.path, codec=kind if kind in _CODECS else None)


def _open_binary(file: File, options: Options, wanted: Sequence[str], *, every_column: bool) -> FileReader:
    kind = Opener(file.path).format()
    if kind in ("workbook", "zip"):
        from leastwise.sources.text.workbook import open_workbook

        return open_workbook(file.name, file.path, options, wanted)
    if options.skipped(file.name) or options.header is not None:
        name = option("header" if options.header is not None else "skip")
        raise LeastwiseError(f"{printable(file.name)} is not text or a workbook, so it has no lines. Leave out {name}.")
    if kind.startswith(("parquet", "arrow")):
        from leastwise.sources.typed import open_typed

        return open_typed(kind, file, wanted, every_column=every_column)
    from leastwise.sources.statistical import StatisticalFile, StatisticalReader

    return StatisticalReader(file.name, StatisticalFile(file, kind, options), wanted, every_column=every_column)


def _table_in_zip(file: File) -> str | None:
    """The name of the one table inside a zip file; None for a workbook, which is a zip file too."""
    if not zipfile.is_zipfile(file.path):
        return None
    with zipfile.ZipFile(file.path) as archive:
        entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
    if {"[Content_Types].xml", "content.xml"} & entries.keys():
        return None
    shown = [name for name in entries if not any(part.startswith((".", "__MACOSX")) for part in PurePath(name).parts)]
    tables = shown if len(shown) == 1 else data_files(shown)
    if len(tables) != 1 or entries[tables[0]].flag_bits & 1:  # the bit of a password
        raise LeastwiseError(
            f"{printable(file.name)} must hold one table and no password. It holds {listing(shown) or 'nothing'}. "
            "Unpack it, and name the files to read."
        )
    return tables[0]
