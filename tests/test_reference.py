"""NIST's certified values, R's values and the worked examples."""

import warnings

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from leastwise.textbook import RidgeRegression
from tests.support import close, shared, shared_json

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]
FITS = {
    "advertising_simple": "sales ~ TV",
    "advertising_multiple": "sales ~ TV + radio + newspaper",
    "advertising_interaction": "sales ~ TV * radio",
    "advertising_no_intercept": "sales ~ TV + radio - 1",
    "advertising_rank_deficient": "sales ~ TV + radio + total + newspaper",
    "advertising_weighted": "sales ~ TV + radio",
    "advertising_zero_weights": "sales ~ TV + radio",
    "auto_simple": "mpg ~ horsepower",
    "auto_poly": "mpg ~ poly(horsepower, 3)",
    "auto_poly_raw": "mpg ~ horsepower + I(horsepower^2)",
    "auto_log_factor": "log(mpg) ~ log(horsepower) + log(weight) + year + factor(origin)",
    "cement_full": "y ~ x1 + x2 + x3 + x4",
    "credit_factors": "Balance ~ Income + Limit + Rating + Age + Student + Ethnicity",
    "credit_interaction": "Balance ~ Income * Student + Student * Ethnicity",
    "hitters_full": "Salary ~ . - Player",
    "prostate_train": "lpsa ~ . - train",
}
NESTED = {
    "advertising_multiple": ["sales ~ TV"],
    "advertising_interaction": ["sales ~ TV", "sales ~ TV + radio"],
    "auto_poly": ["mpg ~ horsepower"],
    "credit_factors": ["Balance ~ Income + Limit + Rating + Age + Student"],
    "prostate_train": ["lpsa ~ lcavol + lweight + lbph + svi"],
}


@pytest.mark.parametrize("name", NIST)
def test_nist_digits(name):
    certified = shared_json("reference/nist/certified.json")["sets"][name]
    fit = lw.ols(certified["r_formula"], shared(f"reference/nist/{name}.csv"))
    for found, text in ((fit.coef, certified["coef"]), (fit.se, certified["se"])):
        right = np.array(text, dtype=float)
        assert (np.abs(found - right) <= 1e-13 * np.where(right == 0, 1, np.abs(right))).all()
    close(fit.r2, float(certified["r_squared"]), 1e-13)


@pytest.mark.parametrize("number", range(9))
@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_worked_examples(number):
    case = shared_json("cases/worked_examples.json")[number]
    X, y = case["X"], case["y"]
    options = {key: case[key] for key in ("alpha", "intercept", "penalize_intercept")}
    fit = lw.ridge(X, y, standardize=False, **options)
    close(fit.coef, case["coef"], 1e-15)
    close(fit.residuals(X, y), case["residuals"], 1e-14, 1e-25)
    close([fit.rss, fit.score(X, y)], [case["rss"], case["r2"]], 1e-14)
    if "X_new" in case:
        close(fit.predict(case["X_new"]), case["predicted"], 1e-15)
    if "se" in case:
        plain = lw.ols(X, y)
        close(
            [*plain.se, plain.sigma, plain.adj_r2, plain.tss],
            [*case["se"], *map(case.get, ("sigma", "adj_r2", "tss"))],
            1e-14,
        )
    if known := case.get("known_variance"):
        plain = lw.ols(X, y, sigma2=known["sigma2"])
        close(plain.se, known["se"], 1e-14)
        close(plain.confint(), known["ci95"], 1e-13)
    if "score" in case:
        model = RidgeRegression().fit(X, y, case["alpha"])
        close([*model.w, model.score(case["X_new"], case["y_new"])], [*case["coef"], case["score"]], 1e-14)


