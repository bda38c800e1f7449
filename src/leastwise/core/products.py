"""The entry points to the kernels: a block's Gram, and linear combinations of its columns.

A block with coded or sparse parts is passed on to `entries`, which a plain fit never loads.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core import exact_kernel
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, ORDINARY, ORIGIN, SCALE, Coordinates, coordinates_for
from leastwise.core.dd import DD
from leastwise.core.exact_kernel import HIGH, LOW
from leastwise.core.fast_kernel import sum_groups
from leastwise.core.gram import EXACT_NOISE, FAST_NOISE, Gram
from leastwise.core.grouping import Partition
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.tile import SIDE, allocate_tile, fits_cache, square_count


@dataclass(slots=True)
class _RawSums:
    """A kernel's output.

    `sums` is (2, rows, columns), hi then lo; `ranges` is (2, m); `logs` is sum(log2(scaled root weight)).
    """

    sums: Floats
    ranges: Floats
    logs: float


def gram_of(block: Block, *, exact: bool) -> Gram | None:
    """The block's Gram, in O(n m^2). None if it holds NaN, infinity or a weight that is not positive."""
    if not block.is_dense:
        from leastwise.core import entries

        return entries.gram_of(block, exact=exact)
    addresses = block.addresses()
    exact = exact or block.has_low_part
    frame = _first_frame(block, addresses, block.m)
    return _checked_gram(block, frame, _products(block, addresses, frame, exact=exact), exact=exact)


def grams_of(block: Block, groups: Partition, *, exact: bool) -> dict[int, Gram | None]:
    """The Gram of each group that has rows. Rows are numbered as in the block's arrays, whichever it picks."""
    present = np.flatnonzero(groups.sizes).tolist()
    blocks = {group: replace(block, rows=groups.members(group)) for group in present}
    if exact or not present or not block.is_dense or block.has_low_part or not fits_cache(block.m, exact_kernel.CACHE):
        return {group: gram_of(rows, exact=exact) for group, rows in blocks.items()}
    addresses = block.addresses()
    frames = np.array([_first_frame(rows, addresses, block.m) for rows in blocks.values()])
    by_group = _sum_fast(addresses, Partition(groups.rows, groups.spans[present]), frames)
    return {
        group: _checked_gram(blocks[group], frame, raw, exact=False)
        for group, frame, raw in zip(present, frames, by_group, strict=True)
    }


def _checked_gram(block: Block, frame: Floats, raw: _RawSums, *, exact: bool) -> Gram | None:
    """The Gram from the sums made in this `frame`, or from new sums if its columns prove to need scaling."""
    noise = EXACT_NOISE if exact else FAST_NOISE
    coordinates = Coordinates(frame[ORIGIN], frame[SCALE], 1.0)
    ranges = raw.ranges
    if block.weights is None:
        ranges[:, ONES] = 1.0
    error = np.empty(frame.shape[1])
    if not _check_sums(raw.sums[0], ranges, noise, error):
        # The ranges are known only now. They tell bad values from those that need scaling and a second reading.
        if not (np.isfinite(ranges).all() and ranges[LOW, ONES] > 0):
            return None
        coordinates = coordinates_for(frame[ORIGIN], ranges[LOW], ranges[HIGH])
        if (coordinates.frame() == frame).all():
            return None
        raw = _products(block, block.addresses(), coordinates.frame(), exact=exact)
        error = np.sqrt(raw.sums[0].diagonal() * noise)
        if not np.isfinite(error).all():
            return None
    return Gram(
        n=block.n,
        coordinates=coordinates,
        products=DD(raw.sums[0], raw.sums[1]),
        error=error,
        low=ranges[LOW],
        high=ranges[HIGH],
        log_weight=2 * (raw.logs * math.log(2) - block.n * math.log(coordinates.weight_scale)),
    )


def exact_products(block: Block, coordinates: Coordinates) -> DD:
    """The lower triangle of Z'WZ, (m, m), for a dense block in these coordinates."""
    return DD(*_products(block, block.addresses(), coordinates.frame(), exact=True).sums)


