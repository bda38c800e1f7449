"""HAC standard errors: Newey-West and Driscoll-Kraay, with prewhitening by default.

With L lags, the meat of Newey and West (1987) is the sum over t and u of max(1 - |t - u| / (L + 1), 0) s[t] s[u]',
whose weights are Bartlett's kernel. For a panel, s[t] adds up the scores of period t (Driscoll and Kraay, 1998). The
meat equals sum(W W') / (L + 1), where W adds up the scores in each window of L + 1 periods that touches the data. In
that form it cannot be negative, and its cost does not grow with L.

By default the kernel is applied to prewhitened scores, and corrected for the leverage of each window:

1. The scores are turned into uncorrelated series with the most and the least lag-one correlation r. Each is filtered
   by 1 - r B before the kernel is applied, and divided by 1 - r after (Andrews and Monahan, 1992). The result does
   not depend on the units or the baselines of X. Each r is first cleared of what chance gives: see `_shrunk`.
2. Under independent errors of one variance, the kernel's meat has the mean I - C, where C = sum(A_W A_W) / (L + 1)
   over the Grams A_W of the windows. So the meat is multiplied on each side by (I - C)^-1/2. C is about L / T times
   the identity, except along a column that is confined to a few periods, such as the dummy of a short episode.
3. The degrees of freedom are those of the kernel, less what the noise in r costs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats
from leastwise.least_squares.covariances import cluster_grams
from leastwise.least_squares.covariances.cluster_grams import GroupPass
from leastwise.least_squares.covariances.satterthwaite import BARTLETT, FixedBandwidth
from leastwise.least_squares.covariances.scores import RowScores
from leastwise.least_squares.covariances.square_roots import Root, ScoreSums, root_of, root_of_scores
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column

_CELLS_AT_A_TIME = 2**16  # so that running sums stay in the cache, and short enough to keep their digits
_WINDOWS_PER_RUN = 2  # at least, so that joining two runs costs less than making one

_MOST_CORRELATION = 0.97  # as in Andrews and Monahan
_NO_VARIANCE = 1e-12  # of the largest
_UNOBSERVED = 0.9  # an eigenvalue of C beyond which too little is left to correct
_BLOCKS_PER_WINDOW = 16  # C is found from the Grams of blocks of periods, at least this many to a window if they fit
_MOST_CELLS = 2**23  # of those Grams


@dataclass(frozen=True)
class Windows:
    """The window sums of some consecutive periods, which add in order by keeping a window of scores at each end.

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
        """Sum the windows of these `scores`. Once a row's `copies` fill a window, each more adds one equal window."""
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
    """The sums for prewhitening: the paired windows of the kernel's length, and those of `single` periods."""

    windows: Windows
    single: Windows

    @staticmethod
    def of(scores: Floats, lags: int, copies: Floats | None = None) -> LaggedWindows:
        return LaggedWindows(Windows.of(scores, lags, copies, paired=True), Windows.of(scores, 0, copies, paired=True))

    def __add__(self, other: LaggedWindows) -> LaggedWindows:
        return LaggedWindows(self.windows + other.windows, self.single + other.single)


