import numpy as np
import pytest
from markdown_it import MarkdownIt

import leastwise as lw
from tests.support import AB, PENGUINS, a, b, close, mixed_frame, sample, y

NASTY = "<b>$x$|*a*_\\input{f}%\x1b[31m[k](u)"


def test_conversions():
    table = lw.ols(AB, y).table()
    close(table.to_pandas()["se"], table["se"], 0)
    assert table.to_polars()["term"].to_list() == ["(Intercept)", "x1", "x2"]
    with pytest.raises(lw.LeastwiseError, match="Did you mean 'coef'"):
        table["coeff"]


def test_a_long_table_is_elided_when_shown_and_whole_when_exported():
    table = lw.Table({"k": np.arange(500)})
    assert len(str(table).splitlines()) < 30
    assert len(table.to_markdown().splitlines()) == 502


def test_printouts_fit_in_80_columns():
    long = "a rather long name for a column, " * 3
    for shown in (
        lw.ols("body_mass_g ~ poly(flipper_length_mm, 2) * species + sex", PENGUINS),
        lw.ols({long: 1e-120 * a, "b": b}, y),
        lw.ridge(*sample(30, 50)),
        lw.ridge(*sample(30, 9)).path,
        lw.compare(*[lw.ols(AB * 1e-9, y)] * 7),
    ):
        assert max(map(len, str(shown).splitlines())) <= 80


def test_users_text_stays_text():
    fit = lw.ols({NASTY: a, "b": b}, y)
    for document in (fit.document(), lw.compare(fit, fit), fit.explain({NASTY: a, "b": b}, y)):
        assert "\x1b" not in str(document) + document.to_html() + document.to_markdown() + document.to_latex()
        for html in (document.to_html(), MarkdownIt("commonmark").enable("table").render(document.to_markdown())):
            assert not any(tag in html for tag in ("<b>", "<em>", "<a ", "$x$"))
            assert "&lt;b&gt;<span>$</span>x<span>$</span>|*a*_\\input{f}%" in html
        assert "\\input" not in document.to_latex()
        assert r"\$x\$\textbar{}{*}a{*}\_\textbackslash{}input\{f\}\%" in document.to_latex()


@pytest.mark.parametrize("name", ["p", "df", "df_x", "f"])
def test_a_name_does_not_decide_how_a_column_looks(name):
    assert str(lw.Table({name: [-3.03, 2.0]})).split()[2:] == ["-3.030", "2.000"]


def test_a_path_shows_a_predictor_named_p_as_any_other():
    paths = [lw.ridge({name: -a, "b": b}, y, alpha=[0.1, 1]).path for name in "pq"]
    assert str(paths[0]).splitlines()[1:] == str(paths[1]).splitlines()[1:]
    assert f"{paths[0]['p'][0]:.3f}" in str(paths[0])


def test_labels_that_look_like_numbers_are_aligned_as_text():
    assert str(lw.Table({"level": ["1", "2.5"], "n": [3, 4]})).splitlines()[2:] == ["1       3", "2.5     4"]


@pytest.mark.slow
@pytest.mark.parametrize("style", ["docx", "HTML", None, ["text"]], ids=str)
def test_an_unknown_style_is_refused_by_all_that_renders(style):
    frame = mixed_frame(30)
    fit = lw.ols("y ~ x", frame)
    results = [
        fit.table(),
        fit.document(),
        fit.explain(frame),
        fit.check(frame),
        fit.means(frame, "x", at={"x": [1]}),
        lw.compare(fit, fit),
        lw.ols("y ~ x", frame, by="h").document(),
        lw.simulate([1, 2], 1, repeats=5),
    ]
    for result in results:
        with pytest.raises(lw.LeastwiseError, match="^style is .* Choose from: text, markdown, latex, html"):
            result.render(style)
