"""An offset is taken from y and added to every prediction. R's values are in tests/r."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.batches import batches_of
from tests.support import close, mixed_frame

FRAME = mixed_frame(600)
FRAME["known"] = 10 * np.sin(np.arange(600))
FRAME["y"] += FRAME.known + FRAME.x**2
FRAME.loc[[3, 400], "known"] = np.nan
OFFSET = FRAME.known + FRAME.x**2
FORMULA = "y ~ x + offset(known) + g + offset(x^2)"
SUBTRACTED = "I(y - known - x^2) ~ x + g"

CALLS = {
    "ols": lambda formula: lw.ols(formula, FRAME, weights="w", cluster="fold", cv=5),
    "tuned ridge": lambda formula: lw.ridge(formula, FRAME),
    "ridge by leave-one-out": lambda formula: lw.ridge(formula, FRAME, cv="loo"),
    "summary": lambda formula: lw.ols(lw.summarize(formula, FRAME[:50]) + lw.summarize(formula, FRAME[50:])),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:2 rows")
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_it_is_the_fit_of_y_less_the_offset(call, tmp_path):
    with batches_of(500):
        call(FORMULA).save(tmp_path / "fit.json")
        fit = lw.load(tmp_path / "fit.json")
        plain = call(SUBTRACTED)
        assert (fit.response, fit.terms, fit.dropped) == ("y", plain.terms, {"known": 2})
        close([*fit.coef, fit.r2, fit.mse, fit.score(FRAME)], [*plain.coef, plain.r2, plain.mse, plain.score(FRAME)])
        close(fit.predict(FRAME), plain.predict(FRAME) + OFFSET)
        close(fit.interval(FRAME, method="normal")["upper"], plain.interval(FRAME, method="normal")["upper"] + OFFSET)
        close(fit.residuals(FRAME), FRAME.y - fit.predict(FRAME))
        rows = fit.influence(FRAME)
    close(rows["fitted"] + rows["residual"], FRAME.y[rows["row"]])


def test_few_rows_and_files(tmp_path):
    fit = lw.ols("y ~ x + offset(x)", FRAME)
    close(fit.predict({"x": 5.0}), lw.ols("y ~ x", FRAME).predict({"x": 5.0}))
    fit = lw.ols("y ~ x + offset(known)", FRAME)
    with pytest.warns(lw.LeastwiseWarning, match="missing cell in 'known'"):
        close(fit.predict({"x": [5.0, 5.0], "known": [2.0, np.nan]}), [fit.coef @ [1, 5] + 2, np.nan])
    FRAME[:3].to_csv(tmp_path / "new.csv", index=False)
    fit.write_predictions(tmp_path / "new.csv", tmp_path / "out.csv")
    close(pd.read_csv(tmp_path / "out.csv").fit, fit.coef[0] + fit.coef[1] * FRAME.x[:3] + FRAME.known[:3])


def test_a_large_offset_costs_no_digits():
    data = {"x": [0.0, 1, 2, 3], "z": [2.0**60] * 4, "tiny": [0.25, 0, 0, 0.25], "y": 2.0**60 + 256 * np.arange(4)}
    close(lw.ols("y ~ x + offset(z) + offset(tiny)", data).coef, [-0.125, 256], rtol=1e-12)


@pytest.mark.slow
def test_the_views_say_what_is_explained(tmp_path):
    fit = lw.ols("y ~ x + offset(known)", FRAME)
    assert "R-squared and the tests are of y - offset(known)" in " ".join(fit.notes)
    assert "variation of y - offset(known)" in " ".join(str(fit.explain(FRAME)).split())
    fit.report(FRAME, tmp_path / "report.html")
    assert "y - offset(known)" in (tmp_path / "report.html").read_text()
    close(lw.plots.observed(fit, FRAME).collections[0].get_offsets()[:, 1].max(), FRAME.dropna().y.max())


def test_only_models_with_the_same_offset_have_an_f_test():
    small, large = (lw.ols(f"y ~ {terms} + offset(w)", FRAME) for terms in ("x", "x + g"))
    close(lw.compare(small, large)["f"][1], large.test("g").f)
    assert np.isnan(lw.compare(lw.ols("y ~ x", FRAME), large)["f"][1])


@pytest.mark.parametrize("terms", ["x - offset(z)", "x * offset(z)", "x + g:offset(z)"])
def test_it_can_only_be_added(terms):
    with pytest.raises(lw.LeastwiseError, match="can only be added"):
        lw.ols(f"y ~ {terms}", FRAME)


def test_beside_absorbed_effects_and_a_condition(tmp_path):
    """The condition reads as numbers a column that is absorbed, and the absorbed cut leaves rows out."""
    FRAME.to_csv(tmp_path / "rows.csv", index=False)
    common = "y ~ ns(x, 3) + offset(known)"
    lw.ols(f"{common} | fold + cut(z, c(2, 4, 9))", tmp_path / "rows.csv", where="fold > 0").save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    dummies = lw.ols(f"{common} + factor(fold) + cut(z, c(2, 4, 9))", FRAME[FRAME.fold > 0])
    assert (fit.n, fit.dropped) == (dummies.n, dummies.dropped)
    close([*fit.coef, *fit.se, fit.r2], [*dummies.coef[1:4], *dummies.se[1:4], dummies.r2])
    with pytest.warns(lw.LeastwiseWarning):
        close(fit.predict(tmp_path / "rows.csv"), dummies.predict(FRAME))
    one_way = lw.ols(f"{common} + cut(z, c(2, 4, 9)) | fold", FRAME, where="fold > 0")
    close(one_way.influence(FRAME)["fitted"], dummies.influence(FRAME[FRAME.fold > 0])["fitted"])
    with pytest.raises(lw.LeastwiseError, match="list its breaks"):
        lw.ols("y ~ x | cut(z, 3)", FRAME)


def test_slopes_and_means_include_it():
    fit = lw.ols("y ~ ns(x, 3) + g + offset(x^2)", FRAME, where="z > 3")
    kept = FRAME[(FRAME.z > 3) & FRAME.y.notna()]
    rise = fit.predict(kept.assign(x=kept.x + 1e-5)) - fit.predict(kept.assign(x=kept.x - 1e-5))
    close(fit.slopes(FRAME, "x")["estimate"], rise.mean() / 2e-5, rtol=1e-7)
    close(fit.means(FRAME, "g", at={"x": 4})["estimate"], fit.predict({"x": [4] * 3, "g": list("abc")}))
