"""What docs/coming-from.md says of glmnet gives glmnet's values. make_glmnet.R makes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import close, examples

HERE = Path(__file__).parent
VALUES = json.loads((HERE / "glmnet.json").read_text())
TALL = pd.read_csv(HERE / "tall.csv")
FORMULA = "y ~ x + z + u + g + h"
COLUMNS = pd.get_dummies(TALL[["x", "z", "u", "g", "h"]], drop_first=True, dtype=float)


@pytest.fixture(scope="module")
def from_glmnet():
    """The function that the page gives."""
    (code,) = [code for _, code, _ in examples("docs/coming-from.md") if "def from_glmnet" in code]
    names = {}
    exec(code[: code.index("\n\n\n", code.index("def from_glmnet"))], names)
    return names["from_glmnet"]


@pytest.mark.parametrize("case", VALUES["fits"], ids=lambda case: str(list(case.values())[:-1]))
def test_the_same_coefficients(case, from_glmnet):
    w = TALL.w if case["weights"] else np.ones(len(TALL))
    centre = np.average(TALL.y, weights=w) if case["intercept"] else 0
    sd_y = np.sqrt(np.average((TALL.y - centre) ** 2, weights=w))
    p = COLUMNS.shape[1]
    penalty = from_glmnet(case["lambda"], case["a"], sd_y, penalised=(p - len(case["free"])) / p)
    options = {"standardize": case["standardize"], "intercept": case["intercept"], "unpenalized": case["free"]}
    right = case["coef"] if case["intercept"] else case["coef"][1:]
    close(lw.lasso(COLUMNS, TALL.y, weights=w, positive=case["positive"], **penalty, **options).coef, right, 1e-8)
    if case["a"] == 0 and not case["positive"]:
        close(lw.ridge(COLUMNS, TALL.y, weights=w, alpha=penalty["alpha"] * w.sum(), **options).coef, right, 1e-8)


@pytest.mark.parametrize("case", VALUES["searches"], ids=["plain", "weighted"])
def test_the_same_search(case):
    fit = lw.lasso(
        FORMULA, TALL, alpha=case["lambda"], folds="fold", weights="w" if case["weights"] else None, rule="1se"
    )
    order = np.argsort(-fit.cv["alpha"])
    close(fit.cv["mse"][order], case["cvm"], 1e-8)
    close(fit.cv["se"][order], case["cvsd"], 1e-8)
    close([fit.alpha_min, fit.alpha_1se], [case["lambda.min"], case["lambda.1se"]])
    close(fit.coef, case["coef"], 1e-8)
