"""The thread pool, an ordered map over it, and the limits on BLAS's own threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from leastwise.errors import LeastwiseError, quoted
from leastwise.forks import threads_in_leastwise, wait_for_numerical_calls

A = TypeVar("A")
B = TypeVar("B")
_LIMITS = ("LEASTWISE_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
_LARGE_BLOCK = 2**25 - 2**13  # bytes; glibc does not raise its thresholds for a block of over 32 MiB


class _Shared:
    """The state that all threads share."""

    def __init__(self) -> None:
        self.chosen: int | None = None
        self.lock = threading.Lock()
        self.pools: dict[int, ThreadPoolExecutor] = {}
        self.blas_holders = 0  # threads that are inside `one_blas_thread`
        self.blas_limits: dict[Any, int] = {}  # by library, as they were before the first of those came in


class _Local(threading.local):
    """The state of one thread."""

    is_single_threaded = False
    holds_blas = False
    during_fork: ExitStack


_shared = _Shared()
_local = _Local()


def _before_fork() -> None:
    """Keep new calls of leastwise from using BLAS's threads, and wait for those that are under way."""
    _local.during_fork = ExitStack()
    try:
        if threads_in_leastwise():
            _local.during_fork.enter_context(one_blas_thread())
            wait_for_numerical_calls()
    finally:
        _shared.lock.acquire()


def _after_fork() -> None:
    _shared.lock.release()
    _local.during_fork.close()


def _after_fork_in_child() -> None:
    """Reset the shared state in a forked child, which has only the thread that forked it."""
    _shared.pools = {}
    _shared.blas_holders = 1 if _local.holds_blas else 0
    _restore_blas_if_free()
    _after_fork()


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. Coefficients and standard errors have the same bits for any count.

    With None, the default, the count is the least of the cores available, the container's CPU quota, the limit on BLAS
    (OPENBLAS_NUM_THREADS, threadpoolctl), and the first that is set of LEASTWISE_NUM_THREADS, NUMBA_NUM_THREADS and
    OMP_NUM_THREADS.

    >>> import leastwise as lw
    >>> lw.set_threads(1)
    >>> lw.set_threads(None)
    """
    if count is not None and (not isinstance(count, int) or count < 1):
        raise LeastwiseError(f"The thread count is {quoted(count)}. Give a whole number from 1, or None.")
    _shared.chosen = count


def thread_count() -> int:
    """The number of threads to use, as `set_threads` describes. It is 1 on a pool's or a cluster's worker."""
    if _local.is_single_threaded:
        return 1
    if _shared.chosen:
        return _shared.chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = [int(text) for name in _LIMITS if (text := os.environ.get(name, "").split(",")[0]).isdigit()]
    libraries = _blas()
    with _shared.lock:
        blas = min((_shared.blas_limits.get(library) or library.num_threads for library in libraries), default=0)
    return min(limit for limit in (cores, _cpu_quota(), blas, *asked[:1]) if limit)


@cache
def _cpu_quota() -> int:
    """The cgroup's CPU quota in cores, rounded up; 0 if there is none."""
    try:
        allowed, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(allowed) // int(period))
    except (OSError, ValueError):  # no cgroup, or "max"
        return 0


@cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _has_limit_per_thread(library: Any) -> bool:
    """Whether a BLAS has a limit for each thread. The OpenBLAS in NumPy's wheels has one for the whole process."""
    if library.internal_api == "openblas":
        return bool(library.threading_layer == "openmp")
    return bool(library.internal_api == "mkl")


def _set_limits(limits: dict[Any, int]) -> None:
    for library, count in limits.items():
        if library.internal_api == "openblas":
            # threadpoolctl ignores all threads but the first to set a limit, and ours are lifted by the last.
            library.clear_controlling_thread(force=True)
            library.set_num_threads(count)
            library.clear_controlling_thread()
        else:
            library.set_num_threads(count)


def _restore_blas_if_free() -> None:
    if not _shared.blas_holders:
        _set_limits({library: n for library, n in _shared.blas_limits.items() if not _has_limit_per_thread(library)})
        _shared.blas_limits = {}


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, so that it adds none to the pool's. Its rounding depends on their number.

    A limit on the whole process stays until the last thread that is inside has left.
    """
    if _local.holds_blas:
        yield
        return
    libraries = _blas()
    with _shared.lock:
        limits = {library: library.num_threads for library in libraries}
        if not _shared.blas_holders:
            _shared.blas_limits = limits
        _shared.blas_holders += 1
        _local.holds_blas = True
        _set_limits(dict.fromkeys(libraries, 1))
    try:
        yield
    finally:
        with _shared.lock:
            _set_limits({library: n for library, n in limits.items() if _has_limit_per_thread(library)})
            _local.holds_blas = False
            _shared.blas_holders -= 1
            _restore_blas_if_free()


@contextmanager
def single_threaded() -> Iterator[None]:
    """Start no threads from this one, for the pool or for BLAS: it is already one of a cluster's workers."""
    before = _local.is_single_threaded
    _local.is_single_threaded = True
    try:
        with one_blas_thread():
            yield
    finally:
        _local.is_single_threaded = before


def _start_worker(libraries: list[Any]) -> None:
    _local.is_single_threaded = True
    with _shared.lock:
        _set_limits({library: 1 for library in libraries if _has_limit_per_thread(library)})


def _pool(count: int) -> ThreadPoolExecutor:
    libraries = _blas()
    with _shared.lock:
        if count not in _shared.pools:
            _shared.pools[count] = ThreadPoolExecutor(
                count, "leastwise", initializer=_start_worker, initargs=(libraries,)
            )
        return _shared.pools[count]


@cache
def keep_freed_arrays() -> None:
    """Make glibc keep freed memory, for work in which the threads make and drop many arrays of some megabytes.

    glibc hands a thread's freed memory back to the system at once, and each new array then faults its pages in again,
    which can be a third of the time. It keeps twice the largest block that was ever freed, so one is freed, untouched.
    """
    np.empty(_LARGE_BLOCK, dtype=np.uint8)


def ordered_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """map() on the pool, only a few items ahead of the consumer, so that memory stays bounded."""
    rest = iter(items)
    head = list(islice(rest, 2))
    if len(head) <= 1:
        return map(function, head)
    return _map_in_threads(function, chain(iter(head), rest))


def _map_in_threads(function: Callable[[A], B], items: Iterator[A]) -> Iterator[B]:
    count = thread_count()
    if count == 1:
        yield from map(function, items)
        return
    pending: deque[Future[B]] = deque()
    try:
        for item in items:
            pending.append(_pool(count).submit(function, item))
            if len(pending) > count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
