"""What a lasso fit prints, explains, draws, reports and saves."""

import html
import json
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from matplotlib import pyplot

import leastwise as lw
from leastwise import plots
from tests.support import PENGUINS, ROOT, close, command, mixed_frame, rewrite_saved, sample

FORMULA = "body_mass_g ~ ."
FIXTURES = ROOT / "tests" / "fixtures"


def words(shown):
    return " ".join(str(shown).split())


def wide():
    X, _ = sample(40, 120)
    return X, 2 * X[:, 3] - X[:, 77] + np.cos(np.arange(40)) / 10


@pytest.fixture(scope="module")
def fit():
    return lw.lasso(FORMULA, PENGUINS, rule="1se")


def test_it_prints_what_it_kept_and_no_p_values(fit):
    assert fit.kept == [term for term, coef in zip(fit.terms[1:], fit.coef[1:], strict=True) if coef]
    assert f"The lasso kept 6 of the 9 terms: {', '.join(fit.kept)}." in words(fit)
    assert list(fit.table()) == ["term", "coef", "ols_coef"]
    assert fit.verdict.startswith(f"The lasso's error is {fit.mse / fit.ols_mse - 1:.1%} higher")
    with pytest.raises(AttributeError, match="cannot test them"):
        _ = fit.p


def test_of_many_columns_only_those_kept_are_listed():
    fit = lw.lasso(*wide(), alpha=0.3, l1_ratio=0.99)
    assert str(fit).startswith("Elastic net")
    assert re.findall(r"^(x\d+) +-?\d", str(fit), re.MULTILINE) == fit.kept
    assert f"Not shown: {120 - len(fit.kept)} terms that it did not keep" in words(fit)
    assert "kept no term" in words(lw.lasso(*wide(), alpha=1e3))


@pytest.mark.slow
def test_a_factor_with_too_many_levels_for_a_gram():
    codes = np.arange(24_000) % 6000
    frame = pd.DataFrame({"g": codes, "y": np.where(codes == 17, 50.0, 0.0) + np.cos(np.arange(24_000))})
    fit = lw.lasso("y ~ factor(g)", frame, alpha=0.1)
    assert fit.kept == ["factor(g)17"]
    assert "factor(g)17" in str(fit)
    assert "least squares is not fitted" in fit.verdict
    with pytest.raises(lw.LeastwiseError, match="Refit with cv=10"):
        fit.interval(frame[:2])
    close(fit.influence(frame)["leverage"][[17, 18]], [1 / 4, 1 / 23_996])


def test_explain_shows_the_optimality_conditions(fit):
    frame = pd.read_csv(PENGUINS).dropna()
    pull = np.mean(fit.residuals(frame) * frame.bill_depth_mm) / frame.bill_depth_mm.std(ddof=0)
    text = words(fit.explain(PENGUINS))
    close(float(re.search(r"bill_depth_mm 0 \S+ (\S+)", text.split("Why this is the minimum")[1])[1]), pull, 1e-5)
    assert "gives bill_depth_mm a coefficient of zero" in text
    assert " 0 higher" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{"rule": "1se"}, {"alpha": 20, "l1_ratio": 0.9, "positive": True, "unpenalized": "year"}, {"alpha": 1e6}],
    ids=str,
)
def test_the_report_reproduces_the_fit(options, tmp_path, monkeypatch):
    fit = lw.lasso(FORMULA, PENGUINS, **options)
    fit.report(PENGUINS, tmp_path / "report.html")
    page = html.unescape(re.sub("<[^>]+>", "", (tmp_path / "report.html").read_text()))
    assert " 0 higher" not in page
    monkeypatch.chdir(PENGUINS.parent)
    names = {"lw": lw, "data": PENGUINS}
    exec(re.search(r"fit = lw\.lasso\(.*\)", page)[0], names)
    close(names["fit"].coef, fit.coef, 0)


def test_plots(fit):
    ax = plots.lasso_path(fit)
    strongest = ax.lines[0].get_label().strip()
    assert ax.lines[0].get_ydata()[-1] == 0
    assert np.array_equal(ax.lines[0].get_ydata() == 0, fit.path[strongest] == 0)
    close(plots.cv_curve(fit).lines[0].get_ydata(), fit.cv["mse"])
    with pytest.raises(lw.LeastwiseError, match="lasso fit"):
        plots.lasso_path(lw.ols(FORMULA, PENGUINS))
    pyplot.close("all")


