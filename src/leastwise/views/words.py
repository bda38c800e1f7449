"""Each coefficient in a sentence."""

from __future__ import annotations

import math
from collections.abc import Iterator

from leastwise.data.formula.syntax import Name, names_in
from leastwise.results.fit import Fit
from leastwise.results.markup import number
from leastwise.views.printout import strongest


def coefficients_in_words(fit: Fit, most: int) -> Iterator[str]:
    keys, chosen = fit.coding.keys(), strongest(fit, most)
    for k in chosen:
        name, value = fit.terms[k], float(fit.coef[k])
        if math.isnan(value):
            yield f"{name} is aliased, and has no estimate."
        elif fit.has_intercept and not k:
            yield _intercept(fit, value)
        else:
            yield _slope(fit, name, value, *keys[k - fit.has_intercept])
    if len(chosen) < len(fit.terms):
        yield f"{len(fit.terms) - len(chosen):,} weaker terms read in the same way."


def _intercept(fit: Fit, value: float) -> str:
    assert fit.design.found
    moments = fit.estimate.moments
    if len(fit.terms) == 1:
        return f"The intercept, {number(value)}, is the prediction for every row."
    where = "every term is 0" + " and each category is at its baseline" * bool(fit.design.found.levels)
    outside = ((moments.low > 0) | (moments.high < 0))[1:-1].any()
    return (
        f"The intercept, {number(value)}, is the predicted {fit.response} when {where}."
        + " The data does not reach there, so it only sets the height." * bool(outside)
    )


def _slope(fit: Fit, name: str, value: float, t: int, labels: tuple[str, ...]) -> str:
    assert fit.design.found
    model, found = fit.design.model, fit.design.found
    variables = [model.variables[k] for k in model.terms[t]]
    change = f"{fit.response} is {number(abs(value))} {'lower' if value < 0 else 'higher'} on average"
    first, columns = variables[0], set(names_in(variables[0].inner))
    sharing = [
        term
        for term in model.terms
        if term != model.terms[t] and any(columns & set(names_in(model.variables[k].inner)) for k in term)
    ]
    if len(variables) > 1:
        return (
            f"{name} ({number(value)}) is an interaction: "
            f"how the effect of {first.name} changes with {' and '.join(v.name for v in variables[1:])}."
        )
    if first.degree or any(len(term) == 1 for term in sharing):
        return (
            f"{name} ({number(value)}) is one part of a curve in {', '.join(sorted(columns))}, "
            "and cannot be read alone."
        )
    others = ", with the other terms held fixed" * (
        len(fit.terms) - fit.has_intercept > len(fit.coding.groups()[first.name]) or fit.design.width > 1
    )
    others += ", where those that it interacts with are 0 or at their baseline" * bool(sharing)
    if first.name in found.levels:
        baseline = set(found.levels[first.name]) - set(fit.coding.terms[t][0][1])
        if not baseline:
            return f"{name} ({number(value)}) is the intercept of the rows where {first.name} is {labels[0]}."
        return f"Where {first.name} is {labels[0]}, {change} than where it is {baseline.pop()}{others}."
    is_date = isinstance(first.inner, Name) and found.kinds[first.inner.text] == "date"
    return f"For each {'day later in' if is_date else 'extra unit of'} {name}, {change}{others}."
