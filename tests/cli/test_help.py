import re
import shlex

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from leastwise.cli.main import app
from tests.support import command

COMMANDS = typer.main.get_command(app).commands


def help_of(name):
    return CliRunner().invoke(app, [name, "--help"]).output


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_listed_once(name):
    options = [each.opts[-1] for each in COMMANDS[name].params if each.param_type_name == "option"]
    listed = re.findall(r"^  (?:-\w, )?(--[\w-]+)", help_of(name), re.MULTILINE)
    assert sorted(listed) == sorted([*options, "--help"])


def test_options_are_grouped_and_the_bar_is_explained():
    text = help_of("ols")
    assert "--cluster" in text.split("\nStandard errors:\n")[1].split("\n\n")[0]
    assert "Fixed effects follow a |" in " ".join(text.split())


@pytest.mark.parametrize(("name", "heading"), [("subsets", "Options"), ("predict", "Prediction")])
def test_method_is_listed_under_what_it_means_in_each_command(name, heading):
    assert "--method" in help_of(name).split(f"\n{heading}:\n")[1].split("\n\n")[0]


@pytest.mark.slow
def test_every_example_runs(tmp_path):
    random = np.random.default_rng(0)
    age, distance, area, noise = random.normal(size=(4, 90))
    houses = {"price": 100 + area + noise, "area": area, "town": list("abcdef") * 15, "year": np.arange(90) // 30}
    pd.DataFrame(houses).to_csv(tmp_path / "houses.csv", index=False)
    wages = {"wage": distance + noise, "age": age, "school": distance + area, "distance": distance}
    pd.DataFrame(wages).to_csv(tmp_path / "wages.csv", index=False)
    for name in COMMANDS:
        examples = re.findall(r"^  leastwise (.*)", help_of(name), re.MULTILINE)
        assert examples
        for example in examples:
            assert command(*shlex.split(example), cwd=tmp_path).returncode == 0, example
