"""Default folds: each run of K usable rows is dealt to the K folds in a seeded random order.

That needs no count of the rows, balances the folds to within one row, and depends on position alone.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Ints
from leastwise.passes.model_rows import scrambled


@dataclass(frozen=True, slots=True)
class Dealer:
    """`dealt` rows came before these, in an earlier call."""

    folds: int
    seed: int
    dealt: int = 0

    def deal(self, start: int, count: int, partition: int = 0) -> Ints:
        """The folds of the usable rows numbered start to start + count."""
        k, start = self.folds, start + self.dealt
        first, end = start // k * k, -(-(start + count) // k) * k
        key = scrambled(scrambled(np.array([self.seed])).view(np.int64) ^ partition).view(np.int64)
        dealt: Ints = scrambled(np.arange(first, end) + key).reshape(-1, k).argsort(axis=1).ravel()
        return dealt[start - first : start - first + count]
