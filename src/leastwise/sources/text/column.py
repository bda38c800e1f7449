"""One column of a text file, as its readers of numbers, dates and labels all know it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from leastwise.caching import cached_property
from leastwise.errors import quoted
from leastwise.sources.columns import Batch
from leastwise.sources.options import Doubt, Options, runs
from leastwise.sources.reading import Seen
from leastwise.sources.text import spellings
from leastwise.sources.text.survey import ColumnSurvey, Question, Sighting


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
