"""Put the steps of a worked solution together."""

from __future__ import annotations

from leastwise.passes.dataset import CodedDataset
from leastwise.present import notes
from leastwise.present.description import Description
from leastwise.present.document import Bullets, Document, Heading, Part
from leastwise.present.worked import steps
from leastwise.present.worked.sheet import Sheet


def explain(description: Description, rows: CodedDataset) -> Document:
    sheet = Sheet(description.parts, rows)
    sections: list[Part] = [
        Heading(description.title),
        f"Figures are shown to {sheet.digits} significant digits, and computed with more.",
    ]
    for k, step in enumerate([*description.worked_steps(), steps.r_squared, steps.meaning], 1):
        heading, *body = step(sheet)
        sections += [Heading(f"Step {k}. {heading}"), *body]
    every_note = notes.about_fit(description)
    if every_note:
        sections += [Heading("Notes"), Bullets(every_note)]
    return Document(tuple(sections))
