"""Fits from several threads at once, and forks in the middle of them."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import scipy.linalg  # noqa: F401  its BLAS must be loaded to be listed
from threadpoolctl import threadpool_info, threadpool_limits

import leastwise as lw
from leastwise import threads
from leastwise.caching import cached_property
from leastwise.threads import one_blas_thread, ordered_map
from tests.support import sample

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def blas_limits():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def other():
    """Runs calls on one other thread."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def test_the_limit_stays_until_the_last_thread_leaves(other):
    first, second = ExitStack(), ExitStack()
    with threadpool_limits(2):
        first.enter_context(one_blas_thread())
        other(second.enter_context, one_blas_thread())
        first.close()
        assert other(blas_limits) == {1}
        other(second.close)
        assert blas_limits() == {2}


class PerThreadLibrary(threading.local):
    internal_api = "mkl"
    num_threads = 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_a_limit_that_belongs_to_a_thread_is_set_and_lifted_there(other, monkeypatch):
    library = PerThreadLibrary()
    monkeypatch.setattr(threads, "_blas", lambda: [library])
    monkeypatch.setattr(threads._shared, "pools", {})
    monkeypatch.setattr(threads._shared, "chosen", 2)
    second = ExitStack()
    with one_blas_thread():
        other(second.enter_context, one_blas_thread())
        assert set(ordered_map(lambda _: library.num_threads, range(9))) == {1}
    assert library.num_threads == 4
    assert other(lambda: library.num_threads) == 1
    other(second.close)
    assert other(lambda: library.num_threads) == 4


@pytest.mark.slow
def test_wide_fits_from_three_threads_have_the_same_bits():
    X, y = sample(900, 400)

    def bits(_):
        fit = lw.ols(X, y)
        return fit.coef.tobytes() + fit.se.tobytes()

    alone = bits(None)
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(bits, range(24))) == {alone}


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_does_not_inherit_the_limit_of_another_thread(other):
    held = ExitStack()
    with threadpool_limits(2):
        other(held.enter_context, one_blas_thread())
        child = os.fork()
        if not child:
            os._exit(max(blas_limits()))
        other(held.close)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


FORK = """
import os, signal, sys, threading, time
import leastwise as lw

fit = lw.ols
reached = threading.Event()

def pause():
    if not reached.is_set():
        reached.set()
        time.sleep(1)

def slope():
    return fit([1, 2, 4], [3, 5, 9]).coef[1]

{stall}
threading.Thread(target=first).start()
assert reached.wait(100)
child = os.fork()
if not child:
    signal.alarm(100)
    import scipy.special
    os._exit(round(slope()))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
COMPILING = """
def first():
    from numba.core.compiler_lock import global_compiler_lock
    with global_compiler_lock:
        pause()
    slope()
"""
IMPORTING = """
assert "scipy.special" not in sys.modules
sys.addaudithook(lambda event, about: event == "import" and about[0].startswith("scipy.special.") and pause())

def first():
    fit([1, 2, 4], [3, 5, 8]).p
"""


@pytest.mark.slow
@needs_fork
@pytest.mark.parametrize("stall", [COMPILING, IMPORTING], ids=["compiling", "importing"])
def test_a_fork_during_the_first_fit_of_another_thread(stall):
    done = subprocess.run([sys.executable, "-c", FORK.format(stall=stall)], capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr


@dataclass(frozen=True)
class Lazy:
    compute: Callable

    @cached_property
    def value(self):
        """What `compute` gives."""
        return self.compute()


def test_a_cached_property_is_computed_once_for_each_instance():
    counter = itertools.count()
    one, two = Lazy(counter.__next__), Lazy(counter.__next__)
    assert [one.value, two.value, one.value, two.value] == [0, 1, 0, 1]
    assert Lazy.value.__doc__ == "What `compute` gives."


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_another_thread_computes_a_cached_property():
    inside, may_leave = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: Lazy(lambda: inside.set() or may_leave.wait()).value)
        inside.wait()
        child = os.fork()
        if not child:
            signal.alarm(20)
            os._exit(Lazy(lambda: 7).value)
        may_leave.set()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


FORKS_DURING_RIDGE = """
import os, signal, threading, time
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
import leastwise as lw

X = np.random.default_rng(0).normal(size=(400, 201))
right = lw.ridge(X[:, 1:], X[:, 0], cv="gcv").coef
threadpool_limits(2)
signal.alarm(100)
done = threading.Event()
errors = []

def fit():
    while not done.is_set():
        errors.append(np.abs(lw.ridge(X[:, 1:], X[:, 0], cv="gcv").coef - right).max())

def limit():
    return min(library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas")

thread = threading.Thread(target=fit)
thread.start()
limits = set()
for _ in range(30):
    time.sleep(0.01)
    child = os.fork()
    if not child:
        os._exit(limit())
    limits.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
done.set()
thread.join()
print(max(errors) < 1e-9, limits | {limit()})
"""


@pytest.mark.slow
@needs_fork
def test_a_fork_does_not_stop_the_blas_threads_of_another_fit():
    done = subprocess.run([sys.executable, "-c", FORKS_DURING_RIDGE], capture_output=True, text=True)
    assert done.stdout == "True {2}\n", done.stderr
