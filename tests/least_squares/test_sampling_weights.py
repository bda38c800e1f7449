"""Sampling weights say how many people a row stands for, and nothing of its precision."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import leastwise as lw
from tests.support import close, mixed_frame

FRAME = mixed_frame(300)
SAMPLED = {"weights": "w", "weight_kind": "sampling"}


def test_the_errors_are_robust_whatever_the_weights_add_to():
    right = smf.wls("y ~ x + z", FRAME, weights=FRAME.w).fit(cov_type="HC3")
    for scale in (1.0, 1e4):
        fit = lw.ols("y ~ x + z", FRAME.assign(w=FRAME.w * scale), **SAMPLED)
        close([fit.coef, fit.se], [right.params, right.bse])
        assert (fit.n, fit.cov) == (300, "HC3")


@pytest.mark.parametrize("call", [lw.ols, lw.ridge])
def test_a_new_rows_interval_does_not_depend_on_its_weight(call, tmp_path):
    fit = call("y ~ x + z", FRAME, **SAMPLED, **({"alpha": 0.0} if call is lw.ridge else {}))
    fit.save(tmp_path / "fit.json")
    bounds = np.asarray(fit.interval(FRAME))
    close(lw.load(tmp_path / "fit.json").interval(FRAME.drop(columns="w")), bounds)
    assert 0.92 < np.mean((bounds[:, 1] < FRAME.y) & (FRAME.y < bounds[:, 2])) < 0.98


@pytest.mark.slow
def test_the_test_holds_its_level_in_a_stratified_sample():
    random = np.random.default_rng(0)
    weights = np.repeat([1.0, 10.0], [150, 50])
    samples = [pd.DataFrame(random.normal(size=(200, 2)), columns=["x", "y"]).assign(w=weights) for _ in range(400)]
    frame = pd.concat(samples, keys=range(400), names=["draw"]).reset_index(level=0)
    assert np.mean(lw.ols("y ~ x", frame, weights="w", by="draw").p[:, 1] < 0.05) > 0.15
    assert np.mean(lw.ols("y ~ x", frame, **SAMPLED, by="draw").p[:, 1] < 0.05) < 0.07


@pytest.mark.parametrize("options", [{"cov": "classical"}, {"sigma2": 1.0}])
def test_errors_that_take_them_for_precisions_are_refused(options):
    with pytest.raises(lw.LeastwiseError, match="as an inverse variance"):
        lw.ols("y ~ x", FRAME, **SAMPLED, **options)
