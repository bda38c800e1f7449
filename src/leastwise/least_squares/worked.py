"""The steps that least squares adds to a worked solution: fixed effects, standard errors and intervals."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.errors import counted
from leastwise.least_squares import tables
from leastwise.least_squares.statistics import OLSParts
from leastwise.model import notes
from leastwise.model.covariance import Reason, critical
from leastwise.render.document import Equation, Part
from leastwise.report.worked.sheet import Sheet
from leastwise.report.worked.steps import X, is_simple_regression


def standard_errors(sheet: Sheet, *, parts: OLSParts) -> Iterator[Part]:
    """Yield the step that works out the standard errors and confidence intervals."""
    yield "Standard errors and intervals"
    if not parts.df_resid and parts.sigma2 is None:
        yield (
            "There are as many coefficients as rows, so the fit is exact and leaves nothing to estimate the noise from."
        )
        return
    if parts.is_perfect and parts.sigma2 is None:
        yield "Every residual is 0, so the standard errors are 0 too, and say nothing about chance."
        return
    if parts.df_resid:
        yield from _residual_error(sheet, parts)
    if parts.is_selected:
        yield f"There are no standard errors: {tables.cause(parts, Reason.SELECTED)}."
        return
    if parts.covariance.IS_ROBUST:
        yield _robust(parts)
    else:
        yield from _classical(sheet, parts)
    yield from _intervals(sheet, parts)


def _residual_error(sheet: Sheet, parts: OLSParts) -> Iterator[Part]:
    rank = parts.estimate.n - parts.df_resid
    rss = sheet.excerpt.rss / parts.typical_weight
    roles = parts.layout.spec.roles
    error = "an error of weight 1" if roles.has_precisions else "the errors"
    yield (
        f"The residual standard error estimates the standard deviation of {error}. "
        f"Estimating {counted(rank, 'coefficient')} leaves {counted(parts.df_resid, 'degree')} of freedom:"
    )
    if roles.weight_kind == "sampling":
        yield "Sampling weights have no scale of their own, so the RSS is here divided by their mean."
    yield Equation(
        f"RSE = sqrt{{{{RSS}}/{{n - {rank}}}}} = sqrt{{{{{sheet.number(rss)}}}/{{{parts.df_resid}}}}} "
        f"= {sheet.number(parts.sigma if rss else 0.0)}"
    )


def _robust(parts: OLSParts) -> str:
    if parts.lags is not None:
        filtered = (
            " First the part of each period's sum that follows from the one before is taken out, and it is put back "
            "after. Last, they are scaled up for what the fit takes from the residuals."
        )
        return (
            "These standard errors are HAC: in place of the RSE they use the residuals of each of the "
            f"{parts.periods:,} periods, and their products with those up to {counted(parts.lags, 'period')} away. "
            f"A product j periods apart has the weight 1 - j/{parts.lags + 1}."
        ) + (filtered if parts.covariance.has_df_by_contrast else "")
    adjusted = f" {parts.covariance.name} first enlarges each cluster's residuals by its leverage."
    if parts.layout.spec.roles.second_clusters:
        return (
            "These standard errors are clustered in two ways: the covariance is that by the first clusters, plus that "
            "by the second, less that by their pairs. So rows that share either cluster may be related."
        ) + (f"{adjusted} It lets neither way lower the variance." if parts.covariance.has_df_by_contrast else "")
    if parts.clusters:
        return (
            "These standard errors are clustered: in place of the RSE they use the residuals, combined within "
            f"each of the {parts.clusters:,} clusters, so the rows of a cluster may be related."
        ) + (adjusted if parts.covariance.has_df_by_contrast else "")
    return (
        f"These standard errors are robust ({parts.covariance.name}): "
        "they use each row's own residual in place of one RSE for all."
    )


def _classical(sheet: Sheet, parts: OLSParts) -> Iterator[Part]:
    number = sheet.number
    symbol = "RSE"
    size = number(parts.sigma)
    if parts.sigma2 is not None:
        symbol = "sigma"
        size = number(math.sqrt(parts.sigma2))
        yield (
            f"The error variance is known to be {number(parts.sigma2)}, so its root, sigma = {size}, "
            "takes the place of the RSE."
        )
    if not is_simple_regression(parts):
        yield (
            f"Each standard error is the {symbol} times the root of that coefficient's diagonal entry "
            f"in the inverse of X'{sheet.W}X."
        )
        return
    sxx = number(sheet.excerpt.centred[X, X])
    yield Equation(f"SE(b1) = {{{symbol}}}/{{sqrt(Sxx)}} = {{{size}}}/{{sqrt({sxx})}} = {number(parts.se[X])}")
    symbols = f"{{1}}/{{{sheet.total_weight}}} + {{mean(x)^2}}/{{Sxx}}"
    mean = sheet.operand(sheet.excerpt.mean[X])
    numbers = f"{{1}}/{{{number(parts.estimate.moments.weight)}}} + {{{mean}^2}}/{{{sxx}}}"
    yield Equation(f"SE(b0) = {symbol} * sqrt{{{symbols}}} = {size} * sqrt{{{numbers}}} = {number(parts.se[ONES])}")


def _intervals(sheet: Sheet, parts: OLSParts) -> Iterator[Part]:
    df = parts.covariance.df
    lower, upper = parts.bounds(sheet.level)
    listed = parts.positions(sheet.listed)
    columns = {"coef": sheet.excerpt.coef[sheet.listed], "se": parts.se[listed]}
    opening = f"A {sheet.percent} interval is the estimate plus or minus"
    if parts.covariance.has_df_by_contrast:
        contrast_df = parts.errors.df[listed]
        columns |= {"df": contrast_df, "multiple": critical(sheet.level, contrast_df)}
        yield f"{opening} a multiple of its standard error, from t with that coefficient's own degrees of freedom:"
    else:
        source = "the normal distribution" if math.isinf(df) else f"t with {counted(df, 'degree')} of freedom"
        yield f"{opening} {sheet.number(critical(sheet.level, df))} standard errors, from {source}:"
    yield sheet.by_coefficient(columns | {"lower": lower[listed], "upper": upper[listed]})
    yield from tables.reason_sentences(parts, parts.errors.reasons, parts.terms)
    yield (
        f"If the model is right, {sheet.percent} of intervals made this way hold the true value. "
        "Where one holds 0, the true value could be 0."
    )
    yield (
        f"To test that, divide each estimate by its standard error, which gives {'z' if math.isinf(df) else 't'}. The "
        "p-value is the chance of a ratio so far from 0, on either side, if the true value is 0:"
    )
    yield sheet.by_coefficient({"z" if math.isinf(df) else "t": parts.t[listed], "p": parts.p[listed]})


def within_transformation(sheet: Sheet) -> Iterator[Part]:
    """Yield the step that takes the fixed effects out of each column."""
    parts = sheet.parts
    factors = notes.absorbed_names(parts.layout)
    if parts.layout.spec.slope_counts:
        method = (
            f"Regress each column on a dummy for every level of {factors}, and on its product with each variable in "
            "brackets. Keep the residuals."
        )
    elif len(parts.layout.spec.absorbed) == 1:
        mean = "weighted mean" if sheet.is_weighted else "mean"
        method = f"Take from each value the {mean} of its column over the rows with the same {factors}."
    else:
        method = f"Regress each column on a dummy for every level of {factors}, and keep the residuals."
    count = counted(parts.estimate.absorbed_rank, "coefficient")
    yield "Take out the effects"
    yield (
        f"{method} Least squares on what is left gives the same slopes and residuals as a fit with all the dummies "
        f"(the Frisch-Waugh-Lovell theorem). The effects count as {count}, the intercept among them."
    )
    first = sheet.excerpt.first
    shown = {"y": RESPONSE}
    if len(sheet.columns):
        shown = {"x": 0, "y": RESPONSE}
        yield f"Here x is {sheet.names[sheet.columns[0]]} and y is {parts.response}."
    columns = {}
    for name, position in shown.items():
        columns[name] = first["as_read"][:, position]
        columns[f"{name} left"] = first["values"][:, position]
    yield sheet.by_row(columns)
    yield "Until the step on how much is explained, X and y stand for what is left."


def r_squared_within(sheet: Sheet, *, parts: OLSParts) -> Iterator[Part]:
    yield "R-squared within the effects"
    if not parts.within_tss:
        yield "The effects leave nothing of y for the terms to account for."
        return
    total = sheet.number(parts.estimate.unscaled(parts.within_tss))
    yield "This is the share of what the effects leave of y that the terms account for."
    yield Equation(
        f"1 - {{RSS}}/{{sum({sheet.w}y^2)}} = 1 - {{{sheet.number(sheet.excerpt.rss)}}}/{{{total}}} "
        f"= {sheet.number(parts.r2_within)}"
    )
