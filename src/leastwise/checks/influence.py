"""The influence check: Cook's distance, DFBETAS and leverage."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.checks.case import Case, Outcome, is_outlier, is_wide, places_of, skipped, without_leverages
from leastwise.checks.evidence import LEVEL, Evidence, Verdict, unit_loadings
from leastwise.checks.survey import NOTABLE_COOKS, Survey
from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.jit import Bools
from leastwise.design.fixed_effects import has_leverage, with_one_absorbed
from leastwise.design.layout import Structure, zero_or_one
from leastwise.errors import counted, in_syntax
from leastwise.model.distributions import two_sided
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts

_LEVEL = 3 * LEVEL  # since few rows have the leverage to use their share of it
_NOTABLE_SHIFT = 1.0  # standard errors
_LONE_LEVERAGE = 0.99
_MOST_OF_IT = 0.5  # of a coefficient's variance

_FEW_DF = 25  # residual degrees of freedom below which a wrong row is hard to tell from a right one


@dataclass(frozen=True, kw_only=True)
class Steering:
    """Some influential rows, the worst first. The first bears most on this `column`, if the fit has one to name.

    Leaving that row out moves the column's coefficient by `dfbetas` classical standard errors.
    """

    rows: Columns
    column: int | None = None
    shift: float = np.nan

    @property
    def count(self) -> int:
        return len(self.rows["row"])


def steering_rows(parts: FitParts, survey: Survey) -> tuple[Steering, Steering]:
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
        dfbetas = np.abs(left_out.shifts(contrasts.loadings[contrasts.columns > ONES])) / np.sqrt(estimate.variance)
    is_influential = (rows["cooks_distance"] > NOTABLE_COOKS) | (dfbetas > _NOTABLE_SHIFT).any(axis=1)
    p = two_sided(rows["studentized"], estimate.df_resid - 1)
    is_outlier = p * estimate.rank < _LEVEL * rows["leverage"]

    def those(chosen: Bools) -> Steering:
        order = np.flatnonzero(chosen)[np.argsort(-rows["cooks_distance"][chosen], kind="stable")]
        found = {name: values[order] for name, values in rows.items()}
        if not len(order) or not dfbetas.size:
            return Steering(rows=found)
        return Steering(rows=found, column=int(columns[dfbetas[order[0]].argmax()]), shift=dfbetas[order[0]].max())

    return those(is_influential & is_outlier), those(is_influential & ~is_outlier)


def lone_rows(parts: FitParts, survey: Survey) -> Steering | None:
    """The rows of leverage near 1 that determine a measured column's slope, so that the others cannot check them.

    The only row of a level is not among them: that sets nothing but its level's coefficient, as it should.
    """
    estimate = parts.estimate
    left_out = survey.influential_rows()
    if left_out is None or not (left_out.leverage > _LONE_LEVERAGE).any():
        return None
    is_measured = estimate.factor.kept & ~zero_or_one(estimate.moments)[PREDICTORS]
    is_measured[ONES] = False
    for term in Structure(parts.layout).terms:
        is_measured[term.columns] &= not term.cells
    columns = np.flatnonzero(is_measured)
    shares = np.square(left_out.whitened @ unit_loadings(estimate, columns).T)
    chosen = np.flatnonzero((left_out.leverage > _LONE_LEVERAGE) & (shares > _MOST_OF_IT).any(axis=1))
    if not len(chosen):
        return None
    rows = {name: values[chosen] for name, values in left_out.places.items()}
    return Steering(rows=rows, column=int(columns[shares[chosen[0]].argmax()]))


def influence(case: Case) -> Outcome:
    """Check for rows that can move the fit alone. The statistic is the largest Cook's distance."""
    if is_wide(case):
        return without_leverages(case, "every row has high leverage")
    if not has_leverage(case.layout):
        formula = with_one_absorbed(case.layout)
        return skipped(f"it needs leverage, which is computed under one absorbed factor only, as in {formula}")
    verdict, message, remedy = _judged(case)
    evidence = Evidence(verdict=verdict, statistic="cooks_distance", value=case.survey.sums["influential"].keys[0])
    return Outcome(evidence, message, remedy)


def _judged(case: Case) -> tuple[Verdict, str, str]:
    outliers, inliers = steering_rows(case.parts, case.survey)
    faults = []
    if outliers.count:
        faults.append(
            f"{counted(outliers.count, 'row')} can move the fit alone, against the other rows: "
            f"{places_of(outliers.rows, outliers.count)}.{_shift(case, outliers)}"
        )
    if lone := lone_rows(case.parts, case.survey):
        assert lone.column is not None
        faults.append(
            f"{counted(lone.count, 'row')} can set a slope alone, such as that of {case.layout.names[lone.column]}, "
            f"from too far away for the others to confirm it: {places_of(lone.rows, lone.count)}."
        )
    if faults:
        table = in_syntax(python=" fit.influence(data) has every row's figures.", command="")
        remedy = f"Check such rows for mistakes, and compare a fit that leaves them out.{table}"
        return "look", " ".join(faults), remedy
    remarks = " ".join(_remarks(case, inliers))
    if inliers.count and case.estimate.df_resid < _FEW_DF:
        return "unsure", f"There are too few rows to tell whether one is wrong. {remarks}", ""
    return ("minor", remarks, "") if remarks else ("ok", "No single row steers the fit as a whole.", "")


def _remarks(case: Case, agreeing: Steering) -> list[str]:
    """Sentences on rows that stand out, and are no fault."""
    sums = case.survey.sums
    remarks = []
    if agreeing.count:
        remarks.append(
            f"{counted(agreeing.count, 'row')} can move the fit alone, with no clear sign of being wrong: "
            f"{places_of(agreeing.rows, agreeing.count)}.{_shift(case, agreeing)}"
        )
    if count := sums["alone"]:
        remarks.append(
            f"{counted(count, 'row')} can set a coefficient alone, as the only row of a level does (leverage 1): "
            f"{places_of(sums['highest_leverage'].columns, count)}. The other rows' fitted values stand."
        )
    furthest = max(sums["highest"], sums["lowest"], key=lambda rows: rows.keys[0])
    if not agreeing.count and is_outlier(furthest.keys[0], case.estimate.n) and not case.survey.is_binary:
        remarks.append(
            f"The largest residual, at {places_of(furthest.columns, 1)}, is {furthest.keys[0]:.1f} standard "
            "deviations, but each row's pull on the fit as a whole is too small to matter."
        )
    return remarks


def _shift(case: Case, rows: Steering) -> str:
    if rows.column is None:
        return ""
    return (
        f" Without {'it' if rows.count == 1 else 'the first'}, the coefficient of {case.layout.names[rows.column]} "
        f"moves by {rows.shift:,.1f} classical standard errors."
    )
