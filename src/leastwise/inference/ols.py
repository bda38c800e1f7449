"""The statistics of a least squares fit."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.estimators.held_out import HeldOut
from leastwise.inference.covariances.base import Covariance
from leastwise.inference.parts import FitParts


@dataclass(frozen=True, eq=False, kw_only=True)
class OLSParts(FitParts):
    """`log_weight` is the sum of the logs of the weights."""

    log_weight: float
    covariance: Covariance
    held_out: HeldOut | None = None
