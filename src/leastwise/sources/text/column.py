"""One column of a text file, as its readers of numbers, dates and labels all know it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leastwise.errors import quoted
from leastwise.sources.columns import Batch
from leastwise.sources.formats import Seen
from leastwise.sources.options import Doubt, Options
from leastwise.sources.text import spellings
from leastwise.sources.text.survey import Question, Sighting, Survey


@dataclass(frozen=True)
class TextColumn:
    name: str
    survey: Survey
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

    def in_all_files(self, topic: str) -> set[Any]:
        """What the files have shown of this column so far. Each adds its own."""
        return self.seen.setdefault((topic, self.name), set())

    def has(self, cell: object, place: str) -> str:
        return f"Column {quoted(self.name)} has {quoted(cell)} at {place}"

    def stray(self, cell: str, batch: Batch, row: int, expected: str, or_else: str = "") -> Doubt:
        assert batch.lines is not None
        ways: dict[str, dict[str, Any]] = {
            "If it means that the value is missing": {"missing": [cell]},
            "If the line is not data": {"skip": [int(batch.lines[row])]},
        }
        problem = f"{self.has(cell, batch.place(row))}, which is not {expected}. Correct the cell{or_else}."
        return Doubt(problem, ways, or_as_is=False)
