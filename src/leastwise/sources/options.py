"""The options of `read`, and the ambiguities in a file that they settle."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any, Literal

from leastwise.errors import LeastwiseError, in_syntax, one_of, printable, quoted

Mark = str | float
Missing = Mark | Mapping[str, Mark]  # in every column, or in the one named
Skip = int | str  # 14, "20-25" or "east.csv:14"
_FIRST_YEARS = range(1000, 9901)
_SKIP = re.compile(r"(?:(?P<file>.+):)?(?P<first>[1-9][0-9]{0,15})(?:-(?P<last>[1-9][0-9]{0,15}))?", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `leastwise.read`, checked. Those that take several values are tuples."""

    separator: str | None = None
    decimal: str | None = None
    dates: tuple[str, ...] = ()
    sheet: str | int | None = None
    encoding: str | None = None
    missing: tuple[Missing, ...] = ()
    skip: tuple[Skip, ...] = ()
    header: int | Literal[False] | None = None
    as_is: bool = False
    percent: tuple[str, ...] = ()
    years_from: int | None = None

    def __post_init__(self) -> None:
        if self.separator is not None and not re.fullmatch(r'[^"\r\n\x80-\U0010ffff]', str(self.separator)):
            raise LeastwiseError(f"The separator is {quoted(self.separator)}. Give one character, 'tab' or 'space'.")
        one_of("decimal", self.decimal or ".", (".", ","))
        for order in self.dates:
            one_of("dates", order, ("dmy", "mdy", "ymd"))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise LeastwiseError(f"There is no encoding {quoted(self.encoding)}. Give one such as cp1251.") from None
        if not (self.header is None or self.header is False or (type(self.header) is int and self.header >= 1)):
            raise LeastwiseError(f"header is {quoted(self.header)}. Give its line, counting from 1, or False for none.")
        if not (self.years_from is None or (isinstance(self.years_from, int) and self.years_from in _FIRST_YEARS)):
            raise LeastwiseError(f"years_from is {quoted(self.years_from)}. Give a year in full, such as 1950.")

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {
            each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) != each.default
        }

    def missing_marks(self, column: str) -> list[str]:
        """The texts that stand for a missing value in the column."""
        marks = (entry.get(column) if isinstance(entry, Mapping) else entry for entry in self.missing)
        return [str(mark).strip() for mark in marks if mark is not None]

    def skipped(self, file: str) -> list[range]:
        """The lines to skip in a file. An entry that names a file applies to those whose paths end with that name."""
        entries = (match for entry in self.skip if (match := _SKIP.fullmatch(str(entry))))
        return [_lines(entry) for entry in entries if not entry["file"] or ends_with(file, entry["file"])]

    def skipped_files(self) -> set[str]:
        return {entry.rpartition(":")[0] for entry in self.skip if isinstance(entry, str) and ":" in entry}

    def advice(self, changes: Mapping[str, Any]) -> str:
        """The options with these changes, as the caller would type them. A list adds to what was given."""
        values = {
            name: [*getattr(self, name), *value] if isinstance(value, list) else value
            for name, value in changes.items()
        }
        keywords = ", ".join(f"{name}={_literal(name, value)}" for name, value in values.items())
        flags = " ".join(flag for name, value in values.items() for flag in _flags(name, value))
        return printable(in_syntax(python=f"lw.read(path, {keywords})", command=flags))


def _lines(entry: re.Match[str]) -> range:
    last = entry["last"] or entry["first"]
    return range(int(entry["first"]), int(last) + 1)


def ends_with(path: str, end: str) -> bool:
    """Whether `end` is the last components of `path`."""
    parts = PurePath(end).parts
    return PurePath(path).parts[-len(parts) :] == parts


def _literal(name: str, value: Any) -> str:
    if name == "dates" and len(value) == 1:
        value = value[0]
    return str(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)


def _flags(name: str, value: Any) -> Iterator[str]:
    flag = "--" + name.replace("_", "-")
    if value is True:
        yield flag
    elif value is False:
        yield f"{flag} none"
    elif name == "skip":
        yield f"{flag} {shlex.quote(','.join(map(str, value)))}"
    else:
        for entry in value if isinstance(value, list) else [value]:
            text = "{}={}".format(*next(iter(entry.items()))) if isinstance(entry, Mapping) else str(entry)
            yield f"{flag} {shlex.quote(text)}"


def as_tuple(value: Any) -> tuple[Any, ...]:
    """An option's values as a tuple: one that takes a list also takes one value, or None."""
    if value is None:
        return ()
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping | range) else (value,)


def missing_entries(missing: Any) -> Iterator[Missing]:
    for entry in as_tuple(missing):
        if isinstance(entry, Mapping):
            yield from ({str(column): _mark(mark)} for column, marks in entry.items() for mark in as_tuple(marks))
        else:
            yield _mark(entry)


def _mark(mark: Any) -> Mark:
    if isinstance(mark, bool) or not isinstance(mark, str | Real):
        raise LeastwiseError(f"missing holds {quoted(mark)}. Give numbers or words, such as [-9999, 'M'].")
    if isinstance(mark, Integral):
        return int(mark)
    return mark if isinstance(mark, str) else float(str(mark))


def skip_entries(skip: Any) -> Iterator[Skip]:
    for entry in as_tuple(skip):
        is_run = isinstance(entry, range) and entry.step == 1 and len(entry) > 0
        text = f"{entry[0]}-{entry[-1]}" if is_run else str(entry)
        match = _SKIP.fullmatch(text)
        if not (match and _lines(match)):
            raise LeastwiseError(f"skip holds {quoted(entry)}. Give lines, counting from 1, such as 14 or '20-25'.")
        yield int(text) if text.isdigit() else text


def line_ranges(lines: Iterable[int]) -> list[Skip]:
    """Line numbers as entries of `skip`, with consecutive ones joined: 2, 5, 6 and 7 give 2 and "5-7"."""
    ends: list[list[int]] = []
    for line in sorted(lines):
        if ends and ends[-1][1] == line - 1:
            ends[-1][1] = line
        else:
            ends.append([line, line])
    return [first if first == last else f"{first}-{last}" for first, last in ends]


@dataclass
class Ambiguity(Exception):
    """Raised when a file could be read in more than one way. `FileSource` turns it into a question for the user.

    `remedies` has, for each condition such as "If it is not data", the options that then apply. With `offer_as_is`, the
    last remedy is to take everything as it stands.
    """

    problem: str
    remedies: dict[str, dict[str, Any]] = field(default_factory=dict)
    offer_as_is: bool = True
