"""The rows that a plot of predictions draws: a random sample and the extremes, of training rows or of any others."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leastwise.checks.diagnostic_pass import EXTREMES, SAMPLE, Survey, counted_within, distinct_rows
from leastwise.errors import LeastwiseError
from leastwise.model import influence, predictor
from leastwise.model.influence import Columns, TopRows
from leastwise.model.parts import FitParts
from leastwise.model.prediction import PieceOutput
from leastwise.model.sums import Sums
from leastwise.passes.dataset import Piece
from leastwise.passes.folds import scrambled


@dataclass(frozen=True)
class PlottedRows:
    """The `rows` to draw out of a `total`, and the random `sample` among them. Each has `fitted` and `residual`."""

    rows: Columns
    sample: Columns
    total: int

    @staticmethod
    def of_training(parts: FitParts, survey: Survey) -> PlottedRows:
        return PlottedRows(survey.plotted_rows(), survey.sums["sample"].columns, parts.counts.used)

    @staticmethod
    def of_any(parts: FitParts, data: Any, y: Any) -> PlottedRows:
        """Read any rows once. One warning names those that have no residual."""
        job = predictor.of_residuals(parts, data, y)
        sums = job.rows.reduce(partial(_of_piece, job.of_piece))
        if sums:
            sums["warnings"].warn(job.rows.layout, "left out of the plot")
        if not sums or not sums["count"]:
            raise LeastwiseError("There are no rows to plot. Give some that have a response and can be predicted.")
        return PlottedRows(distinct_rows(sums, "sample", "highest", "lowest"), sums["sample"].columns, sums["count"])


def _of_piece(residuals_of: Callable[[Piece], PieceOutput], piece: Piece) -> Sums:
    output = residuals_of(piece)
    residuals = piece.block.picked(output.values[:, 0])
    known = np.flatnonzero(~np.isnan(residuals))
    residuals = residuals[known]
    assert piece.rows.response
    observed = piece.with_offset(piece.rows.response.hi[piece.positions()[known]], known)
    rows = influence.row_locations(piece, known)
    rows |= {"fitted": observed - residuals, "residual": residuals, "scaled": residuals}
    rows["file"] = np.broadcast_to(np.array(counted_within(piece.batch), dtype=object), len(known))
    words = scrambled(np.bitwise_xor(rows["row"], residuals.view(np.int64)))
    return Sums(
        {
            "warnings": output.warnings,
            "count": len(known),
            "sample": TopRows.of(SAMPLE, words.astype(np.float64), rows),
            "highest": TopRows.of(EXTREMES, residuals, rows),
            "lowest": TopRows.of(EXTREMES, -residuals, rows),
        }
    )
