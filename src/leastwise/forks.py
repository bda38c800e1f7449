"""Fork safety: a fork waits while another thread compiles, imports for a first fit, or is in a call of BLAS.

A child inherits the locks that are held but not the threads that hold them, and would wait for ever. And OpenBLAS ends
its threads at a fork, so that a call which is using them never returns.
"""

import concurrent.futures.thread  # noqa: F401  it and `logging` must lock for a fork after we do, so they load first
import importlib
import os
import re
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from types import FrameType

_IMPORTED_ON_FIRST_USE = {"leastwise", "matplotlib", "numba", "numpy", "pandas", "pyarrow", "scipy", "threadpoolctl"}
_CALLERS_OF_BLAS = ("leastwise.", "numpy.", "scipy.")
# These never call BLAS, and may wait for a lock, a pipe or a disk for any length of time.
_BLOCKING_MODULES = re.compile(
    r"leastwise\.(atomic|cli|forks|progress|sources|store|threads|model\.prediction_files)\b"
)
_POLL_SECONDS = 0.01
_forking = threading.local()


def _another_thread_is_importing() -> bool:
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident(), None}
    locks = getattr(importlib._bootstrap, "_module_locks", {})
    return any(
        name.partition(".")[0] in _IMPORTED_ON_FIRST_USE and getattr(lock(), "owner", None) in others
        for name, lock in locks.copy().items()
    )


def _hold_compiler_lock() -> None:
    """Take Numba's compiler lock, at a moment when no other thread is importing.

    An import may need the compiler, so the lock is released while waiting for one.
    """
    while True:
        _forking.held = ExitStack()
        compiler = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
        if compiler:
            _forking.held.enter_context(compiler)
        if not _another_thread_is_importing():
            return
        _release()
        time.sleep(_POLL_SECONDS)


def _release() -> None:
    _forking.held.close()


def threads_in_leastwise() -> dict[int, FrameType]:
    """The innermost frame of each other thread that is inside a call of leastwise."""
    return {
        ident: innermost
        for ident, innermost in sys._current_frames().items()
        if ident != threading.get_ident()
        and any(_module_of(frame).startswith("leastwise.") for frame, _ in traceback.walk_stack(innermost))
    }


def wait_for_numerical_calls() -> None:
    """Wait until each thread in leastwise that may be in a call of BLAS has moved on from it."""
    calls = {ident: (frame, frame.f_lasti) for ident, frame in threads_in_leastwise().items()}
    for ident, (frame, instruction) in calls.items():
        if _module_of(frame).startswith(_CALLERS_OF_BLAS) and not _BLOCKING_MODULES.match(_module_of(frame)):
            while sys._current_frames().get(ident) is frame and frame.f_lasti == instruction:
                time.sleep(_POLL_SECONDS)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def guard_forks() -> None:
    """Register the handlers that make a fork wait for compilation and imports."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_hold_compiler_lock, after_in_parent=_release, after_in_child=_release)
