import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats

import leastwise as lw
from tests.support import close

X = np.repeat([1.0, 2, 5, 10, 20, 40], 2)
NOISE = np.random.default_rng(0).normal(size=len(X))
STANDARDS = pd.DataFrame({"x": X, "y": 2 + 3 * X - 0.02 * X**2 + 0.3 * NOISE, "w": 1 / X**2, "day": list("ab") * 6})


def figures(table):
    return np.column_stack([table["estimate"], table["lower"], table["upper"]])


def fieller(x, y, reading, replicates=1, level=0.95):
    """The textbook's closed form, for a line whose slope is clearly not zero."""
    line = stats.linregress(x, y)
    squares = np.sum((x - x.mean()) ** 2)
    spread = stats.t.ppf((1 + level) / 2, len(x) - 2) * line.stderr * np.sqrt(squares) / abs(line.slope)
    g = spread**2 / squares
    distance = (reading - y.mean()) / line.slope
    half = spread * np.sqrt(distance**2 / squares + (1 - g) * (1 / replicates + 1 / len(x)))
    return x.mean() + np.array([distance, (distance - half) / (1 - g), (distance + half) / (1 - g)])


@pytest.mark.parametrize("slope", [3.0, -0.2, 1e-9])
@pytest.mark.parametrize("shift", [0.0, -15.0, 1e6])
def test_a_line_has_the_closed_form(slope, shift):
    y = slope * (X + 5 * NOISE)
    readings = slope * np.array([-30, 4, 13, 500])
    table = lw.ols(X + shift, y).inverse(readings, [1, 2, 3, 4], level=0.9)
    close(figures(table) - shift, [fieller(X, y, each, k, 0.9) for k, each in enumerate(readings, 1)], 1e-8)
    assert table["note"].tolist() == ["extrapolated", "", "", "extrapolated"]


@pytest.mark.parametrize(
    ("formula", "u", "undo", "transform"),
    [
        ("log(y) ~ log(x)", np.log(X), np.exp, np.log),
        ("sqrt(y + 1) ~ sqrt(x)", np.sqrt(X), np.square, lambda y: np.sqrt(y + 1)),
        ("I(1 / y) ~ I(1 / x)", 1 / X, np.reciprocal, np.reciprocal),
        ("scale(y) ~ scale(x)", X, np.positive, np.positive),
        ("log(y / one) ~ poly(log(x), 1)", np.log(X), np.exp, np.log),
    ],
)
def test_transforms_of_x_and_y(formula, u, undo, transform):
    right = undo(fieller(u, transform(STANDARDS.y), transform(12.0)))
    close(figures(lw.ols(formula, STANDARDS.assign(one=1.0)).inverse(12))[0], [right[0], *sorted(right[1:])])


@pytest.mark.parametrize("formula", ["y ~ poly(x, 2) + day", "y ~ x + I(x^2) | day", "y ~ bs(x, df = 3, degree = 2)"])
@pytest.mark.parametrize("weights", ["1 / x^2", "1 / y", 0.01])
def test_a_weighted_curve_inverts_the_intervals_of_statsmodels(formula, weights):
    has_day = "day" in formula
    theirs = "y ~ x + I(x**2) + " + ("day" if has_day else "I((x > 7.5) * (x - 7.5)**2)")
    peer = smf.wls(theirs, STANDARDS, weights=STANDARDS.w).fit()

    def miss(x, column):
        weight = {"1 / x^2": 1 / x**2, "1 / y": 1 / 30, 0.01: 0.01}[weights]
        prediction = peer.get_prediction(pd.DataFrame({"x": [x], "day": "b"}), weights=np.array([2 * weight]))
        return prediction.summary_frame()[column].iloc[0] - 30

    right = [optimize.brentq(miss, 2, 25, args=(column,)) for column in ("mean", "obs_ci_upper", "obs_ci_lower")]
    table = lw.ols(formula, STANDARDS, weights="w").inverse(
        30, 2, at={"day": "b"} if has_day else None, weights=weights
    )
    close(figures(table)[0], right)


def test_held_values_give_a_row_each_also_from_a_saved_summary(tmp_path):
    lw.ols(lw.summarize("y ~ day / x", STANDARDS)).save(tmp_path / "model.json")
    fit = lw.load(tmp_path / "model.json")
    table = fit.inverse([20, np.nan, 50], at={"day": ["b", "a"]})
    assert table["day"].tolist() == list("bbbaaa")
    assert np.isnan(figures(table)[1::3]).all()
    known = ~np.isnan(table["reading"])
    close(fit.interval({"x": table["upper"][known], "day": table["day"][known]})["lower"], [20, 50, 20, 50])


def test_a_slope_that_could_be_zero_sets_no_limits():
    fit = lw.ols(X, NOISE)
    level = 1 - fit.p[1]
    assert np.isfinite(figures(fit.inverse(0.0, level=level - 1e-6))).all()
    for reading in (0.0, 50.0):  # the whole line, and two rays
        table = fit.inverse(reading, level=level + 1e-6)
        assert (table["lower"][0], table["upper"][0], table["note"][0]) == (-np.inf, np.inf, "unbounded")
        assert table.notes[-1].startswith("Unbounded")


