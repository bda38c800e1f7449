"""What is printed beside an answer is true, and says which row is which."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

RANDOM = np.random.default_rng(3)
FRAME = pd.DataFrame(
    {
        "arm": RANDOM.choice(["regular", "regular with an aide", "small"], 300),
        "lunch": RANDOM.choice(["free", "paid for at home"], 300),
        "dose": RANDOM.choice([0.5, 1.0], 300),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(RANDOM.integers(0, 700, 300), "D"),
        "w": RANDOM.integers(1, 4, 300),
        "three": 3.0,
        "y": RANDOM.gamma(2, 3, 300) + 20,
    }
)


def said(table):
    return " ".join(table.notes)


def test_every_part_of_a_split_table_names_its_rows(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    table = lw.ols("y ~ arm * lunch + dose", FRAME).pairs(FRAME, "arm", by=["dose", "lunch"])
    parts = str(table).split("\n\n")
    assert len(parts) > 1
    headings = [part.splitlines()[0].split() for part in parts]
    assert all(heading[:3] == ["dose", "lunch", "contrast"] for heading in headings)
    assert [name for heading in headings for name in heading[3:]] == list(table.columns[3:])


def test_pairs_that_have_no_test_are_not_said_to_be_allowed_for():
    frame = FRAME[(FRAME.arm != "small") | (FRAME.lunch != "free")]
    fit = lw.ols("y ~ arm * lunch", frame)
    assert "Tukey" not in said(fit.pairs(frame, "arm"))  # one pair is left
    assert "the pairs that have a test within each lunch" in said(fit.pairs(frame, "arm", by="lunch"))


def test_an_empty_cell_is_given_as_the_reason_before_any_other_aliasing():
    frame = FRAME[(FRAME.arm != "small") | (FRAME.lunch == "free")]
    assert "no row has armsmall:lunchpaid for at home" in said(lw.ols("y ~ arm:lunch", frame).means(frame, "arm:lunch"))


def test_an_interaction_written_the_other_way_round_is_not_advised_to_be_a_product():
    with pytest.raises(lw.LeastwiseError, match="this fit has: 'dose:w'"):
        lw.ols("y ~ dose * w", FRAME).estimate("dose + w:dose")


def test_a_number_that_was_cut_is_not_advised_to_have_slopes():
    frame = FRAME.assign(x=np.arange(300.0))
    fit = lw.ols("y ~ cut(x, 3)", frame)
    with pytest.raises(lw.LeastwiseError, match=r"name the term 'cut\(x, 3\)'"):
        fit.means(frame, "x")
    assert len(fit.means(frame, "cut(x, 3)")) == 3


def test_a_test_beside_a_date_names_the_day_at_which_it_applies():
    fit = lw.ols("y ~ lunch * day", FRAME)
    assert "where day is 1970-01-01" in said(fit.test("lunch"))
    assert "where day is 1970-01-01" in said(fit.anova(3))
    assert "use pairs() or slopes()" in said(fit.anova(3))
    assert np.isclose(fit.pairs(FRAME, "lunch", at={"day": "1970-01-01"})["p"][0], fit.anova(3)["p"][0])


@pytest.mark.slow
def test_an_absorbed_column_is_refused_as_such():
    with pytest.raises(lw.LeastwiseError, match=r"'arm' is absorbed.*factor\(arm\)"):
        lw.ols("y ~ dose | arm", FRAME).means(FRAME, "arm")


@pytest.mark.slow
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ three", "y ~ offset(dose)"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_residuals_are_not_said_to_change_with_a_constant(formula, weights):
    checks = lw.ols(formula, FRAME, weights=weights).check(FRAME)
    assert checks["curvature"].verdict == checks["unequal variance"].verdict == "skipped"


@pytest.mark.slow
def test_residuals_do_not_bend_with_a_lasso_that_kept_nothing():
    checks = lw.lasso("y ~ dose + lunch", FRAME, alpha=100).check(FRAME)
    assert not checks["curvature"].flagged
    assert not checks["unequal variance"].flagged


@pytest.mark.slow
def test_one_label_serves_an_absorbed_column_and_its_clusters():
    fit = lw.ols("y ~ dose | arm", FRAME, cluster=["arm", "w"])
    rows = lw.compare(fit, fit, labels={"arm": "Class", "w": "Wave"}).render("markdown").splitlines()
    cells = dict(row[2:].split(" | ")[:2] for row in rows[2:] if row.startswith("|"))
    assert list(cells)[3:6] == ["Class effects", "standard errors", "clustered by"]
    assert cells["clustered by"] == "Class and Wave"


def test_the_advice_on_a_missing_test_names_all_that_it_needs():
    robust = lw.ols("y ~ dose + arm", FRAME[1:], cov="HC3")
    assert "with classical standard errors" in " ".join(str(lw.compare(lw.ols("y ~ dose", FRAME), robust)).split())


def test_stars_in_the_last_column_of_latex_have_room():
    fit = lw.ols("y ~ dose", FRAME)
    assert r"c@{\hspace{1.4em}}}" in lw.compare(fit, fit, stars=True).to_latex()
    assert "{lcc}" in lw.compare(fit, fit).to_latex()
