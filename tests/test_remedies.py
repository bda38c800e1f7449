"""A refusal names only what would work in its place, and lets no user's text steer a terminal."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"y": RANDOM.normal(size=60), "x": RANDOM.normal(size=60), "g": list("abc") * 20})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lw.ols, {"loo", "forward"}),
        (lw.ridge, {"loo", "gcv", "forward"}),
        (lw.lasso, {"gcv", "forward"}),
        (lw.summarize, set()),
    ],
)
@pytest.mark.parametrize("cv", [1, "often"])
def test_a_bad_cv_is_offered_just_the_words_that_the_call_takes(call, words, cv):
    with pytest.raises(lw.LeastwiseError) as refusal:
        call("y ~ x", FRAME, cv=cv)
    assert {word for word in ("loo", "gcv", "forward") if word in str(refusal.value)} == words
    for word in words:
        call("y ~ x", FRAME, cv=word)
