"""What `print(fit)` shows: a heading, the coefficients, the fit's figures, then the notes."""

from __future__ import annotations

from leastwise.core.jit import Floats
from leastwise.design.structure import PlacedTerm, Structure
from leastwise.errors import counted, in_syntax
from leastwise.least_squares.reasons import NOTE
from leastwise.model import notes
from leastwise.model.description import Description, Shortlist
from leastwise.model.distributions import USUAL_LEVEL
from leastwise.model.parts import FitParts
from leastwise.render.document import Bullets, Document, Heading, Part
from leastwise.render.markup import p_value
from leastwise.render.table import Table
from leastwise.report import selection

_BOUNDS = ("lower", "upper")


def printout(description: Description, level: float = USUAL_LEVEL) -> Document:
    sections: list[Part] = [Heading(description.title), coefficients(description, level=level), *figures(description)]
    every_note = notes.about_fit(description)
    if every_note:
        sections.append(Bullets(every_note))
    return Document(tuple(sections))


def coefficients(description: Description, limit: int | None = None, level: float = USUAL_LEVEL) -> Table:
    """Past `limit` columns, some are left out. The notes below it say why any figure is missing."""
    limit = limit or description.MOST_COLUMNS
    shown = description.shortlist(limit) or _shortlist(description.parts, limit)
    rows = description.parts.positions(shown.columns)
    table = description.fit.table()
    headings = description.coefficient_headings()
    columns = {headings.get(name, name): table[name] for name in table if name not in (*_BOUNDS, NOTE)}
    columns |= _bounds(description, level)
    return Table(
        {heading: values[rows] for heading, values in columns.items()}, shown.omissions, formats={"p": p_value}
    )


def _bounds(description: Description, level: float) -> dict[str, Floats]:
    """Headed as in R, by the share of the distribution that lies below each."""
    intervals = description.intervals(level)
    if intervals is None:
        return {}
    return {f"{50 - 50 * level:.10g}%": intervals["lower"], f"{50 + 50 * level:.10g}%": intervals["upper"]}


def _shortlist(parts: FitParts, limit: int) -> Shortlist:
    """A large factor takes one line below the table, and does not count towards the limit."""
    structure = Structure(parts.layout)
    columns = selection.tabulated(parts, structure, limit)
    large = [term for term in structure.terms if term.is_large]
    whole = in_syntax(python="fit.table()", command="--json")
    omissions = [f"{term.name}: {_size(term)}, not shown; {whole} has them." for term in large]
    count = len(parts.term_columns)
    hidden = count - len(columns) - sum(len(term.columns) for term in large)
    if hidden:
        omissions.append(
            f"{hidden:,} of the {count:,} terms not shown, none among the {selection.STRONGEST} strongest; "
            f"{whole} has them all."
        )
    return Shortlist(columns, omissions)


def _size(term: PlacedTerm) -> str:
    return counted(term.cells, "level") if term.is_factor else counted(len(term.columns), "coefficient")


def figures(description: Description) -> tuple[Part, ...]:
    """One row of them, and what the method has to say."""
    row = Table({name: [value] for name, value in description.figures().items()})
    return (row, *description.method_lines())
