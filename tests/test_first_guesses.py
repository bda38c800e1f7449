"""What people try first, from a textbook or another library, is answered with the name to use."""

import pytest

import leastwise as lw
from tests.support import AB, PENGUINS, command, y


@pytest.mark.parametrize(
    ("call", "guess", "ours", "value"),
    [
        (lw.ridge, "Lambda", "alpha", 1.0),
        (lw.lasso, "lambda_", "alpha", 1.0),
        (lw.ridge, "standardise", "standardize", False),
        (lw.ols, "fit_intercept", "intercept", False),
        (lw.ols, "cov_type", "cov", "HC3"),
        (lw.summarize, "sample_weight", "weights", y),
    ],
)
def test_a_keyword(call, guess, ours, value):
    with pytest.raises(TypeError, match=f"no keyword '{guess}'. Use {ours}=."):
        call(AB, y, **{guess: value})
    assert call(AB, y, **{ours: value}).n == len(y)


def test_a_penalty_on_least_squares():
    with pytest.raises(TypeError, match="use ridge or lasso with alpha="):
        lw.ols(AB, y, Lambda=1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'cov_type'"):
        lw.ridge(AB, y, cov_type="HC3")


@pytest.mark.parametrize("guess", [["--lambda", "1"], ["--Lambda=1"]])
def test_an_option(guess):
    run = command("ridge", "body_mass_g ~ .", PENGUINS, *guess)
    assert run.returncode == 2
    assert run.stderr.endswith("Use --alpha.\n")


@pytest.mark.parametrize(
    ("guess", "ours"), [("rse", "sigma"), ("emmeans", "means"), ("fitted", "predict"), ("plot", "lw.plots")]
)
def test_an_attribute(guess, ours):
    with pytest.raises(AttributeError, match=f"Use .*{ours}"):
        getattr(lw.ols(AB, y), guess)


def test_no_attribute_is_suggested_that_the_fit_lacks():
    with pytest.raises(AttributeError, match=r"'Lambda'\.$"):
        _ = lw.ols(AB, y).Lambda


@pytest.mark.parametrize("method", ["explain", "check", "influence"])
def test_a_method_without_its_rows(method):
    with pytest.raises(lw.LeastwiseError, match=rf"fit.{method}\(X, y\)"):
        getattr(lw.ols(AB, y), method)()
