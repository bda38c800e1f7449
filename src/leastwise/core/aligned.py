"""Where arrays lie. A vector that straddles two lines of the cache is slow to store and to load again."""

import math
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, helper

_LINE = 8  # values


@helper
def address_of(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


def aligned_zeros(*shape: int) -> Floats:
    return _aligned(np.zeros(math.prod(shape) + _LINE), shape)


def aligned_empty(*shape: int) -> Floats:
    return _aligned(np.empty(math.prod(shape) + _LINE), shape)


def _aligned(room: Floats, shape: tuple[int, ...]) -> Floats:
    skipped = -(room.ctypes.data // room.itemsize) % _LINE
    return room[skipped : skipped + math.prod(shape)].reshape(shape)
