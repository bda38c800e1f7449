"""What `print(fit)` shows, and which coefficients it keeps when there is no room for all."""

from __future__ import annotations

from itertools import chain, zip_longest

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import PlacedTerm, TermStructure, zero_or_one
from leastwise.design.spec import mentions
from leastwise.errors import counted, in_syntax
from leastwise.least_squares.tables import NOTE
from leastwise.model import notes
from leastwise.model.covariance import DEFAULT_LEVEL
from leastwise.model.description import Description, Shortlist
from leastwise.model.parts import FitParts
from leastwise.render.document import Bullets, Document, Heading, Part
from leastwise.render.formats import p_value
from leastwise.render.table import Table

STRONGEST = 20  # columns that are shown of a model with too many
_FIRST = 3  # terms that are shown whatever their strength: those of interest usually come first
_MEANINGLESS = -1.0  # a strength below any real one
_MOST_DUMMIES = 30  # made by hand, that are shown together
_MOST_NAMED = 500  # columns that are shown because the formula names them

_BOUNDS = ("lower", "upper")


def _columns_of(terms: list[PlacedTerm]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *(term.columns for term in terms)])


def _effect_sizes(parts: FitParts) -> Floats:
    """|coefficient| * standard deviation for each column, or `_MEANINGLESS` if it has no meaning by itself."""
    strengths = np.nan_to_num(np.abs(parts.estimate.coef) * parts.estimate.moments.sd[PREDICTORS], nan=_MEANINGLESS)
    strengths[list(notes.collinear_columns(parts.estimate))] = _MEANINGLESS
    return strengths


def _ranked(columns: Ints, strengths: Floats) -> Ints:
    return columns[np.argsort(-strengths[columns], kind="stable")]


def listed_columns(parts: FitParts, structure: TermStructure, limit: int) -> Ints:
    """The columns that the coefficient table lists: the intercept and every term but the large factors.

    Past `limit` columns, it lists only those that the formula names, the first, the strongest, and, if they fit, those
    that are not dummies.
    """
    ordinary = [term for term in structure.terms if not term.is_large]
    columns = _columns_of(ordinary)
    if len(columns) > limit:
        plain = [term for term in ordinary if not term.cells]
        written = set(mentions(parts.layout.spec.formula).anywhere) if parts.layout.spec.form == "formula" else set()
        named = [term for term in ordinary if term.reads <= written]
        named.sort(key=lambda term: len(term.columns))
        kept = [_columns_of(named)[:_MOST_NAMED], _columns_of(ordinary[:_FIRST])]
        kept.append(_ranked(columns, _effect_sizes(parts))[:STRONGEST])
        if len(_columns_of(plain)) <= limit:
            kept.append(_columns_of(plain))
        columns = np.unique(np.concatenate(kept))
    return np.append(ONES, columns) if parts.has_intercept else columns


