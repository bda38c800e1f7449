"""Tuning ridge over 100 alphas."""

import numpy as np
from sklearn.linear_model import Ridge, RidgeCV

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

ALPHAS = np.geomspace(1e-2, 1e5, 100)


def compare(label, X, y, peer_name, peer, **options):
    """Each answer is checked against scikit-learn's fit at the alpha that it chose."""
    fit = lw.ridge(X, y, alpha=ALPHAS, **options)
    scales = X.std(axis=0) if fit.standardize else 1.0
    right = Ridge(fit.alpha).fit(X / scales, y).coef_ / scales
    np.testing.assert_allclose(fit.coef[1:], right, rtol=0, atol=1e-7 * np.abs(right).max())
    contenders = {
        "leastwise": lambda: lw.ridge(X, y, alpha=ALPHAS, **options).coef[1:],
        "peer": lambda: peer.fit(X, y).coef_,
    }
    best = race(contenders, unchecked=() if options else ("peer",))
    row(label, ms(best["leastwise"]), peer_name, against(best, "peer"))


def main():
    heading("Ridge with 100 alphas, ms", "work", "leastwise", "scikit-learn peer", "peer's time")
    X, y = data(100_000, 50)
    compare("100,000 x 50, 10-fold search and final fit", X, y, "one `Ridge().fit`", Ridge())
    compare("100,000 x 50, leave-one-out", X, y, "`RidgeCV`", RidgeCV(ALPHAS), cv="loo", standardize=False)
    X, y = data(500, 20_000)
    compare(
        "500 x 20,000, leave-one-out, unscaled",
        X,
        y,
        "`RidgeCV` (the same job)",
        RidgeCV(ALPHAS),
        cv="loo",
        standardize=False,
    )
    compare("500 x 20,000, 10 folds, each standardised", X, y, "`RidgeCV` (as above)", RidgeCV(ALPHAS))
