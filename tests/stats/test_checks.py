"""Each check fires on its fault, and rarely on clean data."""

import numpy as np
import pytest
from scipy.signal import lfilter
from statsmodels.api import OLS, add_constant
from statsmodels.stats import diagnostic, stattools

import leastwise as lw
from tests.support import AB, close, y

FAULTS = {
    "collinearity": "lw.ridge",
    "curvature": "Add",
    "unequal variance": 'cov="HC3"',
    "non-normal residuals": "fit.influence",
    "autocorrelation": "cluster=",
    "influential rows": "fit.influence",
}


def drawn(fault, n, seed):
    random = np.random.default_rng(seed)
    X, noise = random.normal(size=(n, 3)), random.normal(size=n)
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
        X[7, 0], noise[7] = n**0.5, 8
    return X, 1 + X @ [1, 0.5, -1] + noise


def checked(*arguments):
    X, y = drawn(*arguments)
    return lw.ols(X, y).check(X, y)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_check_fires_on_its_fault(fault):
    assert np.mean([checked(fault, 50, seed)[fault].flagged for seed in range(100)]) >= 0.7
    found = checked(fault, 1_000_000, 0)[fault]
    assert found.flagged
    assert FAULTS[fault] in found.remedy


def test_clean_data_is_rarely_flagged():
    assert np.mean([[found.flagged for found in checked(None, 50, seed)] for seed in range(400)], axis=0).max() <= 0.03
    assert [checked(None, 1_000_000, seed).flagged for seed in range(2)] == [[], []]


def test_a_fault_too_small_to_matter_is_not_flagged_at_a_million_rows():
    X, y = drawn(None, 1_000_000, 0)
    y += 0.01 * X[:, 0] ** 2
    found = lw.ols(X, y).check(X, y)["curvature"]
    assert found.p < 1e-10
    assert not found.flagged


def test_the_figures_match_statsmodels(small_batches):
    X, y = drawn("unequal variance", 400, 0)
    checks, peer = lw.ols(X, y).check(X, y), OLS(y, add_constant(X)).fit()
    close(checks["unequal variance"].value, diagnostic.het_breuschpagan(peer.resid, peer.model.exog)[0])
    close(checks["non-normal residuals"].value, stattools.jarque_bera(peer.resid)[0])
    close(checks["autocorrelation"].value, stattools.durbin_watson(peer.resid))
    close(checks["influential rows"].value, peer.get_influence().cooks_distance[0].max())


def test_checks_that_cannot_be_made_say_so():
    for X, target in ((AB[:4], y[:4]), (AB, AB[:, 0])):
        assert [found.flagged for found in lw.ols(X, target).check(X, target)][1:] == [None] * 5
