"""A plain fit and its printout load nothing that only other work needs."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.slow

OTHER_WORK = (
    "answers",
    "checks",
    "core.entries",
    "core.row_statistics",
    "least_squares.covariances.scores",
    "least_squares.held_out",
    "many",
    "penalised",
    "report.page",
    "report.plots",
    "store",
    "validation.search",
)


def test_a_plain_fit_loads_no_tuning_and_no_second_pass():
    program = "import sys, leastwise as lw; str(lw.ols([1, 2, 4], [1, 3, 4])); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert all(find_spec(f"leastwise.{name}") for name in OTHER_WORK)
    assert "leastwise.least_squares.call" in loaded
    assert not [name for name in loaded if name.removeprefix("leastwise.").startswith(OTHER_WORK)]


def test_without_scikit_learn_its_estimators_name_the_extra():
    program = "import sys; sys.modules['sklearn'] = None; import leastwise.sklearn"
    assert (
        'pip install ".[sklearn]"'
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
