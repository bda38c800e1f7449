"""Gather a fit's findings, tables, checks and plots into one self-contained page."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from leastwise import __version__
from leastwise.access import parts_of
from leastwise.answers.changes import Changes
from leastwise.answers.grid import Grid
from leastwise.answers.profiles import Profiler, Profiling
from leastwise.atomic import FilePath, replacing
from leastwise.checks.findings.all_checks import figure, gravest_first, judged
from leastwise.checks.plan import only_column
from leastwise.checks.result import Checks
from leastwise.checks.survey import Survey, survey
from leastwise.core.numbering import PREDICTORS
from leastwise.design.absorbed.refusals import has_leverage
from leastwise.design.structure import Structure
from leastwise.errors import LeastwiseError, counted, listing, printable, quoted
from leastwise.formula.syntax import Name
from leastwise.model import notes
from leastwise.model.description import Description, Plot
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.passes.new_rows import training_rows
from leastwise.render.document import Document
from leastwise.report import printout
from leastwise.report.accounts import Teller
from leastwise.report.findings import Findings, findings, how_to_read
from leastwise.report.pictures import pictures
from leastwise.report.plots import rows as row_plots
from leastwise.report.plots.coefficients import coefficients
from leastwise.report.quality import quality
from leastwise.report.reproduce import python_call
from leastwise.report.subjects import Subjects
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files

_MOST_TERMS = 150
_DRAWING = {
    "svg.fonttype": "none",
    "svg.hashsalt": "leastwise",
    "font.size": 10.5,
    "text.usetex": False,
    "text.parse_math": True,
}


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """What the user asked of the page: its `title`, and the terms that it is to lead with."""

    title: str | None = None
    focus: Any = None


@dataclass(frozen=True, kw_only=True)
class Surveyed:
    """All that a report learns from the rows."""

    subjects: Subjects
    survey: Survey
    changes: Changes
    findings: Findings


def surveyed(fit: Fit, data: Any, y: Any = None, weights: Any = None, focus: Any = None) -> Surveyed:
    """It reads the rows once."""
    parts = parts_of(fit)
    subjects = Subjects.of(parts, focus)
    rows = training_rows(parts.layout, data, y, weights)
    profiler = Profiler(subjects.inputs, subjects.with_partners(), averages_rows=True)
    found = survey(parts, Profiling(rows.layout, rows.source, profiler=profiler))
    grid = Grid.of(parts, subjects.inputs, found.sums[Profiling.KEY])
    changes = Changes(
        parts, replace(grid, column_means=parts.estimate.moments.mean[PREDICTORS]), found.influential_rows()
    )
    return Surveyed(subjects=subjects, survey=found, changes=changes, findings=findings(Teller(changes), subjects))


def write_report(fit: Fit, rows: Any, y: Any, weights: Any, path: FilePath, wishes: Wishes) -> None:
    if Path(path).suffix.lower() in (".pdf", ".docx", ".png", ".md"):
        raise LeastwiseError(f"The report is HTML, so {printable(str(path))} would mislead. End its name in .html.")
    if not isinstance(wishes.title, str | None):
        raise LeastwiseError(f"title is {quoted(wishes.title)}. Give it as text.")
    files = as_files(rows)
    if files:
        files.refuse_as_output(path)
    description = fit.describe()
    parts = description.parts
    read = surveyed(fit, files or rows, y, weights, wishes.focus)
    checks = judged(description, read.survey)
    templates = Environment(
        loader=PackageLoader("leastwise.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "figure": figure}
    page = templates.get_template("page.html").render(
        title=wishes.title,
        method=description.heading,
        model=description.short_model,
        source=_source(fit, files),
        findings=read.findings,
        pictures={name: (plot.caption, _drawn(plot)) for name, plot in pictures(read.changes, read.findings).items()},
        reading=" ".join(how_to_read(description, read.subjects)),
        quality=list(quality(description, checks)),
        notes=[note for note in fit.notes if note not in set(notes.about_scale(parts.layout))],
        scale=_scale(parts),
        tables=[(title, Markup(html)) for title, html in _tables(description)],
        checks=gravest_first(checks),
        plots=[(plot.caption, _drawn(plot)) for plot in _plots(description, checks)],
        code=python_call(fit, files, title=wishes.title, focus=wishes.focus).split("\n"),
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _source(fit: Fit, files: Files | None) -> str:
    """File names without their folders, which are nobody else's business."""
    names = f" from {listing((os.path.basename(file.name) for file in files.files), 3)}" if files else ""
    return counted(parts_of(fit).counts.used, "row") + names


def _scale(parts: FitParts) -> str:
    """The findings are in natural units, so what is said of the response's scale belongs with the tables."""
    response = parts.layout.spec.response
    if isinstance(response.expression, Name):
        return " ".join(notes.about_scale(parts.layout))
    return f"From here on, all is on the scale of {response.name}."


def _tables(description: Description) -> Iterator[tuple[str, str]]:
    yield "Coefficients", printout.coefficients(description, _MOST_TERMS).to_html()
    yield "Fit", Document(printout.figures(description)).to_html()
    for title, table in description.tables().items():
        yield title, table.to_html()


def _plots(description: Description, checks: Checks) -> Iterator[Plot]:
    fit = description.fit
    parts = description.parts

    def of_rows(draw: Callable[..., Any], caption: str) -> Plot:
        return Plot(caption, partial(row_plots.as_pixels, draw, fit, checks))

    if only_column(parts.layout):
        yield of_rows(row_plots.fit_line, "The rows, and the line through them.")
    else:
        yield of_rows(row_plots.observed, "The nearer the rows lie to the diagonal, the better the fit.")
    slopes = printout.strongest(parts, Structure(parts.layout))
    if len(slopes) > 1:
        caption = (
            "The strongest terms. A number's coefficient is for one standard deviation (SD) of it, so that sizes "
            "compare. A dummy's is for the step from 0 to 1."
        )
        yield Plot(caption, partial(coefficients, fit))
    if printout.slope_terms(parts, Structure(parts.layout)):
        yield from description.slope_plots()
    if parts_of(checks).survey.is_binary:
        caption = "A response with two values leaves two stripes, however good the fit. Their trend should be flat."
        yield of_rows(row_plots.residuals, caption)
    else:
        yield of_rows(row_plots.residuals, "A good fit leaves a flat band. A bend suggests a missing term.")
        yield of_rows(row_plots.qq, "Normal residuals would follow the line.")
        yield of_rows(row_plots.scale_location, "An even spread would give a flat trend.")
    if not parts.estimate.is_wide and has_leverage(parts.layout):
        yield of_rows(row_plots.leverage, "Rows far to the right and far from zero steer the fit most.")


def _drawn(plot: Plot) -> str:
    """SVG, in base64. Its text stays text, so the reader's fonts supply any script that Matplotlib's lack."""
    image = io.BytesIO()
    with rc_context(_DRAWING), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure(figsize=(4.8, 3.6), layout="constrained")
        plot.draw(ax=canvas.subplots())
        canvas.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return base64.b64encode(image.getvalue()).decode()
