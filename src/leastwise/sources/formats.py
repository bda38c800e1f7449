"""Unpack a file, and open it with the reader for its format."""

from __future__ import annotations

import zipfile
from collections.abc import Sequence
from pathlib import PurePath

from leastwise.errors import LeastwiseError, listing, option, printable
from leastwise.sources.folders import File, data_files, spooled
from leastwise.sources.options import Options
from leastwise.sources.reading import FileReader, Opener

_CODECS = ("gzip", "bz2", "xz", "zstd", "zip")


def open_reader(file: File, options: Options, wanted: Sequence[str], *, every_column: bool) -> FileReader:
    opener = _unpacking(file)
    if opener.format() == "text":
        from leastwise.sources.text.reader import open_text

        return open_text(file.name, opener, options, wanted)
    if not opener.codec:
        return _open_binary(file, options, wanted, every_column=every_column)
    with opener.open() as (stream, _):  # the other formats need to seek
        copy = spooled(file.name, stream)
    if _unpacking(copy).codec:
        raise LeastwiseError(f"{printable(file.name)} is packed twice over. Unpack it, and give the file inside.")
    reader = _open_binary(copy, options, wanted, every_column=every_column)
    reader.copy = copy
    return reader


def _unpacking(file: File) -> Opener:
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
    """The name of the one table inside; None for a workbook, which is a zip file too."""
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