def prepared(name, reference):
    """The data and the weights, as the R code has them."""
    path = shared("reference/" + reference["data"])
    frame = pd.read_csv(path, na_values=["?"], engine="pyarrow")
    if "prostate" in name:
        columns = frame.columns[:8] if name == "prostate_train" else []
        frame[columns] = (frame[columns] - frame[columns].mean()) / frame[columns].std()
        return frame[frame.train == "T"], None
    if name.endswith("weighted"):
        return frame.assign(w=1 / (10 + frame.TV)), "w"
    if name.endswith("zero_weights"):
        return frame.assign(w=np.arange(1, 201) % 4), "w"
    if name.endswith("deficient"):
        return frame.assign(total=frame.TV + frame.radio), None
    return (frame.dropna() if name in ("auto_poly", "auto_log_factor") else path), None


@pytest.fixture(params=FITS)
def case(request):
    name = request.param
    reference = shared_json(f"reference/expected/{name}.json")
    data, weights = prepared(name, reference)

    def fit(formula=FITS[name], **options):
        return lw.ols(formula, data, weights=weights, **options)

    return name, fit, data, reference, {key: item["value"] for key, item in reference["results"].items()}


def test_r_summary(case):
    _, fit, _, reference, results = case
    fit, summary = fit(), reference["summary"]
    assert fit.terms == summary["terms"]
    assert (fit.n, fit.n_dropped, fit.df_resid) == (summary["n"], summary["n_dropped_missing"], summary["df_residual"])
    for key in ("coef", "se", "t", "p", "sigma", "rss", "r2", "adj_r2", "f", "f_p"):
        close(getattr(fit, key), summary[key])
    for key in ("loglik", "aic", "bic"):
        close(getattr(fit, key), results[key])
    for key, level in (("confint", 0.95), ("confint_90", 0.9)):
        if key in results:
            close(np.asarray(fit.confint(level)).T, list(results[key].values())[1:])
    if "vcov" in results:
        close(fit.vcov, list(results["vcov"].values())[1:])


def test_r_robust_errors(case):
    _, fit, _, _, results = case
    choices = {f"se_hc{k}": {"cov": f"HC{k}"} for k in range(4)}
    choices |= {f"se_cluster_year_hc{k}": {"cov": f"HC{k}", "cluster": "year"} for k in range(2)}
    for key in choices.keys() & results.keys():
        se = fit(**choices[key]).se
        close(se[~np.isnan(se)], results[key]["values"])


def test_r_anova_and_vif(case):
    name, fit, _, _, results = case
    for key, kind in (("anova_sequential", 1), ("anova_type2", 2)):
        if key in results:
            table = fit().anova(kind)
            present = table["df"] > 0
            assert table["term"][present].tolist() == results[key]["rows"]
            for ours, theirs in (("df", "Df"), ("sum_sq", "Sum Sq"), ("f", "F value"), ("p", "Pr(>F)")):
                close(table[ours][present], results[key][theirs])
    if "vif" in results:
        close(fit().vif()["vif"], results["vif"].get("values") or results["vif"]["GVIF"])
    if "anova_nested" in results:
        comparison = lw.compare(*map(fit, NESTED[name]), fit())
        for ours, theirs in (("rss", "RSS"), ("df", "Df"), ("sum_sq", "Sum of Sq"), ("f", "F"), ("p", "Pr(>F)")):
            close(comparison[ours], results["anova_nested"][theirs])


def test_r_influence_and_checks(case):
    name, fit, data, _, results = case
    fit = fit()
    table = fit.influence(data)
    names = {
        "hatvalues": "leverage",
        "rstandard": "standardized",
        "rstudent": "studentized",
        "cooks_distance": "cooks_distance",
    }
    for theirs in names.keys() & results.keys():
        close(table[names[theirs]][:10], results[theirs]["values"])
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        residuals = fit.residuals(data)
    close(residuals[~np.isnan(residuals)][:10], results["residuals"]["values"])
    if "press" in results and "weight" not in name:
        close(np.sum(table["loo_residual"] ** 2), results["press"])
    checks = fit.check(data)
    if "durbin_watson" in results:
        close(checks["autocorrelation"].value, results["durbin_watson"])
    found = checks["unequal variance"]
    if "breusch_pagan_studentized" in results and fit.has_intercept and found.figure == "Breusch-Pagan":
        close([found.value, found.p], [results["breusch_pagan_studentized"][key] for key in ("statistic", "p")])


