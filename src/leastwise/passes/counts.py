"""What became of the rows of a pass."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

MOST_UNSEEN = 100  # levels kept for a message, of those that a factor did not have in training
CHECKSUM_MODULUS = 2**53  # so that the sum survives JSON


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """`missing` counts cells by column. `unused_checksum` tells whether two passes left out the same rows."""

    read: int
    dropped: int = 0
    weightless: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unused_checksum: int = 0
    notes: tuple[str, ...] = ()

    @property
    def used(self) -> int:
        return self.read - self.dropped - self.weightless

    def __add__(self, other: Counts) -> Counts:
        unseen = {}
        for name in self.unseen | other.unseen:
            levels = {*self.unseen.get(name, ()), *other.unseen.get(name, ())}
            unseen[name] = tuple(sorted(levels)[:MOST_UNSEEN])
        return Counts(
            read=self.read + other.read,
            dropped=self.dropped + other.dropped,
            weightless=self.weightless + other.weightless,
            missing=dict(Counter(self.missing) + Counter(other.missing)),
            unseen=unseen,
            unused_checksum=(self.unused_checksum + other.unused_checksum) % CHECKSUM_MODULUS,
            notes=self.notes + other.notes,
        )
