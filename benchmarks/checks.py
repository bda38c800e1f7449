"""How often each check fires on clean data and on its own fault, and how often it cannot tell."""

import os
from itertools import product

import numpy as np
from scipy.signal import lfilter

import leastwise as lw
from benchmarks.harness import data, heading, row

SAMPLES = int(os.environ.get("SAMPLES", "2000"))
CHECKS = (
    "collinearity",
    "curvature",
    "unequal variance",
    "non-normal residuals",
    "autocorrelation",
    "influential rows",
)
PANEL_FORMULA = "y ~ x + factor(unit) + factor(period)"


def drawn(fault, n, seed):
    """Three normal columns and normal noise, with at most one fault."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, 3))
    noise = random.normal(size=n)
    if fault == "collinearity":
        X[:, 1] = X[:, 0] + 0.15 * X[:, 1]
    elif fault == "curvature":
        noise += 0.8 * X[:, 0] ** 2
    elif fault == "unequal variance":
        X[:, 0] = random.uniform(0, 1, n)
        noise *= 0.05 + 3 * X[:, 0] ** 2
    elif fault == "non-normal residuals":
        noise = np.exp(noise)
    elif fault == "autocorrelation":
        noise = lfilter([1], [1, -0.75], noise)
    elif fault == "influential rows":
        X[7, 0] = n**0.5
        noise[7] = 8
    return X, 1 + X @ [1, 0.5, -1] + noise


def panel(units, periods, seed, correlation=0.0, by_period=False, kept=1.0):
    """Columns of a panel whose errors have this lag-one correlation within each unit. A share `kept` of rows stays."""
    random = np.random.default_rng(seed)
    settling = 50
    noise = lfilter([1], [1, -correlation], random.normal(size=(units, settling + periods)))[:, settling:]
    unit, period = np.indices((units, periods))
    effect = random.normal(size=(units, 1))
    x = effect + random.normal(size=(units, periods))
    columns = {"unit": unit, "period": period, "x": x, "y": x + effect + 0.2 * period + noise}
    keep = random.uniform(size=units * periods) < kept
    return {name: values.ravel("F" if by_period else "C")[keep] for name, values in columns.items()}


# Each design below gives a formula and its data. They are clean unless they are given a fault.


def sorted_groups(seed, correlation=0.0, groups=40, size=100):
    """x varies between the groups only, and the errors have this intraclass correlation."""
    random = np.random.default_rng(seed)
    g = np.arange(groups * size) // size
    x, shared = random.normal(size=(2, groups))[:, g]
    noise = correlation**0.5 * shared + (1 - correlation) ** 0.5 * random.normal(size=len(g))
    return "y ~ x", {"g": g, "x": x, "y": x + noise}


def small_arm(seed, spread=1.0):
    arm = (np.arange(20_000) % 200 == 0) * 1.0
    return "y ~ arm", {"arm": arm, "y": np.random.default_rng(seed).normal(size=len(arm)) * np.where(arm, spread, 1)}


def lagged_response(seed, correlation=0.0, n=200):
    x, noise = np.random.default_rng(seed).normal(size=(2, 50 + n))
    y = lfilter([1], [1, -0.4], x + lfilter([1], [1, -correlation], noise))
    return "y ~ x + y1", {"y": y[50:], "y1": y[49:-1], "y2": y[48:-2], "x": x[50:], "x1": x[49:-1]}


def replicates(seed, gap=0.0):
    """Six values of x, five times each. The mean at one of them is this far off the line."""
    x = np.tile(np.arange(6.0), 5)
    return "y ~ x", {"x": x, "y": 2 * x + gap * (x == 2) + np.random.default_rng(seed).normal(size=len(x))}


def far_rows(seed, error=0.0, formula="y ~ x", is_lognormal=True):
    """The row with the largest x is off by this `error`."""
    x, noise = np.random.default_rng(seed).normal(size=(2, 50))
    x = np.exp(x) if is_lognormal else x
    return formula, {"x": x, "y": x + noise + error * (x == x.max())}


def cubic(seed, error=0.0):
    return far_rows(seed, error, "y ~ poly(x, 3)", is_lognormal=False)


def rare_levels(seed, error=0.0):
    """Likewise the first row of the smallest level that has three or more."""
    random = np.random.default_rng(seed)
    g = random.choice(5, 100, p=[0.5, 0.3, 0.16, 0.02, 0.02])
    x, noise = random.normal(size=(2, 100))
    counts = np.bincount(g)
    noise[np.argmax(g == np.where(counts < 3, 100, counts).argmin())] += error
    return "y ~ x + factor(g)", {"g": g, "x": x, "y": x + noise}


DESIGNS = {
    "40 sorted groups of 100": (sorted_groups, "autocorrelation", 0.06, "intraclass correlation 0.06"),
    "200 rows with lagged y": (lagged_response, "autocorrelation", 0.4, "AR(1) errors of 0.4"),
    "an arm of 100 among 20,000": (small_arm, "unequal variance", 1.6, "1.6 times the spread"),
    "6 values of x, 5 times each": (replicates, "curvature", 4.0, "one mean off by 4 sd"),
    "50 rows, lognormal x": (far_rows, "influential rows", 8.0, "the furthest row off by 8 sd"),
    "50 rows, a cubic": (cubic, "influential rows", 8.0, "the furthest row off by 8 sd"),
    "100 rows, rare levels": (rare_levels, "influential rows", 8.0, "a row of a small level off by 8 sd"),
}


def design_verdicts(samples, design, *fault):
    drawings = (design(seed, *fault) for seed in range(samples))
    return np.array([lw.ols(formula, rows).check(rows).table()["verdict"] for formula, rows in drawings])


def plain_verdicts(fault, n, samples):
    pairs = (drawn(fault, n, seed) for seed in range(samples))
    return np.array([lw.ols(X, y).check(X, y).table()["verdict"] for X, y in pairs])


def panel_verdicts(samples, units, periods, **options):
    return design_verdicts(samples, lambda seed: (PANEL_FORMULA, panel(units, periods, seed, **options)))


def ridge_verdicts(samples, n, columns):
    verdicts = []
    for seed in range(samples):
        X, y = data(n, columns, seed)
        verdicts.append(lw.ridge(X, y).check(X, y).table()["verdict"])
    return np.array(verdicts)


def shares(verdicts, verdict="look"):
    return ["not made" if (column == "skipped").all() else f"{np.mean(column == verdict):.1%}" for column in verdicts.T]


def main():
    few = SAMPLES // 4
    clean = {n: plain_verdicts(None, n, SAMPLES) for n in (12, 25, 50, 500)}
    heading(f"Flagged on clean data, in {SAMPLES:,} samples ({few:,} for ridge)", "data", *CHECKS)
    for n, verdicts in clean.items():
        row(f"{n} rows", *shares(verdicts))
    for units, periods in ((100, 2), (100, 4), (10, 20)):
        row(f"{units} units x {periods}", *shares(panel_verdicts(SAMPLES, units, periods)))
    row("100 units x 8, 30% of rows lost", *shares(panel_verdicts(SAMPLES, 100, 8, kept=0.7)))
    for name, (design, *_) in DESIGNS.items():
        row(name, *shares(design_verdicts(SAMPLES, design)))
    for n, columns in ((100, 30), (50, 200)):
        row(f"tuned ridge, {n} rows x {columns}", *shares(ridge_verdicts(few, n, columns)))

    heading("Too few rows to tell, on the same clean data", "data", *CHECKS)
    for n, verdicts in clean.items():
        row(f"{n} rows", *shares(verdicts, "unsure"))

    heading(f"Flagged / passed as ok on its own fault, in {few:,} samples", "data", *CHECKS)
    for n in (12, 25, 50, 500):
        faulty = np.column_stack([plain_verdicts(fault, n, few)[:, k] for k, fault in enumerate(CHECKS)])
        row(f"{n} rows", *map(" / ".join, zip(shares(faulty), shares(faulty, "ok"), strict=True)))

    heading(f"Harder faults, in {few:,} samples", "data", "fault", "check", "flagged", "minor", "ok")
    for name, (design, check, size, fault) in DESIGNS.items():
        verdicts = design_verdicts(few, design, size)
        row(name, fault, check, *(shares(verdicts, each)[CHECKS.index(check)] for each in ("look", "minor", "ok")))
    for correlation, order in product((0.3, 0.6), ("unit", "period")):
        verdicts = panel_verdicts(few, 100, 4, correlation=correlation, by_period=order == "period")
        rates = (shares(verdicts, each)[CHECKS.index("autocorrelation")] for each in ("look", "minor", "ok"))
        row(f"100 units x 4, sorted by {order}", f"AR(1) errors of {correlation}", "autocorrelation", *rates)
