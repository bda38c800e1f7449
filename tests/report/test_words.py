"""What is said of a coefficient is checked against the predictions that it describes."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import leastwise as lw
from benchmarks.checks import drawn, panel
from leastwise import plots
from leastwise.render.document import Bullets
from leastwise.render.formats import number
from tests.support import ROOT, mixed_frame, sample

FRAME = mixed_frame(200)
FRAME = FRAME.assign(after=(FRAME.h == "v") * 1, treated=FRAME.fold % 2)
FRAME["y"] += 0.05 * FRAME.after * FRAME.treated - 0.3 * (FRAME.z - 4) ** 2
PANEL = pd.DataFrame(panel(60, 4, 0))
PANEL = PANEL.assign(educ=PANEL.unit % 7 + 9, age=PANEL.unit % 5 + PANEL.period)


def flat(document):
    return " ".join(str(document).split())


def meanings(fit, *data):
    parts = fit.explain(*data).parts
    start = next(k for k, part in enumerate(parts) if "What the coefficients mean" in getattr(part, "text", ""))
    assert isinstance(parts[start + 1], Bullets)
    return " ".join(parts[start + 1].items)


@pytest.fixture
def report(tmp_path):
    def report(fit, *data):
        fit.report(*data, tmp_path / "r.html")
        return html.unescape(re.sub(r'src="[^"]*"', "", (tmp_path / "r.html").read_text()))

    return report


def findings(page):
    return page.split('id="findings"')[1].split("</section>")[0]


def change(fit, start, **end):
    """How the prediction moves from one row to another."""
    before, after = fit.predict(pd.DataFrame([start, start | end]))
    return after - before


def signed(value):
    return f"{number(abs(value))} {'lower' if value < 0 else 'higher'}"


def test_a_weak_interaction_is_read_with_its_conditions():
    fit = lw.ols("y ~ x + z + I(z^2) + w + g + after * treated", FRAME)
    row = {"x": 5, "z": 3, "w": 1, "g": "a", "after": 0, "treated": 0}
    untreated = change(fit, row, after=1)
    treated = change(fit, row | {"treated": 1}, after=1)
    text = meanings(fit, FRAME)
    assert (
        f"Where after is 1, y is {signed(untreated)} on average than where it is 0, with the other terms held fixed. "
        f"This holds only where treated is 0. Where treated is 1, the difference is {number(treated)}."
    ) in text
    assert f"after being 1 rather than 0 is {signed(treated - untreated)} where treated is 1 than where it is 0" in text


def test_a_main_effect_names_the_baseline_at_which_it_holds():
    fit = lw.ols('y ~ z * factor(g, ref = "c")', FRAME)
    slopes = {level: change(fit, {"z": 3, "g": level}, z=4) for level in "bc"}
    text = meanings(fit, FRAME)
    assert f"For each extra unit of z, y is {signed(slopes['c'])} on average" in text
    assert "This holds only where g is c." in text
    assert f"of z is {signed(slopes['b'] - slopes['c'])} where g is b than where it is c" in text
    assert "This holds only where z is 0, which is outside the data." in text


def test_a_slope_at_the_mean_of_the_number_that_it_interacts_with():
    fit = lw.ols("y ~ x * z", FRAME)
    slope = change(fit, {"x": 5, "z": FRAME.z.mean()}, x=6)
    assert f"At the mean of z, {number(FRAME.z.mean())}, the difference is {number(slope)}." in meanings(fit, FRAME)


def test_a_parabola_is_read_as_one():
    fit = lw.ols("y ~ z + I(z^2)", FRAME)
    grid = np.linspace(1, 9, 800_001)
    peak = grid[fit.predict({"z": grid}).argmax()]
    slope = change(fit, {"z": FRAME.z.mean() - 0.5}, z=FRAME.z.mean() + 0.5)
    text = meanings(fit, FRAME)
    assert f"The slope of y in z is {number(fit.coef[1])}. This holds only where z is 0" in text
    assert f"is {number(slope)} at its mean" in text
    assert f"highest where z is {number(peak)}" in text


@pytest.mark.parametrize("terms", ["z + log(z)", "poly(z, 2)", "z + I(z > 4)", "z + sqrt(z):g", "z + twice"])
def test_no_slope_is_read_where_its_column_cannot_move_alone(terms):
    frame = FRAME.assign(twice=2 * FRAME.z)
    assert "each extra unit" not in meanings(lw.ols(f"y ~ {terms}", frame), frame)


def test_slopes_within_groups():
    fit = lw.ols("y ~ g / z", FRAME)
    slope = change(fit, {"z": 3, "g": "b"}, z=4)
    assert f"y is {signed(slope)} on average, among the rows where g is b." in meanings(fit, FRAME)


@pytest.mark.slow
@pytest.mark.parametrize("terms", ["x + educ + factor(unit)", "x + factor(unit) + educ"])
def test_a_term_that_does_not_vary_within_a_factor_is_not_read(terms, report):
    fit = lw.ols(f"y ~ {terms}", PANEL)
    (note,) = fit.notes
    assert note.startswith("educ does not vary within factor(unit), so its coefficient has no meaning here")
    everything = flat(fit) + flat(fit.check(PANEL)) + meanings(fit, PANEL) + findings(report(fit, PANEL))
    assert not re.search(r"factor\(unit\)\d|unit of educ", everything)
    assert "For each extra unit of x" in everything
    assert [label.get_text() for label in plots.coefficients(fit, ax=Figure().subplots()).get_yticklabels()] == ["x"]
    assert "educ does not vary" in flat(lw.compare(lw.ols("y ~ x + educ", PANEL), fit))


def test_a_term_that_two_factors_span_is_not_read():
    fit = lw.ols("y ~ x + age + factor(unit) + factor(period)", PANEL)
    assert "age, the columns of factor(unit)" in fit.notes[0]
    assert "age cannot change while the other terms stay fixed" in meanings(fit, PANEL)


@pytest.mark.slow
def test_a_constant_column_is_read_as_the_intercept(report):
    X = [[2, 2, 10], [2, 3, 12], [2, 5, 15], [2, 4, 11]]
    y = [50, 65, 80, 70]
    fit = lw.ols(X, y, intercept=False)
    working = flat(fit.explain(X, y))
    text = findings(report(fit, X, y))
    assert "x1 is constant, so it gives the intercept. That, 27.08," in working
    assert "TSS = sum((y - mean(y))^2) = 468.75" in working
    assert "(468.75 / 3) = 0.906667" in working
    assert "96.9% of the variation of y about its mean" in text
    assert "unit of x1" not in working + text


def test_exact_zeros_are_shown_as_zero():
    houses = {"size": [1200, 1500, 1700], "age": [5, 10, 15], "price": [240, 300, 325]}
    line = {"x": [0.1, 0.2, 0.3, 0.4, 0.7], "y": [0.3, 0.6, 0.9, 1.2, 2.1]}
    one_row_on_it = {"x": [0.1, 0.2, 0.3, 0.4, 0.5], "y": [0.1, 0.5, 0.3, 0.1, 0.5]}
    for formula, data in (("price ~ size + age", houses), ("y ~ x", line), ("y ~ x", one_row_on_it)):
        assert not re.search(r"\de-\d", str(lw.ols(formula, data).explain(data)))
    assert "RSS = sum(e^2) = 0 + 0 + 0 = 0" in str(lw.ols("price ~ size + age", houses).explain(houses))


def test_small_residuals_are_not_shown_as_zero():
    x = np.arange(6.0)
    y = 1e9 + x + 1e-4 * np.array([1, -1, 0, 0, -1, 1])
    assert re.search(r"= 4\.00\d*e-08|= 3\.99\d*e-08", flat(lw.ols(x, y).explain(x, y)))


def test_ridge_is_explained_by_what_its_table_shows():
    data = ROOT / "examples" / "longley.csv"
    fit = lw.ridge("employed ~ .", data, alpha=0.1)
    ratios = dict(zip(fit.terms[1:], fit.coef[1:] / lw.ols("employed ~ .", data).coef[1:], strict=True))
    text = flat(fit.explain(data))
    assert f"in least squares: {', '.join(name for name in ratios if 0 < ratios[name] < 1)}." in text
    assert f"Further from zero: {', '.join(name for name in ratios if ratios[name] > 1)}." in text
    assert f"Of the other sign: {', '.join(name for name in ratios if ratios[name] < 0)}." in text
    assert "has shrunk the slopes" not in text


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"alpha": 2}, {"cv": "gcv"}])
def test_gcv_is_never_called_held_out(options, report):
    X, y = sample(60, 4)
    fit = lw.ridge(X, y, **options)
    shown = [flat(fit), flat(fit.explain(X, y)), report(fit, X, y)]
    if fit.cv:
        shown.append(plots.cv_curve(fit, ax=Figure().subplots()).get_ylabel())
    text = " ".join(shown).replace(flat(fit.verdict), "")
    assert "GCV" in text
    assert not re.search("held.out|not fitted to", text, re.IGNORECASE)
    assert "held-out MSE" not in str(lw.compare(fit, fit))


@pytest.mark.slow
def test_a_report_does_not_pass_what_it_cannot_tell(report):
    X, y = sample(12, 1)
    text = findings(report(lw.ols(X, y), X, y))
    assert "too few rows to rule out: curvature" in text
    assert "found no problem" not in text


@pytest.mark.slow
def test_a_narrow_interval_shows_its_width(report):
    x = np.arange(50.0)
    y = 1.019 * x + 0.001 * np.cos(x)
    lower, upper = re.search(
        r"increase of 10 in x1? <[^>]*>\(95% interval: (\S+) to (\S+) higher", report(lw.ols(x, y), x, y)
    ).groups()
    bounds = lw.ols(x, y).confint()
    assert float(upper) - float(lower) == pytest.approx(10 * (bounds["upper"][1] - bounds["lower"][1]), rel=0.2)


@pytest.mark.slow
def test_a_measured_error_is_shown_with_its_method(report):
    X, y = sample(80, 3)
    plain = lw.ols(X, y, cv=5)
    ridge = lw.ridge(X, y, alpha=30, cv=5)
    assert f"The held-out mean squared error is {number(plain.mse)}, by 5-fold cross-validation." in flat(plain)
    assert "held-out" not in flat(lw.ols(X, y))
    for fit in (plain, ridge):
        assert f"root mean squared error is {number(fit.mse**0.5, 3)} (5-fold cross-validation)" in findings(
            report(fit, X, y)
        )
    compared = flat(lw.compare(plain, ridge))
    assert f"held-out MSE {number(plain.mse)} {number(ridge.mse)}" in compared
    assert "of (1), (2) is by 5-fold cross-validation" in compared


@pytest.mark.slow
def test_shuffled_folds_on_a_series_promise_nothing_about_new_rows(report):
    X, y = drawn("autocorrelation", 400, 0)
    fits = [lw.ols(X, y, cv=10), lw.ridge(X, y)]
    assert all("not fitted to" not in findings(report(fit, X, y)) for fit in fits)
    assert "The error of (1), (2) may be too low" in flat(lw.compare(*fits))
    data = {"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": y, "run": np.arange(400) // 80}
    assert "not fitted to" in findings(report(lw.ridge("y ~ a + b + c", data, folds="run"), data))
