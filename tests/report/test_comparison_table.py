import re
import shutil
import subprocess

import numpy as np
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.anova import anova_lm

import leastwise as lw
from leastwise.model.description import CoefficientRow, Statistic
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
    assert list(rows)[:5] == ["response", ":--", "term", "Zinc", "se Zinc"]
    assert rows["term"] == ["Raw", "Adjusted"]
    assert rows["Zinc"] == ["", f"{peer.params['z']:.3f}"]
    assert rows["se Zinc"] == ["", f"({peer.bse['z']:.3f})"]
    assert rows["response"] == ["Yield", "Yield"]
    assert rows["Group effects"] == ["No", "Yes"]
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
        ({"stats": ["n", "r3"]}, "no statistic 'r3'. Choose from: n, clusters, r2, .*, p.$"),
        ({"stats": 3}, "stats is"),
        ({"rows": ["Controls"]}, "must be a dict"),
        ({"rows": {"Controls": "No"}}, "'Controls' has 1 cell, for 2 models"),
        ({"rows": {"standard error": None}}, "Did you mean 'standard errors'"),
        ({"notes": 3}, "notes is"),
        ({"replace_notes": "no"}, "Give True or False"),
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


def test_statistics_come_in_the_order_asked_and_one_that_no_model_has_gets_no_row():
    within = lw.ols("y ~ x | g", FRAME, cluster="fold")
    rows = cells(lw.compare(SMALL, within, stats=["r2_within", "mse", "clusters", "n", "sigma"], digits=6))
    assert list(rows)[-5:] == ["clustered by", "within R-squared", "clusters", "n", "residual standard error"]
    demeaned = FRAME[["x", "y"]] - FRAME.groupby("g")[["x", "y"]].transform("mean")
    assert rows["within R-squared"] == ["", f"{demeaned.x.corr(demeaned.y) ** 2:.6f}"]
    assert rows["clusters"] == ["", str(FRAME.fold.nunique())]
    assert rows["residual standard error"][0] == f"{smf.ols('y ~ x', FRAME).fit().scale ** 0.5:.6f}"
    assert "clusters" in cells(lw.compare(within))


def test_effects_are_yes_whether_absorbed_or_fitted_as_dummies():
    fits = [lw.ols(f"y ~ x{end}", FRAME) for end in ("", " | g", " + g | h:fold", " + factor(g) | fold:h")]
    rows = cells(lw.compare(*fits, keep="x", labels={"h": "Half"}))
    assert rows["g effects"] == ["No", "Yes", "Yes", "Yes"]
    assert rows["fold × Half effects"] == ["No", "No", "Yes", "Yes"]
    assert "g" not in rows


def test_own_rows_add_replace_and_remove():
    own = {"Controls": [False, np.True_], "Mean": [0.126, np.nan], "Firms": [1200, None], "None": [np.nan, None]}
    rows = cells(lw.compare(SMALL, LARGE, digits=2, rows=own | {"standard errors": ["a", "b"], "AIC": None}))
    assert [rows[name] for name in ("Controls", "Mean", "Firms")] == [["No", "Yes"], ["0.13", ""], ["1,200", ""]]
    assert rows["standard errors"] == ["a", "b"]
    assert not {"None", "AIC"} & rows.keys()


def test_notes_add_or_replace_and_printing_still_warns():
    fits = SMALL, lw.ols("z ~ x", FRAME)
    assert flat(lw.compare(*fits, notes="Mine.").render("text")).endswith("does not rank them. Mine.")
    replaced = lw.compare(*fits, notes=["Mine.", "Too."], replace_notes=True)
    assert replaced.to_markdown().endswith("|\n\nMine.\n\nToo.")
    assert "does not rank them" in flat(replaced)
    assert "R-squared" not in flat(lw.compare(*fits, stats="n"))
    assert "AIC or BIC does not rank them" in flat(lw.compare(*fits, stats="aic"))


def test_no_cell_says_nan():
    frame = FRAME.assign(twice=2 * FRAME.x, flat=1.0)
    aliased = lw.ols("y ~ x + twice", frame)
    assert "twice" not in cells(lw.compare(aliased, SMALL))
    comparison = lw.compare(aliased, lw.ols("y ~ twice", frame[:2]), lw.ols("flat ~ x", frame), stars=True)
    assert cells(comparison)["twice"][::2] == ["omitted", ""]
    assert not [row for row in cells(comparison).values() if "nan" in str(row).lower() or not any(row)]


