"""Properties of a text column that may take a pass over its cells to find, such as its decimal mark."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

from leastwise.caching import cached_property
from leastwise.core.jit import Ints
from leastwise.errors import quoted
from leastwise.sources.columns import Batch
from leastwise.sources.formats import Seen
from leastwise.sources.levels import tidy
from leastwise.sources.options import Ambiguity, Options, line_ranges
from leastwise.sources.text import spellings
from leastwise.sources.text.chunks import rows_where
from leastwise.sources.text.spellings import kind_of

Scan = Callable[[Sequence[str]], Iterator[tuple[dict[str, Any], Ints]]]  # the columns' cells and lines, by chunk


@dataclass(frozen=True)
class Question:
    """A property to find from a column's cells.

    `answer` gives None for a cell that does not show it. A pass tries only the cells that match the pattern
    `candidates` and do not match `unless`.
    """

    answer: Callable[[str], Any]
    candidates: str = ""
    unless: str | None = None
    first_only: bool = True  # whether the first answer is enough


@dataclass
class Occurrence:
    """The first cell that gave an answer, and how many did."""

    cell: str
    line: int
    count: int = 0


class ColumnSurvey:
    """The answers to questions about one file's columns, from the first rows or else from a pass.

    `samples` has the first cells of each column that is read, by line.
    """

    def __init__(self, samples: Mapping[str, dict[int, str]], scan: Scan) -> None:
        self.samples = samples
        self.scan = scan
        self.kinds = {name: set(filter(None, map(kind_of, cells.values()))) for name, cells in samples.items()}
        self.answers: dict[tuple[Question, str], dict[Any, Occurrence]] = {}
        self.lock = threading.Lock()

    def from_sample(self, question: Question, name: str) -> dict[Any, Occurrence]:
        """The first answer among the column's first cells. Empty if they have none, or the question needs all."""
        for line, cell in self.samples[name].items() if question.first_only else ():
            if (answer := question.answer(cell)) is not None:
                return {answer: Occurrence(cell, line)}
        return {}

    def ask(self, question: Question, name: str) -> dict[Any, Occurrence]:
        """The column's answers in order of appearance. Columns whose first cells are of like kinds share the pass."""
        with self.lock:
            if (question, name) not in self.answers:
                if answers := self.from_sample(question, name):
                    self.answers[question, name] = answers
                else:
                    alike = [other for other, kinds in self.kinds.items() if kinds == self.kinds[name]]
                    self._read(question, [other for other in alike if not self.from_sample(question, other)])
            return self.answers[question, name]

    def _read(self, question: Question, names: list[str]) -> None:
        answers: dict[str, dict[Any, Occurrence]] = {name: {} for name in names}
        for columns, lines in self.scan(names):
            for name in names:
                if not (question.first_only and answers[name]):
                    _tally(question, columns[name], lines, answers[name])
            if question.first_only and all(answers.values()):
                break
        self.answers.update(((question, name), answers[name]) for name in names)


def _tally(question: Question, cells: Any, lines: Ints, answers: dict[Any, Occurrence]) -> None:
    is_candidate = pc.match_substring_regex(cells, question.candidates)
    if question.unless:
        is_candidate = pc.and_not(is_candidate, pc.match_substring_regex(cells, question.unless))
    distinct = pc.value_counts(cells.filter(is_candidate))
    for k, (cell, count) in enumerate(zip(distinct.field(0).to_pylist(), distinct.field(1).to_pylist(), strict=True)):
        answer = question.answer(tidy(cell))
        if answer is None:
            continue
        if answer not in answers:
            row = rows_where(pc.equal(cells, distinct.field(0)[k]))[0]
            answers[answer] = Occurrence(cell, int(lines[row]))
        answers[answer].count += count
        if question.first_only:
            return


def only_element(readings: Set[str]) -> str | None:
    """The single element of the set, or None if it has more or fewer."""
    return min(readings) if len(readings) == 1 else None


@dataclass(frozen=True, kw_only=True)
class TextColumn:
    """One column of a text file: its first cells, the survey of the rest, and the options for reading it."""

    name: str
    survey: ColumnSurvey
    options: Options
    seen: Seen

    @cached_property
    def sample(self) -> list[str]:
        return list(self.survey.samples[self.name].values())

    @cached_property
    def values(self) -> list[str]:
        """The cells of the sample that are not missing."""
        return [cell for cell in self.sample if not spellings.is_missing(cell)]

    def ask(self, question: Question) -> dict[Any, Occurrence]:
        return self.survey.ask(question, self.name)

    def cite(self, cell: object, where: str) -> str:
        """The opening of a message about one cell."""
        return f"Column {quoted(self.name)} has {quoted(cell)} at {where}"

    def bad_cell_error(self, cells: dict[int, str], batch: Batch, expected: str, or_else: str = "") -> Ambiguity:
        """The error for `cells`, by row, that are not of the expected type. It names the first, and advises on all."""
        assert batch.lines is not None
        remedies: dict[str, dict[str, Any]] = {
            "If it means that the value is missing": {"missing": list(dict.fromkeys(cells.values()))},
            "If the line is not data": {"skip": line_ranges(batch.lines[list(cells)].tolist())},
        }
        row = min(cells)
        problem = f"{self.cite(cells[row], batch.place(row))}, which is not {expected}. Correct the cell{or_else}."
        if len(cells) > 1:
            problem += " More cells are like it."
        return Ambiguity(problem, remedies, offer_as_is=False)
