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
from leastwise.design.structure import Structure
from leastwise.errors import LeastwiseError, counted, listing, printable
from leastwise.inference.survey import only_column
from leastwise.present import printout, selection
from leastwise.present.plots import rows as row_plots
from leastwise.present.plots import terms as term_plots
from leastwise.present.report.reproduce import python_call
from leastwise.present.summary import summary
from leastwise.results import checks as wording
from leastwise.results.checks import Checks
from leastwise.results.document import Document
from leastwise.results.fit import Fit
from leastwise.results.markup import p_value
from leastwise.results.ols import OLSFit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.table import Table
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
    templates.filters |= {"printable": printable, "figure": wording.figure}
    method, _, model = printout.title(fit).partition(": ")
    page = templates.get_template("page.html").render(
        method=method,
        model=model,
        source=_source(fit, files),
        findings=list(summary(fit, checks)),
        notes=fit.notes,
        tables=[(title, Markup(html)) for title, html in _tables(fit)],
        checks=wording.gravest_first(checks.findings),
        plots=[(caption, _drawn(draw)) for caption, draw in _plots(fit, checks)],
        code=python_call(fit, files).split("\n"),
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _source(fit: Fit, files: Files | None) -> str:
    """File names without their folders, which are nobody else's business."""
    names = f" from {listing((os.path.basename(file.name) for file in files.files), 3)}" if files else ""
    return counted(parts_of(fit).counts.used, "row") + names


def _tables(fit: Fit) -> Iterator[tuple[str, str]]:
    yield "Coefficients", printout.coefficients(fit, _MOST_TERMS).to_html()
    yield "Fit", Document(tuple(printout.sentences(fit))).to_html()
    if isinstance(fit, OLSFit) and 2 < len(fit.terms) <= _MOST_TERMS and fit.df_resid:
        table = fit.anova(2)
        headings = {"sum_sq": "sum of squares", "mean_sq": "mean square", "f": "F"}
        yield (
            "Each term after the others (type II ANOVA)",
            Table(
                {headings.get(name, name): table[name] for name in table},
                table.notes,
                formats={"p": p_value},
                blank=True,
            ).to_html(),
        )


def _plots(fit: Fit, checks: Checks) -> Iterator[tuple[str, Callable[..., Any]]]:
    if only_column(parts_of(fit).layout):
        yield "The rows, and the line through them.", partial(row_plots.fit_line, fit, checks)
    else:
        yield "The nearer the rows lie to the diagonal, the better the fit.", partial(row_plots.observed, fit, checks)
    slopes = selection.strongest(fit, Structure(parts_of(fit).layout), _PLOTTED_TERMS)
    if len(slopes) > 1:
        caption = "Each coefficient times the standard deviation (SD) of its column, so that their sizes compare."
        yield caption, partial(term_plots.coefficients, fit, most=_PLOTTED_TERMS)
    if isinstance(fit, RidgeFit) and len(slopes):
        yield from _ridge_plots(fit)
    if checks.survey.is_binary:
        caption = "A response with two values leaves two stripes, however good the fit. Their trend should be flat."
        yield caption, partial(row_plots.residuals, fit, checks)
    else:
        yield (
            "A good fit leaves a flat band. A bend suggests a missing term.",
            partial(row_plots.residuals, fit, checks),
        )
        yield "Normal residuals would follow the line.", partial(row_plots.qq, fit, checks)
        yield "An even spread would give a flat trend.", partial(row_plots.scale_location, fit, checks)
    if parts_of(fit).estimate.ldl:
        yield (
            "CodedDataset far to the right and far from zero steer the fit most.",
            partial(row_plots.leverage, fit, checks),
        )


def _ridge_plots(fit: RidgeFit) -> Iterator[tuple[str, Callable[..., Any]]]:
    if fit.cv and len(fit.cv) > 1:
        measure = "Error on held-out rows" if fit.is_held_out else "GCV, a formula on the training rows,"
        yield f"{measure} for each penalty. Lower is better.", partial(term_plots.cv_curve, fit)
    yield "A larger penalty shrinks the slopes as a whole, though one may grow.", partial(term_plots.ridge_path, fit)
    if fit.ols_coef is not None:
        caption = "The penalty trades variance for bias. This takes the linear model to be true."
        yield caption, partial(term_plots.bias_variance, fit)


def _drawn(draw: Callable[..., Any]) -> str:
    """SVG, in base64. Its text stays text, so the reader's fonts supply any script that Matplotlib's lack."""
    image = io.BytesIO()
    with rc_context(_DRAWING), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(4.8, 3.6), layout="constrained")
        draw(ax=figure.subplots())
        figure.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return base64.b64encode(image.getvalue()).decode()