@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_readings_near_and_past_the_top_of_a_curve():
    fit = lw.ols("y ~ x + I(x^2)", STANDARDS)
    top = fit.coef[0] - fit.coef[1] ** 2 / (4 * fit.coef[2])
    table = fit.inverse([top - 0.5, top + 0.5, top + 100])
    assert table["note"].tolist() == ["unbounded", "no estimate", "no estimate"]
    assert table["upper"][:2].tolist() == [np.inf, np.inf]
    close(fit.interval({"x": table["lower"][:2]})["upper"], [top - 0.5, top + 0.5])
    assert np.isnan(figures(table)[2]).all()


def test_a_needless_square_leaves_the_interval_bounded():
    data = {"x": X, "y": X + NOISE}
    close(figures(lw.ols("y ~ poly(x, 2)", data).inverse(10))[0], fieller(X, X + NOISE, 10), 0.1)


def test_a_perfect_fit_and_a_known_variance():
    close(figures(lw.ols(X, 2 * X).inverse([7.0, 80.0])), [[3.5] * 3, [40] * 3])
    fit = lw.ols([0.0, 1.0], [0.0, 100.0], sigma2=1.0)
    close(fit.interval(fit.inverse(50.0)["lower"])["upper"], [50.0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "mean", "sd", "weights"),
    [
        ("y ~ x", lambda x: 1 + x, lambda x: 2 + 0 * x, None),
        ("y ~ x", lambda x: 0.05 * x, lambda x: 1 + 0 * x, None),
        ("y ~ x", lambda x: 1 + x, lambda x: 0.1 * x, "1 / x^2"),
        ("y ~ poly(x, 2)", lambda x: 3 * x - 0.02 * x**2, lambda x: 2 + 0 * x, None),
        ("log(y) ~ log(x)", np.log, lambda x: 0.3 + 0 * x, None),
    ],
)
def test_the_intervals_cover(formula, mean, sd, weights):
    """Each of 600 calibrations reads 20 samples in triplicate. The allowance is about four standard errors."""
    random = np.random.default_rng(1)
    as_measured = np.exp if formula.startswith("log") else np.positive
    covered = []
    is_unbounded = False
    for _ in range(600):
        standards = {"x": X, "y": as_measured(random.normal(mean(X), sd(X))), "w": 1 / X**2}
        truth = random.uniform(1, 40, 20)
        readings = as_measured(random.normal(mean(truth), sd(truth), (3, 20)).mean(axis=0))
        table = lw.ols(formula, standards, weights=weights and "w").inverse(readings, 3, weights=weights)
        is_unbounded |= np.isinf(table["upper"]).any()
        covered.append(np.mean((table["lower"] <= truth) & (truth <= table["upper"])))
    assert 0.935 < np.mean(covered) < (0.98 if is_unbounded else 0.965)  # the gap between two rays is filled in


@pytest.mark.parametrize(
    ("formula", "fitting", "asking", "message"),
    [
        ("y ~ x + day", {}, {}, "Hold all but one"),
        ("y ~ x + day", {}, {"at": {"x": 1}}, "'day' holds categories"),
        ("y ~ x + day", {}, {"at": {"day": "c"}}, "no level 'c'"),
        ("y ~ x + day", {}, {"at": {"dya": "a"}}, "Did you mean 'day'"),
        ("y ~ x | day", {}, {"at": {"day": "c"}}, "no prediction along 'x' at day = c"),
        ("y ~ x", {}, {"at": {"x": 1}}, "no column to solve for"),
        ("y ~ x", {}, {"at": 3}, "Give a dict"),
        ("y ~ x", {"cov": "HC3"}, {}, "classical standard errors"),
        ("y ~ x", {"weights": "w"}, {}, "each reading's weight"),
        ("y ~ x", {"weights": "w"}, {"weights": "w"}, "may read only 'x' and 'y'"),
        ("y ~ x", {"weights": "w"}, {"weights": "-1"}, "not a positive number"),
        ("y ~ x", {"where": "x == 2"}, {}, "aliased"),
        ("y ~ x", {"where": "x < 3 & day == 'a'"}, {}, "passes through every row"),
        ("y ~ x", {}, {"replicates": 0}, "one positive number"),
        ("y ~ x", {}, {"replicates": [1, 2]}, "one for each reading"),
        ("y ~ x", {}, {"replicates": 1.5}, "whole numbers"),
        ("y ~ x", {}, {"y": "high"}, "Give a number"),
        ("y ~ x", {}, {"y": np.inf}, "no finite value"),
        ("log(y) ~ x", {}, {"y": -1}, "as they were measured"),
        ("y ~ x + cut(x, 2)", {}, {}, "jumps"),
        ("y ~ I(x^2)", {}, {}, "training range of 'x'"),
        ("I((x - 20)^2 + y) ~ poly(x, 2)", {}, {}, "turns near 'x' = 19"),
    ],
)
def test_what_is_refused(formula, fitting, asking, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, STANDARDS, **fitting).inverse(**{"y": 30} | asking)


def test_a_penalised_fit_is_refused():
    with pytest.raises(lw.LeastwiseError, match="penalty"):
        lw.ridge("y ~ x", STANDARDS, alpha=1.0).inverse(30)
