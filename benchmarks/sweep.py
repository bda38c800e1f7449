"""Jobs drawn at random, each beside its peer: any shape, method, interface and quirk of the data.

SWEEP_SEED and SWEEP_DRAWS choose the draws. A cliff shows as a quirk that costs far more than the same job without it.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn import linear_model

import leastwise as lw
from benchmarks import peers
from benchmarks.harness import data, heading, ms, row

METHODS = {
    "ols": (lw.ols, {}),
    "HC3": (lw.ols, {"cov": "HC3"}),
    "clusters": (lw.ols, {"cov": "HC1"}),
    "ridge": (lw.ridge, {"alpha": 1.0, "standardize": False}),
    "tuned ridge": (lw.ridge, {"standardize": False}),
    "lasso": (lw.lasso, {"alpha": 0.1, "standardize": False}),
    "tuned lasso": (lw.lasso, {"standardize": False}),
}
INTERFACES = ("arrays", "estimator", "formula", "csv", "parquet", "command")
QUIRKS = ("none", "weights", "float32", "close fit", "twin columns", "unlike units", "gaps", "a factor")
MOST_CELLS = 10**7
MOST_WORK = 4 * 10**9  # rows x columns x the lesser of them, so that a peer takes seconds at most
SHOWN = 12


@dataclass(frozen=True)
class Job:
    rows: int
    columns: int
    method: str
    interface: str
    quirk: str
    seed: int

    def __str__(self):
        quirk = "" if self.quirk == "none" else f", {self.quirk}"
        return f"{self.method}, {self.rows:,} x {self.columns:,}, {self.interface}{quirk}"

    @property
    def is_possible(self):
        cells = self.rows * self.columns
        work = cells * min(self.rows, self.columns) * (20 if self.method == "tuned lasso" else 1)
        if cells > MOST_CELLS / (4 if self.interface in ("csv", "command") else 1) or work > MOST_WORK:
            return False
        if self.interface in ("arrays", "estimator") and self.quirk in ("gaps", "a factor"):
            return False
        if self.interface == "estimator":
            return self.method not in ("HC3", "clusters")
        return METHODS[self.method][0] is not lw.ols or self.rows > 2 * self.columns + 20


def draw(random):
    while True:
        rows, columns = (int(np.exp(random.uniform(*np.log(ends)))) for ends in ((50, 4e6), (1, 1e4)))
        choices = (str(random.choice(list(among))) for among in (METHODS, INTERFACES, QUIRKS))
        job = Job(rows, columns, *choices, seed=int(random.integers(10**6)))
        if job.is_possible:
            return job


def frame_of(job):
    random = np.random.default_rng(job.seed)
    X, _ = data(job.rows, job.columns, job.seed)
    noise = random.standard_normal(job.rows) * (1e-6 if job.quirk == "close fit" else 1)
    y = X[:, :20] @ random.standard_normal(min(job.columns, 20)) + noise
    if job.quirk == "twin columns":
        X[:, -1] = X[:, 0]
    if job.quirk == "unlike units":
        X *= 10.0 ** random.integers(-2, 3, job.columns)
    if job.quirk == "gaps":
        X[::23, 0] = np.nan
    frame = pd.DataFrame(X.astype(np.float32) if job.quirk == "float32" else X).add_prefix("x").assign(y=y)
    if job.quirk == "a factor":
        frame["f"] = random.choice(list("abcdefghijkl"), job.rows)
    if job.quirk == "weights":
        frame["w"] = random.uniform(0.5, 2, job.rows)
    return frame.assign(g=random.integers(0, max(job.rows // 20, 10), job.rows)) if job.method == "clusters" else frame


def contenders(job, frame, folder):
    """Our call, which gives the coefficients and alpha, and the peer's."""
    call, options = METHODS[job.method]
    X, y, w, g = peers.as_arrays(frame)
    X = np.ascontiguousarray(X)

    def answer(fit):
        assert call is not lw.ols or fit.se.shape
        return fit.coef, getattr(fit, "alpha", None)

    if job.interface == "estimator":

        def by_estimator():
            fit = peers.estimator(lw.sklearn, job.method).fit(X, y, w)
            return np.append(fit.intercept_, fit.coef_), getattr(fit, "alpha_", None)

        return by_estimator, lambda: peers.on_arrays(job.method, X, y, w, g, with_errors=False)
    roles = {keyword: name for keyword, name in (("weights", "w"), ("cluster", "g")) if name in frame}
    if job.interface == "arrays":
        options = options | {keyword: frame[name].to_numpy() for keyword, name in roles.items()}
        return lambda: answer(call(X, y, **options)), lambda: peers.on_arrays(job.method, X, y, w, g)
    options = options | roles
    if job.interface == "formula":
        return lambda: answer(call("y ~ .", frame, **options)), lambda: peers.on_arrays(
            job.method, *peers.as_arrays(frame)
        )
    path = str(Path(folder) / ("rows.parquet" if job.interface == "parquet" else "rows.csv"))
    frame.to_parquet(path) if job.interface == "parquet" else frame.to_csv(path, index=False)
    if job.interface != "command":
        return lambda: answer(call("y ~ .", path, **options)), lambda: peers.on_file(job.method, path)
    flags = [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in options.items()]

    def by_command():
        fit = json.loads(python("-m", "leastwise", call.__name__, "y ~ .", path, "--json", *flags))
        return np.array(fit["coef"], dtype=float), fit.get("alpha")

    return by_command, lambda: python(peers.__file__, job.method, path)


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, check=True).stdout


