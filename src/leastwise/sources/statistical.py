"""Stata, SPSS and SAS files as Arrow columns, with their value labels and their precision."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from leastwise.errors import LeastwiseError, missing_extra, printable
from leastwise.sources.columns import Batch, Column, Labels, Needs, Numbers
from leastwise.sources.convert import to_column
from leastwise.sources.folders import File
from leastwise.sources.formats import Seen, Task
from leastwise.sources.levels import number_label, respelt, text_level
from leastwise.sources.options import Options
from leastwise.sources.text.spellings import TWO_LETTERS
from leastwise.sources.typed import Contents, TypedReader
from leastwise.sources.value_labels import Coding, ValueLabels, coding_of, labelled

_DAYS_FROM_1960 = 3_653  # to 1970
_STATA_DATE = re.compile(r"%-?(t?d|(?P<with_time>t[cC]))")


class StatisticalFile:
    """A Stata, SPSS or SAS file, read by pyreadstat. Codes that the file declares as missing become missing."""

    def __init__(self, file: File, kind: str, options: Options) -> None:
        self.options = options
        self._name = file.name
        encoding = {"encoding": options.encoding} if options.encoding else {}
        self._read = partial(self._call, f"read_{kind}", file.path, **encoding)
        _, self.metadata = self._read(metadataonly=True)
        self._is_stata = kind == "dta"
        self._labels = self.metadata.variable_value_labels
        catalogs = [file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat")]
        if kind == "sas7bdat" and (catalog := next(filter(Path.is_file, catalogs), None)):
            formats = self._call("read_sas7bcat", catalog)[1].value_labels
            by_name = self.metadata.variable_to_label.items()
            self._labels = {name: formats[form] for name, form in by_name if form in formats}

    def _call(self, function: str, path: Path, **keywords: Any) -> Any:
        try:
            import pyreadstat
        except ImportError as error:
            cause = f"{printable(self._name)} is a Stata, SPSS or SAS file."
            raise LeastwiseError(f"{cause} {missing_extra('stata', error)}") from None
        try:
            return getattr(pyreadstat, function)(str(path), output_format="dict", **keywords)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
            raise OSError(error) from None

    def labels(self, name: str) -> ValueLabels:
        """A column's value labels, without those of Stata's missing values."""
        labels = {} if self.options.as_is else self._labels.get(name, {})
        is_text = self.metadata.readstat_variable_types[name] == "string"
        return {code: label for code, label in labels.items() if isinstance(code, str) == is_text}

    def columns(self, names: Sequence[str], spelt_as: Sequence[str]) -> list[Any]:
        """Read these columns as Arrow arrays, applying the user's missing marks for the names they are `spelt_as`."""
        columns, _ = self._read(usecols=list(names))
        return [
            self._array(name, columns[name], self.options.missing_marks(spelt))
            for name, spelt in zip(names, spelt_as, strict=True)
        ]

    def _array(self, name: str, values: list[Any], marks: list[str]) -> Any:
        stored = self.metadata.readstat_variable_types[name]
        array = pa.array(values, from_pandas=True)
        if stored == "float" and pa.types.is_floating(array.type):
            array = array.cast(pa.float32())
        missing: list[Any] = [code for code, label in self.labels(name).items() if label in marks]
        if pa.types.is_string(array.type):
            missing += ["", *marks]
        elif pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
            for mark in marks:
                with suppress(ValueError):
                    missing.append(float(mark))
        if not missing:
            return array
        comparable = array.cast(pa.float64()) if pa.types.is_integer(array.type) else array
        return pc.if_else(pc.is_in(comparable, pa.array(missing, comparable.type)), None, array)

    def with_stata_dates(self, name: str, array: Any) -> Any:
        """The array, as dates if Stata shows it so. pyreadstat knows only the commonest formats."""
        shown = _STATA_DATE.match(self.metadata.original_variable_types[name] or "") if self._is_stata else None
        if not shown or not (pa.types.is_floating(array.type) or pa.types.is_integer(array.type)):
            return array
        milliseconds = pc.multiply(array.cast(pa.float64()), 1.0 if shown["with_time"] else 86_400e3)
        since_1970 = pc.round(pc.subtract(milliseconds, _DAYS_FROM_1960 * 86_400e3))
        return since_1970.cast(pa.int64()).cast(pa.timestamp("ms"))


