"""The value labels of Stata, SPSS and SAS files, and whether they make a column categorical."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from leastwise.adding import added_by_key
from leastwise.sources.columns import Kind
from leastwise.sources.convert import coded_field
from leastwise.sources.convert import label as level_of
from leastwise.sources.levels import text_level

if TYPE_CHECKING:
    from leastwise.sources.formats import FileReader

ValueLabels = dict[Any, str]  # by code


@dataclass(frozen=True)
class Coding:
    """One column's value `labels`, and the `codes` that occur in it. Those of several files add."""

    labels: ValueLabels
    codes: frozenset[Any]
    has_conflict: bool = False  # whether a code has two labels

    def __add__(self, other: Coding) -> Coding:
        differ = any(self.labels.get(code, label) != label for code, label in other.labels.items())
        return Coding(
            other.labels | self.labels, self.codes | other.codes, self.has_conflict or other.has_conflict or differ
        )

    @property
    def is_categorical(self) -> bool:
        """Whether each value has a label. Labels on some values only mark a scale, as do those that spell a number."""
        if not self.codes or not self.labels.keys() >= self.codes:
            return self.has_conflict
        return 2 * sum(text_level(self.labels[code]) == level_of(code) for code in self.codes) <= len(self.codes)


class Codebook:
    """The codings of the columns in all the files that are read together, so that each file is read alike.

    `readers` opens the files for the columns that it is given.
    """

    def __init__(self, readers: Callable[[Sequence[str]], Iterable[FileReader]]) -> None:
        self._readers = readers
        self._asked: set[str] = set()
        self._codings: dict[str, Coding] = {}

    def codings(self, names: Sequence[str]) -> dict[str, Coding]:
        """The codings of the columns that have labels in any file, among these and those asked for before."""
        if new := [name for name in names if name not in self._asked]:
            readers = list(self._readers(new))
            with_labels = [name for name in new if any(reader.value_labels(name) for reader in readers)]
            for reader in readers if with_labels else ():
                self._codings = added_by_key(self._codings, reader.codings(with_labels))
            self._asked.update(new)
        return self._codings


def coding_of(labels: ValueLabels, array: Any) -> Coding:
    return Coding(labels, frozenset(array.drop_null().unique().to_pylist()))


def labelled(name: str, array: Any, file_labels: ValueLabels, coding: Coding, need: Kind | None) -> tuple[Any, Any]:
    """A column's Arrow field and array: categories in the order of their codes, if the coding is categorical.

    One that is not categorical keeps its labels only if it is read as levels, as their aliases.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    if not (coding.is_categorical or need == "label") or need in ("number", "date") or pa.types.is_null(array.type):
        return pa.field(name, array.type), array
    labels = coding.labels | file_labels
    is_text = pa.types.is_string(array.type)
    codes = sorted(
        code
        for code in {*(file_labels if coding.has_conflict else labels), *coding.codes}
        if isinstance(code, str) == is_text
    )
    entries = pa.array(codes).cast(array.type, safe=False)
    spelt = [str(level_of(code)) for code in entries.to_numpy(zero_copy_only=False)]
    names = [labels.get(code, level) for code, level in zip(codes, spelt, strict=True)]
    if len(set(map(text_level, names))) < len(names):  # codes that share a label stay apart
        names = [f"{label} ({code})" for label, code in zip(names, codes, strict=True)]
    levels, aliases = (names, spelt) if coding.is_categorical else (spelt, list(map(text_level, names)))
    categories = pa.DictionaryArray.from_arrays(pc.index_in(array, entries), levels)
    return coded_field(name, categories.type, None if is_text else list(map(float, spelt)), aliases), categories