def cross_products(block: Block, coordinates: Coordinates, combinations: DD) -> DD:
    """Exact weighted products of the k columns z @ combinations.T with [z, those columns]: (k, m + k)."""
    if not block.is_dense:
        from leastwise.core import entries

        return entries.cross_products(block, coordinates, combinations)
    k, m = combinations.hi.shape
    sums = _sum_exact(block, block.addresses(), coordinates.frame(), np.array([combinations.hi, combinations.lo])).sums
    padding = slice(m, sums.shape[2] - k)
    return DD(*np.delete(sums, padding, axis=2))


def project(block: Block, coordinates: Coordinates, combinations: DD) -> Floats:
    """z @ combinations.T in double-double, unweighted: (n, k). A row's bits do not depend on its neighbours."""
    from leastwise.core.row_statistics import LinearMap, row_statistics

    return row_statistics(block, coordinates, LinearMap.of(combinations)).values.T


def origin_of(block: Block) -> Floats:
    """(m,): the origin that the block's Gram would have."""
    if not block.is_dense:
        from leastwise.core import entries

        return entries.origin_of(block)
    origin: Floats = _first_frame(block, block.addresses(), block.m)[ORIGIN]
    return origin


def _first_frame(block: Block, addresses: Ints, m: int) -> Floats:
    frame = np.zeros((2, m))
    frame[SCALE] = 1.0
    exact_kernel.find_origin(addresses, block.index, block.n, frame, np.empty(exact_kernel.SAMPLE))
    return frame


def _products(block: Block, addresses: Ints, frame: Floats, *, exact: bool) -> _RawSums:
    if exact:
        return _sum_exact(block, addresses, frame, np.empty((2, 0, frame.shape[1])))
    (raw,) = _sum_fast(addresses, Partition(block.index, np.array([[0, block.n]])), frame[None])
    return raw


def _sum_fast(addresses: Ints, groups: Partition, frames: Floats) -> list[_RawSums]:
    count, _, m = frames.shape
    work, numbers = allocate_tile(int(groups.sizes.max()), m, square_count(m), exact=False, groups=count)
    sums = np.zeros((count, 2, m, m))
    ranges = np.empty((count, 2, m))
    logs = np.empty(count)
    offsets = np.empty_like(numbers)
    upcoming = np.empty(m - 1 if fits_cache(m, exact_kernel.CACHE) else 0, dtype=np.int64)
    sum_groups(addresses, groups.rows, groups.spans, frames, work, numbers, offsets, upcoming, sums, ranges, logs)
    return [_RawSums(*results) for results in zip(sums, ranges, logs.tolist(), strict=True)]


def _sum_exact(block: Block, addresses: Ints, frame: Floats, combinations: Floats) -> _RawSums:
    """All the exact products, or with k > 0 `combinations`, theirs alone. Those start a new side of the tile."""
    _, k, m = combinations.shape
    skipped = math.ceil(m / SIDE) * SIDE if k else 0
    columns = skipped + k if k else m
    work, numbers = allocate_tile(block.n, columns, square_count(columns) - square_count(skipped), exact=True)
    sums = np.zeros((2, k or m, columns))
    ranges = np.empty((2, m))
    logs = exact_kernel.sum_products(addresses, block.index, block.n, frame, combinations, work, numbers, sums, ranges)
    return _RawSums(sums, ranges, logs)


@kernel
def _check_sums(products: Floats, ranges: Floats, noise: float, error: Floats) -> bool:
    """Fill `error`, and say whether the weights were positive and all the values finite and of ordinary size."""
    is_ordinary = ranges[LOW, ONES] > 0
    for j in range(len(error)):
        size = max(-ranges[LOW, j], ranges[HIGH, j])
        error[j] = math.sqrt(products[j, j] * noise)
        is_ordinary &= error[j] < np.inf and size <= ORDINARY and (size == 0 or size >= 1 / ORDINARY)
    return bool(is_ordinary)
