"""A column of a text file, and the questions that all its cells must answer, such as which decimal mark it has."""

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
from leastwise.sources.options import Doubt, Options, runs
from leastwise.sources.text import spellings
from leastwise.sources.text.chunks import rows_where
from leastwise.sources.text.spellings import kind_of

Scan = Callable[[Sequence[str]], Iterator[tuple[dict[str, Any], Ints]]]  # the columns' cells and lines, by chunk


@dataclass(frozen=True)
class Question:
    """`answer` gives None for a cell that does not tell. So do all that miss `candidates`, or match `unless`."""

    answer: Callable[[str], Any]
    candidates: str = ""
    unless: str | None = None
    first_only: bool = True  # whether the first cell that tells is enough


@dataclass
class Sighting:
    """The first cell that gave an answer, and how many did."""

    cell: str
    line: int
    count: int = 0


class ColumnSurvey:
    """`samples` has the first cells of each column that is read, by line."""

    def __init__(self, samples: Mapping[str, dict[int, str]], scan: Scan) -> None:
        self.samples = samples
        self.scan = scan
        self.kinds = {name: set(filter(None, map(kind_of, cells.values()))) for name, cells in samples.items()}
        self.answers: dict[tuple[Question, str], dict[Any, Sighting]] = {}
        self.lock = threading.Lock()

    def from_sample(self, question: Question, name: str) -> dict[Any, Sighting]:
        for line, cell in self.samples[name].items() if question.first_only else ():
            if (answer := question.answer(cell)) is not None:
                return {answer: Sighting(cell, line)}
        return {}

    def ask(self, question: Question, name: str) -> dict[Any, Sighting]:
        """The answers in order of appearance. Columns that start alike may well ask too, so they share the pass."""
        with self.lock:
            if (question, name) not in self.answers:
                if answers := self.from_sample(question, name):
                    self.answers[question, name] = answers
                else:
                    alike = [other for other, kinds in self.kinds.items() if kinds == self.kinds[name]]
                    self._read(question, [other for other in alike if not self.from_sample(question, other)])
            return self.answers[question, name]

    def _read(self, question: Question, names: list[str]) -> None:
        answers: dict[str, dict[Any, Sighting]] = {name: {} for name in names}
        for columns, lines in self.scan(names):
            for name in names:
                if not (question.first_only and answers[name]):
                    _tally(question, columns[name], lines, answers[name])
            if question.first_only and all(answers.values()):
                break
        self.answers.update(((question, name), answers[name]) for name in names)


def _tally(question: Question, cells: Any, lines: Ints, answers: dict[Any, Sighting]) -> None:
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
            answers[answer] = Sighting(cell, int(lines[row]))
        answers[answer].count += count
        if question.first_only:
            return


def only(readings: Set[str]) -> str | None:
    """The answer of a cell that allows one reading alone."""
    return min(readings) if len(readings) == 1 else None


@dataclass(frozen=True, kw_only=True)
class TextColumn:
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

    def ask(self, question: Question) -> dict[Any, Sighting]:
        return self.survey.ask(question, self.name)

    def has(self, cell: object, where: str) -> str:
        return f"Column {quoted(self.name)} has {quoted(cell)} at {where}"

    def stray(self, cells: dict[int, str], batch: Batch, expected: str, or_else: str = "") -> Doubt:
        """`cells` are by row. The first is named, and the advice covers the others too."""
        assert batch.lines is not None
        ways: dict[str, dict[str, Any]] = {
            "If it means that the value is missing": {"missing": list(dict.fromkeys(cells.values()))},
            "If the line is not data": {"skip": runs(batch.lines[list(cells)].tolist())},
        }
        row = min(cells)
        problem = f"{self.has(cells[row], batch.place(row))}, which is not {expected}. Correct the cell{or_else}."
        if len(cells) > 1:
            problem += " More cells are like it."
        return Doubt(problem, ways, or_as_is=False)
