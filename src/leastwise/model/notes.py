"""What the user must know about a fit, its aliased columns and its fixed effects, in sentences."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from leastwise.core.coordinates import ONES
from leastwise.design.imputation import filled_names
from leastwise.design.layout import Layout, TermStructure
from leastwise.design.spec import Spec
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import LeastwiseError, counted, in_syntax, listing, option, quoted, unknown
from leastwise.estimation.estimate import Estimate
from leastwise.formula.functions import numeric_inputs
from leastwise.formula.lags import columns_behind, horizons
from leastwise.formula.syntax import Binned, Call, Name, show
from leastwise.model.collinearity import Relations
from leastwise.model.description import Description
from leastwise.model.parts import FitParts
from leastwise.passes.audit import Counts
from leastwise.passes.grams import would_gain_by_imputing
from leastwise.render.table import Table
from leastwise.sources.columns import EPSILON
from leastwise.sources.levels import near_duplicates

if TYPE_CHECKING:
    from leastwise.core.jit import Floats
    from leastwise.design.terms.absorbed import AbsorbedFactor
    from leastwise.least_squares.fixed_effects.within_estimator import FactorEffects

_INVOLVED = 1e-6  # the share of an aliased column that the ones must supply to be named in its dependency

_MOST_ALIASED = 8  # that get a note each
_MOST_LEVELS_NAMED = 2  # of one term, as the cause of an aliased column
_MOST_IDLE_POWERS = 3
_NOTABLE_ERROR = 1e-8


def dependencies(estimate: Estimate) -> dict[int, list[int]]:
    """Each aliased column of [1 X], with the earlier columns that it is a linear combination of."""
    aliased = estimate.aliased
    if not len(aliased):
        return {}
    if estimate.free_factor:
        columns = estimate.free_factor.columns
        return {int(columns[k]): columns[of_k].tolist() for k, of_k in dependencies(estimate.of_free_columns()).items()}
    moments = estimate.moments
    sizes = np.hypot(moments.mean, moments.sd) * estimate.coordinates.scale
    relations = Relations.of(estimate)
    involved = np.abs(relations.rows.hi) > relations.noise
    involved[:, ONES] = np.abs(estimate.factor.constants[aliased]) > _INVOLVED * sizes[aliased]
    return {k: np.flatnonzero(row[:k]).tolist() for k, row in zip(aliased.tolist(), involved, strict=True)}


def rounded_columns(estimate: Estimate) -> list[int]:
    """The columns in an exact dependency, aliased or not, whose values have fewer digits than a float."""
    involved = {column for k, earlier in dependencies(estimate).items() for column in (k, *earlier)}
    return sorted(column for column in involved if estimate.epsilons[column] > EPSILON)


def collinear_columns(estimate: Estimate) -> set[int]:
    """The estimated columns that an aliased one is a combination of."""
    return set().union(*dependencies(estimate).values())


def unexplained_aliases(parts: FitParts) -> dict[int, list[int]]:
    """The `dependencies`, less those that arise only because a term does not vary within a factor."""
    relations = dependencies(parts.estimate)
    if not parts.confounded:
        return relations
    if parts.layout.effects:
        return {k: columns for k, columns in relations.items() if k not in parts.layout.effects.constant_within}
    by_term = parts.layout.columns_by_term
    confounded = {k for k, name in enumerate(parts.layout.names) if name in parts.confounded}
    explained = {ONES}.union(confounded, *(by_term[factor].tolist() for factor in set(parts.confounded.values())))
    return {
        k: columns
        for k, columns in relations.items()
        if confounded.isdisjoint([k, *columns]) or not explained.issuperset([k, *columns])
    }


def absorbed_names(layout: Layout) -> str:
    """The names of the absorbed factors as a phrase, such as "firm, year and region"."""
    *others, last = [factor.name for factor in layout.spec.absorbed]
    return f"{', '.join(others)} and {last}" if others else last


def absorbed_line(layout: Layout) -> str:
    """The sentence that lists the absorbed factors, each with its number of levels."""
    each = (f"{name} ({counted(count, 'level')})" for name, count in layout.absorbed_sizes().items())
    return f"Fixed effects: {', '.join(each)}."


def about_constant_terms(layout: Layout, factor: str, names: list[str]) -> str:
    """The note on terms that are constant within `factor`, which is one absorbed factor or all of them together."""
    if names == [factor]:
        return f"{factor} is absorbed too, so it has no slope. The other slopes are not affected."
    claim = f"{names[0]} does not vary" if len(names) == 1 else f"{listing(names)} do not vary"
    within = factor if factor in layout.absorbed_sizes() else f"the effects of {absorbed_names(layout)} taken together"
    if any(each.slopes and (each.name == factor or within != factor) for each in layout.spec.absorbed):
        within += " but as the absorbed slopes do"
    outcome = "it has" if len(names) == 1 else "they have"
    return f"{claim} within {within}, so {outcome} no estimate. The other slopes are not affected."


def about_fixed_effects(parts: FitParts) -> Iterator[str]:
    """The notes on fixed effects whose levels are not connected, or whose rank is not known exactly."""
    effects = parts.layout.effects
    if effects is None:
        return
    groups = int(effects.groups.max()) + 1
    if groups > 1:
        yield (
            f"The levels of {absorbed_names(parts.layout)} fall into {groups:,} groups that no row connects. "
            "The slopes are not harmed by that, but effects can be compared only within a group."
        )
    if not effects.is_rank_exact:
        yield (
            "Some fixed effects follow from the others, and are too many to count exactly. "
            "The residual degrees of freedom are therefore too few, which makes the standard errors a little large."
        )


def effects_table(parts: FitParts, factor: str | None) -> Table:
    """A Table of the fixed effects of one absorbed `factor`, or of all."""
    layout = parts.layout
    if layout.effects is None:
        raise LeastwiseError("This model absorbs no effects. Name the factors after a '|', as in y ~ x | firm.")
    names = list(layout.absorbed_sizes())
    factor = next((each.name for each in layout.spec.absorbed if each.bare_name == factor), factor)
    if factor is not None and factor not in names:
        raise unknown("absorbed factor", str(factor), names)
    from leastwise.least_squares.fixed_effects.within_estimator import level_effects

    by_factor = dict(zip(names, level_effects(parts.estimate, layout.effects), strict=True))
    shown = by_factor if factor is None else {factor: by_factor[factor]}
    factors = [each for each in layout.spec.absorbed if each.name in shown]
    columns = {
        "factor": np.array([each.bare_name for each in factors], dtype=object).repeat(
            [len(each.names) for each in shown.values()]
        ),
        "level": np.array([name for each in shown.values() for name in each.names], dtype=object),
        "effect": np.concatenate([each.values for each in shown.values()]),
        **_slope_columns(factors, shown),
        "n": np.concatenate([each.rows for each in shown.values()]),
        "group": np.concatenate([each.groups for each in shown.values()]),
    }
    return Table(columns, list(_effects_table_notes(parts, names)))


def _slope_columns(factors: list[AbsorbedFactor], effects: dict[str, FactorEffects]) -> dict[str, Floats]:
    """A column for each slope variable, with NaN for the levels of a factor that has no such slope."""
    columns = {}
    for slope in dict.fromkeys(slope for factor in factors for slope in factor.slopes):
        columns[f"slope_{show(slope)}"] = np.concatenate(
            [
                own.slopes[factor.slopes.index(slope)] if slope in factor.slopes else np.full(len(own.names), np.nan)
                for factor, own in zip(factors, effects.values(), strict=True)
            ]
        )
    return columns


def _effects_table_notes(parts: FitParts, names: list[str]) -> Iterator[str]:
    effects = parts.layout.effects
    assert effects
    groups = int(effects.groups.max()) + 1
    if len(names) > 1:
        where = " in each group" if groups > 1 else ""
        yield f"The effects of {names[0]} include the intercept, and the first level of each other factor{where} is 0."
    else:
        yield "Each effect is its level's own intercept."
    if groups > 1:
        yield "Effects in different groups cannot be compared."
    slopes = effects.slope_count(effects.slopes)
    if effects.slopes:
        yield "An effect is the level's value where its slope variables are 0."
    if slopes < sum(len(each.weights) for each in effects.slopes.values()):
        yield "A slope that its level's rows do not determine is missing, and counts as 0."
    free = sum(map(len, effects.levels)) - groups * (len(names) - 1) + slopes
    if effects.rank < free or not effects.is_rank_exact:
        yield "The factors overlap further, so other effects would fit as well. Only their sum for a row has a meaning."
    if parts.confounded:
        yield f"They take in any effect of {listing(parts.confounded)}."


def about_fit(description: Description) -> tuple[str, ...]:
    """Every note on a fit, including its estimator's."""
    parts = description.parts
    return (
        *about_condition(parts.layout, parts.counts),
        *about_rows(parts.counts),
        *about_gaps(parts),
        *about_lags(parts.layout.spec),
        *about_breaks(parts.layout, parts.counts),
        *about_coefficients(description),
        *description.notes(),
        *about_design(parts.layout, parts.constant_term),
    )


