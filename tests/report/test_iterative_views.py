"""An iterative fit prints, saves and reports, and says what it lacks."""

import json
import math

import numpy as np
import pytest

import leastwise as lw
from leastwise import plots
from tests.sparse_samples import scattered
from tests.support import PENGUINS, ROOT, close, command

X, y = scattered(300, 60, each=3)


@pytest.fixture(scope="module")
def tuned():
    return lw.ridge(X, y, solver="iterative")


@pytest.fixture(scope="module")
def fixed():
    return lw.ridge(X, y, alpha=5, solver="iterative")


def test_no_view_shows_a_figure_that_is_unknown(tuned, fixed):
    for fit in (tuned, fixed):
        assert 'refit with solver="direct"' in fit.verdict
        for view in (fit, fit.check(X, y), fit.explain(X, y), lw.compare(fit, lw.ols(X, y))):
            assert "nan" not in str(view).lower().split()
    assert "too few rows" not in str(tuned)
    assert math.isnan(fixed.df)
    assert math.isnan(fixed.mse)
    assert json.loads(json.dumps(fixed.to_dict(), allow_nan=False))["solver"] == "iterative"


def test_intervals_rest_on_the_held_out_error(tuned, fixed):
    bounds = tuned.interval(X, method="normal")
    close(bounds["upper"] - bounds["fit"], np.full(300, 1.96793 * math.sqrt(tuned.mse)), 1e-5)
    with pytest.raises(lw.LeastwiseError, match="Refit with cv=10"):
        fixed.interval(X)


def test_influence_is_that_of_the_direct_solver(fixed):
    close(fixed.influence(X, y), lw.ridge(X.toarray(), y, alpha=5).influence(X.toarray(), y), 1e-9)
    with pytest.raises(lw.LeastwiseError, match="not the data"):
        fixed.influence(2 * X, y)


def test_what_needs_singular_values_is_refused(fixed):
    with pytest.raises(lw.LeastwiseError, match='solver="direct"'):
        fixed.bias_variance()
    large = scattered(6_000, 6_000, each=1)
    with pytest.raises(lw.LeastwiseError, match="over its limits"):
        lw.ridge(*large, alpha=1e4).influence(*large)


def test_saving(tuned, fixed, tmp_path):
    for fit in (tuned, fixed):
        fit.save(tmp_path / "model.json")
        loaded = lw.load(tmp_path / "model.json")
        assert str(loaded) == str(fit)
        close(loaded.path, fit.path, 0)
        close(loaded.predict(X), fit.predict(X), 0)


def test_the_frozen_file_opens():
    fit = lw.load(ROOT / "tests" / "fixtures" / "iterative-ridge.json")
    right = lw.ridge("body_mass_g ~ flipper_length_mm + species", PENGUINS, alpha=[1, 10, 100])
    assert fit.solver == "iterative"
    close(fit.coef, right.coef, 1e-10)
    close(fit.cv["mse"], right.cv["mse"], 1e-7)


@pytest.mark.slow
def test_the_report(tuned, tmp_path):
    tuned.report(X, y, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "solver=&#39;iterative&#39;" in page
    assert "it needs the leverages" in page


@pytest.mark.slow
def test_the_command():
    result = command("ridge", "body_mass_g ~ .", PENGUINS, "--solver", "iterative")
    assert "--solver direct" in " ".join(result.stdout.split())


def test_the_leverage_plot_is_refused_with_a_remedy_that_works(fixed):
    with pytest.raises(lw.LeastwiseError, match='iterative solver does not find.*solver="direct"'):
        plots.leverage(fixed, X, y)
    assert plots.leverage(lw.ridge(X, y, alpha=5, solver="direct"), X, y).get_xlabel() == "leverage"
