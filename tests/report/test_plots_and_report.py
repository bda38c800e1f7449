import base64
import os
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import leastwise as lw
from leastwise import plots
from leastwise.report.plots.rows import draw_rasterised
from tests.support import AB, PENGUINS, a, close, i, mixed_frame, sample, y

NASTY = r"<img src=x onerror=document.title='ran'> $\frac{$ 价"


def test_plots_show_the_fit_on_the_axes_given():
    fit, ax = lw.ols(a, y), Figure().subplots()
    assert plots.fit_line(fit, a, y, ax=ax) is ax
    close(ax.lines[0].get_ydata(), fit.predict(ax.lines[0].get_xdata()))
    close(ax.collections[-1].get_offsets(), np.column_stack([a, y]))
    close(plots.residuals(fit, a, y).collections[0].get_offsets()[:, 1], fit.residuals(a, y))
    ridge = lw.ridge(AB, y)
    assert [line.get_xdata()[0] for line in plots.cv_curve(ridge).lines[-2:]] == [ridge.alpha_min, ridge.alpha_1se]
    close(plots.bias_variance(ridge).lines[0].get_ydata(), ridge.bias_variance()["total"])
    close(plots.ridge_path(ridge).lines[0].get_ydata(), ridge.path["x2"] * AB[:, 1].std())
    assert len(plots.sample_lines(lw.simulate([2, 3], 1, repeats=30)).lines) == 32
    pyplot.close("all")


@pytest.mark.slow
def test_a_million_rows_draw_a_sample_with_the_extremes(tmp_path):
    X, y = sample(1_000_000, 2)
    y[123_456] += 50
    fit = lw.ols(X, y)
    points = plots.residuals(fit, X, y, ax=Figure().subplots()).collections[0].get_offsets()
    assert len(points) < 3200
    assert points[:, 1].max() > 45
    fit.report(X, y, tmp_path / "r.html")
    assert (tmp_path / "r.html").stat().st_size < 2_000_000


FRAME = mixed_frame(60).assign(day=pd.date_range("2024-01-01", periods=60))
ODD = {
    "three rows": lambda: (lw.ols(AB[:3], y[:3]), AB[:3], y[:3]),
    "constant y": lambda: (lw.ols(AB, 0 * y), AB, 0 * y),
    "aliased": lambda: (lw.ols(AB[:, [0, 0]], y, intercept=False, cov="HC3"), AB[:, [0, 0]], y),
    "mean only": lambda: (lw.ols("y ~ 1", FRAME), FRAME),
    "ridge, mean only": lambda: (lw.ridge("y ~ 1", FRAME), FRAME),
    "dates": lambda: (lw.ols("log(y) ~ day", FRAME, weights="w", cluster="g"), FRAME),
    "ridge on a line": lambda: (lw.ridge(i, y, alpha=2), i, y),
    "400 terms": lambda: (lw.ridge(*sample(600, 400), cv="gcv"), *sample(600, 400)),
    "wide": lambda: (lw.ridge(*sample(30, 3000)), *sample(30, 3000)),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", ODD)
def test_reports_and_explanations_of_odd_fits(case, tmp_path):
    fit, *data = ODD[case]()
    fit.report(*data, tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert page.count("<figure>") >= 5
    assert len(page) < 2_000_000
    assert "What the coefficients mean" in str(fit.explain(*data))


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z"])
@pytest.mark.parametrize("n", [8, 200])
def test_a_report_has_no_vector_mark_for_any_row(n, formula, tmp_path):
    frame = mixed_frame(n)
    lw.ols(formula, frame).report(frame, tmp_path / "r.html")
    section = (tmp_path / "r.html").read_text().partition('id="plots"')[2]
    images = [base64.b64decode(image).decode() for image in re.findall(r'svg\+xml;base64,([^"]+)', section)]
    of_rows = [image for image in images if "Coefficients" not in image]
    assert len(of_rows) == 5
    for image in of_rows:
        axes = ElementTree.fromstring(image).find(".//*[@id='axes_1']")
        assert axes.findall("{*}image")
        # What is left is the frame, the ticks, the titles and the legend.
        groups = {group.get("id").rpartition("_")[0] for group in axes.findall("{*}g")}
        assert groups <= {"patch", "matplotlib.axis", "text", "legend"}
        assert not re.search(r">row \d", image)


def test_the_axes_of_a_report_do_not_give_the_extremes():
    limits = set()
    for highest in (234_567.89, 234_500.0):
        salaries = np.append(1000 * y[:-1], highest)
        ax = draw_rasterised(plots.observed, lw.ols(a, salaries), a, salaries, ax=Figure().subplots())
        limits.add(ax.get_ylim())
    assert len(limits) == 1


@pytest.mark.slow
def test_a_report_on_one_large_factor_keeps_the_path(tmp_path):
    frame = mixed_frame(200).assign(level=np.arange(200) % 40)
    lw.ridge("y ~ factor(level)", frame).report(frame, tmp_path / "r.html")
    images = re.findall(r'svg\+xml;base64,([^"]+)', (tmp_path / "r.html").read_text())
    assert any(b"Ridge path" in base64.b64decode(image) for image in images)


def test_a_report_never_overwrites_its_data(write):
    path = write(FRAME.to_csv())
    with pytest.raises(lw.LeastwiseError, match="is an input"):
        lw.ols("y ~ x", path).report(path, path)


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=path, args=quiet)


@pytest.mark.slow
@pytest.mark.parametrize("method", [lw.ols, lw.ridge])
def test_the_report_in_a_browser(method, browser, tmp_path):
    frame = pd.read_csv(PENGUINS).rename(columns={"flipper_length_mm": NASTY}).replace("Gentoo", "x</td><script>$1$")
    method("body_mass_g ~ . - island", frame).report(frame, tmp_path / "r.html")
    page, requests = browser.new_page(viewport={"width": 360, "height": 700}, offline=True), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "r.html").as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.locator("h2").all_inner_texts() == ["Findings", "Tables", "Checks", "Plots", "To reproduce"]
    assert page.locator("script").count() == 0
    assert "speciesx</td><script>$1$" in page.inner_text("#tables")
    assert "<img src=x" in page.inner_text("#tables")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.pdf().startswith(b"%PDF")


def test_a_line_in_a_logarithm_is_drawn_on_a_logarithmic_axis():
    rows = {"x": [0.1, 1.0, 10.0, 100.0, 1000.0], "y": [1.0, 3, 2, 5, 6]}
    axes = [
        lw.plots.fit_line(lw.ols(formula, rows), rows, ax=Figure().add_subplot()) for formula in ("y ~ log(x)", "y ~ x")
    ]
    assert [ax.get_xscale() for ax in axes] == ["log", "linear"]
