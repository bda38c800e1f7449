"""Generalised cross-validation along the ridge path, with the standard errors that normal residuals would give it."""

from __future__ import annotations

import numpy as np

from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.validation.losses import Candidates, Losses


def gcv_losses(spectrum: Spectrum, candidates: Candidates, n: int, weight: float) -> Losses:
    """GCV = RSS * (n / df_resid)^2 / W. The reference must be least squares, whose residuals give sigma^2.

    The RSS is a weighted sum of squared components, and one with the true signal t has the variance
    2 sigma^4 + 4 sigma^2 t^2. The observed signal^2 - sigma^2, if it is positive, stands for t^2.
    """
    alphas = candidates.alphas
    ols = candidates.reference
    df_resid = spectrum.df_resid(n, alphas)
    mse = spectrum.gcv(n, weight, alphas)
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = spectrum.rss / df_resid[ols]
        inflation = (n / df_resid) ** 2 / weight
        shares = np.square(spectrum.lost(alphas)) * inflation
        from_components = np.maximum(4 * noise * spectrum.signal**2 - 2 * noise**2, 2 * noise**2) @ shares**2
        from_residuals = 2 * noise**2 * df_resid[ols] * (inflation - inflation[ols]) ** 2
        gap_se = np.sqrt(from_components + from_residuals)
        se = mse * np.sqrt(2 / spectrum.error_df(n, alphas))
    return Losses(units=0, mse=mse, se=se, gap_se=gap_se)
