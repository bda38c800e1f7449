"""Linear functions of the coefficients: their estimates and standard errors, and whether they are estimable."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.collinearity import Relations
from leastwise.model.covariance import Reason, StdErrors, two_sided
from leastwise.model.parts import FitParts

NO_COLUMN = -1
_RELATION_TOLERANCE = 1e-9  # of the size of its addends, by which a function may miss a relation among the columns


@dataclass(frozen=True, eq=False, kw_only=True)
class Quantities:
    """The estimates of k linear functions, in the user's units. `errors` is None without standard errors.

    A value that the data cannot estimate is NaN, and `blockers` has the aliased column that it depends on.
    """

    values: Floats
    errors: StdErrors | None
    blockers: Ints

    def __getitem__(self, chosen: slice | Ints) -> Quantities:
        return Quantities(
            values=self.values[chosen], errors=self.errors and self.errors[chosen], blockers=self.blockers[chosen]
        )

    def without(self, is_lacking: Bools, reason: Reason) -> Quantities:
        """A copy with NaN for these values and their standard errors."""
        errors = self.errors and self.errors.without(is_lacking, reason)
        return replace(self, values=np.where(is_lacking, np.nan, self.values), errors=errors)

    @property
    def is_blocked(self) -> Bools:
        return np.asarray(self.blockers != NO_COLUMN)

    @property
    def t(self) -> Floats:
        assert self.errors
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.values / self.errors.se

    @property
    def p(self) -> Floats:
        assert self.errors
        return np.asarray(two_sided(self.t, self.errors.df))

    def bounds(self, level: float) -> tuple[Floats, Floats]:
        """The pointwise confidence limits, value -/+ t se."""
        assert self.errors
        half_widths = self.errors.half_widths(level)
        return self.values - half_widths, self.values + half_widths


@dataclass(frozen=True, eq=False)
class Functions:
    """Linear functions `rows[i] @ coef + offsets[i]`, with `rows` (k, m - 1), over [1 X] in the user's units.

    Where `unknown` is not 0, a function also holds something that the model has no column for, and is not estimable.
    """

    rows: DD
    offsets: Floats
    unknown: Floats

    @staticmethod
    def of(columns: DD) -> Functions:
        """The functions given by (k, m) values of [1 X] followed by the offsets."""
        return Functions(columns[:, PREDICTORS], columns.hi[:, RESPONSE], np.zeros(len(columns.hi)))

    def __getitem__(self, chosen: slice | Ints) -> Functions:
        return Functions(self.rows[chosen], self.offsets[chosen], self.unknown[chosen])

    def __sub__(self, other: Functions) -> Functions:
        return Functions(self.rows - other.rows, self.offsets - other.offsets, self.unknown - other.unknown)


def estimate_functions(parts: FitParts, functions: Functions, *, level_is_known: bool = False) -> Quantities:
    """Give each function its value, standard error and degrees of freedom, or the reason that it lacks them.

    With z a row in the estimate's coordinates and U its whitener, the function is the contrast z U' of the whitened
    coefficients. Under fixed effects a mean also holds that of y, unless the `level_is_known`.
    """
    estimate = parts.estimate
    z = in_coordinates(estimate, functions.rows)
    values = (values_of(estimate, functions.rows) + functions.offsets).hi
    errors = None
    if isinstance(parts, OLSParts):
        errors = parts.covariance.std_errors(z @ estimate.whitener.T)
        errors = errors.without(parts.is_weakly_identified, Reason.WEAK_INSTRUMENTS)
        if estimate.absorbed_rank and not level_is_known:
            errors = _with_level(parts, errors, functions.rows.hi[:, ONES])
        errors = errors.without(estimate.is_constant, Reason.CONSTANT_RESPONSE) * (
            1 / estimate.coordinates.scale[RESPONSE]
        )
    quantities = Quantities(values=values, errors=errors, blockers=blockers_of(estimate, z))
    quantities = quantities.without(np.isnan(values), Reason.NOT_FINITE)
    return quantities.without(quantities.is_blocked | (functions.unknown != 0), Reason.NOT_ESTIMABLE)


def contrasts_of(estimate: Estimate, functions: Functions) -> Floats:
    """Each function as a contrast u of the whitened coefficients, (k, rank)."""
    return (in_coordinates(estimate, functions.rows) @ estimate.whitener.T).hi


def lacks_se_of_level(parts: FitParts) -> bool:
    """Whether the overall level has no standard error: under fixed effects a sandwich covers only the slopes."""
    return isinstance(parts, OLSParts) and parts.covariance.IS_ROBUST and parts.estimate.absorbed_rank > 0


def _with_level(parts: OLSParts, errors: StdErrors, ones: Floats) -> StdErrors:
    """Add the variance of the mean of y, held `ones` times. Classically it is uncorrelated with the slopes."""
    if lacks_se_of_level(parts):
        return errors.without(ones != 0, Reason.ABSORBED_LEVEL)
    of_mean = math.sqrt(parts.covariance.noise / parts.estimate.scaled_weight)
    return replace(errors, se=np.hypot(errors.se, ones * of_mean))


def _origin(estimate: Estimate) -> Floats:
    """The origin, (m,). With its fixed effects at their average, a fit passes through the means of the columns."""
    return estimate.moments.mean if estimate.absorbed_rank else estimate.coordinates.origin


def values_of(estimate: Estimate, rows: DD) -> DD:
    """(k,): rows @ coef, with 0 for the coefficient of an aliased column."""
    shifted = (in_coordinates(estimate, rows) @ estimate.slopes[:, None])[:, 0]
    return shifted / float(estimate.coordinates.scale[RESPONSE]) + rows[:, ONES] * float(_origin(estimate)[RESPONSE])


def in_coordinates(estimate: Estimate, rows: DD) -> DD:
    """The `rows` in the estimate's shifted and scaled coordinates.

    A mean holds the ones once, and so moves with the origin. A difference or a slope holds them not at all.
    """
    origin = _origin(estimate)[PREDICTORS].copy()
    scale = estimate.coordinates.scale[PREDICTORS].copy()
    origin[ONES] = 0.0
    scale[ONES] = 1.0
    return (rows - rows[:, ONES, None] * origin) * scale


def blockers_of(estimate: Estimate, z: DD) -> Ints:
    """For each row, an aliased column that keeps it from being estimable, or NO_COLUMN.

    Adding a null vector of [1 X] to the coefficients changes no fitted value, so a function is estimable only if it is
    orthogonal to every one (Searle, 1971).
    """
    aliased = estimate.aliased
    if not len(aliased):
        return np.full(len(z.hi), NO_COLUMN)
    relations = Relations.of(estimate)
    spreads = (estimate.moments.sd * estimate.coordinates.scale)[PREDICTORS]
    sizes = np.abs(z.hi) + np.abs(z.hi[:, ONES, None]) * spreads
    allowed = sizes @ (_RELATION_TOLERANCE * np.abs(relations.rows.hi) + relations.noise).T
    is_broken = np.abs((z @ relations.rows.T).hi) > allowed
    order = np.argsort(spreads[aliased] > 0, kind="stable")  # an empty cell is the plainest reason to give
    first_broken = order[is_broken[:, order].argmax(axis=1)]
    return np.where(is_broken.any(axis=1), aliased[first_broken], NO_COLUMN)
