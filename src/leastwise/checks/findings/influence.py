"""Rows that steer the fit."""

from __future__ import annotations

from leastwise.checks import residuals
from leastwise.checks.evidence import Evidence, Verdict
from leastwise.checks.findings.case import Case, Outcome, is_wide, places_of, skipped, without_leverages
from leastwise.checks.influential_rows import Steering, lone_rows, steering_rows
from leastwise.design.absorbed.refusals import has_leverage, with_one_absorbed
from leastwise.errors import counted, in_syntax

_FEW_DF = 25  # residual degrees of freedom below which a wrong row is hard to tell from a right one


def influence(case: Case) -> Outcome:
    if is_wide(case):
        return without_leverages(case, "every row has high leverage")
    if not has_leverage(case.layout):
        formula = with_one_absorbed(case.layout)
        return skipped(f"it needs leverage, which is computed under one absorbed factor only, as in {formula}")
    verdict, message, remedy = _judged(case)
    evidence = Evidence(verdict=verdict, statistic="cooks_distance", value=case.survey.sums["influential"].keys[0])
    return Outcome(evidence, message, remedy)


def _judged(case: Case) -> tuple[Verdict, str, str]:
    outliers, agreeing = steering_rows(case.parts, case.survey)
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
    remarks = " ".join(_remarks(case, agreeing))
    if agreeing.count and case.estimate.df_resid < _FEW_DF:
        return "unsure", f"There are too few rows to tell whether one is wrong. {remarks}", ""
    return ("minor", remarks, "") if remarks else ("ok", "No single row steers the fit as a whole.", "")


def _remarks(case: Case, agreeing: Steering) -> list[str]:
    """On rows that stand out, and are no fault."""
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
    if not agreeing.count and residuals.is_outlier(furthest.keys[0], case.estimate.n) and not case.survey.is_binary:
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
