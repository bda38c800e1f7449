import re
import shutil
import subprocess

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import leastwise as lw
from tests.support import PENGUINS, close, mixed_frame

FRAME = mixed_frame(120)
SMALL = lw.ols("y ~ x", FRAME)
LARGE = lw.ols("y ~ x + z + g", FRAME)
NASTY = "50% of $β_1 & {x} #2 \\input{f} ~^<é>"


def cells(comparison):
    """By the name of their row; a row of standard errors goes by the name above it."""
    rows = {}
    for line in comparison.to_markdown().split("\n\n")[0].splitlines():
        name, *values = (cell.strip().replace("\\", "") for cell in line[1:-1].split(" | "))
        rows[name or f"se {list(rows)[-1]}"] = values
    return rows


def flat(shown):
    return " ".join(str(shown).split())


def test_chosen_terms_come_in_order_with_their_labels_and_the_rest_is_owned_up_to():
    labels = {"z": "Zinc", "y": "Yield", "g": "Group effects", "n": "Observations"}
    rows = cells(lw.compare(SMALL, LARGE, names=["Raw", "Adjusted"], keep=["z"], labels=labels, digits=3))
    peer = smf.ols("y ~ x + z + g", FRAME).fit()
    assert list(rows)[:4] == ["term", ":--", "Zinc", "se Zinc"]
    assert rows["term"] == ["Raw", "Adjusted"]
    assert rows["Zinc"] == ["", f"{peer.params['z']:.3f}"]
    assert rows["se Zinc"] == ["", f"({peer.bse['z']:.3f})"]
    assert rows["response"] == ["Yield", "Yield"]
    assert rows["Group effects"] == ["", "yes"]
    assert rows["other coefficients"] == ["1", "1"]
    assert rows["Observations"] == ["120", "120"]
    assert rows["R-squared"][1] == f"{peer.rsquared:.3f}"


def test_keeping_a_factor_keeps_its_levels():
    rows = cells(lw.compare(LARGE, keep="g"))
    assert [name for name in rows if name in LARGE.terms] == [name for name in LARGE.terms if name.startswith("g")]


@pytest.mark.slow
@pytest.mark.parametrize(("stars", "thresholds"), [(True, [0.05, 0.01, 0.001]), ([0.01, 0.5, 0.1], [0.5, 0.1, 0.01])])
def test_stars_follow_each_models_own_errors(stars, thresholds):
    formula = "body_mass_g ~ flipper_length_mm + species + island"
    fits = [lw.ols(formula, PENGUINS), lw.ols(formula, PENGUINS, cluster="year"), lw.ridge(formula, PENGUINS, alpha=1)]
    comparison = lw.compare(*fits, stars=stars)
    rows = cells(comparison)
    for k, term in enumerate(fits[0].terms):
        earned = [sum(fit.p[k] < threshold for threshold in thresholds) for fit in fits[:2]]
        assert [cell.count("*") for cell in rows[term]] == [*earned, 0]
    assert f"* p < {thresholds[0]}, ** p < {thresholds[1]}, *** p < {thresholds[2]}." in flat(comparison)
    assert "*" not in str(lw.compare(*fits))


def test_a_small_coefficient_is_not_rounded_to_zero():
    fit = lw.ols("y ~ I(1e6 * x)", FRAME)
    close(float(cells(lw.compare(fit, digits=2))[fit.terms[1]][0]), fit.coef[1], 0.05)


