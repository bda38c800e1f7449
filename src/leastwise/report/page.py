"""The HTML report: a fit's findings, tables, checks and plots on one self-contained page."""

from __future__ import annotations

import base64
import glob
import io
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.figure import Figure

from leastwise import __version__
from leastwise.access import parts_of
from leastwise.answers.changes import POINTS, Changes, Curves, curves, group_values, is_discrete
from leastwise.answers.means import MeansQuestion
from leastwise.answers.profiles import Profiler, Profiling
from leastwise.answers.reference_grid import MAX_CELLS, ReferenceGrid, length
from leastwise.atomic import FilePath, replacing
from leastwise.checks.diagnostic_pass import Survey, survey
from leastwise.checks.regressions import only_column
from leastwise.checks.result import Checks, figure, run_checks, worst_first
from leastwise.core.coordinates import PREDICTORS
from leastwise.design.fixed_effects import has_leverage
from leastwise.design.layout import TermStructure
from leastwise.design.spec import Role, Spec
from leastwise.errors import LeastwiseError, counted, listing, printable, quoted
from leastwise.formula.syntax import Name
from leastwise.model import notes
from leastwise.model.covariance import DEFAULT_LEVEL
from leastwise.model.description import Description, Plot
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.model.predictor import response_scale
from leastwise.passes.new_rows import training_rows
from leastwise.render.document import Document
from leastwise.report import printout
from leastwise.report.accounts import Account, AccountWriter
from leastwise.report.coefficient_meaning import r2_sentence
from leastwise.report.event_account import study_of
from leastwise.report.findings import Findings, Topics, findings, how_to_read
from leastwise.report.plots import rows
from leastwise.report.plots.coefficients import coefficients
from leastwise.report.plots.events import draw_event
from leastwise.report.statements import Response
from leastwise.sources.files import Files
from leastwise.sources.opening import as_files
from leastwise.sources.options import ends_with

_MOST_LEVELS = 30

_MOST_NAMES = 20

_MOST_TERMS = 150
_RC_PARAMS = {
    "svg.fonttype": "none",
    "svg.hashsalt": "leastwise",
    "font.size": 10.5,
    "text.usetex": False,
    "text.parse_math": True,
}


def quality_sentences(description: Description, checks: Checks) -> Iterator[str]:
    """The sentences on how far to trust the model: R-squared, the size of its errors, and the checks' verdicts."""
    response = Response.of(description.parts)
    if not math.isnan(description.fit.r2):
        yield r2_sentence(description.parts)
    yield from description.about_r2()
    parts = description.parts
    if not (response.is_binary or parts.is_perfect or parts.layout.spec.roles.weights or parts.estimate.df_resid < 1):
        median = float(np.median(np.abs(parts_of(checks).survey.rows("sample")["residual"])))
        yield f"Half of the rows that it was fitted to are within {response.error_size(median)} of the model."
    held_out = description.held_out_error()
    if held_out and not held_out.is_too_low and "autocorrelation" not in checks.flagged:
        size = response.error_size(math.sqrt(held_out.mse))
        yield f"On rows that it was not fitted to, its root mean squared error is {size} ({held_out.method})."
        if held_out.omission:
            yield f"That {held_out.omission}."
    yield from description.conclusions()
    yield from _check_summary(checks)


def _check_summary(checks: Checks) -> Iterator[str]:
    unsure = [finding.check for finding in checks if finding.verdict == "unsure"]
    made = [finding for finding in checks if finding.verdict != "skipped"]
    if checks.flagged:
        yield f"Before relying on this, see the checks on: {', '.join(checks.flagged)}."
    elif not made:
        yield "None of the checks of the model's assumptions could be made."
    elif not unsure:
        yield f"Checks of the model's assumptions found no problem that matters ({len(made)} of 6 could be made)."
    if unsure:
        yield f"There are too few rows to rule out: {', '.join(unsure)}."


def finding_plots(changes: Changes, findings: Findings) -> dict[Account, Plot]:
    """An effect plot for each finding that needs one and can be drawn."""
    # A sloping line beside a finding that is not significant would claim more than the words do.
    asked = [each for each in findings.asked if each.is_clear or each.is_curve]
    wanted = [*asked, *(each for each in findings.clear if each.is_curve or each.depends)]
    scale = "response" if response_scale(changes.parts) else "model"
    plots = {}
    if study_of(changes.parts):
        caption = "The effect in each period, measured from the reference. The wider the bar, the less sure it is."
        plots[findings.asked[0]] = Plot(caption, partial(draw_event, changes.parts, DEFAULT_LEVEL))
    for account in wanted:
        shown = _curves(changes, account) if account.can_be_drawn else None
        if shown and not np.isnan(shown.values[:, 0]).any():
            plots[account] = Plot(
                _caption(shown), partial(rows.draw_effect, changes.parts, shown, DEFAULT_LEVEL, scale)
            )
    return plots


