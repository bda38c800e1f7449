"""R's values for made-up data. make.R makes both."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import leastwise as lw
from tests.support import close

HERE = Path(__file__).parent
R = json.loads((HERE / "values.json").read_text())
TALL = HERE / "tall.csv"
DIGITS = 1e-10
ERRORS = {
    "classical": {},
    **{f"HC{k}": {"cov": f"HC{k}"} for k in range(4)},
    **{f"cluster_HC{k}": {"cov": f"HC{k}", "cluster": "firm"} for k in range(2)},
}
SLOPES = ("x", "I(x^2)", "log(z)")
FIGURES = ("coef", "se", "t", "p", "vcov", "sigma", "rss", "r2", "adj_r2", "f", "f_p", "loglik", "aic", "bic")
every_model = pytest.mark.parametrize("model", R["models"].values(), ids=R["models"])
every_ridge = pytest.mark.parametrize("model", R["ridge"].values(), ids=R["ridge"])


@pytest.fixture(params=["file", "frame in batches"])
def data(request):
    if request.param == "file":
        return TALL
    request.getfixturevalue("small_batches")
    return pd.read_csv(TALL, engine="pyarrow")


def fitted(model, data=TALL, **options):
    return lw.ols(model["formula"], data, weights=model["weights"], **options)


def assert_summary(fit, right):
    assert (fit.terms, fit.n, fit.df_resid) == (right["terms"], right["n"], right["df_resid"])
    for figure in FIGURES:
        close(getattr(fit, figure), right[figure], DIGITS, 1e-14 if figure == "vcov" else 0)
    close(fit.confint(0.9), right["confint_90"], DIGITS)


def assert_errors(fit, equations, right):
    """R also gives numbers for the clusters' own dummies and their intercept, which the residuals say nothing of."""
    is_estimated = ~np.isnan(fit.coef)
    terms = np.array(fit.terms)[is_estimated]
    lacks_error = ("clustered by firm" in str(fit) and "factor(firm)" in fit.formula) & ~np.isin(terms, SLOPES)
    close(fit.se[is_estimated], np.where(lacks_error, np.nan, right["se"]), DIGITS)
    close(fit.p[is_estimated], np.where(lacks_error, np.nan, right["p"]), DIGITS)
    joint = fit.test(*equations)
    close([joint.f, joint.p], [right["f"], right["f_p"]], DIGITS)


@pytest.mark.slow
@every_model
def test_summary(model, data):
    assert_summary(fitted(model, data), model["summary"])


@pytest.mark.slow
@every_model
@pytest.mark.parametrize("kind", ERRORS)
def test_errors_and_linear_hypotheses(model, kind, data):
    assert_errors(fitted(model, data, **ERRORS[kind]), model["equations"], model["errors"][kind])


@pytest.mark.slow
def test_frequency_weights_are_repeated_rows(data):
    model = R["frequency"] | {"weights": "count"}
    assert_summary(fitted(model, data, weight_kind="frequency"), model["summary"])
    for kind, options in ERRORS.items():
        fit = fitted(model, data, weight_kind="frequency", **options)
        assert_errors(fit, model["equations"], model["errors"][kind])


@pytest.mark.slow
@every_model
@pytest.mark.parametrize("kind", [1, 2])
def test_anova(model, kind):
    table = fitted(model).anova(kind)
    right = model[f"anova_{kind}"]
    has_df = table["df"] > 0
    assert table["term"][has_df].tolist() == right["term"]
    for column in ("df", "sum_sq", "f", "p"):
        close(table[column][has_df], right[column], DIGITS)


@pytest.mark.slow
@every_model
def test_nested_models(model):
    comparison = lw.compare(fitted(model | {"formula": model["smaller"]}), fitted(model))
    for column in ("rss", "df", "sum_sq", "f", "p"):
        close(comparison[column], model["nested"][column], DIGITS)


@pytest.mark.slow
@every_model
@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_intervals(model, kind):
    close(fitted(model).interval(R["new"], kind, 0.9), model["intervals"][kind], DIGITS)


@pytest.mark.slow
@every_model
def test_influence(model, data):
    table = fitted(model, data).influence(data)
    for column in ("row", "fitted", "leverage"):
        close(table[column], model["influence"][column], DIGITS)
    for column in ("residual", "loo_residual", "standardized", "studentized", "cooks_distance"):
        close(table[column], model["influence"][column], DIGITS, 1e-12)  # R's small residuals have fewer digits


@pytest.mark.slow
@every_model
def test_breusch_godfrey(model, data):
    finding = fitted(model, data).check(data)["autocorrelation"]
    assert finding.figure == "Breusch-Godfrey F"
    close([finding.value, finding.p], model["breusch_godfrey"], DIGITS)


@pytest.mark.slow
@pytest.mark.parametrize("model", R["lack_of_fit"].values(), ids=R["lack_of_fit"])
def test_lack_of_fit(model, data):
    finding = fitted(model, data).check(data)["curvature"]
    assert (finding.figure, finding.flagged) == ("F for lack of fit", True)
    close([finding.value, finding.p], model["test"], DIGITS)


def test_breusch_pagan(data):
    """The variance grows with u, and the fitted values do not, so White's test on those sees less."""
    model = R["models"]["multiple"]
    finding = fitted(model, data).check(data)["unequal variance"]
    assert (finding.figure, finding.flagged) == ("Breusch-Pagan", True)
    close([finding.value, finding.p], model["spread"]["terms"], DIGITS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["simple", "factors", "slopes_by_level", "poly", "aliased", "missing"])
def test_whichever_test_of_variance_is_shown(name, data):
    model = R["models"][name]
    finding = fitted(model, data).check(data)["unequal variance"]
    regressors = {"Breusch-Pagan": "terms", "White, on the fitted values": "fitted"}[finding.figure]
    close([finding.value, finding.p], model["spread"][regressors], DIGITS)


def test_vif():
    close(lw.ols(R["vif"]["formula"], TALL).vif()["vif"], R["vif"]["values"], DIGITS)


def ridge(model, **options):
    return lw.ridge(model["formula"], HERE / model["file"], weights=model["weights"], **options)


def along_alphas(fit):
    by_alpha = dict(zip(fit.cv["alpha"], fit.cv["mse"], strict=True))
    return [by_alpha[alpha] for alpha in R["alphas"]]


@pytest.mark.slow
@every_ridge
@pytest.mark.parametrize("standardize", [True, False])
def test_ridge_and_its_folds(model, standardize):
    right = model["standardized" if standardize else "plain"]
    fits = [ridge(model, alpha=alpha, standardize=standardize) for alpha in R["alphas"]]
    assert fits[0].terms == model["terms"]
    close([fit.coef for fit in fits], right["coef"], DIGITS)
    close(along_alphas(ridge(model, alpha=R["alphas"], standardize=standardize, folds="fold")), right["mse"], DIGITS)


@every_ridge
def test_ridge_leaving_one_out(model):
    close(along_alphas(ridge(model, alpha=R["alphas"], standardize=False, cv="loo")), model["plain_loo"], DIGITS)


@pytest.mark.parametrize("name", ["tall", "wide"])
def test_alpha_is_the_lambda_of_mass(name):
    model = R["ridge"][name]
    close([ridge(model, alpha=alpha).coef for alpha in R["alphas"]], model["mass"], DIGITS)
