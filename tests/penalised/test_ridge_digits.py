"""Ridge keeps 10 digits on either side, against 120-digit arithmetic on the same floats."""

import decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from tests.support import close, rational_fit, sample

DIGITS = 1e-10
to_decimal = np.frompyfunc(decimal.Decimal, 1, 1)


@pytest.fixture(autouse=True)
def high_precision():
    with decimal.localcontext(prec=120):
        yield


def exact_scales(X, w):
    mean = w @ X / w.sum()
    return np.array([value.sqrt() or 1 for value in w @ (X - mean) ** 2 / w.sum()])


def solved(system, right):
    """By Gauss-Jordan elimination, which needs no pivoting on these systems."""
    rows = np.column_stack([system, right])
    for k in range(len(rows)):
        pivot_row = rows[k] / rows[k, k]
        rows -= np.outer(rows[:, k], pivot_row)
        rows[k] = pivot_row
    return rows[:, -1]


def exact_path(X, y, w, alphas, scales, intercept, free):
    """For each alpha, the intercept and slopes from (Z Z' + alpha / w) u + F c = y and F'u = 0."""
    is_free = np.isin(np.arange(X.shape[1]), free)
    Z = X[:, ~is_free] / scales[~is_free]
    F = np.column_stack([to_decimal(np.ones((len(y), int(intercept)))), X[:, is_free]])
    n, k = F.shape
    gram = Z @ Z.T
    for alpha in alphas:
        system = np.block([[gram + np.diag(decimal.Decimal(alpha) / w), F], [F.T, np.zeros((k, k), dtype=object)]])
        solution = solved(system, np.array([*y, *[0] * k]))
        slopes = to_decimal(np.zeros(X.shape[1]))
        slopes[~is_free] = solution[:n] @ Z / scales[~is_free]
        slopes[is_free] = solution[n + int(intercept) :]
        yield np.append(solution[n] if intercept else 0, slopes)


class Exact:
    def __init__(self, X, y, weights=None, standardize=True, intercept=True, unpenalized=()):
        self.X = to_decimal(np.asarray(X).astype(object))
        self.y = to_decimal(y)
        self.w = to_decimal(np.ones(len(y)) if weights is None else weights)
        self.standardize = standardize
        self.intercept = intercept
        self.free = unpenalized

    def path(self, alphas, rows=slice(None), scale_rows=slice(None)):
        scales = to_decimal(np.ones(self.X.shape[1]))
        if self.standardize:
            scales = exact_scales(self.X[scale_rows], self.w[scale_rows])
        return list(exact_path(self.X[rows], self.y[rows], self.w[rows], alphas, scales, self.intercept, self.free))

    def squares(self, coef, rows=slice(None)):
        return self.w[rows] @ (self.y[rows] - coef[0] - self.X[rows] @ coef[1:]) ** 2

    def cv(self, alphas, folds, rescale=True):
        total = 0
        for fold in np.unique(folds):
            train = folds != fold
            path = self.path(alphas, train, train if rescale else slice(None))
            total += np.array([self.squares(coef, ~train) for coef in path])
        return total / self.w.sum()


def hard(kind, n, p, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, p))
    noise = 0.01 * random.normal(size=n)
    if kind.startswith("spectra"):
        grid = np.linspace(0, 1, p)
        peaks = random.uniform(0, 1, (n, 6, 1))
        X = 2 + (random.uniform(0.5, 2, (n, 6, 1)) * np.exp(-(((grid - peaks) / 0.6) ** 2))).sum(axis=1)
    elif kind.startswith("low rank"):
        X = random.normal(size=(n, 4)) @ random.normal(size=(4, p))
    elif kind == "repeated rows":
        X[1:4] = X[0]
    elif kind == "offsets":
        X += 10 ** random.uniform(0, 9, p)
    y = X @ random.normal(size=p) / p**0.5 + (1e-5 * noise if kind.endswith("close") else noise)
    if kind == "timestamps":
        X[:, 3] = 1.7e18 + random.uniform(0, 3e16, n)
    elif kind == "twin timestamps":
        X[:, 3] = X[:, 7] = 1.7e18 + random.uniform(0, 3e16, n)
    elif kind == "huge column":
        X[:, 3] *= 1e40
    elif kind == "unlike units":
        X *= 10 ** random.uniform(-9, 9, p)
    return X, y


KINDS = [
    "plain", "offsets", "timestamps", "twin timestamps", "huge column", "unlike units", "repeated rows",
    "spectra", "spectra close", "low rank", "low rank close",
]  # fmt: skip
SHAPES = [(12, 120), (12, 30), (24, 12)]  # on the n x n side, from a summary with p > n, and tall


def assert_fit_is_exact(X, y, alphas, **options):
    exact = Exact(X, y, **options)
    for alpha, coef in zip(alphas, exact.path(alphas), strict=True):
        fit = lw.ridge(X, y, alpha=alpha, **options)
        close(fit.coef, coef if exact.intercept else coef[1:], DIGITS, 1e-90)
        close(fit.rss, exact.squares(coef), DIGITS, 1e-50 * fit.tss)  # double-double ends at 1e-32 of y
        if exact.standardize or alpha > 1e-30 * np.square(X).sum():  # below this the error bound is too cautious
            assert not any("digits" in note for note in fit.notes)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_coefficients(kind, shape, standardize):
    assert_fit_is_exact(*hard(kind, *shape), [1e-18, 1e-10, 1e-4, 1.0, 1e9], standardize=standardize)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
