"""Means, pairs, slopes, type 3 tests and derived estimates beside R's. make_answers.R makes its values."""

import json
from pathlib import Path

import pandas as pd
import pytest

import leastwise as lw
from tests.support import close, shared, shared_json

HERE = Path(__file__).parent
R = json.loads((HERE / "answers.json").read_text())
ERRORS = {"classical": {}, "HC3": {"cov": "HC3"}, "cluster": {"cluster": "firm", "cov": "HC1"}}
every_kind_of_errors = pytest.mark.parametrize("errors", ERRORS)


def every(kind):
    return pytest.mark.parametrize("case", R[kind], ids=[case["formula"] for case in R[kind]])


@pytest.fixture(params=["file", "frame in batches"])
def data(request):
    if request.param == "file":
        return HERE / "tall.csv"
    request.getfixturevalue("small_batches")
    return pd.read_csv(HERE / "tall.csv", engine="pyarrow")


def fitted(case, data, errors):
    return lw.ols(case["formula"], data, weights="w" if case.get("weighted") else None, **ERRORS[errors])


@pytest.mark.slow
@every("means")
@every_kind_of_errors
def test_means_and_pairs(case, errors, data):
    fit = fitted(case, data, errors)
    right = case["errors"][errors]
    question = {"term": case["term"], "by": case.get("by"), "at": case.get("at")}
    means = fit.means(data, **question)
    for name, values in right["means"].items():
        close(means[name], values, 1e-9 if name == "p" else 1e-10)
    for adjust, table in right["pairs"].items():
        pairs = fit.pairs(data, adjust=adjust, **question)
        close([pairs["estimate"], pairs["se"]], [table["estimate"], table["se"]], 1e-10)
        is_rough = adjust == "tukey"  # R finds that distribution to 8 decimals, and its quantiles to 4 digits
        close(pairs["p"], table["p"], atol=1e-7 if is_rough else 0)
        close(pairs["upper"] - pairs["estimate"], table["upper"] - pairs["estimate"], 1e-4 if is_rough else 1e-10)
        close(pairs["upper"] + pairs["lower"], 2 * pairs["estimate"])


@pytest.mark.slow
@every("slopes")
@every_kind_of_errors
def test_slopes(case, errors, data):
    slopes = fitted(case, data, errors).slopes(data, case["column"], by=case.get("by"))
    for name, values in case["errors"][errors].items():
        close(slopes[name], values, 1e-8)  # R's are numerical derivatives


@pytest.mark.slow
@every("anova3")
@every_kind_of_errors
def test_type_3(case, errors):
    table = fitted(case, HERE / "tall.csv", errors).anova(3)
    right = case["errors"][errors]
    assert list(table["term"][:-1]) == right["term"]
    close([table["df"][:-1], table["f"][:-1]], [right["df"], right["f"]])


@every("estimates")
@every_kind_of_errors
def test_estimates(case, errors):
    table = fitted(case, HERE / "tall.csv", errors).estimate(*case["expressions"])
    for name, values in case["errors"][errors].items():
        close(table[name], values, 1e-11)


def published(kind):
    cases = [case for case in shared_json("reference/expected/wider.json")["cases"] if case["kind"] == kind]
    assert cases
    for case in cases:
        data = shared(f"reference/data/{case['file']}")
        yield case, data, lw.ols(case["formula"], data, **case["options"])


def test_published_means():
    for case, data, fit in published("means"):
        means = fit.means(data, case["term"], by=case["by"])
        pairs = fit.pairs(data, case["term"], by=case["by"])
        right = case["pairs"]
        assert list(means[case["term"]]) == case["levels"]
        assert list(pairs["contrast"]) == right["contrast"]
        close([means["estimate"], means["se"]], [case["estimate"], case["se"]], 1e-11)
        close([pairs["estimate"], pairs["se"]], [right["estimate"], right["se"]], 1e-11)
        close(pairs["p"], right["p_tukey"], atol=1e-9)


def test_published_type_3():
    for case, _, fit in published("anova3"):
        assert list(fit.anova(3)["term"][:-1]) == case["term"]
        close(fit.anova(3)["f"][:-1], case["F"], 1e-11)


@pytest.mark.slow
def test_published_slopes():
    for case, data, fit in published("slopes"):
        slopes = fit.slopes(data, case["term"], by=case["by"])
        close([slopes["estimate"], slopes["se"]], [case["estimate"], case["se"]], 1e-4)


def test_published_estimates():
    for case, _, fit in published("estimate"):
        table = fit.estimate(case["expression"])
        close([table["estimate"][0], table["se"][0]], [case["estimate"], case["se"]], 1e-11)
