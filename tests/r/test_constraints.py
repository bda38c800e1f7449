"""Bounds and penalty weights give glmnet's values, as docs/coming-from.md says. make_constraints.R makes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import close

HERE = Path(__file__).parent
VALUES = json.loads((HERE / "constraints.json").read_text())
TALL = pd.read_csv(HERE / "tall.csv")
FORMULA = "y ~ x + z + u + g + h"
MEAN_FACTOR = np.mean(VALUES["factors"])
OPTIONS = {
    "penalty_weights": dict(enumerate(VALUES["factors"])),
    "bounds": dict(enumerate(zip(VALUES["lower"], VALUES["upper"], strict=True))),
}


@pytest.mark.parametrize("case", VALUES["fits"], ids=lambda case: f"{case['a']}-{case['standardize']}")
def test_the_same_coefficients(case):
    sd_y = np.sqrt(np.cov(TALL.y, aweights=TALL.w, ddof=0))
    both = case["a"] + (1 - case["a"]) / sd_y
    alpha = case["lambda"] * both / MEAN_FACTOR
    options = OPTIONS | {"weights": "w", "standardize": case["standardize"]}
    fit = lw.lasso(FORMULA, TALL, alpha=alpha, l1_ratio=case["a"] / both, **options)
    assert fit.at_bounds
    close(fit.coef, case["coef"], 1e-8)
    if case["a"] == 0:
        close(lw.ridge(FORMULA, TALL, alpha=alpha * TALL.w.sum(), **options).coef, case["coef"], 1e-8)


def test_the_same_search():
    search = VALUES["search"]
    fit = lw.lasso(FORMULA, TALL, alpha=np.array(search["lambda"]) / MEAN_FACTOR, folds="fold", **OPTIONS)
    close([fit.cv["mse"], fit.cv["se"]], [search["cvm"], search["cvsd"]], 1e-8)