def check(job, frame, coef, alpha):
    """Our objective must be no higher than that of scikit-learn's fit at the same alpha."""
    X, y, w, _ = peers.as_arrays(frame)
    X = X.astype(np.float64)
    w = np.ones(len(y)) if w is None else w
    peer = peers.estimator(linear_model, "ols" if job.method in ("HC3", "clusters") else job.method, alpha).fit(X, y, w)

    def objective(intercept, slopes):
        squares = w @ np.square(y - intercept - X @ slopes)
        if "lasso" in job.method:
            return squares / w.sum() / 2 + peer.alpha * np.abs(slopes).sum()
        return squares + getattr(peer, "alpha", 0.0) * slopes @ slopes

    coef = np.nan_to_num(coef)
    ours, theirs = objective(coef[0], coef[1:]), objective(peer.intercept_, peer.coef_)
    assert ours <= theirs * (1 + 1e-6) + 1e-16 * (y @ y), f"{job}: {ours} against {theirs}"


def best_seconds(*runs):
    """The least time of each, interleaved: of two rounds, or of up to twenty if they are quick."""
    best = [np.inf] * len(runs)
    began = time.perf_counter()
    for turn in range(20):
        for k, run in enumerate(runs):
            if not (turn and k and best[k] > 1):  # ours runs again, since it may have had to compile
                start = time.perf_counter()
                run()
                best[k] = min(best[k], time.perf_counter() - start)
        if turn and time.perf_counter() - began > 0.3:
            break
    return best


def measured(job):
    """Our seconds, the peer's, and ours without the quirk."""
    frame = frame_of(job)
    with TemporaryDirectory() as folder:
        ours, peer = contenders(job, frame, folder)
        answers = []
        seconds, of_peer = best_seconds(lambda: answers.append(ours()), peer)
        check(job, frame, *answers[0])
        if job.quirk == "none" or job.interface == "command":
            return seconds, of_peer, seconds
        plain = replace(job, quirk="none")
        return seconds, of_peer, best_seconds(contenders(plain, frame_of(plain), folder)[0])[0]


def main():
    warnings.simplefilter("ignore")
    random = np.random.default_rng(int(os.environ.get("SWEEP_SEED", "0")))
    jobs = [draw(random) for _ in range(int(os.environ.get("SWEEP_DRAWS", "150")))]
    times = np.array([measured(job) for job in jobs])
    ratios = times[:, 1] / times[:, 0]
    heading(f"{len(jobs)} random jobs: the peer's time over ours", "jobs", "count", "median", "worst", "slower than it")
    groups = {"all": ratios > 0, "where either takes over 0.1 s": times[:, :2].max(axis=1) > 0.1}
    groups |= {
        name: np.array([name in (job.method, job.interface) for job in jobs]) for name in (*METHODS, *INTERFACES)
    }
    for name, chosen in groups.items():
        if len(own := ratios[chosen]):
            row(name, len(own), f"{np.median(own):.2g}", f"{own.min():.2g}", np.count_nonzero(own < 1))
    for title, order in (("The worst", ratios), ("The dearest quirks", times[:, 2] / times[:, 0])):
        heading(f"{title}, ms", "job", "leastwise", "peer", "leastwise without the quirk")
        for k in np.argsort(order)[:SHOWN]:
            row(jobs[k], *map(ms, times[k]))