def leading_slopes(parts: FitParts, structure: TermStructure, most: int) -> Ints:
    """The columns of about `most` slopes, in the model's order. Each term gets one before any gets a second.

    The first term is always among them, and so are the strongest interactions and powers, with their lower-order terms.
    A large factor is left out, unless there is nothing else.
    """
    strengths = _effect_sizes(parts)
    slopes = [term for term in structure.terms if len(term.columns) and term.name != parts.constant_term]
    terms = [term for term in slopes if not term.is_large] or slopes
    by_strength = sorted(terms, key=lambda term: -strengths[term.columns].max())
    essential = terms[:1]
    for term in [term for term in by_strength if structure.lower_order_terms(term)][: max(most // 2, 1)]:
        essential += [term, *(part for part in structure.lower_order_terms(term) if not part.is_large)]
    essential = list(dict.fromkeys(essential))
    interleaved = zip_longest(
        *(_ranked(term.columns, strengths)[:most] for term in dict.fromkeys(essential + by_strength[:most]))
    )
    columns = [column for column in chain.from_iterable(interleaved) if column is not None]
    return np.sort(np.array(columns[: max(most, len(essential))], dtype=np.int64))


def strongest_slopes(parts: FitParts, structure: TermStructure, most: int | None = None) -> Ints:
    """The slopes of the strongest terms, in the model's order. A term is taken whole or not at all.

    With `most`, one that would make them more than that is passed over. Without it, terms are taken until there are
    `STRONGEST` slopes, large factors never, and a few columns of 0 and 1 go together as a factor's would.
    """
    strengths = _effect_sizes(parts)
    terms = slope_terms(parts, structure)
    if most is None:
        groups = _with_dummies_together([term for term in terms if not term.is_large], parts)
    else:
        groups = [term.columns for term in terms]
    chosen: list[int] = []
    for columns in sorted(groups, key=lambda columns: -strengths[columns].max()):
        if len(chosen) < STRONGEST if most is None else len(chosen) + len(columns) <= most:
            chosen += columns.tolist()
    return np.sort(np.array(chosen, dtype=np.int64))


def has_meaning(parts: FitParts) -> Bools:
    """Which coefficients of [1 X] are estimated, and do not depend on which column was found aliased."""
    return np.asarray(_effect_sizes(parts) != _MEANINGLESS)


def slope_terms(parts: FitParts, structure: TermStructure) -> list[PlacedTerm]:
    """The terms that have at least one interpretable slope."""
    meaningful = has_meaning(parts)
    return [term for term in structure.terms if term.name != parts.constant_term and meaningful[term.columns].any()]


def _with_dummies_together(terms: list[PlacedTerm], parts: FitParts) -> list[Ints]:
    """Each term's columns, with hand-made dummies as one group: they may code one factor, as leads and lags do."""
    is_binary = zero_or_one(parts.estimate.moments)
    dummies = {term: None for term in terms if not term.cells and is_binary[term.columns].all()}
    if not 0 < len(dummies) <= _MOST_DUMMIES:
        return [term.columns for term in terms]
    return [_columns_of(list(dummies)), *(term.columns for term in terms if term not in dummies)]


def printout(description: Description, level: float = DEFAULT_LEVEL) -> Document:
    """The document that `print(fit)` shows: title, coefficients, fit statistics and notes."""
    sections: list[Part] = [Heading(description.title), coefficients(description, level=level), *figures(description)]
    every_note = notes.about_fit(description)
    if every_note:
        sections.append(Bullets(every_note))
    return Document(tuple(sections))


def coefficients(description: Description, limit: int | None = None, level: float = DEFAULT_LEVEL) -> Table:
    """The coefficient table. Past `limit` columns, some are left out.

    It has no column of notes, since the fit's notes below it say why any figure is missing.
    """
    limit = limit or description.MOST_COLUMNS
    shown = description.shortlist(limit) or _shortlist(description.parts, limit)
    rows = description.parts.positions(shown.columns)
    table = description.fit.table()
    headings = description.coefficient_headings()
    hidden = (*_BOUNDS, NOTE, *(() if description.standard_errors() else ("se", "t", "p")))
    columns = {headings.get(name, name): table[name] for name in table if name not in hidden}
    columns |= _bounds(description, level)
    columns = {heading: values[rows] for heading, values in columns.items()}
    if averages := description.aggregates(level):
        place = int(np.count_nonzero(shown.columns < averages.columns[0]))
        names = [name for name in table if name not in hidden] + list(_BOUNDS)
        for (heading, values), name in zip(columns.items(), names, strict=False):
            columns[heading] = np.concatenate([values[:place], averages.table[name], values[place:]])
    return Table(columns, shown.omissions, formats={"p": p_value})


def _bounds(description: Description, level: float) -> dict[str, Floats]:
    """The confidence limits, if any, each headed by its percentile as in R."""
    intervals = description.intervals(level)
    if intervals is None:
        return {}
    return {f"{50 - 50 * level:.10g}%": intervals["lower"], f"{50 + 50 * level:.10g}%": intervals["upper"]}


def _shortlist(parts: FitParts, limit: int) -> Shortlist:
    """The columns to list, and notes on the rest. A large factor takes one note, and is not counted in `limit`."""
    structure = TermStructure(parts.layout)
    columns = listed_columns(parts, structure, limit)
    large = [term for term in structure.terms if term.is_large]
    whole = in_syntax(python="fit.table()", command="--json")
    omissions = [f"{term.name}: {_size(term)}, not shown; {whole} has them." for term in large]
    count = len(parts.term_columns)
    hidden = count - len(columns) - sum(len(term.columns) for term in large)
    if hidden:
        omissions.append(
            f"{hidden:,} of the {count:,} terms not shown, none among the {STRONGEST} strongest; {whole} has them all."
        )
    return Shortlist(columns, omissions)


def _size(term: PlacedTerm) -> str:
    return counted(term.cells, "level") if term.is_factor else counted(len(term.columns), "coefficient")


def figures(description: Description) -> tuple[Part, ...]:
    """The row of fit statistics, and the method's lines of text."""
    row = Table({name: [value] for name, value in description.figures().items()})
    return (row, *description.method_lines())