class StatisticalReader(TypedReader):
    """The reader of a Stata, SPSS or SAS file. It reads the columns that are needed into memory."""

    def __init__(self, name: str, file: StatisticalFile, wanted: Sequence[str], *, every_column: bool) -> None:
        contents = Contents(names=file.metadata.column_names, length=file.metadata.number_rows, tables=self._tables)
        super().__init__(name, contents, wanted, every_column=every_column)
        self.file = file
        self._codings: dict[str, Coding] = {}
        self._with_na: set[str] = set()
        self._relabelled: set[str] = set()
        self._retyped: dict[str, Any] = {}

    def value_labels(self, name: str) -> ValueLabels:
        return self.file.labels(self.stored[name]) if name in self.stored else {}

    def codings(self, names: Sequence[str]) -> dict[str, Coding]:
        present = [name for name in names if name in self.stored]
        arrays = self.file.columns([self.stored[name] for name in present], present)
        return {name: coding_of(self.value_labels(name), array) for name, array in zip(present, arrays, strict=True)}

    def labelled_codes(self, name: str) -> frozenset[float]:
        labels = self._codings[name].labels if name in self._codings else {}
        return frozenset(float(code) for code, label in labels.items() if _names_a_number(code, label))

    def tasks(self, needs: Needs, seen: Seen) -> Iterator[Task]:
        for task, done in super().tasks(needs, seen):
            yield partial(self._run_task, task), done

    def _run_task(self, task: Callable[[], Batch]) -> Batch:
        batch = task()
        rows = slice(batch.start, batch.start + batch.length)
        columns = {name: self._with_stored(name, column, rows) for name, column in batch.read().items()}
        return replace(batch, read=columns.copy)

    def _with_stored(self, name: str, column: Column, rows: slice) -> Column:
        """The column with what older models read beside it: a float64 for a float or a date, and one file's labels."""
        if isinstance(column, Numbers):
            stored = self._retyped.get(name)
            return (
                column
                if stored is None
                else replace(column, stored=to_column(stored[rows].cast(pa.float64()), name, "number", str))
            )
        if name in self._with_na:
            return respelt(column, (None if level == "NA" else level for level in column.levels))
        if name in self._relabelled and column.aliases:
            return replace(column, stored=Labels.of(column.codes, column.aliases))
        return column

    def _tables(self, needs: Needs) -> Iterator[Any]:
        spelt = {stored: name for name, stored in self.stored.items()}
        names = [spelt[stored] for stored in needs]
        shared = self.codebook.codings(names) if self.codebook else {}
        fields = []
        arrays = []
        for stored, name, array in zip(needs, names, self.file.columns(list(needs), names), strict=True):
            labels = self.file.labels(stored)
            file_coding = coding_of(labels, array) if labels or name in shared else None
            if file_coding:
                coding = self._codings[name] = shared.get(name, file_coding)
                field, values = labelled(stored, array, labels, coding, needs[stored])
                if coding.is_categorical != (labels.keys() >= file_coding.codes):
                    self._relabelled.add(name)
            else:
                values = array if needs[stored] == "number" else self.file.with_stata_dates(stored, array)
                field = pa.field(stored, values.type)
                if not self.file.options.as_is and _has_na_for_missing(array):
                    self._with_na.add(name)
            if array.type == pa.float32() or (values is not array and not file_coding):
                self._retyped[name] = array
            fields.append(field)
            arrays.append(values)
        yield pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _names_a_number(code: Any, label: str) -> bool:
    return not isinstance(code, str) and text_level(label) != number_label(code)


def _has_na_for_missing(array: Any) -> bool:
    """Whether the text NA would mean a missing value in this column.

    These formats have no missing text, so R writes NA. But beside blanks, or codes such as EU, that is a value.
    """
    if not pa.types.is_string(array.type) or array.null_count:
        return False
    return not pc.all(pc.match_substring_regex(array, f"^{TWO_LETTERS}$")).as_py()
