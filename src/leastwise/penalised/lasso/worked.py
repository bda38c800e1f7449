"""The lasso's steps in a worked solution. It has no closed form, so its answer is given and then checked."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leastwise.access import parts_of
from leastwise.penalised.bounds import in_words
from leastwise.penalised.lasso.result import LassoFit
from leastwise.render.document import Equation, Part
from leastwise.report.worked.sheet import Sheet


def penalty(sheet: Sheet, *, fit: LassoFit) -> Iterator[Part]:
    origin = f", chosen by {fit.error_method}" if fit.cv else ""
    lasso = parts_of(fit).solution
    p = "p " if lasso.penalty.weights else ""
    size = f"sum({p}|s b|)"
    if fit.l1_ratio != 1:
        size = f"({sheet.number(fit.l1_ratio)} * {size} + {sheet.number((1 - fit.l1_ratio) / 2)} * sum({p}(s b)^2))"
    scales = "1 for each penalised column"
    if fit.standardize == "numbers":
        scales = "1 for each column of zeros and ones, and any other's standard deviation"
    elif fit.standardize:
        scales = "each column's standard deviation, which is the same as standardising the columns"
    yield "The penalty"
    yield f"The coefficients b minimise this, with alpha = {sheet.number(fit.alpha)}{origin}:"
    yield Equation(f"{{RSS}}/{{2 * {sheet.total_weight}}} + alpha * {size}")
    yield (
        f"Here s is {scales}; 0 leaves a coefficient free. Most textbooks write alpha as λ (lambda). "
        "An absolute value has a corner at zero, and that corner is what can hold a coefficient at exactly zero."
    )
    if p:
        yield "p is each column's penalty weight."
    if fit.positive:
        yield "Besides, no penalised coefficient may be negative."
    if lasso.penalty.bounds:
        yield in_words(lasso.penalty.bounds, lasso.estimate.coef, sheet.names)


def solution(sheet: Sheet, *, fit: LassoFit) -> Iterator[Part]:
    yield "The coefficients"
    if not fit.alpha:
        yield "With alpha 0 there is no penalty, so these are the coefficients of least squares."
    else:
        yield (
            "No formula gives them. A search finds which are not zero, and their signs. Those then solve the normal "
            "equations, with each right-hand side moved by the slope of the penalty."
        )
    if parts_of(fit).solution.penalty.bounds:
        yield "The search keeps within the bounds, for least squares too. A coefficient at one is held there."
    listed = sheet.parts.positions(sheet.listed)
    columns = {fit.describe().NAME: fit.coef[listed]}
    if fit.ols_coef is not None and fit.alpha:
        columns["least squares"] = fit.ols_coef[listed]
    yield sheet.by_coefficient(columns)


def optimality(sheet: Sheet, *, fit: LassoFit) -> Iterator[Part]:
    """The step that shows the KKT conditions to hold."""
    lasso = parts_of(fit).solution
    yield "Why this is the minimum"
    scales = (lasso.scales / lasso.penalty.root_weights)[sheet.listed]
    if not fit.alpha or not scales.any():
        columns = "each column that is not at a bound" if lasso.is_held else "each column"
        yield f"Nothing here is penalised, so the residuals are orthogonal to {columns}, as in least squares."
        return
    weights = lasso.penalty.weights
    limit = sheet.number(fit.alpha * fit.l1_ratio)
    balance = f"{limit} in size, with the sign of its coefficient"
    if fit.l1_ratio != 1:
        balance += f", plus {sheet.number(fit.alpha * (1 - fit.l1_ratio))} * s * b"
    within = f"at most {limit}" if fit.positive else f"between -{limit} and {limit}"
    yield "The residuals pull each penalised coefficient with a force of"
    yield Equation(f"pull = {{sum({sheet.w}x * e)}}/{{{sheet.total_weight} * {'p * ' if weights else ''}s}}")
    yield (
        f"At the minimum the penalty balances it. For a term that is kept, the pull is {balance}. For one that is "
        f"set to zero it is {within}, which is too weak to move it."
    )
    if lasso.is_held:
        yield "At a lower bound the pull may be any amount less than that, and at an upper bound any amount more."
    coef = sheet.parts.estimate.coef[sheet.listed]
    gradient = np.where(scales > 0, lasso.kkt_gradient[sheet.listed], 0.0)
    of_weights = {"p": np.take(weights, sheet.listed)} if weights else {}
    yield sheet.by_coefficient({"b": coef, "s": scales, **of_weights, "pull": gradient})
