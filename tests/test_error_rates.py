"""A seeded short form of benchmarks/error_rates.py. Its goal is 7%, and 400 samples have a standard error of 1.1%."""

from functools import partial

import numpy as np
import pytest

import leastwise as lw
from benchmarks import error_rates as study

pytestmark = pytest.mark.slow

SAMPLES = 400
MOST = 0.07


@pytest.mark.parametrize(("clusters", "treated"), [(5, 2), (10, 2), (20, 4), (50, 25)])
@pytest.mark.parametrize(("draw", "formula"), [(study.experiment, "y ~ d + x"), (study.staggered, "y ~ d | g + t")])
def test_a_clustered_test_holds_its_level(draw, formula, clusters, treated):
    drawn = study.samples(partial(draw, clusters=clusters, is_unequal=True, treated=treated), SAMPLES)
    rate, answered = study.size([study.p_of_d(formula, data, cluster="g") for data in drawn])
    assert rate <= MOST
    assert answered == 1


def test_the_samples_can_show_a_test_that_does_not():
    drawn = study.samples(partial(study.experiment, clusters=10, is_unequal=True, treated=2), SAMPLES)
    assert study.size([study.p_of_d("y ~ d + x", data, cluster="g", cov="HC1") for data in drawn])[0] > 2 * MOST


@pytest.mark.parametrize(("clusters", "slopes"), [(10, 3), (40, 20)])
def test_a_joint_test_holds_its_level(clusters, slopes):
    drawn = study.samples(partial(study.many_slopes, clusters=clusters, is_unequal=True, slopes=slopes), SAMPLES)
    p = np.array([lw.ols("y ~ . - g", data, cluster="g").f_p for data in drawn])
    assert np.mean(p < 0.05) <= MOST


@pytest.mark.parametrize("treated", [0, 2])
def test_two_way_clusters_hold_their_level_where_hc1_does_not(treated):
    drawn = study.samples(partial(study.crossed, counts=(10, 10), is_unequal=True, treated=treated), SAMPLES)
    ours, hc1 = (
        [study.p_of_d("y ~ d + x", data, cluster=["g", "h"], cov=cov) for data in drawn] for cov in (None, "HC1")
    )
    assert study.size(ours)[0] <= MOST < study.size(hc1)[0] / 2


@pytest.mark.parametrize("design", ["independent, T = 100", "AR(1) of 0.9, T = 100"])
def test_hac_on_persistent_data(design):
    drawn = study.samples(study.HAC_DESIGNS[design], SAMPLES)
    assert 0.02 < study.size([study.p_of_d("y ~ d", data, cov="HAC") for data in drawn])[0] <= MOST


def test_a_joint_hac_test_of_several_persistent_series():
    drawn = study.samples(partial(study.units, count=6, periods=60, correlation=0.8), SAMPLES)
    rate, answered = study.size([lw.ols("y ~ factor(g)", data, cov="HAC", time="t").f_p for data in drawn])
    assert rate <= MOST
    assert answered > 0.5


@pytest.mark.parametrize("call", [lw.ols, lw.ridge])
def test_a_report_rarely_finds_anything_in_noise(call):
    drawn = study.samples(partial(study.noise, columns=10, levels=5), SAMPLES // 2)
    assert np.mean([study.has_finding(call, data) for data in drawn]) <= MOST


def test_clusters_with_unequal_sampling_weights_hold_their_level():
    def survey(random):
        g = np.arange(200) // 10
        return {"g": g, "d": (g < 10) * 1.0, "w": random.lognormal(0, 1.5, 20)[g], "y": study.correlated(random, g)}

    options = {"cluster": "g", "weights": "w", "weight_kind": "sampling"}
    assert (
        study.size([study.p_of_d("y ~ d", data, **options) for data in study.samples(survey, 2 * SAMPLES)])[0] <= MOST
    )
