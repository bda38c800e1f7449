"""Rolling windows, against a refit of each window's rows."""

import json
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.many.windows import fitting, solver
from leastwise.store.files import checksum
from tests.batches import batches_of
from tests.support import close

pytestmark = pytest.mark.filterwarnings("ignore::leastwise.LeastwiseWarning")
slow = pytest.mark.slow


def panel(seed=0, periods=24):
    """Three stocks, in no order, with several rows in some periods and none in others. Stock c starts late."""
    rng = np.random.default_rng(seed)
    n = periods * 9
    frame = pd.DataFrame({"stock": rng.choice(list("abc"), n), "t": rng.integers(periods, size=n)})
    frame = frame.assign(x=rng.normal(size=n) + frame.t, z=rng.normal(size=n), g=rng.choice(list("uvw"), n))
    frame = frame.assign(y=frame.x * np.cos(frame.t / 9) + rng.normal(size=n), w=rng.integers(1, 4, n))
    is_absent = ((frame.stock == "b") & frame.t.between(9, 12)) | ((frame.stock == "c") & (frame.t < 5))
    return frame[~is_absent].reset_index(drop=True)


def windows_of(frame, length):
    """Each full window's key and rows."""
    times = sorted(set(frame.t))
    for stock, own in frame.groupby("stock"):
        for last in sorted(set(own.t)):
            first = times.index(last) - length + 1
            if first >= times.index(own.t.min()):
                yield (stock, last), own[own.t.between(times[first], last)].sort_values("t", kind="stable")


