import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import leastwise as lw
from leastwise.textbook import RidgeRegression
from tests.support import AB, a, b, close, i, mixed_frame, naive_cv, naive_ridge, rational_fit, sample, y

ALPHAS = [0.01, 1.0, 300.0]
SHAPES = [(60, 5), (14, 30), (24, 120)]  # from a summary, the same with p > n, and on the n x n side


@pytest.mark.slow
@given(
    st.integers(0, 999),
    st.sampled_from(SHAPES),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([(), (1,)]),
)
def test_k_fold_equals_refitting_the_scaler_and_the_model(seed, shape, weighted, standardize, intercept, free):
    X, y = sample(*shape, seed)
    w = np.abs(X[:, 0]) + 0.1 if weighted else None
    options = {"standardize": standardize, "intercept": intercept}
    fit = lw.ridge(X, y, alpha=ALPHAS, cv=4, seed=seed, weights=w, unpenalized=free, **options)
    close(fit.cv["mse"], naive_cv(X, y, fit.folds(X, y, weights=w), ALPHAS, w, free=free, **options))
    right = [naive_ridge(X, y, alpha, w, free=free, **options)[int(not intercept) :] for alpha in ALPHAS]
    close(np.asarray(fit.path)[:, 2:], right, 1e-8, 1e-11)
    close(fit.coef, right[ALPHAS.index(fit.alpha)], 1e-8, 1e-11)
    close(fit.rss, np.sum((1 if w is None else w) * fit.residuals(X, y) ** 2), 1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [*SHAPES, (140_000, 4)])
@pytest.mark.parametrize(
    "twist", ["outlier", "huge outlier", "constant in training", "duplicate column", "duplicate row", "unlike units"]
)
def test_k_fold_on_awkward_data(shape, twist):
    X, y = sample(*shape)
    folds = np.arange(len(y)) % 4
    if "outlier" in twist:
        X[5, 0] = 60 if twist == "outlier" else 1e9
    elif twist == "constant in training":
        X[folds != 2, 1] = 0.1
    elif twist == "duplicate column":
        X[:, 2] = X[:, 0]
    elif twist == "duplicate row":
        X[1] = X[0]
    else:
        X[:, 3] *= 1e9
    close(lw.ridge(X, y, alpha=ALPHAS, folds=folds).cv["mse"], naive_cv(X, y, folds, ALPHAS))


