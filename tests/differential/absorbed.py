"""A case's factors absorbed, against the naive fit on their dummies."""

import warnings
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import leastwise as lw
from leastwise.access import parts_of
from tests.batches import batches_of
from tests.differential import cases, naive, sources
from tests.differential.compare import TOLERANCE, options
from tests.support import close


@dataclass(frozen=True)
class AbsorbedCase(cases.Case):
    @property
    def formula(self):
        terms = [*self.numbers, *(["total"] if self.aliased else [])]
        return f"y ~ {' + '.join(terms)} | {' + '.join(self.factors)}"


def can_absorb(case):
    return case.method == "ols" and bool(case.levels)


def compare_absorbed(case):
    """Its own factors are never nested in its clusters, and no row is alone in a level."""
    needs_leverage = case.cov in ("HC2", "HC3")
    folds = 0 if case.source == "summaries" else case.folds
    levels = case.levels[: 1 if needs_leverage else None]
    case = replace(case, crossed=False, intercept=True, folds=folds, levels=levels)
    if case.cov == "HAC":  # the default filters the scores of the slopes alone, so the dummies would give another
        case = replace(case, lags=2 if case.lags is None else case.lags, timed=True)
    if case.clusters:  # CR2 is approximate where the factors cut across unbalanced clusters
        case = replace(case, cov="HC1")
    plain = cases.plain_data(case)
    frame = cases.given_data(case, plain)
    data = naive.dense(case, plain)
    right = naive.least_squares(case, data)
    with TemporaryDirectory() as name, batches_of(case.batch_cells), warnings.catch_warnings(action="error"):
        folder = Path(name)
        fit = sources.fitted(AbsorbedCase(**asdict(case)), frame, folder, **options(case))
        if case.saved:
            fit.save(folder / "model.json")
            fit = lw.load(folder / "model.json")
        with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
            predictions = fit.predict(frame)
    slopes = slice(1, 1 + case.numeric)
    close(fit.coef[: case.numeric] * case.units, right.coef[slopes], TOLERANCE, atol=TOLERANCE / 100)
    close(fit.se[: case.numeric] * case.units, np.sqrt(right.vcov.diagonal()[slopes]), TOLERANCE)
    close([fit.n, fit.rss, fit.r2], [right.n, right.rss, right.r2], TOLERANCE)
    close(predictions[data.usable], data.X @ right.coef, TOLERANCE, atol=TOLERANCE)
    if case.folds and not parts_of(fit).held_out.unpredicted:
        close(fit.mse, naive.held_out_errors(case, data, [0.0])[0], TOLERANCE)
    assert fit.aliased == (["total"] if case.aliased else [])
