"""Subsets agree with R's leaps, and principal components regression with pls. make_subsets.R makes their values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import close

HERE = Path(__file__).parent
VALUES = json.loads((HERE / "subsets.json").read_text())
TALL = pd.read_csv(HERE / "tall.csv")
x, z, u, y = (TALL[name].to_numpy() for name in "xzuy")
X = np.column_stack([x, z, u, x**2, x * z, z * u, np.sin(u), np.cos(3 * x)])


@pytest.mark.parametrize("case", VALUES["searches"], ids=lambda case: str(list(case.values())[:3]))
def test_leaps(case):
    method = case["method"].replace("exhaustive", "best")
    search = lw.subsets(X, y, method=method, intercept=case["intercept"], weights=TALL.w if case["weights"] else None)
    table = search.table()
    assert table["terms"][-8:].tolist() == case["terms"]
    for ours, theirs in {"rss": "rss", "r2": "rsq", "adj_r2": "adjr2", "cp": "cp", "bic": "bic"}.items():
        close(table[ours][-8:], case[theirs])
    close(search.best(4).coef, case["coef"])
    close(np.diff(table["aic"]), np.diff([search.best(size).aic for size in table["size"]]))


@pytest.mark.parametrize("case", VALUES["pcr"], ids=lambda case: str(case["standardize"]))
def test_pls(case):
    fit = lw.pcr(X, y, folds=TALL.fold, standardize=case["standardize"])
    close(fit.cv["mse"][1:], case["mse"])
    close(fit.explained["variance"][1:], case["variance"])
    close(lw.pcr(X, y, components=3, standardize=case["standardize"]).predict(X[:5]), case["fitted"])
