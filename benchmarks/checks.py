"""How often each check fires on clean data and on its own fault, and how often it cannot tell."""

import os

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


def plain_verdicts(fault, n, samples):
    pairs = (drawn(fault, n, seed) for seed in range(samples))
    return np.array([lw.ols(X, y).check(X, y).table()["verdict"] for X, y in pairs])


def panel_verdicts(samples, units, periods, **options):
    panels = (panel(units, periods, seed, **options) for seed in range(samples))
    return np.array([lw.ols(PANEL_FORMULA, rows).check(rows).table()["verdict"] for rows in panels])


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
    for n, columns in ((100, 30), (50, 200)):
        row(f"tuned ridge, {n} rows x {columns}", *shares(ridge_verdicts(few, n, columns)))

    heading("Too few rows to tell, on the same clean data", "data", *CHECKS)
    for n, verdicts in clean.items():
        row(f"{n} rows", *shares(verdicts, "unsure"))

    heading(f"Flagged / passed as ok on its own fault, in {few:,} samples", "data", *CHECKS)
    for n in (12, 25, 50, 500):
        faulty = np.column_stack([plain_verdicts(fault, n, few)[:, k] for k, fault in enumerate(CHECKS)])
        row(f"{n} rows", *map(" / ".join, zip(shares(faulty), shares(faulty, "ok"), strict=True)))

    heading(f"Autocorrelation flagged in 100 units x 4, in {few:,} samples", "correlation", "by unit", "by period")
    for correlation in (0.0, 0.3, 0.6):
        orders = [panel_verdicts(few, 100, 4, correlation=correlation, by_period=order) for order in (False, True)]
        row(correlation, *(shares(verdicts)[CHECKS.index("autocorrelation")] for verdicts in orders))
