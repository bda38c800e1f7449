"""What a command prints and writes of the fit that it has made."""

from __future__ import annotations

import json
import warnings
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.cli.answers import answers, holds_columns, level_of_estimates, values_by_column
from leastwise.cli.options import Output
from leastwise.errors import LeastwiseError, LeastwiseWarning, quoted
from leastwise.model import notes
from leastwise.model.fit import Fit
from leastwise.model.notes import effects_table
from leastwise.model.predictor import undoing
from leastwise.passes.new_rows import one_row
from leastwise.render.document import Document, Heading
from leastwise.render.exports import Exportable
from leastwise.render.plain import plain
from leastwise.render.table import Table
from leastwise.report.printout import printout
from leastwise.sources.files import Files


def present(fit: Fit, files: Files, output: Output) -> None:
    """All that could fail comes before anything is written."""
    at = values_at(output)
    shown: list[Exportable] = []
    exported: dict[str, Any] = {}
    if at:
        prediction = _prediction(fit, at, output.level, output.scale)
        title = f"Prediction at {', '.join(output.at or ())}"
        shown.append(Document((Heading(title), prediction)))
        exported["prediction"] = prediction.to_dict()
    for answered in answers(fit, files, output):
        shown.append(Document((Heading(answered.title), answered.table)))
        exported[answered.key] = answered.table.to_dict() | {"notes": answered.table.notes}
    checks = fit.check(files) if output.check else None
    if checks:
        shown.append(checks)
        exported["checks"] = [asdict(finding) for finding in checks]
    if output.explain:
        working = fit.explain(files, at=at or None, level=level_of_estimates(fit, output))
        shown.append(working)
        exported["explain"] = working.render(output.style)
    tables = {}
    if output.held_out:
        predictions = fit.held_out_predictions(files)
        tables[output.held_out] = Table({"row": np.arange(len(predictions)), "held_out": predictions})
    if output.effects:
        tables[output.effects] = effects_table(parts_of(fit), None)
    if output.report:  # which is written first, since making it can fail
        fit.report(files, output.report, title=output.title, focus=output.focus)
    for path, table in tables.items():
        from leastwise.render.csv_text import write_table

        write_table(table, path)
    if output.save:
        fit.save(output.save)
    if output.as_json:
        print_json(fit.to_dict() | exported)
    else:
        print("\n\n".join(part.render(output.style) for part in (printout(fit.describe(), output.level), *shown)))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(plain(value), allow_nan=False))


def values_at(output: Output) -> dict[str, str]:
    """The row that --at asks a prediction for, if it does."""
    by_column = values_by_column(output.at)
    if holds_columns(output):
        return {}
    for column, values in by_column.items():
        if len(values) > 1:
            raise LeastwiseError(f"--at names {quoted(column)} twice. Give each column once, as in --at x=7.")
    return {column: value for column, (value,) in by_column.items()}


def _prediction(fit: Fit, at: dict[str, str], level: float, scale: str) -> Table:
    """With each kind of interval that the fit can give."""
    layout = parts_of(fit).layout
    row = one_row(layout, at)
    columns = {"fit": fit.predict(row, scale=scale)}
    remarks = notes.about_predictions([layout], scale)
    undo = undoing(parts_of(fit), scale)
    centre = "median" if undo and not undo.keeps_means else "mean"
    one = "one new row of weight 1" if layout.spec.roles.has_precisions else "one new row"
    for kind, prefix, subject in (("confidence", centre, f"the {centre} of such rows"), ("prediction", "row", one)):
        with suppress(LeastwiseError), warnings.catch_warnings():
            warnings.simplefilter("ignore", LeastwiseWarning)  # `predict` has given them
            bounds = fit.interval(row, kind, level, weights=1 if kind == "prediction" else None, scale=scale)
            columns |= {f"{prefix}_lower": bounds["lower"], f"{prefix}_upper": bounds["upper"]}
            remarks.append(f"{prefix}_lower to {prefix}_upper is the {100 * level:g}% {kind} interval, for {subject}.")
    return Table(columns, remarks)
