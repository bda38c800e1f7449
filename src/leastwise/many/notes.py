"""What the user must know about many fits together, in sentences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from leastwise.access import parts_of
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import counted, in_syntax, listing, option, quoted
from leastwise.least_squares import reasons
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.members import FitsParts
from leastwise.model.fit import Fit
from leastwise.model.notes import about_condition

_MOST_REASONS = 4
_MOST_NAMED = 3  # members, in one sentence
_MOST_OWN_NOTES = 12


def about_fits(parts: FitsParts, shown: Sequence[int] = ()) -> tuple[str, ...]:
    """With the own notes of the members that are `shown`. If that is not all of them, totals speak for the rest."""
    totals = () if len(shown) == parts.count else _totals(parts)
    of_rows = _about_the_rows(parts) if parts.by or not shown else ()  # which a response's own notes repeat
    return (*of_rows, *about_failures(parts), *_about_baselines(parts), *totals, *_own(parts, shown))


def named(parts: FitsParts, positions: Iterable[int]) -> str:
    """Semicolons come between names that hold commas."""
    every = list(positions)
    has_commas = len(parts.by) > 1 or (bool(parts.by) and parts.has_responses)
    separator = "; " if has_commas else ", "
    names = separator.join(map(parts.name_of, every[:_MOST_NAMED]))
    return f"{names} and {len(every) - _MOST_NAMED:,} more" if len(every) > _MOST_NAMED else names


def _about_the_rows(parts: FitsParts) -> Iterator[str]:
    census = parts.census
    counts = census.counts
    yield from counts.notes
    if parts.where is not None:
        left_out = f"{counts.excluded:,} of the {counts.in_the_data:,}"
        yield f"Only the rows where {parts.where} are used, which leaves out {left_out}."
    if census.ungrouped:
        columns = " or ".join("by" if role.is_given else role.column for role in parts.by)
        yield f"Left out {counted(census.ungrouped, 'row')} with no value in {columns}, and so no group."


def about_failures(parts: FitsParts) -> Iterator[str]:
    by_reason = defaultdict(list)
    for position in sorted(parts.failures):
        by_reason[parts.failures[position]].append(position)
    causes = list(by_reason.items())
    for reason, positions in causes[:_MOST_REASONS]:
        yield f"There is no fit for {named(parts, positions)}. {reason}"
    others = sum(len(positions) for _, positions in causes[_MOST_REASONS:])
    if others:
        whole = in_syntax(python="fits.failed", command="--json")
        yield f"{others:,} more could not be fitted; {whole} has the reasons."


def _about_baselines(parts: FitsParts) -> Iterator[str]:
    """A level's coefficient is a difference from the baseline, so it means another thing where that differs."""
    by_factor: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, fit in sorted(parts.singles.items()):
        variables = (variable for term in parts_of(fit).layout.terms for variable in term.variables)
        baselines = {each.name: each.baseline for each in variables if isinstance(each, FactorTerm) and each.baseline}
        for name, baseline in baselines.items():
            by_factor[name][baseline].append(position)
    for name, by_baseline in by_factor.items():
        if len(by_baseline) > 1:
            usual, *others = sorted(by_baseline, key=lambda baseline: -len(by_baseline[baseline]))
            exceptions = sorted(position for baseline in others for position in by_baseline[baseline])
            yield (
                f"The baseline of {name} is {quoted(usual)}, but {listing(map(quoted, others), _MOST_NAMED)} for "
                f"{named(parts, exceptions)}. Coefficients that rest on different baselines cannot be compared."
            )


def _totals(parts: FitsParts) -> Iterator[str]:
    figures = parts.figures
    with_gaps = np.flatnonzero(figures.dropped > 0)
    if len(with_gaps):
        yield f"Rows with missing values were dropped for {named(parts, with_gaps.tolist())}."
    aliased = np.flatnonzero((np.isnan(figures.coef) & figures.has_term).any(axis=1))
    if len(aliased):
        yield f"Some terms are aliased and have no estimate for {named(parts, aliased.tolist())}."
    yield from about_missing_errors(parts)


def first_single(parts: FitsParts) -> OLSParts | None:
    """A member that stands for the kind of standard errors. Those that were solved together have classical ones."""
    return next((parts_of(fit) for fit in parts.singles.values() if isinstance(fit, OLSFit)), None)


def about_missing_errors(parts: FitsParts) -> Iterator[str]:
    lacking = parts.figures.reasons
    for reason in reasons.told(lacking):
        members = named(parts, np.flatnonzero((lacking == reason).any(axis=1)).tolist())
        yield f"Some terms have no standard error for {members}: {reasons.cause(first_single(parts), reason)}."


def _own(parts: FitsParts, shown: Sequence[int]) -> Iterator[str]:
    """A note that all of them have is given once, and without their names."""
    fits = {position: fit for position in shown if (fit := parts.fit_at(position))}
    by_note = defaultdict(list)
    for position, fit in fits.items():
        own = parts_of(fit)
        said_of_all = set(about_condition(own.layout, own.counts)) if parts.by else set()
        for note in (*fit.notes, *_about_neighbours(fit)):
            if note not in said_of_all:
                by_note[note].append(position)
    is_everyone = len(shown) == parts.count
    for note, positions in list(by_note.items())[:_MOST_OWN_NOTES]:
        if len(positions) == len(fits) > 1:
            yield f"In each fit{'' if is_everyone else ' shown'}: {note}"
        else:
            yield f"For {named(parts, positions)}: {note}"
    if len(by_note) > _MOST_OWN_NOTES:
        yield f"The fits have {counted(len(by_note) - _MOST_OWN_NOTES, 'more note')}, which each has as its notes."


def _about_neighbours(fit: Fit) -> Iterator[str]:
    """One fit says this in its verdict, for which the table has no room."""
    error = fit.describe().held_out_error()
    if error and error.is_too_low:
        yield (
            "The MSE may be too low, since the folds part neighbouring rows whose residuals are alike. "
            f"For a series, use {option('cv', 'forward')}; otherwise give {option('folds')} a column that groups the "
            "rows into long runs."
        )
