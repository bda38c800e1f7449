"""Held-out error for models that are not tuned, and what is said of it."""

import pytest

import leastwise as lw
from tests.support import mixed_frame


def test_classical_errors_cannot_be_clustered():
    with pytest.raises(lw.LeastwiseError, match="Give only one"):
        lw.ols("y ~ x", mixed_frame(40), cov="classical", cluster="g")
