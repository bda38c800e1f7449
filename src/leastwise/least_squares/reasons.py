"""Why a number has no standard error or no test: a few words beside it in a table, and a sentence below."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from leastwise.core.jit import Ints
from leastwise.errors import in_syntax, listing
from leastwise.least_squares.statistics import OLSParts
from leastwise.least_squares.wald import Test, reason_of
from leastwise.model.covariance import Errors, Reason
from leastwise.render.markup import degrees, p_value

NOTE = "note"  # the column that carries a reason into a frame or a file
FORMATS = {"p": p_value, "df": degrees, "df_resid": degrees}
_WORDS = {
    Reason.NONE: "",
    Reason.NOT_ESTIMABLE: "not estimable",
    Reason.CONFOUNDED: "no meaning alone",
    Reason.NOT_FINITE: "not finite",
    Reason.NO_RESIDUALS: "no residual df",
    Reason.CONSTANT_RESPONSE: "constant response",
    Reason.ABSORBED_LEVEL: "includes absorbed effects",
    Reason.UNOBSERVED: "rests on {few}",
    Reason.CANCELLED: "residuals cancel",
    Reason.TOO_FEW_GROUPS: "too few {unit}s",
}
_CAUSES = {
    Reason.NOT_FINITE: "the value or its derivative is not finite",
    Reason.NO_RESIDUALS: "there are no residual degrees of freedom",
    Reason.CONSTANT_RESPONSE: "the response is constant",
    Reason.ABSORBED_LEVEL: "robust standard errors do not cover absorbed effects. For differences, use {pairs}",
    Reason.UNOBSERVED: "the fit follows {few} there, whatever the errors, so the residuals cannot show the uncertainty",
    Reason.CANCELLED: "the residuals cancel within each {unit}",
    Reason.TOO_FEW_GROUPS: "the {unit}s are too few to test so much at once",
}


def _filled(template: str, parts: OLSParts | None) -> str:
    unit = "cluster" if parts and parts.clusters else "period" if parts and parts.periods else "row"
    few = "a few periods" if unit == "period" else f"one {unit}"
    return template.format(unit=unit, few=few, pairs=in_syntax(python="pairs()", command="--pairs"))


def labels(parts: OLSParts | None, reasons: Ints) -> Any:
    """A few words for each reason, and none where there is no reason."""
    return np.array([_filled(_WORDS[reason], parts) for reason in Reason], dtype=object)[reasons]


def note_column(parts: OLSParts | None, reasons: Ints) -> dict[str, Any]:
    """A table has it only if some row has a reason."""
    return {NOTE: labels(parts, reasons)} if reasons.any() else {}


def columns(parts: OLSParts, errors: Errors) -> dict[str, Any]:
    """Those that end a table of estimates: `df` if each row has its own, and the note."""
    df = {"df": errors.df} if parts.covariance.has_df_by_contrast else {}
    return df | note_column(parts, errors.reasons)


def told(reasons: Ints) -> list[Reason]:
    """Those among them that have a `cause`. Aliasing and confounding are told elsewhere, with the terms at fault."""
    return [Reason(code) for code in np.unique(reasons[reasons > 0]).tolist() if code in _CAUSES]


def cause(parts: OLSParts | None, reason: Reason) -> str:
    return _filled(_CAUSES[reason], parts)


def sentences(parts: OLSParts, reasons: Ints, names: Sequence[str] = (), lack: str = "standard error") -> Iterator[str]:
    """One for each reason that occurs, with the `names` of the rows that have it."""
    for reason in told(reasons):
        subject = f'where the note is "{_filled(_WORDS[reason], parts)}"'
        if names:
            subject = f"for {listing(names[k] for k in np.flatnonzero(reasons == reason).tolist())}"
        yield f"There is no {lack} {subject}: {cause(parts, reason)}."


def about_test(parts: OLSParts, test: Test, name: str = "test") -> Iterator[str]:
    if reason_of(test) in _CAUSES:
        yield f"There is no {name}: {cause(parts, reason_of(test))}."
