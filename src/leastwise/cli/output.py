"""What a command prints and writes of the fit that it has made."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.atomic import replacing
from leastwise.cli.at import combinations, predictions, values_by_column
from leastwise.cli.events import event_figure, figure_format
from leastwise.cli.options import Output
from leastwise.errors import LeastwiseError
from leastwise.least_squares.event_study import EventStudy
from leastwise.least_squares.result import OLSFit
from leastwise.model.covariance import DEFAULT_LEVEL, refuse_level
from leastwise.model.fit import Fit
from leastwise.model.notes import effects_table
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


def asks_for_predictions(output: Output) -> bool:
    return bool(output.at) and not (asks_for_margins(output) or output.inverse)


def check_options(output: Output) -> None:
    """Raise if an option would do nothing without another that was not given."""
    needs = {
        "--for-each": (output.for_each, asks_for_margins(output), "--means, --pairs or --slopes"),
        "--adjust": (output.adjust, output.pairs, "--pairs"),
        "--scale": (output.scale != "model", asks_for_predictions(output), "a prediction from --at"),
        "--calibrate": (output.calibrate, output.save or asks_for_predictions(output), "--save or --at"),
        "--replicates": (output.replicates != 1, output.inverse, "--inverse"),
        "--reading-weight": (output.reading_weight, output.inverse, "--inverse"),
        "--title": (output.title, output.report, "--report"),
        "--focus": (output.focus, output.report, "--report"),
    }
    if output.event_plot:
        figure_format(output.event_plot)
    for flag, (given, partner, partners) in needs.items():
        if given and not partner:
            raise LeastwiseError(f"{flag} does nothing without {partners}. Add that, or leave {flag} out.")


def level_of_estimates(fit: Fit, output: Output) -> float:
    """The confidence level for tables of estimates. After a penalised fit, --level is for --at's prediction alone."""
    if isinstance(fit, OLSFit):
        return output.level
    if not asks_for_predictions(output):
        refuse_level(output.level)
    return DEFAULT_LEVEL


def _least_squares(fit: Fit, flag: str) -> OLSFit:
    if not isinstance(fit, OLSFit):
        raise LeastwiseError(f"{flag} needs least squares, since a penalised fit has no tests. Use leastwise ols.")
    return fit


def requested_tables(fit: Fit, files: Files, output: Output) -> Iterator[TitledTable]:
    """The tables that options such as --anova and --means ask to be printed."""
    by = output.for_each
    at = values_by_column(output.at)
    level = level_of_estimates(fit, output)
    if output.anova is not None:
        table = _least_squares(fit, "--anova").anova(output.anova)
        yield TitledTable(key="anova", title=f"Analysis of variance, type {output.anova}", table=table)
    if output.test:
        test = _least_squares(fit, "--test").test(*output.test)
        table = Table({name: [getattr(test, name)] for name in ("f", "df", "df_resid", "p")}, list(test.notes))
        yield TitledTable(key="test", title=f"Test of {', '.join(output.test)}", table=table)
    if output.vif:
        yield TitledTable(key="vif", title="Variance inflation factors", table=_least_squares(fit, "--vif").vif())
    if output.event_study:
        yield TitledTable(key="event_study", title="Event study", table=EventStudy.required(parts_of(fit)).table(level))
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
    if output.inverse:
        table = fit.inverse(output.inverse, output.replicates, at=at, level=level, weights=output.reading_weight)
        yield TitledTable(key="inverse", title="Inverse prediction", table=table)


def _tables_to_write(fit: Fit, files: Files, output: Output) -> Iterator[tuple[str, Table]]:
    """Each table that an option asks to be written as CSV, after its path."""
    if output.held_out:
        held_out = fit.held_out_predictions(files)
        yield output.held_out, Table({"row": np.arange(len(held_out)), "held_out": held_out})
    if output.influence:
        yield output.influence, fit.influence(files)
    if output.effects:
        yield output.effects, effects_table(parts_of(fit), None)


def present(
    fit: Fit, files: Files, output: Output, opening: Sequence[Exportable] = (), extra: dict[str, Any] | None = None
) -> None:
    """Print the fit, and write the files that were asked for. Everything is computed before anything is written.

    `opening` is printed before the fit, and `extra` is added to its JSON.
    """
    at = values_at(output)
    shown: list[Exportable] = []
    exported = dict(extra or {})
    if at:
        prediction = predictions(fit, at, output.level, output.scale)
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
        working = fit.explain(files, at=at[0] if at else None, level=level_of_estimates(fit, output))
        shown.append(working)
        exported["explain"] = working.render(output.style)
    tables = dict(_tables_to_write(fit, files, output))
    figure = event_figure(fit, output.event_plot, output.level) if output.event_plot else None
    if output.report:  # which is written first, since making it can fail
        fit.report(files, output.report, title=output.title, focus=output.focus)
    for path, table in tables.items():
        from leastwise.render.csv_text import write_table

        write_table(table, path)
    if output.event_plot and figure:
        with replacing(output.event_plot) as stream:
            stream.write(figure)
    if output.save:
        fit.save(output.save)
    if output.as_json:
        print_json(fit.to_dict() | exported)
    else:
        parts = (*opening, printout(fit.describe(), output.level), *shown)
        print("\n\n".join(part.render(output.style) for part in parts))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(json_ready(value), allow_nan=False))


def values_at(output: Output) -> list[dict[str, str]]:
    """The rows that --at asks predictions for, if it does."""
    by_column = values_by_column(output.at)
    rows = combinations(by_column) if asks_for_predictions(output) else []
    if output.explain and len(rows) > 1:
        raise LeastwiseError("--explain works one prediction, and --at asks for several. Give each column one value.")
    return rows
