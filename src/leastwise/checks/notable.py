"""The few rows of a piece that the checks may name and the plots may draw."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.checks.plan import Plan
from leastwise.checks.regressions import Examined
from leastwise.core.jit import Ints
from leastwise.estimation.estimate import Estimate
from leastwise.model import influence
from leastwise.model.influence import FULL_LEVERAGE
from leastwise.model.top import Top, largest
from leastwise.passes.dataset import Piece
from leastwise.passes.folds import scrambled
from leastwise.sources.columns import Numbers

SAMPLE = 3_000
EXTREMES = 50
NOTABLE_COOKS = 0.5
_WITH_WHITENED = ("influential", "highest_leverage")


def _sampled(words: NDArray[np.uint64], rows: int) -> Ints:
    """The largest of a piece's random words. Of all the `rows`, only about twice the sample can be in the running."""
    bar = int(max(1 - 2 * SAMPLE / rows, 0.0) * 2**64)
    candidates = np.flatnonzero(words >= np.uint64(bar))
    return candidates[largest(SAMPLE, words[candidates].astype(np.float64))]


def notable_rows(
    estimate: Estimate, plan: Plan, piece: Piece, examined: Examined, rows_fitted: int
) -> dict[str, object]:
    """A random sample, the extremes, and the count of the rows of leverage 1."""
    e = examined.e
    leverage = examined.leverage
    is_alone = leverage > FULL_LEVERAGE
    with np.errstate(divide="ignore", invalid="ignore"):
        per_square = np.float64(estimate.rss) / estimate.n / estimate.variance / estimate.rank
        cooks = np.square(e / (1 - leverage)) * leverage * per_square
    cooks[is_alone | np.isnan(cooks)] = 0.0
    numbers = piece.batch.start + piece.positions()
    keys: dict[str, Any] = {
        "sample": scrambled(np.bitwise_xor(numbers, e.view(np.int64))),
        "highest": e,
        "lowest": -e,
        "influential": cooks,
        "highest_leverage": leverage,
    }
    sizes = dict.fromkeys(keys, EXTREMES) | {"sample": SAMPLE}
    best = {name: largest(EXTREMES, own) for name, own in keys.items() if name != "sample"}
    best["sample"] = _sampled(keys["sample"], rows_fitted)
    chosen = np.concatenate(list(best.values()))
    rows = influence.places(piece, chosen)
    rows |= influence.measures(
        estimate, examined.values[:, chosen], examined.weights.take(chosen), leverage[chosen], 1 - leverage[chosen]
    )
    rows["fitted"] = piece.with_offset(rows["fitted"], chosen)
    rows |= {"scaled": e[chosen], "file": np.full(len(chosen), piece.batch.name, dtype=object)}
    column = piece.usable(piece.rows.inputs[plan.only]) if plan.only else None
    if isinstance(column, Numbers):
        rows["x"] = column.hi[chosen].ravel()
    sums: dict[str, object] = {"alone": np.count_nonzero(is_alone)}
    start = 0
    for name, own in best.items():
        span = slice(start, start + len(own))
        columns = {key: each[span] for key, each in rows.items()}
        if name in _WITH_WHITENED and examined.basis and not plan.penalised:
            weights = examined.weights.take(own)
            columns["whitened"] = weights.root_times(examined.basis.rows(own).T).T / np.sqrt(estimate.scaled_weight)
            columns["weighted_residual"] = weights.root_times(examined.values[1, own])
        sums[name] = Top(sizes[name], keys[name][own].astype(np.float64), columns)
        start = span.stop
    return sums
