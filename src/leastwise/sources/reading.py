"""What the readers of all formats share: their interface, and a file's bytes."""

from __future__ import annotations

import io
import lzma
import re
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leastwise.sources.columns import Batch, Needs
from leastwise.sources.folders import File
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


class FileReader(ABC):
    """One file. `names` are its columns, with the spelling of those that were wanted."""

    names: tuple[str, ...]
    has_lines = False  # whether it is text or a sheet, whose header is a line like any other
    codebook: Codebook | None = None  # of the files that it is read with, if there are others
    copy: File | None = None  # keeps an unpacked file alive

    @abstractmethod
    def tasks(self, needs: Needs, seen: Seen) -> Iterator[Task]:
        """The work that gives each batch, in order."""

    def value_labels(self, name: str) -> ValueLabels:
        """Those of a column, by code."""
        return {}

    def codings(self, names: Sequence[str]) -> dict[str, Coding]:
        """Those of these columns in this file, if its format has value labels."""
        return {}

    def labelled_codes(self, name: str) -> frozenset[float]:
        """The numbers that have a value label in a column that has been read."""
        return frozenset()

    def left_out(self) -> set[int]:
        """The lines that are certainly not data."""
        return set()


@dataclass(frozen=True)
class Opener:
    """Bytes that can be read as often as it takes: unpacked, and as UTF-8."""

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
        with self.open() as (stream, _):
            start = stream.read(_MAGIC_BYTES)
        return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), "text")