def test_only_the_invalid_tests_are_left_out():
    half = FRAME[:60]
    fits = [SMALL, LARGE, lw.ols("y ~ x", half), lw.ols("y ~ x + z", half), lw.ols("y ~ x + z + g", half, weights="w")]
    comparison = lw.compare(*fits, lw.ols("z ~ x", half, weights="w"))
    pairs = [(FRAME, "y ~ x + z + g"), (half, "y ~ x + z")]
    tests = [anova_lm(smf.ols("y ~ x", rows).fit(), smf.ols(large, rows).fit()).F[1] for rows, large in pairs]
    close(comparison["f"][[1, 3]], tests)
    assert np.isnan(comparison["f"][[0, 2, 4, 5]]).all()
    rows = cells(comparison)
    assert rows["n"] == ["120", "120", "60", "60", "60", "60"]
    assert rows["weights"] == ["", "", "", "", "w", "w"]
    assert "AIC" not in rows
    assert "AIC" in cells(lw.compare(SMALL, LARGE))
    assert "(2) and (3): they were fitted on different data (120 and 60 rows)" in flat(comparison)
    assert "(5) and (6): the responses differ" in flat(comparison)
    assert "No F test" not in comparison.to_latex()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["one"]}, "2 models and 1 name"),
        ({"names": ["one", "one"]}, "must differ"),
        ({"keep": ["zz"]}, "no term 'zz' to keep. Did you mean 'z'"),
        ({"labels": {"xx": "Width"}}, "no coefficient or row 'xx' to label. Did you mean 'x'"),
        ({"labels": ["Width"]}, "must be a dict"),
        ({"stars": [5]}, "stars is"),
        ({"digits": -1}, "digits is"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.compare(SMALL, LARGE, **options)


@pytest.mark.parametrize("length", [5, 25, 40, 56])
def test_a_long_name_stays_on_the_line_of_its_numbers(length, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "n" * length
    fit = lw.ols(f"y ~ {name} + z", FRAME.rename(columns={"x": name}))
    for shown, figures in ((fit.table(), 6), (lw.compare(fit, fit, fit), 3)):
        lines = str(shown).splitlines()
        beside = [line.split()[1:] for line in lines if line.startswith(name)]
        assert all(beside)
        assert sum(map(len, beside)) == figures
        assert max(map(len, lines)) <= 80


def test_a_wide_terminal_is_used(monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")
    fit = lw.ols(f"y ~ {'n' * 40}", FRAME.rename(columns={"x": "n" * 40}))
    assert len(str(fit.table()).splitlines()) == 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_compiles(tmp_path):
    ridge = lw.ridge("y ~ x + z", FRAME)
    comparison = lw.compare(SMALL, LARGE, ridge, names=[NASTY, "[b]", "*"], labels={"x": NASTY}, stars=True)
    body = "\n\n".join(shown.to_latex() for shown in (comparison, ridge.explain(FRAME), LARGE.document()))
    assert re.search(r"\d\\rlap\{\$\^\{\*\*\*\}\$\}", body)
    source = tmp_path / "paper.tex"
    source.write_text(f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}")
    run = subprocess.run(["pdflatex", "-halt-on-error", source], cwd=tmp_path, capture_output=True, input=b"")
    assert run.returncode == 0, run.stdout.decode(errors="replace")[-2000:]


def test_the_order_within_an_interaction_makes_no_second_row():
    frame = mixed_frame(100)
    fits = lw.ols("y ~ x * z", frame), lw.ols("y ~ z * x + w", frame)
    assert list(lw.compare(*fits).coefficients["term"]) == ["(Intercept)", "x", "z", "x:z", "w"]
    (row,) = re.findall(r"^[xz]:[xz] +(\S+) +(\S+)$", str(lw.compare(*fits, keep="z:x")), re.MULTILINE)
    close(row, [fits[0]["x:z"].coef, fits[1]["z:x"].coef], 1e-3)


@pytest.mark.parametrize("style", ["text", "markdown", "html", "latex"])
def test_a_note_on_a_coefficient_travels_with_it(style):
    frame = mixed_frame(100).assign(total=lambda rows: rows.x + rows.z)
    fits = lw.ols("y ~ x + z + total", frame), lw.ols("y ~ x + w", frame)
    assert "have no meaning alone" in " ".join(lw.compare(*fits, keep="x").render(style).split())