def run_length(rank: int, lags: int) -> int:
    """How many periods to take at a time."""
    return max(_CELLS_AT_A_TIME // max(rank, 1), rank, _WINDOWS_PER_RUN * lags)


def windows_of_rows(scores: RowScores, lags: int, copies: Floats | None, *, is_prewhitened: bool) -> Any:
    """Sum the windows of a piece in which each row is a period, or as many consecutive periods as it has `copies`."""
    step = run_length(scores.shape[1], lags)
    if copies is not None:
        step = max(step // int(min(copies.max(), lags + 1)), 1)
    kind = LaggedWindows if is_prewhitened else Windows
    return added(kind.of(run, lags, None if copies is None else copies[span]) for span, run in scores.runs(step))


def root_of_windows(windows: Windows, periods: int, size: Floats) -> Root:
    return Root(rows=root_of(windows.meat() / size / size[:, None]), groups=periods, total=np.zeros(len(size)))


def bartlett_root(runs: Iterable[Floats], lags: int, size: Floats) -> Root:
    """The Bartlett meat's root from the periods' scores, in order. QR shows if they cancel, as under period effects."""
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
    """The moving sums, (rows - lags, rank), of each lags + 1 consecutive rows."""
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


def prewhitened_root_of_rows(sums: ScoreSums) -> Root:
    """The root of the prewhitened meat where each row is a period."""
    return _prewhiten_and_correct(
        sums, sums.by_group, sums.estimate.n, partial(cluster_grams.by_position, sums.estimate, sums.rows)
    )


def prewhitened_root(sums: ScoreSums, runs: Iterable[Floats], lags: int, times: Column, timeline: Timeline) -> Root:
    """The prewhitened meat's root from the periods' scores, in order. `timeline` is that of the distinct `times`."""
    role = sums.roles.time
    assert role
    length = run_length(len(sums.size), lags)
    lagged = added(LaggedWindows.of(run[k : k + length], lags) for run in runs for k in range(0, len(run), length))

    def in_blocks(step: int) -> GroupPass:
        return cluster_grams.by_value(sums.estimate, sums.rows, role, times, timeline.periods // step)

    return _prewhiten_and_correct(sums, lagged, timeline.count, in_blocks)


def _prewhiten_and_correct(
    sums: ScoreSums, lagged: LaggedWindows, periods: int, in_blocks: Callable[[int], GroupPass]
) -> Root:
    """Carry out the module's steps 1 to 3. `in_blocks(step)` is a pass over the rows in blocks of `step` periods."""
    size = sums.size
    rank = len(size)
    both = np.tile(size, 2)
    meat = lagged.windows.meat() / both / both[:, None]
    if not (rank and np.isfinite(meat).all()):
        return Root(rows=np.full((1, rank), np.nan), groups=periods, total=np.zeros(rank))
    series = _AR1Components.of(lagged.single.meat() / both / both[:, None], periods)
    recolouring = series.recolouring()
    from_pairs = np.vstack([recolouring, np.eye(rank) - recolouring])
    root = root_of(from_pairs.T @ meat @ from_pairs)

    bias = _bias_matrix(sums, lagged.windows.lags, periods, in_blocks)
    values, vectors = np.linalg.eigh(bias)
    gains = np.expm1(-0.5 * np.log1p(-values.clip(0.0, _UNOBSERVED)))
    root += sums.along_axes(sums.whitened(root * size) @ (vectors * gains) @ vectors.T) / size
    return Root(
        rows=root,
        groups=periods,
        total=np.zeros(rank),
        unobserved=vectors[:, values > _UNOBSERVED].T,
        degrees=FixedBandwidth(matrix=bias + series.estimation_noise(sums, periods)),
    )


@dataclass(frozen=True)
class _AR1Components:
    """Uncorrelated series, scores @ `weights`, with their lag-one `correlations`. @ `loadings` gives the scores."""

    weights: Floats
    loadings: Floats
    correlations: Floats

    @staticmethod
    def of(products: Floats, periods: int) -> _AR1Components:
        """Find the series, and shrink their correlations, from the cross-`products` of [s[t], s[t - 1]]."""
        rank = len(products) // 2
        values, vectors = np.linalg.eigh(products[:rank, :rank])
        varies = values > _NO_VARIANCE * values[-1]
        deviations = np.sqrt(values[varies])
        standardising = vectors[:, varies] / deviations
        lagged = standardising.T @ products[:rank, rank:] @ standardising
        r, rotation = np.linalg.eigh((lagged + lagged.T) / 2)
        loadings = (vectors[:, varies] * deviations @ rotation).T
        return _AR1Components(standardising @ rotation, loadings, _shrunk(r, periods) if len(r) else r)

    def recolouring(self) -> Floats:
        """R, (k, k), such that s[t - 1] + (s[t] - s[t - 1]) R is the filtered score over 1 - r."""
        gains = self.correlations / (1 - self.correlations)
        return np.eye(len(self.weights)) + self.weights * gains @ self.loadings

    def estimation_noise(self, sums: ScoreSums, periods: int) -> Floats:
        """What the error in r adds to C, (k, k), for the degrees of freedom.

        An AR(1)'s long-run variance has T (1 - r) / 2 (1 + r) degrees of freedom. The term is weighted by r, since the
        kernel takes in a slight correlation by itself.
        """
        r = self.correlations.clip(0.0)
        left, _, right = np.linalg.svd(sums.whitened(self.loadings * sums.size), full_matrices=False)
        directions = left @ right
        return np.asarray(directions.T * (BARTLETT * r * 2 * (1 + r) / (periods * (1 - r))) @ directions)


def _shrunk(correlations: Floats, periods: int) -> Floats:
    """The lag-one correlations of k series of T periods, less the part that chance alone could give.

    Their mean has a standard deviation of 1 / sqrt(k T), and is shrunk to nothing at twice that. They spread about it
    by up to sqrt(2 (k + 1) / T), so each one's difference is shrunk to nothing at that edge. A sample correlation
    falls short by about 3 r / T (Kendall, 1954), which is then added to those that are positive.
    """

    def beyond(values: Any, squared_edge: float) -> Any:
        return values * (1 - np.square(squared_edge / np.maximum(values * values, squared_edge)))

    count = len(correlations)
    mean = beyond(correlations.mean(), 4 / (count * periods))
    r = mean + beyond(correlations - mean, 2 * (count + 1) / periods)
    return np.asarray(np.minimum(r + 3 * r.clip(0.0) / periods, _MOST_CORRELATION))


def _bias_matrix(sums: ScoreSums, lags: int, periods: int, in_blocks: Callable[[int], GroupPass]) -> Floats:
    """The bias C of step 2, from one more pass. If not even a Gram for each window fits, all are taken to be alike."""
    width = len(sums.estimate.coef)
    rank = len(sums.size)
    step = max((lags + 1) // _BLOCKS_PER_WINDOW, math.ceil(periods / max(_MOST_CELLS // width**2, 1)))
    if step > lags + 1:
        return (lags + 1) / periods * np.eye(rank)
    count = math.ceil(periods / step)
    span = round((lags + 1) / step)
    grams = cluster_grams.group_grams(sums.estimate, in_blocks(step), count)
    padded = np.zeros((count + 2 * (span - 1), rank * rank))
    for batch in grams.batches:
        padded[span - 1 + batch.groups] = grams.whitened(batch, batch.grams).reshape(len(batch.groups), -1)
    windows = window_sums(padded, span - 1).reshape(-1, rank)
    return windows.T @ windows / span
