"""The covariance of a fit whose terms were chosen on its own rows: there is none that tests could use.

Terms are chosen for having large t statistics, so the usual p-values are too small and the usual intervals miss (Leeb
and Pötscher, 2005). Only prediction intervals are given, from a variance that allows for the search.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, Reason, StdErrors


@dataclass(frozen=True, kw_only=True)
class SearchCall:
    """The arguments of `subsets` that chose a fit's terms. `formula` is the full model's."""

    formula: str
    method: str
    criterion: str
    keep: tuple[str, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class AfterSelection(Covariance):
    """No standard error for any contrast. `variance` is the scaled `noise`, on `variance_df` degrees of freedom."""

    search: SearchCall
    variance: float
    variance_df: float

    IS_ROBUST = False

    @property
    def name(self) -> str:
        return "none"

    @property
    def label(self) -> str:
        return "not given, since these rows chose the terms"

    @property
    def df(self) -> float:
        return self.variance_df

    @property
    def noise(self) -> float:
        return self.variance

    def covariance_root(self, u: DD) -> Floats:
        return np.full(u.hi.shape, np.nan)

    def mean_std_errors(self, block: Block) -> StdErrors:
        return self._checked(StdErrors.of(np.zeros(block.n), self.df))

    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        return FStatistic(math.nan, self.df, Reason.SELECTED)

    def _checked(self, errors: StdErrors) -> StdErrors:
        return errors.without(is_lacking=True, reason=Reason.SELECTED)
