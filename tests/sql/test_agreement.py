"""Each query gives in its database what `predict` gives."""

from decimal import Decimal
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import leastwise as lw
from tests.support import PENGUINS, ROOT, mixed_frame

pytestmark = pytest.mark.slow


def rows(n, seed):
    random = np.random.default_rng([seed, 1])
    start = pd.Timestamp("2023-11-20")
    frame = mixed_frame(n, seed).assign(
        k=random.integers(1, 6, n),
        m=random.integers(0, 4, n),
        flag=random.random(n) < 0.4,
        dose=random.choice([0.1, 0.3, 2.5], n),
        year=random.integers(1990, 2020, n),
        day=(start + pd.to_timedelta(random.integers(0, 500, n), "D")).date,
        week=(start + pd.to_timedelta(7 * random.integers(0, 4, n), "D")).date,
        time=start + pd.to_timedelta(random.integers(0, 600 * 10**6, n), "us"),
        far=1.7e9 + random.normal(size=n),
        other=random.choice(["a", "b"], n),
        firm=[f"firm {k}" for k in random.integers(0, 80, n)],
        shop=random.integers(1000, 1070, n),
    )
    return frame.assign(y=frame.y + 30, p=1 / (1 + np.exp(-frame.x / 9)))


def with_gaps(frame):
    random = np.random.default_rng(5)
    columns = pa.Table.from_pandas(frame).to_pydict()
    return pa.table({name: pa.array(cells, mask=random.random(len(frame)) < 0.04) for name, cells in columns.items()})


DATA = rows(1500, 0)
COMPLETE = rows(300, 1)
COMPLETE.loc[:9, "x"] = np.linspace(-12, 25, 10)
COMPLETE.loc[10:39, "g"] = "unseen"
COMPLETE.loc[30:49, ["h", "k", "firm", "shop"]] = ["w", 9, "firm 999", 7]
NEW = with_gaps(COMPLETE)


@cache
def fitted(formula):
    return lw.ols(formula, DATA)


TERMS = [
    "1",
    "x + z - 1",
    "x + g + factor(k) + flag + factor(dose) + factor(week)",
    "g * h * x + z:w + g:z",
    "g:h + x:g - 1",
    "relevel(g, ref = 'c') / x + offset(z / 2) + offset(k)",
    "firm * z + factor(shop) + g",
    "poly(x, 3) * g + poly(z, 2, raw = TRUE):w + poly(w, 12)",
    "ns(x, df = 5) + bs(z, df = 7) * h + bs(w, degree = 1, knots = c(1, 1, 1.5)) + ns(k)",
    "bs(z, degree = 10, df = 14) + ns(log(w), df = 3, intercept = TRUE) - 1",
    "cut(x, 4) + cut(k, c(1, 2, 4), right = FALSE, include.lowest = TRUE) + cut(k / m, c(-Inf, 1, 2, Inf))",
    "cut(k, c(1, 2, 3, 5), labels = c('a', 'b', 'a'), include.lowest = TRUE) + cut(dose, c(0, 0.1, 3))",
    "scale(x) * scale(log(z)) + I(k / (m + 1)) + I(1 / k) + I(x - z - (w - 1) - -2) + I(-x^2) + I(z / w / 3 * k)",
    "log(z) + log2(w) + log10(k) + log1p(z / 1e9) + sqrt(w) + exp(x / 9) + sin(x) + cos(pi * z)",
    "asinh(x) + abs(x - 5) + year(ifelse(flag, day, week))",
    "I(z^0.5) + I(w^-2) + I(2^m) + I(m^z) + I((x - 3)^11) + I(x^0 * k) + exp(-(10 * x)^2) + I(0.1^(90 * z) + z)",
    "pmin(x, z, 6) + pmax(log(m), -1) + pmin(k / m, 3) + exp(-1 / m) + I(log(m) > 0)",
    "ifelse(x > 5, z, 0) + ifelse(is.na(w), 1, w) + ifelse(m, log(m), k) + is.na(g)",
    "ifelse(x > 5, 'high', ifelse(z > 4, g, 'low')) + ifelse(k > 2, 'many', 1) + ifelse(flag, 'on', w > 1)",
    "I(x > 5 & z <= 4 | !flag) + I(k != 2) + I(2 * (g == 'a')) + I('u' != h) + I(g == other) + I(flag * x)",
    "I(g %in% c('a', 'c')) + I(k %in% c(1, 4)) + I(dose %in% c(0.1, 7)) + I(m == '2') + I((x > 4) == (z > 4))",
    "factor(k + m) + factor(log2(2^k)) * x + I(log10(10^k) >= 3):z",
    "day + factor(month(day)) + factor(weekday(day)) + year(day + 30) + I(day >= '2024-03-01')",
    "I(day - as.Date('2024-01-01')) + I(week %in% c('2023-11-27', '2023-12-04')) + I(day < as.Date('2024-05-05'))",
    "time + I(time > '2023-11-20 00:04') + ns(day, df = 3)",
    "poly(time, 2) + scale(day)",
    "poly(year, 4, raw = TRUE) + I(2 * far) + I(far^2 / 100)",
    "x + far | firm",
    "x * g | firm + factor(shop) + h",
    "1 | k + week",
    "x | g:k + year(day) + cut(z, c(0, 4, 9)) + flag + dose",
    "x | firm:h",
]


