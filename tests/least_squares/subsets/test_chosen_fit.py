"""The fit that a search chose: what it predicts from, and that no view of it has a test."""

import json
import pickle
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from leastwise.report.page import python_call
from tests.support import close, command, mixed_frame, rewrite_saved, sample, shared

DATA = mixed_frame(120)
DATA.loc[:4, "w"] = np.nan
FORMULA = "y ~ w + x * g + log(z) + h + offset(fold / 100)"
REASON = "these rows chose the terms"


@pytest.fixture(scope="module", params=["fresh", "saved"])
def search(request):
    result = lw.subsets(FORMULA, DATA, where="x > 1")
    return result if request.param == "fresh" else pickle.loads(pickle.dumps(result))


@pytest.fixture(scope="module", params=["fresh", "saved"])
def fit(search, request):
    return search.best() if request.param == "fresh" else pickle.loads(pickle.dumps(search.best()))


def test_it_is_least_squares_on_the_rows_of_the_search(fit):
    assert fit.formula == "y ~ x + g + log(z) + offset(fold/100)"
    right = lw.ols(fit.formula, DATA.dropna(), where="x > 1")
    close([*fit.coef, fit.n, fit.bic], [*right.coef, right.n, right.bic])
    close(fit.predict(DATA[["x", "g", "z", "fold"]]), right.predict(DATA))
    close(fit.influence(DATA)["leverage"], right.influence(DATA.dropna())["leverage"])
    assert f"leaves out {len(DATA) - fit.n} of the 120" in fit.notes[0]


def test_no_table_has_a_standard_error_or_a_test(fit):
    tables = [fit.table(), fit.confint(), *map(fit.anova, (1, 2, 3)), fit.estimate("x / gb")]
    tables += [fit.means(DATA, "g"), fit.pairs(DATA, "g"), fit.slopes(DATA, "z")]
    for table in tables:
        assert all(np.isnan(table[name]).all() for name in ("se", "t", "f", "p", "lower", "upper") if name in table)
        assert table["note"][0] == "after selection"
        assert REASON in " ".join(table.notes)
    for test in (fit.overall, fit.test("g"), fit.test("x = 2")):
        assert np.isnan([test.f, test.p]).all()
        assert REASON in str(test)
    exported = fit.to_dict()
    assert {*exported["se"], *exported["p"], *exported["vcov"][1], exported["f_p"]} == {None}
    with pytest.raises(lw.LeastwiseError, match=REASON):
        fit.interval(DATA, "confidence")


@pytest.mark.slow
def test_no_view_has_one(fit, search, tmp_path, monkeypatch):
    monkeypatch.setattr("leastwise.report.page._drawn", lambda plot: "")
    fit.report(DATA, tmp_path / "report.html")
    working = fit.explain(DATA, at={"x": 3, "g": "a", "z": 2, "fold": 0})
    for view in (fit, working, lw.compare(search.best(1), fit, stars=True), (tmp_path / "report.html").read_text()):
        text = " ".join(str(view).split())
        assert REASON in text
        assert not re.search(r"std\. error|95% interval|F = |\d\*", text)


def test_the_report_s_code_makes_the_fit_again(fit):
    names = {"data": DATA}
    exec(python_call(fit, None).rpartition("\n")[0], names)
    close(names["fit"].coef, fit.coef)
    assert np.isnan(names["fit"].p).all()


