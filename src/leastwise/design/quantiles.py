"""Exact quantiles of rows that are too many to hold, by radix selection in passes whose results add.

Each number has a 64-bit key in the same order. A pass counts the keys, and drops their last bits until few enough
differ, so that it has a histogram. The next pass counts only the keys in those bins that hold a wanted rank. This ends
when no bit had to be dropped: after one pass for up to `MOST_BINS` different values, and otherwise usually two.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from leastwise.core.jit import Floats, Ints

Keys = NDArray[np.uint64]
MOST_BINS = 2**16

_SIGN = np.uint64(1 << 63)
_BITS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Histogram:
    """The `counts` of keys by their `bins`, which ascend: a key's bin is the key without its last `shift` bits."""

    shift: int
    bins: Keys
    counts: Ints
    lowest: float
    highest: float

    @staticmethod
    def of(values: Floats) -> Histogram | None:
        if not len(values):
            return None
        keys = np.sort(_keys(values))
        counts = np.ones(len(keys), dtype=np.int64)
        every = Histogram(shift=0, bins=keys, counts=counts, lowest=float(values.min()), highest=float(values.max()))
        return every._coarsened()

    def __add__(self, other: Histogram) -> Histogram:
        shift = max(self.shift, other.shift)
        bins = np.concatenate([each.bins >> np.uint64(shift - each.shift) for each in (self, other)])
        order = bins.argsort(kind="stable")
        return Histogram(
            shift=shift,
            bins=bins[order],
            counts=np.concatenate([self.counts, other.counts])[order],
            lowest=min(self.lowest, other.lowest),
            highest=max(self.highest, other.highest),
        )._coarsened()

    def _coarsened(self) -> Histogram:
        """The histogram with each bin once, and as few more bits dropped as leave at most MOST_BINS."""
        changes = self.bins[1:] ^ self.bins[:-1]
        dropped = 0
        if np.count_nonzero(changes) >= MOST_BINS:
            # Neighbours stay apart while their highest differing bit is kept, so this change must be lost.
            dropped = int(np.partition(changes, -MOST_BINS)[-MOST_BINS]).bit_length()
        starts = np.append(0, np.flatnonzero(changes >> np.uint64(dropped)) + 1)
        bins = self.bins[starts] >> np.uint64(dropped)
        return replace(self, shift=self.shift + dropped, bins=bins, counts=np.add.reduceat(self.counts, starts))


@dataclass(frozen=True, kw_only=True)
class QuantileSearch:
    """The state of a search for R's default quantiles, type 7 (Hyndman and Fan, 1996).

    With h = (n - 1) p, they interpolate linearly between the values of rank floor(h) and ceil(h), counting from 0.
    Between passes, only the keys in `bins` (of this `shift`) are still of interest, and `ranks` are among those.
    """

    probabilities: tuple[float, ...]
    n: int = 0
    lowest: float = 0.0
    highest: float = 0.0
    shift: int = _BITS
    bins: tuple[int, ...] = ()
    ranks: tuple[int, ...] = ()
    quantiles: tuple[float, ...] | None = None

    def counted(self, values: Floats) -> Histogram | None:
        """The histogram that one batch of finite values adds to a pass, or None if none of them is of interest."""
        values = values.astype(np.float64, copy=False)
        if self.n:
            wanted = np.array(self.bins, dtype=np.uint64)
            bins = _keys(values) >> np.uint64(self.shift)
            values = values[wanted.take(wanted.searchsorted(bins), mode="clip") == bins]
        return Histogram.of(values)

    def after(self, total: Histogram) -> QuantileSearch:
        """The search narrowed by the `total` of a pass. It is over once it has its `quantiles`."""
        search = self if self.n else self._started(total)
        ranks = np.array(search.ranks, dtype=np.int64)
        ends = total.counts.cumsum()
        holding = ends.searchsorted(ranks, side="right").clip(max=len(ends) - 1)
        if not total.shift or not len(ranks):
            return replace(search, quantiles=search._interpolated(_values(total.bins[holding]).tolist()))
        kept, positions = np.unique(holding, return_inverse=True)
        new_ends = total.counts[kept].cumsum()[positions]
        new_ranks = ranks - ends[holding] + new_ends
        return replace(
            search, shift=total.shift, bins=tuple(total.bins[kept].tolist()), ranks=tuple(new_ranks.tolist())
        )

    def _started(self, total: Histogram) -> QuantileSearch:
        search = replace(self, n=int(total.counts.sum()), lowest=total.lowest, highest=total.highest)
        places = search._fractional_ranks()
        ranks = np.concatenate([np.floor(places), np.ceil(places)]).astype(np.int64) - 1
        return replace(search, ranks=tuple(ranks.tolist()))

    def _fractional_ranks(self) -> Floats:
        """The fractional rank h + 1 of each quantile, rounded as in R."""
        return 1 + (self.n - 1) * np.array(self.probabilities, dtype=np.float64)

    def _interpolated(self, values: Sequence[float]) -> tuple[float, ...]:
        """The quantiles, from the values of rank floor(h) followed by those of rank ceil(h)."""
        below, above = np.reshape(values, (2, -1))
        share = self._fractional_ranks() % 1
        return tuple(np.where(below == above, below, (1 - share) * below + share * above).tolist())


def _keys(values: Floats) -> Keys:
    """Unsigned integers that sort as the floats do. `_values` is the inverse."""
    bits = (values + 0.0).view(np.uint64)  # adding makes -0.0 into 0.0
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def _values(keys: Keys) -> Floats:
    bits: Keys = np.where(keys >= _SIGN, keys ^ _SIGN, ~keys)
    return bits.view(np.float64)