def about_coefficients(description: Description, terms: Collection[str] | None = None) -> Iterator[str]:
    """The notes that qualify the coefficients or their standard errors, for a table of these terms, or of all."""
    parts = description.parts
    yield from about_confounding(parts)
    yield from about_aliasing(parts)
    yield from about_rounding(parts)
    yield from about_accuracy(parts.estimate, parts.error)
    yield from description.caveats(terms)


def about_condition(layout: Layout, counts: Counts) -> Iterator[str]:
    where = layout.spec.where
    if where is None:
        return
    if counts.is_of_a_group:
        yield f"Only the group's rows where {where.text} are used."
        return
    if not counts.excluded:
        yield f"Every row meets the condition {where.text}, so it left none out."
        return
    sentence = (
        f"Only the rows where {where.text} are used, which leaves out "
        f"{counts.excluded:,} of the {counts.in_the_data:,}."
    )
    if counts.undecided:
        sentence += f" In {counts.undecided:,} of those, a missing value leaves the condition unknown."
    yield sentence


def about_rows(counts: Counts) -> Iterator[str]:
    yield from counts.notes
    if counts.dropped:
        by_column = listing(f"{name} ({count:,})" for name, count in Counter(counts.missing).most_common())
        yield f"Dropped {counted(counts.dropped, 'row')} with missing values in {by_column}."
    if counts.weightless:
        yield f"Left out {counted(counts.weightless, 'row')} of weight zero, from n and the degrees of freedom too."
    if counts.singletons:
        rows = "1 row that is" if counts.singletons == 1 else f"{counts.singletons:,} rows that are"
        yield f"Dropped {rows} alone in an absorbed level, whose effect would fit such a row exactly."


