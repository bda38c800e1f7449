"""The one warning about the rows that many fits could not answer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from leastwise.errors import counted, listing
from leastwise.many.members import FitsParts
from leastwise.many.passes.grouping import Label
from leastwise.model.prediction_warnings import warn_the_caller

_MOST_WARNINGS = 3  # that are spelt out, of those that single groups give


@dataclass
class Complaints:
    """What one warning is to say: the source's `notes`, the rows `without_fit` by cause, and the members' `own`."""

    notes: list[str] = field(default_factory=list)
    without_fit: Counter[str] = field(default_factory=Counter)
    own: dict[str, None] = field(default_factory=dict)

    def add_own(self, parts: FitsParts, label: Label, messages: list[str]) -> None:
        for message in messages:
            self.own[f"In {parts.name_of_group(label)}: {message}" if label else message] = None

    def warn(self, outcome: str) -> None:
        sentences = list(self.notes)
        if self.without_fit:
            count = sum(self.without_fit.values())
            subject = "1 row is" if count == 1 else f"{count:,} rows are"
            causes = listing(cause for cause, _ in self.without_fit.most_common())
            sentences.append(f"{subject} {outcome}, since there is no fit for: {causes}.")
        sentences += list(self.own)[:_MOST_WARNINGS]
        if len(self.own) > _MOST_WARNINGS:
            sentences.append(f"There are {counted(len(self.own) - _MOST_WARNINGS, 'more such warning')}.")
        if sentences:
            warn_the_caller(" ".join(sentences))