def _curves(changes: Changes, account: Account) -> Curves | None:
    """The fitted curves for an account, or None if the plot would be too full."""
    grid = changes.grid
    points = POINTS
    if is_discrete(grid, account.name):
        points = length(grid.levels(account.name))
        if points > _MOST_LEVELS:
            return None
    subject = account.name
    groups = [account.partner] if account.partner else []
    lines = length(group_values(grid, account.partner)) if account.partner else 1
    if lines > rows.MOST_GROUPS:
        groups = []
        lines = 1
    if points * lines * (grid.inputs.layout.width + 1) > MAX_CELLS:
        return None
    if groups and points != POINTS and is_discrete(grid, groups[0]) and points <= lines:
        # A line for each level of the one with fewer, as for the treated and the untreated.
        subject = groups[0]
        groups = [account.name]
    return curves(
        changes.parts, MeansQuestion(inputs=grid.inputs, subjects=[subject], groups=groups, at={}), grid, DEFAULT_LEVEL
    )


def _caption(shown: Curves) -> str:
    question = shown.means.question
    sentences = ["What the model gives"]
    if len(question.inputs.terms_by_input) > len(question.subjects) + len(question.groups):
        sentences[0] += ", with all else at its average"
    if np.isfinite(shown.values[:, 1:]).any():
        marks = "bar" if shown.is_discrete else "band"
        sentences.append(f"The wider the {marks}, the less sure it is")
        if shown.is_discrete:
            sentences.append("Bars can overlap even where a difference is clear")
    return ". ".join(sentences) + "."


def python_call(fit: Fit, files: Files | None, **options: object) -> str:
    """The Python code that reproduces the fit and its report. `options` are the keywords of the report itself."""
    spec = parts_of(fit).layout.spec
    has_formula = spec.form == "formula"
    rows = "data" if has_formula else "X, y"
    lines = ["import leastwise as lw", ""]
    if files:
        lines.append(f"{'data' if has_formula else 'X'} = {_read_call(files)}")
    estimator = fit.describe().call()
    arguments = [repr(estimator.formula or fit.formula), rows] if has_formula else [rows]
    arguments += _shared_keywords(spec)
    arguments += [f"{key}={value!r}" for key, value in estimator.keywords.items()]
    call = f"fit = {estimator.function}({', '.join(arguments)}){estimator.ending}"
    weights = ", weights=weights" if spec.roles.weights and spec.roles.weights.is_given else ""
    given = "".join(f", {key}={value!r}" for key, value in options.items() if value is not None)
    return "\n".join([*lines, call, f"fit.report({rows}, 'report.html'{weights}{given})"])


def _read_call(files: Files) -> str:
    """The call of `lw.read` that opens the files.

    Paths are relative to the folder that holds them all, since a report should not show where its author works.
    """
    paths = [os.path.abspath(os.path.expanduser(name)) for name in files.given]
    folder = Path(os.path.commonpath([os.path.dirname(path) for path in paths]))
    while re.search(r"[*?\[=]", folder.name) or glob.has_magic(str(folder.parent)):  # part of a pattern, or a key
        folder = folder.parent

    def short(name: str) -> str:
        return os.path.relpath(os.path.expanduser(name), folder) if Path(name).name != name else name

    def short_skip(entry: int | str) -> int | str:
        name, _, lines = str(entry).rpartition(":")
        whole = [file.name for file in files.files if name and ends_with(file.name, name)]
        return f"{min(name, short(whole[0]), key=len)}:{lines}" if whole else entry

    names = [os.path.relpath(path, folder) for path in paths]
    if len(names) == 1:
        arguments = [repr(names[0])]
    elif len(names) <= _MOST_NAMES:
        arguments = [repr(names)]
    else:
        arguments = ["paths"]
    for key, given in files.options.given().items():
        value = tuple(map(short_skip, given)) if key == "skip" else given
        if isinstance(value, tuple):
            value = value[0] if key == "dates" and len(value) == 1 else list(value)
        arguments.append(f"{key}={value!r}")
    return f"lw.read({', '.join(arguments)})"


def _shared_keywords(spec: Spec) -> Iterator[str]:
    """The keyword arguments that any estimator may have been given. An array is named after its keyword."""
    roles = spec.roles
    by_keyword = {"weights": roles.weights, "cluster": roles.clusters, "folds": roles.folds, "time": roles.time}
    for key, role in by_keyword.items():
        if role and key == "cluster" and roles.second_clusters:
            yield f"cluster=[{_value(role, key)}, {_value(roles.second_clusters, 'second_cluster')}]"
        elif role:
            yield f"{key}={_value(role, key)}"
    if spec.panel and spec.panel.unit:
        yield f"unit={spec.panel.unit.column!r}"
    if spec.where:
        yield f"where={spec.where.text!r}"
    if spec.imputes:
        yield "impute=True"
    if not roles.weights_are_precisions:
        yield f"weight_kind={roles.weight_kind!r}"
    if not spec.has_intercept and spec.form != "formula":
        yield "intercept=False"


def _value(role: Role, array_name: str) -> str:
    return array_name if role.is_given else repr(role.column)


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """What the user asked of the page: its `title`, and the terms that it is to lead with."""

    title: str | None = None
    focus: Any = None


