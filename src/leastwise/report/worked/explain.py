"""The assembly of a worked solution from its steps, and its last step, the prediction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, option
from leastwise.model import notes
from leastwise.model.covariance import check_level, critical, refuse_level
from leastwise.model.description import Description
from leastwise.model.fit import Fit
from leastwise.model.prediction import collect_warnings
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.new_rows import columns_of, new_rows, one_row
from leastwise.render.document import Bullets, Document, Equation, Heading, Part
from leastwise.report.worked import steps
from leastwise.report.worked.sheet import Sheet
from leastwise.report.worked.steps import X, is_simple_regression

_MOST_ADDENDS = 12  # in a prediction that is written out
_ROUNDING = 1e-12  # of the addends' sizes


def prediction(sheet: Sheet, *, fit: Fit, at: Any) -> Iterator[Part]:
    """Show the prediction at one new row, with its confidence and prediction intervals where there are any."""
    fitted = fit.predict(at)
    if len(fitted) != 1:
        raise LeastwiseError(f"{option('at')} has {len(fitted):,} rows. Give one value for each predictor.")
    if math.isnan(fitted[0]):
        raise LeastwiseError(
            f"The model has no prediction for {option('at')}, for the reason in the warning. Give other values."
        )
    row = columns_of(sheet.parts.layout, at)
    yield "A prediction"
    yield from _sum(sheet, row, float(fitted[0]))
    parts = sheet.parts
    if parts.IS_LEAST_SQUARES and parts.estimate.df_resid and not (parts.is_perfect or parts.is_selected):
        yield from _intervals(sheet, fit, at, row)
    yield from notes.about_scale(sheet.parts.layout)


def _sum(sheet: Sheet, row: Floats, fitted: float) -> Iterator[Part]:
    coef = np.nan_to_num(sheet.excerpt.coef)
    columns = [k for k in sheet.parts.term_columns if coef[k] and row[k]] or list(sheet.parts.term_columns[:1])
    if len(columns) > _MOST_ADDENDS:
        yield f"Multiply each coefficient by the new row's value for its term, and add up all {len(columns):,}:"
        yield Equation(f"fitted = sum(b * x) = {sheet.number(fitted)}")
        return
    yield "Multiply each coefficient by the new row's value for its term, and add up. Products of 0 are left out."
    yield sheet.table({"term": [sheet.names[k] for k in columns]}, {"coef": coef[columns], "value": row[columns]})
    written = sheet.sum_of_products(coef[columns], row[columns])
    rest = fitted - float(coef @ row)
    if abs(rest) > _ROUNDING * (np.abs(coef) @ np.abs(row)):
        source = "The parts of the formula that have no coefficient"
        if sheet.parts.layout.effects and not sheet.parts.layout.spec.offsets:
            source = "The effects of the row's levels"
        yield f"{source} add {sheet.number(rest)}."
        written += f" + {sheet.operand(rest)}"
    yield Equation(f"fitted = {written} = {sheet.number(fitted)}")


def _intervals(sheet: Sheet, fit: Fit, at: Any, row: Floats) -> Iterator[Part]:
    number = sheet.number
    try:
        uncertainty = sheet.parts.uncertainty("prediction")
    except LeastwiseError as refusal:
        yield str(refusal)
        return
    with collect_warnings():
        of_mean = fit.interval(at, "confidence", sheet.level)
        of_row = fit.interval(at, "prediction", sheet.level, weights=1)
    (piece,) = new_rows(sheet.parts.layout, at, with_response=False).pieces()
    errors = uncertainty.mean_std_errors(piece.block)
    if errors.reasons.any():
        yield "These standard errors cannot say how uncertain that prediction is."
        return
    estimate = sheet.parts.estimate
    se = float(estimate.in_units_of_y(errors.se)[0])
    sigma = math.sqrt(estimate.unscaled(uncertainty.noise) / sheet.parts.typical_weight)
    fitted = number(of_mean["fit"][0])
    yield from _se_of_mean(sheet, row, sigma, se)
    yield f"The {sheet.percent} confidence interval is for the mean of all such rows:"
    quantile = number(critical(sheet.level, errors.df[0]))
    yield Equation(f"{fitted} +/- {quantile} * {number(se)} = {_interval_text(sheet, of_mean)}")
    one = "one new row of weight 1" if sheet.parts.layout.spec.roles.has_precisions else "one new row"
    opening = f"The {sheet.percent} prediction interval is for {one}"
    if sheet.parts.calibration.get():
        yield f"{opening}. It comes from the quantiles of the held-out residuals near that prediction:"
        yield Equation(_interval_text(sheet, of_row))
        return
    yield f"{opening}, so it adds that row's own noise:"
    half_width = f"{number(critical(sheet.level, uncertainty.df))} * sqrt({number(se)}^2 + {number(sigma)}^2)"
    yield Equation(f"{fitted} +/- {half_width} = {_interval_text(sheet, of_row)}")


def _se_of_mean(sheet: Sheet, row: Floats, sigma: float, se: float) -> Iterator[Part]:
    number = sheet.number
    if sheet.parts.layout.effects:
        yield "Its standard error follows from the weight of its level, and what the effects leave of its row, x:"
        yield Equation(f"SE = sqrt({number(sigma)}^2 / weight + x'V x) = {number(se)}")
        yield "Without weights, a level's weight is its number of rows. V is the slopes' covariance matrix."
        return
    if not (is_simple_regression(sheet.parts) and sheet.parts.has_classical_errors):
        yield "Its standard error follows from the new row of X, x, and the coefficients' covariance matrix, V:"
        yield Equation(f"SE = sqrt(x'V x) = {number(se)}")
        return
    excerpt = sheet.excerpt
    symbols = f"{{1}}/{{{sheet.total_weight}}} + {{(x - mean(x))^2}}/{{Sxx}}"
    distance = sheet.operand(row[X] - excerpt.mean[X])
    weight = number(sheet.parts.estimate.moments.weight)
    numbers = f"{{1}}/{{{weight}}} + {{{distance}^2}}/{{{number(excerpt.centred[X, X])}}}"
    yield "Its standard error grows with the distance from the mean of x:"
    yield Equation(f"SE = RSE * sqrt{{{symbols}}} = {number(sigma)} * sqrt{{{numbers}}} = {number(se)}")


def _interval_text(sheet: Sheet, bounds: Any) -> str:
    return f"[{sheet.number(bounds['lower'][0])}, {sheet.number(bounds['upper'][0])}]"


def explain(description: Description, rows: CodedDataset, at: Any, level: float) -> Document:
    """The worked solution: the method's steps, R-squared, the coefficients' meaning, and any prediction `at` a row."""
    (check_level if description.parts.IS_LEAST_SQUARES else refuse_level)(level)
    sheet = Sheet(description.parts, rows, level)
    every_step = [*description.worked_steps(), steps.r_squared, steps.meaning]
    if at is not None:
        every_step.append(partial(prediction, fit=description.fit, at=one_row(description.parts.layout, at)))
    sections: list[Part] = [
        Heading(description.title),
        f"Figures are shown to at least {sheet.digits} significant digits, and computed with more.",
    ]
    for k, step in enumerate(every_step, 1):
        heading, *body = step(sheet)
        sections += [Heading(f"Step {k}. {heading}"), *body]
    every_note = notes.about_fit(description)
    if every_note:
        sections += [Heading("Notes"), Bullets(every_note)]
    return Document(tuple(sections))
