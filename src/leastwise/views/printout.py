"""What `print(fit)` shows: a heading, the coefficients, the fit's figures, then the notes."""

from __future__ import annotations

import math

import numpy as np

from leastwise.core.jit import Ints
from leastwise.errors import counted
from leastwise.results.document import Bullets, Document, Heading, Part
from leastwise.results.fit import Fit
from leastwise.results.markup import number, p_value
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit
from leastwise.results.table import Table

_OLS_TERMS, _RIDGE_TERMS, _STRONGEST = 200, 40, 20


def printout(fit: Fit) -> Document:
    parts: list[Part] = [Heading(title(fit)), coefficients(fit), *sentences(fit)]
    return Document((*parts, *([Bullets(fit.notes)] if fit.notes else [])))


def title(fit: Fit) -> str:
    model = (
        fit.formula
        if fit.design.form == "formula"
        else f"{fit.response} on {counted(len(fit.terms) - fit.has_intercept, 'column')}"
    )
    method = (
        "Ridge regression"
        if isinstance(fit, RidgeFit)
        else "Weighted least squares"
        if fit.design.weights
        else "Least squares"
    )
    return f"{method}: {model if len(model) < 200 else model[:197] + '...'}"


def strongest(fit: Fit, count: int) -> Ints:
    """Positions in `terms`, in order: the intercept, and the terms that move y most for a standard deviation."""
    effects = np.abs(np.nan_to_num(fit.estimate.coef) * fit.estimate.moments.sd[:-1])
    effects[0] = np.inf
    return np.sort(np.argsort(-effects[int(not fit.has_intercept) :], kind="stable")[:count])


def coefficients(fit: Fit, most: int | None = None) -> Table:
    if isinstance(fit, OLSFit):
        table, statistic = fit.table(), "t" if fit.sigma2 is None else "z"
        headings = {"coef": "estimate", "se": "std. error", "t": statistic, "lower": "2.5%", "upper": "97.5%"}
    else:
        assert isinstance(fit, RidgeFit)
        table, headings = fit.table(), {"coef": "ridge", "ols_coef": "least squares"}
    limit = most or (_OLS_TERMS if isinstance(fit, OLSFit) else _RIDGE_TERMS)
    rows = strongest(fit, len(table) if len(table) <= limit else most or _STRONGEST)
    notes = [f"These are the {len(rows)} strongest of {len(table):,} terms; fit.table() has them all."] * (
        len(rows) < len(table)
    )
    return Table({headings.get(name, name): table[name][rows] for name in table}, notes, formats={"p": p_value})


def sentences(fit: Fit) -> list[Part]:
    if isinstance(fit, RidgeFit):
        return [Table(_columns(_ridge_figures(fit))), _ridge_method(fit), fit.verdict]
    assert isinstance(fit, OLSFit)
    parts: list[Part] = [Table(_columns(_ols_figures(fit)))]
    if not math.isnan(fit.f):
        test = fit.overall
        second = f" and {test.df_resid:,.0f}" if math.isfinite(test.df_resid) else ""
        parts.append(
            f"F = {number(test.f)} on {test.df}{second} degrees of freedom, p = {p_value(test.p)}.".replace("= <", "< ")
        )
    if fit.robust:
        clusters = f", clustered by {fit.design.groups} ({fit.robust.clusters:,} clusters)" * bool(fit.robust.clusters)
        parts.append(f"Standard errors are robust: {fit.cov}{clusters}.")
    if fit.sigma2 is not None:
        parts.append(f"The error variance is taken as known, {fit.sigma2:g}, so tests and intervals are normal.")
    return parts


def _columns(figures: dict[str, float]) -> dict[str, list[float]]:
    return {name: [value] for name, value in figures.items()}


def _ols_figures(fit: OLSFit) -> dict[str, float]:
    return {
        "n": fit.n,
        "residual df": fit.df_resid,
        "RSS": fit.rss,
        "RSE": fit.sigma,
        "R-squared": fit.r2,
        "adjusted": fit.adj_r2,
    }


def _ridge_figures(fit: RidgeFit) -> dict[str, float]:
    figures = {"n": fit.n, "alpha": fit.alpha, "effective df": fit.df, "R-squared": fit.r2, "held-out MSE": fit.mse}
    return figures | ({} if math.isnan(fit.ols_mse) else {"least squares": fit.ols_mse})


def _ridge_method(fit: RidgeFit) -> str:
    columns = "standardised columns" if fit.standardize else "the columns as given"
    scope = (
        "The penalty is on "
        f"{columns}{', the intercept included' * (fit.ridge.penalty.penalize_intercept and fit.has_intercept)}"
    )
    if not fit.cv or len(fit.cv) == 1:
        return f"{scope}. Held-out error is by {fit.error_method}."
    if fit.ridge.rule == "1se":
        choice = f"as the largest within one standard error of the best ({number(fit.alpha_min or 0)})"
    else:
        choice = f"for the least error (the one-standard-error rule gives {number(fit.alpha_1se or 0)})"
    return f"{scope}. Alpha was chosen from {len(fit.cv):,} values by {fit.error_method}, {choice}."
