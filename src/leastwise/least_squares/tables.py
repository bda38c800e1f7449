"""The tables that a least squares fit gives, with their notes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from leastwise.least_squares import reasons, robust
from leastwise.least_squares.anova import columns_of
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test, reason_of
from leastwise.model.covariance import Reason
from leastwise.model.vif import variance_inflation
from leastwise.render.table import Table


def kind_of_errors(parts: OLSParts) -> str:
    if parts.clusters:
        return f"clustered ({parts.covariance.name})"
    return parts.covariance.name if parts.sigma2 is None else "known"


def intervals(parts: OLSParts, level: float, notes: Iterable[str] = ()) -> Table:
    lower, upper = parts.bounds(level)
    columns = {"term": parts.terms, "lower": lower, "upper": upper} | reasons.note_column(parts, parts.errors.reasons)
    return Table(columns, [f"These are {100 * level:g}% intervals.", *notes])


def coefficients(parts: OLSParts, level: float, notes: Iterable[str]) -> Table:
    lower, upper = parts.bounds(level)
    columns = {"term": parts.terms, "coef": parts.by_term(parts.estimate.coef), "se": parts.se, "t": parts.t}
    columns |= {"p": parts.p, "lower": lower, "upper": upper} | reasons.columns(parts, parts.errors)
    return Table(columns, list(notes), formats=reasons.FORMATS)


def anova(
    parts: OLSParts, tests: dict[str, Test], headings: dict[str, str] | None = None, remarks: Sequence[str] = ()
) -> Table:
    """`headings` renames columns, and `remarks` come first among the notes."""
    columns = {"term": [*tests, "Residuals"]} | columns_of(parts, tests)
    lacking = np.array([*map(reason_of, tests.values()), Reason.NONE])
    if parts.covariance.has_df_by_contrast:
        columns["df_resid"] = [*(test.df_resid for test in tests.values()), np.nan]
    columns |= reasons.note_column(parts, lacking)
    if headings:
        columns = {headings.get(name, name): values for name, values in columns.items()}
    notes = list(remarks)
    if parts.covariance.IS_ROBUST:
        notes.append(f"F is Wald's, with {kind_of_errors(parts)} standard errors.")
    notes += [*reasons.sentences(parts, lacking, columns["term"], "test"), *robust.caveats(parts)]
    if parts.layout.effects:
        notes.append("Every term comes after the absorbed effects.")
    if parts.confounded:
        notes.extend(_about_confounding(parts, tests))
    return Table(columns, notes, formats=reasons.FORMATS, blank=True)


def type3_anova(parts: OLSParts) -> Table:
    from leastwise.least_squares.conditions import about_type3
    from leastwise.least_squares.type3 import balanced

    tests = balanced(parts)
    return anova(parts, tests, remarks=list(about_type3(parts.layout, tests)))


def _about_confounding(parts: OLSParts, tests: dict[str, Test]) -> Iterator[str]:
    """A sequential table tests such a term before the factor that accounts for it."""
    for name, columns in parts.layout.columns_by_reported_term().items():
        factors = {parts.confounded.get(parts.layout.names[k]) for k in columns.tolist()}
        if name in tests and tests[name].df and len(factors) == 1 and None not in factors:
            yield f"{name} does not vary within {factors.pop()}, so its row tests it only without that factor."


def vif(parts: OLSParts) -> Table:
    by_term = variance_inflation(parts.estimate.factor, parts.layout.columns_by_reported_term(), parts.constant_column)
    inflations = np.array([each.vif for each in by_term.values()])
    df = np.array([each.df for each in by_term.values()])
    notes = []
    if parts.layout.effects:
        notes.append("These measure collinearity among what the absorbed effects leave of the terms.")
    elif parts.constant_column is None:
        notes.append("Without an intercept these measure collinearity about zero.")
    return Table({"term": list(by_term), "vif": inflations, "df": df, "se_factor": inflations ** (0.5 / df)}, notes)
