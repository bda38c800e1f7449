"""What a release saved keeps giving the answers that it gave then."""

import json

import numpy as np
import pytest

import leastwise as lw
from tests.fixtures.models import MODELS, answers
from tests.support import ROOT, close

FOLDER = ROOT / "tests" / "fixtures" / "v1"
RECORDED = json.loads((FOLDER / "answers.json").read_text())


def assert_same_answers(found, right):
    assert found.keys() == right.keys()
    for name, value in right.items():
        if name in ("ols", "ridge"):
            assert_same_answers(found[name], value)
        elif name in ("terms", "dropped", "n"):
            assert found[name] == value
        else:
            assert np.shape(found[name]) == np.shape(value), name
            close(found[name], value, 1e-11)


@pytest.mark.parametrize("name", RECORDED)
def test_a_version_1_file_opens_whole(name):
    assert_same_answers(answers(lw.load(FOLDER / f"{name}.json"), MODELS[name][1]), RECORDED[name])


@pytest.mark.parametrize("name", RECORDED)
def test_a_version_1_file_survives_being_saved_again(name, tmp_path):
    lw.load(FOLDER / f"{name}.json").save(tmp_path / "again.json")
    assert_same_answers(answers(lw.load(tmp_path / "again.json"), MODELS[name][1]), RECORDED[name])
