"""CR2 errors with their degrees of freedom, against estimatr, and against our own HC1."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

YEARS = 10
SHAPES = (  # rows, columns, clusters, and whether clusters and years have fixed effects
    (1_000, 5, 20, False),
    (20_000, 10, 50, False),
    (200_000, 10, 2_000, False),
    (5_000, 3, 500, True),
    (1_000_000, 10, 50, False),
    (1_000_000, 10, 100_000, False),
    (100_000, 50, 500, False),
    (2_000_000, 3, 200_000, True),
)
MOST_ROWS_IN_R = 200_000  # and estimatr's time grows with the cube of a cluster's size
MOST_CLUSTER_SIZE_IN_R = 500

# It reads the rows, and then answers each line with the slopes' standard errors and degrees of freedom.
ESTIMATR = """
library(estimatr)
arguments <- commandArgs(TRUE)
d <- as.data.frame(data.table::fread(arguments[1]))
slopes <- grep("^x", names(d), value = TRUE)
formula <- reformulate(slopes, "y")
cat("ready\n")
input <- file("stdin", "r")
while (length(readLines(input, 1))) {
  fit <- if (arguments[2] == "True") lm_robust(formula, d, clusters = g, fixed_effects = ~g + t)
         else lm_robust(formula, d, clusters = g)
  cat(sprintf("%.17g", c(fit$std.error[slopes], fit$df[slopes])), "\n")
  flush(stdout())
}
"""


def frame(rows, columns, clusters):
    """A cluster's rows take the years in turn."""
    X, y = data(rows, columns)
    table = pd.DataFrame(X, columns=[f"x{k}" for k in range(columns)])
    order = np.random.default_rng(1).permutation(rows)
    return table.assign(y=y, g=order % clusters, t=order // clusters % YEARS)


def ours(formula, table, cov):
    fit = lw.ols(formula, table, cluster="g", cov=cov)
    figures = fit.table()
    is_slope = figures["term"] != "(Intercept)"
    return np.concatenate([np.log(figures[name][is_slope]) for name in ("se", "df") if name in figures])


def by_estimatr(process):
    print(file=process.stdin, flush=True)
    return np.log(np.array(process.stdout.readline().split(), dtype=float))


def timed(rows, columns, clusters, is_panel, folder):
    table = frame(rows, columns, clusters)
    formula = f"y ~ {' + '.join(table.columns[:columns])}" + (" | g + t" if is_panel else "")
    contenders = {"leastwise": partial(ours, formula, table, "CR2"), "HC1": partial(ours, formula, table, "HC1")}
    repeat = 5 if rows <= 20_000 else 1
    if not shutil.which("Rscript") or rows > MOST_ROWS_IN_R or rows / clusters > MOST_CLUSTER_SIZE_IN_R:
        return race(contenders, repeat=repeat, unchecked=["HC1"])
    table.to_csv(folder / "rows.csv", index=False)
    (folder / "serve.R").write_text(ESTIMATR)
    line = ["Rscript", folder / "serve.R", folder / "rows.csv", str(is_panel)]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        return race(
            contenders | {"estimatr": partial(by_estimatr, process)}, repeat=repeat, rtol=1e-9, unchecked=["HC1"]
        )


def main():
    heading("Clustered errors, ms", "rows x columns", "clusters", "CR2", "over our HC1", "estimatr")
    for rows, columns, clusters, is_panel in SHAPES:
        with tempfile.TemporaryDirectory() as name:
            best = timed(rows, columns, clusters, is_panel, Path(name))
        shape = f"{rows:,} x {columns}" + (", with unit and year effects" if is_panel else "")
        peer = against(best, "estimatr") if "estimatr" in best else "not run"
        row(shape, f"{clusters:,}", ms(best["leastwise"]), f"{best['leastwise'] / best['HC1']:.1f}x", peer)
