"""The tables that `estimate`, `means`, `pairs` and `slopes` give, with notes that say what was held where."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from leastwise.answers import delta_method, slopes
from leastwise.answers.means import ADJUSTMENTS, Means, pairwise_differences
from leastwise.answers.profiles import rows_to_average
from leastwise.answers.reference_grid import Settings
from leastwise.errors import LeastwiseError, counted, listing, one_of
from leastwise.formula.syntax import Name
from leastwise.least_squares import tables
from leastwise.least_squares.linear_functions import Quantities, estimate_functions
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.covariance import DEFAULT_LEVEL, Reason, needs_standard_errors, refuse_level
from leastwise.model.parts import FitParts
from leastwise.render.formats import number
from leastwise.render.table import Table
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.sources.levels import as_labels, number_label

_FIGURES = ("contrast", "estimate", "se", "t", "p", "lower", "upper", "df", tables.NOTE)
_MOST_NAMED = 8


def of_expressions(parts: FitParts, texts: Sequence[Any], level: float) -> Table:
    """The table of `Fit.estimate`: functions of the coefficients, by the delta method."""
    if len(texts) == 1 and isinstance(texts[0], list | tuple):
        texts = texts[0]
    if not texts:
        raise LeastwiseError('There is nothing to estimate. Give arithmetic on the coefficients, such as "a + b".')
    derived = delta_method.estimate_expressions(parts, texts)
    quantities = derived.quantities
    notes = []
    if (np.isnan(quantities.values) & ~quantities.is_blocked).any():
        notes.append("An expression has no finite value at these coefficients, so it is NaN.")
    if not derived.is_linear and quantities.errors:
        notes.append(
            "Where an expression is not linear, its standard error is by the delta method, and so is approximate."
        )
    notes += _about_standard_errors(parts, quantities, level)
    return _table({"expression": list(texts)}, _figures(parts, quantities, level), notes)


def of_means(parts: FitParts, means: Means, level: float) -> Table:
    """The table of `Fit.means`: estimated marginal means."""
    quantities = estimate_functions(parts, means.functions)
    notes = [*_about_the_grid(means), *_about_the_response(parts)]
    if parts.estimate.absorbed_rank:
        notes.append("The fixed effects are at their average over the training rows.")
    notes += _about_standard_errors(parts, quantities, level)
    return _table(_keys(means.levels.within(means.groups)), _figures(parts, quantities, level), notes)


def of_pairs(parts: FitParts, means: Means, adjust: str, level: float) -> Table:
    """The table of `Fit.pairs`: pairwise differences of marginal means, adjusted for multiple comparisons."""
    one_of("adjust", adjust, ADJUSTMENTS)
    if adjust != ADJUSTMENTS[0] and not isinstance(parts, OLSParts):
        raise needs_standard_errors("adjust")
    differences = pairwise_differences(parts, means)
    quantities = differences.quantities
    spelt = [labels_of(column) for column in means.levels.columns.values()]
    levels = [" ".join(labels) for labels in zip(*spelt, strict=True)]
    contrasts = [_contrast(levels[i], levels[j]) for i, j in zip(differences.firsts, differences.seconds, strict=True)]
    figures = _figures(parts, quantities, level)
    notes = [*_about_the_grid(means), *_about_the_response(parts)]
    if quantities.errors:
        adjusted = differences.adjusted(adjust, level)
        figures["p"] = adjusted.p
        figures["lower"] = quantities.values - adjusted.half_width
        figures["upper"] = quantities.values + adjusted.half_width
        is_tested = ~np.isnan(adjusted.p).reshape(-1, len(contrasts))
        if is_tested.sum(axis=1).max() > 1:
            pairs_tested = f"the {len(contrasts):,} pairs" if is_tested.all() else "the pairs that have a test"
            notes.append(_about_adjusting(adjust, pairs_tested, means.question.groups))
    keys = _keys(Settings({}, len(contrasts)).within(means.groups)) | {"contrast": contrasts * means.groups.count}
    return _table(keys, figures, [*notes, *_about_standard_errors(parts, quantities, level)])


def of_slopes(parts: FitParts, question: slopes.SlopeQuestion, data: Any, weights: Any, level: float) -> Table:
    """The table of `Fit.slopes`: average marginal effects."""
    averages = slopes.average_slopes(question, rows_to_average(parts.layout, data, weights, question.other_columns))
    quantities = estimate_functions(parts, averages.functions).without(~averages.is_finite, Reason.NOT_FINITE)
    column = question.column
    step = f"per {'day' if question.inputs.is_date(column) else 'unit'} of {column}"
    rows = "the rows of each group" if question.by else "the rows"
    if weights is not None or not parts.layout.spec.roles.weights_are_precisions:
        rows += ", by their weights"
    keys = _keys(question.at.within(averages.groups)) or {"column": [column]}
    if question.factor:
        step = f"from one level of {column} to another"
        contrasts = [_contrast(*pair) for pair in question.contrasts]
        settings = Settings({}, len(contrasts)).within(question.at.within(averages.groups))
        keys = _keys(settings) | {"contrast": contrasts * (settings.count // len(contrasts))}
    notes = [f"This is the change in {parts.layout.spec.response.name} {step}, averaged over {rows}."]
    if question.discontinuous:
        notes.append(f"It leaves out the jumps of {listing(question.discontinuous)}.")
    if not averages.is_finite.all():
        notes.append(f"The curve is vertical at some row's {column}, so the average slope is NaN.")
    if averages.is_absorbed:
        notes.append(about_absorbed_input(column))
    return _table(keys, _figures(parts, quantities, level), [*notes, *_about_standard_errors(parts, quantities, level)])


def labels_of(column: Column) -> list[str]:
    labels = as_labels(column)
    return [labels.levels[code] for code in labels.codes.tolist()]


def _contrast(first: str, second: str) -> str:
    """The label of a difference. As in emmeans, a level that holds a minus sign goes in brackets."""
    return " - ".join(f"({level})" if "-" in level else level for level in (first, second))


def _keys(settings: Settings) -> dict[str, Any]:
    """The columns that identify each row of a table. One that is called t, p or the like goes in backticks."""
    keys: dict[str, Any] = {}
    for name, column in settings.columns.items():
        heading = f"`{name}`" if name in _FIGURES else name
        keys[heading] = column.hi if isinstance(column, Numbers) and not column.is_date else labels_of(column)
    return keys


def _figures(parts: FitParts, quantities: Quantities, level: float) -> dict[str, Any]:
    errors = quantities.errors
    if errors is None or not isinstance(parts, OLSParts):
        refuse_level(level)
        return {"estimate": quantities.values}
    lower, upper = quantities.bounds(level)
    tests = {"se": errors.se, "t": quantities.t, "p": quantities.p}
    return (
        {"estimate": quantities.values} | tests | {"lower": lower, "upper": upper} | tables.error_columns(parts, errors)
    )


def _table(keys: dict[str, Any], figures: dict[str, Any], notes: Iterable[str]) -> Table:
    formats = dict.fromkeys(keys, number_label) | tables.FORMATS
    return Table(keys | figures, list(notes), formats=formats, keys=len(keys))


def _about_the_grid(means: Means) -> Iterator[str]:
    question = means.question
    grid = means.grid
    others = [
        name for name in grid.inputs.terms_by_input if name not in (*question.subjects, *question.groups, *question.at)
    ]
    balanced = [name for name in others if grid.is_balanced(name)]
    held = [f"{name} = {labels_of(column)[0]}" for name, column in question.held.items()]
    at_means = [f"{name} = {mean_of(grid.reference(name))}" for name in others if name not in balanced]
    if held:
        yield f"Held as given: {listing(held, _MOST_NAMED)}."
    if at_means:
        yield f"Held at the mean: {listing(at_means, _MOST_NAMED)}."
    if balanced:
        yield f"Averaged with equal weights over the levels of {listing(balanced, _MOST_NAMED)}."
    for nest in grid.nests:
        yield f"The levels of {listing(nest.cells)} are nested, so only the combinations that occur have a mean."
    yield from (about_absorbed_input(name) for name in grid.absorbed if name not in others)


def about_absorbed_input(name: str) -> str:
    return (
        f"The fixed effects take in the effect of {name} itself, so what depends on that cannot be estimated. "
        "To have it, fit dummies in their place."
    )


def mean_of(column: Column) -> str:
    """A column's one value, which is a mean, as text. A date is rounded down to its day."""
    assert not isinstance(column, Labels)
    if column.is_date:
        return labels_of(Numbers(np.floor(column.hi), is_date=True))[0]
    return number(float(column.hi[0]))


