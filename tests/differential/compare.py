"""Fit one case both ways, and compare."""

import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.disguises import Disguise
from tests.support import close

TOLERANCE = 1e-10
ITERATED_CURVE = 1e-7
ALPHAS = [0.1, 30.0, 1000.0]


def compare(case):
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    disguise = Disguise.of(case)
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        folder = Path(name)
        training_rows = disguise.training_rows(case, frame)
        fit = sources.fitted(case, training_rows, folder, disguise.formula(case), disguise.where, **options(case))
        if case.saved:
            fit.save(folder / "model.json")
            fit = lw.load(folder / "model.json")
        assert fit.n_dropped == plain.isna().any(axis=1).sum()
        coef = (compare_ridge if case.method == "ridge" else compare_least_squares)(case, data, fit)
        with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
            predictions = fit.predict(sources.new_rows(case, disguise.new_rows(frame))) - disguise.offset(frame)
        close(predictions[data.usable], data.X @ coef, TOLERANCE, atol=TOLERANCE)
        assert str(fit)


def options(case):
    forward = {} if case.gap is None else {"cv": "forward", "gap": case.gap}
    return method_options(case) | forward


def method_options(case):
    if case.method == "ridge":
        solver = "iterative" if case.iterative else "auto"
        return {"alpha": ALPHAS if case.folds else ALPHAS[1], "standardize": case.standardize, "solver": solver}
    return {} if case.cov == "CR2" else {"cov": case.cov, "lags": case.lags}


def assert_coefficients(case, data, fit, coef):
    """To ten digits, of the coefficient or of a hundredth of its usual size. Returns the places of the estimates."""
    estimated = np.flatnonzero(~np.isnan(fit.coef))
    assert len(fit.coef) - len(estimated) == (1 if case.aliased else 0)
    assert [fit.terms[k] for k in estimated] == data.names
    change = naive.to_given_units(case, data.names)
    size = np.abs(change) @ np.maximum(np.abs(coef), 0.01)
    close((fit.coef[estimated] - change @ coef) / size, 0 * coef, atol=TOLERANCE)
    return estimated


def compare_least_squares(case, data, fit):
    right = naive.least_squares(case, data)
    estimated = assert_coefficients(case, data, fit, right.coef)
    change = naive.to_given_units(case, data.names)
    close(fit.se[estimated], np.sqrt((change @ right.vcov @ change.T).diagonal()), TOLERANCE)
    close([fit.n, fit.rss, fit.r2], [right.n, right.rss, right.r2], TOLERANCE)
    if not case.aliased:  # or a coefficient might stand for two columns, and have no estimate of its own
        difference = fit.estimate(f"{data.names[-1]} - 2 * {data.names[0]}")
        mix = change[-1] - 2 * change[0]
        close(difference["se"], [np.sqrt(mix @ right.vcov @ mix)], TOLERANCE)
        close(difference["estimate"], [mix @ right.coef], TOLERANCE, atol=TOLERANCE * difference["se"][0])
    if case.cov == "CR2":
        close(fit.table()["df"][estimated], [right.clustered.df(row) for row in change], TOLERANCE)
    slopes = [k for k, name in enumerate(data.names) if name != "(Intercept)"]
    if case.cov == "HAC" and case.lags is None:
        return compare_held_out(case, data, fit, right)
    if not case.clusters or 2 * len(slopes) < case.clusters:
        close(fit.f, right.f(slopes), TOLERANCE)
    if case.factors and (not case.clusters or case.clusters > 2 * case.levels[-1]):
        last = "x1:factor(g1)" if case.crossed else f"factor({case.factors[-1]})"
        f = right.f([k for k, name in enumerate(data.names) if name.startswith(last)])
        close([fit.test(last).f, fit.anova(1)["f"][-2], fit.anova(2)["f"][-2]], [f] * 3, TOLERANCE, atol=1e-12)
        if case.crossed or "(Intercept)" in data.names:  # otherwise type 3 tests the levels' means, not their columns
            close(fit.anova(3)["f"][-2], f, TOLERANCE, atol=1e-12)
    return compare_held_out(case, data, fit, right)


def compare_held_out(case, data, fit, right):
    if case.folds:
        close(fit.mse, naive.held_out_errors(case, data, [0.0])[0], TOLERANCE)
    return right.coef


def compare_ridge(case, data, fit):
    if case.folds:
        errors = naive.held_out_errors(case, data, ALPHAS)
        close(fit.cv["mse"], errors, ITERATED_CURVE if case.iterative else TOLERANCE)
        assert fit.alpha == ALPHAS[errors.argmin()]
    coef = naive.ridge(case, data, fit.alpha)
    assert_coefficients(case, data, fit, coef)
    close(fit.rss, data.w @ (data.y - data.X @ coef) ** 2, TOLERANCE)
    return coef
