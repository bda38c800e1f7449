"""How the levels of several factors are numbered in one run."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int32]
NO_LEVEL = -1


def largest_first(sizes: Sequence[int]) -> list[int]:
    """The positions of the factors with these numbers of levels, in the order that they are numbered in."""
    return sorted(range(len(sizes)), key=lambda factor: -sizes[factor])


def spans_of(sizes: Sequence[int]) -> list[slice]:
    """The numbers of each factor's levels."""
    spans = {}
    start = 0
    for factor in largest_first(sizes):
        spans[factor] = slice(start, start + sizes[factor])
        start += sizes[factor]
    return [spans[factor] for factor in range(len(sizes))]
