"""The predictions of many fits that were solved together, in one pass over the new rows."""

from __future__ import annotations

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.many.solved.groups import SolvedGroups
from leastwise.many.solved.responses import SolvedResponses
from leastwise.model import prediction
from leastwise.model.prediction import Trouble
from leastwise.passes.dataset import Piece
from leastwise.passes.new_rows import new_rows
from leastwise.sources.base import Source


def by_response(solved: SolvedResponses, source: Source) -> Floats:
    """(n, responses). They share their columns, so the first of them tells which rows have no answer."""
    first = solved.parts(0)
    rows = new_rows(solved.for_new_rows(first.layout), source, with_response=False)
    outputs = [response.name for response in solved.layouts.responses]

    def of_piece(piece: Piece) -> prediction.Answer:
        return prediction.answer(
            first.estimate, lambda block, _: prediction.Computed(solved.fitted(block)), piece, watch_range=True
        )

    values: Floats = prediction.per_row(rows, outputs, of_piece)
    return values


def by_own_group(solved: SolvedGroups, source: Source, groups: Ints) -> Floats:
    """(n,), for rows in these `groups`, none of which has an aliased column."""
    rows = new_rows(solved.layout, source, with_response=False)
    values = np.full(len(groups), np.nan)

    def of_piece(piece: Piece) -> Trouble:
        positions = piece.positions()
        numbers = piece.batch.start + positions
        values[numbers], is_far = solved.fitted(piece.block, groups[numbers])
        far_columns = np.flatnonzero(is_far.any(axis=0)).tolist()
        return Trouble.of(piece, {"far": positions[is_far.any(axis=1)]}, far_columns)

    prediction.warn(solved.layout, rows.map(of_piece))
    return values
