"""One pool of threads, and a map over it whose results come in order."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from leastwise.errors import LeastwiseError, quoted

A = TypeVar("A")
B = TypeVar("B")
_LIMITS = ("LEASTWISE_NUM_THREADS", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")


class _Shared:
    """What all callers share. A forked child starts afresh, since it inherits no threads."""

    chosen: int | None = None

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.pools: dict[int, ThreadPoolExecutor] = {}
        self.blas_threads = 0  # as it was before `one_blas_thread`, while that is in force


_shared, _local = _Shared(), threading.local()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. Coefficients and errors have the same bits for any count.

    With None, the default, the count is the least of the cores available, the container's CPU quota,
    the limit on BLAS (OPENBLAS_NUM_THREADS, threadpoolctl), and the first that is set of
    LEASTWISE_NUM_THREADS, NUMBA_NUM_THREADS and OMP_NUM_THREADS.
    """
    if count is not None and (not isinstance(count, int) or count < 1):
        raise LeastwiseError(f"The thread count is {quoted(count)}. Give a whole number from 1, or None.")
    _shared.chosen = count


def thread_count() -> int:
    if getattr(_local, "alone", False):
        return 1
    if _shared.chosen:
        return _shared.chosen
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = [int(text) for name in _LIMITS if (text := os.environ.get(name, "").split(",")[0]).isdigit()]
    with _shared.lock:
        blas = _shared.blas_threads or _blas_threads()
    return min(limit for limit in (cores, _quota(), blas, *asked[:1]) if limit)


@cache
def _quota() -> int:
    try:
        allowed, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(allowed) // int(period))
    except (OSError, ValueError):  # no cgroup, or "max"
        return 0


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  SciPy brings a BLAS of its own, which must be loaded to be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _blas_threads() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=0)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS from adding threads to ours.

    The limit is process-wide, and threadpoolctl lets only the thread that set it lift it. So the first
    caller in does both, and the others leave it alone.
    """
    with _shared.lock:
        is_first = not _shared.blas_threads
        _shared.blas_threads = _shared.blas_threads or _blas_threads()
    if not is_first:
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        with _shared.lock:
            _shared.blas_threads = 0


@contextmanager
def alone() -> Iterator[None]:
    """Start no threads from this one: it is already one of a cluster's workers."""
    before, _local.alone = getattr(_local, "alone", False), True
    try:
        with one_blas_thread():
            yield
    finally:
        _local.alone = before


def _pool(count: int) -> ThreadPoolExecutor:
    with _shared.lock:
        if count not in _shared.pools:
            _shared.pools[count] = ThreadPoolExecutor(count, "leastwise", lambda: setattr(_local, "alone", True))
        return _shared.pools[count]


def ordered_map(function: Callable[[A], B], items: Iterable[A]) -> Iterator[B]:
    """map() on the pool, only a few items ahead of the consumer, so that memory stays bounded."""
    rest = iter(items)
    head = list(islice(rest, 2))
    if len(head) < 2:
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