def about_gaps(parts: FitParts) -> Iterator[str]:
    """The notes on imputation, or on the rows that it would have kept."""
    spec = parts.layout.spec
    if would_gain_by_imputing(spec, parts.counts):
        yield f"Most rows were lost to gaps. To predict from all of them, fit with {option('impute', value=True)}."
    numeric, factors = filled_names(spec) if spec.imputes else ([], [])
    if numeric:
        yield f"Gaps in {listing(numeric)} were filled with the mean, and are marked by a column ending in (missing)."
    if factors:
        yield f"Gaps in {listing(factors)} are the level (missing)."
    if (numeric or factors) and parts.IS_LEAST_SQUARES:
        yield (
            "Filling gaps suits prediction. It does not hold a filled column fixed, so the coefficients of columns "
            "that go with it may be biased: to test those, fit the complete rows."
        )


def about_lags(spec: Spec) -> Iterator[str]:
    """The notes on the length of a period, unless it is plainly 1, and on Nickell's (1981) bias."""
    panel = spec.panel
    if not (panel and spec.lags):
        return
    if panel.period != "1":
        yield f"For lags, one period of {panel.time} is {panel.period}."
    of_response = dict(horizons(spec.response.expression))
    own_lags = [
        each.name
        for each in spec.variables
        if any(ahead < of_response.get(name, ahead) for name, ahead in horizons(each.expression))
    ]
    factors = [set(columns_behind(each.expressions)) for each in spec.absorbed]
    if own_lags and panel.unit and set(panel.unit.columns) in factors:
        yield (
            f"Beside an effect for each {panel.unit.column}, the slope of {listing(own_lags)} is biased downwards by "
            "about 1 / (periods), which its interval does not allow for (Nickell's bias). With few periods, take "
            f"differences, and use an earlier lag as an instrument in {in_syntax(python='lw.iv', command='iv')}."
        )


