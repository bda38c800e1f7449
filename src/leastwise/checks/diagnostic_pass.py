"""One pass over the training rows that gathers all that the checks and the plots need, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.checks.panel import Periods, UnitRows
from leastwise.checks.regressions import Examined, Examiner, Plan
from leastwise.checks.staggered import Switches
from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import Estimate
from leastwise.model import influence
from leastwise.model.influence import FULL_LEVERAGE, Columns, TopRows, largest
from leastwise.model.parts import FitParts
from leastwise.model.sums import Sums, fingerprint, require_training_rows
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.folds import scrambled
from leastwise.sources.columns import Batch, Numbers

SAMPLE = 3_000
EXTREMES = 50
NOTABLE_COOKS = 0.5
_WITH_WHITENED = ("influential", "highest_leverage")

_PLACES = ("row", "line", "file")


def _sampled(words: NDArray[np.uint64], rows: int) -> Ints:
    """The positions of a piece's largest random words. Only about 2 * SAMPLE of all the `rows` are candidates."""
    threshold = int(max(1 - 2 * SAMPLE / rows, 0.0) * 2**64)
    candidates = np.flatnonzero(words >= np.uint64(threshold))
    return candidates[largest(SAMPLE, words[candidates].astype(np.float64))]


def counted_within(batch: Batch) -> str:
    """The name that a row's number needs beside it: its partition's, or for a line among several files, its file's."""
    if batch.lines is None:
        return "" if batch.among_files else batch.name
    return batch.name if batch.among_files else ""


def notable_rows(
    estimate: Estimate, plan: Plan, piece: Piece, examined: Examined, rows_fitted: int
) -> dict[str, object]:
    """A piece's share of the random sample and of the extreme rows, and its count of rows of leverage 1.

    The extremes are by residual, by leverage and by Cook's distance, e^2 h / (rank s^2 (1 - h)^2) (Cook, 1977).
    """
    e = examined.e
    leverage = examined.leverage
    is_full_leverage = leverage > FULL_LEVERAGE
    with np.errstate(divide="ignore", invalid="ignore"):
        per_square = np.float64(estimate.rss) / estimate.n / estimate.variance / estimate.rank
        cooks = np.square(e / (1 - leverage)) * leverage * per_square
    cooks[is_full_leverage | np.isnan(cooks)] = 0.0
    numbers = piece.batch.start + piece.positions()
    keys: dict[str, Any] = {
        "sample": scrambled(np.bitwise_xor(numbers, e.view(np.int64))),
        "highest": e,
        "lowest": -e,
        "influential": cooks,
        "highest_leverage": leverage,
    }
    sizes = dict.fromkeys(keys, EXTREMES) | {"sample": SAMPLE}
    best = {name: largest(EXTREMES, array) for name, array in keys.items() if name != "sample"}
    best["sample"] = _sampled(keys["sample"], rows_fitted)
    chosen = np.concatenate(list(best.values()))
    rows = influence.row_locations(piece, chosen)
    rows |= influence.influence_measures(
        estimate, examined.values[:, chosen], examined.weights.take(chosen), leverage[chosen], 1 - leverage[chosen]
    )
    rows["fitted"] = piece.with_offset(rows["fitted"], chosen)
    rows |= {"scaled": e[chosen], "file": np.full(len(chosen), counted_within(piece.batch), dtype=object)}
    column = piece.usable(piece.rows.inputs[plan.sole_input]) if plan.sole_input else None
    if isinstance(column, Numbers):
        rows["x"] = column.hi[chosen].ravel()
    sums: dict[str, object] = {"full_leverage": np.count_nonzero(is_full_leverage)}
    start = 0
    for name, array in best.items():
        span = slice(start, start + len(array))
        columns = {key: each[span] for key, each in rows.items()}
        if name in _WITH_WHITENED and examined.basis and not plan.penalised:
            weights = examined.weights.take(array)
            columns["whitened"] = weights.root_times(examined.basis.rows(array).T).T / np.sqrt(estimate.scaled_weight)
            columns["weighted_residual"] = weights.root_times(examined.values[1, array])
        sums[name] = TopRows(sizes[name], keys[name][array].astype(np.float64), columns)
        start = span.stop
    return sums


@dataclass(frozen=True, kw_only=True)
class InfluentialRows:
    """Some rows of a least squares fit, with what is needed to leave any one of them out.

    `whitened` is sqrt(w) q, (rows, rank), and `residuals` are sqrt(w) e, both in the estimate's scaled units. Under
    frequency weights they are those of one copy. Under fixed effects q is that of the slopes, while `leverage` includes
    the fixed effects, and is only approximate where there are several factors.
    """

    places: Columns
    whitened: Floats
    residuals: Floats
    leverage: Floats

    def dfbeta(self, u: Floats) -> Floats:
        """DFBETA (Belsley, Kuh and Welsch, 1980): how far each contrast falls without each row, (rows, contrasts).

        `u` is (contrasts, rank), over the whitened coefficients. DFBETA = u'q w e / (1 - h), scaled; NaN if h = 1.
        """
        one_minus_h = np.where(self.leverage > FULL_LEVERAGE, np.nan, 1 - self.leverage)
        dfbeta: Floats = self.whitened @ u.T * (self.residuals / one_minus_h)[:, None]
        return dfbeta


