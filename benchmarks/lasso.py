"""The lasso with 10 folds and 100 alphas, against LassoCV, cv.glmnet and adelie on the same grid."""

import importlib.util
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LassoCV

import leastwise as lw
from benchmarks.harness import against, data, heading, ms, race, row

SHAPES = [(100_000, 50), (20_000, 500), (500, 20_000)]
PEERS = ("LassoCV", "cv.glmnet", "adelie")
TRUE_TERMS = 20
FOLDS = 10
THREADS = 2
GLMNET = """
arguments <- commandArgs(TRUE); n <- as.integer(arguments[2]); p <- as.integer(arguments[3])
suppressMessages(library(glmnet))
values <- readBin(arguments[1], "double", n * (p + 1) + 100)
X <- matrix(values[1:(n * p)], n); y <- values[n * p + 1:n]; lambda <- tail(values, 100)
set.seed(0)
seconds <- system.time(fit <- cv.glmnet(X, y, lambda = lambda, nfolds = 10))[["elapsed"]]
cat(seconds, fit$lambda.min, format(coef(fit, s = "lambda.min")[-1], digits = 15))
"""


def problem(n, p, seed):
    """Standardised columns, since LassoCV does not standardise; and the peers' own range of alphas."""
    X, _ = data(n, p, seed)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    random = np.random.default_rng(seed + 100)
    y = X[:, :TRUE_TERMS] @ random.standard_normal(TRUE_TERMS) + random.standard_normal(n)
    heaviest = np.abs(y @ X).max() / n
    return X, y, np.geomspace(heaviest, heaviest * (1e-3 if n > p else 1e-2), 100)


def objective(X, y, slopes, alpha):
    return np.var(y - X @ slopes) / 2 + alpha * np.abs(slopes).sum()


def check(X, y, slopes, alpha):
    """At the alpha that a peer chose, its objective must be near ours, and cannot be below it."""
    ours = objective(X, y, lw.lasso(X, y, alpha=alpha).coef[1:], alpha)
    assert ours * (1 - 1e-12) <= objective(X, y, slopes, alpha) <= ours * 1.01


def by_scikit_learn(X, y, alphas):
    start = time.perf_counter()
    fit = LassoCV(alphas=alphas, cv=FOLDS, n_jobs=THREADS).fit(X, y)
    seconds = time.perf_counter() - start
    check(X, y, fit.coef_, fit.alpha_)
    return seconds


def by_glmnet(X, y, alphas):
    with TemporaryDirectory() as folder:
        path = Path(folder) / "values"
        np.concatenate([X.ravel("F"), y, alphas]).tofile(path)
        run = subprocess.run(["Rscript", "-e", GLMNET, path, *map(str, X.shape)], capture_output=True, text=True)
    if run.returncode:
        return None
    seconds, alpha, *slopes = map(float, run.stdout.split())
    check(X, y, np.array(slopes), alpha)
    return seconds


def by_adelie(X, y, alphas):
    """It makes its own grid over the same range."""
    import adelie

    columns = np.asfortranarray(X)
    options = {"min_ratio": alphas[-1] / alphas[0], "n_threads": THREADS, "progress_bar": False}
    start = time.perf_counter()
    search = adelie.cv_grpnet(columns, adelie.glm.gaussian(y), n_folds=FOLDS, seed=0, **options)
    fit = search.fit(columns, adelie.glm.gaussian(y), n_threads=THREADS, progress_bar=False)
    seconds = time.perf_counter() - start
    check(X, y, fit.betas[-1].toarray()[0], fit.lmdas[-1])
    return seconds


def peers(X, y, alphas):
    """Each runs once, since it takes seconds. LassoCV would take minutes on the wide data."""
    runs = {}
    if len(X) > X.shape[1]:
        runs["LassoCV"] = by_scikit_learn
    if shutil.which("Rscript"):
        runs["cv.glmnet"] = by_glmnet
    if importlib.util.find_spec("adelie"):
        runs["adelie"] = by_adelie
    return {name: seconds for name, run in runs.items() if (seconds := run(X, y, alphas))}


def ours(X, y, alphas):
    return race({"leastwise": lambda: lw.lasso(X, y, alpha=alphas).coef}, rounds=2, repeat=3 if X.size < 10**7 else 1)


def elastic_net(X, y, alphas):
    """Twice the alphas give the same L1 penalty."""
    return race({"net": lambda: lw.lasso(X, y, alpha=2 * alphas, l1_ratio=0.5).coef}, rounds=1, repeat=1)["net"]


def main(shapes=SHAPES):
    columns = ("rows x columns", "leastwise", "on a second draw", *PEERS, "leastwise, l1_ratio 0.5")
    heading("The lasso, 10 folds x 100 alphas, ms", *columns)
    for n, p in shapes:
        first = problem(n, p, seed=0)
        best = ours(*first) | peers(*first)
        second = ours(*problem(n, p, seed=1))
        cells = [against(best, name) if name in best or n > p else "not run" for name in PEERS]
        row(f"{n:,} x {p:,}", ms(best["leastwise"]), ms(second["leastwise"]), *cells, ms(elastic_net(*first)))
