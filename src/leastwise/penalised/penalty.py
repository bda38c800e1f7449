"""Which columns are penalised, and in what units."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.gram import Moments
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError


@dataclass(frozen=True, kw_only=True)
class Penalty:
    """`unpenalized` holds column numbers, in which the ones are 0."""

    intercept: bool
    standardize: bool
    penalize_intercept: bool
    unpenalized: tuple[int, ...]

    @property
    def centred(self) -> bool:
        return self.intercept and not self.penalize_intercept

    def scales(self, moments: Moments, epsilons: Floats) -> Floats:
        """s in alpha * sum((s * b)^2), for [1 X]. It is 0 for a free column, which a constant one is."""
        scales = np.ones(len(epsilons) - 1)
        if self.standardize:
            scales = np.where(moments.varies(epsilons), moments.sd, 0.0)[PREDICTORS]
        scales[ONES] = 1.0 if self.intercept and self.penalize_intercept else 0.0
        scales[list(self.unpenalized)] = 0.0
        return scales

    def free_columns(self, moments: Moments, epsilons: Floats) -> Ints:
        """Those of [1 X] that have a slope and no penalty. Beside a free intercept, a constant column has no slope."""
        is_usable = moments.varies(epsilons)
        if not self.centred:
            is_usable |= moments.mean != 0
        is_free = (self.scales(moments, epsilons) == 0) & is_usable[PREDICTORS]
        is_free[ONES] = self.centred
        return np.flatnonzero(is_free)


def out_of_range() -> LeastwiseError:
    return LeastwiseError(
        "In these units the penalty is beyond the range of floating point. Rescale the columns, "
        "or use standardize=True."
    )
