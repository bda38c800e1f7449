"""Nine classroom problems, whose answers were found in rational arithmetic."""

import json

import pytest

import leastwise as lw
from leastwise.textbook import RidgeRegression
from tests.support import CASES, close

EXAMPLES = {case["name"]: case for case in json.loads((CASES / "worked_examples.json").read_text())}
WITH_KNOWN_VARIANCE = ["advertising_six_markets", "signups_seven_campaigns"]
WITH_ERRORS = [*WITH_KNOWN_VARIANCE, "four_regions", "exercise_1"]
WITH_NEW_ROWS = [*WITH_ERRORS, "three_houses", "exercise_2"]
pytestmark = pytest.mark.filterwarnings("ignore:Extrapolation")


def fitted(case):
    options = {key: case[key] for key in ("alpha", "intercept", "penalize_intercept")}
    return lw.ridge(case["X"], case["y"], standardize=False, **options)


@pytest.mark.parametrize("name", [*WITH_NEW_ROWS, "ridge_0", "ridge_1", "ridge_5"])
def test_the_fit(name):
    case = EXAMPLES[name]
    fit = fitted(case)
    close(fit.coef, case["coef"], 1e-15)
    close(fit.residuals(case["X"], case["y"]), case["residuals"], 1e-14, 1e-25)
    close([fit.rss, fit.score(case["X"], case["y"])], [case["rss"], case["r2"]], 1e-14)


@pytest.mark.parametrize("name", WITH_NEW_ROWS)
def test_predictions(name):
    case = EXAMPLES[name]
    close(fitted(case).predict(case["X_new"]), case["predicted"], 1e-15)


@pytest.mark.parametrize("name", WITH_ERRORS)
def test_standard_errors(name):
    case = EXAMPLES[name]
    fit = lw.ols(case["X"], case["y"])
    for figure in ("se", "sigma", "adj_r2", "tss"):
        close(getattr(fit, figure), case[figure], 1e-14)


@pytest.mark.parametrize("name", WITH_KNOWN_VARIANCE)
def test_a_known_variance(name):
    case = EXAMPLES[name]
    known = case["known_variance"]
    fit = lw.ols(case["X"], case["y"], sigma2=known["sigma2"])
    close(fit.se, known["se"], 1e-14)
    close(fit.confint(), known["ci95"], 1e-13)


@pytest.mark.parametrize("name", ["exercise_1", "exercise_2"])
def test_the_textbook_class(name):
    case = EXAMPLES[name]
    model = RidgeRegression().fit(case["X"], case["y"], case["alpha"])
    close(model.w, case["coef"], 1e-14)
    close(model.score(case["X_new"], case["y_new"]), case["score"], 1e-14)
