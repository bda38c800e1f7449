"""What `print(fit)` shows: a heading, the coefficients, the fit's figures, then the notes."""

from __future__ import annotations

import math

from leastwise.design.structure import PlacedTerm, Structure
from leastwise.errors import counted, in_syntax
from leastwise.estimators.validation.curve import Rule
from leastwise.inference.checks import is_perfect
from leastwise.present import selection
from leastwise.results.comparison import cluster_name, held_out_error
from leastwise.results.document import Bullets, Document, Heading, Part
from leastwise.results.fit import Fit
from leastwise.results.markup import number, p_value
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.table import Table

_OLS_COLUMNS = 200  # that are shown in full
_RIDGE_COLUMNS = 40
_LONGEST_TITLE = 200


def printout(fit: Fit) -> Document:
    parts: list[Part] = [Heading(title(fit)), coefficients(fit), *sentences(fit)]
    if notes := fit.notes:
        parts.append(Bullets(notes))
    return Document(tuple(parts))


def title(fit: Fit) -> str:
    if parts_of(fit).layout.spec.form == "formula":
        model = fit.formula
    else:
        model = f"{fit.response} on {counted(parts_of(fit).layout.width, 'column')}"
    if len(model) >= _LONGEST_TITLE:
        model = model[: _LONGEST_TITLE - 3] + "..."
    if isinstance(fit, RidgeFit):
        return f"Ridge regression: {model}"
    return f"Weighted least squares: {model}" if parts_of(fit).layout.spec.roles.weights else f"Least squares: {model}"


def coefficients(fit: Fit, limit: int | None = None) -> Table:
    """A large factor takes one line below the table. Past `limit` other columns, some are left out."""
    assert isinstance(fit, OLSFit | RidgeFit)
    if isinstance(fit, OLSFit):
        statistic = "t" if fit.sigma2 is None else "z"
        headings = {"coef": "estimate", "se": "std. error", "t": statistic, "lower": "2.5%", "upper": "97.5%"}
        limit = limit or _OLS_COLUMNS
    else:
        headings = {"coef": "ridge", "ols_coef": "least squares"}
        limit = limit or _RIDGE_COLUMNS
    table = fit.table()
    structure = Structure(parts_of(fit).layout)
    rows = selection.positions(fit, selection.tabulated(fit, structure, limit))
    large = [term for term in structure.terms if term.is_large]
    whole = in_syntax(python="fit.table()", command="--json")
    notes = [f"{term.label}: {_size(term)}, not shown; {whole} has them." for term in large]
    if weaker := len(table) - len(rows) - sum(len(term.columns) for term in large):
        notes.append(f"{counted(weaker, 'weaker term')} of the {len(table):,} not shown; {whole} has them all.")
    return Table({headings.get(name, name): table[name][rows] for name in table}, notes, formats={"p": p_value})


def _size(term: PlacedTerm) -> str:
    return counted(term.cells, "level") if term.is_factor else counted(len(term.columns), "coefficient")


def sentences(fit: Fit) -> list[Part]:
    if isinstance(fit, RidgeFit):
        return [_one_row(_ridge_figures(fit)), _ridge_method(fit), fit.verdict]
    assert isinstance(fit, OLSFit)
    parts: list[Part] = [_one_row(_ols_figures(fit))]
    if not math.isnan(fit.f):
        test = fit.overall
        second = f" and {test.df_resid:,.0f}" if math.isfinite(test.df_resid) else ""
        parts.append(
            f"F = {number(test.f)} on {test.df}{second} degrees of freedom, p = {p_value(test.p)}.".replace("= <", "< ")
        )
    if fit.robust and fit.robust.groups:
        parts.append(
            f"Standard errors are robust: {fit.cov}, clustered by {cluster_name(fit)} ({fit.robust.groups:,} clusters)."
        )
    elif fit.robust:
        parts.append(f"Standard errors are robust: {fit.cov}.")
    if fit.sigma2 is not None:
        parts.append(f"The error variance is taken as known, {fit.sigma2:g}, so tests and intervals are normal.")
    if held_out := held_out_error(fit):
        error, method = held_out
        parts.append(f"The held-out mean squared error is {number(error)}, by {method}.")
    return parts


def _one_row(figures: dict[str, float]) -> Table:
    return Table({name: [value] for name, value in figures.items()})


def _ols_figures(fit: OLSFit) -> dict[str, float]:
    figures = {"n": fit.n, "residual df": fit.df_resid, "RSS": fit.rss, "RSE": fit.sigma}
    if is_perfect(parts_of(fit).estimate):
        figures |= {"RSS": 0.0, "RSE": 0.0 if fit.df_resid else math.nan}
    return figures | {"R-squared": fit.r2, "adjusted": fit.adj_r2}


def _ridge_figures(fit: RidgeFit) -> dict[str, float]:
    figures = {"n": fit.n, "alpha": fit.alpha, "effective df": fit.df, "R-squared": fit.r2, fit.error_label: fit.mse}
    if not math.isnan(fit.ols_mse):
        figures["least squares"] = fit.ols_mse
    return figures


def _ridge_method(fit: RidgeFit) -> str:
    scope = "The penalty is on standardised columns" if fit.standardize else "The penalty is on the columns as given"
    if parts_of(fit).ridge.penalty.penalize_intercept and fit.has_intercept:
        scope += ", the intercept included"
    if not fit.cv or len(fit.cv) == 1:
        if fit.is_held_out:
            return f"{scope}. Held-out error is by {fit.error_method}."
        return f"{scope}. GCV, generalised cross-validation, is a formula on the training rows."
    if parts_of(fit).ridge.selection.rule is Rule.ONE_SE:
        choice = f"as the largest within one standard error of the best ({number(fit.alpha_min or 0)})"
    else:
        choice = f"for the least error (the one-standard-error rule gives {number(fit.alpha_1se or 0)})"
    return f"{scope}. Alpha was chosen from {len(fit.cv):,} values by {fit.error_method}, {choice}."
