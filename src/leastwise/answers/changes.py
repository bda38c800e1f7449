"""The fitted response along one input, its changes, and tests of whether those are zero."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from leastwise.answers import studentized_range
from leastwise.answers.means import Means, MeansQuestion, marginal_means
from leastwise.answers.profiles import Profile
from leastwise.answers.reference_grid import MAX_CELLS, ReferenceGrid, Settings, length
from leastwise.checks.diagnostic_pass import InfluentialRows
from leastwise.core.coordinates import RESPONSE
from leastwise.core.jit import Floats
from leastwise.design.layout import PlacedTerm
from leastwise.least_squares.covariances.sandwich import MOST_UNOBSERVED
from leastwise.least_squares.linear_functions import (
    NO_COLUMN,
    Functions,
    blockers_of,
    contrasts_of,
    estimate_functions,
    in_coordinates,
    lacks_se_of_level,
    values_of,
)
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.covariance import DEFAULT_LEVEL, critical, refuse_level
from leastwise.model.influence import FULL_LEVERAGE
from leastwise.model.parts import FitParts
from leastwise.sources.columns import Column, Numbers
from leastwise.sources.levels import as_labels

_SIDES = 2  # values that a yes-or-no column has
_FEW_GROUPS = 4  # values up to which a number splits the rows into groups

POINTS = 120

_PAIR = 2
_ALONG_A_CURVE = 81  # points
_USUAL_DEVIATIONS = 2.0
_MOST_CELLS = 1000  # combinations of two inputs whose changes are tested together
_INDEPENDENT = 1e-9  # the least share of a function that the others must leave
_NO_CHANGE = 1e-13  # of the SD of y: all that rounding leaves of a zero in a perfect fit


def is_discrete(grid: ReferenceGrid, name: str) -> bool:
    """Whether an input is a category or has just two values, so that it is compared by levels and has no slope."""
    return grid.is_balanced(name) or 0 < len(grid.profiles[name].values) <= _SIDES


def group_values(grid: ReferenceGrid, name: str) -> Column:
    """The values by which an input groups the rows: its levels, or for a number with many values its mean -/+ 1 SD."""
    if grid.is_balanced(name) or 0 < len(grid.profiles[name].values) <= _FEW_GROUPS:
        return grid.levels(name)
    return as_column(grid, name, usual_range(grid, name, 1.0))


def usual_range(grid: ReferenceGrid, name: str, deviations: float) -> list[float]:
    """The mean -/+ so many standard deviations, rounded; or the input's whole range if those two coincide."""
    profile = grid.profiles[name]
    ends = [rounded(grid, name, profile.mean + side * deviations * profile.sd) for side in (-1, 1)]
    return ends if ends[0] < ends[1] else [profile.low, profile.high]


def rounded(grid: ReferenceGrid, name: str, value: float) -> float:
    """A round number near `value` and within the data. If the rows have few values, it is one of those."""
    profile = grid.profiles[name]
    if profile.values:
        taken = grid.inputs.column(name, profile.values)
        assert isinstance(taken, Numbers)
        return float(taken.hi[np.abs(taken.hi - value).argmin()])
    places = -math.floor(math.log10(profile.sd / 2))
    if profile.is_whole:
        places = min(places, 0)
    step = 10.0**-places
    lowest = math.ceil(profile.low / step) * step
    highest = math.floor(profile.high / step) * step
    return min(max(round(min(max(value, lowest), highest), places), profile.low), profile.high)


def natural_step(profile: Profile) -> float:
    """A power of ten near the standard deviation; but 1 for the like of bedrooms, which has no tenths."""
    step = 10.0 ** math.floor(math.log10(profile.sd))
    return max(step, 1.0) if profile.is_whole else step


def as_column(grid: ReferenceGrid, name: str, values: list[float] | Floats) -> Numbers:
    return Numbers(np.array(values, dtype=np.float64), is_date=grid.inputs.is_date(name))


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Marginal means along one input. `values` has a row for each: the fit, then its bounds if the method has any.

    A band that `is_relative` leaves out the uncertainty of the fitted value of the average row.
    """

    means: Means
    values: Floats
    is_discrete: bool
    is_relative: bool


def curves(parts: FitParts, question: MeansQuestion, grid: ReferenceGrid, level: float) -> Curves:
    """The marginal means along the question's one subject, with a pointwise confidence band."""
    (subject,) = question.subjects
    at = {name: group_values(grid, name) for name in question.groups if name not in question.at} | question.at
    has_levels = is_discrete(grid, subject)
    if not has_levels and subject not in at:
        profile = grid.profiles[subject]
        at[subject] = as_column(grid, subject, np.linspace(profile.low, profile.high, POINTS))
    means = marginal_means(replace(question, at=at), grid)
    is_relative = lacks_se_of_level(parts)
    quantities = estimate_functions(parts, means.functions, level_is_known=is_relative)
    if quantities.errors is None:
        refuse_level(level)
    bounds = () if quantities.errors is None else quantities.bounds(level)
    values = np.column_stack([quantities.values, *bounds])
    return Curves(means=means, values=values, is_discrete=has_levels, is_relative=is_relative)


