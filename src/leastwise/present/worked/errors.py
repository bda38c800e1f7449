"""The step from the residuals to standard errors and intervals, for least squares."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leastwise.core.numbering import ONES
from leastwise.errors import counted
from leastwise.inference.ols import OLSParts
from leastwise.present.document import Equation, Part
from leastwise.present.worked.line import X, is_a_line
from leastwise.present.worked.sheet import Sheet


def standard_errors(sheet: Sheet, *, parts: OLSParts) -> Iterator[Part]:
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
    if parts.covariance.IS_ROBUST:
        yield _robust(parts)
    else:
        yield from _classical(sheet, parts)
    yield from _intervals(sheet, parts)


def _residual_error(sheet: Sheet, parts: OLSParts) -> Iterator[Part]:
    rank = parts.estimate.n - parts.df_resid
    rss = sheet.excerpt.rss
    has_precisions = sheet.is_weighted and not parts.layout.spec.roles.weights_are_copies
    residual = "a residual of weight 1" if has_precisions else "a residual"
    yield (
        f"The residual standard error is the typical size of {residual}. "
        f"Estimating {counted(rank, 'coefficient')} leaves {counted(parts.df_resid, 'degree')} of freedom:"
    )
    yield Equation(
        f"RSE = sqrt{{{{RSS}}/{{n - {rank}}}}} = sqrt{{{{{sheet.number(rss)}}}/{{{parts.df_resid}}}}} "
        f"= {sheet.number(parts.sigma if rss else 0.0)}"
    )


def _robust(parts: OLSParts) -> str:
    if parts.lags is not None:
        return (
            "These standard errors are HAC: in place of the RSE they use the residuals of each of the "
            f"{parts.periods:,} periods, and their products with those up to {counted(parts.lags, 'period')} away. "
            f"A product j periods apart has the weight 1 - j/{parts.lags + 1}."
        )
    if parts.layout.spec.roles.second_clusters:
        return (
            "These standard errors are clustered in two ways: the covariance is that by the first clusters, plus that "
            "by the second, less that by their pairs. So rows that share either cluster may be related."
        )
    if parts.clusters:
        return (
            "These standard errors are clustered: in place of the RSE they use the residuals, combined within "
            f"each of the {parts.clusters:,} clusters, so the rows of a cluster may be related."
        )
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
    if not is_a_line(parts):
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
    source = "the normal distribution" if math.isinf(df) else f"t with {counted(df, 'degree')} of freedom"
    multiple = sheet.number(parts.multiple(sheet.level))
    yield f"A {sheet.percent} interval is the estimate plus or minus {multiple} standard errors, from {source}:"
    lower, upper = parts.bounds(sheet.level)
    listed = parts.positions(sheet.listed)
    coef = sheet.excerpt.coef[sheet.listed]
    yield sheet.by_coefficient({"coef": coef, "se": parts.se[listed], "lower": lower[listed], "upper": upper[listed]})
    yield (
        f"If the model is right, {sheet.percent} of intervals made this way hold the true value. "
        "Where one holds 0, the true value could be 0."
    )
