"""Arrays as the kernels need them: where they lie, how they are padded, and their types.

A vector that straddles two lines of the cache is slow to store and to load again.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from leastwise.core.jit import Floats, helper
from leastwise.core.simd import LANES

_LINE = 8  # values


@helper
def address_of(array: Any) -> int:
    return np.int64(array.ctypes.data)  # type: ignore[return-value]


def as_input(values: ArrayLike | None, dtype: type = np.float64) -> NDArray[Any]:
    """Contiguous and read-only: one type, so that a kernel is compiled once. None becomes an empty array."""
    view: NDArray[Any] = np.ascontiguousarray(() if values is None else values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def whole_vectors(count: int) -> int:
    return math.ceil(count / LANES) * LANES


def aligned_zeros(*shape: int) -> Floats:
    return _aligned(np.zeros(math.prod(shape) + _LINE), shape)


def aligned_empty(*shape: int) -> Floats:
    return _aligned(np.empty(math.prod(shape) + _LINE), shape)


def _aligned(room: Floats, shape: tuple[int, ...]) -> Floats:
    skipped = -(room.ctypes.data // room.itemsize) % _LINE
    return room[skipped : skipped + math.prod(shape)].reshape(shape)
