"""What the user must know about a fit, in sentences."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from leastwise.data.design import Design
from leastwise.data.formula.syntax import Name
from leastwise.data.sample import Counts
from leastwise.errors import counted, listing, quoted
from leastwise.stats.estimate import Estimate

if TYPE_CHECKING:
    from leastwise.results.fit import Fit


def about_fit(fit: Fit, own: Iterable[str]) -> tuple[str, ...]:
    """Every note, with the estimator's `own` among them."""
    return (
        *about_rows(fit.counts),
        *about_estimate(fit.estimate, fit.coding.column_names(), fit.error),
        *own,
        *about_design(fit.design, fit.constant_term),
    )


def about_rows(counts: Counts) -> Iterator[str]:
    yield from counts.notes
    if counts.dropped:
        by_column = listing(f"{name} ({count:,})" for name, count in Counter(counts.by_column).most_common())
        yield f"Dropped {counted(counts.dropped, 'row')} with missing values in {by_column}."
    if counts.weightless:
        yield f"Left out {counted(counts.weightless, 'row')} of weight zero, from n and the degrees of freedom too."


def about_scale(design: Design) -> Iterator[str]:
    assert design.found
    response = design.model.response
    if not isinstance(response.inner, Name):
        yield f"The response is {response.name}: predictions, intervals and errors are on that scale."
    elif design.found.kinds[response.inner.text] == "date":
        yield f"The response {response.name} is a date: predictions are in days since 1970-01-01."


def about_design(design: Design, constant_term: str | None) -> Iterator[str]:
    assert design.found
    yield from about_scale(design)
    for power in design.model.idle_powers[:3]:
        yield f"In a formula {power} adds nothing: as in R, ^ crosses terms. For a power, write I({power})."
    if constant_term and not design.model.intercept:
        yield f"{constant_term} is constant, so it acts as the intercept: R-squared measures variation about the mean."
    elif not constant_term:
        yield (
            "There is no intercept, so R-squared measures variation about zero, as in R. "
            "It cannot be compared with that of a model that has one."
        )
    if dates := [name for name in design.model.columns if design.found.kinds[name] == "date"]:
        yield f"Dates in {listing(dates)} count days since 1970-01-01, so a slope is per day."
    for name, levels in design.found.levels.items():
        if len(levels) == 1:
            yield f"{name} has the one level {quoted(levels[0])}, so it has no effect to estimate."
        elif len({level.strip().casefold() for level in levels}) < len(levels):
            yield f"{name} has levels that differ only in case or spaces. Each is fitted as its own."


def about_estimate(estimate: Estimate, names: list[str], error: float) -> Iterator[str]:
    """`names` are those of [1 X]."""
    aliased = np.flatnonzero(np.isnan(estimate.coef[1:])) + 1
    if len(aliased) and estimate.df_resid <= 0:
        yield (
            f"There are more terms than {counted(estimate.n, 'row')} can determine, so these are aliased and have no "
            f"estimate: {listing(names[k] for k in aliased)}. Ridge (lw.ridge) can fit them all."
        )
    elif len(aliased):
        yield from (
            f"{names[k]} is aliased and has no estimate: {_dependence(estimate, names, k)}." for k in aliased[:8]
        )
        if len(aliased) > 8:
            yield f"{len(aliased) - 8:,} more terms are aliased."
    if estimate.is_constant:
        yield "The response is constant, so R-squared and p-values are undefined."
    if error > 1e-8:
        yield (
            "The terms are so nearly collinear, or the fit so nearly perfect, "
            f"that as few as {max(0, -math.log10(min(error, 1))):.0f} "
            "digits may be right. Least squares on rows that can be read twice keeps at least 10."
        )


def _dependence(estimate: Estimate, names: list[str], k: int) -> str:
    factor, moments = estimate.factor, estimate.moments
    assert factor
    sizes = np.where(moments.sd > 0, moments.sd, np.abs(moments.mean)) * estimate.coordinates.scale
    rounding = 4 * estimate.precision[k] * abs(moments.mean[k]) * estimate.coordinates.scale[k]
    involved = np.flatnonzero(np.abs(factor.basis.hi[k, 1:k]) * sizes[1:k] > max(1e-6 * sizes[k], rounding)) + 1
    if not len(involved):
        return "it is constant" if moments.mean[k] else "it is zero in every row"
    has_constant = (
        abs(factor.constants[k]) > 1e-6 * np.hypot(moments.mean[k], moments.sd[k]) * estimate.coordinates.scale[k]
    )
    return "it is a linear combination of " + listing([names[0]] * bool(has_constant) + [names[j] for j in involved])