@dataclass(frozen=True, kw_only=True)
class ReportData:
    """All that a report learns from the rows."""

    topics: Topics
    survey: Survey
    changes: Changes
    findings: Findings


def gather_report_data(fit: Fit, data: Any, y: Any = None, weights: Any = None, focus: Any = None) -> ReportData:
    """Read the rows once, and gather all that a report needs from them."""
    parts = parts_of(fit)
    topics = Topics.of(parts, focus)
    rows = training_rows(parts.layout, data, y, weights)
    profiler = Profiler(topics.inputs, topics.with_partners(), averages_rows=True)
    found = survey(parts, Profiling(rows.layout, rows.source, profiler=profiler))
    grid = ReferenceGrid.of(parts, topics.inputs, found.sums[Profiling.KEY])
    changes = Changes(
        parts, replace(grid, column_means=parts.estimate.moments.mean[PREDICTORS]), found.influential_rows()
    )
    return ReportData(topics=topics, survey=found, changes=changes, findings=findings(AccountWriter(changes), topics))


def write_report(fit: Fit, rows: Any, y: Any, weights: Any, path: FilePath, options: ReportOptions) -> None:
    """Write a fit's HTML report to `path`, atomically. `rows`, `y` and `weights` are its training data."""
    if Path(path).suffix.lower() in (".pdf", ".docx", ".png", ".md"):
        raise LeastwiseError(f"The report is HTML, so {printable(str(path))} would mislead. End its name in .html.")
    if not isinstance(options.title, str | None):
        raise LeastwiseError(f"title is {quoted(options.title)}. Give it as text.")
    files = as_files(rows)
    if files:
        files.refuse_as_output(path)
    description = fit.describe()
    parts = description.parts
    gathered = gather_report_data(fit, files or rows, y, weights, options.focus)
    checks = run_checks(description, gathered.survey)
    templates = Environment(
        loader=PackageLoader("leastwise.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "figure": figure}
    page = templates.get_template("page.html").render(
        title=options.title,
        method=description.heading,
        model=description.short_model,
        source=_source_line(fit, files),
        findings=gathered.findings,
        pictures={
            name: (plot.caption, _drawn(plot))
            for name, plot in finding_plots(gathered.changes, gathered.findings).items()
        },
        reading=" ".join(how_to_read(description, gathered.topics)),
        quality=list(quality_sentences(description, checks)),
        notes=[note for note in fit.notes if note not in set(notes.about_scale(parts.layout))],
        scale=_scale_note(parts),
        tables=[(title, Markup(html)) for title, html in _tables(description)],
        checks=worst_first(checks),
        plots=[(plot.caption, _drawn(plot)) for plot in _plots(description, checks)],
        code=python_call(fit, files, title=options.title, focus=options.focus).split("\n"),
        version=__version__,
    )
    with replacing(path) as stream:
        stream.write(page.encode(errors="replace"))


def _source_line(fit: Fit, files: Files | None) -> str:
    """The number of rows used, and the names of any files. Their folders are left out, for privacy."""
    names = f" from {listing((os.path.basename(file.name) for file in files.files), 3)}" if files else ""
    return counted(parts_of(fit).counts.used, "row") + names


def _scale_note(parts: FitParts) -> str:
    """The note on the response's scale. It goes with the tables, since the findings are in natural units."""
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
        return Plot(caption, partial(rows.draw_rasterised, draw, fit, checks))

    if only_column(parts.layout):
        yield of_rows(rows.fit_line, "The rows, and the line through them.")
    else:
        yield of_rows(rows.observed, "The nearer the rows lie to the diagonal, the better the fit.")
    slopes = printout.strongest_slopes(parts, TermStructure(parts.layout))
    if len(slopes) > 1:
        caption = (
            "The strongest terms. A number's coefficient is for one standard deviation (SD) of it, so that sizes "
            "compare. A dummy's is for the step from 0 to 1."
        )
        yield Plot(caption, partial(coefficients, fit))
    if printout.slope_terms(parts, TermStructure(parts.layout)):
        yield from description.slope_plots()
    if parts_of(checks).survey.is_binary:
        caption = "A response with two values leaves two stripes, however good the fit. Their trend should be flat."
        yield of_rows(rows.residuals, caption)
    else:
        yield of_rows(rows.residuals, "A good fit leaves a flat band. A bend suggests a missing term.")
        yield of_rows(rows.qq, "Normal residuals would follow the line.")
        yield of_rows(rows.scale_location, "An even spread would give a flat trend.")
    if not parts.estimate.is_wide and has_leverage(parts.layout):
        yield of_rows(rows.leverage, "Rows far to the right and far from zero steer the fit most.")


def _drawn(plot: Plot) -> str:
    """The plot as SVG, in base64. Text stays text, so the reader's fonts supply any script that Matplotlib's lack."""
    image = io.BytesIO()
    with rc_context(_RC_PARAMS), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure(figsize=(4.8, 3.6), layout="constrained")
        plot.draw(ax=canvas.subplots())
        canvas.savefig(image, format="svg", dpi=150, metadata={"Date": None, "Creator": None})
    return base64.b64encode(image.getvalue()).decode()
