"""Put the steps of a worked solution together."""

from __future__ import annotations

from functools import partial
from typing import Any

from leastwise.model import notes
from leastwise.model.description import Description
from leastwise.model.distributions import check_level, refuse_level
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.new_rows import one_row
from leastwise.render.document import Bullets, Document, Heading, Part
from leastwise.report.worked import steps
from leastwise.report.worked.prediction import prediction
from leastwise.report.worked.sheet import Sheet


def explain(description: Description, rows: CodedDataset, at: Any, level: float) -> Document:
    (check_level if description.parts.IS_LEAST_SQUARES else refuse_level)(level)
    sheet = Sheet(description.parts, rows, level)
    every_step = [*description.worked_steps(), steps.r_squared, steps.meaning]
    if at is not None:
        every_step.append(partial(prediction, fit=description.fit, at=one_row(description.parts.layout, at)))
    sections: list[Part] = [
        Heading(description.title),
        f"Figures are shown to at least {sheet.digits} significant digits, and computed with more.",
    ]
    for k, step in enumerate(every_step, 1):
        heading, *body = step(sheet)
        sections += [Heading(f"Step {k}. {heading}"), *body]
    every_note = notes.about_fit(description)
    if every_note:
        sections += [Heading("Notes"), Bullets(every_note)]
    return Document(tuple(sections))
