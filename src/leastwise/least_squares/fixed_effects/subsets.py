"""Sum again, once the layout is fixed, for only some of the absorbed factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from leastwise.design.layout import Layout
from leastwise.least_squares.fixed_effects.fitting import absorbed_least_squares
from leastwise.least_squares.fixed_effects.singletons import sums_of
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.grams import Grams


def counted_rank(rows: CodedDataset, factors: Sequence[int]) -> int:
    """That of these absorbed factors alone, on the rows that were fitted. It takes one more pass."""
    spec = rows.layout.spec
    absorbed = tuple(spec.absorbed[factor] for factor in factors)
    layout = replace(rows.layout, spec=replace(spec, absorbed=absorbed), effects=None)
    summed = rows.reduce(partial(_sums_by, layout, factors))
    assert summed
    return absorbed_least_squares(summed, None, keeps_singletons=True).estimate.absorbed_rank


def _sums_by(layout: Layout, factors: Sequence[int], piece: Piece) -> Grams | None:
    if not piece.block.n:
        return None
    levels = [[piece.usable(column) for column in piece.rows.absorbed[factor]] for factor in factors]
    return sums_of(layout, piece.block.original, levels)