def test_wide_unstandardised_columns_in_unlike_units():
    X, y = sample(8, 110)
    X[:, 5] *= 1e9
    small = lw.ridge(lw.summarize(X, y), alpha=2.0, standardize=False)
    close(lw.ridge(X, y, alpha=2.0, standardize=False).coef, small.coef, 1e-9, 1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("weighted", [False, True])
def test_leave_one_out_and_gcv(shape, weighted, small_batches):
    X, y = sample(*shape)
    n, w = len(y), np.abs(X[:, 0]) + 0.1 if weighted else np.ones(len(y))
    scales = np.sqrt(np.cov(X.T, aweights=w, ddof=0).diagonal())
    close(
        lw.ridge(X, y, alpha=ALPHAS, cv="loo", weights=w).cv["mse"],
        naive_cv(X, y, np.arange(n), ALPHAS, w, scales=scales),
    )
    fits = [lw.ridge(X, y, alpha=alpha, weights=w) for alpha in ALPHAS]
    traces = [fit.influence(X, y, weights=w)["leverage"].sum() for fit in fits]
    close([fit.df + 1 for fit in fits], traces)
    gcv = [fit.rss / w.sum() / (1 - trace / n) ** 2 for fit, trace in zip(fits, traces, strict=True)]
    close(lw.ridge(X, y, alpha=ALPHAS, cv="gcv", weights=w).cv["mse"], gcv, 1e-8)


@pytest.mark.parametrize("shape", [(9, 3), (6, 101)])
def test_a_penalised_intercept(shape):
    X, y = sample(*shape)
    ones = np.column_stack([np.ones(len(y)), X])
    right = ones.T @ np.linalg.solve(ones @ ones.T + 0.3 * np.eye(len(y)), y)
    model = RidgeRegression().fit(X, y, 0.3)
    close([*model.w, *model.predict(X)], [*right, *ones @ right])
    close(model.score(X, y), 1 - np.sum((y - ones @ right) ** 2) / np.sum((y - y.mean()) ** 2))


def test_alpha_zero_is_least_squares():
    X = np.column_stack([a, a, b])
    fit, plain = lw.ridge(X, y, alpha=0), lw.ols(X, y)
    close(fit.coef, plain.coef, 0)
    close(fit.interval(X), plain.interval(X), 1e-13)
    assert not hasattr(fit, "p")


def test_a_constant_column_gets_zero_and_duplicates_share():
    fit = lw.ridge(np.column_stack([a, a, np.full(8, 0.1)]), y, alpha=1)
    close(fit.coef, [*rational_fit(np.column_stack([a, a]), y, penalty=[0, a.var(), a.var()])[0], 0], 1e-14)


def test_folds_are_balanced_seeded_and_blind_to_batches_and_gaps(monkeypatch):
    frame = mixed_frame(503)
    frame.loc[::7, "x"] = np.nan
    fit = lw.ridge("y ~ x + g", frame)
    assert np.ptp(np.bincount(fit.folds(frame) + 1)[1:]) == 1
    assert (fit.folds(frame) != lw.ridge("y ~ x + g", frame, seed=1).folds(frame)).mean() > 0.6
    close(lw.ridge("y ~ x + g", frame.dropna()).cv["mse"], fit.cv["mse"], 1e-12)
    monkeypatch.setattr("leastwise.sources.base.BATCH_CELLS", 100)
    close(lw.ridge("y ~ x + g", frame).cv["mse"], fit.cv["mse"], 1e-11)


def test_unpenalised_twins_are_aliased():
    fit = lw.ridge(np.column_stack([a, a, b]), y, alpha=1, unpenalized=np.arange(2))
    close(fit.coef, np.insert(naive_ridge(AB, y, 1, free=(0,)), 2, np.nan))


def test_factors_can_make_the_data_wide():
    random = np.random.default_rng(0)
    data = {f"g{k}": random.integers(0, 70, 200).astype(str) for k in range(90)} | {"y": random.normal(size=200)}
    X = np.hstack([data[f"g{k}"][:, None] == np.unique(data[f"g{k}"].astype(int))[1:].astype(str) for k in range(90)])
    close(lw.ridge("y ~ .", data, alpha=50).coef, lw.ridge(X, data["y"], alpha=50).coef)


def test_fewer_rows_than_folds():
    fit = lw.ridge(AB, y, alpha=ALPHAS)
    assert fit.error_method.startswith("8-fold")
    close(fit.cv["mse"], naive_cv(AB, y, i, ALPHAS))


def test_the_one_standard_error_rule_and_least_squares_on_the_same_folds():
    X, y = sample(60, 8, noise=4)
    fit, folds = lw.ridge(X, y, rule="1se", cv=5), lw.ridge(X, y, cv=5).folds(X, y)
    coefs = [naive_ridge(X[folds != k], y[folds != k], fit.alpha_min) for k in range(5)]
    losses = [np.mean((y - coef[0] - X @ coef[1:])[folds == k] ** 2) for k, coef in enumerate(coefs)]
    assert (
        fit.alpha
        == fit.cv["alpha"][fit.cv["mse"] <= np.mean(losses) + np.std(losses, ddof=1) / 5**0.5].max()
        > fit.alpha_min
    )
    close(fit.ols_mse, naive_cv(X, y, folds, [0])[0])
    close(fit.ols_coef, lw.ols(X, y).coef)


@pytest.mark.parametrize("noise", [1e-7, 1])
def test_the_grid_runs_from_least_squares_to_the_mean(noise):
    X, y = sample(50, 4, noise=noise)
    fit = lw.ridge(X * [1e-6, 1, 1e5, 1], y, standardize=False)
    assert fit.cv["df"][0] > 3.995
    assert fit.cv["df"][-1] < 0.005
    assert fit.mse <= 1.001 * fit.ols_mse


def test_the_verdict_and_the_edge_of_a_grid():
    assert "within noise" in lw.ridge(*sample(500, 3)).verdict
    assert "ridge predicts better" in lw.ridge(*sample(120, 90, noise=15)).verdict
    fit = lw.ridge(*sample(500, 3), alpha=[1e3, 1e4])
    assert "least squares predicts better" in fit.verdict
    assert "lower edge" in fit.notes[0]


@pytest.mark.slow
def test_500_by_20000(tmp_path):
    import tracemalloc

    X, y = sample(500, 20_000)
    lw.set_threads(2)
    tracemalloc.start()
    fit = lw.ridge(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    lw.set_threads(None)
    assert peak < 4 * X.nbytes
    assert len(str(fit).splitlines()) < 50
    fit.save(tmp_path / "m.json")
    close(lw.load(tmp_path / "m.json").interval(X[:5]), fit.interval(X[:5]), 0)
    assert (tmp_path / "m.json").stat().st_size < X.nbytes / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "p", "noise", "options"),
    [
        (50, 5, 1, {}),
        (50, 5, 1, {"rule": "1se"}),
        (40, 30, 3, {}),
        (40, 30, 3, {"rule": "1se"}),
        (30, 60, 2, {}),
        (30, 60, 2, {"rule": "1se"}),
        (40, 150, 2, {}),
        (40, 150, 2, {"rule": "1se"}),
        (60, 10, 1, {"alpha": 200}),
    ],
)
@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_prediction_intervals_cover(n, p, noise, options):
    covered = []
    for seed in range(60):
        X, y = sample(n + 100, p, seed, noise)
        bounds = lw.ridge(X[:n], y[:n], **options).interval(X[n:])
        covered.append((bounds["lower"] < y[n:]) & (y[n:] < bounds["upper"]))
    assert 0.92 <= np.mean(covered) <= 0.99


