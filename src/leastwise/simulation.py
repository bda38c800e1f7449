"""Repeated samples from a known population, to see bias, variance and coverage happen."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from leastwise import api
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.results.document import Document
from leastwise.results.markup import number
from leastwise.results.ols import OLSFit
from leastwise.results.table import Table

MAX_REPEATS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Document):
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


def simulate(
    coef: Any, sigma: float, *, n: int = 50, X: Any = None, alpha: Any = 0.0, repeats: int = 1000,
    level: float = 0.95, seed: int = 0, **options: Any,
) -> Simulation:  # fmt: skip
    """Fit `repeats` samples of y = coef[0] + X @ coef[1:] + normal noise with standard deviation `sigma`.

    X stays the same throughout: yours, or `n` rows of standard normal columns.
    alpha: 0 for least squares; anything else, None included, goes to `ridge` with the other `options`.
    """
    random = np.random.default_rng(seed)
    true, design = _population(coef, sigma, n, X, repeats, random)
    mean = true[0] + design @ true[1:]
    coefs, held, covered = np.empty((repeats, len(true))), np.zeros(len(true)), 0.0
    for k in range(repeats):
        y, fresh = mean + sigma * random.standard_normal((2, len(mean)))
        fit = (
            api.ols(design, y, **options)
            if np.isscalar(alpha) and alpha == 0
            else api.ridge(design, y, alpha=alpha, **options)
        )
        with warnings.catch_warnings(action="ignore", category=LeastwiseWarning):
            bounds = fit.interval(design, level=level)
        coefs[k] = fit.coef
        covered += np.mean((bounds["lower"] <= fresh) & (fresh <= bounds["upper"])) / repeats
        if isinstance(fit, OLSFit):
            limits = fit.confint(level)
            held += (limits["lower"] <= true) & (true <= limits["upper"])
    centre, rows = coefs.mean(axis=0), np.column_stack([np.ones(len(design)), design])
    columns = {
        "term": fit.terms,
        "true": true,
        "mean": centre,
        "bias": centre - true,
        "variance": coefs.var(axis=0, ddof=1),
    }
    table = Table(columns | ({"coverage": held / repeats} if isinstance(fit, OLSFit) else {}))
    bias2, variance = (
        float(np.mean((rows @ (centre - true)) ** 2)),
        float(np.mean((rows @ np.cov(coefs.T)) * rows) * len(true)),
    )
    parts = (
        f"{repeats:,} samples of {len(design):,} rows, "
        f"fitted by {'least squares' if isinstance(fit, OLSFit) else 'ridge'}.",
        table,
        f"Fitted values: squared bias {number(bias2)}, variance {number(variance)}; the noise adds "
        f"{number(sigma**2)}. The {100 * level:g}% prediction intervals held {covered:.1%} of new responses.",
    )
    return Simulation(parts, design, true, coefs, table, bias2, variance, float(covered))


def _population(
    coef: Any, sigma: float, n: int, X: Any, repeats: int, random: np.random.Generator
) -> tuple[Floats, Floats]:
    true = np.array(coef, dtype=np.float64)
    if true.ndim != 1 or len(true) < 2 or not np.isfinite(true).all():
        raise LeastwiseError("coef needs the intercept and at least one slope, as in [2, 3].")
    if not 0 <= sigma < np.inf or not 2 <= repeats <= MAX_REPEATS or n < 1:
        raise LeastwiseError(
            f"Give a sigma of zero or more, an n of one or more, and from 2 to {MAX_REPEATS:,} repeats."
        )
    design = random.standard_normal((n, len(true) - 1)) if X is None else np.array(X, dtype=np.float64)
    design = design[:, None] if design.ndim == 1 else design
    if design.shape[1:] != (len(true) - 1,):
        raise LeastwiseError(
            f"X has shape {design.shape} and coef {len(true) - 1} slopes. Give a column for each slope."
        )
    return true, design
