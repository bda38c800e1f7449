"""The few rows that come first by some key, gathered in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats
from leastwise.inference.influence import Columns


@dataclass(frozen=True)
class Top:
    """The `size` rows with the largest keys."""

    size: int
    keys: Floats
    columns: Columns

    @staticmethod
    def of(size: int, keys: Floats, columns: Columns) -> Top:
        best = np.argpartition(-keys, size)[:size] if len(keys) > size else np.arange(len(keys))
        best = best[np.argsort(-keys[best], kind="stable")]
        return Top(size, keys[best], {name: values[best] for name, values in columns.items()})

    def __add__(self, other: Top) -> Top:
        columns = {
            name: np.concatenate([values, other.columns[name]])
            for name, values in self.columns.items()
            if name in other.columns
        }
        return Top.of(self.size, np.concatenate([self.keys, other.keys]), columns)