@dataclass(frozen=True)
class Survey:
    """What the diagnostic pass gathered: the named `sums` that its `plan` called for."""

    plan: Plan
    sums: Sums

    @property
    def is_binary(self) -> bool:
        """Whether y takes just two values."""
        return not self.sums["inner_y"] and self.plan.y_varies

    def plotted_rows(self) -> Columns:
        """The sampled rows and the extreme ones, each once."""
        return self.rows("sample", "highest", "lowest", "influential")

    def influential_rows(self) -> InfluentialRows | None:
        """The rows of largest Cook's distance or leverage, each once. None for a penalised or a wide fit."""
        rows = self.rows("influential", "highest_leverage")
        if "whitened" not in rows:
            return None
        return InfluentialRows(
            places={name: rows[name] for name in _PLACES if name in rows},
            whitened=rows["whitened"],
            residuals=rows["weighted_residual"],
            leverage=rows["leverage"],
        )

    def rows(self, *selections: str) -> Columns:
        """The rows that are in any of these selections, as `distinct_rows` gives them."""
        return distinct_rows(self.sums, *selections)


def distinct_rows(sums: Sums, *selections: str) -> Columns:
    """The rows that are in any of these selections, each once, with the columns of the first."""
    parts = [sums[name].columns for name in selections]
    rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    # A row's number can recur among a cluster's partitions, so its residual is part of its key.
    _, once = np.unique(rows["row"] + 1j * rows["scaled"], return_index=True)
    return {name: values[once] for name, values in rows.items()}


def survey(parts: FitParts, rows: CodedDataset) -> Survey:
    """Make the diagnostic pass over `rows`. Raise if they are not the training rows."""
    plan = Plan.of(parts, rows.layout)
    sums = rows.reduce(_Surveyor(Examiner(parts.estimate, plan), parts.counts.used))
    require_training_rows(parts.estimate, parts.counts.used, sums and sums["fingerprint"])
    assert sums
    if plan.absorbed:
        trials = sums.values.pop("trials")
        sums.values["curve"] = trials.demeaned(sums["curve"])
    return Survey(plan, sums)


@dataclass(frozen=True)
class _Surveyor:
    """The function that the diagnostic pass maps over its pieces."""

    examiner: Examiner
    rows_fitted: int

    def __call__(self, piece: Piece) -> Sums | None:
        estimate = self.examiner.estimate
        plan = self.examiner.plan
        block = piece.block
        if not block.n:
            return None
        examined = self.examiner(piece)
        fitted, residuals = examined.values
        sums = examined.sums | {"fingerprint": fingerprint(estimate, block, residuals)}
        sums |= _range_counts(estimate, block.original, fitted)
        sums |= _ordered_sums(estimate, plan, examined, piece)
        sums |= {each.key: Switches.of(piece, each) for each in plan.treatments}
        sums |= notable_rows(estimate, plan, piece, examined, self.rows_fitted)
        return Sums(sums)


def _range_counts(estimate: Estimate, block: Block, fitted: Floats) -> dict[str, object]:
    """How many responses lie strictly inside y's range, and how many fitted values outside it."""
    low = estimate.moments.low[RESPONSE]
    high = estimate.moments.high[RESPONSE]
    y = block.picked(block.parts[RESPONSE].dense().hi)[:, RESPONSE].astype(np.float64)
    return {
        "inner_y": np.count_nonzero((y > low) & (y < high)),
        "fitted_beyond_y": np.count_nonzero((fitted < low) | (fitted > high)),
    }


def _ordered_sums(estimate: Estimate, plan: Plan, examined: Examined, piece: Piece) -> dict[str, object]:
    """Residuals in the order of time, and within each unit; and which neighbours share a group."""
    roles = piece.roles
    sums: dict[str, object] = {}
    if roles.time:
        sums["periods"] = Periods.sums(piece.groups(roles.time), examined)
    for unit in plan.units:
        codes = unit.codes(piece.block)
        sums[f"rows within {unit.name}"] = UnitRows.of(piece, codes, unit.stride(estimate.n), examined)
        sums[f"neighbours within {unit.name}"] = _shared_neighbours([codes])
    # Folds allow for dependence in a penalised fit, as clusters do for least squares.
    groupings = [role for role in ([roles.folds] if plan.penalised else roles.cluster_ways) if role]
    if groupings:
        sums["neighbours in groups"] = _shared_neighbours([piece.groups(role).codes for role in groupings])
    return sums


def _shared_neighbours(groupings: list[Ints]) -> Ints:
    """How many pairs of neighbours have the same code in any of the groupings, and how many do not."""
    differs = np.logical_and.reduce([codes[1:] != codes[:-1] for codes in groupings])
    return np.bincount(differs, minlength=2)
