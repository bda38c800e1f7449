"""Monte Carlo simulation: repeated samples from a known linear model, to show bias, variance and coverage."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Bools, Floats
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.least_squares.call import ols
from leastwise.model.fit import Fit
from leastwise.penalised.ridge.call import ridge
from leastwise.render.document import Document
from leastwise.render.formats import number
from leastwise.render.table import Printable, Table

MAX_REPEATS = 100_000
_USUAL_ROWS = 50
_FEWEST_REPEATS = 2  # for a variance
_FEWEST_COEFFICIENTS = 2


@dataclass(frozen=True, kw_only=True)
class SamplingMoments:
    """The `mean`, `bias` and `variance` of each coefficient over the samples, and moments of the fitted values.

    With d the bias, C the coefficients' covariance and x a row of [1 X], `fitted_bias2` is the mean of (x d)^2 over the
    rows, and `fitted_variance` that of x C x'.
    """

    mean: Floats
    bias: Floats
    variance: Floats
    fitted_bias2: float
    fitted_variance: float

    @staticmethod
    def of(true: Floats, coefs: Floats, design: Floats) -> SamplingMoments:
        """The moments of `coefs`, (samples, 1 + p), as estimates of `true` on the (n, p) `design`."""
        mean = coefs.mean(axis=0)
        bias = mean - true
        rows = np.column_stack([np.ones(len(design)), design])
        return SamplingMoments(
            mean=mean,
            bias=bias,
            variance=coefs.var(axis=0, ddof=1),
            fitted_bias2=float(np.mean((rows @ bias) ** 2)),
            fitted_variance=float(np.mean((rows @ np.cov(coefs.T)) * rows) * len(true)),
        )


@dataclass(frozen=True)
class SimulationParts:
    """The settings of a simulation. `method` is the name of the estimator."""

    method: str
    sigma: float
    level: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Simulation(Printable):
    """The result of `simulate`. `coefs` has a row for each sample, and `X` is the design that they share.

    `table` gives each term's `true` value and its estimates' `mean`, `bias` and `variance`; for least squares also the
    `coverage` of its confidence interval. `bias2` and `variance` are those of the fitted values, averaged over the
    rows; `coverage` is the share of new responses inside prediction intervals.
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
        """Render as "text", "markdown", "latex" or "html"."""

        return document(self).render(style)


def document(simulation: Simulation) -> Document:
    settings = parts_of(simulation)
    opening = f"{len(simulation.coefs):,} samples of {len(simulation.X):,} rows, fitted by {settings.method}."
    closing = (
        f"Fitted values: squared bias {number(simulation.bias2)}, variance {number(simulation.variance)}; "
        f"the noise adds {number(settings.sigma**2)}. "
        f"The {100 * settings.level:g}% prediction intervals held {simulation.coverage:.1%} of new responses."
    )
    return Document((opening, simulation.table, closing))


def simulate(
    coef: Any, sigma: float, *, n: int = _USUAL_ROWS, X: Any = None, alpha: Any = 0.0, repeats: int = 1000,
    level: float = 0.95, seed: int = 0, **options: Any,
) -> Simulation:  # fmt: skip
    """Fit `repeats` samples of y = coef[0] + X @ coef[1:] + normal noise with standard deviation `sigma`.

    X stays the same throughout: yours, or `n` rows of standard normal columns.
    alpha: 0 for least squares; anything else, None included, goes to `ridge` with the other `options`.

    >>> import leastwise as lw
    >>> lw.simulate([2, 3], sigma=1, n=50, repeats=200).coefs.mean(axis=0).round(1).tolist()
    [2.0, 3.0]
    """
    random = np.random.default_rng(seed)
    true, design = _population(coef, sigma, n, X, repeats, random)
    mean = true[0] + design @ true[1:]
    coefs = np.empty((repeats, len(true)))
    covered = []
    coverage = 0.0
    for k in range(repeats):
        y, fresh = mean + sigma * random.standard_normal((2, len(mean)))
        fit = _fitted(design, y, alpha, options)
        coefs[k] = fit.coef
        with warnings.catch_warnings(action="ignore", category=LeastwiseWarning):
            coverage += np.mean(_covers(fit.interval(design, level=level), fresh)) / repeats
        intervals = fit.describe().intervals(level)
        if intervals is not None:
            covered.append(_covers(intervals, true))

    sampling = SamplingMoments.of(true, coefs, design)
    columns = {"true": true, "mean": sampling.mean, "bias": sampling.bias, "variance": sampling.variance}
    if covered:
        columns["coverage"] = np.mean(covered, axis=0)
    return Simulation(
        X=design,
        coef=true,
        coefs=coefs,
        table=Table({"term": fit.terms} | columns),
        bias2=sampling.fitted_bias2,
        variance=sampling.fitted_variance,
        coverage=float(coverage),
        _parts=SimulationParts(fit.describe().NAME, sigma, level),
    )


def _fitted(design: Floats, y: Floats, alpha: Any, options: dict[str, Any]) -> Fit:
    is_unpenalised = np.isscalar(alpha) and alpha == 0
    fit: Fit = ols(design, y, **options) if is_unpenalised else ridge(design, y, alpha=alpha, **options)
    return fit


def _covers(intervals: Table, values: Floats) -> Bools:
    return np.asarray((intervals["lower"] <= values) & (values <= intervals["upper"]))


def _population(
    coef: Any, sigma: float, n: int, X: Any, repeats: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Check the arguments of `simulate`, and return the true coefficients and the design."""
    true = np.array(coef, dtype=np.float64)
    if true.ndim != 1 or len(true) < _FEWEST_COEFFICIENTS or not np.isfinite(true).all():
        raise LeastwiseError("coef needs the intercept and at least one slope, as in [2, 3].")
    if not 0 <= sigma < np.inf or not _FEWEST_REPEATS <= repeats <= MAX_REPEATS or n < 1:
        raise LeastwiseError(
            f"Give a sigma of zero or more, an n of one or more, and from 2 to {MAX_REPEATS:,} repeats."
        )
    design = random.standard_normal((n, len(true) - 1)) if X is None else np.array(X, dtype=np.float64)
    design = design[:, None] if design.ndim == 1 else design
    if n not in (_USUAL_ROWS, *design.shape[:1]):
        raise LeastwiseError(f"n is {n:,}, and X has shape {design.shape}. Give only one of them.")
    if design.shape[1:] != (len(true) - 1,):
        raise LeastwiseError(
            f"X has shape {design.shape} and coef {len(true) - 1} slopes. Give a column for each slope."
        )
    return true, design
