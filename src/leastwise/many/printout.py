"""What many fits show: their printout, their tidy tables and their notes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.access import parts_of
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.terms.factor import FactorTerm
from leastwise.errors import counted, in_syntax, listing, option, quoted
from leastwise.least_squares import tables
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.members import FitsParts, as_keys
from leastwise.model.covariance import refuse_level
from leastwise.model.description import shortened
from leastwise.model.fit import Fit
from leastwise.model.notes import about_condition
from leastwise.model.score import Score
from leastwise.render import formats
from leastwise.render.document import Bullets, Document, Heading, Part
from leastwise.render.table import Table

_MOST_REASONS = 4
_MOST_NAMED = 3  # members, in one sentence
_MOST_MEMBER_NOTES = 12

_MOST_ROWS = 60
_MOST_TERMS = 12  # of each member, once there is no room for them all
_MOST_MEMBERS = 10  # likewise


def about_fits(parts: FitsParts, shown: Sequence[int] = ()) -> tuple[str, ...]:
    """The notes on the fits, with those of each member that is `shown`. Totals stand for any that are not."""
    totals = () if len(shown) == parts.count else _totals(parts)
    of_rows = _about_the_rows(parts) if parts.by or not shown else ()  # which a response's own notes repeat
    return (*of_rows, *about_failures(parts), *_about_baselines(parts), *totals, *_member_notes(parts, shown))


def names_of(parts: FitsParts, positions: Iterable[int]) -> str:
    """The names of the first few of these members, separated by semicolons if they hold commas."""
    every = list(positions)
    has_commas = len(parts.by) > 1 or (bool(parts.by) and parts.has_responses)
    separator = "; " if has_commas else ", "
    names = separator.join(map(parts.name_of, every[:_MOST_NAMED]))
    return f"{names} and {len(every) - _MOST_NAMED:,} more" if len(every) > _MOST_NAMED else names


def _about_the_rows(parts: FitsParts) -> Iterator[str]:
    pass_info = parts.pass_info
    counts = pass_info.counts
    yield from counts.notes
    if parts.where is not None:
        left_out = f"{counts.excluded:,} of the {counts.in_the_data:,}"
        yield f"Only the rows where {parts.where} are used, which leaves out {left_out}."
    if pass_info.ungrouped:
        columns = " or ".join("by" if role.is_given else role.column for role in parts.group_roles)
        yield f"Left out {counted(pass_info.ungrouped, 'row')} with no value in {columns}, and so no group."


def about_failures(parts: FitsParts) -> Iterator[str]:
    """Yield a note for each of the first few reasons why members have no fit, and one that counts the rest."""
    by_reason = defaultdict(list)
    for position in sorted(parts.failures):
        by_reason[parts.failures[position]].append(position)
    causes = list(by_reason.items())
    for reason, positions in causes[:_MOST_REASONS]:
        yield f"There is no fit for {names_of(parts, positions)}. {reason}"
    others = sum(len(positions) for _, positions in causes[_MOST_REASONS:])
    if others:
        whole = in_syntax(python="fits.failed", command="--json")
        yield f"{others:,} more could not be fitted; {whole} has the reasons."


def _about_baselines(parts: FitsParts) -> Iterator[str]:
    """Yield a note for each factor whose baseline, and so the meaning of its coefficients, differs by member."""
    by_factor: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    layouts = [(joint.positions.tolist(), joint.solved.layout) for joint in parts.joint_fits]
    layouts += [([position], single.layout) for position, single in parts.singles.items()]
    for positions, layout in sorted(layouts, key=itemgetter(0)):
        variables = (variable for term in layout.terms for variable in term.variables)
        baselines = {each.name: each.baseline for each in variables if isinstance(each, FactorTerm) and each.baseline}
        for name, baseline in baselines.items():
            by_factor[name][baseline] += positions
    for name, by_baseline in by_factor.items():
        if len(by_baseline) > 1:
            usual, *others = sorted(by_baseline, key=lambda baseline: -len(by_baseline[baseline]))
            exceptions = sorted(position for baseline in others for position in by_baseline[baseline])
            yield (
                f"The baseline of {name} is {quoted(usual)}, but {listing(map(quoted, others), _MOST_NAMED)} for "
                f"{names_of(parts, exceptions)}. Coefficients that rest on different baselines cannot be compared."
            )


def _totals(parts: FitsParts) -> Iterator[str]:
    stats = parts.statistics
    with_gaps = np.flatnonzero(stats.dropped > 0)
    if len(with_gaps):
        yield f"Rows with missing values were dropped for {names_of(parts, with_gaps.tolist())}."
    aliased = np.flatnonzero((np.isnan(stats.coef) & stats.has_term).any(axis=1))
    if len(aliased):
        yield f"Some terms are aliased and have no estimate for {names_of(parts, aliased.tolist())}."
    yield from about_missing_se(parts)


def first_single(parts: FitsParts) -> OLSParts | None:
    """A member that can say why a robust error is missing. Those that were solved together lack none."""
    return next((single for single in parts.singles.values() if isinstance(single, OLSParts)), None)


def about_missing_se(parts: FitsParts) -> Iterator[str]:
    lacking = parts.statistics.reasons
    for reason in tables.reasons_with_cause(lacking):
        members = names_of(parts, np.flatnonzero((lacking == reason).any(axis=1)).tolist())
        yield f"Some terms have no standard error for {members}: {tables.cause(first_single(parts), reason)}."


def _member_notes(parts: FitsParts, shown: Sequence[int]) -> Iterator[str]:
    """Yield the notes of the members that are `shown`. One that they all have is given once, without their names."""
    fits = {position: fit for position in shown if (fit := parts.fit_at(position))}
    by_note = defaultdict(list)
    for position, fit in fits.items():
        member = parts_of(fit)
        said_of_all = set(about_condition(member.layout, member.counts)) if parts.by else set()
        for note in (*fit.notes, *_about_autocorrelation(fit)):
            if note not in said_of_all:
                by_note[note].append(position)
    is_everyone = len(shown) == parts.count
    for note, positions in list(by_note.items())[:_MOST_MEMBER_NOTES]:
        if len(positions) == len(fits) > 1:
            yield f"In each fit{'' if is_everyone else ' shown'}: {note}"
        else:
            yield f"For {names_of(parts, positions)}: {note}"
    if len(by_note) > _MOST_MEMBER_NOTES:
        yield f"The fits have {counted(len(by_note) - _MOST_MEMBER_NOTES, 'more note')}, which each has as its notes."


def _about_autocorrelation(fit: Fit) -> Iterator[str]:
    """Yield a note if autocorrelation may make the MSE too low. One fit says so in its verdict; a table cannot."""
    error = fit.describe().held_out_error()
    if error and error.is_too_low:
        yield (
            "The MSE may be too low, since the folds part neighbouring rows whose residuals are alike. "
            f"For a series, use {option('cv', 'forward')}; otherwise give {option('folds')} a column that groups the "
            "rows into long runs."
        )


def coefficients(parts: FitsParts, level: float) -> Table:
    """The table of each member's coefficients. A member that failed has a row of NaN for every term."""
    stats = parts.statistics
    is_listed = stats.has_term.copy()
    is_listed[list(parts.failures)] = True
    members, terms = np.nonzero(is_listed)
    columns = {"term": np.array(stats.terms, dtype=object)[terms], "coef": stats.coef[is_listed]}
    if parts.is_least_squares:
        half_width = stats.half_width(level)[is_listed]
        columns |= {"se": stats.se[is_listed], "t": stats.t[is_listed], "p": stats.p[is_listed]}
        columns |= {"lower": columns["coef"] - half_width, "upper": columns["coef"] + half_width}
        single = first_single(parts)
        if single and single.covariance.has_df_by_contrast:
            columns["df"] = stats.df[is_listed]
        columns |= tables.note_column(single, stats.reasons[is_listed])
    else:
        refuse_level(level)
    remarks = [*about_failures(parts), *about_missing_se(parts)]
    return Table(with_keys(parts, members, columns), remarks, formats=tables.FORMATS)


