"""A short run of tests/differential. It has a process of its own, so that a crash is a failed test with its seed."""

import subprocess
import sys

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.slow

RUN = 100


@pytest.mark.parametrize("first", [0, RUN])
def test_combinations_of_features_agree_with_a_naive_fit(first):
    line = [sys.executable, "-m", "tests.differential", str(first), str(first + RUN)]
    result = subprocess.run(line, capture_output=True, text=True, cwd=ROOT, timeout=900)
    lines = result.stdout.splitlines()
    seeds = [line for line in lines if line.startswith("seed ")]
    failures = "\n".join(line for line in lines if not line.startswith("seed "))
    assert result.returncode == 0, f"exit {result.returncode} after {seeds[-1:]}\n{failures}\n{result.stderr[-2000:]}"
    assert len(seeds) > RUN / 2
