"""The default HAC meat: Bartlett's kernel on prewhitened scores, corrected for what the fit takes from each window.

1. The scores are turned into uncorrelated series with the most and the least lag-one correlation r. Each is filtered
   by 1 - r B before the kernel is applied, and divided by 1 - r after (Andrews and Monahan, 1992). The result does
   not depend on the units or the baselines of X. Among k series of T periods, chance alone gives correlations up to
   sqrt(2 (k + 1) / T), so each r is first shrunk to nothing at that edge.
2. Under independent errors of one variance, the kernel's meat has the mean I - C, where C = sum(A_W A_W) / (L + 1)
   over the Grams A_W of the windows. So the meat is multiplied on each side by (I - C)^-1/2. C is about L / T times
   the identity, except along a column that is confined to a few periods, such as the dummy of a short episode.
3. The degrees of freedom are those of the kernel, less what the noise in r costs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.jit import Floats
from leastwise.least_squares.covariances import cluster_grams
from leastwise.least_squares.covariances.axes import root_of
from leastwise.least_squares.covariances.bartlett import LaggedWindows, run_length, window_sums
from leastwise.least_squares.covariances.cluster_grams import OverGroups
from leastwise.least_squares.covariances.roots import Root, ScoreSums
from leastwise.least_squares.covariances.satterthwaite import BARTLETT, FixedBandwidth
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column

_MOST_CORRELATION = 0.97  # as in Andrews and Monahan
_NO_VARIANCE = 1e-12  # of the largest
_UNOBSERVED = 0.9  # an eigenvalue of C beyond which too little is left to correct
_BLOCKS_A_WINDOW = 16  # C is found from the Grams of blocks of periods, at least this many to a window if they fit
_MOST_CELLS = 2**23  # of those Grams


def root_of_rows(sums: ScoreSums) -> Root:
    """Each row is a period."""
    return _root(sums, sums.by_group, sums.estimate.n, partial(cluster_grams.by_position, sums.estimate, sums.rows))


def root_of_periods(sums: ScoreSums, runs: Iterable[Floats], lags: int, times: Column, timeline: Timeline) -> Root:
    """From the scores of the periods, in order. The `timeline` is that of the distinct `times`."""
    role = sums.roles.time
    assert role
    length = run_length(len(sums.size), lags)
    lagged = added(LaggedWindows.of(run[k : k + length], lags) for run in runs for k in range(0, len(run), length))

    def in_blocks(step: int) -> OverGroups:
        return cluster_grams.by_value(sums.estimate, sums.rows, role, times, timeline.periods // step)

    return _root(sums, lagged, timeline.count, in_blocks)


def _root(sums: ScoreSums, lagged: LaggedWindows, periods: int, in_blocks: Callable[[int], OverGroups]) -> Root:
    size = sums.size
    rank = len(size)
    both = np.tile(size, 2)
    meat = lagged.windows.meat() / both / both[:, None]
    if not (rank and np.isfinite(meat).all()):
        return Root(rows=np.full((1, rank), np.nan), groups=periods, total=np.zeros(rank))
    series = _Series.of(lagged.single.meat() / both / both[:, None], periods)
    recolouring = series.recolouring()
    from_pairs = np.vstack([recolouring, np.eye(rank) - recolouring])
    root = root_of(from_pairs.T @ meat @ from_pairs)

    concentration = _concentration(sums, lagged.windows.lags, periods, in_blocks)
    values, vectors = np.linalg.eigh(concentration)
    gains = np.expm1(-0.5 * np.log1p(-values.clip(0.0, _UNOBSERVED)))
    root += sums.along_axes(sums.whitened(root * size) @ (vectors * gains) @ vectors.T) / size
    return Root(
        rows=root,
        groups=periods,
        total=np.zeros(rank),
        unobserved=vectors[:, values > _UNOBSERVED].T,
        degrees=FixedBandwidth(matrix=concentration + series.noise(sums, periods)),
    )


@dataclass(frozen=True)
class _Series:
    """scores @ `weights` are uncorrelated series with these `correlations` at lag one, and @ `loadings` undoes that."""

    weights: Floats
    loadings: Floats
    correlations: Floats

    @staticmethod
    def of(products: Floats, periods: int) -> _Series:
        """`products` are those of [s[t], s[t - 1]]."""
        rank = len(products) // 2
        values, vectors = np.linalg.eigh(products[:rank, :rank])
        varies = values > _NO_VARIANCE * values[-1]
        deviations = np.sqrt(values[varies])
        standardising = vectors[:, varies] / deviations
        lagged = standardising.T @ products[:rank, rank:] @ standardising
        r, rotation = np.linalg.eigh((lagged + lagged.T) / 2)
        squared_edge = 2 * (len(r) + 1) / periods
        r *= 1 - np.square(squared_edge / np.maximum(r * r, squared_edge))
        loadings = (vectors[:, varies] * deviations @ rotation).T
        return _Series(standardising @ rotation, loadings, np.minimum(r, _MOST_CORRELATION))

    def recolouring(self) -> Floats:
        """R, (k, k), such that s[t - 1] + (s[t] - s[t - 1]) R is the filtered score over 1 - r."""
        gains = self.correlations / (1 - self.correlations)
        return np.eye(len(self.weights)) + self.weights * gains @ self.loadings

    def noise(self, sums: ScoreSums, periods: int) -> Floats:
        """(k, k), on the scale of C. An AR(1)'s long-run variance has T (1 - r) / 2 (1 + r) degrees of freedom.

        It counts r times, since the kernel takes in a slight correlation by itself.
        """
        r = self.correlations.clip(0.0)
        left, _, right = np.linalg.svd(sums.whitened(self.loadings * sums.size), full_matrices=False)
        directions = left @ right
        return np.asarray(directions.T * (BARTLETT * r * 2 * (1 + r) / (periods * (1 - r))) @ directions)


def _concentration(sums: ScoreSums, lags: int, periods: int, in_blocks: Callable[[int], OverGroups]) -> Floats:
    """C, from one more pass. If not even one Gram for each window fits, all the windows are taken to be alike."""
    width = len(sums.estimate.coef)
    rank = len(sums.size)
    step = max((lags + 1) // _BLOCKS_A_WINDOW, math.ceil(periods / max(_MOST_CELLS // width**2, 1)))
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
