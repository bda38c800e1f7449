"""Each job of the sweep, as a user of pandas, statsmodels and scikit-learn would do it. As a script, it reads a file.

Imports are inside the functions, so that a script pays only for those that it needs.
"""

import sys

import numpy as np

ALPHAS = np.geomspace(1e-3, 1e5, 100)
ROLES = ["y", "w", "g"]


def estimator(home, method, alpha=None):
    """The estimator for a method, from scikit-learn or from leastwise. Given `alpha`, it is not tuned."""
    if method == "ols":
        return home.LinearRegression()
    if method == "tuned ridge" and alpha is None:
        return home.RidgeCV(ALPHAS)
    if method == "tuned lasso" and alpha is None:
        return home.LassoCV(cv=10)
    return home.Ridge(alpha or 1.0) if "ridge" in method else home.Lasso(alpha or 0.1)


def on_arrays(method, X, y, w, g, with_errors=True):
    """The intercept and the slopes."""
    if method in ("ols", "HC3", "clusters") and with_errors:
        import statsmodels.api as sm

        X = np.column_stack([np.ones(len(y)), X])
        options = {"HC3": {"cov_type": "HC3"}, "clusters": {"cov_type": "cluster", "cov_kwds": {"groups": g}}}
        fit = (sm.OLS(y, X) if w is None else sm.WLS(y, X, w)).fit(**options.get(method, {}))
        assert fit.bse.shape
        return fit.params
    from sklearn import linear_model

    fit = estimator(linear_model, method).fit(X, y, w)
    return np.append(fit.intercept_, fit.coef_)


def as_arrays(frame):
    import pandas as pd

    frame = frame.dropna()
    X = frame.drop(columns=ROLES, errors="ignore")
    X = pd.get_dummies(X, drop_first=True, dtype=float) if "f" in X else X
    return X.to_numpy(), *(frame[name].to_numpy() if name in frame else None for name in ROLES)


def on_file(method, path):
    import pandas as pd

    frame = pd.read_csv(path, engine="pyarrow") if path.endswith(".csv") else pd.read_parquet(path)
    return on_arrays(method, *as_arrays(frame))


if __name__ == "__main__":
    print(on_file(*sys.argv[1:]))
