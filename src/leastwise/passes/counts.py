"""What became of the rows of a pass."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from leastwise.sources.columns import Batch

MOST_UNSEEN = 100  # levels kept for a message, of those that a factor did not have in training
CHECKSUM_MODULUS = 2**53  # so that the sum survives JSON


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """`missing` counts cells by column, and `unseen_rows` the rows at new levels, of which `unseen` has some.

    `unused_checksum` tells whether two passes left out the same rows.
    Rows that a condition `excluded` are not among those `read`. It left out the `undecided` for a missing cell.
    Neither is known if this `is_of_a_group`, since the condition came before the groups.
    """

    read: int
    dropped: int = 0
    weightless: int = 0
    alone: int = 0  # in a level of an absorbed factor
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unseen_rows: dict[str, int] = field(default_factory=dict)
    unused_checksum: int = 0
    notes: tuple[str, ...] = ()
    excluded: int = 0
    undecided: int = 0
    is_of_a_group: bool = False

    @staticmethod
    def of(batch: Batch) -> Counts:
        """If all its rows can be used."""
        return Counts(read=batch.length, notes=batch.notes, excluded=batch.excluded, undecided=batch.undecided)

    @property
    def in_the_data(self) -> int:
        return self.read + self.excluded

    @property
    def used(self) -> int:
        return self.read - self.dropped - self.weightless - self.alone

    def __add__(self, other: Counts) -> Counts:
        unseen = {}
        for name in self.unseen | other.unseen:
            levels = {*self.unseen.get(name, ()), *other.unseen.get(name, ())}
            unseen[name] = tuple(sorted(levels)[:MOST_UNSEEN])
        return Counts(
            read=self.read + other.read,
            dropped=self.dropped + other.dropped,
            weightless=self.weightless + other.weightless,
            alone=self.alone + other.alone,
            missing=dict(Counter(self.missing) + Counter(other.missing)),
            unseen=unseen,
            unseen_rows=dict(Counter(self.unseen_rows) + Counter(other.unseen_rows)),
            unused_checksum=(self.unused_checksum + other.unused_checksum) % CHECKSUM_MODULUS,
            notes=self.notes + other.notes,
            excluded=self.excluded + other.excluded,
            undecided=self.undecided + other.undecided,
        )
