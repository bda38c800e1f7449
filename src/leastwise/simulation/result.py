"""The outcome of `leastwise.simulate`."""

from __future__ import annotations

from dataclasses import dataclass

from leastwise.core.jit import Floats
from leastwise.render.exports import Printable
from leastwise.render.table import Table


@dataclass(frozen=True)
class SimulationParts:
    """What was asked for. `method` is the name of the estimator."""

    method: str
    sigma: float
    level: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Printable):
    """`coefs` has a row for each sample, and `X` is the design that they share.

    `table` gives each term's `true` value and its estimates' `mean`, `bias` and `variance`; for least
    squares also the `coverage` of its confidence interval. `bias2` and `variance` are those of the fitted
    values, averaged over the rows; `coverage` is the share of new responses inside prediction intervals.
    """

    X: Floats
    coef: Floats
    coefs: Floats
    table: Table
    bias2: float
    variance: float
    coverage: float
    _parts: SimulationParts

    def render(self, style: str) -> str:
        """As "text", "markdown", "latex" or "html"."""
        from leastwise.simulation import show

        return show.document(self).render(style)
