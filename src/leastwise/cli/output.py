"""What a command prints and writes of the fit that it has made."""

from __future__ import annotations

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.cli.options import Output
from leastwise.errors import LeastwiseError, LeastwiseWarning, quoted
from leastwise.least_squares.result import OLSFit
from leastwise.model import notes
from leastwise.model.covariance import DEFAULT_LEVEL, refuse_level
from leastwise.model.fit import Fit
from leastwise.model.notes import effects_table
from leastwise.model.predictor import back_transform
from leastwise.passes.new_rows import one_row
from leastwise.render.document import Document, Heading
from leastwise.render.table import Exportable, Table, json_ready
from leastwise.report.printout import printout
from leastwise.sources.files import Files


@dataclass(frozen=True, kw_only=True)
class TitledTable:
    """A table that an option asked for. `key` is its name in the JSON."""

    key: str
    title: str
    table: Table


def asks_for_margins(output: Output) -> bool:
    """Whether --means, --pairs or --slopes was given. --at then applies to those, and asks for no prediction."""
    return bool(output.means or output.pairs or output.slopes)


def check_options(output: Output) -> None:
    """Raise if an option would do nothing without another that was not given."""
    needs = {
        "--for-each": (output.for_each, asks_for_margins(output), "--means, --pairs or --slopes"),
        "--adjust": (output.adjust, output.pairs, "--pairs"),
        "--scale": (output.scale != "model", output.at and not asks_for_margins(output), "a prediction from --at"),
        "--calibrate": (
            output.calibrate,
            output.save or (output.at and not asks_for_margins(output)),
            "--save or --at",
        ),
        "--title": (output.title, output.report, "--report"),
        "--focus": (output.focus, output.report, "--report"),
    }
    for flag, (given, partner, partners) in needs.items():
        if given and not partner:
            raise LeastwiseError(f"{flag} does nothing without {partners}. Add that, or leave {flag} out.")


def values_by_column(settings: list[str] | None) -> dict[str, list[str]]:
    """The values of each column, from settings of the form COL=VALUE."""
    values = defaultdict(list)
    for setting in settings or ():
        column, sign, value = (part.strip() for part in setting.partition("="))
        if not sign:
            raise LeastwiseError(f"--at is {quoted(setting)}. Give a column with its value, as in --at x=7.")
        values[column].append(value)
    return dict(values)


def level_of_estimates(fit: Fit, output: Output) -> float:
    """The confidence level for tables of estimates. After a penalised fit, --level is for --at's prediction alone."""
    if isinstance(fit, OLSFit):
        return output.level
    if not output.at or asks_for_margins(output):
        refuse_level(output.level)
    return DEFAULT_LEVEL


def requested_tables(fit: Fit, files: Files, output: Output) -> Iterator[TitledTable]:
    """The tables that --anova, --estimate, --means, --pairs and --slopes ask for."""
    by = output.for_each
    at = values_by_column(output.at)
    level = level_of_estimates(fit, output)
    if output.anova is not None:
        if not isinstance(fit, OLSFit):
            raise LeastwiseError("--anova needs least squares, since a penalised fit has no tests. Use leastwise ols.")
        yield TitledTable(
            key="anova", title=f"Analysis of variance, type {output.anova}", table=fit.anova(output.anova)
        )
    if output.estimate:
        yield TitledTable(key="estimate", title="Estimates", table=fit.estimate(*output.estimate, level=level))
    if output.means:
        table = fit.means(files, output.means, by, at, level=level)
        yield TitledTable(key="means", title=f"Adjusted means by {output.means}", table=table)
    if output.pairs:
        table = fit.pairs(files, output.pairs, by, output.adjust or "tukey", at=at, level=level)
        yield TitledTable(key="pairs", title=f"Differences between the levels of {output.pairs}", table=table)
    if output.slopes:
        table = fit.slopes(files, output.slopes, by, at=at, level=level)
        yield TitledTable(key="slopes", title=f"Average slope in {output.slopes}", table=table)


def present(fit: Fit, files: Files, output: Output) -> None:
    """Print the fit, and write the files that were asked for. Everything is computed before anything is written."""
    at = values_at(output)
    shown: list[Exportable] = []
    exported: dict[str, Any] = {}
    if at:
        prediction = _prediction(fit, at, output.level, output.scale)
        title = f"Prediction at {', '.join(output.at or ())}"
        shown.append(Document((Heading(title), prediction)))
        exported["prediction"] = prediction.to_dict()
    for titled in requested_tables(fit, files, output):
        shown.append(Document((Heading(titled.title), titled.table)))
        exported[titled.key] = titled.table.to_dict() | {"notes": titled.table.notes}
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
    print(json.dumps(json_ready(value), allow_nan=False))


def values_at(output: Output) -> dict[str, str]:
    """The row that --at asks a prediction for, if it does."""
    by_column = values_by_column(output.at)
    if asks_for_margins(output):
        return {}
    for column, values in by_column.items():
        if len(values) > 1:
            raise LeastwiseError(f"--at names {quoted(column)} twice. Give each column once, as in --at x=7.")
    return {column: value for column, (value,) in by_column.items()}


def _prediction(fit: Fit, at: dict[str, str], level: float, scale: str) -> Table:
    """The prediction for one row, with each kind of interval that the fit can give."""
    layout = parts_of(fit).layout
    row = one_row(layout, at)
    columns = {"fit": fit.predict(row, scale=scale)}
    remarks = notes.about_predictions([layout], scale)
    undo = back_transform(parts_of(fit), scale)
    centre = "median" if undo and not undo.is_affine else "mean"
    one = "one new row of weight 1" if layout.spec.roles.has_precisions else "one new row"
    for kind, prefix, subject in (("confidence", centre, f"the {centre} of such rows"), ("prediction", "row", one)):
        with suppress(LeastwiseError), warnings.catch_warnings():
            warnings.simplefilter("ignore", LeastwiseWarning)  # `predict` has given them
            bounds = fit.interval(row, kind, level, weights=1 if kind == "prediction" else None, scale=scale)
            columns |= {f"{prefix}_lower": bounds["lower"], f"{prefix}_upper": bounds["upper"]}
            remarks.append(f"{prefix}_lower to {prefix}_upper is the {100 * level:g}% {kind} interval, for {subject}.")
    return Table(columns, remarks)