def test_cross_validation(kind, shape, standardize):
    X, y = hard(kind, *shape)
    alphas = [1e-12, 1e-6, 1.0]
    exact = Exact(X, y, standardize=standardize)
    folds = np.arange(len(y)) % 3
    close(lw.ridge(X, y, alpha=alphas, folds=folds, standardize=standardize).cv["mse"], exact.cv(alphas, folds), DIGITS)
    # From a summary, leave-one-out takes a singular value at the level of the input's rounding as zero.
    is_blurred = shape != SHAPES[0] and kind.startswith(("spectra", "low rank"))
    right = exact.cv(alphas, np.arange(len(y)), rescale=False)
    fit = lw.ridge(X, y, alpha=alphas, cv="loo", standardize=standardize)
    close(fit.cv["mse"], right, 1e-8 if is_blurred else DIGITS)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    seed=st.integers(0, 999),
    kind=st.sampled_from(KINDS),
    weighted=st.booleans(),
    standardize=st.booleans(),
    intercept=st.booleans(),
    unpenalized=st.sampled_from([(), (1,), (3, 40)]),
)
def test_wide_options_in_combination(seed, kind, weighted, **options):
    X, y = hard(kind, 9, 104, seed)
    options["weights"] = 10 ** np.random.default_rng(seed).uniform(-2, 2, len(y)) if weighted else None
    alphas = [1e-7, 0.5]
    assert_fit_is_exact(X, y, alphas, **options)
    exact = Exact(X, y, **options)
    folds = np.arange(len(y)) % 3
    fit = lw.ridge(X, y, alpha=alphas, folds=folds, **options)
    close(fit.cv["mse"], exact.cv(alphas, folds), DIGITS)
    right = np.array(exact.path(alphas), dtype=float)[:, 0 if options["intercept"] else 1 :]
    # The path is not refined. It is right beside its largest effect, to about what rounding X once would move it
    # by at the smaller alpha. How twins of 1e18 share their effect is lost in that.
    sizes = np.ones(X.shape[1]) if kind == "twin timestamps" else np.abs(X).max(axis=0)
    sizes = np.append(1, sizes) if options["intercept"] else sizes
    close(np.asarray(fit.path)[:, 2:] * sizes, right * sizes, 0, 1e-8 * np.abs(right * sizes).max())


def test_integer_timestamps_and_missing_rows_in_many_batches(small_batches):
    X, y = hard("plain", 21, 120)
    stamps = 1_700_000_000_000_000_001 + np.random.default_rng(0).integers(0, 10**16, len(y))
    data = {"t": stamps, "y": y} | {f"x{k}": column for k, column in enumerate(X.T)}
    y[5] = np.nan
    used = ~np.isnan(y)
    columns = np.column_stack([stamps.astype(object), X])[used]
    fit = lw.ridge("y ~ .", data, alpha=1, standardize=False)
    close(fit.coef, Exact(columns, y[used], standardize=False).path([1])[0], DIGITS)
    assert fit.r2 > 0.99


@pytest.mark.slow
def test_the_least_of_thousands_of_slopes():
    X, y = sample(10, 5000)
    slope = lw.ridge(X, y, alpha=1e-3, standardize=False).coef[9]
    per_unit = lw.ridge(X, np.eye(10)[0], alpha=1e-3, standardize=False).coef[9]
    y[0] -= (1 - 1e-9) * slope / per_unit
    fit = lw.ridge(X, y, alpha=1e-3, standardize=False)
    assert abs(fit.coef[9]) < 1e-8 * abs(slope)
    close(fit.coef, Exact(X, y, standardize=False).path([1e-3])[0], DIGITS)


def test_the_default_grid_does_not_fit_the_rounding_of_low_rank_data():
    X, y = hard("low rank", 30, 150)
    fit = lw.ridge(X, y)
    assert 3.99 < fit.cv["df"].max() < 4.000001
    assert np.abs(fit.coef).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize(("gap", "noise", "alpha"), [(1e-13, 1, 1e-22), (1, 1e-13, 1e-12), (1e-11, 1e-11, 1e-20)])
def test_tall_ridge_reads_the_rows_again(gap, noise, alpha):
    X, _ = sample(150_000, 3)
    X[:, 1] = X[:, 0] + gap * X[:, 1]
    y = 2 + X @ [1.5, -2, 0.3] + noise * np.random.default_rng(1).normal(size=len(X))
    coef, _, rss = rational_fit(X, y, penalty=[0, alpha, alpha, alpha])
    fit = lw.ridge(X, y, alpha=alpha, standardize=False)
    close([*fit.coef, fit.rss], [*coef, rss], DIGITS)
    assert not fit.notes
    assert "digits" in lw.ridge(lw.summarize(X, y), alpha=alpha, standardize=False).notes[0]


