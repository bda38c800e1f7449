"""What `print(fit)` shows: a heading, the coefficients, the fit's figures, then the notes."""

from __future__ import annotations

from leastwise.design.structure import PlacedTerm, Structure
from leastwise.errors import counted, in_syntax
from leastwise.present import notes, selection
from leastwise.present.description import Description
from leastwise.present.document import Bullets, Document, Heading, Part
from leastwise.present.markup import p_value
from leastwise.results.table import Table


def printout(description: Description) -> Document:
    sections: list[Part] = [Heading(description.title), coefficients(description), *figures(description)]
    every_note = notes.about_fit(description)
    if every_note:
        sections.append(Bullets(every_note))
    return Document(tuple(sections))


def coefficients(description: Description, limit: int | None = None) -> Table:
    """A large factor takes one line below the table. Past `limit` other columns, some are left out."""
    parts = description.parts
    table = description.fit.table()
    structure = Structure(parts.layout)
    rows = parts.positions(selection.tabulated(parts, structure, limit or description.MOST_COLUMNS))
    large = [term for term in structure.terms if term.is_large]
    whole = in_syntax(python="fit.table()", command="--json")
    omissions = [f"{term.name}: {_size(term)}, not shown; {whole} has them." for term in large]
    weaker = len(table) - len(rows) - sum(len(term.columns) for term in large)
    if weaker:
        omissions.append(f"{counted(weaker, 'weaker term')} of the {len(table):,} not shown; {whole} has them all.")
    headings = description.coefficient_headings()
    return Table({headings.get(name, name): table[name][rows] for name in table}, omissions, formats={"p": p_value})


def _size(term: PlacedTerm) -> str:
    return counted(term.cells, "level") if term.is_factor else counted(len(term.columns), "coefficient")


def figures(description: Description) -> tuple[Part, ...]:
    """One row of them, and what the method has to say."""
    row = Table({name: [value] for name, value in description.figures().items()})
    return (row, *description.method_lines())
