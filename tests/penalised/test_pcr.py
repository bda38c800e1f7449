"""Principal components regression, against an SVD of the rows."""

import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from leastwise.report.page import python_call
from tests.naive_subsets import naive_pcr, naive_pcr_cv
from tests.support import PENGUINS, close, command, mixed_frame, sample

DATA = mixed_frame(150)
FORMULA = "y ~ x * g + z + h"


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("p", [6, 45])
def test_the_path_and_its_held_out_error(standardize, intercept, p):
    X, y = sample(30, p)
    X *= np.geomspace(1, 30, p)
    w, folds = np.linspace(1, 3, 30), np.arange(30) % 3
    options = {"standardize": standardize, "intercept": intercept}
    fit = lw.pcr(X, y, weights=w, folds=folds, **options)
    errors = naive_pcr_cv(X, y, folds, range(7), w, **options)
    close(fit.cv["mse"][:7], errors)
    assert fit.components == fit.cv["components"][fit.cv["mse"].argmin()]
    close(fit.coef, naive_pcr(X, y, fit.components, w, **options)[not intercept :], 1e-8)
    close(fit.path[3, 1:], naive_pcr(X, y, 3, w, **options)[not intercept :])
    close(fit.rss, w @ (y - fit.predict(X)) ** 2, 1e-8)
    close(np.average((y - fit.held_out_predictions(X, y, weights=w, folds=folds)) ** 2, weights=w), fit.mse)


def test_leverages_and_intervals_are_those_of_least_squares_on_the_components():
    X, y = sample(40, 6)
    z = (X - X.mean(axis=0)) / X.std(axis=0)
    scores = z @ np.linalg.svd(z)[2][:3].T
    fit, right = lw.pcr(X, y, components=3, cv="gcv"), lw.ols(scores, y)
    close(fit.influence(X, y)["leverage"], right.influence(scores, y)["leverage"])
    close(fit.interval(X), right.interval(scores))
    close(fit.explained["variance"][3], scores.var(axis=0).sum() / 6)
    close(fit.explained["r2"][3], right.r2)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p", "components"), [(30, 50, None), (30, 50, 15), (120, 60, 20)])
def test_prediction_intervals_cover(n, p, components):
    random = np.random.default_rng(0)
    shares = []
    for _ in range(50):
        X = random.normal(size=(n + 200, p))
        y = X @ random.normal(0, 0.3, p) + random.normal(size=len(X))
        shares.append(lw.pcr(X[:n], y[:n], components=components, cv=5).errors(X[n:], y[n:]).coverage)
    assert 0.935 < np.mean(shares) < 0.98


def test_many_columns_need_a_held_out_error_for_intervals(tmp_path):
    """By the residuals, such intervals would hold about 82% of new rows."""
    X, y = sample(120, 150)
    for fit in (lw.pcr(X, y, cv="gcv"), lw.pcr(lw.summarize(X, y))):
        fit.save(tmp_path / "fit.json")
        fit.report(X, y, tmp_path / "report.html")
        assert np.isnan(fit.errors(X, y).coverage)
        with pytest.raises(lw.LeastwiseError, match="Refit with cv=10"):
            lw.load(tmp_path / "fit.json").interval(X)
    assert np.isfinite(lw.pcr(lw.summarize(X, y, cv=10), cv=10).interval(X)).all()


def test_all_the_components_are_least_squares_and_none_the_mean():
    X, y = sample(40, 4)
    X = np.column_stack([X, X[:, 0], np.full(40, 7.0)])
    fit = lw.pcr(X, y, components=4)
    close(fit.predict(X), lw.ols(X, y).predict(X))
    close(fit.coef[[1, 6]], [fit.coef[5], 0])
    close(lw.pcr(X, y, components=0).coef, [y.mean(), *[0] * 6])
    close(lw.pcr("y ~ 1", {"y": y}).coef, [y.mean()])
    with pytest.raises(lw.LeastwiseError, match="components=4 or fewer"):
        lw.pcr(X, y, components=5)


def test_the_one_standard_error_rule_takes_the_fewest_components():
    X, y = sample(60, 12, noise=5)
    fit = lw.pcr(X, y, rule="1se")
    mse, se = fit.cv["mse"], fit.cv["se"]
    assert fit.components == np.argmax(mse <= (mse + se)[mse.argmin()]) < mse.argmin()


def test_summaries_and_groups():
    fit = lw.pcr(FORMULA, DATA, cv=4)
    close(lw.pcr(lw.summarize(FORMULA, DATA, cv=4)).cv, fit.cv)
    by_gcv = lw.pcr(lw.summarize(FORMULA, DATA))
    close(by_gcv.mse, by_gcv.rss / 150 / (1 - (by_gcv.components + 1) / 150) ** 2)
    fits = pickle.loads(pickle.dumps(lw.pcr("y ~ x + z + g", DATA, by="h", components=2)))
    close(fits["v"].coef, lw.pcr("y ~ x + z + g", DATA[DATA.h == "v"], components=2).coef)


@pytest.mark.slow
@pytest.mark.parametrize("keywords", [{"rule": "1se"}, {"components": 3, "standardize": False}, {"components": 0}])
def test_the_views_never_speak_of_a_penalty_and_survive_saving(keywords, tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.report.page._drawn", lambda plot: "")
    data = DATA.assign(y=DATA.y + DATA.x**2)
    fit = lw.pcr(FORMULA, data, **keywords)

    def views(fit):
        fit.report(data, tmp_path / "report.html")
        shown = [fit, fit.to_dict(), fit.check(data), fit.explain(data), fit.estimate("x + z"), fit.interval(data)]
        shown += [lw.compare(fit, lw.ols(FORMULA, data)), fit.path, (tmp_path / "report.html").read_text()]
        return " ".join(map(str, shown))

    text = views(fit)
    assert "alpha" not in text.lower()
    assert "penal" not in text.lower()
    assert views(pickle.loads(pickle.dumps(fit))) == text
    names = {"data": data}
    exec(python_call(fit, None).rpartition("\n")[0], names)
    close(names["fit"].coef, fit.coef)


def test_the_plot_shows_the_curve():
    fit = lw.pcr(FORMULA, DATA)
    _, curve, mark = lw.plots.components(fit, ax=Figure().add_subplot()).lines
    close(curve.get_xydata(), fit.cv[:, :2])
    assert mark.get_xdata()[0] == fit.components


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"components": 0.9}, "whole number"), ({"components": 2, "rule": "1se"}, "is given"), ({"cv": "loo"}, "gcv")],
)
def test_refusals(keywords, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.pcr(FORMULA, DATA, **keywords)


@pytest.mark.slow
def test_the_command():
    printed = json.loads(command("pcr", "body_mass_g ~ .", PENGUINS, "--components", 3, "--json").stdout)
    close(printed["coef"], lw.pcr("body_mass_g ~ .", PENGUINS, components=3).coef)
