"""Sum again, once the layout is fixed, for only some of the rows or some of the absorbed factors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from leastwise.core.block import Block
from leastwise.core.products import gram_of
from leastwise.design.layout import Layout
from leastwise.estimators.absorb.fitting import absorbed_least_squares
from leastwise.passes.counts import Counts
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.level_sums import LevelPart, LevelSums
from leastwise.sources.columns import Column


def sums_of(layout: Layout, block: Block, levels: Sequence[Sequence[Column]]) -> Grams:
    """Of a block with some rows, as it was read. `levels` has each factor's columns for those rows."""
    block = Block.stacked([block])
    gram = gram_of(block, exact=True)
    assert gram  # since that of all the rows was finite
    by_level = LevelPart.of(block, gram.coordinates, levels, weights_are_copies=layout.spec.roles.weights_are_copies)
    return Grams(layout, {ALL_ROWS: gram}, Counts(read=block.n), by_level=LevelSums((by_level,)))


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
