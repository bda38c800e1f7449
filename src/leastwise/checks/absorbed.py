"""What the checks need under absorbed effects: trial columns without the effects, and a stand-in for leverage."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.checks.basis import Products
from leastwise.core.block import Block, DenseColumns
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES
from leastwise.core.products import gram_of
from leastwise.least_squares.fixed_effects.fitting import within
from leastwise.passes.level_sums import LevelPart, LevelSums
from leastwise.sources.columns import Numbers

_ROUNDING = 1e-13  # of a trial column's norm, which took a few operations in float64


@dataclass(frozen=True)
class TrialSums:
    """Of the further columns of an auxiliary regression: all that it takes to absorb the effects from them too."""

    gram: Gram
    by_level: LevelSums

    @staticmethod
    def of(block: Block, more: Floats, weights: Floats) -> TrialSums:
        """`more` is (j, n), for the usable rows of a block whose effects were taken out. Its first is the ones."""
        assert block.taken_out
        trial = Block((DenseColumns(more[ONES + 1 :].T),), block.n, weights)
        gram = gram_of(trial, exact=True)
        assert gram
        levels = [[Numbers(codes.astype(np.float64))] for codes in block.taken_out.codes_of(block)]
        return TrialSums(gram, LevelSums((LevelPart.of(trial, gram.coordinates, levels, weights_are_copies=False),)))

    def __add__(self, other: TrialSums) -> TrialSums:
        gram = self.gram + other.gram
        by_level = self.by_level + other.by_level
        return TrialSums(gram, by_level.merged(gram.coordinates) if by_level.has_outgrown else by_level)

    def taken_out_of(self, products: Products) -> Products:
        """The basis is free of the effects already, so only the columns' products among themselves change."""
        coordinates = self.gram.coordinates
        sizes = coordinates.scale * coordinates.weight_scale
        own = within(self.gram, self.by_level.totals(coordinates)).products.symmetrised().hi / sizes / sizes[:, None]
        is_left = own.diagonal() > _ROUNDING**2 * products.own.diagonal()
        own = np.where(np.outer(is_left, is_left), own, 0.0)
        return replace(products, cross=np.where(is_left, products.cross, 0.0), own=own)


def leverage_of_effects(block: Block, *, weights_are_copies: bool) -> Floats:
    """1 - prod(1 - w / level's weight): exact for one factor and for balanced ones, and otherwise a stand-in."""
    assert block.taken_out
    weights = 1.0 if weights_are_copies else block.picked_weights()
    leverage: Floats = 1 - (1 - weights / block.taken_out.level_weights(block)).prod(axis=0)
    return leverage
