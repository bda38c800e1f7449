"""Gather a fit's findings, tables, checks and plots into one self-contained page."""

from __future__ import annotations

import base64
import io
import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from leastwise import __version__
from leastwise.atomic import FilePath, replacing
from leastwise.design.absorbed.refusals import has_leverage
from leastwise.design.structure import Structure
from leastwise.errors import LeastwiseError, counted, listing, printable
from leastwise.inference.checks.plan import only_column
from leastwise.present import printout, selection
from leastwise.present.checks.listing import figure, gravest_first
from leastwise.present.description import Description, Plot
from leastwise.present.document import Document
from leastwise.present.plots import rows as row_plots
from leastwise.present.plots.coefficients import coefficients
from leastwise.present.report.findings import findings
from leastwise.present.report.reproduce import python_call
from leastwise.results.checks import Checks
from leastwise.results.fit import Fit
from leastwise.results.parts import parts_of
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files

_MOST_TERMS = 150
_PLOTTED_TERMS = 15
_DRAWING = {
    "svg.fonttype": "none",
    "svg.hashsalt": "leastwise",
    "font.size": 10.5,
    "text.usetex": False,
    "text.parse_math": True,
}


def write_report(fit: Fit, data: Any, y: Any, weights: Any, path: FilePath, checks: Checks | None = None) -> None:
    """`checks`, if they were already made on this data, save a pass over it."""
    if Path(path).suffix.lower() in (".pdf", ".docx", ".png", ".md"):
        raise LeastwiseError(f"The report is HTML, so {printable(str(path))} would mislead. End its name in .html.")
    files = as_files(data)
    if files:
        files.refuse_as_output(path)
    checks = checks or fit.check(files or data, y, weights=weights)
    templates = Environment(
        loader=PackageLoader("leastwise.present.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "figure": figure}
    description = fit.describe()
    page = templates.get_template("page.html").render(
        method=description.heading,
        model=description.short_model,
        source=_source(fit, files),
        findings=list(findings(description, checks)),
        notes=fit.notes,
        tables=[(title, Markup(html)) for title, html in _tables(description)],
        checks=gravest_first(checks),
        plots=[(plot.caption, _drawn(plot)) for plot in _plots(description, checks)],
        code=python_call(fit, files).split("\n"),
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _source(fit: Fit, files: Files | None) -> str:
    """File names without their folders, which are nobody else's business."""
    names = f" from {listing((os.path.basename(file.name) for file in files.files), 3)}" if files else ""
    return counted(parts_of(fit).counts.used, "row") + names


def _tables(description: Description) -> Iterator[tuple[str, str]]:
    yield "Coefficients", printout.coefficients(description, _MOST_TERMS).to_html()
    yield "Fit", Document(printout.figures(description)).to_html()
    for title, table in description.tables().items():
        yield title, table.to_html()


def _plots(description: Description, checks: Checks) -> Iterator[Plot]:
    fit = description.fit
    parts = description.parts

    def of_rows(draw: Callable[..., Any], caption: str) -> Plot:
        return Plot(caption, partial(draw, fit, checks))

    if only_column(parts.layout):
        yield of_rows(row_plots.fit_line, "The rows, and the line through them.")
    else:
        yield of_rows(row_plots.observed, "The nearer the rows lie to the diagonal, the better the fit.")
    slopes = selection.strongest(parts, Structure(parts.layout), _PLOTTED_TERMS)
    if len(slopes) > 1:
        caption = "Each coefficient times the standard deviation (SD) of its column, so that their sizes compare."
        yield Plot(caption, partial(coefficients, fit, most=_PLOTTED_TERMS))
    if len(slopes):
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
