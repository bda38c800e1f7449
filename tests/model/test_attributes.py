import ast
import inspect
import re
import tracemalloc

import numpy as np
import pytest

import leastwise as lw
from leastwise.least_squares.statistics import OLSParts
from tests.support import AB, ROOT, y

API = (ROOT / "docs/api.md").read_text()
FITTING = ("ols", "ridge", "lasso", "summarize")


def section(*headings):
    by_heading = dict(part.split("\n", 1) for part in API.split("\n## "))
    return "".join(by_heading[heading] for heading in headings)


def names_in(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", text))))


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def unlisted(text, name, member, taken_by_all=()):
    """The name, if the text lacks it; or those of its parameters that the fullest call of it there lacks."""
    if name not in names_in(text):
        return [name]
    if not callable(member):
        return []
    parameters = inspect.signature(member).parameters.values()
    wanted = {each.name for each in parameters if each.kind != each.VAR_POSITIONAL} - {"self", *taken_by_all}
    calls = re.findall(rf"`(?:[\w.]+\.)?{name}\(([^`]*)\)`", text)
    missing = min((wanted - set(re.findall(r"\w+", call)) for call in calls), key=len, default=wanted)
    return [f"{name}({parameter}=)" for parameter in sorted(missing)]


def unlisted_members(text, result):
    return [gap for name in public(result) for gap in unlisted(text, name, getattr(type(result), name, None))]


def test_the_api_page_has_every_name_of_the_package():
    assert set(lw.__all__) <= names_in(API)
    functions = [name for name in lw.__all__ if name.islower() and name not in FITTING]
    shared = ["X", "y", *names_in(section("Keywords for fitting").split("| `cov=")[0])]
    for name in functions:
        taken = {"subsets": shared, "pcr": shared, "iv": inspect.signature(lw.ols).parameters}.get(name, [])
        assert unlisted(section("Functions"), name, getattr(lw, name), taken) == []


@pytest.mark.parametrize("function", FITTING)
def test_the_api_page_has_every_keyword_for_fitting_with_its_default(function):
    rows = re.findall(r"^\| (`.*?) \| (.*?) \|", section("Keywords for fitting"), re.MULTILINE)
    cells = " ".join(keywords for keywords, takers in rows if takers == "all four" or function in takers)
    listed = {name: ast.literal_eval(default) for name, default in re.findall(r"`(\w+)=([^`]+)`", cells)}
    parameters = inspect.signature(getattr(lw, function)).parameters
    assert listed | dict.fromkeys(["formula", "data", "X", "y"]) == {
        name: parameter.default for name, parameter in parameters.items()
    }


def test_the_api_page_has_every_member_of_each_result():
    fit = lw.ols(AB, y)
    ridge = lw.ridge(AB, y)
    checks = fit.check(AB, y)
    results = {
        ("Any fit", "Least squares"): [fit, fit["x1"]],
        ("Any fit", "Ridge and lasso"): [ridge, lw.lasso(AB, y)],
        ("Many fits",): [lw.ols(AB, np.column_stack([y, y]))],
        ("Tables",): [fit.table()],
        ("Tables", "Ridge and lasso"): [ridge.bias_variance()],
        ("Other results",): [
            lw.summarize(AB, y),
            lw.compare(fit, fit),
            checks,
            checks["curvature"],
            fit.overall,
            fit.errors(AB, y),
            fit.document(),
            lw.simulate([1, 2], sigma=1, repeats=2),
        ],
        ("The textbook class",): [lw.textbook.RidgeRegression()],
    }
    for headings, listed in results.items():
        for result in listed:
            assert unlisted_members(section(*headings), result) == [], type(result)


def test_the_api_page_has_every_plot():
    plots = {name: getattr(lw.plots, name) for name in lw.plots.__all__}
    assert [gap for name, plot in plots.items() for gap in unlisted(section("Plots"), name, plot, ["ax"])] == []


@pytest.mark.parametrize("name", lw.sklearn.__all__)
def test_the_api_page_has_every_estimator(name):
    text = section("Estimators for scikit-learn")
    kind = getattr(lw.sklearn, name)
    described = (ROOT / "docs/scikit-learn.md").read_text().split("\n## Arguments")[1].split("\n## ")[0]
    arguments = {*inspect.signature(kind).parameters, *inspect.signature(kind.fit).parameters} - {"self", "params"}
    assert {name, *arguments} <= names_in(text + described)
    attributes = {each for each in public(kind().fit(AB, y)) if each.endswith("_")}
    assert attributes - {"n_features_in_"} <= names_in(text)


def test_an_error_inside_a_property_is_not_taken_for_a_missing_attribute(monkeypatch):
    monkeypatch.setattr(OLSParts, "se", property(lambda parts: parts.misspelt))
    with pytest.raises(AttributeError, match="misspelt"):
        _ = lw.ols(AB, y).se


def test_a_name_from_another_library_gets_a_hint():
    with pytest.raises(AttributeError, match="Use coef"):
        _ = lw.ols(AB, y).params
    with pytest.raises(AttributeError, match="ridge is biased"):
        _ = lw.ridge(AB, y).se


def test_influence_keeps_no_blocks_of_dummies():
    rows = 60_000
    levels = 400
    data = {"g": np.arange(rows) % levels, "y": np.random.default_rng(0).normal(size=rows)}
    fit = lw.ols("y ~ factor(g)", data)
    fit.influence(data)  # so that compiling is not measured
    tracemalloc.start()
    try:
        leverage = fit.influence(data)["leverage"]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.allclose(leverage, levels / rows)
    assert peak < rows * levels * np.dtype(np.float32).itemsize