@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_r_intervals(case):
    name, fit, _, reference, results = case
    weights = {"advertising_weighted": [0.01, 0.1, 0.0025], "advertising_zero_weights": [1, 2, 3]}.get(name)
    for kind in ("confidence", "prediction"):
        if right := results.get(f"predict_{kind}"):
            found = fit().interval(pd.DataFrame(reference["new"]), kind, weights=weights)
            close(np.asarray(found).T, [right["fit"], right["lwr"], right["upr"]])


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("advertising_weighted", "sales ~ ."),
        ("cement", "y ~ ."),
        ("gasoline", "octane ~ ."),
        ("hitters", "Salary ~ . - Player"),
        ("prostate", "lpsa ~ . - train"),
    ],
)
def test_r_ridge(name, formula):
    reference = shared_json(f"reference/expected/ridge_{name}.json")
    data, weights = prepared(name, reference)
    for right in reference["closed_form"]["fits"]:
        options = {"standardize": right["scale"] != "none", "weights": weights}
        fit = lw.ridge(formula, data, alpha=right["lambda"], **options)
        assert fit.terms[1:] == reference["terms"]
        close([*fit.coef, fit.rss, fit.df], [right["intercept"], *right["coef"], right["rss"], right["df"]])
        searched = lw.ridge(formula, data, alpha=[right["lambda"]], cv="loo", **options)
        total = data.w.sum() if weights else fit.n
        close([searched.cv["mse"][0] * total, searched.cv["df"][0]], [right["press"], right["df"]])
        close(np.asarray(searched.path)[0, 2:], fit.coef)
        if not weights:
            close(np.sum(fit.influence(data)["loo_residual"] ** 2), right["press"])


HOUSES = "sale_price ~ floor_area + rooms + temp_diff"


@pytest.mark.parametrize(
    "name",
    [
        "padded-cells.csv",
        "title-rows.csv",
        "title-rows.xlsx",
        "semicolons-decimal-comma-thousands-points.csv",
        "cp1252-crlf-title-semicolons-decimal-comma.csv",
        "utf16-tabs.tsv",
        "total-row.csv",
    ],
)
def test_sample_files_read_as_the_clean_one(name):
    clean = pd.read_csv(shared("cases/files/clean.csv"), engine="pyarrow")
    close(lw.ols(HOUSES, shared(f"cases/files/{name}")).coef, lw.ols(HOUSES, clean).coef, 1e-15)


@pytest.mark.parametrize(
    ("name", "formula", "message"),
    [
        ("word-in-number-cell.csv", HOUSES, "'sale_price' has 'about 2600.89' at line 2 "),
        ("text-after-row-1000.xlsx", "y ~ x", r"Column '[xy]' has '.+' at line \d{4} "),
        ("unquoted-decimal-comma-one-row.csv", HOUSES, "Line 6 of"),
        ("ambiguous-thousands-point.csv", HOUSES, "'2.600' at line 2 .*--decimal"),
    ],
)
def test_sample_files_that_are_refused(name, formula, message):
    with pytest.raises(lw.LeastwiseError, match=message):
        lw.ols(formula, shared(f"cases/files/{name}"))


def test_sample_files_with_gaps_and_a_late_decimal():
    assert lw.ols(HOUSES, shared("cases/files/na-spellings.csv")).dropped == {"floor_area": 5}
    path = shared("cases/files/integers-then-decimal.csv")
    close(lw.ols("y ~ x", path).coef, lw.ols("y ~ x", pd.read_csv(path)).coef, 1e-14)
