"""Iterative ridge gives the direct solver's numbers, or says that it cannot."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import leastwise as lw
from leastwise.penalised.ridge.iterative import conjugate_gradients, refinement, validation
from tests.sparse_samples import scattered, text
from tests.support import close, mixed_frame, naive_cv, naive_ridge, rational_fit

ALPHAS = [30.0, 0.5, 1000.0, 0.5]


def iterated(*data, **options):
    return lw.ridge(*data, solver="iterative", **options)


def same_coefficients(given, right, sd):
    """To ten digits each, but for a term with under a millionth of the strongest one's effect."""
    effects = np.append(1.0, np.where(sd > 0, sd, 1.0))
    close(given * effects, right * effects, 1e-10, atol=1e-16 * np.abs(right * effects)[1:].max())


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [1e-9, 1e-3, 1.0, 1e6])
@pytest.mark.parametrize("rows", [15, 200])
def test_ten_digits_against_rational_arithmetic(rows, alpha):
    X, y = text(rows, 20)
    random = np.random.default_rng(1)
    timestamps = 1.7e9 + np.round(3e7 * random.random(rows))
    X = sparse.hstack([X, timestamps[:, None], 1e12 + random.normal(size=(rows, 1))])
    w = random.uniform(0.5, 2, rows)
    right, _, rss = rational_fit(X.toarray(), y, w, penalty=[0] + [alpha] * X.shape[1])
    fit = iterated(X, y, alpha=alpha, weights=w, standardize=False)
    same_coefficients(fit.coef, right, X.toarray().std(axis=0))
    close(fit.rss, rss, 1e-9)
    assert not fit.coef[24:26].any()
    close(fit.coef[21:24], fit.coef[1:4], 1e-10)


