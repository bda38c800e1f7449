"""Rolling windows, against two Polars plugins that give no standard errors."""

from functools import partial

import numpy as np
import polars as pl

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

try:
    import polars_ds
    import polars_ols
except ImportError:
    polars_ds = polars_ols = None

NAMES = [f"x{k}" for k in range(4)]
FORMULA = f"y ~ {' + '.join(NAMES)}"


def table(n, *, prices=False):
    """The usual columns; or random walks from 1,000, with y a combination of them plus unit noise."""
    X, y = data(n, len(NAMES))
    if prices:
        X = 1_000 + (X - 3).cumsum(axis=0)
        y = X.sum(axis=1) + np.random.default_rng(1).standard_normal(n)
    return pl.DataFrame(dict(zip(NAMES, X.T, strict=True)) | {"y": y})


def ours(frame, window):
    fits = lw.ols(FORMULA, frame, window=window)
    assert np.isfinite(fits.se[-1]).all()
    return fits.coef[-1]


def by_polars_ds(frame, window):
    fits = frame.select(polars_ds.rolling_lin_reg(*NAMES, target="y", window_size=window, add_bias=True).alias("fit"))
    return np.roll(fits[-1, "fit"]["coeffs"], 1)


def by_polars_ols(frame, window):
    options = {"window_size": window, "add_intercept": True, "mode": "coefficients"}
    fits = frame.select(pl.col("y").least_squares.rolling_ols(*NAMES, **options).alias("fit"))
    return np.roll(list(fits[-1, "fit"].values()), 1)


def main():
    peers = {"polars-ols": by_polars_ols, "polars-ds": by_polars_ds} if polars_ds and polars_ols else {}
    heading("Rolling windows on 4 columns, ms", "rows", "window", "leastwise, with errors", "polars-ols", "polars-ds")
    sizes = [(1_000_000, 250), (1_000_000, 25_000), (100_000, 250), (10_000, 250), (1_000, 60)]
    for n, window, prices in [*((*size, False) for size in sizes), (1_000_000, 250, True)]:
        frame = table(n, prices=prices)
        exact = lw.ols(FORMULA, frame[-window:]).coef
        calls = {name: partial(call, frame, window) for name, call in ({"leastwise": ours} | peers).items()}
        np.testing.assert_allclose(calls["leastwise"](), exact, rtol=1e-9)
        # The peers update one sum from the first row to the last, which on prices loses too many digits to check.
        best = race(calls, rounds=2, repeat=max(1, 100_000 // n), unchecked=peers if prices else ())
        rows = f"{n:,}{' of prices' * prices}"
        row(rows, f"{window:,}", ms(best["leastwise"]), against(best, "polars-ols"), against(best, "polars-ds"))