def statistics_table(parts: FitsParts) -> Table:
    stats = parts.statistics
    columns = {"n": _as_counts(stats.n), "n_dropped": _as_counts(stats.dropped), "r2": stats.r2}
    if parts.is_least_squares:
        columns["sigma"] = stats.sigma
    if parts.has_alpha:
        columns["alpha"] = stats.alpha
    if not np.isnan(stats.mse).all():
        columns["mse"] = stats.mse
    return Table(with_keys(parts, np.arange(parts.count), columns), list(about_failures(parts)))


def scores(parts: FitsParts, by_member: Score) -> Table:
    return Table(with_keys(parts, np.arange(parts.count), vars(by_member)))


def with_keys(parts: FitsParts, members: Ints, columns: dict[str, Any]) -> dict[str, Any]:
    """The keys of these members, then the `columns`."""
    groups, responses = np.divmod(members, len(parts.responses))
    if parts.has_responses:
        columns = {"response": as_keys(list(parts.responses))[responses]} | columns
    return keyed(parts, parts.key_arrays(groups), columns)


def keyed(parts: FitsParts, keys: list[NDArray[Any]], columns: dict[str, Any]) -> dict[str, Any]:
    """The `keys` of the first columns `by`, then the `columns`. A heading is put in backticks if it is taken."""
    named: dict[str, Any] = {}
    for name, values in zip(map(parts.heading_of, parts.by), keys, strict=False):
        named[f"`{name}`" if name in columns or name in named else name] = values
    return named | columns


