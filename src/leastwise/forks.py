"""A fork waits while another thread compiles or imports for a first fit.

A child inherits the locks that are held but not the threads that hold them, and would wait for ever.
"""

import concurrent.futures.thread  # noqa: F401  it and `logging` must lock for a fork after we do, so they load first
import importlib
import os
import sys
import threading
import time
from contextlib import ExitStack

_IMPORTED_ON_FIRST_USE = {"leastwise", "matplotlib", "numba", "numpy", "pandas", "pyarrow", "scipy", "threadpoolctl"}
_POLL_SECONDS = 0.01
_forking = threading.local()


def _another_thread_is_importing() -> bool:
    others = {thread.ident for thread in threading.enumerate()} - {threading.get_ident(), None}
    locks = getattr(importlib._bootstrap, "_module_locks", {})
    return any(
        name.partition(".")[0] in _IMPORTED_ON_FIRST_USE and getattr(lock(), "owner", None) in others
        for name, lock in locks.copy().items()
    )


def _wait_and_hold() -> None:
    """An import may need the compiler, so its lock is let go while we wait for one."""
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


def guard_forks() -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_wait_and_hold, after_in_parent=_release, after_in_child=_release)
