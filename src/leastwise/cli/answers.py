"""The tables that --estimate, --means, --pairs, --slopes and --anova ask of a fit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from leastwise.cli.options import Output
from leastwise.errors import LeastwiseError, quoted
from leastwise.least_squares.result import OLSFit
from leastwise.model.distributions import USUAL_LEVEL, refuse_level
from leastwise.model.fit import Fit
from leastwise.render.table import Table
from leastwise.sources.files import Files


@dataclass(frozen=True, kw_only=True)
class Answered:
    """`key` is its name in the JSON."""

    key: str
    title: str
    table: Table


def holds_columns(output: Output) -> bool:
    """Whether --at and --for-each belong to one of these tables. Otherwise --at asks for a prediction."""
    return bool(output.means or output.pairs or output.slopes)


def check_options(output: Output) -> None:
    """One that would do nothing is refused."""
    needs = {
        "--for-each": (output.for_each, holds_columns(output), "--means, --pairs or --slopes"),
        "--adjust": (output.adjust, output.pairs, "--pairs"),
        "--scale": (output.scale != "model", output.at and not holds_columns(output), "a prediction from --at"),
        "--calibrate": (output.calibrate, output.save or (output.at and not holds_columns(output)), "--save or --at"),
        "--title": (output.title, output.report, "--report"),
        "--focus": (output.focus, output.report, "--report"),
    }
    for flag, (given, partner, partners) in needs.items():
        if given and not partner:
            raise LeastwiseError(f"{flag} does nothing without {partners}. Add that, or leave {flag} out.")


def values_by_column(settings: list[str] | None) -> dict[str, list[str]]:
    """From each COL=VALUE."""
    values = defaultdict(list)
    for setting in settings or ():
        column, sign, value = (part.strip() for part in setting.partition("="))
        if not sign:
            raise LeastwiseError(f"--at is {quoted(setting)}. Give a column with its value, as in --at x=7.")
        values[column].append(value)
    return dict(values)


def level_of_estimates(fit: Fit, output: Output) -> float:
    """After a penalised fit, --level is for the prediction of --at alone."""
    if isinstance(fit, OLSFit):
        return output.level
    if not output.at or holds_columns(output):
        refuse_level(output.level)
    return USUAL_LEVEL


def answers(fit: Fit, files: Files, output: Output) -> Iterator[Answered]:
    by = output.for_each
    at = values_by_column(output.at)
    level = level_of_estimates(fit, output)
    if output.anova is not None:
        if not isinstance(fit, OLSFit):
            raise LeastwiseError("--anova needs least squares, since a penalised fit has no tests. Use leastwise ols.")
        yield Answered(key="anova", title=f"Analysis of variance, type {output.anova}", table=fit.anova(output.anova))
    if output.estimate:
        yield Answered(key="estimate", title="Estimates", table=fit.estimate(*output.estimate, level=level))
    if output.means:
        table = fit.means(files, output.means, by, at, level=level)
        yield Answered(key="means", title=f"Adjusted means by {output.means}", table=table)
    if output.pairs:
        table = fit.pairs(files, output.pairs, by, output.adjust or "tukey", at=at, level=level)
        yield Answered(key="pairs", title=f"Differences between the levels of {output.pairs}", table=table)
    if output.slopes:
        table = fit.slopes(files, output.slopes, by, at=at, level=level)
        yield Answered(key="slopes", title=f"Average slope in {output.slopes}", table=table)
