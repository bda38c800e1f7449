"""The statistics of a lasso fit."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import SLOPES
from leastwise.estimators.lasso.solution import NOT_REACHED, LassoSolution
from leastwise.inference.penalised import PenalisedParts


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoParts(PenalisedParts):
    solution: LassoSolution

    def sizes(self) -> dict[str, Floats | Ints]:
        counts = self.solution.counts
        return {"kept": np.where(counts == NOT_REACHED, np.nan, counts) if NOT_REACHED in counts else counts}

    @property
    def kept_columns(self) -> Ints:
        """Those of X whose coefficient is not zero."""
        return np.flatnonzero(np.nan_to_num(self.estimate.coef[SLOPES])) + SLOPES.start