def test_labels_reach_levels_and_interactions_and_may_be_unused():
    fit = lw.ols("y ~ x * g + z:x + factor(fold) + I(x > 4)", FRAME)
    labels = {"x": "Size", "g": "Group", "gb": "Bees", "fold": "Part", "I(x > 4)": "Up", "unused": "?"}
    rows = cells(lw.compare(fit, labels=labels))
    assert {"Size", "Bees", "Group: c", "Size × Bees", "Size × Group: c", "Size × z", "Part: 1", "Up"} <= rows.keys()
    assert "Both" in cells(lw.compare(fit, labels=labels | {"z:x": "Both"}))


def test_only_marked_text_is_latex():
    beta = lw.Latex(r"$\beta$", "beta")
    labels = {"x": beta, "z": "$z_1$", "y": beta}
    both = lw.compare(lw.ols("y ~ x * z", FRAME), names=[beta], labels=labels, rows={beta: [beta]}, notes=beta)
    assert r"$\beta$ $\times$ \$z\_1\$ &" in both.to_latex()
    assert both.to_latex(caption=beta).count(r"$\beta$") == 8
    assert "beta × $z_1$" in str(both)
    assert "\\beta" not in both.to_html() + both.to_markdown()


def test_the_response_heads_its_columns_and_the_points_line_up():
    comparison = lw.compare(SMALL, LARGE, lw.ols("I(-1000 * z) ~ x", FRAME), stars=True, digits=2, stats="r2")
    assert r"\multicolumn{2}{c@{\hspace{2em}}}{y} & I(-1000 {*} z)" in comparison.to_latex()
    assert re.search('<th colspan="2"[^>]*>y</th>', comparison.to_html())
    lines = comparison.render("text").split("\nStandard errors")[0].splitlines()
    assert len({point.start() for line in lines for point in re.finditer(r"\.", line)}) == 3


def test_a_kind_of_fit_adds_a_statistic_and_replaces_its_rows(monkeypatch):
    kind = type(SMALL.describe())
    usual = kind.statistics
    monkeypatch.setattr(kind, "statistics", lambda self: usual(self) | {"j": Statistic("Hansen's J", 2.5)})
    monkeypatch.setattr(kind, "coefficient_rows", lambda _: [CoefficientRow(name="ATT", term="t", coef=1, se=2, p=0)])
    comparison = lw.compare(SMALL, keep="t", stats="j", stars=True, digits=1)
    assert [cells(comparison)[name] for name in ("ATT", "se ATT", "Hansen's J")] == [["1.0***"], ["(2.0)"], ["2.5"]]
    assert comparison["j"].tolist() == [2.5]


def test_notes_use_the_labels_and_keep_their_own_words():
    frame = FRAME.assign(a=FRAME.x, estimate=2 * FRAME.x, size=FRAME.groupby("g").z.transform("mean"))
    fits = lw.ols("y ~ a + estimate", frame), lw.ols("y ~ x + size | g", frame)
    labels = {"a": "Age", "estimate": lw.Latex(r"$\hat v$", "Guess"), "size": "50% size", "g": "Firm"}
    comparison = lw.compare(*fits, labels=labels)
    assert "Guess is aliased and has no estimate: it is a linear combination of Age." in flat(comparison)
    assert "The coefficient of Age therefore" in flat(comparison)
    assert "50% size does not vary within Firm, so" in flat(comparison)
    assert r"In (1): $\hat v$ is aliased" in comparison.to_latex()
    assert r"In (2): 50\% size does not vary" in comparison.to_latex()
    assert "estimate is aliased" in flat(comparison.coefficients)  # whose rows keep their names


def test_the_instrumented_columns_use_their_labels():
    frame = FRAME.assign(one=FRAME.x + np.sin(FRAME.y), two=FRAME.z + np.cos(FRAME.y))
    fit = lw.iv("y ~ 1 | x + z ~ one + two", frame)
    assert cells(lw.compare(fit, labels={"x": "Schooling"}))["instrumented"] == ["Schooling, z"]
    assert cells(lw.compare(fit, labels={"x": "Schooling", "z": "Tenure"}))["instrumented"] == ["Schooling, Tenure"]
