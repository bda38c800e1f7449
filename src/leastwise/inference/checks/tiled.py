"""The same sums as in `regressions`, in a third of the time, for many plain rows: unweighted, dense and narrow."""

from __future__ import annotations

import numpy as np

from leastwise.design.layout import FEW_LEVELS
from leastwise.estimators.estimate import Estimate
from leastwise.inference.checks.neighbours import Ends, Steps
from leastwise.inference.checks.plan import Plan
from leastwise.inference.checks.products import Products
from leastwise.inference.checks.regressions import Examined, Examiner
from leastwise.inference.checks.tile_sums import (
    E_SQUARED,
    F_CUBED,
    F_SQUARED,
    FIRST_SQUARED,
    UNITY,
    E,
    F,
    TileSums,
    tile_sums,
)
from leastwise.inference.fingerprint import NARROW
from leastwise.inference.leverage import RowWeights
from leastwise.inference.squares import Squares
from leastwise.passes.dataset import CodedDataset, Piece

MANY_ROWS = 2**17  # under which the kernel would never repay its compilation


class TiledExaminer(Examiner):
    """It makes no array as wide as a dense block, so its pieces can be long."""

    @staticmethod
    def suits(estimate: Estimate, plan: Plan, rows: CodedDataset) -> bool:
        factors = rows.layout.factors.values()
        is_dense = not rows.source.sparse_width and all(len(factor.levels) <= FEW_LEVELS + 1 for factor in factors)
        is_narrow = not estimate.is_wide and estimate.rank > 0 and len(estimate.epsilons) < NARROW
        return estimate.n >= MANY_ROWS and is_dense and is_narrow and not plan.weighted and not plan.has_small_groups

    def __call__(self, piece: Piece) -> Examined:
        block = piece.block
        if not block.is_dense:  # small factors, crossed
            return super().__call__(piece)
        estimate = self.estimate
        tiles = tile_sums(
            block,
            estimate.coordinates,
            self.mix,
            self.whitening,
            y_size=self.y_size,
            e_size=self.e_size,
            with_q=self.plan.penalised,
        )
        piece.vouch(tiles.own)
        share = 1 / estimate.n
        sums = _regressions(tiles, share)
        if not piece.roles.time:
            sums["steps"] = _steps(tiles, share)
        tiles.values[0] = estimate.in_units_of_y(tiles.values[0])
        return Examined(
            sums=sums,
            values=tiles.values,
            weights=RowWeights(None, None),
            e=tiles.e,
            roots=np.broadcast_to(np.sqrt(share), block.n),
            leverage=np.divide(tiles.lengths, estimate.scaled_weight, out=tiles.lengths),
        )


def _regressions(tiles: TileSums, share: float) -> dict[str, object]:
    """`share` is that of one row."""
    of_q = None if tiles.of_q is None else Squares(tiles.of_q * share)
    cross = tiles.cross * share
    own = tiles.own * share
    curve = [UNITY, F_SQUARED, F_CUBED, *range(FIRST_SQUARED, len(own)), E]
    stretch = np.where(np.equal(curve, E), np.sqrt(1 / share), 1.0)  # which gives the residuals the squares of e itself
    target = [UNITY, E_SQUARED]
    of_target = own[np.ix_(target, target)]
    fitted = [F, F_SQUARED]
    return {
        "curve": Products(of_q, cross[:, curve] * stretch, own[np.ix_(curve, curve)] * stretch * stretch[:, None]),
        "powers": tiles.own[[UNITY, E, E, E_SQUARED, E_SQUARED], [UNITY, UNITY, E, E, E_SQUARED]],
        "spread_by_terms": Products(of_q, cross[:, target], of_target),
        "spread_by_fitted": Products(Squares(own[np.ix_(fitted, fitted)]), own[np.ix_(fitted, target)], of_target),
    }


def _steps(tiles: TileSums, share: float) -> Steps:
    steps = np.diff(tiles.e)
    return Steps(
        ends=Ends.of(tiles.ends * np.sqrt(share), tiles.e),
        products=Squares(tiles.of_steps * share),
        successive=tiles.successive * share,
        of_residuals=float(steps @ steps),
    )