def test_compare_gives_alpha_and_no_f_test(fit):
    text = words(lw.compare(fit, lw.ols(FORMULA, PENGUINS, cv=10)))
    assert "lasso alpha 26.27" in text
    assert "No F test" in text


@pytest.mark.parametrize("make", [wide, lambda: sample(90, 5)], ids=["wide", "tall"])
def test_saving_changes_nothing(make, tmp_path):
    X, y = make()
    fit = lw.lasso(X, y, l1_ratio=0.8, positive=True, unpenalized=[2], cv=4)
    fit.save(tmp_path / "model.json")
    loaded = lw.load(tmp_path / "model.json")
    assert loaded.to_dict() == fit.to_dict()
    assert str(loaded.explain(X, y)) == str(fit.explain(X, y))
    close(loaded.path, fit.path, 0)
    close(loaded.interval(scipy.sparse.csr_array(X)), fit.interval(X), 1e-13)


@pytest.mark.parametrize("field", ["kept", "pulls", "l1_ratio"])
def test_parts_that_do_not_fit_together_are_damage(fit, field, tmp_path):
    fit.save(tmp_path / "model.json")
    saved = json.loads((tmp_path / "model.json").read_text())
    content = saved["content"]
    content[field] = {"kept": [1], "pulls": content["path"]["path"], "l1_ratio": 2}[field]
    rewrite_saved(tmp_path / "model.json", saved)
    with pytest.raises(lw.LeastwiseError, match="damaged"):
        lw.load(tmp_path / "model.json")


def test_the_frozen_files_open(fit):
    close(lw.load(FIXTURES / "lasso.json").coef, fit.coef)
    X, y = wide()
    close(lw.load(FIXTURES / "wide-elastic-net.json").predict(X), lw.lasso(X, y, alpha=0.1, l1_ratio=0.5).predict(X))


@pytest.mark.parametrize("rows", [40, 400])
def test_a_stream_that_can_be_read_only_once(rows):
    X, y = sample(rows, 110)
    table = pa.table({f"x{k}": column for k, column in enumerate(X.T)} | {"y": y})
    stream = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(15))
    close(lw.lasso("y ~ .", stream, cv=3).coef, lw.lasso(X, y, cv=3).coef)


@pytest.mark.slow
def test_the_command(tmp_path):
    frame = mixed_frame(80)
    frame.to_csv(tmp_path / "data.csv", index=False)
    options = ["--l1-ratio", 0.7, "--positive", "--alpha", "0.1,1", "--weights", "w", "--where", "z > 2", "--json"]
    run = command("lasso", "y ~ x + z + g", tmp_path / "data.csv", *options)
    fit = lw.lasso("y ~ x + z + g", frame, l1_ratio=0.7, positive=True, alpha=[0.1, 1], weights="w", where="z > 2")
    printed = json.loads(run.stdout)
    assert printed["kept"] == fit.kept
    close(printed["coef"], fit.coef)
    refused = command("lasso", "y ~ x", tmp_path / "data.csv", "--l1-ratio", 2)
    assert refused.stderr.startswith("Error: --l1-ratio is")
    assert "from 0 to 1" in refused.stderr


def test_many_fits_of_many_columns_print_the_terms_that_they_kept():
    X, y = wide()
    fits = lw.lasso(X, np.column_stack([y, X[:, 100]]), alpha=0.1, intercept=False)
    assert re.findall(r"x\d+", str(fits)) == fits["y1"].kept + fits["y2"].kept
    assert "x101" in fits["y2"].kept
    assert "This shows the kept terms of each fit;" in words(fits)
    assert "y2" in str(lw.lasso(X, np.column_stack([y, y]), alpha=1e6, intercept=False))


@pytest.mark.slow
@pytest.mark.parametrize("call", [lw.ols, lw.ridge, lw.lasso])
@pytest.mark.parametrize("count", [2, 8])
def test_many_fits_say_whose_folds_part_alike_neighbours(call, count):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 1))
    Y = X + random.normal(size=(300, count))
    Y[:, 1] = X[:, 0] + np.sin(np.arange(300) / 10)
    assert "For y2: The MSE may be too low" in words(call(X, Y, cv=5))
    assert "too low" not in words(call(X, Y, cv="forward"))


@pytest.mark.parametrize("plot", [plots.cv_curve, plots.lasso_path, plots.ridge_path])
def test_a_plot_of_many_fits_says_to_pick_one(plot):
    fits = lw.lasso("body_mass_g ~ year", PENGUINS, by="species", alpha=1)
    with pytest.raises(lw.LeastwiseError, match=r"as in fits\['Adelie'\]"):
        plot(fits)
