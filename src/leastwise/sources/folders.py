"""The files that a path, folder or pattern names, and the columns that Hive-style key=value folders add.

`pyarrow.dataset` lists the folders and parses their keys.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import IO, Any

from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.sources.columns import PLAIN_NUMBER, Batch, Needs
from leastwise.sources.convert import to_column
from leastwise.sources.text.header import respelt

# A folder is read for its files of the first of these kinds that it has, so that data.zip does not double data.csv.
_DATA_NAMES = (
    r"(?i:.*\.(csv|tsv|gz|parquet|pq|xlsx))|[^.]*[a-z0-9][^.]*(\.[a-z]?\d+)*",
    r"(?i:.*\.(bz2|xz|zst|zstd|feather|arrow|arrows|ipc|dta|sav|zsav|sas7bdat|xpt|xls|ods))",
    r"(?i:(?!readme|licen[cs]e).*\.(txt|dat|data|tab|zip))",
)
_HIDDEN = (".", "_", "~")
# Formats whose folders keep deleted rows: what marks one, and a call that reads it.
_LOGGED_TABLES = {
    "Delta": ("_delta_log", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    "Iceberg": ("metadata/*.metadata.json", "polars.scan_iceberg(its latest metadata.json)"),
    "Hudi": (".hoodie", 'spark.read.format("hudi").load(path)'),
}


@dataclass(frozen=True)
class File:
    """An input file. `name` is what the user called it; `path` is where its bytes are."""

    name: str
    path: Path

    def stamp(self) -> str:
        """The file's size, modification time and inode, by which a change is detected."""
        status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"


def find(name: str) -> tuple[list[File], list[str]]:
    """The files that `name` stands for, and the names of a folder's other files, which are not read."""
    path = Path(os.path.expanduser(name))
    if name == "-" and sys.stdin is None:
        raise LeastwiseError("Standard input is closed, so - cannot be read. Pipe the data in, or name its file.")
    if name == "-":
        return [spooled("standard input", sys.stdin.buffer)], []
    if os.path.isfile(path):
        return [File(str(path), path)], []
    if os.path.isdir(path):
        listed = _list_folder(path)
        names = data_files(listed)
    elif os.path.exists(path):
        with path.open("rb") as pipe:
            return [spooled(name, pipe)], []
    else:
        listed = _matches(path)
        names = listed
    if not names and " ~ " in name:
        raise LeastwiseError(f"{quoted(name)} is where the data should be. Give the formula first, then the data.")
    if not names:
        raise LeastwiseError(f"There is no data file at {printable(name[:300])}. Check the path and its spelling.")
    _refuse_logged_tables(names)
    return [File(each, Path(each)) for each in names], sorted(set(listed) - set(names))


def data_files(names: Sequence[str]) -> list[str]:
    """The names that match the first pattern of `_DATA_NAMES` that any of them matches."""
    for pattern in _DATA_NAMES:
        if chosen := [name for name in names if re.fullmatch(pattern, PurePath(name).name)]:
            return chosen
    return []


def _list_folder(folder: Path) -> list[str]:
    import pyarrow as pa
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    dataset = ds.dataset(
        os.path.abspath(folder), pa.schema([]), filesystem=LocalFileSystem(), ignore_prefixes=[*_HIDDEN]
    )
    return [str(path) for path in sorted(folder / os.path.relpath(name, folder) for name in dataset.files)]


def _matches(pattern: Path) -> list[str]:
    """The files that match a glob pattern. A wildcard passes over hidden names, as a folder's listing does."""
    literal_parts = set(pattern.parts)
    paths = sorted(Path(match) for match in glob.glob(str(pattern), recursive=True) if os.path.isfile(match))
    if pattern.name.startswith(_HIDDEN):
        literal_parts.update(path.name for path in paths)
    return [
        str(path) for path in paths if not any(part.startswith(_HIDDEN) for part in set(path.parts) - literal_parts)
    ]


def _refuse_logged_tables(names: Iterable[str]) -> None:
    parents = {Path(name).absolute().parent for name in names if not name.lower().endswith((".csv", ".tsv", ".xlsx"))}
    for folder in sorted(parents.union(*(parent.parents for parent in parents))):
        for kind, (marker, call) in _LOGGED_TABLES.items():
            if glob.glob(marker, root_dir=folder):
                raise LeastwiseError(
                    f"{printable(str(folder))} is a table in {kind} format, whose files may hold deleted rows. "
                    f"In Python, give {call} as the data."
                )


def spooled(name: str, pipe: IO[bytes]) -> File:
    """Copy a pipe to a private temporary file, so that it can be read twice in bounded memory."""
    try:
        handle, path = tempfile.mkstemp(prefix="leastwise-")
        file = File(name, Path(path))
        weakref.finalize(file, os.unlink, path)
        with os.fdopen(handle, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
    except OSError as error:
        raise LeastwiseError(
            f"Cannot copy {printable(name)} to a temporary file: {error.strerror or error}. Give a plain file."
        ) from None
    return file


class PartitionKeys:
    """The columns from key=value folders. A key that is the same for all the files is kept only if `wanted`."""

    def __init__(self, files: Sequence[File], wanted: Sequence[str]) -> None:
        self.columns: dict[str, Any] = {}  # Arrow arrays, with a row for each file
        if any("=" in str(file.path.parent) for file in files):
            table = _discover_keys(files)
            self.rows = {file: k for k, file in enumerate(files)}
            for name, array in zip(respelt(table.column_names, wanted), table.columns, strict=True):
                if name in wanted or len(array.unique()) > 1:
                    self.columns[name] = array

    def drop_shadowed(self, file_columns: Sequence[str]) -> None:
        """Drop the keys that are named like the file's own columns, which take precedence."""
        self.columns = {name: array for name, array in self.columns.items() if name not in file_columns}

    def added_to(self, batch: Batch, file: File, needs: Needs) -> Batch:
        if not self.columns:
            return batch
        import pyarrow as pa

        arrays = {name: pa.repeat(array[self.rows[file]], batch.length) for name, array in self.columns.items()}

        def cells() -> Any:
            assert batch.cells
            table = batch.cells()
            return pa.Table.from_arrays([*table.columns, *arrays.values()], [*table.column_names, *arrays])

        keys = {name: to_column(arrays[name], name, needs[name], batch.place) for name in needs.keys() & arrays.keys()}
        return replace(batch, read=(batch.read() | keys).copy, cells=cells)


def _discover_keys(files: Sequence[File]) -> Any:
    """The partition keys, as an Arrow table with a row for each file, typed across them all."""
    import pyarrow as pa
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    paths = [os.path.normpath(file.path).replace(os.sep, "/") for file in files]
    options = ds.FileSystemFactoryOptions(partitioning=ds.HivePartitioning.discover())
    factory = ds.FileSystemDatasetFactory(LocalFileSystem(), paths, ds.ParquetFileFormat(), options)
    schema = factory.inspect(fragments=0)
    parts = factory.finish(schema).get_fragments()
    table = pa.Table.from_pylist([ds.get_partition_keys(part.partition_expression) for part in parts], schema)
    return pa.table(
        {name: table[name].cast("float64") if _are_fractions(table[name]) else table[name] for name in schema.names}
    )


def _are_fractions(array: Any) -> bool:
    """Whether keys such as dose=0.5, which Arrow leaves as text, are numbers. Not if two, 3.1 and 3.10, would merge."""
    texts = [str(value) for value in array.drop_null().unique().to_pylist()]
    are_numbers = "." in "".join(texts) and all(map(PLAIN_NUMBER.fullmatch, texts))
    return are_numbers and len(set(map(float, texts))) == len(texts)
