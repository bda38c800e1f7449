"""Small data, where the fixed cost of a call is all that counts: 200 x 8, and one row to predict."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn import linear_model

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

ESTIMATORS = {"LinearRegression": {}, "Ridge": {}, "RidgeCV": {"alphas": [0.1, 1, 10]}, "Lasso": {"alpha": 0.1}}
FORMULAS = ("y ~ a + b + c", "y ~ a + b + c + f + g", "y ~ log(a) + I(b^2) + c * f")


def beside(work, ours, peer, **options):
    best = race({"leastwise": ours, "peer": peer}, rounds=3, repeat=50, **options)
    row(work, ms(best["leastwise"]), against(best, "peer"))


def main():
    X, y = data(200, 8)
    random = np.random.default_rng(0)
    firms = random.integers(0, 20, len(y))
    with_ones = sm.add_constant(X)
    heading("200 x 8, ms", "work", "leastwise", "statsmodels or scikit-learn")
    for work, ours, theirs in (
        ("classical errors", {}, {}),
        ("HC3", {"cov": "HC3"}, {"cov_type": "HC3"}),
        ("clusters, HC1", {"cluster": firms, "cov": "HC1"}, {"cov_type": "cluster", "cov_kwds": {"groups": firms}}),
    ):
        beside(work, lambda o=ours: lw.ols(X, y, **o).se, lambda o=theirs: sm.OLS(y, with_ones).fit(**o).bse)
    for name, options in ESTIMATORS.items():
        ours, theirs = (getattr(home, name)(**options) for home in (lw.sklearn, linear_model))
        beside(f"`{name}`", lambda e=ours: e.fit(X, y).coef_, lambda e=theirs: e.fit(X, y).coef_, rtol=1e-2)

    frame = pd.DataFrame(np.abs(X[:, :3]), columns=list("abc"))
    frame = frame.assign(y=y, f=random.choice(list("pqrstuvwxyz"), len(y)), g=random.choice(list("uvw"), len(y)))
    record = {"a": 2.0, "b": 3.0, "c": 3.0, "f": "q", "g": "v"}
    heading("One row to predict, ms", "formula", "from a dict", "from a frame")
    for formula in FORMULAS:
        fit = lw.ols(formula, frame)
        rows = {"leastwise": record, "frame": pd.DataFrame([record])}
        best = race(
            {name: lambda new=new, fit=fit: fit.predict(new) for name, new in rows.items()}, rounds=3, repeat=50
        )
        row(f"`{formula}`", ms(best["leastwise"]), ms(best["frame"]))