def series(n=120, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    return X, 1 + X @ [2.0, -1.0] + rng.normal(size=n)


def rational_fit(X, y, intercept):
    """The coefficients and standard errors, by Gauss-Jordan elimination in rational arithmetic."""
    Z = np.array(
        [[Fraction(value) for value in row] for row in np.column_stack([*[np.ones(len(y))] * intercept, X, y])]
    )
    gram, p = Z.T @ Z, Z.shape[1] - 1
    table = np.hstack([gram[:p], np.eye(p, dtype=int).astype(object)])
    for k in range(p):
        table[k] /= table[k, k]
        table[np.arange(p) != k] -= np.outer(table[np.arange(p) != k, k], table[k])
    noise = (gram[p, p] - gram[p, :p] @ table[:, p]) / (len(y) - p)
    return table[:, p].astype(float), np.sqrt((noise * table[:, p + 1 :].diagonal()).astype(float))


@slow
@pytest.mark.parametrize(
    ("call", "formula", "options", "is_together"),
    [
        (lw.ols, "y ~ x + z", {}, True),
        (lw.ols, "y ~ x * z - 1", {"weights": "w"}, True),
        (lw.ols, "y ~ 1", {}, True),
        (lw.ols, "y ~ exp(z) + t + g", {"weights": "w", "weight_kind": "frequency"}, True),
        (lw.ridge, "y ~ x + z + g", {"alpha": 3.0, "weights": "w"}, True),
        (lw.ridge, "y ~ x + z", {"alpha": 3.0, "standardize": False, "unpenalized": "x"}, True),
        (lw.ols, "y ~ x + z", {"cov": "HC3"}, False),
        (lw.ols, "y ~ x", {"cov": "HAC", "lags": 1, "time": "t"}, False),
        (lw.ols, "y ~ x", {"cluster": "t"}, False),
        (lw.ols, "y ~ x | g", {}, False),
        (lw.ols, "y ~ scale(x) + poly(z, 2)", {}, False),
        (lw.ols, "y ~ x + offset(z)", {}, False),
        (lw.ols, "y ~ x + z", {"bounds": (0, None)}, False),
        (lw.ridge, "y ~ x + z", {"alpha": [0.1, 10], "time": "t"}, False),
    ],
)
def test_each_window_and_forecast_is_that_of_a_separate_fit(call, formula, options, is_together, tmp_path):
    frame = panel()
    fitted = call(formula, frame, window=10, by="stock", **options | {"time": "t"})
    assert bool(fitted._parts.joint_fits) == is_together
    fitted.save(tmp_path / "fits.json")
    fits = lw.load(tmp_path / "fits.json")
    assert str(fits) == str(fitted)
    windows = dict(windows_of(frame, 10))
    assert list(fits) == list(windows)
    expected = np.full((len(frame), 3), np.nan)
    for k, ((stock, last), rows) in enumerate(windows.items()):
        later = frame[(frame.stock == stock) & (frame.t > last)]
        expected[later.index] = np.nan
        if (stock, last) in fits.failed:
            with pytest.raises(lw.LeastwiseError):
                call(formula, rows, **options)
            continue
        one = call(formula, rows, **options)
        columns = [fits.terms.index(term) for term in one.terms]
        close(fits.coef[k, columns], one.coef, 1e-10)
        close([fits.n[k], fits.r2[k], fits[stock, last].r2], [one.n, one.r2, one.r2], 1e-10, 1e-14)
        if call is lw.ols and "bounds" not in options:
            close(fits.se[k, columns], one.se, 1e-10)
            close(fits[stock, last].aic, one.aic, 1e-10)
        if len(later) and "bounds" not in options:
            expected[later.index] = np.column_stack(list(one.interval(later).to_dict().values())).astype(float)
        elif len(later):
            expected[later.index, 0] = one.predict(later)
    close(fits.predict(frame), expected[:, 0], 1e-9)
    if "bounds" not in options:
        close(fits.interval(frame)["upper"], expected[:, 2], 1e-9)


@slow
@pytest.mark.parametrize("kind", ["huge x", "huge y", "huge both", "prices", "trend", "collinear", "tiny", "vast"])
@pytest.mark.parametrize("intercept", [True, False])
def test_ten_digits_against_rational_arithmetic(kind, intercept):
    X, y = series(60)
    if kind in ("huge x", "huge both"):
        X[25, 0] = 1e15
    if kind in ("huge y", "huge both"):
        y[25] = 2e15
    if kind == "prices":
        X, y = X.cumsum(axis=0) + 1e9, y.cumsum() + 1e9
    if kind == "trend":
        X[:, 0] += 1e4 * np.arange(60)
        y += 3e4 * np.arange(60)
    if kind == "collinear":
        X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    X *= {"tiny": 1e-140, "vast": 1e140}.get(kind, 1.0)
    fits = lw.ols(X, y, window=12, intercept=intercept)
    assert list(fits) == list(range(11, 60))
    for k in range(len(fits)):
        coef, se = rational_fit(X[k : k + 12], y[k : k + 12], intercept)
        close(fits.coef[k], coef, 1e-10)
        close(fits.se[k], se, 1e-10)
    if intercept and kind in ("prices", "trend", "huge x", "huge y"):
        assert not fits._parts.singles


def test_a_huge_row_leaves_the_bits_of_other_windows_alone():
    X, y = series()
    before = lw.ols(X, y, window=20).coef
    X[50], y[50] = 1e20, -1e20
    is_apart = np.r_[:31, 51:101]
    assert (lw.ols(X, y, window=20).coef[is_apart] == before[is_apart]).all()


def test_a_constant_column_acts_as_the_intercept():
    X, y = series()
    X[30:60, 0] = 2.5
    X[70:100, 1] = 0.0
    fits = lw.ols(X, y, window=20, intercept=False)
    for k in (0, 35, 75):
        one = lw.ols(X[k : k + 20], y[k : k + 20], intercept=False)
        close([*fits.coef[k], *fits.se[k], fits.r2[k]], [*one.coef, *one.se, one.r2], 1e-10)


def test_constant_stretches_are_aliased():
    X, y = series()
    X[30:60, 0] = 1234.567
    y[80:110] = 0.1
    fits = lw.ols(X, y, window=20)
    assert np.flatnonzero(np.isnan(fits.coef[:, 1])).tolist() == list(range(30, 41))
    assert np.flatnonzero(np.isnan(fits.r2)).tolist() == list(range(80, 91))
    assert not fits._parts.singles
    for k in (35, 85):
        one = lw.ols(X[k : k + 20], y[k : k + 20])
        close([fits.coef[k], fits.se[k]], [one.coef, one.se], 1e-10)


@slow
@pytest.mark.parametrize("call", [lw.ols, lambda *data, **options: lw.ridge(*data, alpha=1, **options)])
def test_absent_levels_are_as_in_a_separate_fit(call):
    X, y = series(60)
    frame = pd.DataFrame({"x": X[:, 0], "y": y, "g": list("uvw" * 5 + "uv" * 8 + "vw" * 7 + "uvw" * 5)})
    fits = call("y ~ x + g", frame, window=10)
    forecasts = fits.predict(frame)
    for k in range(50):
        one = call("y ~ x + g", frame[k : k + 10])
        by_term = dict(zip(one.terms, one.coef, strict=True))
        close(fits.coef[k], [by_term.get(term, np.nan) for term in fits.terms], 1e-10)
        close(forecasts[k + 10], one.predict(frame[k + 10 : k + 11])[0], 1e-10)


@slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x + g", {}), ("y ~ ns(x, 2) + scale(z)", {}), ("y ~ x + z", {"impute": True}), ("y ~ cut(z, 2)", {})],
)
def test_the_future_changes_no_forecast(formula, options):
    frame = panel()
    frame.loc[::7, "z"] = np.nan
    changed = frame.copy()
    changed.loc[frame.t >= 15, ["x", "z", "y"]] *= 100
    one, other = (
        lw.ols(formula, each, window=8, time="t", **options).predict(frame[frame.t <= 15]) for each in (frame, changed)
    )
    assert np.isfinite(one).sum() > 30
    close(one, other, 1e-12)


