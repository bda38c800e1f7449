"""What `print(fits)` shows: a heading, one tidy table, then the notes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import counted, in_syntax
from leastwise.many import notes, tables
from leastwise.many.members import FitsParts
from leastwise.model.description import shortened
from leastwise.model.fit import Fit
from leastwise.render import markup
from leastwise.render.document import Bullets, Document, Heading, Part
from leastwise.render.table import Table

_MOST_ROWS = 60
_MOST_TERMS = 12  # of each member, once there is no room for them all
_MOST_MEMBERS = 10  # likewise


def printout(parts: FitsParts, *, in_full: bool = False) -> Document:
    first = parts.fit_at(parts.first_position)
    assert first
    figures = parts.figures
    is_listed = figures.has_term.copy()
    is_listed[list(parts.failures), :1] = True
    omissions = []
    if np.count_nonzero(is_listed) > _MOST_ROWS and not in_full:
        is_wanted = is_listed if parts.is_least_squares else _without_zeros(is_listed, figures.coef)
        has_zeros = bool((is_listed != is_wanted).any())
        is_listed = _first_rows(is_wanted) if np.count_nonzero(is_wanted) > _MOST_ROWS else is_wanted
        omissions.append(_omission(is_wanted, is_listed, has_zeros=has_zeros))
    members, terms = np.nonzero(is_listed)
    if figures.terms:
        table = _table(parts, members, terms, omissions)
        shown = table if in_full else _narrowed(table)
    else:  # absorbed effects alone, as in y ~ 1 | firm
        shown = tables.figures(parts)
    sections: list[Part] = [Heading(_title(parts, first)), shown]
    sections += _method(parts, first)
    every_note = notes.about_fits(parts, np.unique(members)[:_MOST_ROWS].tolist())
    return Document((*sections, Bullets(every_note)) if every_note else tuple(sections))


def _without_zeros(is_listed: Bools, coef: Floats) -> Bools:
    """Each member keeps a row, which holds its own figures."""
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
    model = shortened(model)
    if parts.by:
        columns = "" if parts.by[0].is_given else f" by {' and '.join(parts.by_columns)}"
        model += f", in {counted(len(parts.labels), 'group')}{columns}"
    return f"{description.heading}: {model}"


def _table(parts: FitsParts, members: Ints, terms: Ints, omissions: list[str]) -> Table:
    """What belongs to a member is on its first row alone."""
    figures = parts.figures.take(members)
    cells = (np.arange(len(members)), terms)
    is_first = np.diff(members, prepend=-1) != 0
    has_fit = figures.has_term[cells]

    def once(values: Floats, *, is_count: bool = False) -> list[str]:
        shown = (f"{value:.0f}" if is_count else markup.number(value) for value in values.tolist())
        return [text if is_shown else "" for text, is_shown in zip(shown, is_first & has_fit, strict=True)]

    names = [figures.terms[k] if is_fitted else "(no fit)" for k, is_fitted in zip(terms, has_fit, strict=True)]
    columns = {"term": names, "estimate": figures.coef[cells]}
    if parts.is_least_squares:
        columns |= {"std. error": figures.se[cells], "p": figures.p[cells]}
    by_member = {"n": once(figures.n, is_count=True)}
    by_member |= {"R-squared": once(figures.r2)} if parts.is_least_squares else {"alpha": once(figures.alpha)}
    if not all(map(math.isnan, figures.mse)):
        by_member["MSE"] = once(figures.mse)
    keyed = tables.with_keys(parts, members, columns | by_member)
    for name in list(keyed)[: len(keyed) - len(columns) - len(by_member)]:
        keyed[name] = [_spelt(key) if is_shown else "" for key, is_shown in zip(keyed[name], is_first, strict=True)]
    return Table(keyed, omissions, formats={"p": markup.p_value}, figures=list(by_member))


def _narrowed(table: Table) -> Table:
    """Without as many of the members' own figures, from the last, as would make a terminal split it."""
    own = parts_of(table)
    columns = dict(own.columns)
    left_out: list[str] = []
    while _is_split(Table(columns, formats=own.formats, figures=own.figures)) and own.figures & columns.keys():
        left_out.insert(0, columns.popitem()[0])
    if not left_out:
        return table
    note = f"There is no room for {', '.join(left_out)}; see {in_syntax(python='fits.figures()', command='--json')}."
    return Table(columns, [*table.notes, note], formats=own.formats, figures=own.figures)


def _is_split(table: Table) -> bool:
    return "\n\n" in table.render("text")


def _spelt(key: object) -> str:
    return str(key).removesuffix(".0") if isinstance(key, float) else str(key)


def _method(parts: FitsParts, first: Fit) -> list[Part]:
    leader = first.describe()
    singles = [fit.describe() for fit in parts.singles.values()]
    sentences = [
        *_of_all(parts, "The standard errors", "are", leader.unusual_errors, (one.unusual_errors for one in singles)),
        *_of_all(parts, "The MSE", "is by", leader.error_method, (one.error_method for one in singles)),
    ]
    return [" ".join(sentences)] if sentences else []


def _of_all(
    parts: FitsParts, subject: str, verb: str, first: str | None, others: Iterable[str | None]
) -> Iterator[str]:
    """The members may differ in their numbers of clusters, lags or folds. The `first` then stands for them."""
    if first and all(other == first for other in others):
        yield f"{subject} {verb} {first}."
    elif first:
        yield f"{subject} of {parts.name_of(parts.first_position)} {verb} {first}, and so on."
