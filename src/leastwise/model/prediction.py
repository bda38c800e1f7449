"""One answer for each input row, and NaN for those that have none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Bools, Floats
from leastwise.design.layout import Layout
from leastwise.estimation.estimate import Estimate
from leastwise.model.prediction_warnings import Trouble
from leastwise.passes.dataset import CodedDataset, Piece


@dataclass(frozen=True, slots=True)
class Computed:
    """`values` is (usable rows, outputs). `ranges` are those of the sweep that made them, if it found any.

    `is_unanswerable` is given only where the block's own columns cannot show which rows break an aliasing.
    """

    values: Floats
    ranges: Floats | None = None
    is_unanswerable: Bools | None = None
    has_bounds: bool = False  # whether the outputs are the prediction and its interval


Compute = Callable[[Block, Floats | float], Computed]  # of a block, and of the model's offset for its rows


def fitted(estimate: Estimate, block: Block, _offset: Floats | float) -> Computed:
    swept = estimate.swept(block, estimate.fitted_mix)
    return Computed(estimate.fitted_from(block, swept.values[0])[:, None], swept.ranges)


def residuals(estimate: Estimate, block: Block, _offset: Floats | float) -> Computed:
    return Computed(estimate.in_units_of_y(estimate.residuals(block))[:, None])


@dataclass(frozen=True)
class Answer:
    """`values` is (rows, outputs), with a row for each of a piece's, usable or not."""

    values: Floats
    trouble: Trouble


def answer(estimate: Estimate, compute: Compute, piece: Piece, *, watch_range: bool) -> Answer:
    block = piece.block
    computed = compute(block, 0.0 if piece.rows.known is None else piece.rows.known.hi[piece.positions()])
    if piece.rows.response is None:  # a residual has lost the offset already
        computed = replace(computed, values=piece.with_offset(computed.values))
    piece.vouch(computed.values[:, 0])
    flagged = {}
    far_columns: list[int] = []
    is_unanswerable = estimate.unanswerable(block) if computed.is_unanswerable is None else computed.is_unanswerable
    if is_unanswerable.any():
        flagged["aliased"] = piece.positions()[is_unanswerable]
    if block.taken_out:
        is_unconnected = block.taken_out.is_unconnected(block)
        flagged["unconnected"] = piece.positions()[is_unconnected]
        flagged["aliased"] = piece.positions()[is_unanswerable & ~is_unconnected]
        is_unanswerable |= is_unconnected
    answerable = block
    if is_unanswerable.any():
        computed.values[is_unanswerable] = np.nan
        answerable = block.only(~is_unanswerable)
    if watch_range and not estimate.is_within_reach(computed.ranges):
        far = estimate.far_outside(answerable)
        flagged["far"] = piece.positions()[~is_unanswerable][far.rows]
        far_columns = np.flatnonzero(far.columns).tolist()
    if computed.has_bounds:
        flagged["unbounded"] = piece.positions()[np.isnan(computed.values[:, 1]) & ~is_unanswerable]
    values = computed.values
    if block.rows is not None:
        values = np.full((block.length, values.shape[1]), np.nan)
        values[block.rows] = computed.values
    return Answer(values, Trouble.of(piece, flagged, far_columns))


def per_row(rows: CodedDataset, outputs: Sequence[str], of_piece: Callable[[Piece], Answer]) -> Any:
    """An (n, outputs) array; on a cluster, the engine's lazy columns."""
    return rows.for_sweeps().derive(outputs, of_piece, partial(_gathered, rows.layout, len(outputs)))


def warn(layout: Layout, troubles: Iterable[Trouble]) -> None:
    """Once for them all, if there is anything to say."""
    total = added(troubles)
    if total:
        total.warn(layout, "NaN")


def _gathered(layout: Layout, width: int, answers: Iterator[Answer]) -> Floats:
    every = list(answers)
    warn(layout, (each.trouble for each in every))
    return np.concatenate([np.empty((0, width)), *(each.values for each in every)])