@pytest.mark.parametrize("unseen", ["nan", "average"])
@pytest.mark.parametrize("terms", TERMS)
def test_every_kind_of_term(database, terms, unseen):
    assert database.assert_agrees(fitted(f"y ~ {terms}"), NEW, unseen=unseen).mean() < 0.6


@pytest.mark.parametrize("terms", ["far * g + far:z + z", "g + g:far - 1", "time * g", "g / far"])
def test_interactions_far_from_zero(database, terms):
    fit = fitted(f"y ~ {terms}")
    database.assert_agrees(fit, NEW)
    shares = DATA.g.value_counts(normalize=True)
    average = sum(share * fit.predict(COMPLETE.assign(g=level)) for level, share in shares.items())
    np.testing.assert_allclose(database.predict(fit, COMPLETE.assign(g="new"), unseen="average"), average, rtol=1e-12)


@pytest.mark.parametrize(
    "response",
    [
        *("log(y)", "log2(y)", "log10(y + 1)", "log1p(y / 1e9)", "log1p(y)", "sqrt(y - 35)", "asinh(y)", "exp(y / 9)"),
        *("I(1 / y)", "I((y - 50)^3)", "I(y^0.3)", "scale(y)", "I(3 - y / 2)", "log(p / (1 - p))"),
    ],
)
def test_the_scale_of_the_response(database, response):
    fit = lw.ols(f"{response} ~ x + g", DATA[DATA.y > 35])
    extreme = pd.DataFrame({"x": [-1e6, -100, 100, 1e6], "g": "a"})
    database.assert_agrees(fit, NEW, scale="response")
    database.assert_agrees(fit, extreme, scale="response")


@pytest.mark.parametrize("unseen", ["nan", "average"])
@pytest.mark.parametrize(
    "formula", ["y ~ x + z + total", "y ~ far + x + later", "y ~ g * h + x", "y ~ x + one", "y ~ x + size | firm + k"]
)
def test_rows_that_an_aliased_fit_cannot_answer(database, formula, unseen):
    def widened(frame):
        size = frame.firm.str[5:].astype(float) / 7
        return frame.assign(total=frame.x + frame.z, later=frame.far + 3600, one=5.1, size=size)

    fit = lw.ols(formula, widened(DATA[(DATA.g != "a") | (DATA.h != "u")]))
    new = widened(COMPLETE)
    new.loc[::3, ["total", "later", "one", "size"]] += 0.01
    new.loc[1::30, ["total", "later", "one", "size"]] = np.nan
    assert fit.aliased
    assert 0.1 < database.assert_agrees(fit, new, unseen=unseen).mean() < 0.6


@pytest.mark.parametrize("unseen", ["nan", "average"])
def test_levels_that_the_data_does_not_connect(database, unseen):
    apart = DATA[(DATA.shop < 1035) == (DATA.k < 3)]
    assert database.assert_agrees(lw.ols("y ~ x | shop + k", apart), COMPLETE, unseen=unseen).mean() > 0.4
    age_period_cohort = lw.ols("y ~ x | k + m + cohort", DATA.assign(cohort=DATA.k + DATA.m))
    new = COMPLETE.assign(cohort=np.where(COMPLETE.flag, 4, COMPLETE.k + COMPLETE.m))
    assert 0.2 < database.assert_agrees(age_period_cohort, new, unseen=unseen).mean() < 0.6