def test_no_interval_ignores_the_bias():
    with pytest.raises(lw.LeastwiseError, match="biased"):
        lw.ridge(AB, y, alpha=1).interval(AB, "confidence")


@pytest.mark.slow
@pytest.mark.parametrize(("n", "p"), [(30, 4), (15, 110)])
def test_bias_and_variance_match_monte_carlo(n, p):
    X, y = sample(n, p)
    true = np.append(2, np.linspace(-1, 1, p))
    table = lw.ridge(X, y, alpha=20).bias_variance(true, 4.0, alphas=[20], data=X, y=y)
    simulated = lw.simulate(true, 2.0, X=X, alpha=20, repeats=600)
    close([table["bias2"][0], table["variance"][0]], [simulated.bias2, simulated.variance], 0.08)
    close(table["total"], table["bias2"] + table["variance"] + 4)


@pytest.mark.slow
def test_estimated_bias_is_not_inflated():
    X, _ = sample(40, 12)
    true, random = np.append(0, np.full(12, 0.25)), np.random.default_rng(0)
    fits = [lw.ridge(X, X @ true[1:] + random.normal(0, 2, 40), alpha=400) for _ in range(300)]
    right = fits[0].bias_variance(true, 4.0, alphas=[400])["bias2"][0]
    estimated = np.mean([fit.bias_variance(alphas=[400])["bias2"][0] for fit in fits])
    plugged_in = np.mean([fit.bias_variance(fit.ols_coef, alphas=[400])["bias2"][0] for fit in fits])
    close(estimated, right, 0.06)
    assert plugged_in > 1.25 * right


def test_the_best_alpha_of_an_orthogonal_design():
    x = np.array([-1.0, 1] * 10)
    close(lw.ridge(x, x + i.repeat(3)[:20]).bias_variance([0, 0.5], 4.0).best_alpha, 4.0 / 0.5**2, 1e-4)


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_bias_cannot_be_estimated_with_too_few_rows(shape):
    with pytest.raises(lw.LeastwiseError, match="p >= n"):
        lw.ridge(*sample(*shape)).bias_variance()


@pytest.mark.slow
def test_simulated_least_squares_is_unbiased_and_covers():
    found = lw.simulate([2, 3], 1.5, n=20, repeats=1500)
    spread = 1.5**2 / (20 * found.X.var())
    close(found.table["variance"][1], spread, 0.1)
    assert abs(found.table["bias"][1]) < 3 * (spread / 1500) ** 0.5
    close([*found.table["coverage"], found.coverage], [0.95] * 3, 0.02)
    close(lw.simulate([2, 3], 1.5, n=20, repeats=5).coefs, found.coefs[:5], 0)
