"""What each fold's own lasso leaves of the rows that it holds out, for rows in memory."""

from __future__ import annotations

import numpy as np

from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Floats
from leastwise.penalised.lasso.elastic_net import Net
from leastwise.penalised.lasso.exact_solution import not_converged
from leastwise.penalised.lasso.in_memory import Folded, trace
from leastwise.penalised.lasso.rows import HeldRows, TrainingRows
from leastwise.penalised.penalty import Penalty
from leastwise.threads import one_blas_thread
from leastwise.validation.row_splits import RowSplits


def held_out_residuals(
    blocks: list[Block],
    epsilons: Floats,
    penalty: Penalty,
    net: Net,
    falling: Floats,
    splits: RowSplits,
    *,
    is_dense: bool,
) -> list[Floats]:
    """By split, in the user's units, at the last of the `falling` alphas.

    They are those that the fit came down by, so that coordinate descent ends where it did among equal minima.
    """
    held = (HeldRows.dense if is_dense else HeldRows.sparse)(blocks, epsilons, penalty)

    def training(fold: int) -> TrainingRows:
        return TrainingRows.of(held, penalty, net, *splits.masks(fold))

    def of_fold(fold: int) -> Floats:
        own = training(fold)
        traced = trace(own, Folded(count=0, training=training, weights=np.zeros(0)), falling)
        if len(traced.points) < len(falling):
            raise not_converged(float(falling[-1]))
        residuals = held.z @ np.append(-own.slopes(traced.points[-1]), 1.0)
        return np.asarray(residuals[splits.split(fold).test] / held.coordinates.scale[RESPONSE])

    with one_blas_thread():
        return list(map(of_fold, range(splits.count)))