@pytest.mark.slow
@settings(max_examples=20)
@given(
    seed=st.integers(0, 99),
    shape=st.sampled_from([(150, 30), (40, 110)]),
    weight_kind=st.sampled_from([None, "precision", "frequency"]),
    labelled=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "standardize": st.booleans(),
            "intercept": st.booleans(),
            "penalize_intercept": st.booleans(),
            "unpenalized": st.sampled_from([(), (0,), (1, 4)]),
            "rule": st.sampled_from(["min", "1se"]),
        }
    ),
)
def test_every_option_means_what_it_does_for_dense_data(seed, shape, weight_kind, labelled, options):
    X, y = text(*shape, seed=seed)
    random = np.random.default_rng(seed)
    y[3] = np.nan
    options["penalize_intercept"] &= options["intercept"]
    if weight_kind:
        options |= {"weights": random.integers(0, 4, len(y)), "weight_kind": weight_kind}
    options |= {"folds": random.integers(0, 4, len(y))} if labelled else {"cv": 3, "seed": seed}
    right = lw.ridge(X.toarray(), y, alpha=ALPHAS, **options)
    fit = iterated(X, y, alpha=ALPHAS, **options)
    assert (fit.alpha, fit.n, fit.n_dropped) == (right.alpha, right.n, right.n_dropped)
    close(fit.cv["mse"], right.cv["mse"], 1e-7)
    close(fit.cv["se"], right.cv["se"], 1e-6)
    close(fit.coef, right.coef, 1e-10, atol=1e-14)
    close([fit.rss, fit.tss], [right.rss, right.tss], 1e-10)
    for term in fit.terms[:5]:
        close(fit.path[term], right.path[term], 1e-6, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("standardize", [True, False])
def test_its_own_grid_passes_the_least_error(standardize):
    X, y = text(300, 100)
    fit = iterated(X, y, cv=4, standardize=standardize)
    alphas = fit.cv["alpha"]
    assert 2 * alphas[0] <= fit.alpha < alphas[-1] / 100
    some = slice(0, None, 9)
    close(fit.cv["mse"][some], naive_cv(X.toarray(), y, fit.folds(X, y), alphas[some], standardize=standardize), 1e-7)
    close(fit.mse, lw.ridge(X.toarray(), y, cv=4, standardize=standardize).mse, 5e-3)


def test_folds_that_do_not_train_on_all_the_rest():
    X, y = text(300, 40)
    options = {"alpha": ALPHAS, "cv": "forward", "gap": 5, "unpenalized": [0]}
    close(iterated(X, y, **options).cv["mse"], lw.ridge(X.toarray(), y, **options).cv["mse"], 1e-7)


def test_a_scout_that_stops_early_is_overruled(monkeypatch):
    X, y = text(300, 100)
    right = iterated(X, y, cv=4)
    monkeypatch.setattr(validation, "_BATCH_BYTES", 0)
    alphas_needed = validation.grid.alphas_needed
    hasty = {validation._PILOT_MARGIN: lambda alphas, *_, **__: min(len(alphas), 5)}
    monkeypatch.setattr(
        validation.grid, "alphas_needed", lambda *a, **k: hasty.get(k["margin"], alphas_needed)(*a, **k)
    )
    assert iterated(X, y, cv=4).alpha == right.alpha


def test_a_close_fit_gets_a_slight_alpha():
    X, _ = scattered(400, 30)
    y = X @ np.arange(30.0) + 1e-4 * np.random.default_rng(0).normal(size=400)
    assert iterated(X, y).mse < 1.5e-8


def test_a_long_grid_and_the_path_of_a_given_alpha():
    X, y = scattered(120, 30)
    alphas = np.geomspace(1e-2, 1e4, 450)
    close(iterated(X, y, alpha=alphas, cv=2).cv["mse"], lw.ridge(X.toarray(), y, alpha=alphas, cv=2).cv["mse"], 1e-7)
    path = iterated(X, y, alpha=2).path
    assert path["alpha"][0] == 2
    close(np.asarray(path)[10, 2:], naive_ridge(X.toarray(), y, path["alpha"][10]), 1e-6, atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("unpenalized", [(), ["g", "x"]])
def test_formulas_from_a_file_in_many_batches(unpenalized, small_batches, tmp_path):
    frame = mixed_frame(500).assign(store=np.arange(500) % 60)
    frame.loc[::9, "z"] = np.nan
    frame.to_csv(tmp_path / "data.csv", index=False)
    formula = "y ~ x + I(z^2) + g * h + factor(store) * z"
    options = {"alpha": ALPHAS, "weights": "w", "folds": "fold", "unpenalized": unpenalized}
    right = lw.ridge(formula, frame, **options)
    fit = iterated(formula, tmp_path / "data.csv", **options)
    assert fit.terms == right.terms
    close(fit.cv["mse"], right.cv["mse"], 1e-7)
    close(fit.coef, right.coef, 1e-10)


@pytest.mark.parametrize(("x_unit", "y_unit", "w_unit"), [(1e200, 1e-200, 1), (1e-200, 1e100, 1e150)])
def test_any_units(x_unit, y_unit, w_unit):
    X, y = scattered(100, 30)
    fit = iterated(X * x_unit, y * y_unit, alpha=w_unit, weights=np.full(100, w_unit) * 1.0)
    right = iterated(X, y, alpha=1)
    close(fit.predict(X * x_unit) / y_unit, right.predict(X), 1e-10)


def test_nothing_to_fit():
    X, y = scattered(50, 30)
    close(iterated(X, np.full(50, 7.0)).coef, [7] + [0] * 30, 0)
    close(iterated(sparse.csr_array((50, 30)), y).coef, [y.mean()] + [0] * 30, 1e-14)
    close(iterated(X[:1], y[:1], alpha=1).coef, [y[0]] + [0] * 30, 0)


def test_the_bits_do_not_depend_on_the_threads():
    X, y = scattered(30_000, 1_100, each=10)
    fits = []
    try:
        for count in (1, 3):
            lw.set_threads(count)
            fits.append(lw.ridge(X, y, alpha=[1, 100], cv=3))
    finally:
        lw.set_threads(None)
    close(fits[0].coef, fits[1].coef, 0)
    close(fits[0].cv["mse"], fits[1].cv["mse"], 0)


def test_an_unconverged_fit_is_never_returned(monkeypatch):
    monkeypatch.setattr(refinement, "MOST_STEPS", 5)
    monkeypatch.setattr("leastwise.penalised.tuning.SHORT_SIDE", 25)
    X, y = text(200, 150, each=6)
    with pytest.raises(lw.LeastwiseError, match='did not converge at alpha = 0.01.*solver="direct"'):
        iterated(X, y, alpha=0.01)
    fit = lw.ridge(X, y, alpha=0.01)
    assert fit.solver == "direct"
    close(fit.coef, naive_ridge(X.toarray(), y, 0.01), 1e-8, atol=1e-12)


def test_an_alpha_that_does_not_converge_has_no_error(monkeypatch):
    monkeypatch.setattr(conjugate_gradients, "MOST_STEPS", 16)
    X, y = text(200, 150)
    fit = iterated(X, y, alpha=[1e-6, 1e5, 1e6])
    assert np.isnan(fit.cv["mse"]).tolist() == [True, False, False]
    assert fit.alpha == 1e5
    assert any("did not converge at 1 alpha" in note for note in fit.notes)
    with pytest.raises(lw.LeastwiseError, match="did not converge"):
        iterated(X, y, alpha=[1e-6, 1e-7])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": "loo"}, "cv=10"),
        ({"cv": "gcv"}, "cv=10"),
        ({"alpha": [0, 1]}, "only alphas above 0"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        iterated(*text(100, 30), **options)


def with_small_units(count, unit, effect, rows=600, columns=150):
    """Sparse columns that matter little, then `count` that matter much, in units that the penalty hides."""
    X, _ = scattered(rows, columns)
    random = np.random.default_rng(1)
    strong = random.normal(size=(rows, count))
    y = X @ random.normal(0, 0.05, columns) + effect * strong.sum(axis=1) + random.normal(0, 0.5, rows)
    return sparse.hstack([X, strong * unit], format="csr"), y


@pytest.mark.slow
@pytest.mark.parametrize(("count", "unit", "effect"), [(5, 1e-2, 1.0), (5, 1e-7, 1.0), (60, 1e-3, 0.2)])
def test_the_search_goes_on_to_a_second_minimum_for_columns_in_small_units(count, unit, effect):
    X, y = with_small_units(count, unit, effect)
    direct = lw.ridge(X.toarray(), y, cv=4, standardize=False)
    assert direct.mse < 0.3 * y.var()
    close(iterated(X, y, cv=4, standardize=False).mse, direct.mse, 5e-3)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-3, 1e-6])
def test_so_does_that_of_the_lasso_on_sparse_rows(unit, monkeypatch):
    X, y = with_small_units(5, unit, 1.0)
    on_grams = lw.lasso(X.toarray(), y, cv=4, standardize=False)
    monkeypatch.setattr("leastwise.penalised.tuning.SHORT_SIDE", 25)
    fit = lw.lasso(X, y, cv=4, standardize=False)
    assert fit.ols_coef is None
    close(fit.mse, on_grams.mse, 2e-2)


def test_noise_in_small_units_does_not_lengthen_the_search():
    X, y = with_small_units(40, 1e-4, 0.0)
    assert iterated(X, y, cv=4, standardize=False).cv["alpha"][0] > 0.1
