"""Held-out error or GCV along a grid of alphas, and the choice among them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError
from leastwise.estimators.estimate import Sums
from leastwise.estimators.ridge.spectrum import Spectrum


@dataclass(frozen=True, eq=False)
class Curve:
    """`mse` and `se` are by alpha, for y as the estimate scales it.

    `ols_mse` is least squares on the same folds, NaN where it has no unique fit; `gap_se` is the standard
    error of each alpha's difference from it. `method` is "kfold", "loo" or "gcv". For K folds, `wins` counts those
    in which each alpha's error is below that of least squares.
    """

    method: str
    folds: int
    alphas: Floats
    mse: Floats
    se: Floats
    ols_mse: float
    gap_se: Floats
    wins: Ints | None = None

    def chosen(self, rule: str) -> int:
        best = int(np.nanargmin(self.mse))
        if rule == "min":
            return best
        return int(np.where(self.mse <= self.mse[best] + self.se[best], self.alphas, -1.0).argmax())


def with_ols(alphas: Floats) -> Floats:
    return np.append(alphas, 0.0)


def loss_sums(losses: Floats, weights: Floats) -> Sums:
    """`losses` is (folds or rows, alphas + 1): mean squared errors, with least squares last. It is overwritten."""
    linear = np.array([weights, weights * losses[:, -1]]) @ losses
    squares = weights @ np.square(losses, out=losses)
    return Sums({"count": len(weights), "weight": weights.sum(), "linear": linear, "squares": squares})


def from_folds(losses: Floats, weights: Floats, alphas: Floats, has_ols: bool) -> Curve:
    """`losses` and `weights` are by fold, as for `loss_sums`."""
    wins = np.count_nonzero(losses[:, :-1] < losses[:, -1:], axis=0)
    curve = from_losses("kfold", loss_sums(losses, weights / weights.max()), alphas, has_ols)
    return replace(curve, wins=wins)


def from_losses(method: str, sums: Sums, alphas: Floats, has_ols: bool) -> Curve:
    mse, times_ols = sums["linear"] / sums["weight"]
    squares = sums["squares"] / sums["weight"]
    spare = sums["count"] - 1
    if np.isnan(mse[:-1]).all():
        raise LeastwiseError(
            "Leave-one-out is undefined here: an unpenalised column is set by a single row. Penalise it, "
            "or use K folds."
        )
    se = np.sqrt(np.maximum(squares - mse**2, 0.0) / spare)
    gap_se = np.sqrt(np.maximum(squares - 2 * times_ols + squares[-1] - (mse - mse[-1]) ** 2, 0.0) / spare)
    return Curve(
        method=method,
        folds=sums["count"],
        alphas=alphas,
        mse=mse[:-1],
        se=se[:-1],
        ols_mse=float(mse[-1]) if has_ols else np.nan,
        gap_se=gap_se[:-1],
    )


def generalised(spectrum: Spectrum, alphas: Floats, n: int, weight: float, has_ols: bool) -> Curve:
    """GCV, with the standard errors that normal residuals would give it."""
    grid = with_ols(alphas)
    spare = spectrum.df_resid(n, grid)
    mse = spectrum.gcv(n, weight, grid)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Each GCV is a weighted sum of squared components, whose own variance is about 2 sigma^4 + 4 sigma^2 signal^2.
        noise, stretch = spectrum.rss / spare[-1], (n / spare) ** 2 / weight
        shares = np.square(spectrum.lost(grid)) * stretch
        variance = np.maximum(4 * noise * spectrum.signal**2 - 2 * noise**2, 2 * noise**2) @ shares**2
        gap_se = np.sqrt(variance + 2 * noise**2 * spare[-1] * (stretch - stretch[-1]) ** 2)
        se = mse * np.sqrt(2 / error_df(spectrum, n, grid))
    if np.isnan(mse[:-1]).all():
        raise LeastwiseError("There are too few rows to choose alpha. Give alpha, or more rows.")
    return Curve("gcv", 0, alphas, mse[:-1], se[:-1], float(mse[-1]) if has_ols else np.nan, gap_se[:-1])


def error_df(spectrum: Spectrum, n: int, alphas: Floats) -> Floats:
    """Satterthwaite's degrees of freedom for the RSS: n - p at alpha 0, and not near 0 when p > n."""
    spare, shares = n - spectrum.free - len(spectrum.values), np.square(spectrum.lost(alphas))
    with np.errstate(invalid="ignore"):
        return np.asarray((spare + shares.sum(axis=0)) ** 2 / (spare + np.square(shares).sum(axis=0)))