def about_breaks(layout: Layout, counts: Counts) -> Iterator[str]:
    for factor in layout.factors.values():
        cut = factor.expression
        if isinstance(cut, Binned) and cut.text in counts.missing:
            sentence = f"{cut.text} is missing outside its breaks. To keep those rows, add -Inf and Inf to them."
            if not cut.has_both_ends:
                end = "lowest" if cut.is_right_closed else "highest"
                sentence += f" The {end} break itself is outside, unless you add include.lowest = TRUE."
            yield sentence


def about_scale(layout: Layout) -> Iterator[str]:
    response = layout.spec.response
    if not isinstance(response.expression, Name):
        from leastwise.design.response_scale import ResponseScale

        note = f"The response is {response.name}: predictions, intervals and residuals are on that scale."
        undo = ResponseScale.of(response.expression)
        if undo and undo.steps:
            note += f" For {undo.name} itself, predict with {option('scale', 'response')}."
        yield note
    elif layout.inputs[response.expression.text] == "date":
        yield f"The response {response.name} is a date: predictions are in days since 1970-01-01."


def about_predictions(layouts: Iterable[Layout], scale: str) -> list[str]:
    """The notes on the scale of the predictions of one model or of many, each note once."""
    return list(dict.fromkeys(note for layout in layouts for note in _about_predictions(layout, scale)))


def _about_predictions(layout: Layout, scale: str) -> Iterator[str]:
    """The notes on predictions on that scale. Whether a reciprocal can be undone is for the predicting call to say."""
    from leastwise.design.response_scale import ResponseScale

    undo = ResponseScale.of(layout.spec.response.expression, np.ones(2)) if scale == "response" else None
    if undo is None or not undo.steps:
        yield from about_scale(layout)
    elif undo.is_affine:
        yield f"Predictions are of {undo.name} itself."
    else:
        yield (
            f"Each prediction is a median of {undo.name}, not a mean: it undoes {layout.spec.response.name}, "
            "taking the errors on that scale to be symmetric."
        )


def about_design(layout: Layout, constant_term: str | None) -> Iterator[str]:
    yield from about_scale(layout)
    if layout.spec.offsets:
        yield f"Predictions include the offset. R-squared and the tests are of {layout.spec.target}, as in R."
    for power in layout.spec.ignored_powers[:_MOST_IDLE_POWERS]:
        yield f"In a formula {power} adds nothing: as in R, ^ crosses terms. For a power, write I({power})."
    if constant_term and not layout.spec.has_intercept:
        yield f"{constant_term} is constant, so it acts as the intercept: R-squared measures variation about the mean."
    elif not constant_term and not layout.spec.absorbed:
        yield (
            "There is no intercept, so R-squared measures variation about zero, as in R. "
            "It cannot be compared with that of a model that has one."
        )
    dates = [name for name in layout.spec.predictor_inputs if layout.inputs[name] == "date"]
    if dates:
        in_days = {name for variable in layout.spec.variables for name in numeric_inputs(variable.expression)}
        dates = [name for name in dates if name in in_days]
    if dates:
        yield f"Dates in {listing(dates)} count days since 1970-01-01, so a slope is per day."
    for variable in layout.spec.variables:
        match variable:
            case NumericTerm(name, Call("month" | "weekday" as part)):
                yield f"{name} is fitted as a number. For an effect of each {part}, write factor({name})."
    for name, factor in layout.factors.items():
        levels = factor.levels
        if len(levels) == 1:
            yield f"{name} has the one level {quoted(levels[0])}, so it has no effect to estimate."
        elif pair := near_duplicates(levels):
            yield (
                f"{name} has levels that differ only in case, spaces, punctuation or the form of their letters, such "
                f"as {quoted(pair[0])} and {quoted(pair[1])}. Each is fitted as its own."
            )


