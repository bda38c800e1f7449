"""Correct digits on NIST's linear regression sets, read from ../shared/reference/nist."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression

import leastwise as lw
from benchmarks.harness import heading, row

FOLDER = Path(__file__).parents[2] / "shared" / "reference" / "nist"


def digits(found, certified):
    right = np.array(certified, dtype=float)
    error = np.max(np.abs(found - right) / np.where(right == 0, 1, np.abs(right)))
    return f"{np.floor(10 * np.clip(-np.log10(max(error, 1e-15)), 0, 15)) / 10 + 0:.1f}"


def main():
    if not FOLDER.exists():
        print("\nNIST: skipped, since ../shared/reference/nist is not here.")
        return
    heading(
        "Correct digits in the worst coefficient / standard error", "set", "leastwise", "statsmodels", "scikit-learn"
    )
    for name, case in json.loads((FOLDER / "certified.json").read_text())["sets"].items():
        table, intercept = pd.read_csv(FOLDER / case["file"], engine="pyarrow").astype(float), case["intercept"]
        X = np.column_stack([table[c] ** k for c in case["predictors"] for k in range(1, (case["degree"] or 1) + 1)])
        fit = lw.ols(case["r_formula"], FOLDER / case["file"])
        with warnings.catch_warnings(action="ignore"):
            peer = sm.OLS(table.y, sm.add_constant(X) if intercept else X).fit()
        learnt = LinearRegression(fit_intercept=intercept).fit(X, table.y)
        both = [
            f"{digits(coef, case['coef'])} / {digits(se, case['se'])}"
            for coef, se in ((fit.coef, fit.se), (peer.params, peer.bse))
        ]
        row(name, *both, digits(np.append([learnt.intercept_] * intercept, learnt.coef_), case["coef"]))
