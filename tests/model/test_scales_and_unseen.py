"""Predictions on the scale of the data, and at levels that training did not have."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import leastwise as lw
from tests.support import close, command, mixed_frame

FRAME = mixed_frame(300).assign(firm=np.arange(300) % 23)
NEW = mixed_frame(40, seed=1).assign(firm=np.arange(40) % 23)
TRANSFORMS = {
    "log(y)": np.exp,
    "log10(y + 1)": lambda v: 10**v - 1,
    "log1p(y / 3)": lambda v: 3 * np.expm1(v),
    "sqrt(y)": np.square,
    "I(100 / y)": lambda v: 100 / v,
    "I(5 - log2(2 * y) * 3)": lambda v: 2 ** ((5 - v) / 3) / 2,
    "I((y^0.25 - 1) / 0.25)": lambda v: (v / 4 + 1) ** 4,
    "I(-y^3)": lambda v: np.cbrt(-v),
    "asinh(y)": np.sinh,
    "exp(y / 90)": lambda v: 90 * np.log(v),
    "log(y / w)": np.exp,
    "log(y / (90 - y))": lambda v: 90 / (1 + np.exp(-v)),
    "log10((1 - y / 100) / (y / 50 + 1))": lambda v: (1 - 10**v) / (10**v / 50 + 1 / 100),
    "scale(y)": lambda v: v * FRAME.y.std() + FRAME.y.mean(),
    "y": lambda v: v,
}


@pytest.mark.parametrize("response", TRANSFORMS)
def test_a_transform_is_undone(response):
    fit = lw.ols(f"{response} ~ x + g", FRAME)
    undone = TRANSFORMS[response](np.asarray(fit.interval(NEW)))
    table = fit.interval(NEW, scale="response")
    close(np.asarray(table), np.column_stack([undone[:, 0], np.sort(undone[:, 1:])]), 1e-13)
    close(fit.predict(NEW, scale="response"), table["fit"], 1e-14)
    close(fit.predict({"x": NEW.x[0], "g": NEW.g[0]}, scale="response"), table["fit"][:1], 1e-14)
    assert ("median" in " ".join(table.notes)) == (response not in ("y", "scale(y)"))
    assert ('scale="response"' in " ".join(fit.notes)) == (response not in ("y", "I(100 / y)"))


def test_a_bound_beyond_the_range_of_a_transform_is_taken_to_its_end():
    frame = FRAME.assign(y=np.exp(FRAME.x - 5))
    assert lw.ols("sqrt(y) ~ z", frame).interval(NEW, level=0.999, scale="response")["lower"].max() == 0
    assert np.isinf(lw.ols("I(1 / y) ~ z", frame).interval(NEW, level=0.999, scale="response")["upper"]).all()


@pytest.mark.parametrize(
    "response",
    [
        "I(y^2)",
        "abs(y)",
        "I(1 / (y - 25))",
        "log(y / (90 + y))",
        "log(y^2 / (90 - y))",
        "I(y / (25 - y))",
        "pmin(y, 30)",
    ],
)
def test_what_cannot_be_undone_is_refused_and_never_advised(response):
    fit = lw.ols(f"{response} ~ x", FRAME)
    with pytest.raises(lw.LeastwiseError, match='scale="response" cannot undo'):
        fit.predict(NEW, scale="response")
    assert "scale=" not in " ".join(fit.notes)


def at_each_level(fit, row, columns, weights):
    """The row's predictions at every combination of training levels, and the share of each."""
    grid = pd.DataFrame([row]).drop(columns=columns).assign(share=1.0)
    for column in columns:
        shares = weights.groupby(FRAME[column]).sum() / weights.sum()
        grid = grid.merge(shares.rename("own").reset_index(), how="cross")
        grid["share"] *= grid.pop("own")
    return fit.predict(grid), grid.share.to_numpy()


FORMULAS = [
    "y ~ x + g + h + factor(firm)",
    "y ~ 0 + g + h + factor(firm) + offset(z)",
    "y ~ poly(x, 2) * g * h + factor(firm) * z",
    "y ~ 0 + g:h + x + factor(firm, ref = 3)",
    "y ~ x * g + h | firm",
    "y ~ x + h | firm + g",
]


