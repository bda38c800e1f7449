"""Digits against rational arithmetic on the same floats, on every route."""

import mpmath
import numpy as np
import pytest

import leastwise as lw
from leastwise.core.block import Block, DenseColumns
from leastwise.core.products import gram_of
from leastwise.passes.first_pass import FirstPass
from leastwise.sources.base import Source
from tests.support import ROOT, close, rational_fit, sample

N = 150_000  # past the size that always takes the exact kernel


def hard(kind, n):
    random = np.random.default_rng(1)
    X, noise, w = random.normal(size=(n, 3)), random.normal(size=n), None
    if kind.startswith("twins"):
        X[:, 1] = X[:, 0] + float(kind.split()[1]) * X[:, 1]
    elif kind == "offsets":
        X += [1e9, -1e6, 1e12]
    elif kind == "early outlier":
        X[0], X[1, 0] = 1e9, -1e7
    elif kind.startswith("close"):
        noise *= float(kind.split()[1])
    elif kind == "two values":
        X = np.where(X > 0, 0.1, 0.7)
    elif kind == "sorted":
        X[:, 0] = np.sort(np.exp(5 * X[:, 0]))
    elif kind == "wild weights":
        w, X = 10 ** random.uniform(-12, 12, n), X + 100
    y = 2 + X @ [1.5, -2, 0.3] + noise
    if kind == "tiny slope":
        y -= X[:, 2] * (np.linalg.lstsq(np.column_stack([np.ones(n), X]), y)[0][3] - 1e-10)
    return X, y, w


KINDS = [
    "plain", "offsets", "early outlier", "two values", "sorted", "wild weights", "tiny slope",
    *(f"twins 1e-{k}" for k in (2, 3, 6, 10, 13)), *(f"close 1e-{k}" for k in (3, 7, 13, 30)),
]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("n", "rtol"), [(50, 1e-13), (N, 1e-10)])
@pytest.mark.parametrize("kind", KINDS)
def test_hard_inputs_keep_their_digits(kind, n, rtol):
    X, y, w = hard(kind, n)
    coef, se, rss = rational_fit(X, y, w)
    fit = lw.ols(X, y, weights=w)
    close([*fit.coef, *fit.se, fit.rss], [*coef, *se, rss], rtol)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["offsets", "twins 1e-6"])
def test_without_an_intercept(kind):
    X, y, _ = hard(kind, N)
    coef, se, _ = rational_fit(X, y, intercept=False)
    fit = lw.ols(X, y, intercept=False)
    close([*fit.coef, *fit.se], [*coef, *se], 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["plain", "offsets", "twins 1e-6", "close 1e-7"])
def test_ridge_keeps_its_digits(kind):
    X, y, _ = hard(kind, N)
    coef, _, rss = rational_fit(X, y, penalty=[0, 1e-6, 1e-6, 1e-6])
    fit = lw.ridge(X, y, alpha=1e-6, standardize=False)
    close([*fit.coef, fit.rss], [*coef, rss], 1e-10)


@pytest.mark.parametrize(
    ("kind", "passes"), [("plain", ["fast"]), ("close 1e-7", ["fast", "refine"]), ("twins 1e-6", ["fast", "exact"])]
)
def test_rows_are_read_again_only_when_needed(kind, passes, monkeypatch):
    made = []

    def counting(source, needs, job):
        if isinstance(job, FirstPass):
            made.append("exact" if job.exact else "fast")
        else:
            made.append("refine")
        return job(source.batches(needs), 0)

    monkeypatch.setattr(Source, "reduce", counting)
    lw.ols(*hard(kind, N)[:2])
    assert made == passes


@pytest.mark.parametrize("twist", ["none", "constant", "duplicate", "close"])
def test_many_columns_match_the_exact_route(twist):
    X, y = sample(3000, 220, noise=1e-9 if twist == "close" else 1.0)
    X[:, 7] = {"constant": 0.1, "duplicate": X[:, 3]}.get(twist, X[:, 7])
    fast, exact = lw.ols(X, y), lw.ols(lw.summarize(X, y))
    assert fast.aliased == exact.aliased == (["x8"] if twist in ("constant", "duplicate") else [])
    close(fast.coef, exact.coef, 1e-10)
    close(fast.se, exact.se, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("kind", ["plain", "two values", "wild weights"])
def test_kernels_stay_within_their_stated_error(kind, exact):
    X, _, w = hard(kind, 5000)
    gram = gram_of(Block((DenseColumns(X),), len(X), w), exact=exact)
    with mpmath.workprec(300):
        z = mpmath.matrix(
            [[1, *(mpmath.mpf(x) - o for x, o in zip(row, gram.coordinates.origin[1:], strict=True))] for row in X]
        )
        for r, c in zip(*np.tril_indices(4), strict=True):
            right = mpmath.fsum(z[k, int(r)] * z[k, int(c)] * (1 if w is None else w[k]) for k in range(len(X)))
            assert abs(right - gram.products.hi[r, c] - gram.products.lo[r, c]) <= 2 * gram.error[r] * gram.error[c]


def test_a_tenth_degree_polynomial():
    x = np.linspace(-8.7, -3.1, 80)
    y = np.sin(x) + 0.003 * np.cos(97 * x)
    fit = lw.ols("y ~ poly(x, 10, raw = TRUE)", {"x": x, "y": y})
    with mpmath.workprec(400):
        powers = mpmath.matrix([[mpmath.mpf(value) ** k for k in range(11)] for value in x])
        close(fit.coef, list(mpmath.lu_solve(powers.T * powers, powers.T * mpmath.matrix(y))), 1e-14)


def test_longley():
    table = np.loadtxt(ROOT / "examples" / "longley.csv", delimiter=",", skiprows=1)
    coef, se, _ = rational_fit(table[:, 1:], table[:, 0])
    fit = lw.ols("employed ~ .", ROOT / "examples" / "longley.csv")
    close([*fit.coef, *fit.se], [*coef, *se], 1e-15)


def test_p_values_far_into_the_tail():
    fit = lw.ols(*sample(60, 1, noise=1e-4))
    df, t = fit.df_resid, mpmath.mpf(fit.t[1])
    assert 0 < fit.p[1] < 1e-150
    close([fit.p[1], fit.f_p], [mpmath.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True)] * 2, 1e-11)
