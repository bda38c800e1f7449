"""The statistics of a ridge fit."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.estimators.ridge.solution import RidgeSolution
from leastwise.inference.parts import FitParts


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeParts(FitParts):
    ridge: RidgeSolution
