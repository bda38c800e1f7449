"""How kernels are compiled: by Numba, without the GIL, cached, and never with fastmath."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from leastwise.core.cache import KernelCache

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting would only cost compile time.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: F) -> F:
    """A compiled function that Python calls."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """A function that kernels call. It stays plain Python for other callers."""
    return cast(F, register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A helper that is called for each row, where passing its arguments would cost more than its work."""
    return cast(F, register_jitable(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
