"""Sums by the pair of groups that a row is in, such as its firm and its year."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from leastwise.passes.groups import Groups, SumsByGroup, end_to_end, pairs_of
from leastwise.sources.columns import Column


@dataclass(frozen=True, slots=True)
class SumsByPair:
    """As `SumsByGroup`, but each of the `parts` has two tables, with an entry in both for each of its rows."""

    firsts: tuple[Column, ...]
    seconds: tuple[Column, ...]
    parts: tuple[Any, ...]

    @staticmethod
    def of(first: Groups, second: Groups, add_up: Callable[[Groups], SumsByGroup]) -> SumsByPair:
        """From two groupings of some rows. `add_up` sums those rows by any grouping."""
        pairs, firsts, seconds = pairs_of(first, second)
        return SumsByPair((firsts,), (seconds,), add_up(pairs).parts)

    def __add__(self, other: SumsByPair) -> SumsByPair:
        both = SumsByPair(self.firsts + other.firsts, self.seconds + other.seconds, self.parts + other.parts)
        return both.merged() if SumsByGroup(both.firsts, both.parts).is_worth_merging else both

    def merged(self) -> SumsByPair:
        """With each pair once."""
        if len(self.parts) == 1:
            return self
        first, second = self.groupings()
        return SumsByPair.of(first, second, self.regrouped)

    def groupings(self) -> tuple[Groups, Groups]:
        """Of the rows of all the parts."""
        return Groups.of(end_to_end(self.firsts)), Groups.of(end_to_end(self.seconds))

    def regrouped(self, groups: Groups) -> SumsByGroup:
        return SumsByGroup(self.firsts, self.parts).regrouped(groups)
