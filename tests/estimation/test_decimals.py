"""A column that only the rounding of decimals sets apart from others is aliased, and no other is."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import leastwise as lw
from tests.support import close, rational_fit

SHARES = "y ~ a + b + c"


def shares(rows=120, count=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.dirichlet(np.ones(count), rows)
    return X, 1 + 2 * X[:, 0] + random.normal(size=rows)


def table(X, y):
    return pd.DataFrame(X, columns=list("abc")).assign(y=y)


def printed(X, spec):
    return np.vectorize(lambda value: float(format(value, spec)))(X)


def as_float32_prints(X):
    return X.astype(np.float32).astype(str).astype(float)


def panel(seed=0):
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(120), 6)
    size = random.normal(3, 0.5, 20)[firm] + random.normal(0.1, 0.02, 6).cumsum()[year]
    x = random.normal(size=120).round(2)
    return pd.DataFrame({"firm": firm, "year": year, "size": size.round(7), "x": x, "y": x + random.normal(size=120)})


@pytest.mark.slow
@pytest.mark.parametrize("spec", [".7f", ".8f", ".10f", ".13f", ".7g", ".9g", ".15g", "float32"])
@pytest.mark.parametrize(("rows", "count"), [(12, 3), (120, 3), (300, 8)])
def test_rounded_shares_give_the_fit_without_the_last(spec, rows, count):
    for seed in range(5):
        X, y = shares(rows, count, seed)
        X = as_float32_prints(X) if spec == "float32" else printed(X, spec)
        fit = lw.ols(X, y)
        coef, se, _ = rational_fit(X[:, :-1], y)
        close(fit.coef, [*coef, np.nan])
        close(fit.se, [*se, np.nan])


def test_float32_numbers_that_came_as_float64():
    X, y = shares()
    close(lw.ols(X.astype(np.float32).astype(np.float64), y).coef, lw.ols(X.astype(np.float32), y).coef)


@pytest.mark.slow
def test_every_source_agrees(tmp_path, small_batches):
    X, y = shares(400)
    data = table(X.round(8), y)
    data.to_csv(tmp_path / "shares.csv", index=False)
    right = [*lw.ols("y ~ a + b", data).coef, np.nan]
    summary = lw.summarize(SHARES, data[:150]) + lw.summarize(SHARES, data[150:])
    for fit in (
        lw.ols(SHARES, tmp_path / "shares.csv"),
        lw.ols(SHARES, pd.read_csv(tmp_path / "shares.csv")),
        lw.ols(SHARES, pa.Table.from_pandas(data).to_reader(50)),
        lw.ols(summary),
        lw.ols(SHARES, data, weights=np.full(400, 1e120)),
        lw.ols(SHARES, pd.concat([data] * 400)),
        lw.ridge(SHARES, data, alpha=0),
        lw.ols(SHARES, pd.concat([data, data]), by=np.arange(800) // 400)[1],
        lw.ols(X.round(8), np.column_stack([y] * 5))["y2"],
    ):
        close(fit.coef, right)
    for method in (lw.ridge, lw.lasso):
        close(method(SHARES, data).ols_coef, right)
        close(method(X.round(8), np.column_stack([y] * 5))["y2"].ols_coef, right)


def test_what_follows_from_the_fit_is_as_for_an_exact_relation(tmp_path):
    X, y = shares()
    data = table(X.round(8), y)
    lw.ols(SHARES, data, cv=5).save(tmp_path / "fit.json")
    fit = lw.load(tmp_path / "fit.json")
    without = lw.ols("y ~ a + b", data, cv=5)
    close(fit.mse, without.mse, 1e-6)
    close(fit.held_out_predictions(data), without.held_out_predictions(data), 1e-6)
    close(lw.ols(SHARES, data, cv="loo").mse, lw.ols("y ~ a + b", data, cv="loo").mse, 1e-6)
    new = table(shares(500, seed=1)[0].round(8), 0)
    close(fit.predict(new), without.predict(new))
    with pytest.warns(lw.LeastwiseWarning):
        assert np.isnan(fit.predict({"a": 0.2, "b": 0.3, "c": 0.5001}))
    assert "c is aliased and has no estimate: it is a linear combination of (Intercept), a, b." in fit.notes[0]
    assert "up to the rounding of a, b, c" in fit.notes[1]


@pytest.mark.parametrize("formula", ["y ~ size + x | firm + year", "y ~ factor(firm) + factor(year) + size + x"])
def test_a_column_that_two_factors_account_for(formula):
    data = panel()
    fit = lw.ols(formula, data, cv=4)
    without = lw.ols(formula.replace("size + ", ""), data, cv=4)
    assert np.isnan(fit.coef[fit.terms.index("size")])
    close([fit.coef[-1], fit.se[-1], fit.df_resid], [without.coef[-1], without.se[-1], without.df_resid])
    close(fit.mse, without.mse, 1e-5)
    assert "up to the rounding of size" in fit.notes[1]
    assert fit.check(data)["collinearity"].verdict == ("minor" if "|" in formula else "look")


def test_several_relations_and_their_interactions():
    X, y = shares(400)
    data = table(X.round(8), y).assign(g=np.arange(400) % 2, km=(1.609344 * X[:, 0]).round(9))
    fit = lw.ols("y ~ (a + b + c) * factor(g) + km", data)
    assert [term for term, coef in zip(fit.terms, fit.coef, strict=True) if np.isnan(coef)] == [
        "c",
        "km",
        "c:factor(g)1",
    ]


def kept_cases():
    random = np.random.default_rng(0)
    x, noise, y = random.normal(size=(3, 200))
    bid = (3e6 + 1e6 * x).round(2)
    cases = {
        "twins in full": (x, x + 1e-7 * noise, y),
        "twins many steps apart": (x.round(10), (x + 1e-8 * noise).round(10), y),
        "one rounded twin, further apart than its rounding": (x.round(8), x.round(8) + 1e-7 * noise, y),
        "whole numbers": ((1e9 * x).round(), (1e9 * x + 0.4 * noise).round(), y),
        "prices a cent apart": (bid, (bid + 0.01 * (noise > 0)).round(2), y),
        "halves": ((1e9 * x).round() / 2, (1e9 * x + 0.4 * noise).round() / 2, y),
        "a last decimal that y follows": (x.round(8), (x.round(8) + 1e-8 * (noise > 0)).round(8), y + 2 * (noise > 0)),
        "decimals too few to make the remainder tiny": (x.round(4), (1.8 * x).round(4), y),
    }
    return [pytest.param(np.column_stack(case[:2]), case[2], id=name) for name, case in cases.items()]


@pytest.mark.parametrize(("X", "y"), kept_cases())
def test_near_twins_that_rounding_does_not_explain_are_fitted(X, y):
    right = rational_fit(X, y)[0]
    close(lw.ols(X, y).coef, right)
    close(lw.ols(lw.summarize(X, y)).coef, right, 1e-6)


def test_a_curve_is_not_rounding_whatever_the_range_of_its_input():
    random = np.random.default_rng(0)
    u, v, y = random.random((3, 100))
    for span in np.geomspace(1e-3, 1e-1, 15):
        t = (1.7e9 + 1.5e6 * span * u).round(3)
        latitude, longitude = (45 + span * u).round(7), (100 + span * v).round(7)
        data = {"t": t, "latitude": latitude, "longitude": longitude, "y": y}
        for fit in (
            lw.ols("y ~ t + I(t^2)", data),
            lw.ols("y ~ t + log(t)", data),
            lw.ols(lw.summarize("y ~ latitude * longitude", data)),
            lw.ols(np.column_stack([t, t * t]), y),
            lw.ols(np.column_stack([latitude, longitude, latitude * longitude]), y),
            lw.ols(lw.summarize(np.column_stack([latitude, longitude, latitude * longitude]), y)),
        ):
            assert np.isfinite(fit.coef).all()