def test_a_fit_on_an_array_takes_all_its_columns_or_its_own_by_name():
    X, _ = sample(60, 5)
    y = 3 * X[:, 1] - 2 * X[:, 3] + np.cos(np.arange(60))
    right = lw.ols(X[:, [1, 3]], y).predict(X[:, [1, 3]])
    chosen = lw.subsets(X, y).best(2)
    gaps = np.where([True, False, True, False, True], np.nan, X)
    for fit in (chosen, pickle.loads(pickle.dumps(chosen))):
        close(fit.predict(gaps), right)
        close(fit.predict(X[0]), right[:1])
        close(fit.predict({"x2": X[:, 1], "x4": X[:, 3]}), right)
        close(fit.influence(X, y)["fitted"], right)
    close(lw.subsets(X, y).best(0).predict(X), np.full(60, y.mean()))
    X[7, 0] = np.nan
    assert len(lw.subsets(X, y).best(2).influence(X, y)) == 59


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "effect", "keywords"),
    [
        (50, 20, 0.0, {"criterion": "aic"}),
        (50, 20, 0.25, {"criterion": "bic"}),
        (50, 20, 0.25, {"criterion": "cv", "method": "forward", "cv": 5}),
    ],
)
def test_prediction_intervals_cover(n, p, effect, keywords):
    random = np.random.default_rng(0)
    shares = []
    for _ in range(150):
        X = random.normal(size=(n + 300, p))
        y = X @ random.normal(0, effect, p) + random.normal(size=len(X))
        shares.append(lw.subsets(X[:n], y[:n], **keywords).best().errors(X[n:], y[n:]).coverage)
    assert 0.935 < np.mean(shares) < 0.975


def test_a_saved_search_is_the_same_and_damage_is_noticed(tmp_path):
    result = lw.subsets(FORMULA, DATA, criterion="cv", keep="h", method="forward")
    path = tmp_path / "search.json"
    result.save(path)
    loaded = lw.load(path)
    assert (str(loaded), loaded.to_dict()) == (str(result), result.to_dict())
    close(loaded.best().interval(DATA[5:]), result.best().interval(DATA[5:]))
    saved = json.loads(path.read_text())
    saved["content"]["models"][1]["terms"] = [99]
    rewrite_saved(path, saved)
    with pytest.raises(lw.LeastwiseError, match="damaged"):
        lw.load(path)


def test_a_size_that_no_model_has_is_refused():
    with pytest.raises(lw.LeastwiseError, match="Choose from: 0, 2"):
        lw.subsets("y ~ g", DATA).best(1)


def test_the_plot_shows_the_criterion(search):
    curve, mark = lw.plots.subsets(search, ax=Figure().add_subplot()).lines
    close(curve.get_ydata(), search.table()["bic"])
    assert mark.get_xdata()[0] == search.size


@pytest.mark.slow
def test_the_hitters_lab_from_the_command_line(tmp_path):
    """James, Witten, Hastie and Tibshirani, An Introduction to Statistical Learning, section 6.5.1."""

    def run(*options):
        done = command("subsets", "Salary ~ . - Player", shared("reference/data/hitters.csv"), "--json", *options)
        return json.loads(done.stdout)

    best = run("--save", tmp_path / "model.json")
    table = best["subsets"]["table"]
    assert table["terms"][1:9] == [
        "CRBI",
        "Hits + CRBI",
        "Hits + CRBI + PutOuts",
        "Hits + CRBI + Division + PutOuts",
        "AtBat + Hits + CRBI + Division + PutOuts",
        "AtBat + Hits + Walks + CRBI + Division + PutOuts",
        "Hits + Walks + CAtBat + CHits + CHmRun + Division + PutOuts",
        "AtBat + Hits + Walks + CHmRun + CRuns + CWalks + Division + PutOuts",
    ]
    assert [np.argmax(table["adj_r2"]), np.argmin(table["cp"]), best["subsets"]["size"]] == [11, 10, 6]
    close(best["coef"], [91.512, -1.869, 7.604, 3.698, 0.643, -122.952, 0.264], atol=5e-4)
    assert lw.load(tmp_path / "model.json").terms == best["terms"]
    forward, backward = (run("--method", method, "--size", 7)["formula"] for method in ("forward", "backward"))
    assert forward == "Salary ~ AtBat + Hits + Walks + CRBI + CWalks + Division + PutOuts"
    assert backward == "Salary ~ AtBat + Hits + Walks + CRuns + CWalks + Division + PutOuts"


def test_it_has_no_inverse_interval_or_held_out_rows():
    fit = lw.subsets("y ~ x + w", DATA, criterion="cv").best(1)
    with pytest.raises(lw.LeastwiseError, match="selection of terms"):
        fit.inverse(10.0)
    with pytest.raises(lw.LeastwiseError, match="Every row helped to choose"):
        fit.held_out_predictions(DATA)
