"""The input and the output of every check, and the statistics and advice that several checks share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from leastwise.checks.auxiliary import Products
from leastwise.checks.diagnostic_pass import Survey
from leastwise.checks.evidence import (
    LEVEL,
    MEAN,
    SE_RATIO,
    Evidence,
    SEBias,
)
from leastwise.core.coordinates import ONES, RESPONSE
from leastwise.core.jit import Floats
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, option, printable
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.model.covariance import two_sided
from leastwise.model.description import Description
from leastwise.model.held_out_sample import FEWEST_BY_DEFAULT
from leastwise.model.influence import Columns
from leastwise.model.parts import FitParts

RANK_TOLERANCE = 1e-7  # the share of a column's squares that must be outside the model for it to count as new
NO_VARIATION = 1e-12  # a variance of quantities of unit size that is only rounding

_LEAST_LOG_RANGE = 2  # the ratio of y's highest to its lowest, below which its logarithm is nearly a line
_NAMED_ROWS = 6
_TWICE = 2
UNCERTAIN = "though the rows are too few to be sure of that"
MANY_GROUPS = 30  # periods, or levels to cluster by


def is_outlier(residual: float, n: int) -> bool:
    """Whether a residual of this many standard deviations is an outlier among n, by Bonferroni's normal test."""
    return bool(n * two_sided(residual, np.inf) < LEVEL)


def df_resid(estimate: Estimate) -> float:
    """The residual degrees of freedom, or their upper bound if the iterative solver left them unknown."""
    return estimate.n - 1 if estimate.is_iterated else estimate.df_resid


def fitted_values_vary(survey: Survey) -> bool:
    """Whether the fitted values vary. With an intercept alone they are rounding, which follows the residuals."""
    mean_square = survey.sums["spread_by_fitted"].cross[1, 0]
    return bool(mean_square > NO_VARIATION)


def residual_products(products: Products) -> tuple[Floats, int]:
    """Z'Z after partialling out the basis and Z's first column, the ones; and the rank of what was partialled out."""
    schur, rank = products.schur_complement()
    if schur[0, 0] <= RANK_TOLERANCE * products.ztz[0, 0]:
        return schur[1:, 1:], rank
    return schur[1:, 1:] - np.outer(schur[0, 1:], schur[0, 1:]) / schur[0, 0], rank + 1


@dataclass(frozen=True)
class Context:
    """The input of a check: a fit, and what one pass over its training rows gathered."""

    description: Description
    survey: Survey

    @property
    def parts(self) -> FitParts:
        return self.description.parts

    @property
    def estimate(self) -> Estimate:
        return self.parts.estimate

    @property
    def layout(self) -> Layout:
        return self.parts.layout

    @property
    def is_robust(self) -> bool:
        errors = self.description.standard_errors()
        return errors is not None and errors.is_robust

    @property
    def can_calibrate(self) -> bool:
        """Whether there are enough rows to recommend empirical prediction intervals."""
        return self.estimate.n >= FEWEST_BY_DEFAULT

    @property
    def intervals(self) -> Literal["normal", "empirical"] | None:
        """The kind of its prediction intervals, if it has any."""
        if self.parts.calibration.get():
            return "empirical"
        try:
            self.parts.uncertainty("prediction")
        except LeastwiseError:
            return None
        return "normal"


@dataclass(frozen=True)
class Outcome:
    """The output of a check: its statistics, their meaning in words, and any advice."""

    evidence: Evidence
    message: str
    remedy: str = ""


def skipped(reason: str) -> Outcome:
    return Outcome(Evidence(verdict="skipped"), f"This check cannot be made: {reason}.")


def without_leverages(ctx: Context, reason: str) -> Outcome:
    """The outcome of a check that is skipped since the fit `is_wide`. `reason` is for as many columns as rows."""
    if ctx.estimate.is_iterated:
        return skipped("it needs the leverages, which the iterative solver does not find")
    if ctx.description.fit.n > len(ctx.description.fit.coef):
        return skipped("it needs the leverages, which a fit on so many columns does not keep")
    return skipped(f"with as many columns as rows, {reason}")


def is_wide(ctx: Context) -> bool:
    """Whether the estimate is wide, and so has no leverages, or is penalised with as many columns as rows."""
    return ctx.estimate.is_wide or (
        ctx.survey.plan.penalised and len(ctx.description.fit.coef) >= ctx.description.fit.n
    )


def log_advice(ctx: Context) -> str:
    """The advice to take logarithms, if the response is one that they would change."""
    response = ctx.layout.spec.response
    moments = ctx.estimate.moments
    if (
        isinstance(response.expression, Name)
        and not ctx.layout.spec.offsets  # the range is then not that of the response
        and not ctx.survey.is_binary
        and 0 < moments.low[RESPONSE] < moments.high[RESPONSE] / _LEAST_LOG_RANGE
    ):
        return f", or model log({response.name})"
    return ""


def refit_advice(ctx: Context, robust: str) -> str:
    """How to get robust standard errors in place of this fit's classical ones."""
    errors = ctx.description.standard_errors()
    if ctx.parts.is_selected:
        return f"To test the terms, fit them on other rows with {robust}"
    if errors is None:
        return f"Refit by least squares with {robust}"
    if errors.is_known:
        return f"Refit with {robust} in place of {option('sigma2')}"
    return f"Refit with {robust}"


def bias_in_words(ctx: Context, bias: SEBias) -> str:
    name = {MEAN: "the mean fitted value", ONES: "the intercept"}.get(bias.column) or ctx.layout.names[bias.column]
    places = 1 if bias.ratio >= _TWICE else 2
    return f"allowing for it makes the standard error of {name} about {bias.ratio:.{places}f} times as large"


def no_bias_in_words(ctx: Context, bias: SEBias) -> str:
    none = f"clearly more than {SE_RATIO.matters - 1:.0%} larger"
    if bias.is_ruled_out:
        return f"{bias_in_words(ctx, bias)}, and none {none}"
    return f"allowing for it makes no standard error {none}"


def places_of(rows: Columns, count: int) -> str:
    """Where the first few of `count` rows are: by line in text files, and otherwise by position."""
    places = []
    for k in range(min(count, _NAMED_ROWS)):
        file = printable(rows["file"][k])
        if "line" not in rows:
            places.append(f"row {rows['row'][k]} in {file}" if file else f"row {rows['row'][k]}")
        elif file:
            places.append(f"line {rows['line'][k]} of {file}")
        else:
            places.append(f"line {rows['line'][k]}")
    rest = f" and {count - len(places):,} more" if count > len(places) else ""
    return ", ".join(places) + rest + ("" if "line" in rows else " (counting from 0)")
