"""One answer for each input row, and NaN for those that have none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.design.layout import Layout
from leastwise.estimators.estimate import Estimate
from leastwise.inference.trouble import Trouble
from leastwise.passes.counts import Counts
from leastwise.passes.dataset import CodedDataset, Piece

Compute = Callable[[Block], Floats]  # (usable rows, outputs)


@dataclass(frozen=True)
class Answer:
    """`values` is (rows, outputs), with a row for each of a piece's, usable or not."""

    values: Floats
    trouble: Trouble


def answer(estimate: Estimate, compute: Compute, piece: Piece, *, watch_range: bool) -> Answer:
    block = piece.block
    positions = piece.positions()
    computed = compute(block)
    is_unanswerable = estimate.unanswerable(block)
    values = np.full((block.length, computed.shape[1]), np.nan)
    values[positions - piece.offset] = np.where(is_unanswerable[:, None], np.nan, computed)

    is_far = np.zeros((block.n, 0), np.bool_)
    if watch_range:
        is_far = estimate.far_outside(block) & ~is_unanswerable[:, None]
    flagged = {"aliased": positions[is_unanswerable], "far": positions[is_far.any(axis=1)]}
    if block.rows is not None:
        flagged["dropped"] = np.setdiff1d(np.arange(block.length), block.rows, assume_unique=True) + piece.offset
    trouble = Trouble(
        counts=piece.counts or Counts(read=0),
        rows=Counter({kind: len(rows) for kind, rows in flagged.items()}),
        first={kind: piece.batch.place(int(rows[0])) for kind, rows in flagged.items() if len(rows)},
        far_columns=frozenset(np.flatnonzero(is_far.any(axis=0)).tolist()),
    )
    return Answer(values, trouble)


def per_row(estimate: Estimate, rows: CodedDataset, outputs: Sequence[str], compute: Compute) -> Any:
    """An (n, outputs) array; on a cluster, the engine's lazy columns."""
    of_piece = partial(answer, estimate, compute, watch_range=not rows.with_response)
    return rows.derive(outputs, of_piece, partial(_gathered, rows.layout, len(outputs)))


def warn(layout: Layout, troubles: Iterable[Trouble]) -> None:
    """Once for them all, if there is anything to say."""
    total = added(troubles)
    if total:
        total.warn(layout, "NaN")


def _gathered(layout: Layout, width: int, answers: Iterator[Answer]) -> Floats:
    every = list(answers)
    warn(layout, (each.trouble for each in every))
    return np.concatenate([np.empty((0, width)), *(each.values for each in every)])
