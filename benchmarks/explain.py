"""Contributions beside shap's LinearExplainer and plain NumPy, and inverse prediction beside statsmodels and SciPy."""

import importlib.util

import numpy as np
import statsmodels.api as sm
from scipy import optimize

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

CHECKED = 5  # rows of the last column, since copying a whole table would take as long as making it


def contributions(n, p):
    X, y = data(n, p)
    fit = lw.ols(X, y)
    coef = fit.coef[1:]
    means = X.mean(axis=0)
    contenders = {
        "leastwise": lambda: fit.contributions(X)[f"x{p}"][:CHECKED],
        "NumPy": lambda: ((X - means) * coef)[:CHECKED, -1],
    }
    if importlib.util.find_spec("shap"):
        import shap

        explainer = shap.LinearExplainer((coef, fit.intercept), means[None])
        contenders["shap"] = lambda: explainer(X).values[:CHECKED, -1]
    best = race(contenders, rounds=3, repeat=max(20_000 // n, 1))
    row(f"{n:,} x {p}", ms(best["leastwise"]), against(best, "NumPy"), against(best, "shap"))


def inverse(degree, count):
    """The peer finds each root of statsmodels' prediction interval by Brent's method."""
    random = np.random.default_rng(0)
    x = np.linspace(0, 10, 21)
    y = 3 * x - 0.05 * (degree - 1) * x**2 + random.normal(0, 0.2, len(x))
    readings = random.uniform(5, 20, count)
    fit = lw.ols(f"y ~ poly(x, {degree})", {"x": x, "y": y})
    peer = sm.OLS(y, np.vander(x, degree + 1)).fit()

    def miss(value, reading, which):
        prediction = peer.get_prediction(np.vander([value], degree + 1))
        return [*prediction.predicted_mean, *prediction.conf_int(obs=True)[0, ::-1]][which] - reading

    def roots():
        return [[optimize.brentq(miss, 0, 10, args=(reading, which)) for which in range(3)] for reading in readings]

    best = race({"leastwise": lambda: np.asarray(fit.inverse(readings))[:, 1:], "peer": roots}, rounds=2)
    row(degree, f"{count:,}", ms(best["leastwise"]), against(best, "peer"))


def main():
    heading("Contributions, ms", "rows x terms", "leastwise", "NumPy", "shap")
    for n, p in ((200, 8), (200_000, 20), (20_000, 500)):
        contributions(n, p)
    heading("Inverse prediction, ms", "degree", "readings", "leastwise", "statsmodels and SciPy")
    for degree in (1, 2):
        for count in (1, 200):
            inverse(degree, count)
