"""How kernels are compiled and cached: by Numba, without the GIL, and never with fastmath.

Numba's own cache watches only the file that defines a kernel, though its helpers are compiled into it, and
fails on every run once a file is damaged. Here one checksum covers the compiled code and all the source that
went into it, and a file that fails it is compiled again.
"""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps
from numba.extending import register_jitable
from numpy.typing import NDArray

from leastwise.atomic import replacing
from leastwise.errors import LeastwiseError

_CHECKSUM_BYTES = hashlib.sha256().digest_size

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting would only cost compile time.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@cache
def _core_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A checksummed cache of kernels. Numba chooses the folder, and turns compiled code into bytes and back."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = (numba.__version__, _core_digest(), self._impl.locator.get_source_stamp())
        self._cache_file = _CheckedFiles(Path(self.cache_path), self._impl.filename_base, repr(stamp))


class _CheckedFiles:
    """A file for each signature and processor, so that there is no index for two processes to race over."""

    def __init__(self, folder: Path, name: str, stamp: str) -> None:
        self.folder = folder
        self.name = name
        self.stamp = stamp

    def load(self, key: Any) -> Any:
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        payload = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != self._checksum(payload):
            return None
        saved_key, compiled = pickle.loads(payload)  # written by `save`, never by a user
        return compiled if saved_key == key else None

    def save(self, key: Any, compiled: Any) -> None:
        payload = dumps((key, compiled))
        # A full disk costs the next run a compilation, and need not end this one.
        with suppress(LeastwiseError), replacing(self._path(key)) as stream:
            stream.write(self._checksum(payload) + payload)

    def flush(self) -> None:
        for path in self.folder.glob(f"{self.name}.*.nbc"):
            path.unlink(missing_ok=True)

    def _path(self, key: Any) -> Path:
        return self.folder / f"{self.name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.nbc"

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self.stamp.encode() + payload).digest()


def kernel(function: F) -> F:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # neither the install nor the user's cache folder is writable
        dispatcher._cache = KernelCache(function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Let kernels call a function. It stays plain Python for other callers."""
    return cast(F, register_jitable(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """Inline a helper that runs on each row, where passing its arguments would cost more than its work."""
    return cast(F, register_jitable(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
