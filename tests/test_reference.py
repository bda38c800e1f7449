"""NIST's certified values, and R's values for published data. Both are kept beside the checkout.

Each test names the models that it is for, so that a value missing from a file fails it.
"""

import warnings

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.diagnostic import het_breuschpagan

import leastwise as lw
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
WEIGHTED = ["advertising_weighted", "advertising_zero_weights"]
UNUSUAL = [*WEIGHTED, "advertising_no_intercept", "advertising_rank_deficient"]
WITH_TYPE_2_AND_VIF = [
    "advertising_multiple",
    "advertising_weighted",
    "auto_log_factor",
    "cement_full",
    "credit_factors",
    "hitters_full",
]


def on(*names):
    return pytest.mark.parametrize("case", names, indirect=True)


def on_all_but(*names):
    return on(*(name for name in FITS if name not in names))


@pytest.mark.parametrize("name", NIST)
def test_nist_digits(name):
    certified = shared_json("reference/nist/certified.json")["sets"][name]
    fit = lw.ols(certified["r_formula"], shared(f"reference/nist/{name}.csv"))
    for found, text in ((fit.coef, certified["coef"]), (fit.se, certified["se"])):
        right = np.array(text, dtype=float)
        assert (np.abs(found - right) <= 1e-13 * np.where(right == 0, 1, np.abs(right))).all()
    close(fit.r2, float(certified["r_squared"]), 1e-13)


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


class Case:
    def __init__(self, name):
        self.name = name
        self.reference = shared_json(f"reference/expected/{name}.json")
        self.results = {key: item["value"] for key, item in self.reference["results"].items()}
        self.data, self.weights = prepared(name, self.reference)

    def fit(self, formula=None, **options):
        return lw.ols(formula or FITS[self.name], self.data, weights=self.weights, **options)

    def columns(self, key):
        """Of one of R's tables, without its row names."""
        return list(self.results[key].values())[1:]


@pytest.fixture
def case(request):
    return Case(request.param)


@pytest.mark.slow
@on(*FITS)
def test_r_summary(case):
    fit = case.fit()
    summary = case.reference["summary"]
    assert fit.terms == summary["terms"]
    assert (fit.n, fit.n_dropped, fit.df_resid) == (summary["n"], summary["n_dropped_missing"], summary["df_residual"])
    for key in ("coef", "se", "t", "p", "sigma", "rss", "r2", "adj_r2", "f", "f_p"):
        close(getattr(fit, key), summary[key])
    for key in ("loglik", "aic", "bic"):
        close(getattr(fit, key), case.results[key])
    close(np.asarray(fit.confint()).T, case.columns("confint"))


@on("advertising_multiple")
def test_r_covariance_and_another_level(case):
    close(case.fit().vcov, case.columns("vcov"))
    close(np.asarray(case.fit().confint(0.9)).T, case.columns("confint_90"))


@pytest.mark.slow
@on_all_but("advertising_rank_deficient")
def test_r_robust_errors(case):
    for k in range(4):
        close(case.fit(cov=f"HC{k}").se, case.results[f"se_hc{k}"]["values"])


@on("auto_log_factor")
def test_r_clustered_errors(case):
    for k in range(2):
        close(case.fit(cov=f"HC{k}", cluster="year").se, case.results[f"se_cluster_year_hc{k}"]["values"])


def assert_anova(table, right):
    has_df = table["df"] > 0
    assert table["term"][has_df].tolist() == right["rows"]
    for ours, theirs in (("df", "Df"), ("sum_sq", "Sum Sq"), ("f", "F value"), ("p", "Pr(>F)")):
        close(table[ours][has_df], right[theirs])


@pytest.mark.slow
@on(*FITS)
def test_r_sequential_anova(case):
    assert_anova(case.fit().anova(1), case.results["anova_sequential"])


@on(*WITH_TYPE_2_AND_VIF, "advertising_interaction", "credit_interaction")
def test_r_type_2_anova(case):
    assert_anova(case.fit().anova(2), case.results["anova_type2"])


@pytest.mark.slow
@on(*WITH_TYPE_2_AND_VIF, "auto_poly_raw", "prostate_train")
def test_r_vif(case):
    right = case.results["vif"]
    close(case.fit().vif()["vif"], right.get("values") or right["GVIF"])


@on(*NESTED)
def test_r_nested_models(case):
    comparison = lw.compare(*map(case.fit, NESTED[case.name]), case.fit())
    for ours, theirs in (("rss", "RSS"), ("df", "Df"), ("sum_sq", "Sum of Sq"), ("f", "F"), ("p", "Pr(>F)")):
        close(comparison[ours], case.results["anova_nested"][theirs])


@pytest.mark.slow
@on(*FITS)
def test_r_influence(case):
    fit = case.fit()
    table = fit.influence(case.data)
    names = {
        "hatvalues": "leverage",
        "rstandard": "standardized",
        "rstudent": "studentized",
        "cooks_distance": "cooks_distance",
    }
    for theirs, ours in names.items():
        close(table[ours][:10], case.results[theirs]["values"])
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        residuals = fit.residuals(case.data)
    close(residuals[~np.isnan(residuals)][:10], case.results["residuals"]["values"])


@pytest.mark.slow
@on_all_but(*WEIGHTED)
def test_r_press(case):
    close(np.sum(case.fit().influence(case.data)["loo_residual"] ** 2), case.results["press"])


@pytest.mark.slow
@on_all_but(*UNUSUAL, "prostate_train")
def test_r_checks(case):
    fit = case.fit()
    checks = fit.check(case.data)
    rows = fit.influence(case.data)
    koenker = case.results["breusch_pagan_studentized"]
    # The check shows the graver of two tests. R's files lack the second, so statsmodels stands in.
    by_figure = {
        "Breusch-Pagan": (koenker["statistic"], koenker["p"]),
        "White, on the fitted values": het_breuschpagan(rows["residual"], np.vander(rows["fitted"], 3))[:2],
    }
    finding = checks["unequal variance"]
    if finding.figure == "ratio of standard errors":
        ratios = case.fit(cov="HC2").se / fit.se
        close(finding.value, ratios[np.abs(ratios - finding.value).argmin()])
    else:
        close([finding.value, finding.p], by_figure[finding.figure])


@pytest.mark.slow
@on_all_but("advertising_rank_deficient", "hitters_full", "prostate_train")
@pytest.mark.filterwarnings("ignore:Extrapolation")
def test_r_intervals(case):
    weights = {"advertising_weighted": [0.01, 0.1, 0.0025], "advertising_zero_weights": [1, 2, 3]}.get(case.name)
    for kind in ("confidence", "prediction"):
        right = case.results[f"predict_{kind}"]
        bounds = case.fit().interval(
            pd.DataFrame(case.reference["new"]), kind, weights=weights if kind == "prediction" else None
        )
        close(np.asarray(bounds).T, [right["fit"], right["lwr"], right["upr"]])


@pytest.mark.slow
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
    assert reference["closed_form"]["fits"]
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
