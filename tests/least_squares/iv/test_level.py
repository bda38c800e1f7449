"""A seeded short form of benchmarks/weak_instruments.py. Its goal is 7%; 400 samples have a standard error of 1.1%."""

import numpy as np
import pytest

import leastwise as lw
from benchmarks.weak_instruments import rejections

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("instruments", "errors"), [(1, "CR2"), (5, "classical"), (5, "HC3"), (5, "CR2")])
def test_p_values_hold_their_level_where_the_t_test_does_not(instruments, errors):
    endogenous, control, by_t, _ = rejections(1, instruments, errors, samples=400)
    assert max(endogenous, control) <= 0.07 < by_t


def test_two_endogenous_terms_on_either_side_of_the_threshold():
    random = np.random.default_rng(0)
    p = []
    for _ in range(400):
        z1, z2, v1, v2, noise = random.normal(size=(5, 400))
        rows = {"y": 0.6 * (v1 + v2) + 0.5 * noise, "a": 0.56 * z1 + v1, "b": 0.56 * z2 + v2, "z1": z1, "z2": z2}
        p.append(lw.iv("y ~ 1 | a + b ~ z1 + z2", rows)["a"].p)
    assert 0.2 < np.isnan(p).mean() < 0.8
    assert np.mean(np.array(p) < 0.05) <= 0.07
