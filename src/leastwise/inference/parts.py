"""What a fit is made of. The code that saves, shows or extends a fit reads this record, and users never do."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.design.layout import Layout
from leastwise.estimators.estimate import Estimate
from leastwise.passes.counts import Counts
from leastwise.passes.grams import Grams


@dataclass(frozen=True, eq=False, kw_only=True)
class FitParts:
    """`error` is the estimated relative error of the arithmetic. `grams`, to add rows to, are not saved."""

    layout: Layout
    counts: Counts
    estimate: Estimate
    error: float
    grams: Grams | None = None
