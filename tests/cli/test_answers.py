import json

import pytest

import leastwise as lw
from tests.support import PENGUINS, close, command

pytestmark = pytest.mark.slow

FORMULA = "body_mass_g ~ flipper_length_mm * species + sex"


def test_each_answer_has_its_option(tmp_path):
    asked = ["--means", "sex", "--pairs", "sex", "--slopes", "flipper_length_mm", "--estimate", "2 * sexmale"]
    how = ["--for-each", "species", "--at", "flipper_length_mm=190", "--at", "flipper_length_mm=210", "--level", "0.9"]
    report = ["--report", tmp_path / "r.html", "--title", "Weights", "--focus", "sex"]
    run = command(
        "ols", FORMULA, PENGUINS, "--cov", "HC3", "--anova", "3", "--adjust", "holm", "--json", *asked, *how, *report
    )
    given = json.loads(run.stdout)
    fit = lw.ols(FORMULA, PENGUINS, cov="HC3")
    question = {"by": "species", "at": {"flipper_length_mm": [190, 210]}, "level": 0.9}
    close(given["means"]["lower"], fit.means(PENGUINS, "sex", **question)["lower"])
    close(given["pairs"]["lower"], fit.pairs(PENGUINS, "sex", adjust="holm", **question)["lower"])
    close(given["slopes"]["lower"], fit.slopes(PENGUINS, "flipper_length_mm", **question)["lower"])
    close(given["estimate"]["lower"], fit.estimate("2 * sexmale", level=0.9)["lower"])
    close(given["anova"]["f"][:-1], fit.anova(3)["f"][:-1])
    assert "prediction" not in given
    page = (tmp_path / "r.html").read_text()
    assert "<h1>Weights</h1>" in page
    assert page.index("where sex is male") < page.index("Other findings")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ols", "--focus", "sex"], "--focus does nothing without --report"),
        (["ridge", "--alpha", "1", "--anova", "2"], "--anova needs least squares"),
    ],
)
def test_a_question_without_an_answer_writes_nothing(arguments, message, tmp_path):
    run = command(arguments[0], FORMULA, PENGUINS, *arguments[1:], "--save", tmp_path / "m.json")
    assert (run.returncode, run.stdout) == (1, "")
    assert message in run.stderr
    assert not list(tmp_path.iterdir())
