"""Elimination around the dummies of one factor is as accurate as Cholesky's."""

import numpy as np
import pytest

import leastwise as lw
from leastwise.core import ldl
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from tests.support import close


def gram(leading, later, seed, levels=150, n=1500):
    """Of the ones, correlated columns of very unequal sizes, dummies with a rare baseline, and more columns."""
    random = np.random.default_rng(seed)
    codes = np.append(np.arange(levels), random.integers(1, levels, n - levels))
    count = leading + later
    numbers = (0.05 * random.normal(size=(n, count)) + np.sin(codes)[:, None]) * 10.0 ** random.integers(-8, 8, count)
    Z = np.column_stack(
        [np.ones(n), numbers[:, :leading], codes[:, None] == np.arange(1, levels), numbers[:, leading:]]
    )
    return np.tril((Z * random.random((n, 1))).T @ Z * (Z.T @ Z != 0))


def exactly(lower):
    m = len(lower)
    problem = ldl.NormalEquations(
        coordinates=Coordinates(np.zeros(m), np.ones(m), 1.0),
        products=DD.of(lower),
        error=np.zeros(m),
        rounding=np.zeros(m),
        skip=np.zeros(m, dtype=bool),
        is_exact=True,
    )
    return ldl.eliminate(problem)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("leading", "later"), [(0, 1), (5, 1), (3, 20), (40, 4)])
def test_within_the_bound_that_a_fit_assumes(leading, later, seed):
    lower = gram(leading, later, seed)
    assert ldl.longest_diagonal_block(lower) == slice(1 + leading, 150 + leading)
    basis, pivots = ldl.float64_ldl(lower.copy())
    right = exactly(lower)
    assert not np.triu(basis, 1).any()
    slack = 2 * 2.0**-51 * (np.square(right.basis.hi) @ lower.diagonal())
    assert (np.abs(pivots - right.pivots) <= slack).all()
    variances = np.square(right.basis.hi).T @ (1 / right.pivots)
    doubt = (slack / right.pivots).sum()
    close(np.square(basis).T @ (1 / pivots), variances, doubt)
    moves = np.sqrt(np.square(right.basis.hi[:-1, :-1]).T @ (1 / right.pivots[:-1]) * doubt * slack[-1])
    assert (np.abs(basis[-1, :-1] - right.basis.hi[-1, :-1]) <= moves).all()


@pytest.mark.parametrize(
    "formula", ["y ~ x + g + h", "y ~ 0 + g + x", "y ~ h + g", "y ~ x + of_level + g", "y ~ g + of_level"]
)
def test_a_fit_agrees_with_the_exact_kernel(formula):
    random = np.random.default_rng(0)
    codes = random.integers(0, 260, 5000)
    data = {"g": codes.astype(str), "h": random.integers(0, 12, 5000).astype(str), "of_level": np.sin(codes)}
    data["g"] = np.char.add("g", data["g"])
    data["h"] = np.char.add("h", data["h"])
    data |= {"x": random.normal(size=5000) + 1e6, "y": random.normal(size=5000) + np.cos(codes)}
    fit = lw.ols(formula, data)
    right = lw.ols(lw.summarize(formula, data))
    close(fit.coef, right.coef, 1e-10)
    close(fit.se, right.se, 1e-10)
