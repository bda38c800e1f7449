"""Contributions, inverse predictions and several values of --at, on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import PENGUINS, close, command

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")]

FORMULA = "body_mass_g ~ flipper_length_mm + species"


def test_contributions_stream_after_the_prediction(tmp_path):
    fit = lw.ols(FORMULA, PENGUINS)
    model = tmp_path / "model.json"
    fit.save(model)
    run = command("predict", model, "-", "--contributions", "--interval", "prediction", input=PENGUINS.read_text())
    frame = pd.read_csv(io.StringIO(run.stdout))
    names = ["base", "contribution_flipper_length_mm", "contribution_species"]
    assert list(frame)[-6:] == ["fit", "lower", "upper", *names]
    close(frame[names], np.asarray(fit.contributions(PENGUINS)))
    assert "would not add up" in command("predict", model, PENGUINS, "--contributions", "--scale", "response").stderr
    lw.ols(FORMULA, PENGUINS, by="island").save(model)
    assert "for one model" in command("predict", model, PENGUINS, "--contributions").stderr


def test_inverse_holds_the_values_of_at():
    asked = ("--inverse", 4000, "--inverse", 4500, "--replicates", 3, "--reading-weight", 2, "--at", "species=Gentoo")
    printed = json.loads(command("ols", FORMULA, PENGUINS, *asked, "--level", 0.9, "--json").stdout)
    right = lw.ols(FORMULA, PENGUINS).inverse([4000, 4500], 6, at={"species": "Gentoo"}, level=0.9)
    close(printed["inverse"]["lower"], right["lower"])
    assert "prediction" not in printed
    assert "without --inverse" in command("ols", FORMULA, PENGUINS, "--replicates", 3).stderr


def test_several_values_give_every_combination():
    at = ["flipper_length_mm=190", "species=Adelie", "`flipper_length_mm`=210", "species=Gentoo"]
    options = [part for setting in at for part in ("--at", setting)]
    printed = json.loads(command("ols", FORMULA, PENGUINS, *options, "--json").stdout)["prediction"]
    rows = {"flipper_length_mm": [190, 190, 210, 210], "species": ["Adelie", "Gentoo"] * 2}
    assert {name: printed[name] for name in rows} == rows
    close(printed["row_upper"], lw.ols(FORMULA, PENGUINS).interval(rows)["upper"])
    assert "one prediction" in command("ols", FORMULA, PENGUINS, *options, "--explain").stderr


def test_dates_and_absorbed_levels_can_be_set(write):
    path = write("day,g,y\n" + "".join(f"2024-01-{k + 10},{'ab'[k % 2]},{k * k}\n" for k in range(8)))
    days = ["2024-01-11", "2024-01-13"]
    options = ("--at", f"day={days[0]}", "--at", f"day={days[1]}", "--at", "g=b", "--json")
    printed = json.loads(command("ols", "y ~ day | g", path, *options).stdout)["prediction"]
    assert printed["day"] == days
    close(printed["fit"], lw.ols("y ~ day | g", path).predict(path)[[1, 3]])
