"""Inputs on which established tools give a wrong answer without a word."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import AB, COEF, SE, a, b, close, e, i, y


def test_the_plain_case():
    fit = lw.ols(X=AB.tolist(), y=y.tolist())
    close([*fit.coef, *fit.se], COEF + SE, 2e-8)
    assert (fit.terms, fit.notes) == (["(Intercept)", "x1", "x2"], ())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x_units", "y_unit"),
    [
        ([1e5, 0.01], 1),
        ([1e150] * 2, 1),
        ([1e-170] * 2, 1),
        ([1, 1], 1e150),
        ([1, 1], 1e-170),
        ([1e-170] * 2, 1e-170),
        ([1e300, 1e-300], 1),
    ],
)
def test_unlike_and_extreme_units(x_units, y_unit):
    X, units = AB * x_units, y_unit / np.array([1, *x_units])
    fit, plain = lw.ols(X, y * y_unit, cov="HC3"), lw.ols(AB, y, cov="HC3")
    close(
        [*fit.coef / units, *fit.se / units, fit.sigma / y_unit, fit.r2, fit.f],
        [*COEF, *plain.se, plain.sigma, plain.r2, plain.f],
    )
    close(np.asarray(fit.interval(X)) / y_unit, plain.interval(AB))
    close(fit.score(X, y * y_unit), plain.r2)
    close(fit.influence(X, y * y_unit)["cooks_distance"], plain.influence(AB, y)["cooks_distance"])
    close([found.value for found in fit.check(X, y * y_unit)], [found.value for found in plain.check(AB, y)])
    close(lw.ridge(X, y * y_unit).coef / units, lw.ridge(AB, y).coef)


def test_timestamps():
    fit = lw.ols(1.7e9 + i, 2 * i + e)
    close([fit.coef[1], fit.se[1]], [1.970238095, 0.053184227], 1e-8)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_large_integers(dtype, write):
    x = (1_700_000_000_000_000_000 + 100 * i).astype(dtype)
    path = write(pd.DataFrame({"x": x, "y": 2 * i + e}).to_csv(index=False))
    for fit, new in ((lw.ols(x, 2 * i + e), x), (lw.ols("y ~ x", path), path)):
        close(fit.coef[1], 0.01970238095)
        close(fit.predict(new), lw.ols(i, 2 * i + e).predict(i), 1e-13)


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_powers_of_a_year(dtype):
    fit = lw.ols("y ~ x + I(x^2) + I(x^3)", {"x": (2000 + i).astype(dtype), "y": y})
    close(fit.coef[3], 0.1452020202)
    close(fit.influence({"x": 2000 + i, "y": y})["leverage"].sum(), 4, 1e-13)


@pytest.mark.parametrize("power", ["^", "**"])
def test_integer_powers_do_not_wrap(power):
    x = np.array([1, 2, 90_000], dtype=np.int32)
    close(lw.ols(f"y ~ I(x{power}2) - 1", {"x": x, "y": [1, 4, 8.1e9]}).coef, [1], 0)


def test_float32_is_as_float64():
    close(lw.ols((AB + np.array([1e4, 0])).astype(np.float32), y).coef[1:], COEF[1:])


@pytest.mark.parametrize(
    ("extra", "reason"),
    [
        (a, "combination of a."),
        (np.full(8, 0.1), "it is constant"),
        (np.where(i % 2, 0.1 + 0.2, 0.3), "it is constant"),
        (0.1 * a + 0.7 * b, "combination of a, b"),
        (np.float32(0.1) * a.astype("f4") + np.float32(0.7) * b.astype("f4"), "combination of a, b"),
        (1 - a, r"combination of (Intercept), a"),
    ],
)
@pytest.mark.parametrize("copies", [1, 20_000])
def test_an_aliased_column_is_named_and_the_rest_are_as_without_it(extra, reason, copies):
    fit = lw.ols(
        "y ~ a + b + c",
        {name: np.tile(values, copies) for name, values in {"a": a, "b": b, "c": extra, "y": y}.items()},
    )
    close(fit.coef, [*COEF, np.nan])
    assert fit.aliased == ["c"]
    assert reason in fit.notes[0]
    assert fit.df_resid == 8 * copies - 3


def test_a_row_that_an_aliased_fit_cannot_answer():
    fit = lw.ols(np.column_stack([a, a]), y)
    with pytest.warns(lw.LeastwiseWarning, match="row 0 .*aliased") as caught:
        found = fit.predict([[1, 9], [2, 2]])
    close(found, [np.nan, lw.ols(a, y).predict([2])[0]])
    assert [warning.filename for warning in caught] == [__file__]


def test_more_columns_than_rows():
    fit = lw.ols([[1, 2, 3, 5], [2, 7, 1, 8], [4, 4, 9, 1]], [1, 2, 4])
    assert fit.aliased == ["x3", "x4"]
    assert "lw.ridge" in fit.notes[0]


def test_no_residual_degrees_of_freedom():
    fit = lw.ols(AB[:3], y[:3])
    close(fit.predict(AB[:3]), y[:3], 1e-15)
    assert np.isnan([*fit.se, *fit.p, fit.sigma, fit.f, fit.adj_r2]).all()
    assert "no residual degrees of freedom" in str(fit)


@pytest.mark.parametrize("constant", [np.full(8, 0.1), np.where(i % 3, 0.1 + 0.2, 0.3), np.zeros(8)])
def test_constant_y(constant):
    fit = lw.ols(AB, constant)
    close(fit.coef, [constant[0], 0, 0], 0, 1e-16)
    assert np.isnan([fit.r2, fit.f, *fit.p]).all()


def test_a_perfect_fit_has_exact_zeros():
    fit = lw.ols(AB, 2 * a)
    assert (fit.coef.tolist(), fit.rss, fit.r2) == ([0, 2, 0], 0, 1)


def test_zero_weights_leave_the_degrees_of_freedom():
    fit = lw.ols(AB, y, weights=[1] * 5 + [0] * 3)
    assert (fit.n, fit.df_resid) == (5, 2)
    close(fit.se[1], 0.28826557, 2e-8)


def test_weighted_leverage():
    close(lw.ols(AB, y, weights=i + 1).influence(AB, y, weights=i + 1)["leverage"][-1], 0.41738924, 2e-8)


def test_leverage_one_under_hc3():
    fit = lw.ols(np.column_stack([a, b, i == 2]), y, cov="HC3")
    close(fit.se, [*lw.ols(AB[i != 2], y[i != 2], cov="HC3").se, np.nan])
    assert "the fit follows one row" in fit.notes[0]


def test_a_joint_test_in_other_units():
    close(lw.ols(AB * [1, 1e-9], y).test("x1", "x2").f, lw.ols(AB, y).f)


def test_series_in_another_order_are_refused():
    X, backwards = pd.DataFrame({"a": a, "b": b}), pd.Series(y)[::-1]
    for call in (
        lambda: lw.ols(X, backwards),
        lambda: lw.ols(X, y, weights=backwards),
        lambda: lw.ols(AB, pd.Series(y), weights=backwards),
        lambda: lw.ols("y ~ a", {"a": X.a, "y": backwards}),
        lambda: lw.ols(X, y).score(X, backwards),
    ):
        with pytest.raises(lw.LeastwiseError, match="index"):
            call()


def test_named_columns_are_matched_by_name():
    fit = lw.ols(pd.DataFrame({"a": a, "b": b}), y)
    close(fit.predict(pd.DataFrame({"b": [7], "a": [1]})), [COEF[0] + COEF[1] + 7 * COEF[2]])


def test_one_result_and_one_warning_for_rows_without_an_answer():
    fit = lw.ols("y ~ a + g", {"a": a, "g": list("uvuvuvuv"), "y": y})
    with pytest.warns(lw.LeastwiseWarning) as caught:
        found = fit.predict({"a": [1, None, 3, 1000], "g": ["u", "u", "new", "v"]})
    assert np.isnan(found).tolist() == [False, True, True, False]
    assert len(caught) == 1
    assert all(part in str(caught[0].message) for part in ("1 missing cell in 'a'", "'new'", "row 3", "far outside"))


def test_the_caller_may_change_the_arrays_afterwards():
    X, target = AB.copy(), y.copy()
    fit = lw.ols(X, target)
    X[:] = target[:] = 0
    close([*fit.coef, *fit.se], COEF + SE, 2e-8)
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 1
    with pytest.raises(AttributeError):
        fit.n = 3


def test_missing_and_masked_cells_drop_their_row():
    X = np.ma.array(AB, mask=np.outer(i == 2, [0, 1]))
    fit = lw.ols(X, np.where(i == 5, np.nan, y), weights=[None, *[1] * 7])
    keep = ~np.isin(i, [0, 2, 5])
    close(fit.coef, lw.ols(AB[keep], y[keep]).coef, 1e-15)
    assert (fit.n_dropped, fit.dropped) == (3, {"x2": 1, "y": 1, "weights": 1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lw.ols(AB, y[:7]), "y has 7 rows and the other data 8"),
        (lambda: lw.ols([], []), "no rows"),
        (lambda: lw.ols(AB, y * np.nan), "no rows to fit.*8 in 'y'"),
        (lambda: lw.ols(AB, y, weights=0 * a), "every weight is zero"),
        (lambda: lw.ols(np.where(AB == 9, np.inf, AB), y), "'x1' is infinite at row 5"),
        (lambda: lw.ols(AB, y, weights=3 - i), "negative, -1 at row 4"),
        (lambda: lw.ols(AB, y, weights=a / 2, weight_kind="frequency"), "row 0.*whole number"),
        (lambda: lw.ols("y ~ log(i)", {"i": i, "y": y}), r"'log\(i\)' has no finite value at row 0.*'i' is 0"),
        (lambda: lw.ols("y ~ sqrt(e)", {"e": e, "y": y}), "row 1.*'e' is -0.25"),
        (lambda: lw.ols([[1, 2], [3, "four"]], [1, 2]), "'x2' has 'four' at row 1"),
        (lambda: lw.ols([1, 2], [1, "two"]), "'y' has 'two' at row 1"),
        (lambda: lw.ols([1, 2], ["one", "two"]), "'y' must hold numbers"),
        (lambda: lw.ols(["1", "x"], [1, 2]), "'x' has '1' at row 0"),
        (lambda: lw.ols([[1, 2], [3]], [1, 2]), "differ in length"),
        (lambda: lw.ols(AB * 1j, y), "real numbers"),
        (lambda: lw.ols(AB[:, :, None], y), "shape"),
        (lambda: lw.ols(AB, AB[:, :, None]), "y has shape"),
        (lambda: lw.ols(AB), "data is missing"),
        (lambda: lw.ols("y ~ a", AB), "named columns"),
        (lambda: lw.ols(AB, y, sigma2=0), "positive"),
        (lambda: lw.ols(AB, y, cov="HC9"), "Choose from"),
        (lambda: lw.ols(AB, y).confint(95), "such as 0.95"),
        (lambda: lw.ols(AB, y).predict([[1, 2, 3]]), "3 columns.*fitted on 2"),
        (lambda: lw.ols(AB, y).score(AB), "X and y"),
        (lambda: lw.ols(AB, y, weights=a).interval(AB), "weights="),
        (lambda: lw.ridge(AB, y, alpha=-1), "not negative"),
        (lambda: lw.ridge(AB, y, alpha="big"), "alpha is 'big'"),
        (lambda: lw.ridge(AB, y, cv=1), "cv is '1'"),
        (lambda: lw.ridge(AB, y, folds=[0] * 8), "one fold"),
        (lambda: lw.ridge([1], [1]), "One row"),
        (lambda: lw.ridge(AB, y, unpenalized="x9"), "no term 'x9'"),
    ],
)
def test_bad_input_names_the_place(call, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        call()


def test_ridge_leaves_the_intercept_alone():
    close(lw.ridge(AB, y + 1000, alpha=4, standardize=False).coef[1:], [1.870385517, 2.898849447])


def test_ridge_on_unlike_units():
    X = np.column_stack([b, i, 1e9 * a])
    fit = lw.ridge(X, y, alpha=[1], standardize=False, cv="loo")
    close(fit.coef[1:], [2.988857617, -0.02528100401, 1.999444682e-9])
    close([fit.mse, lw.ridge(X, y, alpha=[1], standardize=False).mse], [0.40605443] * 2, 2e-8)


def test_the_best_alpha_is_in_the_grid_in_any_units():
    close(lw.ridge(AB / 1000, y, standardize=False, cv="loo").mse, 0.282, 0.005)


def test_sorted_rows_are_shuffled():
    x = np.arange(100.0)
    fit = lw.ridge(x, x + np.random.default_rng(0).normal(0, 13, 100))
    assert 1 - fit.mse / (fit.tss / 100) > fit.r2 - 0.02
