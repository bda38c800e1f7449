"""Subsets against R's leaps, and principal components regression against R's pls."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

SEARCHES = [
    ("best", 250, 19),
    ("best", 100_000, 30),
    ("best", 5_000, 40),
    ("forward", 5_000, 300),
    ("backward", 5_000, 300),
]
PCR_SHAPES = [(250, 19), (20_000, 50), (2_000, 200)]
TRUE_TERMS = 10
FOLDS = 10
# It prints the best of up to three times, and then the answer.
SCRIPT = """
arguments <- commandArgs(TRUE); n <- as.integer(arguments[2]); p <- as.integer(arguments[3]); method <- arguments[4]
values <- readBin(arguments[1], "double", n * (p + 1)); X <- matrix(values[1:(n * p)], n); y <- tail(values, n)
suppressMessages(library(if (method == "pcr") "pls" else "leaps", character.only = TRUE))
folds <- unname(split(1:n, (1:n - 1) %% 10))
components <- function() pcr(y ~ X, scale = TRUE, validation = "CV", segments = folds)$validation$PRESS / n
search <- function() summary(regsubsets(X, y, nvmax = p, method = sub("best", "exhaustive", method)))$rss
times <- c()
while (length(times) < 3 && sum(times) < 2) {
  start <- Sys.time(); answer <- if (method == "pcr") components() else search()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(min(times), format(answer, digits = 15))
"""


def problem(n, p):
    """A few of the columns matter."""
    X, _ = data(n, p)
    random = np.random.default_rng(1)
    return X, X[:, random.permutation(p)[:TRUE_TERMS]] @ random.standard_normal(TRUE_TERMS) + random.standard_normal(n)


def by_r(X, y, method, right):
    """The peer's seconds, or None if it is not installed. Its answer must be `right`."""
    if not shutil.which("Rscript"):
        return None
    with TemporaryDirectory() as folder:
        path = Path(folder) / "values"
        np.append(X.ravel("F"), y).tofile(path)
        run = subprocess.run(
            ["Rscript", "-e", SCRIPT, path, *map(str, X.shape), method], capture_output=True, text=True
        )
    if run.returncode:
        return None
    seconds, *answer = map(float, run.stdout.split())
    np.testing.assert_allclose(answer, right, rtol=1e-7)
    return seconds


def timed(method, n, p):
    X, y = problem(n, p)

    def ours():
        if method == "pcr":
            return lw.pcr(X, y, folds=np.arange(n) % FOLDS).cv["mse"][1:]
        return lw.subsets(X, y, method=method).table()["rss"][1:]

    best = race({"leastwise": ours}, rounds=3)
    if seconds := by_r(X, y, method, ours()):
        best["R"] = seconds
    return f"{n:,} x {p}", ms(best["leastwise"]), against(best, "R")


def main():
    heading("Subsets of every size, ms", "method", "rows x columns", "leastwise", "leaps")
    for method, n, p in SEARCHES:
        row(method, *timed(method, n, p))
    heading(f"Principal components regression with {FOLDS} folds, ms", "rows x columns", "leastwise", "pls")
    for n, p in PCR_SHAPES:
        row(*timed("pcr", n, p))
