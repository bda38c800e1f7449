"""The influence check: Cook's distance, DFBETAS and leverage."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.checks.context import Context, Outcome, is_outlier, is_wide, places_of, skipped, without_leverages
from leastwise.checks.diagnostic_pass import NOTABLE_COOKS, Survey
from leastwise.checks.evidence import LEVEL, Evidence, Verdict, unit_loadings
from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.jit import Bools
from leastwise.design.fixed_effects import has_leverage, with_one_absorbed
from leastwise.design.layout import TermStructure, zero_or_one
from leastwise.errors import counted, in_syntax
from leastwise.model.covariance import two_sided
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts

_LEVEL = 3 * LEVEL  # since few rows have the leverage to use their share of it
_NOTABLE_DFBETAS = 1.0  # standard errors
_EXTREME_DFBETAS = 5.0  # which is flagged even if the row is no outlier
_EXTREME_LEVERAGE = 0.99
_DOMINANT_SHARE = 0.5  # of a coefficient's variance

_FEW_DF = 25  # residual degrees of freedom below which a wrong row is hard to tell from a right one


@dataclass(frozen=True, kw_only=True)
class FlaggedRows:
    """Some influential rows, the worst first. The first bears most on this `column`, if the fit has one to name.

    Leaving that row out moves the column's coefficient by `dfbetas` classical standard errors.
    """

    rows: Columns
    column: int | None = None
    dfbetas: float = np.nan

    @property
    def count(self) -> int:
        return len(self.rows["row"])


def split_influential(parts: FitParts, survey: Survey) -> tuple[FlaggedRows, FlaggedRows]:
    """The influential rows that are outliers, and those that are not.

    A row is influential if its Cook's distance is over 0.5, or its DFBETAS for a slope is over 1. It is an outlier by a
    weighted Bonferroni test of its studentised residual, in which each row has the share h / rank of the level.
    """
    estimate = parts.estimate
    rows = survey.rows("influential", "highest_leverage")
    contrasts = survey.plan.contrasts
    columns = contrasts.columns[contrasts.columns > ONES]
    dfbetas = np.zeros((len(rows["row"]), 0))
    if left_out := survey.influential_rows():
        dfbetas = np.abs(left_out.dfbeta(contrasts.loadings[contrasts.columns > ONES])) / np.sqrt(estimate.variance)
    is_influential = (rows["cooks_distance"] > NOTABLE_COOKS) | (dfbetas > _NOTABLE_DFBETAS).any(axis=1)
    p = two_sided(rows["studentized"], estimate.df_resid - 1)
    is_outlier = p * estimate.rank < _LEVEL * rows["leverage"]

    def those(chosen: Bools) -> FlaggedRows:
        order = np.flatnonzero(chosen)[np.argsort(-rows["cooks_distance"][chosen], kind="stable")]
        found = {name: values[order] for name, values in rows.items()}
        if not len(order) or not dfbetas.size:
            return FlaggedRows(rows=found)
        return FlaggedRows(rows=found, column=int(columns[dfbetas[order[0]].argmax()]), dfbetas=dfbetas[order[0]].max())

    return those(is_influential & is_outlier), those(is_influential & ~is_outlier)


def leverage_points(parts: FitParts, survey: Survey) -> FlaggedRows | None:
    """The rows of leverage near 1 that determine a measured column's slope, so that the others cannot check them.

    The only row of a level is not among them: that sets nothing but its level's coefficient, as it should.
    """
    estimate = parts.estimate
    left_out = survey.influential_rows()
    if left_out is None or not (left_out.leverage > _EXTREME_LEVERAGE).any():
        return None
    is_measured = estimate.factor.kept & ~zero_or_one(estimate.moments)[PREDICTORS]
    is_measured[ONES] = False
    for term in TermStructure(parts.layout).terms:
        is_measured[term.columns] &= not term.cells
    columns = np.flatnonzero(is_measured)
    shares = np.square(left_out.whitened @ unit_loadings(estimate, columns).T)
    chosen = np.flatnonzero((left_out.leverage > _EXTREME_LEVERAGE) & (shares > _DOMINANT_SHARE).any(axis=1))
    if not len(chosen):
        return None
    rows = {name: values[chosen] for name, values in left_out.places.items()}
    return FlaggedRows(rows=rows, column=int(columns[shares[chosen[0]].argmax()]))


def influence(ctx: Context) -> Outcome:
    """Check for rows that can move the fit alone. The statistic is the largest Cook's distance."""
    if is_wide(ctx):
        return without_leverages(ctx, "every row has high leverage")
    if not has_leverage(ctx.layout):
        formula = with_one_absorbed(ctx.layout)
        return skipped(f"it needs leverage, which is computed under one absorbed factor only, as in {formula}")
    verdict, message, remedy = _verdict_in_words(ctx)
    evidence = Evidence(verdict=verdict, statistic="cooks_distance", value=ctx.survey.sums["influential"].keys[0])
    return Outcome(evidence, message, remedy)