@pytest.mark.parametrize("method", [lw.ridge, lw.lasso])
def test_penalised_weighted_and_saved(database, method, tmp_path):
    method("y ~ poly(x, 2) + g * z + firm + far", DATA, weights="w", where="k > 1", alpha=0.05).save(
        tmp_path / "m.json"
    )
    database.assert_agrees(lw.load(tmp_path / "m.json"), NEW, unseen="average")


@pytest.mark.parametrize("unseen", ["nan", "average"])
@pytest.mark.parametrize("had_gaps", [True, False])
@pytest.mark.parametrize(
    "terms",
    [
        "x * g + log(z) + I(x^2 / 9) + I(z / w) + far + day + flag + factor(k) + firm + offset(m)",
        "poly(x, 2) + ns(z, df = 3) * h + g * h + cut(w, 3) + I(x > 5)",
        "x + g | shop",
    ],
)
def test_imputation(database, terms, had_gaps, unseen):
    training = with_gaps(DATA) if had_gaps else DATA
    for method in (
        (lw.ols,) if "|" in terms else (lw.ols, partial(lw.ridge if "poly" in terms else lw.lasso, alpha=0.01))
    ):
        assert database.assert_agrees(method(f"y ~ {terms}", training, impute=True), NEW, unseen=unseen).mean() < 0.3


def test_a_model_in_an_old_format(database):
    database.assert_agrees(lw.load(ROOT / "tests" / "fixtures" / "v1-ols.json"), pd.read_csv(PENGUINS))
    with pytest.raises(lw.LeastwiseError, match="cannot tell the levels 'true' and 'True'"):
        lw.load(ROOT / "tests" / "fixtures" / "v2-values" / "text.json").to_sql("new", database.dialect)


def test_what_a_lasso_dropped_is_not_read(database):
    fit = lw.lasso("y ~ x + z + w + h + far", DATA, alpha=0.5)
    assert not database.assert_agrees(fit, COMPLETE[["x", "z"]]).any()
    fit = lw.lasso(DATA[["x", "w", "z"]].to_numpy(), DATA.y.to_numpy(), alpha=0.5)
    new = COMPLETE[["x", "w", "z"]].set_axis(["x1", "x2", "x3"], axis=1)
    np.testing.assert_allclose(database.predict(fit, new[["x1", "x3"]]), fit.predict(new), rtol=1e-12)


def test_arrays_and_frames(database):
    database.assert_agrees(lw.ols(DATA.x.to_numpy(), DATA.y.to_numpy()), NEW)
    database.assert_agrees(lw.ridge(DATA[["x", "g", "flag"]], DATA.y, alpha=1), NEW)


def test_thousands_of_terms(database):
    random = np.random.default_rng(0)
    X = 3 + random.normal(size=(30, 1550))
    fit = lw.ridge(X, random.normal(size=30), alpha=1)
    columns = X[:5].astype(np.float32).T  # so that a row fits in one of PostgreSQL's pages
    database.assert_agrees(fit, pa.table({f"x{k + 1}": column for k, column in enumerate(columns)}))


def test_thousands_of_fixed_effects(database):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"id": np.arange(12_000) // 3, "x": random.normal(size=12_000), "y": random.normal(size=12_000)}
    )
    assert not database.assert_agrees(lw.ols("y ~ x | id", frame), frame).any()


@pytest.mark.parametrize(
    ("formula", "by"),
    [
        ("log(y) ~ poly(x, 2) + h", "g"),
        ("y ~ x | h", ["k", "flag"]),
        ("cbind(y, log(p)) ~ x + h", None),
        ("cbind(y, p) ~ z", "g"),
    ],
)
def test_many_fits(database, formula, by):
    database.assert_agrees(lw.ols(formula, DATA, by=by), NEW, scale="response")


def test_a_group_without_a_fit(database):
    fits = lw.ols("y ~ x", DATA.assign(x=DATA.x.where(DATA.g != "a")), by="g")
    assert database.assert_agrees(fits, COMPLETE)[COMPLETE.g == "a"].all()


