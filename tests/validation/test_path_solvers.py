"""Cross-validation serves a method that it has never heard of."""

from dataclasses import dataclass

import numpy as np
import pytest

import leastwise as lw
from leastwise.core.dd import DD
from leastwise.estimation.estimate import Estimate, user_units
from leastwise.passes.binding import Extras, for_fitting
from leastwise.passes.folds import LabelledFolds, RandomFolds
from leastwise.penalised.tuning import tune
from leastwise.validation.from_grams import PathSolver, SolvedPath
from leastwise.validation.schemes import GCV, KFold, LeaveOneOut
from leastwise.validation.search import AlphaRule, Search
from tests.support import close

GRID = np.geomspace(0.01, 3, 12)
ROWS = 400


def thresholded(slopes, sd, alpha):
    """The toy method: least squares, with each standardised slope then moved towards zero by alpha."""
    return np.sign(slopes) * np.maximum(np.abs(slopes) - alpha / sd, 0)


class ThresholdPath(SolvedPath):
    error = 0.0

    def __init__(self, gram):
        self.gram = gram
        products = gram.products.symmetrised().hi
        self.mean = products[0, 1:] / products[0, 0]
        covariance = products[1:, 1:] / products[0, 0] - np.outer(self.mean, self.mean)
        self.ols = np.linalg.solve(covariance[:-1, :-1], covariance[:-1, -1])
        self.sd = np.sqrt(covariance.diagonal()[:-1])

    @property
    def coordinates(self):
        return self.gram.coordinates

    @property
    def rank(self):
        return len(self.ols) + 1

    def default_grid(self, n):
        return GRID

    def slopes(self, alphas):
        slopes = thresholded(self.ols, self.sd, alphas[:, None])
        return np.column_stack([self.mean[-1] - slopes @ self.mean[:-1], slopes])


class ThresholdSolver(PathSolver):
    def path(self, gram, epsilons):
        return ThresholdPath(gram)

    def fit_at(self, grams, alpha, over):
        gram = grams.total
        moments = gram.moments()
        slopes = ThresholdPath(gram).slopes(np.array([alpha]))[0]
        estimate = Estimate(
            coordinates=gram.coordinates,
            slopes=DD.of(slopes),
            coef=user_units(slopes, gram.coordinates),
            rss=gram.squared_norms(DD.of([[*-slopes, 1.0]]))[0][0],
            tss=moments.sd[-1] ** 2 * moments.weight,
            n=grams.n,
            rank=np.count_nonzero(slopes),
            moments=moments,
            epsilons=grams.epsilons,
            ldl=None,
        )
        return estimate, 0.0


@dataclass
class Sample:
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray

    def refitted(self, rows, alpha):
        X, y, weights = self.X[rows], self.y[rows], self.weights[rows]
        roots = np.sqrt(weights)
        ols = np.linalg.lstsq(np.column_stack([roots, X * roots[:, None]]), y * roots)[0][1:]
        mean = np.average(X, axis=0, weights=weights)
        slopes = thresholded(ols, np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weights)), alpha)
        return np.append(np.average(y, weights=weights) - mean @ slopes, slopes)

    def losses(self, folds, alpha):
        """By fold."""
        losses = []
        for fold in np.unique(folds):
            out = folds == fold
            coef = self.refitted(~out, alpha)
            losses.append(np.average((self.y - coef[0] - self.X @ coef[1:])[out] ** 2, weights=self.weights[out]))
        return np.array(losses)

    def tuned(self, search, labels=None):
        extras = Extras(weights=self.weights, weight_kind="precision", folds=labels)
        return tune(for_fitting(self.X, self.y, extras, intercept=True), search, lambda grams: ThresholdSolver())


@pytest.fixture
def sample():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(ROWS, 8)) * np.geomspace(0.1, 100, 8) + 50
    return Sample(X, 20 * X[:, 0] + 3 * rng.normal(size=ROWS), rng.uniform(0.5, 2, ROWS))


@pytest.mark.parametrize("rule", AlphaRule)
@pytest.mark.parametrize("plan", [RandomFolds(7, seed=3), LabelledFolds()])
def test_a_new_solver_is_tuned_as_by_refitting(sample, plan, rule):
    is_labelled = isinstance(plan, LabelledFolds)
    folds = np.sqrt(np.arange(ROWS) / 16).astype(int) if is_labelled else plan.folds_at(0, ROWS)
    tuned = sample.tuned(Search(scheme=KFold(plan), rule=rule), folds if is_labelled else None)

    weights = np.bincount(folds, sample.weights)
    losses = np.array([sample.losses(folds, alpha) for alpha in GRID])
    ols = sample.losses(folds, 0.0)

    def standard_errors(values):
        return np.sqrt(np.cov(values, aweights=weights, ddof=0).diagonal() / (len(weights) - 1))

    mse = np.average(losses, axis=1, weights=weights)
    se = standard_errors(losses)
    curve = tuned.selection.curve
    close(curve.mse, mse, 1e-10)
    close(curve.se, se, 1e-8)
    close(curve.gap_se, standard_errors(losses - ols), 1e-6)
    close(curve.ols_mse, np.average(ols, weights=weights), 1e-10)
    assert curve.wins.tolist() == (losses < ols).sum(axis=1).tolist()

    best = mse.argmin()
    alpha = GRID[best] if rule is AlphaRule.MIN else GRID[mse <= mse[best] + se[best]].max()
    assert GRID[0] < tuned.selection.alpha == alpha < GRID[-1]
    np.testing.assert_allclose(tuned.estimate.coef, sample.refitted(slice(None), alpha), rtol=1e-9)
    assert tuned.selection.dependence == 0


def test_a_new_solver_is_told_of_dependent_rows(sample):
    sample.y += 30 * np.sin(np.arange(ROWS) / 20)
    assert sample.tuned(Search(scheme=KFold(RandomFolds(5, seed=0)))).selection.dependence > 0.8


@pytest.mark.parametrize("scheme", [LeaveOneOut(), GCV()])
def test_a_solver_without_closed_forms_asks_for_folds(sample, scheme):
    with pytest.raises(lw.LeastwiseError, match="Give a number of folds"):
        sample.tuned(Search(scheme=scheme))
