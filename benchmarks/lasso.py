"""The lasso with 10 folds and 100 alphas, against LassoCV, cv.glmnet and adelie on the same grid."""

import ast
import importlib.util
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.io
import scipy.sparse
from sklearn.feature_extraction.text import TfidfVectorizer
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
GLMNET_ON_TEXT = """
arguments <- commandArgs(TRUE); suppressMessages(library(glmnet)); set.seed(0)
both <- as(readMM(arguments[1]), "CsparseMatrix"); X <- both[, -ncol(both)]; y <- both[, ncol(both)]
seconds <- system.time(fit <- cv.glmnet(X, y, standardize = as.logical(arguments[2])))[["elapsed"]]
cat(seconds, min(fit$cvm))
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


def documented_functions(count=15_000):
    """Real text: the TF-IDF of the docstrings in some installed packages, and the log length of each one's function."""
    texts, lengths = [], []
    for package in ("dask", "matplotlib", "numpy", "pandas", "polars", "pyspark", "scipy", "sklearn", "statsmodels"):
        for path in sorted(Path(importlib.util.find_spec(package).origin).parent.rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_bytes())) if "tests" not in path.parts else ():
                if isinstance(node, ast.FunctionDef) and len(text := ast.get_docstring(node) or "") > 150:
                    texts.append(text)
                    lengths.append(node.end_lineno - node.body[0].end_lineno + 1)
    return TfidfVectorizer().fit_transform(texts[:count]), np.log(lengths[:count])


def on_text():
    """Each takes its own default grid, so the check is that our held-out error is at most a little above glmnet's."""
    X, y = documented_functions()
    lw.lasso(X[:2_000], y[:2_000], cv=2)  # to compile
    heading(
        f"The lasso on TF-IDF, {X.shape[0]:,} x {X.shape[1]:,}, ms",
        "standardised",
        "leastwise",
        "its MSE",
        "cv.glmnet",
        "its MSE",
    )
    for standardize in (True, False):
        start = time.perf_counter()
        fit = lw.lasso(X, y, standardize=standardize)
        best = {"leastwise": time.perf_counter() - start}
        mse = np.nan
        with TemporaryDirectory() as folder:
            scipy.io.mmwrite(f"{folder}/x.mtx", scipy.sparse.hstack([X, y[:, None]]))
            if shutil.which("Rscript"):
                script = ["Rscript", "-e", GLMNET_ON_TEXT, f"{folder}/x.mtx", str(standardize)]
                best["peer"], mse = map(float, subprocess.run(script, capture_output=True, check=True).stdout.split())
                assert fit.mse < 1.05 * mse
        row(
            "yes" if standardize else "no", ms(best["leastwise"]), f"{fit.mse:.3f}", against(best, "peer"), f"{mse:.3f}"
        )


def main(shapes=SHAPES):
    columns = ("rows x columns", "leastwise", "on a second draw", *PEERS, "leastwise, l1_ratio 0.5")
    heading("The lasso, 10 folds x 100 alphas, ms", *columns)
    for n, p in shapes:
        first = problem(n, p, seed=0)
        best = ours(*first) | peers(*first)
        second = ours(*problem(n, p, seed=1))
        cells = [against(best, name) if name in best or n > p else "not run" for name in PEERS]
        row(f"{n:,} x {p:,}", ms(best["leastwise"]), ms(second["leastwise"]), *cells, ms(elastic_net(*first)))
    on_text()
