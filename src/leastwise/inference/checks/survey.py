"""One pass over the training rows that gathers all that the checks and the plots need, in bounded memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import RESPONSE
from leastwise.estimators.estimate import Estimate
from leastwise.inference.checks.notable import notable_rows
from leastwise.inference.checks.plan import Plan
from leastwise.inference.checks.regressions import Examined, Examiner
from leastwise.inference.checks.units import UnitRows, period_sums
from leastwise.inference.fingerprint import fingerprint, require_training_rows
from leastwise.inference.influence import Columns
from leastwise.inference.parts import FitParts
from leastwise.inference.sums import Sums
from leastwise.passes.dataset import CodedDataset, Piece


@dataclass(frozen=True)
class Survey:
    plan: Plan
    sums: Sums

    @property
    def is_binary(self) -> bool:
        """Whether y takes just two values."""
        return not self.sums["inner_y"] and self.plan.y_varies

    def shown(self) -> Columns:
        """The sampled rows and the extreme ones, each once."""
        parts = [self.sums[name].columns for name in ("sample", "highest", "lowest", "influential")]
        rows = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        # A row's number can recur among a cluster's partitions, so its residual is part of its key.
        _, once = np.unique(rows["row"] + 1j * rows["scaled"], return_index=True)
        return {name: values[once] for name, values in rows.items()}


def survey(parts: FitParts, rows: CodedDataset) -> Survey:
    plan = Plan.of(parts, rows.layout)
    sums = rows.reduce(_Surveyor(Examiner(parts.estimate, plan), parts.counts.used))
    require_training_rows(parts.estimate, parts.counts.used, sums and sums["fingerprint"])
    assert sums
    if plan.absorbed:
        trials = sums.values.pop("trials")
        sums.values["curve"] = trials.taken_out_of(sums["curve"])
    return Survey(plan, sums)


@dataclass(frozen=True)
class _Surveyor:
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
        sums |= _range(estimate, block.original, fitted)
        sums |= _order(estimate, plan, examined, piece)
        sums |= notable_rows(estimate, plan, piece, examined, self.rows_fitted)
        return Sums(sums)


def _range(estimate: Estimate, block: Block, fitted: Floats) -> dict[str, object]:
    """How many responses lie strictly inside y's range, and how many fitted values outside it."""
    low = estimate.moments.low[RESPONSE]
    high = estimate.moments.high[RESPONSE]
    y = block.picked(block.parts[RESPONSE].dense().hi)[:, RESPONSE].astype(np.float64)
    return {
        "inner_y": np.count_nonzero((y > low) & (y < high)),
        "fitted_beyond_y": np.count_nonzero((fitted < low) | (fitted > high)),
    }


def _order(estimate: Estimate, plan: Plan, examined: Examined, piece: Piece) -> dict[str, object]:
    """Residuals in the order of time, and within each unit; and which neighbours share a group."""
    roots = examined.roots
    roles = piece.roles
    sums: dict[str, object] = {}
    if roles.time:
        sums["periods"] = period_sums(piece.groups(roles.time), examined.e, roots)
    for unit in plan.units:
        codes = unit.codes(piece.block)
        sums[f"rows within {unit.name}"] = UnitRows.of(piece, codes, unit.stride(estimate.n), examined.e, roots)
        sums[f"neighbours within {unit.name}"] = _sharing([codes])
        if unit.term:
            sums[f"sizes of {unit.name}"] = np.bincount(codes, minlength=unit.levels + 1)
    # Folds answer dependence for a penalised fit, as clusters do for least squares.
    groupings = [role for role in ([roles.folds] if plan.penalised else roles.cluster_ways) if role]
    if groupings:
        sums["neighbours in groups"] = _sharing([piece.groups(role).codes for role in groupings])
    return sums


def _sharing(groupings: list[Ints]) -> Ints:
    """How many pairs of neighbours have the same code in any of the groupings, and how many do not."""
    differs = np.logical_and.reduce([codes[1:] != codes[:-1] for codes in groupings])
    return np.bincount(differs, minlength=2)