def about_confounding(parts: FitParts) -> Iterator[str]:
    by_factor = defaultdict(list)
    for name, factor in parts.confounded.items():
        by_factor[factor].append(name)
    for factor, names in by_factor.items():
        if parts.layout.effects:
            yield about_constant_terms(parts.layout, factor, names)
            continue
        if len(names) == 1:
            claim = f"{names[0]} does not vary within {factor}, so its coefficient has no meaning here"
        else:
            claim = f"{listing(names)} do not vary within {factor}, so their coefficients have no meaning here"
        yield (
            f"{claim}: the levels of {factor} already account for all that differs between them. "
            "The intercept and the levels' coefficients are arbitrary too; the others are not affected."
        )


def about_aliasing(parts: FitParts) -> Iterator[str]:
    aliased = unexplained_aliases(parts)
    if not aliased:
        return
    names = parts.layout.names
    if parts.estimate.df_resid <= 0 and not parts.estimate.is_wide:
        rows = counted(parts.estimate.n, "row")
        ridge = in_syntax(python="lw.ridge", command="leastwise ridge")
        remedy = "" if parts.layout.effects else f" Ridge ({ridge}) can fit them all."  # ridge takes no fixed effects
        yield (
            f"There are more terms than {rows} can determine, so these are aliased and have no "
            f"estimate: {listing(names[k] for k in aliased)}.{remedy}"
        )
        return
    structure = TermStructure(parts.layout)
    for k, columns in list(aliased.items())[:_MOST_ALIASED]:
        if any(columns):
            cause = _combination(structure, parts.layout, columns)
        elif parts.estimate.moments.mean[k]:
            cause = "it is constant"
        else:
            cause = "it is zero in every row"
        yield f"{names[k]} is aliased and has no estimate: {cause}."
    if len(aliased) > _MOST_ALIASED:
        yield f"{len(aliased) - _MOST_ALIASED:,} more terms are aliased."


def about_rounding(parts: FitParts) -> Iterator[str]:
    if rounded := [parts.layout.names[k] for k in rounded_columns(parts.estimate)]:
        yield f"That holds up to the rounding of {listing(rounded)}, which is too slight to estimate anything from."


def _combination(structure: TermStructure, layout: Layout, columns: list[int]) -> str:
    names = layout.names
    causes = [names[ONES]] if ONES in columns else []
    for term in structure.terms:
        involved = np.intersect1d(term.columns, columns)
        causes += (
            [f"the columns of {term.name}"] if len(involved) > _MOST_LEVELS_NAMED else [names[k] for k in involved]
        )
    if layout.effects:
        causes.append("the fixed effects")
    if np.count_nonzero(columns) == 1:
        outcome = f"The coefficient of {names[max(columns)]} therefore stands for both"
    else:
        outcome = "Their coefficients take in its effect, and so have no meaning alone"
    return f"it is a linear combination of {listing(causes)}. {outcome}"


def about_accuracy(estimate: Estimate, error: float) -> Iterator[str]:
    if estimate.is_constant:
        yield "The response is constant, so R-squared and p-values are undefined."
    if error > _NOTABLE_ERROR:
        yield (
            "The terms are so nearly collinear, or the fit so nearly perfect, "
            f"that as few as {counted(round(-math.log10(min(error, 1))), 'digit')} "
            "may be right. Least squares on rows that can be read twice keeps at least 10."
        )
