"""Files read as one table, with questions about what is ambiguous and a check that none changes meanwhile."""

from __future__ import annotations

import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from leastwise.adding import added_by_key
from leastwise.atomic import FilePath
from leastwise.errors import LeastwiseError, listing, option, printable, quoted, read_option, unknown
from leastwise.progress import tracked
from leastwise.sources.base import Source
from leastwise.sources.codes import Extremes, ask_about_codes, without_marks
from leastwise.sources.columns import Batch, Needs, Numbers, kind_of
from leastwise.sources.folders import File, PartitionKeys, find
from leastwise.sources.formats import FileReader, Seen, open_reader
from leastwise.sources.options import (
    Ambiguity,
    Options,
    as_tuple,
    ends_with,
    line_ranges,
    missing_entries,
    skip_entries,
)
from leastwise.sources.text.header import SPACES
from leastwise.sources.value_labels import Codebook
from leastwise.threads import ordered_map

MOST_CACHED_BYTES = 2**26
_MOST_CACHED_CELLS = 2**23
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": SPACES}
_UNPACKING_ERRORS = (EOFError, NotImplementedError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
_MOST_ADVISED = 100  # ranges of lines in one piece of advice


@dataclass(frozen=True, kw_only=True)
class Files:
    """Files to be read as one table, with the options for reading them. See `leastwise.read`."""

    given: tuple[str, ...]  # the names of files, folders and patterns
    files: tuple[File, ...]
    passed_over: tuple[str, ...]  # the other files of its folders
    options: Options
    every_column: bool = False  # for a caller that will ask batches for their cells

    def refuse_as_output(self, path: FilePath) -> None:
        """Raise LeastwiseError if `path` is one of these files."""
        target = os.path.expanduser(path)
        if os.path.exists(target) and any(file.path.samefile(target) for file in self.files):
            raise LeastwiseError(f"{printable(str(path))} is an input, and would be overwritten. Choose another name.")


def read(
    paths: FilePath | Sequence[FilePath],
    *,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | Sequence[str] | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
    missing: Any = None,
    skip: int | str | range | Iterable[int | str | range] | None = None,
    header: int | Literal[False] | None = None,
    as_is: bool = False,
    percent: str | Sequence[str] | None = None,
    years_from: int | None = None,
) -> Files:
    """Name files, with options, to pass wherever data is taken. A plain path does when none is needed.

    paths: files, folders or patterns; "-" is standard input. They may be text (packed or not), workbooks, Parquet,
        Feather, Stata, SPSS or SAS.
    separator: the character between cells, "tab", or "space" for runs of spaces and tabs.
    decimal: "." or ",", when a cell such as 2.600 could be either.
    dates: "dmy" or "mdy", when a cell such as 01/02/2024 could be either; "ymd" for 20240201 or 2024.02.
    sheet: a workbook's sheet, by name or by number from 1.
    encoding: of text that is not UTF-8, UTF-16 or cp1252.
    missing: values that mean a missing one, such as [-9999, "M"]; {"age": 99} for one column.
    skip: lines to leave out, counting from 1, such as [2, 14, "20-25"]; "east.csv:14" for one file of several.
    header: the header's line, or False if there is none: the columns are then column1, column2 and so on.
    as_is: take every row and value as data, and NA among words as a word.
    percent: columns whose cells are all percentages, with a % or without.
    years_from: the first of the hundred years that two digits stand for; by default 1969.

    >>> import leastwise as lw
    >>> from pathlib import Path
    >>> _ = Path("rows.csv").write_text("x;y\\n1;2,5\\n2;-99\\n3;6,5\\n4;8,5\\n")
    >>> lw.ols("y ~ x", lw.read("rows.csv", missing=-99)).coef.round(2).tolist()
    [0.5, 2.0]
    """
    options = Options(
        separator=_SEPARATOR_NAMES.get(str(separator), separator),
        decimal=decimal,
        dates=as_tuple(dates),
        sheet=sheet,
        encoding=encoding,
        missing=tuple(missing_entries(missing)),
        skip=tuple(skip_entries(skip)),
        header=header,
        as_is=bool(as_is),
        percent=tuple(map(str, as_tuple(percent))),
        years_from=years_from,
    )
    given = tuple(os.fspath(path) for path in as_tuple(paths))
    files: list[File] = []
    passed_over: list[str] = []
    for name in given:
        with _explain_read_errors(name):
            chosen, others = find(name)
        files += chosen
        passed_over += others
    if not files:
        raise LeastwiseError("The list of files is empty. Give at least one.")
    if len({file.path.resolve() for file in files}) < len(files):
        raise LeastwiseError("The same file is given twice, so its rows would count twice. Name it once.")
    for name in options.skipped_files():
        if not any(ends_with(file.name, name) for file in files):
            raise unknown("file", name, [file.name for file in files], f" for {option('skip')}")
    return Files(given=given, files=tuple(files), passed_over=tuple(passed_over), options=options)


@dataclass(frozen=True)
class _FileTask:
    """The task that reads one batch, with its file and its reader."""

    file: File
    reader: FileReader
    task: Callable[[], Batch]
    done: float  # the fraction of all the files that has been read


@dataclass(frozen=True)
class _CachedPass:
    """The batches of a whole pass that read these `needs`."""

    needs: Needs
    batches: list[Batch]

    def serves(self, needs: Needs) -> bool:
        """Whether it has every column that is needed, as the kind that is asked for."""
        if not needs.keys() <= self.needs.keys():
            return False
        decided = {name: kind for name, kind in needs.items() if kind != self.needs[name]}
        if any(self.needs[name] for name in decided):
            return False
        every_read = (batch.read() for batch in self.batches)
        return all(kind_of(columns[name]) == kind for columns in every_read for name, kind in decided.items())

    def batches_for(self, needs: Needs) -> Iterator[Batch]:
        for batch in self.batches:
            columns = batch.read()
            yield replace(batch, read={name: columns[name] for name in needs}.copy)


class FileSource(Source):
    """A source that reads files.

    `wanted` are the columns that will be asked for. They help to find the header, which takes their spelling.
    """

    def __init__(self, spec: Files, wanted: Sequence[str]) -> None:
        self.spec = spec
        self.title = printable(spec.files[0].name)
        self.stamps = {}
        self._bytes = 0
        for file in spec.files:
            with _explain_read_errors(file.name):
                self.stamps[file] = file.stamp()
                self._bytes += file.path.stat().st_size
        with _explain_read_errors(spec.files[0].name):
            self.keys = PartitionKeys(spec.files, wanted)
        named = [name for entry in spec.options.missing if isinstance(entry, Mapping) for name in entry]
        named += spec.options.percent
        self.wanted = list(dict.fromkeys([*named, *wanted]))
        self.codebook = Codebook(self._readers) if len(spec.files) > 1 else None
        self.first = self._open(spec.files[0], self.wanted)
        self.keys.drop_shadowed(self.first.names)
        self.names = (*self.first.names, *self.keys.columns)
        for name in set(named) - set(self.names):
            raise unknown("column", name, self.names, f" in {self.title}")
        self.cleared: set[str] = set()  # the columns in which a whole pass found no code for a missing value
        self._cache: _CachedPass | None = None

    def batches(self, needs: Needs) -> Iterator[Batch]:
        """Yield the batches. Those of small files are kept, since parsing costs more than any pass over them."""
        if self._cache and self._cache.serves(needs):
            for file in self.spec.files:
                self._require_unchanged(file)
            yield from self._cache.batches_for(needs)
            return
        batches = self._parsed(needs)
        if self._bytes <= MOST_CACHED_BYTES:
            held = []
            cells = 0
            for batch in batches:
                held.append(batch)
                cells += batch.length * len(needs)
                if cells > _MOST_CACHED_CELLS:  # as a compressed file may have
                    break
            else:
                if not self._cache or len(needs) >= len(self._cache.needs):
                    self._cache = _CachedPass(needs, held)
            yield from held
            del held
        yield from batches

    def _parsed(self, needs: Needs) -> Iterator[Batch]:
        """Yield the batches, holding back the last until the check for missing-value codes has passed.

        The notes of an empty batch move to another.
        """
        files = self.spec.files
        label = self.title if len(files) == 1 else f"{len(files)} files"
        extremes: dict[str, Extremes] = {}
        held = Batch(dict, 0, notes=self._notes())
        for batch, batch_extremes in tracked(ordered_map(partial(self._run_task, needs), self._tasks(needs)), label):
            extremes = added_by_key(extremes, batch_extremes)
            if not held.length:
                held = replace(batch, start=0, notes=held.notes + batch.notes)
            elif not batch.length:
                held = replace(held, notes=held.notes + batch.notes)
            else:
                yield held
                held = replace(batch, start=held.start + held.length)
        with self._reading(None):
            ask_about_codes(extremes)
        self.cleared.update(extremes)
        if held.length:
            yield replace(held, whole=not held.start)

    def _notes(self) -> tuple[str, ...]:
        if not self.spec.passed_over:
            return ()
        return (f"Did not read {listing(map(os.path.basename, self.spec.passed_over))} with the folder's other files.",)

    def _open(self, file: File, wanted: Sequence[str]) -> FileReader:
        with self._reading(file):
            reader = open_reader(file, self.spec.options, wanted, every_column=self.spec.every_column)
        reader.codebook = self.codebook
        return reader

    def _readers(self, wanted: Sequence[str]) -> Iterator[FileReader]:
        return (self._open(file, list(dict.fromkeys([*self.wanted, *wanted]))) for file in self.spec.files)

    def _repeated_name_advice(self) -> str:
        if not self.first.has_lines:
            return super()._repeated_name_advice()
        advice = self.spec.options.advice({"header": False})
        return f"Rename all but one, or call them column1, column2 and so on: {advice}"

    def _tasks(self, needs: Needs) -> Iterator[_FileTask]:
        files = self.spec.files
        file_needs = {name: need for name, need in needs.items() if name not in self.keys.columns}
        seen: Seen = {}
        for k, file in enumerate(files):
            reader = self._open(file, list(dict.fromkeys([*self.wanted, *file_needs]))) if k else self.first
            for name in file_needs.keys() - set(reader.names):
                raise unknown("column", name, reader.names, f" in {printable(file.name)}")
            with self._reading(file):
                for task, done in reader.tasks(file_needs, seen):
                    yield _FileTask(file, reader, task, done=(k + done) / len(files))

    def _run_task(self, needs: Needs, work: _FileTask) -> tuple[tuple[Batch, dict[str, Extremes]], float]:
        """Read one batch, apply the missing-value marks, and find the extremes of columns that may hold codes."""
        options = self.spec.options
        with self._reading(work.file):
            batch = self.keys.added_to(work.task(), work.file, needs)
            columns = batch.read()
        for name in columns:
            if marks := options.missing_marks(name):
                columns[name] = without_marks(columns[name], marks)
        extremes = {}
        for name, column in columns.items():
            may_have_codes = needs[name] != "label" and not options.as_is and name not in self.cleared
            if may_have_codes and isinstance(column, Numbers) and not (column.is_date or column.is_duration):
                extremes[name] = Extremes.of(column, batch, work.reader.labelled_codes(name))
        return (replace(batch, read=columns.copy, among_files=len(self.spec.files) > 1), extremes), work.done

    @contextmanager
    def _reading(self, file: File | None) -> Iterator[None]:
        """A context for reading a file, which explains errors and checks that the file has not changed.

        A change explains any error that it caused, and is reported in its place. It is not looked for when a generator
        is closed, since nobody could catch the error then.
        """
        try:
            with _explain_read_errors(file.name if file else self.title):
                yield
        except Ambiguity as ambiguity:
            self._require_unchanged(file)
            raise self._question(ambiguity, file) from None
        except Exception:
            self._require_unchanged(file)
            raise
        self._require_unchanged(file)

    def _require_unchanged(self, file: File | None) -> None:
        if file is None:
            return
        with _explain_read_errors(file.name):
            stamp = file.stamp()
        if stamp != self.stamps[file]:
            raise LeastwiseError(
                f"{printable(file.name)} changed while it was being read. Run again when it is complete."
            ) from None

    def _question(self, ambiguity: Ambiguity, file: File | None) -> LeastwiseError:
        """The error that puts an ambiguity to the user, with the options that would settle it each way."""
        remedies = {
            condition: changes
            | ({"skip": self._with_file_name(file, changes["skip"])} if file and "skip" in changes else {})
            for condition, changes in ambiguity.remedies.items()
        }
        if ambiguity.offer_as_is:  # which would also take for data the lines that certainly are not
            certain = []
            for each in self.spec.files:
                with _explain_read_errors(each.name), suppress(Ambiguity):
                    certain += self._with_file_name(each, line_ranges(self._open(each, self.wanted).non_data_lines()))
            if certain:
                remedies["To take every other row and value as data"] = {"as_is": True, "skip": certain}
            else:
                remedies["To take every row and value as data"] = {"as_is": True}
        problem = ambiguity.problem
        if file and len(self.spec.files) > 1 and printable(file.name) not in problem:
            problem = f"In {printable(file.name)}: {problem}"
        advice = (
            f"{condition}: {self.spec.options.advice(changes)}"
            if len(changes.get("skip", ())) <= _MOST_ADVISED
            else f"{condition}, take the lines that are not data out of the file: there are too many to name."
            for condition, changes in remedies.items()
        )
        return LeastwiseError("\n  ".join([problem, *advice]))

    def _with_file_name(self, file: File, lines: list[Any]) -> list[Any]:
        """These entries of `skip`, prefixed with the file's name if there are several files."""
        return lines if len(self.spec.files) == 1 else [f"{file.name}:{entry}" for entry in lines]


@contextmanager
def _explain_read_errors(name: str) -> Iterator[None]:
    """Turn errors of decoding, unpacking and I/O into a LeastwiseError that names the file."""
    import pyarrow as pa

    try:
        yield
    except UnicodeError as error:
        raise LeastwiseError(
            f"Cannot read {printable(name)} as text in {quoted(getattr(error, 'encoding', 'its encoding'))}. "
            f"Name its encoding with {read_option('encoding')}, or save it as UTF-8."
        ) from None
    except (OSError, pa.ArrowException, *_UNPACKING_ERRORS) as error:
        cause = printable(getattr(error, "strerror", None) or str(error))[:200]
        raise LeastwiseError(f"Cannot read {printable(name)}: {cause}. Check that it is whole and readable.") from None
