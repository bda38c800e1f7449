"""The cross-products of the columns less their effects.

With T = D'WZ and any effects A, (Z - DA)'W(Z - DA) = G - A'T - (T - D'WD A)'A. The last bracket is the residual of the
effects' equations, so the error of the whole is of second order in that of A.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE, Gram
from leastwise.core.jit import Floats
from leastwise.core.levels.pairs import PairTable
from leastwise.core.levels.sums import lower_products, zeros
from leastwise.core.numbering import DATA_COLUMNS, ONES
from leastwise.design.absorbed.effects import IDLE_SLACK
from leastwise.least_squares.fixed_effects.solver import EffectsSolver
from leastwise.least_squares.fixed_effects.system import ReducedSystem
from leastwise.passes.level_sums import LevelTotals
from leastwise.threads import one_blas_thread

_FEW_PAIRS = 2**18
_AMPLE = 1e-10  # a bound on the effects' relative error. That of the slopes is its square
_LEVEL_NOISE = 4  # times an exact Gram's error, which allows for the rounding of the sums by level too


@dataclass(frozen=True, slots=True, kw_only=True)
class Within:
    """`products` and `error` are as in a Gram, with nothing left of the ones. All is in the Gram's coordinates.

    `effects` is (m, N), with a random change that moves no row in the place of the ones.
    """

    products: DD
    error: Floats
    effects: DD
    weights: DD


def within(gram: Gram, totals: LevelTotals) -> Within:
    """It takes the weights out of the `totals`' sums."""
    sums = totals.sums
    weights = sums[ONES].copy()
    sums[ONES] = DD.of(0.0)
    taken = max(map(len, totals.levels))
    system = ReducedSystem(table=_scaled(totals.table, gram), weights=weights, taken=taken)
    effects = DD(np.zeros(sums.hi.shape), np.zeros(sums.hi.shape))  # whose pages the sweep's threads then fetch
    if len(totals.levels) > 2:  # noqa: PLR2004  the components of two factors tell all the changes that move no row
        effects.hi[ONES, taken:] = np.random.default_rng(0).standard_normal(system.size)
    solver = EffectsSolver(system, sums, effects, norms=gram.error / math.sqrt(EXACT_NOISE))
    with one_blas_thread():
        solver.solve()
        products = _products(gram, solver)
        if system.size and not _is_ample(gram, solver, products):
            solver.refine()
            products = _products(gram, solver)
    error = _LEVEL_NOISE * gram.error + solver.errors
    error[ONES] = 0.0
    return Within(products=products, error=error, effects=effects, weights=weights)


def _products(gram: Gram, solver: EffectsSolver) -> DD:
    effects = solver.effects[DATA_COLUMNS]
    unbalanced = np.tril(solver.residuals[DATA_COLUMNS] @ effects.hi[:, solver.system.taken :].T)
    products = zeros(*gram.products.hi.shape)
    products[DATA_COLUMNS, DATA_COLUMNS] = (
        gram.products[DATA_COLUMNS, DATA_COLUMNS] - lower_products(effects, solver.sums[DATA_COLUMNS]) - unbalanced
    )
    return products


def _is_ample(gram: Gram, solver: EffectsSolver, products: DD) -> bool:
    """Whether refining would cost time and add nothing, the errors being tiny beside every combination of columns."""
    if solver.factor or len(solver.system.table.partners) < _FEW_PAIRS:
        return False
    if solver.errors[ONES] > IDLE_SLACK * math.sqrt(gram.coordinates.weighed(gram.low[ONES])):
        return False
    lower = products.hi[DATA_COLUMNS, DATA_COLUMNS]
    if not (lower.diagonal() > 0).all():
        return False
    norms = np.sqrt(lower.diagonal())
    weakest = math.sqrt(max(np.linalg.eigvalsh(lower / norms / norms[:, None])[0], 0.0))
    return bool((solver.errors[DATA_COLUMNS] <= _AMPLE * weakest * norms).all())


def _scaled(table: PairTable, gram: Gram) -> PairTable:
    """With its weights in the Gram's coordinates."""
    if gram.coordinates.weight_scale == 1:
        return table
    return PairTable(table.starts, table.partners, gram.coordinates.weighed(table.amounts))