@dataclass(frozen=True, kw_only=True)
class Change:
    """An estimated change in the response, with its confidence interval and its test against zero.

    `value` is NaN if it is not estimable. The bounds are None for a method that has none, or a perfect fit; `p` is then
    0 unless the value is. It `is_assumed` if no column moves, so that the model makes it zero whatever the data.
    """

    value: float
    lower: float | None = None
    upper: float | None = None
    p: float = 1.0
    is_assumed: bool = False
    rests_on_one_row: bool = False

    @property
    def is_significant(self) -> bool:
        """Whether it is known not to be zero."""
        return self.p < 1 - DEFAULT_LEVEL


@dataclass(frozen=True)
class Changes:
    """Estimates and tests of changes on a reference grid.

    A test counts only if it would survive the loss of any one of the `influential` rows.
    """

    parts: FitParts
    grid: ReferenceGrid
    influential: InfluentialRows | None

    def across(self, name: str, ends: Column, where: dict[str, Column] | None = None) -> Functions:
        """The change from the first of two values of an input to the second, with any others set to one value each."""
        functions = self.grid.functions(Settings({name: ends}, 2).within(Settings(where or {}, 1)))
        return functions[1:] - functions[:1]

    def change_of(self, function: Functions, among: int = _PAIR) -> Change:
        """Estimate and test one change. One picked as the widest `among` several levels gets Tukey's interval."""
        quantity = estimate_functions(self.parts, function)
        value = float(quantity.values[0])
        is_assumed = not function.rows.hi.any()
        if abs(value) <= self._no_change:
            value = 0.0
        if quantity.errors is None or not self.parts.IS_LEAST_SQUARES or is_assumed or self._is_exact:
            return Change(value=value, p=0.0 if abs(value) > 0 else 1.0, is_assumed=is_assumed)
        df = float(quantity.errors.df[0])
        p = float(quantity.p[0])
        multiple = critical(DEFAULT_LEVEL, df)
        if among > _PAIR and df > 0:
            multiple = studentized_range.critical(DEFAULT_LEVEL, among, df) / math.sqrt(2)
            p = studentized_range.tail(math.sqrt(2) * abs(float(quantity.t[0])), among, df)
        half_width = multiple * float(quantity.errors.se[0])
        change = Change(value=value, lower=value - half_width, upper=value + half_width, p=1.0 if math.isnan(p) else p)
        scaled = value * float(self.parts.estimate.coordinates.scale[RESPONSE])
        if change.is_significant and self._rests_on_one_row(contrasts_of(self.parts.estimate, function)[0], scaled):
            return replace(change, p=1.0, rests_on_one_row=True)
        return change

    def p_value(self, terms: Sequence[PlacedTerm]) -> float:
        """The p-value that these terms add nothing. A method without tests gets 0 if it kept any, and otherwise 1."""
        columns = np.concatenate([term.columns for term in terms])
        columns = columns[columns < len(self.parts.estimate.coef)]  # an offset has no coefficient
        if not (isinstance(self.parts, OLSParts) and self.parts.IS_LEAST_SQUARES):
            return 0.0 if np.nan_to_num(self.parts.estimate.coef[columns]).any() else 1.0
        return self._joint_p(self.parts, self.parts.wald.contrasts_of(columns))

    def equality_p(self, name: str, levels: Column) -> float:
        """The p-value of the F test that the response is alike at all these levels. NaN if there is no such test."""
        cells = self.grid.functions(Settings({name: levels}, length(levels)))
        return self._functions_p(cells[1:] - cells[:1])

    def interaction_p(self, axes: dict[str, Column]) -> float | None:
        """The p-value of the F test of two inputs' interaction contrasts; None if those are too many.

        The terms that hold both would not do: in y ~ g + g:x they test that the slopes are 0, not that they are equal.
        """
        outer, inner = map(length, axes.values())
        if outer * inner > min(_MOST_CELLS, MAX_CELLS // (self.grid.inputs.layout.width + 1)):
            return None
        cells = self.grid.functions(Settings.crossing(axes))
        slow, fast = np.indices((outer, inner))[:, 1:, 1:].reshape(2, -1)
        p = self._functions_p((cells[slow * inner + fast] - cells[slow * inner]) - (cells[fast] - cells[:1]))
        return 1.0 if math.isnan(p) else p

    def _functions_p(self, functions: Functions) -> float:
        """The p-value that those of the functions that are estimable are all zero."""
        estimate = self.parts.estimate
        known = np.flatnonzero(
            (blockers_of(estimate, in_coordinates(estimate, functions.rows)) == NO_COLUMN) & (functions.unknown == 0)
        )
        if not (isinstance(self.parts, OLSParts) and self.parts.IS_LEAST_SQUARES) or self._is_exact:
            return 0.0 if (np.abs(values_of(estimate, functions[known].rows).hi) > self._no_change).any() else 1.0
        return self._joint_p(self.parts, contrasts_of(estimate, functions[known]))

    def _joint_p(self, parts: OLSParts, contrasts: Floats) -> float:
        """The p-value of these contrasts' F test, without whatever a row of leverage 1 sets. NaN if there is none."""
        from scipy.linalg import null_space, orth

        sizes = np.linalg.norm(contrasts, axis=1)
        is_real = sizes > _INDEPENDENT * sizes.max(initial=0.0)
        directions = orth((contrasts[is_real] / sizes[is_real, None]).T, _INDEPENDENT).T
        loadings = self._full_leverage_rows @ directions.T
        loadings = loadings[np.square(loadings).sum(axis=1) > MOST_UNOBSERVED]
        if len(loadings):
            directions = null_space(loadings).T @ directions
        if not len(directions):
            return 1.0
        whitened_coef = directions @ parts.covariance.whitened_coef.hi
        if self._rests_on_one_row(whitened_coef @ directions, float(whitened_coef @ whitened_coef)):
            return 1.0
        return parts.wald.test_directions(directions).p

    def _rests_on_one_row(self, u: Floats, value: float) -> bool:
        """Whether one row sets this contrast, or its scaled `value` would change sign without one."""
        if self.influential is None or self._is_exact:
            return False
        is_set = np.square(self._full_leverage_rows @ u) > MOST_UNOBSERVED * (u @ u)
        return bool(is_set.any() or (self.influential.dfbeta(u[None]) * np.sign(value) >= abs(value)).any())

    @property
    def _full_leverage_rows(self) -> Floats:
        """The whitened rows of leverage 1."""
        if self.influential is None:
            return np.empty((0, self.parts.estimate.whitening.count))
        return self.influential.whitened[self.influential.leverage > FULL_LEVERAGE]

    @property
    def _is_exact(self) -> bool:
        return self.parts.is_perfect and self.parts.estimate.df_resid > 0

    @property
    def _no_change(self) -> float:
        return _NO_CHANGE * float(self.parts.estimate.moments.sd[RESPONSE])

    def relative_fits(self, name: str, values: Column) -> Floats:
        """The fitted response at these values, less that at the first. They serve to choose, and are never shown."""
        functions = self.grid.functions(Settings({name: values}, length(values)))
        changes = functions - functions[:1]
        return np.asarray(values_of(self.parts.estimate, changes.rows).hi + changes.offsets)

    def importance(self, name: str, values: Column) -> float:
        """About the standard deviation, over the rows, of what an input adds to the fit, as a share of that of y.

        The `values` stand for the rows.
        """
        fits = self.relative_fits(name, values) / (self.parts.estimate.moments.sd[RESPONSE] or 1.0)
        if isinstance(values, Numbers) and not is_discrete(self.grid, name):
            size = np.ptp(values.hi)
            return float(fits.std() / (values.hi / size).std() * (self.grid.profiles[name].sd / size))
        labels = as_labels(values)
        counts = self.grid.profiles[name].counts or {}
        shares = np.array([counts.get(labels.levels[code], 0.0) for code in labels.codes.tolist()])
        weights = shares if shares.any() else None
        return math.sqrt(np.average((fits - np.average(fits, weights=weights)) ** 2, weights=weights))

    def breakpoints(self, name: str) -> Numbers:
        """Round values that cut the usual range of a curve at its highest and lowest points, or else at its middle."""
        along = self.along(name, _ALONG_A_CURVE)
        fits = self.relative_fits(name, along)
        ends = {float(along.hi[0]), float(along.hi[-1])}
        turns = {rounded(self.grid, name, float(along.hi[k])) for k in (fits.argmin(), fits.argmax())}
        inner = turns - ends or {rounded(self.grid, name, float(along.hi.mean()))}
        return as_column(self.grid, name, sorted(ends | inner))

    def along(self, name: str, count: int) -> Numbers:
        """Evenly spaced values over the usual range of a measurement."""
        low, high = usual_range(self.grid, name, _USUAL_DEVIATIONS)
        return as_column(self.grid, name, np.linspace(low, high, count))