@pytest.mark.parametrize(
    "spell",
    [
        lambda t: t * 0.1,
        lambda t: (t * 0.1).astype(np.float32),
        lambda t: t + 2**60,
        lambda t: pd.Timestamp("2020-01-01") + pd.to_timedelta(t, "D"),
        lambda t: pd.Timestamp("2020-01-01") + pd.to_timedelta(t * 7, "min"),
        lambda t: t.map(lambda k: f"{2020 + k // 12}M{k % 12 + 1}"),
        lambda t: pd.Categorical.from_codes(t, [f"{c}x" for c in "zyxwvutsrqponmlkjihgfedc"], ordered=True),
    ],
)
def test_any_kind_of_time_and_later_periods(spell, tmp_path):
    frame = panel()
    is_known = (frame.t < 20) & (frame.t != 14)
    plain = lw.ols("y ~ x", frame[is_known], window=6, time="t")
    frame_spelt = frame.assign(t=spell(frame.t))
    lw.ols("y ~ x", frame_spelt[is_known], window=6, time="t").save(tmp_path / "fits.json")
    fits = lw.load(tmp_path / "fits.json")
    close([fit.coef for fit in fits.values()], plain.coef, 1e-10)
    close(fits.predict(frame_spelt), plain.predict(frame), 1e-12)
    close(plain.predict(frame[frame.t >= 20]), plain[19].predict(frame[frame.t >= 20]), 1e-12)
    close(plain.predict(frame[frame.t == 14]), plain[13].predict(frame[frame.t == 14]), 1e-12)
    close(fits[frame_spelt.t[frame.t == 9].iloc[0]].coef, plain[9].coef, 1e-12)


def test_rows_are_the_periods_without_times(tmp_path):
    frame = panel()
    frame.loc[::11, "y"] = np.nan
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with batches_of(200):
        fits = lw.ols("y ~ x", tmp_path / "rows.csv", window=15, by="stock", where="z < 1")
        fits.write_predictions(tmp_path / "rows.csv", tmp_path / "out.csv")
    used = frame[frame.z < 1].dropna()
    assert list(fits) == [(stock, row) for stock, own in used.groupby("stock") for row in own.index[14:]]
    own = used[used.stock == "b"]
    one = lw.ols("y ~ x", own[3:18])
    close(fits["b", own.index[17]].coef, one.coef, 1e-10)
    close(pd.read_csv(tmp_path / "out.csv").iloc[own.index[18], -1], one.predict(own[18:19])[0], 1e-10)
    assert any("reaches further back" in note for note in fits.notes)
    with pytest.warns(lw.LeastwiseWarning, match="a row's period is its number"):
        fits.predict(frame[-5:])


@pytest.mark.parametrize("weights", [None, "w"])
def test_scores_pool_each_groups_forecasts(weights):
    frame = panel()
    fits = lw.ols("y ~ x", frame, window=8, time="t", by="stock", weights=weights)
    frame.loc[::9, "y"] = np.nan
    errors = fits.errors(frame, weights=weights)
    assert errors["stock"].tolist() == list("abc")
    bounds = {name: fits.interval(frame)[name] for name in ("fit", "lower", "upper")}
    for k, (_, own) in enumerate(frame.assign(**bounds).dropna().groupby("stock")):
        w = own.w if weights else np.ones(len(own))
        mse = np.average((own.y - own.fit) ** 2, weights=w)
        r2 = 1 - mse / np.cov(own.y, aweights=w, ddof=0)
        expected = [len(own), mse**0.5, r2, own.y.between(own.lower, own.upper).mean()]
        close([errors[name][k] for name in ("n", "rmse", "r2", "coverage")], expected, 1e-10)
    close(fits.score(frame, weights=weights), errors["r2"], 1e-12)


