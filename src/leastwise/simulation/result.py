"""The outcome of `simulate`: bias, variance and coverage over repeated samples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Floats
from leastwise.render.document import Document
from leastwise.render.exports import Printable
from leastwise.render.markup import number
from leastwise.render.table import Table


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """`mean`, `bias` and `variance` are of each coefficient. With d the bias, C the coefficients' covariance and x a
    row of [1 X], `fitted_bias2` is the mean of (x d)^2 over the rows, and `fitted_variance` that of x C x'."""

    mean: Floats
    bias: Floats
    variance: Floats
    fitted_bias2: float
    fitted_variance: float

    @staticmethod
    def of(true: Floats, coefs: Floats, design: Floats) -> Sampling:
        """`coefs` is (samples, 1 + p), and `design` (n, p)."""
        mean = coefs.mean(axis=0)
        bias = mean - true
        rows = np.column_stack([np.ones(len(design)), design])
        return Sampling(
            mean=mean,
            bias=bias,
            variance=coefs.var(axis=0, ddof=1),
            fitted_bias2=float(np.mean((rows @ bias) ** 2)),
            fitted_variance=float(np.mean((rows @ np.cov(coefs.T)) * rows) * len(true)),
        )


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

        return document(self).render(style)


def document(simulation: Simulation) -> Document:
    asked = parts_of(simulation)
    opening = f"{len(simulation.coefs):,} samples of {len(simulation.X):,} rows, fitted by {asked.method}."
    closing = (
        f"Fitted values: squared bias {number(simulation.bias2)}, variance {number(simulation.variance)}; "
        f"the noise adds {number(asked.sigma**2)}. "
        f"The {100 * asked.level:g}% prediction intervals held {simulation.coverage:.1%} of new responses."
    )
    return Document((opening, simulation.table, closing))
