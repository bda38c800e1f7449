"""The meat of Newey and West (1987), and of Driscoll and Kraay (1998), whose s[t] adds up the rows of period t.

With L lags it is the sum over t and u of max(1 - |t - u| / (L + 1), 0) s[t] s[u]'. That equals sum(W W') / (L + 1),
where W adds up the scores in each window of L + 1 periods that touches the data. In that form it cannot be negative,
and its cost does not grow with L.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats
from leastwise.least_squares.covariances.axes import root_of
from leastwise.least_squares.covariances.roots import Root, root_of_scores
from leastwise.least_squares.covariances.scores import RowScores

_CELLS_AT_A_TIME = 2**16  # so that running sums stay in the cache, and short enough to keep their digits
_WINDOWS_A_RUN = 2  # at least, so that joining two runs costs less than making one


@dataclass(frozen=True)
class Windows:
    """Of some consecutive periods. They add, in order, by keeping a window's length of scores at each end.

    `products` is sum(W W') over the windows that lie wholly among these periods. If they are `paired`, each W is
    followed by that of the window one period earlier, so the products are (2 k, 2 k).
    """

    lags: int
    paired: bool
    head: Floats
    tail: Floats
    products: Floats

    @staticmethod
    def of(scores: Floats, lags: int, copies: Floats | None = None, *, paired: bool = False) -> Windows:
        """A row may stand for several `copies`. Once they fill a window, each more only adds one of the same score."""
        overlap = lags + paired
        further = None
        if copies is not None:
            of_one = scores / copies[:, None]
            repeats = np.minimum(copies, overlap + 1)
            scores = np.repeat(of_one, repeats.astype(np.int64), axis=0)
            further = np.tile(of_one * ((lags + 1) * np.sqrt(copies - repeats))[:, None], 1 + paired)
        products = _products(scores, lags, paired=paired)
        if further is not None:
            products += further.T @ further
        return Windows(lags, paired, scores[:overlap].copy(), _last(scores, overlap).copy(), products)

    def __add__(self, other: Windows) -> Windows:
        overlap = self.lags + self.paired
        across = _products(np.concatenate([self.tail, other.head]), self.lags, paired=self.paired)
        return replace(
            self,
            head=np.concatenate([self.head, other.head])[:overlap],
            tail=_last(np.concatenate([self.tail, other.tail]), overlap),
            products=self.products + other.products + across,
        )

    def meat(self) -> Floats:
        """sum(W W') / (L + 1) over every window that touches the data."""
        zeros = np.zeros((self.lags + self.paired, self.head.shape[1]))
        nothing = Windows.of(zeros, self.lags, paired=self.paired)
        return (nothing + self + nothing).products / (self.lags + 1)


@dataclass(frozen=True)
class LaggedWindows:
    """What prewhitening needs: the paired windows of the kernel's length, and those of `single` periods."""

    windows: Windows
    single: Windows

    @staticmethod
    def of(scores: Floats, lags: int, copies: Floats | None = None) -> LaggedWindows:
        return LaggedWindows(Windows.of(scores, lags, copies, paired=True), Windows.of(scores, 0, copies, paired=True))

    def __add__(self, other: LaggedWindows) -> LaggedWindows:
        return LaggedWindows(self.windows + other.windows, self.single + other.single)


def run_length(rank: int, lags: int) -> int:
    """How many periods to take at a time."""
    return max(_CELLS_AT_A_TIME // max(rank, 1), rank, _WINDOWS_A_RUN * lags)


def windows_of_rows(scores: RowScores, lags: int, copies: Floats | None, *, is_prewhitened: bool) -> Any:
    """Each row is a period, or as many periods in a row as it has `copies`."""
    step = run_length(scores.shape[1], lags)
    if copies is not None:
        step = max(step // int(min(copies.max(), lags + 1)), 1)
    kind = LaggedWindows if is_prewhitened else Windows
    return added(kind.of(run, lags, None if copies is None else copies[span]) for span, run in scores.runs(step))


def root_of_windows(windows: Windows, periods: int, size: Floats) -> Root:
    return Root(rows=root_of(windows.meat() / size / size[:, None]), groups=periods, total=np.zeros(len(size)))


def root_of_periods(runs: Iterable[Floats], lags: int, size: Floats) -> Root:
    """From the scores of the periods, in order. QR tells when those have cancelled, as under period effects."""
    root = root_of_scores(_every_window(runs, lags, len(size)), size * math.sqrt(lags + 1))
    return replace(root, groups=root.groups - lags)


def _every_window(runs: Iterable[Floats], lags: int, rank: int) -> Iterator[Floats]:
    step = run_length(rank, lags)
    nothing = np.zeros((lags, rank))
    tail = nothing
    for run in chain(runs, [nothing]):
        for start in range(0, len(run), step):
            scores = np.concatenate([tail, run[start : start + step]])
            yield window_sums(scores, lags)
            tail = _last(scores, lags)


def window_sums(scores: Floats, lags: int) -> Floats:
    """(rows - lags, rank): of each lags + 1 rows in a row."""
    if not lags:
        return scores
    running = np.cumsum(scores, axis=0)
    sums = running[lags:].copy()
    sums[1:] -= running[: max(len(sums) - 1, 0)]
    return sums


def _products(scores: Floats, lags: int, *, paired: bool) -> Floats:
    sums = window_sums(scores, lags)
    if paired:
        sums = np.hstack([sums[1:], sums[:-1]])
    return sums.T @ sums


def _last(scores: Floats, count: int) -> Floats:
    return scores[max(len(scores) - count, 0) :]
