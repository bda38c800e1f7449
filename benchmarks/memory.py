"""Memory as the rows grow: the command's peak on a CSV file, and what a call on arrays allocates."""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import leastwise as lw
from benchmarks.harness import data, heading, row

# Run from a small parent, since a child's peak starts from its parent's size.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(*arguments):
    start = time.perf_counter()
    line = [sys.executable, "-c", MEASURE, sys.executable, "-m", "leastwise", *map(str, arguments)]
    *printed, peak = subprocess.run(line, capture_output=True, text=True, check=True).stdout.splitlines()
    megabytes = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return printed, f"{megabytes:.0f} MB, {time.perf_counter() - start:.1f} s"


def files(folder):
    X, y = data(2_000_000, 10)
    table = pa.table({f"x{k}": X[:, k].round(6) for k in range(10)} | {"y": y.round(6)})
    path, model, right = folder / "data.csv", folder / "m.json", lw.ols("y ~ .", table).coef
    heading(
        "The command on an 11-column CSV: peak memory, time",
        "rows",
        "`ols`",
        "`ridge`",
        "`ols --cov HC3 --report`",
        "`predict -o`",
    )
    for copies in (1, 10):
        pyarrow.csv.write_csv(pa.concat_tables([table] * copies), path)
        for _ in range(2):  # the first round may compile
            printed, plain = command("ols", "y ~ .", path, "--json", "--save", model)
        np.testing.assert_allclose(json.loads(printed[0])["coef"], right, rtol=1e-10)
        others = (
            ("ridge", "y ~ .", path),
            ("ols", "y ~ .", path, "--cov", "HC3", "--report", folder / "r.html"),
            ("predict", model, path, "-o", folder / "out.csv"),
        )
        row(f"{copies * len(y):,}", plain, *(command(*arguments)[1] for arguments in others))


def allocated(fit, *arguments, **options):
    fit(*arguments, **options)
    tracemalloc.start()
    fit(*arguments, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return f"{peak / 2**20:.1f} MB"


def main():
    heading("Memory beyond the input, 50 columns", "rows", "input", "`lw.ols`", "`lw.ridge`", '`lw.ridge(cv="loo")`')
    for n in (400_000, 4_000_000):
        X, y = data(n, 50)
        row(
            f"{n:,}",
            f"{X.nbytes / 2**20:,.0f} MB",
            allocated(lw.ols, X, y),
            allocated(lw.ridge, X, y),
            allocated(lw.ridge, X, y, cv="loo"),
        )
    with tempfile.TemporaryDirectory() as folder:
        files(Path(folder))
