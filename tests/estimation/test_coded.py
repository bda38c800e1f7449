"""Categories stay codes in every pass. The answers are those of the same model with its dummies written out."""

import re
import tracemalloc
import warnings
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

import leastwise as lw
from leastwise.design import layout
from tests.batches import batches_of
from tests.differential.cases import draw
from tests.differential.compare import compare
from tests.support import close


@contextmanager
def dummies():
    with patch.object(layout, "FEW_LEVELS", 10**6):
        yield


def panel(n=1500, levels=70, seed=0):
    random = np.random.default_rng(seed)
    g = random.integers(0, levels, n)
    x = random.normal(size=n)
    data = {
        "g": np.char.add("g", g.astype(str)),
        "h": np.char.add("h", random.integers(0, 11, n).astype(str)),
        "k": random.choice(["a", "b"], n),
        "x": x,
        "t": 1.7e9 + random.normal(size=n),
        "w": random.integers(0, 4, n).astype(float),
        "firm": random.integers(0, 200, n) * 3,
        "y": x + np.sin(g) + random.normal(size=n) * (1 + x**2),
    }
    data["x"][5] = np.nan
    return data


DATA = panel()
FORMULAS = ["y ~ x + g + h", "y ~ 0 + h + h:t + x", "y ~ h * k + k:poly(x, 2):h"]
OPTIONS = [
    {},
    {"cov": "HC3", "weights": "w"},
    {"cluster": "firm"},
    {"cluster": "firm", "weights": "w", "weight_kind": "frequency"},
]


def answers(formula, data, **options):
    fit = lw.ols(formula, data, **options)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lw.LeastwiseWarning)
        interval = fit.interval(data, "confidence")
    influence = fit.influence(data)
    return [fit.coef, fit.se, interval["fit"], interval["upper"], influence["leverage"], influence["studentized"]]


@pytest.mark.slow
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("formula", FORMULAS)
def test_least_squares(formula, options):
    with batches_of(4000):
        coded = answers(formula, DATA, **options)
    with dummies():
        right = answers(formula, DATA, **options)
    for one, other in zip(coded, right, strict=True):
        close(one, other, 1e-10, 1e-12)


def test_robust_errors_against_the_plain_formula():
    data = {name: values[6:] for name, values in DATA.items()}
    fit = lw.ols("y ~ x + g", data, cov="HC3")
    X = np.column_stack([np.ones(fit.n), data["x"], *(data["g"] == name[1:] for name in fit.terms[2:])])
    bread = np.linalg.inv(X.T @ X)
    residuals = data["y"] - X @ bread @ X.T @ data["y"]
    scores = X * (residuals / (1 - (X @ bread * X).sum(axis=1)))[:, None]
    close(fit.vcov, bread @ scores.T @ scores @ bread, 1e-9, 1e-13)


@pytest.mark.parametrize("options", [{"cov": "HC1"}, {"cluster": "firm"}])
def test_levels_that_are_a_billion_times_quieter_than_others(options):
    data = panel(seed=1)
    data["y"] = np.where(np.isin(data["h"], ["h3", "h7"]), 1e-9, 1.0) * data["y"]
    coded = lw.ols("y ~ 0 + h + h:x", data, **options)
    with dummies():
        close(coded.se, lw.ols("y ~ 0 + h + h:x", data, **options).se, 1e-10)
    assert coded.se.min() < 1e-8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "formula", "options"),
    [
        (lw.ols, "y ~ x + g + h", {}),
        (lw.ols, "y ~ x + h + h:t", {"weights": "w"}),
        (lw.ols, "y ~ x + h + factor(firm)", {"weights": "w", "weight_kind": "frequency"}),
        (lw.ridge, "y ~ x + g", {"alpha": 3.0}),
    ],
)
def test_checks(call, formula, options):
    def figures():
        checks = call(formula, DATA, **options).check(DATA)
        return [(each.value, each.p) for each in checks]

    with batches_of(4000):
        coded = figures()
    with dummies():
        close(coded, figures(), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("cv", [5, "loo", 60])
def test_ridge(cv):
    coded = lw.ridge("y ~ x * h + g", DATA, cv=cv, weights="w")
    with dummies():
        right = lw.ridge("y ~ x * h + g", DATA, cv=cv, weights="w")
    close(coded.cv["mse"], right.cv["mse"], 1e-10)
    close(coded.coef, right.coef, 1e-10)


def test_rows_in_an_empty_cell_or_far_away_are_named():
    keep = ~((DATA["h"] == "h3") & (DATA["k"] == "b"))
    fit = lw.ols("y ~ h * k + h:x", {name: values[keep] for name, values in DATA.items()})
    new = {"h": ["h3", "h3", "h4"], "k": ["b", "a", "a"], "x": [0.0, 0.0, 99.0]}
    with pytest.warns(lw.LeastwiseWarning, match="row 0.*aliased.*row 2.*far outside.*'hh4:x'"):
        assert np.isnan(fit.predict(new)).tolist() == [True, False, False]


@pytest.mark.slow
def test_no_pass_builds_rows_by_levels():
    n = 40_000
    levels = 400
    data = {name: values[6:] for name, values in panel(n, levels).items()}

    def everything():
        fit = lw.ols("y ~ x + g", data, cov="HC3")
        fit.interval(data)
        fit.influence(data)
        fit.check(data)
        lw.ols("y ~ x + g", data, cluster="firm", cov="HC1")

    everything()
    tracemalloc.start()
    everything()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * n * levels


def test_a_tiny_coefficient_keeps_its_digits_among_many_levels():
    """The Gram is factored in float64, and then refined from its own spare digits."""
    data = {name: values[6:] for name, values in panel(6000, 250).items()}
    first = lw.ols("y ~ x + g", data)
    data["y"] = data["y"] - (first.coef[7] - 1e-9) * (data["g"] == first.terms[7][1:])
    fit = lw.ols("y ~ x + g", data)
    close(fit.coef[7], 1e-9, 1e-4)
    close(fit.coef, lw.ols(lw.summarize("y ~ x + g", data)).coef, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [seed for seed in range(12) if draw(seed).source != "dask"])
def test_combinations_of_features_with_every_factor_as_codes(seed):
    """The differential test's factors have so few levels that they would be dummies."""
    with patch.object(layout, "FEW_LEVELS", 0):
        compare(draw(seed))


@pytest.mark.slow
def test_a_report_says_what_it_would_of_the_dummies(tmp_path):
    def text():
        lw.ols("y ~ x + h + h:x", DATA, cluster="firm").report(DATA, tmp_path / "report.html")
        page = (tmp_path / "report.html").read_text(encoding="utf-8")
        return re.sub(r"<svg.*?</svg>|data:image[^\"]*", "", page, flags=re.DOTALL)

    coded = text()
    assert "x:hh10" in coded
    with dummies():
        assert coded == text()
