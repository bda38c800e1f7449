"""Exact leave-one-out errors along the ridge path: residual / (1 - leverage), in O(m) a row and alpha."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Floats
from leastwise.core.numbering import RESPONSE
from leastwise.estimators.ridge.path import RidgePath
from leastwise.estimators.validation.losses import LossSums

_CELLS_AT_A_TIME = 2**17  # rows x alphas: more would leave the cache, and fewer hold the GIL longer
_FEWEST_ROWS_AT_A_TIME = 64
ALONE = 1e-11  # a row with 1 - leverage under this is one that least squares fits by itself


@dataclass(frozen=True, eq=False)
class LeftOutRows:
    """Each row's leave-one-out residual and its 1 - leverage, both (n, alphas)."""

    residuals: Floats
    one_less_leverage: Floats


@dataclass(frozen=True, eq=False)
class LeftOut:
    """A row's residual and 1 - leverage are each that of least squares plus what ridge gives back, so nothing cancels.

    With u its entries of U, they are e + u @ (lost * signal) and (1 - h) + w u^2 @ lost. `given_back` and `freed`
    are those right-hand factors, (components + 1, alphas), with a last row of ones for e and for 1 - h.
    """

    path: RidgePath
    given_back: Floats
    freed: Floats

    @staticmethod
    def along(path: RidgePath, alphas: Floats) -> LeftOut:
        lost = path.spectrum.lost(alphas)
        ones = np.ones(len(alphas))
        return LeftOut(
            path=path,
            given_back=np.vstack([lost * path.spectrum.signal[:, None], ones]),
            freed=np.vstack([lost, ones]),
        )

    def of(self, block: Block) -> LeftOutRows:
        weights = self.path.coordinates.weighed(block.picked_weights())
        rotated = self.path.rotated(block)
        squares = np.square(rotated)
        if (weights != 1).any():
            squares *= weights[:, None]

        # y's column of `rotated` is e, and that of `squares` becomes 1 - h.
        squares[:, RESPONSE] = 0.0
        squares[:, RESPONSE] = 1 - squares.sum(axis=1)
        is_alone = squares[:, RESPONSE] < ALONE
        rotated[is_alone, RESPONSE] = 0.0
        squares[is_alone, RESPONSE] = 0.0

        not_free = slice(self.path.spectrum.free, None)
        residuals = rotated[:, not_free] @ self.given_back
        one_less_leverage = squares[:, not_free] @ self.freed
        with np.errstate(invalid="ignore", divide="ignore"):
            residuals /= one_less_leverage
        return LeftOutRows(residuals, one_less_leverage)

    def loss_sums(self, reference: int, block: Block) -> LossSums:
        rows = block.picked(np.arange(block.length))
        step = max(_CELLS_AT_A_TIME // self.freed.shape[1], _FEWEST_ROWS_AT_A_TIME)

        def of_run(start: int) -> LossSums:
            run = replace(block, rows=rows[start : start + step])
            residuals = self.of(run).residuals
            weights = self.path.coordinates.weighed(run.picked_weights())
            return LossSums.of(np.square(residuals, out=residuals), weights, reference)

        total: LossSums = added(map(of_run, range(0, block.n, step)))
        return total
