"""What a release saved keeps giving the answers that it gave then."""

import json

import numpy as np
import pytest

import leastwise as lw
from tests.fixtures import spellings
from tests.fixtures.models import MODELS, answers
from tests.support import ROOT, close

FOLDER = ROOT / "tests" / "fixtures"
RECORDED = {version: json.loads((FOLDER / version / "answers.json").read_text()) for version in ("v1", "v2")}
FILES = [(version, name) for version, recorded in RECORDED.items() for name in recorded]


def assert_same_answers(given, right):
    assert given.keys() == right.keys()
    for name, value in right.items():
        if name in ("ols", "ridge"):
            assert_same_answers(given[name], value)
        elif name in ("terms", "dropped", "n"):
            assert given[name] == value
        else:
            assert np.shape(given[name]) == np.shape(value), name
            close(given[name], value, 1e-11)


@pytest.mark.parametrize(("version", "name"), FILES)
def test_a_file_opens_whole(version, name):
    assert_same_answers(answers(lw.load(FOLDER / version / f"{name}.json"), MODELS[name][1]), RECORDED[version][name])


@pytest.mark.parametrize("name", RECORDED["v1"])
def test_a_version_1_file_survives_being_saved_again(name, tmp_path):
    lw.load(FOLDER / "v1" / f"{name}.json").save(tmp_path / "again.json")
    assert_same_answers(answers(lw.load(tmp_path / "again.json"), MODELS[name][1]), RECORDED["v1"][name])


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