def _as_counts(values: NDArray[Any]) -> Ints:
    return np.asarray(np.nan_to_num(values), dtype=np.int64)


def printout(parts: FitsParts, *, in_full: bool = False) -> Document:
    """The document that `print` shows. A long table is cut short, and a wide one narrowed, unless `in_full`."""
    first = parts.fit_at(parts.first_position)
    assert first
    stats = parts.statistics
    is_listed = stats.has_term.copy()
    is_listed[list(parts.failures), :1] = True
    omissions = []
    if np.count_nonzero(is_listed) > _MOST_ROWS and not in_full:
        is_wanted = is_listed if parts.is_least_squares else _without_zeros(is_listed, stats.coef)
        has_zeros = bool((is_listed != is_wanted).any())
        is_listed = _first_rows(is_wanted) if np.count_nonzero(is_wanted) > _MOST_ROWS else is_wanted
        omissions.append(_omission(is_wanted, is_listed, has_zeros=has_zeros))
    members, terms = np.nonzero(is_listed)
    if stats.terms:
        table = _table(parts, members, terms, omissions)
        shown = table if in_full else _narrowed(table)
    else:  # fixed effects alone, as in y ~ 1 | firm
        shown = statistics_table(parts)
    sections: list[Part] = [Heading(_title(parts, first)), shown]
    sections += _method(parts, first)
    every_note = about_fits(parts, np.unique(members)[:_MOST_ROWS].tolist())
    return Document((*sections, Bullets(every_note)) if every_note else tuple(sections))


def _without_zeros(is_listed: Bools, coef: Floats) -> Bools:
    """The listed terms whose coefficient is not zero. Each member keeps at least one row, for its statistics."""
    is_kept = is_listed & (coef != 0)
    is_first = is_listed & (is_listed.cumsum(axis=1) == 1)
    return np.asarray(np.where(is_kept.any(axis=1, keepdims=True), is_kept, is_first))


def _first_rows(is_listed: Bools) -> Bools:
    head = is_listed[:_MOST_MEMBERS]
    head = head & (head.cumsum(axis=1) <= _MOST_TERMS)
    has_room = head.sum(axis=1).cumsum() <= _MOST_ROWS
    return np.asarray(head[has_room])


def _omission(is_wanted: Bools, is_listed: Bools, *, has_zeros: bool) -> str:
    count = len(is_listed)
    of_fits = f"the first {count} of the {len(is_wanted):,} fits" if count < len(is_wanted) else "each fit"
    terms = "kept terms" if has_zeros else "terms"
    what = f"the {terms} of {of_fits}" if has_zeros else of_fits
    if (is_wanted[:count] & ~is_listed).any():
        what = f"the first {_MOST_TERMS} {terms} of {of_fits}"
    return f"This shows {what}; {in_syntax(python='fits.table()', command='--json')} has them all."