def _verdict_in_words(ctx: Context) -> tuple[Verdict, str, str]:
    outliers, inliers = split_influential(ctx.parts, ctx.survey)
    faults = []
    if outliers.count:
        faults.append(
            f"{counted(outliers.count, 'row')} can move the fit alone, against the other rows: "
            f"{places_of(outliers.rows, outliers.count)}.{_dfbetas_in_words(ctx, outliers)}"
        )
    if lone := leverage_points(ctx.parts, ctx.survey):
        assert lone.column is not None
        faults.append(
            f"{counted(lone.count, 'row')} can set a slope alone, such as that of {ctx.layout.names[lone.column]}, "
            f"from too far away for the others to confirm it: {places_of(lone.rows, lone.count)}."
        )
    elif inliers.dfbetas > _EXTREME_DFBETAS:
        faults.append(
            f"The result rests on one row, too far away for the others to confirm it: "
            f"{places_of(inliers.rows, 1)}.{_dfbetas_in_words(ctx, inliers, 'it')}"
        )
    if faults:
        table = in_syntax(python=" fit.influence(data) has every row's figures.", command="")
        remedy = f"Check such rows for mistakes, and compare a fit that leaves them out.{table}"
        return "look", " ".join(faults), remedy
    remarks = " ".join(_remarks(ctx, inliers))
    if inliers.count and ctx.estimate.df_resid < _FEW_DF:
        return "unsure", f"There are too few rows to tell whether one is wrong. {remarks}", ""
    return ("minor", remarks, "") if remarks else ("ok", "No single row steers the fit as a whole.", "")


def _remarks(ctx: Context, inliers: FlaggedRows) -> list[str]:
    """Sentences on rows that stand out, and are no fault."""
    sums = ctx.survey.sums
    remarks = []
    if inliers.count:
        remarks.append(
            f"{counted(inliers.count, 'row')} can move the fit alone, with no clear sign of being wrong: "
            f"{places_of(inliers.rows, inliers.count)}.{_dfbetas_in_words(ctx, inliers)}"
        )
    if count := sums["full_leverage"]:
        remarks.append(
            f"{counted(count, 'row')} can set a coefficient alone, as the only row of a level does (leverage 1): "
            f"{places_of(sums['highest_leverage'].columns, count)}. The other rows' fitted values stand."
        )
    furthest = max(sums["highest"], sums["lowest"], key=lambda rows: rows.keys[0])
    if not inliers.count and is_outlier(furthest.keys[0], ctx.estimate.n) and not ctx.survey.is_binary:
        remarks.append(
            f"The largest residual, at {places_of(furthest.columns, 1)}, is {furthest.keys[0]:.1f} standard "
            "deviations, but each row's pull on the fit as a whole is too small to matter."
        )
    return remarks


def _dfbetas_in_words(ctx: Context, rows: FlaggedRows, first: str = "the first") -> str:
    if rows.column is None:
        return ""
    return (
        f" Without {'it' if rows.count == 1 else first}, the coefficient of {ctx.layout.names[rows.column]} "
        f"moves by {rows.dfbetas:,.1f} classical standard errors."
    )
