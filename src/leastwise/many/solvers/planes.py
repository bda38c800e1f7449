"""Many fitted planes with the same columns, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.estimation.estimate import Estimate


@dataclass(frozen=True, eq=False, kw_only=True)
class Planes:
    """As in an `Estimate`, with a first axis for the models: `slopes` and `rss` are scaled, and `coef` is not.

    `deviations`, times the scaled sigma, are the standard errors of least squares. `explained` is what its slopes
    take off the total sum of squares. `error` is each model's estimated relative error.
    """

    slopes: DD
    coef: Floats
    deviations: Floats
    rss: Floats
    explained: Floats
    rank: Floats
    error: Floats

    @staticmethod
    def of(estimate: Estimate, error: float) -> Planes:
        """One that is penalised."""
        return Planes(
            slopes=estimate.slopes[None],
            coef=estimate.coef[None],
            deviations=np.empty((1, 0)),
            rss=np.array([estimate.rss]),
            explained=np.zeros(1),
            rank=np.array([estimate.rank]),
            error=np.array([error]),
        )

    @staticmethod
    def stacked(parts: Sequence[Planes]) -> Planes:
        whole = parts[0].take(np.zeros(len(parts), np.int64))
        for k, part in enumerate(parts):
            whole.put(np.array([k]), part)
        return whole

    def take(self, models: Ints) -> Planes:
        return Planes(**{field.name: getattr(self, field.name)[models] for field in fields(self)})

    def put(self, models: Ints, other: Planes) -> None:
        """In place."""
        for field in fields(self):
            getattr(self, field.name)[models] = getattr(other, field.name)