def _title(parts: FitsParts, first: Fit) -> str:
    description = first.describe()
    model = parts.formula
    if parts_of(first).layout.spec.form != "formula":
        responses = counted(len(parts.responses), "response") if parts.has_responses else parts.responses[0]
        model = f"{responses} on {counted(parts_of(first).layout.width, 'column')}"
    return f"{description.heading}: {shortened(model)}{parts.extent}"


def _table(parts: FitsParts, members: Ints, terms: Ints, omissions: list[str]) -> Table:
    """The printed table of these members' terms. A member's key and statistics are on its first row alone."""
    stats = parts.statistics.take(members)
    cells = (np.arange(len(members)), terms)
    is_first = np.diff(members, prepend=-1) != 0
    has_fit = stats.has_term[cells]

    def once(values: Floats, *, is_count: bool = False) -> list[str]:
        shown = (f"{value:.0f}" if is_count else formats.number(value) for value in values.tolist())
        return [text if is_shown else "" for text, is_shown in zip(shown, is_first & has_fit, strict=True)]

    names = [stats.terms[k] if is_fitted else "(no fit)" for k, is_fitted in zip(terms, has_fit, strict=True)]
    columns = {"term": names, "estimate": stats.coef[cells]}
    if parts.is_least_squares:
        columns |= {"std. error": stats.se[cells], "p": stats.p[cells]}
    by_member = {"n": once(stats.n, is_count=True)}
    by_member |= {"alpha": once(stats.alpha)} if parts.has_alpha else {"R-squared": once(stats.r2)}
    if not all(map(math.isnan, stats.mse)):
        by_member["MSE"] = once(stats.mse)
    shown = with_keys(parts, members, columns | by_member)
    for name in list(shown)[: len(shown) - len(columns) - len(by_member)]:
        shown[name] = [_spelt(key) if is_shown else "" for key, is_shown in zip(shown[name], is_first, strict=True)]
    return Table(shown, omissions, formats={"p": formats.p_value}, figures=list(by_member))


def _narrowed(table: Table) -> Table:
    """The table without as many of the members' statistics, from the last, as would make a terminal split it."""
    inner = parts_of(table)
    columns = dict(inner.columns)
    left_out: list[str] = []
    while _is_split(Table(columns, formats=inner.formats, figures=inner.figures)) and inner.figures & columns.keys():
        left_out.insert(0, columns.popitem()[0])
    if not left_out:
        return table
    note = f"There is no room for {', '.join(left_out)}; see {in_syntax(python='fits.figures()', command='--json')}."
    return Table(columns, [*table.notes, note], formats=inner.formats, figures=inner.figures)


def _is_split(table: Table) -> bool:
    return "\n\n" in table.render("text")


def _spelt(key: object) -> str:
    return str(key).removesuffix(".0") if isinstance(key, float) else str(key)


def _method(parts: FitsParts, first: Fit) -> list[Part]:
    description = first.describe()
    singles = [parts.kind(single).describe() for single in parts.singles.values()]
    # A member with an active bound has no standard errors, as its note says.
    kinds = [one.nonclassical_se for one in singles if one.parts.IS_LEAST_SQUARES]
    kind = description.nonclassical_se if description.parts.IS_LEAST_SQUARES else next(iter(kinds), None)
    sentences = [
        *_method_sentence(parts, "The standard errors", "are", kind, kinds),
        *_method_sentence(parts, "The MSE", "is by", description.error_method, (one.error_method for one in singles)),
    ]
    return [" ".join(sentences)] if sentences else []


def _method_sentence(
    parts: FitsParts, subject: str, verb: str, first: str | None, others: Iterable[str | None]
) -> Iterator[str]:
    """Yield a sentence on the method. If members differ in clusters, lags or folds, the `first` stands for all."""
    if first and all(other == first for other in others):
        yield f"{subject} {verb} {first}."
    elif first:
        yield f"{subject} of {parts.name_of(parts.first_position)} {verb} {first}, and so on."