def test_an_exact_answer_has_no_note_about_digits():
    fit = lw.ridge([[1, 2], [2, 3], [3, 4]], [3, 5, 7], alpha=[0, 1, 5], intercept=False, standardize=False)
    close(fit.coef, [1, 1], 0)
    assert not any("digits" in note for note in fit.notes)


@pytest.mark.parametrize("alpha", [0, 1e-30])
def test_a_vanishing_penalty_gives_the_shortest_solution(alpha):
    """Dummies make rows that are exactly repeated or orthogonal."""
    X, y = hard("repeated rows", 12, 110)
    X = (X > 0).astype(float)
    exact = Exact(X, y)
    folds = np.arange(len(y)) % 6
    fit = lw.ridge(X, y, alpha=[alpha], folds=folds)
    close(fit.coef, exact.path([1e-30])[0], DIGITS, 1e-20)
    close(fit.mse, exact.cv([1e-30], folds)[0], DIGITS)


def test_a_wide_error_bound_does_not_zero_the_twins():
    X, y = sample(12, 2)
    X = X[:, [0, 0, 1]]
    close(lw.ridge(X, y, alpha=1e-45).coef, Exact(X, y).path([1e-45])[0], DIGITS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["spectra", "timestamps", "repeated rows"])
def test_leverage_and_bias_on_the_exact_route(kind):
    X, y = hard(kind, 10, 120)
    weights = np.arange(1.0, 11)
    options = {"weights": weights, "standardize": False}
    fit = lw.ridge(X, y, alpha=1e-6, **options)
    hats = []
    for unit in np.eye(10):
        exact = Exact(X, unit, **options)
        coef = exact.path([1e-6])[0]
        hats.append(coef[0] + exact.X @ coef[1:])
    hat = np.array(hats).T
    close(fit.influence(X, y, weights=weights)["leverage"], hat.diagonal(), DIGITS)
    close(fit.df + 1, hat.trace(), DIGITS)

    true = np.append(0, 1 / np.abs(X).max(axis=0))
    mean = exact.X @ to_decimal(true[1:])
    bias2 = exact.w @ (mean - hat @ mean) ** 2 / exact.w.sum()
    frame = dict(zip(fit.terms[1:], X.T, strict=True)) | {"y": y, "w": weights}
    named = lw.ridge("y ~ .", frame, alpha=1e-6, weights="w", standardize=False)
    close(named.bias_variance(true, 1.0, alphas=[1e-6], data=frame)["bias2"][0], bias2, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["spectra", "low rank"])
def test_columns_that_span_several_strips(kind):
    X, y = hard(kind, 14, 4500)
    assert_fit_is_exact(X, y, [1e-9])


@pytest.mark.slow
@pytest.mark.parametrize("seed", [8, 12, 39, 63, 83, 153, 244, 326, 368, 385])
def test_free_columns_wild_weights_and_float32_on_hard_data(seed):
    random = np.random.default_rng(seed)
    kind = random.choice(KINDS)
    n = int(random.integers(6, 36))
    X, y = hard(kind, n, int(random.choice([100, 130, 400])), seed)
    if random.random() < 0.2:
        X = X.astype(np.float32)
    options = {
        "standardize": random.random() < 0.5,
        "intercept": random.random() < 0.7,
        "unpenalized": [(), (), (1,), (3, 40)][random.integers(4)],
        "weights": 10 ** random.uniform(-3, 3, n) if random.random() < 0.4 else None,
    }
    alphas = [10 ** random.uniform(-14, -4), 10 ** random.uniform(-3, 4)]
    exact = Exact(X, y, **options)
    for alpha, coef in zip(alphas, exact.path(alphas), strict=True):
        close(lw.ridge(X, y, alpha=alpha, **options).coef, coef if exact.intercept else coef[1:], DIGITS)
    folds = np.arange(n) % 3
    close(lw.ridge(X, y, alpha=alphas, folds=folds, **options).cv["mse"], exact.cv(alphas, folds), DIGITS)
    right = exact.cv(alphas, np.arange(n), rescale=False)
    close(lw.ridge(X, y, alpha=alphas, cv="loo", **options).cv["mse"], right, DIGITS)


def test_a_free_float32_column_does_not_alias_the_penalised_ones():
    X, y = hard("low rank", 24, 12)
    assert_fit_is_exact(X.astype(np.float32), y, [1e-14], unpenalized=(1,))


@pytest.mark.slow
@pytest.mark.parametrize("third", ["start", "duration"])
@pytest.mark.parametrize("weighted", [False, True])
def test_nearly_equal_timestamps_and_a_column_that_they_span(third, weighted):
    random = np.random.default_rng(0)
    start = 1.7e18 + random.uniform(0, 1e16, 40)
    end = start + random.uniform(0, 1e9, 40)
    z = random.normal(size=40)
    X = np.column_stack([start, end, start if third == "start" else end - start, z])
    weights = random.uniform(1, 2, 40) if weighted else None
    assert_fit_is_exact(X, z + random.normal(size=40), [1e-4, 1.0], standardize=False, weights=weights)