@pytest.mark.parametrize(
    ("trained", "new"),
    [
        (["a b", "é", "3", "TRUE"], [" a \t b\n", "a\u00a0b", "e\u0301", "3.0", "true", "A B", ""]),
        (["007", "7", "3.10"], ["007", "7", "3.1", "3.10"]),
        ([1, 2, 30], [1.0, 30.0, 2.5, np.nan]),
        ([1, 2, 30], ["1", "30.0", " 2", "two"]),
        ([1, 2, 2.5], [Decimal("1.00"), Decimal("2.50")]),
        ([2**60, 2**60 + 1], [2**60 + 1, 2**60, 2**60 + 2]),
        ([0.1, 0.3], np.float32([0.1, 0.3, 0.7])),
        ([0.0, np.inf, -np.inf], [np.inf, -np.inf, 1.0]),
        ([True, False], [1, 0]),
        ([0, 1], [True, False]),
        ([0, 1], [1.0, 0.0, 2.0, np.nan]),
        (["T", "F"], ["TRUE", "false"]),
        (pd.to_datetime(["2024-01-01 10:00:00.25", "1960-01-01 00:00:00.00"]),) * 2,
    ],
)
@pytest.mark.parametrize("unseen", ["nan", "average"])
def test_a_level_in_another_type_or_spelling(database, trained, new, unseen):
    levels = pd.Series(trained).repeat(3).to_numpy()
    fit = lw.ols("y ~ factor(g)", pd.DataFrame({"g": levels, "y": np.arange(len(levels)) ** 2.0}))
    assert not database.assert_agrees(fit, pa.table({"g": pa.array(new)}), unseen=unseen).all()


def test_short_floats_and_nan(database):
    fit = fitted("y ~ I(dose > 0.1) + I(0.3 == dose) + I(x > 5) + pmin(z, 5) + is.na(w)")
    new = {
        "dose": np.float32([0.1, 0.3, 2.5, 0.1]),
        "x": [1, np.nan, 9, 2],
        "z": [1, 2, np.nan, 3],
        "w": [1, 1, 1, np.nan],
    }
    new = pa.table(new)
    assert np.isnan(database.predict(fit, new)).tolist() == [False, True, True, True]
    database.assert_agrees(fitted("y ~ I(dose > 0.1) + I(0.3 == dose) + ifelse(is.na(w), 9, w)"), new)
    if database.dialect != "sqlite":  # which has no float32
        database.assert_agrees(fitted("y ~ cut(dose, c(0, 0.1, 0.3, 3))"), new)


def test_the_calendar_goes_by_local_time(database):
    hours = pd.to_timedelta(np.random.default_rng(0).integers(0, 2000, len(DATA)), "h")
    frame = DATA.assign(t=pd.Timestamp("2024-02-20", tz="Asia/Tokyo") + hours)
    fit = lw.ols("y ~ t + factor(weekday(t)) + I(t >= '2024-03-01') + I(t < '2024-04-01 00:00+00:00')", frame)
    if database.dialect != "sqlite":  # where each time has its offset
        database.connection.execute("SET TimeZone = 'Asia/Tokyo'")
    database.assert_agrees(fit, frame)


@pytest.mark.parametrize(
    "term", ["log(x)", "log2(x)", "log1p(x - 1)", "sqrt(x - 1)", "I(1 / x)", "I((x - 1)^0.5)", "I(x^-1)"]
)
def test_an_undefined_value_gives_null_and_stops_nothing(database, term):
    fit = lw.ols(f"y ~ {term}", DATA.assign(x=DATA.z))
    values = database.predict(fit, pd.DataFrame({"x": [0, 2]}))
    np.testing.assert_allclose(values, [np.nan, fit.predict({"x": 2})[0]], rtol=1e-12)


@pytest.mark.parametrize("impute", [False, True])
def test_chosen_terms_and_principal_components(database, impute):
    formula = "y ~ x * g + ns(z, df = 3) + w + factor(k)"
    data = with_gaps(DATA)
    search = lw.subsets(formula, data, method="forward", impute=impute)
    for fit in (lw.pcr(formula, data, components=5, impute=impute), *map(search.best, search.table()["size"][::3])):
        database.assert_agrees(fit, NEW)
        database.assert_agrees(fit, NEW, unseen="average")
