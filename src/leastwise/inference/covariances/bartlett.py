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

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats
from leastwise.inference.covariances.axes import root_of
from leastwise.inference.covariances.roots import Root, root_of_scores
from leastwise.inference.covariances.row_scores import RowScores

_CELLS_AT_A_TIME = 2**16  # so that running sums stay in the cache, and short enough to keep their digits


@dataclass(frozen=True)
class Windows:
    """Of some consecutive rows. They add, in order, by keeping up to `lags` scores at each end.

    `products`, (rank, rank), is sum(W W') over the windows that lie wholly among these rows.
    """

    lags: int
    head: Floats
    tail: Floats
    products: Floats

    @staticmethod
    def of(scores: Floats, lags: int) -> Windows:
        return Windows(
            lags, head=scores[:lags].copy(), tail=_last(scores, lags).copy(), products=_products(scores, lags)
        )

    def __add__(self, other: Windows) -> Windows:
        across = _products(np.concatenate([self.tail, other.head]), self.lags)
        return Windows(
            lags=self.lags,
            head=np.concatenate([self.head, other.head])[: self.lags],
            tail=_last(np.concatenate([self.tail, other.tail]), self.lags),
            products=self.products + other.products + across,
        )


def windows_of_rows(scores: RowScores, lags: int, copies: Floats | None) -> Windows:
    """Each row is a period, or as many periods in a row as it has `copies`."""
    rank = max(scores.shape[1], 1)
    step = max(_CELLS_AT_A_TIME // rank, rank, lags)
    if copies is None:
        total: Windows = added(Windows.of(run, lags) for _, run in scores.runs(step))
    else:
        runs = scores.runs(max(step // int(min(copies.max(), lags + 1)), 1))
        total = added(_windows_of_copies(run, lags, copies[span]) for span, run in runs)
    return total


def _windows_of_copies(scores: Floats, lags: int, copies: Floats) -> Windows:
    """Beyond L + 1 copies, each one more only adds a window that is all of the same score."""
    of_one = scores / copies[:, None]
    repeats = np.minimum(copies, lags + 1)
    windows = Windows.of(np.repeat(of_one, repeats.astype(np.int64), axis=0), lags)
    further = of_one * ((lags + 1) * np.sqrt(copies - repeats))[:, None]
    return replace(windows, products=windows.products + further.T @ further)


def root_of_windows(windows: Windows, periods: int, size: Floats) -> Root:
    nothing = Windows.of(np.zeros((windows.lags, len(size))), windows.lags)
    meat = (nothing + windows + nothing).products / (windows.lags + 1)
    return Root(rows=root_of(meat / size / size[:, None]), groups=periods, total=np.zeros(len(size)))


def root_of_periods(runs: Iterable[Floats], lags: int, size: Floats) -> Root:
    """From the scores of the periods, in order. QR tells when those have cancelled, as under period effects."""
    root = root_of_scores(_every_window(runs, lags, len(size)), size * math.sqrt(lags + 1))
    return replace(root, groups=root.groups - lags)


def _every_window(runs: Iterable[Floats], lags: int, rank: int) -> Iterator[Floats]:
    step = max(_CELLS_AT_A_TIME // max(rank, 1), rank, lags)
    nothing = np.zeros((lags, rank))
    tail = nothing
    for run in chain(runs, [nothing]):
        for start in range(0, len(run), step):
            scores = np.concatenate([tail, run[start : start + step]])
            yield _window_sums(scores, lags)
            tail = _last(scores, lags)


def _window_sums(scores: Floats, lags: int) -> Floats:
    """(rows - lags, rank): of each lags + 1 rows in a row."""
    if not lags:
        return scores
    running = np.cumsum(scores, axis=0)
    sums = running[lags:].copy()
    sums[1:] -= running[: max(len(sums) - 1, 0)]
    return sums


def _products(scores: Floats, lags: int) -> Floats:
    sums = _window_sums(scores, lags)
    return sums.T @ sums


def _last(scores: Floats, count: int) -> Floats:
    return scores[max(len(scores) - count, 0) :]