@pytest.mark.slow
@given(
    st.sampled_from(FORMULAS), st.sets(st.sampled_from(["g", "h", "firm"]), min_size=1), st.booleans(), st.booleans()
)
def test_an_unseen_level_is_the_average_of_the_others(formula, columns, is_weighted, is_ridge):
    options = {"weights": "w"} if is_weighted else {}
    fit = (
        lw.ridge(formula, FRAME, alpha=2, **options)
        if is_ridge and "|" not in formula
        else lw.ols(formula, FRAME, **options)
    )
    new = NEW[:4].copy()
    for column in columns:
        new.loc[[1, 2], column] = 99 if column == "firm" else "new"
    new.loc[2, "x" if "x" in formula else "z"] = np.nan
    with pytest.warns(lw.LeastwiseWarning, match=r"^1 row \(at row 2 .* is NaN: 1 missing cell in '.'\.$"):
        predictions = fit.predict(new, unseen="average")
    values, shares = at_each_level(fit, new.iloc[1], sorted(columns), FRAME.w if is_weighted else FRAME.w * 0 + 1)
    close(predictions, [*fit.predict(new[:1]), values @ shares, np.nan, *fit.predict(new[3:])], 1e-12)


@pytest.mark.parametrize("formula", ["y ~ x + g", "y ~ x * g", "y ~ x | g"])
def test_an_interval_allows_for_how_the_levels_differ(formula, small_batches):
    fit = lw.ols(formula, FRAME)
    new = NEW.assign(g=["new", "a"] * 20)
    with warnings.catch_warnings(action="error"):
        table = fit.interval(new, unseen="average")
    close(np.asarray(table)[1::2], np.asarray(fit.interval(new[1::2])), 1e-13)
    dummies = lw.ols(formula.replace("|", "+"), FRAME)
    values, shares = at_each_level(dummies, new.iloc[0], ["g"], FRAME.w * 0 + 1)
    x = new.x[0]
    row = np.array([1, x, *shares[1:], *(x * shares[1:])])[: len(dummies.coef)]
    within = stats.t.ppf(0.975, dummies.df_resid) * np.sqrt(row @ dummies.vcov @ row + dummies.sigma**2)
    levels = 1 / (shares @ shares)
    between = stats.t.ppf(0.975, levels - 1) * np.sqrt(np.cov(values, aweights=shares) * (1 + 1 / levels))
    reach = np.hypot(within, between)
    close(np.asarray(table)[0], values @ shares + np.array([0, -reach, reach]))


def test_an_average_that_the_data_cannot_give():
    frame = FRAME[(FRAME.g != "c") | (FRAME.h != "v")]
    new = {"g": ["new", "new"], "h": ["u", "v"]}
    with pytest.warns(lw.LeastwiseWarning, match="aliased"):
        predictions = lw.ols("y ~ g * h", frame).predict(new, unseen="average")
    assert list(np.isnan(predictions)) == [False, True]
    with pytest.raises(lw.LeastwiseError, match="Add g to the formula"):
        lw.ols("y ~ x:g", FRAME).predict({"x": 1, "g": "new"}, unseen="average")
    for option in ("unseen", "scale"):
        with pytest.raises(lw.LeastwiseError, match=f"{option} is 'mean'. Choose from"):
            lw.ols("y ~ x", FRAME).predict(NEW, **{option: "mean"})


@pytest.mark.parametrize("formula", ["log(y) ~ x + g", "cbind(log(y), sqrt(z)) ~ x + g"])
def test_many_fits_take_both_keywords(formula):
    options = {"scale": "response", "unseen": "average"}
    new = NEW.assign(g=["new", "a"] * 20)
    fits = lw.ols(formula, FRAME, by="h")
    right = lw.ols("log(y) ~ x + g", FRAME[FRAME.h == "v"]).interval(new[new.h == "v"], **options)
    close(np.asarray(fits.interval(new, **options))[new.h == "v", :3], right)
    close(fits.predict(new, **options).reshape(40, -1)[new.h == "v", 0], right["fit"])
    assert "median of y" in " ".join(fits.interval(new, **options).notes)


@pytest.mark.slow
def test_files_and_the_command_agree_with_the_calls(tmp_path):
    fit = lw.ols("log(y) ~ x + g", FRAME)
    new = NEW.assign(g=["new", "a"] * 20)
    new.to_csv(tmp_path / "new.csv", index=False)
    fit.save(tmp_path / "m.json")
    options = {"scale": "response", "unseen": "average"}
    fit.write_predictions(tmp_path / "new.csv", tmp_path / "out.csv", "prediction", **options)
    close(pd.read_csv(tmp_path / "out.csv")[["fit", "lower", "upper"]], fit.interval(new, **options), 1e-14)
    arguments = ["--interval", "prediction", "--scale", "response", "--unseen", "average"]
    run = command("predict", tmp_path / "m.json", tmp_path / "new.csv", *arguments)
    assert run.stdout == (tmp_path / "out.csv").read_text()
    assert "median of y" in run.stderr
