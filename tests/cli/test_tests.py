import json

import pandas as pd
import pytest

import leastwise as lw
from tests.support import PENGUINS, close, command

FORMULA = "body_mass_g ~ flipper_length_mm + bill_depth_mm + species"

pytestmark = pytest.mark.slow


def test_a_joint_test_inflation_factors_and_influence_are_those_of_python(tmp_path):
    options = ["--test", "species", "--test", "bill_depth_mm = 100", "--vif", "--influence", tmp_path / "rows.csv"]
    printed = json.loads(command("ols", FORMULA, PENGUINS, *options, "--json").stdout)
    fit = lw.ols(FORMULA, PENGUINS)
    close(printed["test"]["p"], [fit.test("species", "bill_depth_mm = 100").p])
    close(printed["vif"]["vif"], fit.vif()["vif"])
    close(pd.read_csv(tmp_path / "rows.csv").cooks_distance, fit.influence(PENGUINS)["cooks_distance"])


def test_ridge_has_no_test():
    assert "--test needs least squares" in command("ridge", FORMULA, PENGUINS, "--test", "species").stderr
