"""The tables of a least squares fit, their notes, and why a number may have no standard error."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from leastwise.core.jit import Ints
from leastwise.errors import in_syntax, listing, option
from leastwise.least_squares.anova import anova_columns
from leastwise.least_squares.covariances.meats import HAC
from leastwise.least_squares.covariances.sandwich import Sandwich
from leastwise.least_squares.covariances.two_way import TwoWayHC0
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test, reason_of
from leastwise.model.collinearity import variance_inflation
from leastwise.model.covariance import Reason, StdErrors
from leastwise.render.formats import degrees, p_value
from leastwise.render.table import Table

NOTE = "note"  # the column that carries a reason into a frame or a file
FORMATS = {"p": p_value, "df": degrees, "df_resid": degrees}
_WORDS = {
    Reason.NONE: "",
    Reason.NOT_ESTIMABLE: "not estimable",
    Reason.CONFOUNDED: "no meaning alone",
    Reason.NOT_FINITE: "not finite",
    Reason.NO_RESIDUALS: "no residual df",
    Reason.CONSTANT_RESPONSE: "constant response",
    Reason.ABSORBED_LEVEL: "includes fixed effects",
    Reason.UNOBSERVED: "rests on {few}",
    Reason.CANCELLED: "residuals cancel",
    Reason.TOO_FEW_GROUPS: "too few {unit}s",
    Reason.ACTIVE_BOUND: "active bound",
    Reason.SELECTED: "after selection",
    Reason.WEAK_INSTRUMENTS: "weak instruments",
}
_CAUSES = {
    Reason.NOT_FINITE: "the value or its derivative is not finite",
    Reason.NO_RESIDUALS: "there are no residual degrees of freedom",
    Reason.CONSTANT_RESPONSE: "the response is constant",
    Reason.ABSORBED_LEVEL: "robust standard errors do not cover fixed effects. For differences, use {pairs}",
    Reason.UNOBSERVED: "the fit follows {few} there, whatever the errors, so the residuals cannot show the uncertainty",
    Reason.CANCELLED: "the residuals cancel within each {unit}",
    Reason.TOO_FEW_GROUPS: "the {unit}s are too few to test so much at once. Test fewer terms, or their sum",
    Reason.ACTIVE_BOUND: "a bound is active, so the estimates are not normal about the truth",
    Reason.WEAK_INSTRUMENTS: "the instruments are too weak for the estimates to be near normal about the truth",
    Reason.SELECTED: (
        "these rows chose the terms, so the usual p-values would be too small and the intervals would miss. To test "
        "the terms, fit them by {ols} on rows that the search did not see, or fit the full model"
    ),
}

FEW_GROUPS = 30  # clusters or periods


def _filled(template: str, parts: OLSParts | None) -> str:
    unit = "cluster" if parts and parts.clusters else "period" if parts and parts.periods else "row"
    few = "a few periods" if unit == "period" else f"one {unit}"
    ols = in_syntax(python="lw.ols", command="leastwise ols")
    return template.format(unit=unit, few=few, ols=ols, pairs=in_syntax(python="pairs()", command="--pairs"))


def labels(parts: OLSParts | None, reasons: Ints) -> Any:
    """A few words for each reason, and none where there is no reason."""
    return np.array([_filled(_WORDS[reason], parts) for reason in Reason], dtype=object)[reasons]


def note_column(parts: OLSParts | None, reasons: Ints) -> dict[str, Any]:
    """The column of notes, which a table has only if some row has a reason."""
    return {NOTE: labels(parts, reasons)} if reasons.any() else {}


def error_columns(parts: OLSParts, errors: StdErrors) -> dict[str, Any]:
    """The columns that end a table of estimates: `df` if each row has its own, and the note."""
    df = {"df": errors.df} if parts.covariance.has_df_by_contrast else {}
    return df | note_column(parts, errors.reasons)


def reasons_with_cause(reasons: Ints) -> list[Reason]:
    """The distinct `reasons` that have a `cause`. Aliasing and confounding are explained elsewhere, by term."""
    return [Reason(code) for code in np.unique(reasons[reasons > 0]).tolist() if code in _CAUSES]


def cause(parts: OLSParts | None, reason: Reason) -> str:
    text = _filled(_CAUSES[reason], parts)
    if reason is Reason.UNOBSERVED and parts and parts.layout.spec.roles.second_clusters:
        return f"{text}. That cluster may be of either way: for an effect in one period, cluster by the units alone"
    return text


def reason_sentences(
    parts: OLSParts, reasons: Ints, names: Sequence[str] = (), lack: str = "standard error"
) -> Iterator[str]:
    """Yield a sentence for each reason that occurs, with the `names` of the rows that have it."""
    for reason in reasons_with_cause(reasons):
        subject = f'where the note is "{_filled(_WORDS[reason], parts)}"'
        if names:
            subject = f"for {listing(names[k] for k in np.flatnonzero(reasons == reason).tolist())}"
        yield f"There is no {lack} {subject}: {cause(parts, reason)}."


def about_test(parts: OLSParts, test: Test, name: str = "test") -> Iterator[str]:
    """Yield the reason that a test has no F statistic, if there is one to give."""
    if reason_of(test) in _CAUSES:
        yield f"There is no {name}: {cause(parts, reason_of(test))}."


def settings(parts: OLSParts) -> dict[str, str]:
    if not isinstance(parts.meat, HAC):
        return {}
    return {"lags": f"{parts.lags:,}" + (", prewhitened" if parts.meat.is_prewhitened else "")}


def caveats(parts: OLSParts) -> Iterator[str]:
    """Yield the warnings that bear on every standard error that the fit gives."""
    covariance = parts.covariance
    if not isinstance(covariance, Sandwich) or not parts.df_resid:
        return
    if not covariance.is_screened and (covariance.groups or len(covariance.unobserved)):
        yield (
            "This fit was saved by a release before 0.3. A standard error that rests on one row, cluster or period is "
            "far too small, and is not marked. Refit to find any such."
        )
    if 0 < covariance.groups < FEW_GROUPS and not covariance.has_df_by_contrast:
        yield _about_few_groups(parts, covariance)
    if isinstance(parts.meat, TwoWayHC0) and parts.meat.is_repaired:
        yield (
            "The two-way covariance was not positive, as happens with few clusters or with dummies for them, and has "
            "been repaired. Where it was negative, it is now the sum of the two one-way covariances."
        )


def _about_few_groups(parts: OLSParts, covariance: Sandwich) -> str:
    if parts.clusters:
        sentence = f"With only {covariance.groups} clusters, {covariance.name} standard errors tend to be too small."
        return f"{sentence} {option('cov', 'CR2')} allows for that."
    sentence = f"With only {covariance.groups} periods, these standard errors tend to be too small."
    return sentence + (f" Leave {option('lags')} out for ones that allow for that." if parts.periods else "")


def notes(parts: OLSParts) -> Iterator[str]:
    """Yield the notes on a robust covariance that are not `caveats`: a missing overall F, and uneven times."""
    is_explained = parts.errors.reasons.any() or parts.is_weakly_identified
    if reason_of(parts.overall) is Reason.TOO_FEW_GROUPS or not is_explained:
        yield from about_test(parts, parts.overall, "overall F")
    if isinstance(parts.meat, HAC) and parts.meat.has_gaps:
        yield (
            "The times are unevenly spaced. Lags count only the periods that the data has, so those on either side of "
            "a gap are neighbours."
        )


def kind_of_errors(parts: OLSParts) -> str:
    if parts.is_penalised:
        return "none"
    if parts.clusters:
        return f"clustered ({parts.covariance.name})"
    return parts.covariance.name if parts.sigma2 is None else "known"


def intervals(parts: OLSParts, level: float, notes: Iterable[str] = ()) -> Table:
    lower, upper = parts.bounds(level)
    columns = {"term": parts.terms, "lower": lower, "upper": upper} | note_column(parts, parts.errors.reasons)
    return Table(columns, [f"These are {100 * level:g}% intervals.", *notes])


def coefficients(parts: OLSParts, level: float, notes: Iterable[str]) -> Table:
    lower, upper = parts.bounds(level)
    columns = {"term": parts.terms, "coef": parts.by_term(parts.estimate.coef), "se": parts.se, "t": parts.t}
    columns |= {"p": parts.p, "lower": lower, "upper": upper} | error_columns(parts, parts.errors)
    return Table(columns, list(notes), formats=FORMATS)


def anova(
    parts: OLSParts, tests: dict[str, Test], headings: dict[str, str] | None = None, remarks: Sequence[str] = ()
) -> Table:
    """The ANOVA table of these `tests`. `headings` renames columns, and `remarks` come first among the notes."""
    columns = {"term": [*tests, "Residuals"]} | anova_columns(parts, tests)
    lacking = np.array([*map(reason_of, tests.values()), Reason.NONE])
    if parts.covariance.has_df_by_contrast:
        columns["df_resid"] = [*(test.df_resid for test in tests.values()), np.nan]
    columns |= note_column(parts, lacking)
    if headings:
        columns = {headings.get(name, name): values for name, values in columns.items()}
    notes = list(remarks)
    if parts.covariance.IS_ROBUST:
        notes.append(f"F is Wald's, with {kind_of_errors(parts)} standard errors.")
    notes += [*reason_sentences(parts, lacking, columns["term"], "test"), *caveats(parts)]
    if parts.layout.effects:
        notes.append("Every term comes after the fixed effects.")
    if parts.confounded:
        notes.extend(_about_confounding(parts, tests))
    return Table(columns, notes, formats=FORMATS, blank=True)


def type3_anova(parts: OLSParts) -> Table:
    from leastwise.least_squares.anova import about_type3, type3_tests

    tests = type3_tests(parts)
    return anova(parts, tests, remarks=list(about_type3(parts.layout, tests)))


def _about_confounding(parts: OLSParts, tests: dict[str, Test]) -> Iterator[str]:
    """Yield a note for each confounded term that a sequential table tests before the factor that accounts for it."""
    for name, columns in parts.layout.columns_by_reported_term().items():
        factors = {parts.confounded.get(parts.layout.names[k]) for k in columns.tolist()}
        if name in tests and tests[name].df and len(factors) == 1 and None not in factors:
            yield f"{name} does not vary within {factors.pop()}, so its row tests it only without that factor."


def vif(parts: OLSParts) -> Table:
    """The table of variance inflation factors, by term."""
    by_term = variance_inflation(parts.estimate.factor, parts.layout.columns_by_reported_term(), parts.constant_column)
    inflations = np.array([each.vif for each in by_term.values()])
    df = np.array([each.df for each in by_term.values()])
    notes = []
    if parts.layout.effects:
        notes.append("These measure collinearity among what the fixed effects leave of the terms.")
    elif parts.constant_column is None:
        notes.append("Without an intercept these measure collinearity about zero.")
    return Table({"term": list(by_term), "vif": inflations, "df": df, "se_factor": inflations ** (0.5 / df)}, notes)
