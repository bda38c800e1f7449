"""What a release saved keeps giving the answers that it gave then."""

import json

import numpy as np
import pytest

import leastwise as lw
from tests.fixtures import later_models, models, spellings, version3_models
from tests.support import ROOT, close

FOLDER = ROOT / "tests" / "fixtures"
MAKERS = {"v1": models, "v2": models, "v2-later": later_models, "v3": version3_models}
RECORDED = {folder: json.loads((FOLDER / folder / "answers.json").read_text()) for folder in MAKERS}
FILES = [(folder, name) for folder, recorded in RECORDED.items() for name in recorded]


def assert_same_answers(given, right):
    assert given.keys() == right.keys()
    for name, value in right.items():
        if name == "prediction" and value is None:  # an interval that was refused may have been gained since
            continue
        if name in ("terms", "dropped", "n", "failed", "error_method") or value is None:
            assert given[name] == value, name
        elif isinstance(value, dict):
            assert_same_answers(given[name], value)
        else:
            assert np.shape(given[name]) == np.shape(value), name
            close(given[name], value, 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "name"), FILES)
def test_a_file_opens_whole_and_survives_being_saved_again(folder, name, tmp_path):
    maker = MAKERS[folder]
    loaded = lw.load(FOLDER / folder / f"{name}.json")
    loaded.save(tmp_path / "again.json")
    for result in (loaded, lw.load(tmp_path / "again.json")):
        assert_same_answers(maker.answers(result, maker.MODELS[name][1]), RECORDED[folder][name])


@pytest.mark.parametrize("name", spellings.COLUMNS)
def test_levels_that_version_1_spelt_otherwise_are_still_met(name):
    rows = spellings.rows(name)
    group_means = np.tile([4.5, 5.5, 6.5], 4)
    close(lw.load(FOLDER / "v1-spellings" / f"{name}-fit.json").predict(rows), group_means, 1e-14)
    old = lw.load(FOLDER / "v1-spellings" / f"{name}-summary.json")
    new = lw.summarize(spellings.COLUMNS[name][0], rows)
    for fit in (lw.ols(old + new), lw.ols(new + old)):
        close(fit.coef, [4.5, 1, 2], 1e-14)
        close(fit.predict(rows), group_means, 1e-14)