def _about_the_response(parts: FitParts) -> Iterator[str]:
    response = parts.layout.spec.response
    if not isinstance(response.expression, Name):
        yield f"These are on the scale of {response.name}."


def _about_adjusting(adjust: str, pairs_tested: str, groups: list[str]) -> str:
    family = pairs_tested + (f" within each {' and '.join(groups)}" if groups else "")
    if adjust == "tukey":
        return f"The p-values and intervals allow for {family}, by Tukey's method."
    if adjust == "holm":
        return f"The p-values allow for {family} by Holm's method, and the intervals by Bonferroni's."
    return f"The p-values and intervals make no allowance for {family}."


def _about_standard_errors(parts: FitParts, quantities: Quantities, level: float) -> Iterator[str]:
    if quantities.is_blocked.any():
        yield _about_non_estimable(parts, quantities)
    if not isinstance(parts, OLSParts):
        reason = "These come from a penalised method"
        if parts.is_penalised:
            reason = f"{parts.BIASED_BY} biases these estimates on purpose"
        yield f"{reason}, so they have no standard errors. Least squares gives those."
        return
    assert quantities.errors
    yield from tables.reason_sentences(parts, quantities.errors.reasons)
    if quantities.errors.reasons.all():
        return
    if parts.covariance.IS_ROBUST:
        yield f"Standard errors are {parts.covariance.label}."
    yield from tables.caveats(parts)
    if level != DEFAULT_LEVEL:
        yield f"These are {100 * level:g}% intervals."


def _about_non_estimable(parts: FitParts, quantities: Quantities) -> str:
    moments = parts.estimate.moments
    causes = []
    for column in np.unique(quantities.blockers[quantities.is_blocked]).tolist():
        name = parts.layout.names[column]
        if name in parts.confounded:
            causes.append(f"{name} does not vary within {parts.confounded[name]}")
        elif moments.sd[column]:
            causes.append(f"{name} is aliased with other terms")
        else:
            causes.append(f"{name} is constant" if moments.mean[column] else f"no row has {name}")
    rows = counted(int(quantities.is_blocked.sum()), "value")
    return f"The data cannot estimate {rows} here, shown as NaN: {listing(causes)}."
