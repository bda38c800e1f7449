"""Anderson's extrapolation of a slow fixed-point iteration."""

from __future__ import annotations

from collections import deque

import numpy as np

from leastwise.core.jit import Floats

_MEMORY = 8  # steps


class Extrapolation:
    """Remembers the last steps x -> g(x) of one map g."""

    def __init__(self) -> None:
        self._ends: deque[Floats] = deque(maxlen=_MEMORY)
        self._moves: deque[Floats] = deque(maxlen=_MEMORY)

    def after(self, start: Floats, end: Floats) -> Floats:
        """The mean of the ends g(x), under the weights that make the mean of the moves g(x) - x shortest."""
        self._ends.append(end)
        self._moves.append(end - start)
        if len(self._ends) == 1:
            return end
        changes = np.diff(self._moves, axis=0)
        multiples = np.linalg.lstsq(changes @ changes.T, changes @ self._moves[-1])[0]
        return np.asarray(end - multiples @ np.diff(self._ends, axis=0))
