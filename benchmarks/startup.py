"""The command on a small file: warm, on first use, and --help."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import against, heading, ms, race, row

PENGUINS = str(Path(__file__).parents[1] / "examples" / "penguins.csv")
FORMULA = "body_mass_g ~ flipper_length_mm + species"
OURS = ("-m", "leastwise", "ols", FORMULA, PENGUINS)
SCRIPT = (
    f"import pandas as pd, statsmodels.formula.api as smf; print(smf.ols({FORMULA!r}, "
    f"pd.read_csv({PENGUINS!r})).fit().summary())"
)


def python(*arguments, **env):
    done = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True, env=os.environ | env
    )
    return re.findall(r"^flipper_length_mm +([\d.]+)", done.stdout, re.MULTILINE)


def main():
    contenders = {
        "leastwise": lambda: python(*OURS),
        "peer": lambda: python("-c", SCRIPT),
        "help": lambda: python("-m", "leastwise", "--help"),
    }
    best = race(contenders, rtol=1e-3, unchecked=("help",))
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        python(*OURS, NUMBA_CACHE_DIR=empty)
        first = time.perf_counter() - start
    heading(
        "The command on 344 rows, ms", "`leastwise ols`", "a statsmodels script", "`--help`", "first use, compiling"
    )
    row(ms(best["leastwise"]), against(best, "peer"), ms(best["help"]), ms(first))
