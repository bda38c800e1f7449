"""The few rows that come first by some key, gathered in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.model.influence import Columns

_THINNING = 16  # one key in this many is looked at first


def largest(size: int, keys: Floats) -> Ints:
    """The positions of the `size` largest keys, the largest first."""
    few = keys[::_THINNING]
    bar = np.partition(few, -size)[-size] if len(few) > size else -np.inf  # it rules out most of the others
    candidates = np.flatnonzero(~(keys < bar))
    if len(candidates) > size:
        candidates = candidates[np.argpartition(-keys[candidates], size)[:size]]
    return candidates[np.argsort(-keys[candidates], kind="stable")]


@dataclass(frozen=True)
class Top:
    """The `size` rows with the largest keys."""

    size: int
    keys: Floats
    columns: Columns

    @staticmethod
    def of(size: int, keys: Floats, columns: Columns) -> Top:
        best = largest(size, keys)
        return Top(size, keys[best], {name: values[best] for name, values in columns.items()})

    def __add__(self, other: Top) -> Top:
        columns = {
            name: np.concatenate([values, other.columns[name]])
            for name, values in self.columns.items()
            if name in other.columns
        }
        return Top.of(self.size, np.concatenate([self.keys, other.keys]), columns)
