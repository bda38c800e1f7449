"""From a block of [X Y] to its `BorderedGram`, in O(n q (q + k)) and not O(n (q + k)^2)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import Coordinates, needs_no_scaling
from leastwise.core.dd import DD
from leastwise.core.gram import FAST_NOISE, Gram
from leastwise.core.jit import Floats, Ints
from leastwise.core.many.bordered import BorderedGram
from leastwise.core.numbering import DATA_COLUMNS, PREDICTORS, RESPONSE
from leastwise.core.products import gram_of, origin_of

BLAS_NOISE = 4 * FAST_NOISE  # in a response's squares, and half of it in its products: BLAS adds longer runs of rows
_CELLS_A_RUN = 2**18  # that are shifted and then multiplied, while they are in the cache
_FEWEST_ROWS_A_RUN = 384
_MOST_ROWS_A_RUN = 2_048
_RUNS_IN_FLOAT64 = 8  # that are added before they join the total in double-double
_FEWEST_EXACT_RESPONSES = 64  # at a time


def with_responses(block: Block, count: int, responses: Ints) -> Block:
    """A block of [X Y], where Y has `count` columns, with only these of them. They must ascend."""
    columns = responses + block.m - count
    parts = []
    for span, part in zip(block.spans(), block.parts, strict=True):
        own = columns[slice(*columns.searchsorted([span.start, span.stop]))] - span.start
        if span.start < block.m - count or len(own) == part.width:
            parts.append(part)
        elif len(own):
            dense = part.dense()
            picked = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
            parts.append(DenseColumns(dense.hi[:, picked], None if dense.lo is None else dense.lo[:, picked]))
    return replace(block, parts=tuple(parts))


def split(block: Block, count: int) -> tuple[Block, Block]:
    """X, and the `count` columns of Y."""
    first = sum(span.start < block.m - count for span in block.spans())
    return replace(block, parts=block.parts[:first]), replace(block, parts=block.parts[first:])


def bordered_gram_of(block: Block, count: int, *, exact: bool) -> BorderedGram | None:
    """None if it holds NaN, infinity or a weight that is not positive."""
    x, y = split(block, count)
    if exact or not x.parts or block.has_low_part:
        return _exactly(block, count)
    of_x = gram_of(x, exact=False)
    if of_x is None:
        return None
    origin = origin_of(y)
    ranges = np.array([[np.inf], [-np.inf]]).repeat(count, axis=1)
    with np.errstate(all="ignore"):
        border: DD = added(_borders(x, y, of_x.coordinates, origin, ranges))
    size = np.abs(ranges).max(axis=0)
    if not np.isfinite(size).all():
        return None
    if not needs_no_scaling(size).all():
        return _exactly(block, count)  # which scales them
    old = of_x.coordinates
    return BorderedGram(
        n=of_x.n,
        coordinates=Coordinates(
            np.append(old.origin, origin[DATA_COLUMNS]), np.append(old.scale, np.ones(count)), old.weight_scale
        ),
        square=of_x.products,
        border=border,
        error=np.append(of_x.error, np.sqrt(BLAS_NOISE * border.hi[:, RESPONSE])),
        low=np.append(of_x.low, ranges[0]),
        high=np.append(of_x.high, ranges[1]),
        log_weight=of_x.log_weight,
    )


def rows_a_run(m: int) -> int:
    return min(max(_CELLS_A_RUN // m, _FEWEST_ROWS_A_RUN), _MOST_ROWS_A_RUN)


def _borders(x: Block, y: Block, coordinates: Coordinates, origin: Floats, ranges: Floats) -> Iterator[DD]:
    """Of a few runs of rows each. It widens the `ranges` of Y."""
    step = rows_a_run(x.m + y.m)
    z_x = np.empty((min(step, x.n), x.m))
    z_y = np.empty((len(z_x), y.m - 1))
    for (_, some_x), (_, some_y) in zip(x.runs(step * _RUNS_IN_FLOAT64), y.runs(step * _RUNS_IN_FLOAT64), strict=True):
        border = np.zeros((y.m - 1, x.m + 1))
        for (_, run_x), (_, run_y) in zip(some_x.runs(step), some_y.runs(step), strict=True):
            shifted = _shifted(run_y, origin, ranges, z_y[: run_y.n])
            weighted = shifted if x.weights is None else shifted * coordinates.weighed(run_x.picked_weights())[:, None]
            border[:, PREDICTORS] += weighted.T @ run_x.shifted(coordinates.origin, coordinates.scale, z_x[: run_x.n])
            border[:, RESPONSE] += np.einsum("ij,ij->j", weighted, shifted)
        yield DD.of(border)


def _shifted(y: Block, origin: Floats, ranges: Floats, out: Floats) -> Floats:
    """Y less its origin, without the ones."""
    parts = [part.dense().hi for part in y.picked_parts()]
    np.concatenate(parts, axis=1, out=out)
    np.minimum(ranges[0], out.min(axis=0), out=ranges[0])
    np.maximum(ranges[1], out.max(axis=0), out=ranges[1])
    out -= origin[DATA_COLUMNS]
    return out


def _exactly(block: Block, count: int) -> BorderedGram | None:
    """By the kernel for whole Grams, a few responses at a time. It gives X the same coordinates each time."""
    step = max(block.m - count, _FEWEST_EXACT_RESPONSES)
    parts = []
    for start in range(0, count, step):
        responses = np.arange(start, min(start + step, count))
        gram: Gram | None = gram_of(with_responses(block, count, responses), exact=True)
        if gram is None:
            return None
        parts.append(BorderedGram.of(gram, len(responses)))
    return BorderedGram.side_by_side(parts)
