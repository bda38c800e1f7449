"""Models of version 2 go on matching the rows that they matched."""

import json

import pandas as pd
import pytest

import leastwise as lw
from tests.fixtures.stored_values import FRAME, MODELS, SUMMARIES, rows
from tests.support import ROOT, close

FOLDER = ROOT / "tests" / "fixtures" / "v2-values"
PREDICTIONS = json.loads((FOLDER / "predictions.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_predictions_are_those_of_version_2(name, tmp_path, small_batches):
    data = rows(MODELS[name][1], tmp_path)
    fit = lw.load(FOLDER / f"{name}.json")
    fit.save(tmp_path / "again.json")
    for each in (fit, lw.load(tmp_path / "again.json")):
        close(each.predict(data), PREDICTIONS[name], 1e-12)


@pytest.mark.parametrize("name", [name for name, (_, _, keywords) in MODELS.items() if "where" in keywords])
def test_an_old_condition_picks_its_training_rows(name, tmp_path):
    fit = lw.load(FOLDER / f"{name}.json")
    assert len(fit.influence(rows(MODELS[name][1], tmp_path))["row"]) == fit.n


def test_old_groups_are_found_and_scored():
    fits = lw.load(FOLDER / "text-groups.json")
    for level in ("WD", "WD ", "True"):
        close(fits[level].coef, lw.ols("y ~ x", FRAME[FRAME.text == level]).coef)
    close(fits.score(FRAME), fits.r2)


def test_an_old_level_meets_the_same_rows_in_a_file(tmp_path):
    close(lw.load(FOLDER / "padded.json").predict(rows("csv", tmp_path)), PREDICTIONS["padded"])


@pytest.mark.parametrize("name", ["padded", "absorbed", "span"])
def test_an_old_summary_adds_to_a_new_one(name):
    formula = SUMMARIES[name]
    old = lw.load(FOLDER / f"{name}-summary.json")
    new = lw.summarize(formula, FRAME[:20])
    expected = lw.ols(formula, pd.concat([FRAME, FRAME[:20]]))
    for both in (old + new, new + old):
        close(lw.ols(both).se, expected.se)
        close(lw.ols(both).predict(FRAME), expected.predict(FRAME))


def test_an_old_summary_with_one_level_in_two_spellings_still_fits_but_does_not_add():
    old = lw.load(FOLDER / "text-summary.json")
    assert len(lw.ols(old + old).terms) == 7
    with pytest.raises(lw.LeastwiseError, match="in 2 spellings"):
        old + lw.summarize("y ~ x + text", FRAME)
