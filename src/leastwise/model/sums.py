"""Sums that later passes accumulate, and the fingerprint that tells the training rows from any others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.gram import Moments
from leastwise.core.jit import Floats
from leastwise.core.products import gram_of
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate
from leastwise.sources.columns import EPSILON

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap

_SAME_MOMENT = 1e-9  # of a column's standard deviation, or of the total weight
_MEAN_ROUNDING = 4 * EPSILON
_SAME_RSS = 1e-7
_NO_RSS = 1e-18  # of the TSS
NARROW = 64  # columns under which a whole Gram costs less than NumPy's sums
_MANY_ROWS = 4096
_DATA = slice(ONES + 1, None)  # [X y]


@dataclass(frozen=True)
class Sums:
    """Named values that are added, name by name, over the pieces of a pass."""

    values: dict[str, Any]

    def __add__(self, other: Sums) -> Sums:
        return Sums({name: value + other.values[name] for name, value in self.values.items()})

    def __getitem__(self, name: str) -> Any:
        return self.values[name]


@dataclass(frozen=True)
class OuterProducts:
    """A sum of outer products q q' of whitened rows, q = linear_map @ z, in two addends.

    `whitened` is summed as q q', and `unwhitened` is the lower triangle of a sum of z z' that is mapped at the end.
    """

    whitened: Floats | None = None
    unwhitened: DD | None = None
    linear_map: LinearMap | None = None

    def __add__(self, other: OuterProducts) -> OuterProducts:
        unwhitened = self.unwhitened or other.unwhitened
        if self.unwhitened and other.unwhitened:
            unwhitened = self.unwhitened + other.unwhitened
        return OuterProducts(added([self.whitened, other.whitened]), unwhitened, self.linear_map or other.linear_map)

    @cached_property
    def matrix(self) -> Floats:
        """The whole sum of q q', (k, k)."""
        parts = [self.whitened]
        if self.linear_map and self.unwhitened:
            used = slice(self.linear_map.width)
            parts.append(self.linear_map.products(self.unwhitened[used, used]))
        total: Floats = added(parts)
        return total


def fingerprint(estimate: Estimate, block: Block, residuals: Floats | None = None) -> Sums:
    """The count, the RSS, and the weighted sums and squares of [1 X y] about the training means.

    The block's scaled `residuals` may be given, if they are at hand.
    """
    weights = estimate.weights(block)
    if residuals is None:
        residuals = estimate.residuals(block)
    block = block.original
    moments = estimate.moments
    scale = estimate.coordinates.scale
    gram = gram_of(block, exact=False) if block.is_dense and block.m < NARROW and block.n > _MANY_ROWS else None
    if gram:
        origin = np.append(0.0, moments.mean[_DATA])
        products = gram.moved(replace(estimate.coordinates, origin=origin)).products.hi
        sums = products[:, ONES]
        squares = products.diagonal()
    elif block.is_dense:
        sums, squares = _dense_moments(block, weights, moments.mean, scale)
    else:
        sums, squares = _sparse_moments(block, weights, moments, scale)
    return Sums({"rows": block.n, "sums": sums, "squares": squares, "rss": weights @ np.square(residuals)})


def _dense_moments(block: Block, weights: Floats, mean: Floats, scale: Floats) -> tuple[Floats, Floats]:
    z = block.shifted(mean, scale)
    sums = weights @ z
    return sums, weights @ np.square(z, out=z)


def _sparse_moments(block: Block, weights: Floats, moments: Moments, scale: Floats) -> tuple[Floats, Floats]:
    """The weighted sums and squares about the means, for a block with sparse or coded parts.

    Entries are summed about zero. That would cancel where a column's mean exceeds its standard deviation, but such a
    column is mostly filled, and is taken as dense.
    """
    from leastwise.core.entries import SplitBlock

    origin = np.where(np.abs(moments.mean) > moments.sd, moments.mean, 0.0)
    origin[ONES] = 0.0
    split = SplitBlock.of(block, origin)
    matrix = split.stored_matrix(scale)
    mean = moments.mean * scale
    about_zero = weights @ matrix
    sums = about_zero - mean * weights.sum()
    squares = weights @ matrix.power(2) - mean * (about_zero + sums)
    dense = split.dense_columns
    sums[dense], squares[dense] = _dense_moments(split.dense, weights, moments.mean[dense], scale[dense])
    return sums, squares


def require_training_rows(estimate: Estimate, expected: int, total: Sums | None) -> None:
    """Raise LeastwiseError unless `total`, the sum of a pass's fingerprints, is that of the training rows."""
    rows = total["rows"] if total else 0
    if not total or rows != expected:
        cause = f"it has {rows:,} usable rows where the fit had {expected:,}"
    elif not _matches(estimate, total):
        cause = "its values or weights differ"
    else:
        return
    raise LeastwiseError(f"This is not the data that the model was fitted on: {cause}. Give the training rows.")


def _matches(estimate: Estimate, total: Sums) -> bool:
    moments = estimate.moments
    scale = estimate.coordinates.scale
    weight = estimate.scaled_weight
    sd = (moments.sd * scale)[_DATA]
    allowed = _SAME_MOMENT * sd + _MEAN_ROUNDING * np.abs(moments.mean * scale)[_DATA]
    # A constant y has no TSS, so its own rounding sets the floor.
    rounding = (EPSILON * moments.mean[RESPONSE] * scale[RESPONSE]) ** 2 * weight
    return bool(
        abs(total["sums"][ONES] - weight) <= _SAME_MOMENT * weight
        and (np.abs(total["sums"][_DATA] / weight) <= allowed).all()
        and (np.abs(np.sqrt(total["squares"][_DATA] / weight) - sd) <= allowed).all()
        and abs(total["rss"] - estimate.rss) <= _SAME_RSS * estimate.rss + _NO_RSS * estimate.tss + rounding
    )