def test_rows_without_a_group_or_a_time_are_nan_with_a_warning():
    fits = lw.ols("y ~ x", panel(), window=8, time="t", by="stock")
    with pytest.warns(lw.LeastwiseWarning, match="2 rows are NaN.*stock d.*missing 't'"):
        forecasts = fits.predict({"stock": list("daaa"), "t": [30, None, 30, 0], "x": [20.0] * 4})
    assert np.isnan(forecasts).tolist() == [True, True, False, True]


def test_tasks_and_threads_change_nothing(monkeypatch):
    X, y = series(3_000)
    whole = lw.ols(X, y, window=50)
    monkeypatch.setattr(solver, "_CACHED_CELLS", 1)
    monkeypatch.setattr(solver.WindowEquations.at_a_time, "__defaults__", (20_000,))
    fits = lw.ols(X, y, window=50)
    close([fits.coef, fits.se], [whole.coef, whole.se], 1e-10)
    close(fits.predict(X), whole.predict(X), 1e-10)
    lw.set_threads(1)
    try:
        assert (lw.ols(X, y, window=50).coef == fits.coef).all()
    finally:
        lw.set_threads(None)


def test_printout_table_and_notes():
    frame = panel()
    frame = frame[(frame.t != 3) & ((frame.stock != "c") | (frame.t > 20))]
    fits = lw.ols("y ~ x", frame, window=8, time="t", by="stock")
    assert f"in {len(fits)} windows of 8 periods, for 2 groups by stock" in str(fits)
    assert ["unevenly spaced" in fits.notes[0], "Left out 1 group" in fits.notes[1]] == [True, True]
    table = fits.table()
    assert list(zip(table["stock"], table["`t`"], strict=True))[::2] == list(fits)
    assert fits.by == ("stock",)
    assert ("a", 2) not in fits
    with pytest.raises(KeyError, match=r"There is no window.*from \('a', 8\)"):
        fits["a", 99]


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"window": 0}, "whole number of periods"),
        ("y ~ x", {"window": "30D"}, "whole number of periods"),
        ("y ~ x", {"window": 10**30, "time": "t"}, "the rows have 24 periods"),
        ("y ~ x", {"window": 150, "by": "stock"}, "no group spans"),
        ("y ~ x", {"by": "t", "time": "t"}, "column of times"),
        ("y ~ x", {"where": "x > 1000"}, "No row meets"),
        ("y ~ x", {"cv": [([0, 1], [2])]}, "splits in cv"),
        ("y ~ log(z)", {}, r"row \d+"),
        ("cbind(y, z) ~ x", {}, "one response"),
        ("scale(y) ~ x", {}, "other units"),
        ("y ~ x", {"window": 2, "cv": 5}, "No window could be fitted"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, panel(), **{"window": 5} | options)


def test_other_refusals(monkeypatch):
    frame = panel()
    fits = lw.ols("y ~ x", frame, window=5, time="t")
    monkeypatch.setattr(fitting, "MAX_SINGLY_FITTED", 10)
    for use, message in [
        (lambda: lw.ols(lw.summarize("y ~ x", frame), window=5), "summary"),
        (lambda: lw.ols("y ~ x", frame, window=9, cov="HC3"), "one at a time"),
        (lambda: lw.ols("y ~ x", frame, window=5, time=frame.t).predict(frame), "given as an array"),
        (lambda: fits.to_sql("rows"), "no SQL"),
        (lambda: fits.predict(frame[["x"]]), "'t'"),
        (lambda: fits.predict(frame.assign(t=pd.Timestamp("2020-01-01"))), "held numbers"),
        (lambda: fits.score(frame[frame.t < 3]), "no rows to score"),
        (lambda: fits.score(frame, scale="response"), "model's scale"),
    ]:
        with pytest.raises(lw.LeastwiseError, match=message):
            use()


def test_a_saved_window_beyond_the_rows_is_damage(tmp_path):
    X, y = series()
    envelopes = []
    for count in (120, 100):
        lw.ols(X[:count], y[:count], window=20).save(tmp_path / "fits.json")
        envelopes.append(json.loads((tmp_path / "fits.json").read_text()))
    long, short = (envelope["content"] for envelope in envelopes)
    long["windows"]["together"]["rows"] = short["windows"]["together"]["rows"]
    (tmp_path / "fits.json").write_text(json.dumps(envelopes[0] | {"sha256": checksum(long)}))
    with pytest.raises(lw.LeastwiseError, match="damaged: its windows"):
        lw.load(tmp_path / "fits.json")
