"""Each case's contributions and inverse predictions, against those of a naive fit."""

import warnings
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from leastwise.access import parts_of
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE
from tests.support import close

ALPHA = 30.0


def compare_explained(case):
    case = replace(case, cov="classical", clusters=0, folds=0, second_way=False, lags=None, gap=None, timed=False)
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    options = {"alpha": ALPHA, "standardize": case.standardize} if case.method == "ridge" else {}
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        folder = Path(name)
        fit = sources.fitted(case, frame, folder, **options)
        if case.saved:
            fit.save(folder / "model.json")
            fit = lw.load(folder / "model.json")
        with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
            table = fit.contributions(sources.new_rows(case, frame))
    coef = naive.ridge(case, data, ALPHA) if case.method == "ridge" else naive.least_squares(case, data).coef
    close(np.asarray(table).sum(axis=1)[data.usable], data.X @ coef, TOLERANCE, atol=TOLERANCE)
    means = np.average(data.X, axis=0, weights=data.w)
    # A saved mean is one float64, which for a column far from zero has fewer digits than the deviations from it.
    allowed = TOLERANCE + np.nansum(np.abs(fit.coef) * np.spacing(np.abs(saved_means(fit))))
    close(table["base"][data.usable], np.full(len(data.y), means @ coef), TOLERANCE, atol=allowed)
    for term in table.columns[1:]:
        is_own = [name.startswith(term) and ":" not in name if "(" in term else name == term for name in data.names]
        if ":" not in term and not (case.crossed and term == "factor(g1)"):  # which depends on the zero of x1
            right = (data.X - means)[:, is_own] @ coef[is_own]
            close(table[term][data.usable], right, TOLERANCE, atol=allowed)
    if case.method == "ols" and not case.aliased:
        compare_inverse(case, data, frame[data.usable].iloc[0], fit, coef)


def saved_means(fit):
    parts = parts_of(fit)
    return parts.by_term(parts.estimate.moments.mean[:-1])


def compare_inverse(case, data, row, fit, coef):
    """A row's fitted value must lead back to its x1, and the prediction interval at each end must end at that value."""
    reading = data.X[0] @ coef
    at = {name: row[name] for name in [*case.numbers[1:], *case.factors]}
    table = fit.inverse(reading, 2, at=at, weights=1.5)
    ends = [end for end in (*table["lower"], *table["upper"]) if np.isfinite(end)]
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        new = {name: [value] * (1 + len(ends)) for name, value in at.items()} | {"x1": [*table["estimate"], *ends]}
        bounds = fit.interval(new, weights=3.0)
    # x1 may lie far from zero, where its own rounding moves the prediction.
    rounding = 4 * np.spacing(np.abs(new["x1"]).max()) / abs(case.units[0]) * np.abs(coef).sum()
    misses = np.minimum(np.abs(bounds["lower"] - reading), np.abs(bounds["upper"] - reading))[1:]
    close([bounds["fit"][0], *(reading + misses)], [reading] * len(bounds), TOLERANCE, atol=TOLERANCE + rounding)
