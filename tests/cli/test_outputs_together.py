"""A command with several outputs writes all of them or none."""

import pytest

from tests.support import PENGUINS, command

pytestmark = pytest.mark.slow

FIT = ("ols", "body_mass_g ~ flipper_length_mm", PENGUINS, "--cv", 5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--effects", "effects.csv"), "absorbs no effects"),
        (("--report", "report.html", "--focus", "nothing"), "no column 'nothing'"),
        (("--effects", "effects.xlsx"), "written as CSV"),
    ],
)
def test_an_output_that_fails_costs_no_other_file(tmp_path, options, cause):
    earlier = tmp_path / "held.csv"
    earlier.write_text("kept")
    run = command(*FIT, "--held-out", earlier, *(tmp_path / each if "." in each else each for each in options))
    assert cause in run.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]
