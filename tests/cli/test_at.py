import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.support import PENGUINS, close, command

pytestmark = pytest.mark.slow

FORMULA = "body_mass_g ~ flipper_length_mm + species"
AT = ("--at", "flipper_length_mm=200", "--at", "species = Gentoo", "--level", "0.9")


def test_a_prediction_and_every_interval_follow_the_level():
    peer = smf.ols(FORMULA, pd.read_csv(PENGUINS)).fit()
    frame = peer.get_prediction(pd.DataFrame({"flipper_length_mm": [200], "species": ["Gentoo"]})).summary_frame(0.1)
    ours = json.loads(command("ols", FORMULA, PENGUINS, *AT, "--json").stdout)["prediction"]
    close([values[0] for values in ours.values()], frame.drop(columns="mean_se").iloc[0])
    printed = command("ols", FORMULA, PENGUINS, *AT, "--explain").stdout
    lines = {line.split()[0]: line.split()[-2:] for line in reversed(printed.splitlines()) if line}
    assert lines["term"] == ["5%", "95%"]
    close(list(map(float, lines["flipper_length_mm"])), peer.conf_int(0.1).loc["flipper_length_mm"], 1e-3)
    assert f"[{frame.obs_ci_lower[0]:.6g}, {frame.obs_ci_upper[0]:.6g}]" in printed


def test_a_prediction_in_the_units_of_the_data():
    formula = "log(body_mass_g) ~ flipper_length_mm + species"
    peer = smf.ols(f"np.{formula}", pd.read_csv(PENGUINS)).fit()
    frame = peer.get_prediction(pd.DataFrame({"flipper_length_mm": [200], "species": ["Gentoo"]})).summary_frame(0.1)
    ours = json.loads(command("ols", formula, PENGUINS, *AT, "--scale", "response", "--json").stdout)["prediction"]
    assert list(ours) == ["fit", "median_lower", "median_upper", "row_lower", "row_upper"]
    close([values[0] for values in ours.values()], np.exp(frame.drop(columns="mean_se").iloc[0]))
    assert "without a prediction from --at" in command("ols", formula, PENGUINS, "--scale", "response").stderr


def test_a_bad_value_costs_no_file(tmp_path):
    model = tmp_path / "model.json"
    run = command("ols", "body_mass_g ~ flipper_length_mm", PENGUINS, "--at", "flipper_length_mm=long", "--save", model)
    assert run.stderr == "Error: --at sets 'flipper_length_mm' to 'long'. Give a number, such as 2.5.\n"
    assert not model.exists()
    assert "as in --at x=7" in command("ols", FORMULA, PENGUINS, "--at", "7").stderr
