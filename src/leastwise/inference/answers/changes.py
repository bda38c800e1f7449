"""How the fitted response changes when one input moves, and whether the data shows that it changes at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Floats
from leastwise.core.numbering import PREDICTORS, RESPONSE
from leastwise.design.structure import PlacedTerm
from leastwise.inference.answers import studentized_range
from leastwise.inference.answers.grid import MAX_CELLS, Grid, Settings, length
from leastwise.inference.answers.landmarks import as_column, is_discrete, rounded, usual_range
from leastwise.inference.answers.quantities import Functions, measured, values_of
from leastwise.inference.distributions import critical
from leastwise.inference.ols import OLSParts
from leastwise.inference.parts import FitParts
from leastwise.inference.wald import Wald
from leastwise.sources.columns import Column, Numbers, as_labels

_PAIR = 2
_ALONG_A_CURVE = 81  # points
_USUAL_DEVIATIONS = 2.0
_MOST_CELLS = 1000  # combinations of two inputs whose changes are tested together
_INDEPENDENT = 1e-9  # the least share of a function that the others must leave
_NO_CHANGE = 1e-13  # of the spread of y: all that rounding leaves of a zero in a perfect fit


@dataclass(frozen=True, kw_only=True)
class Change:
    """`value` is NaN if the data cannot estimate it. The bounds are None for a method that has none, or a perfect fit.

    It `is_assumed` if no column moves, so that the model makes it zero whatever the data.
    """

    value: float
    lower: float | None = None
    upper: float | None = None
    is_assumed: bool = False

    @property
    def is_clear(self) -> bool:
        """Whether it is known not to be zero."""
        if self.lower is None or self.upper is None:
            return abs(self.value) > 0
        return self.lower > 0 or self.upper < 0


@dataclass(frozen=True)
class Changes:
    parts: FitParts
    grid: Grid
    level: float

    def across(self, name: str, ends: Column, where: dict[str, Column] | None = None) -> Functions:
        """From the first of two values of an input to the second, with any others set to one value each."""
        functions = self.grid.functions(Settings({name: ends}, 2).within(Settings(where or {}, 1)))
        return functions[1:] - functions[:1]

    def measured(self, function: Functions, among: int = _PAIR) -> Change:
        """A gap that was picked as the widest `among` several levels gets Tukey's wider interval."""
        quantity = measured(self.parts, function)
        value = float(quantity.values[0])
        is_assumed = not function.rows.hi.any()
        if abs(value) <= self._no_change:
            value = 0.0
        if quantity.se is None or is_assumed or (self.parts.is_perfect and self.parts.estimate.df_resid > 0):
            return Change(value=value, is_assumed=is_assumed)
        multiple = critical(self.level, quantity.df)
        if among > _PAIR and quantity.df > 0:
            multiple = studentized_range.critical(self.level, among, quantity.df) / math.sqrt(2)
        reach = multiple * float(quantity.se[0])
        return Change(value=value, lower=value - reach, upper=value + reach, is_assumed=is_assumed)

    def p_value(self, terms: Sequence[PlacedTerm]) -> float:
        """That these terms add nothing. A method without tests gets 0 if it kept any of them, and otherwise 1."""
        columns = np.concatenate([term.columns for term in terms])
        columns = columns[columns < len(self.parts.estimate.coef)]  # an offset has no coefficient
        if not isinstance(self.parts, OLSParts):
            return 0.0 if np.nan_to_num(self.parts.estimate.coef[columns]).any() else 1.0
        p = self.parts.wald.test_columns(columns, given=np.zeros(0, np.int64)).p
        return 1.0 if math.isnan(p) else p

    def dependence(self, axes: dict[str, Column]) -> float | None:
        """The p-value that the changes along one of two inputs are alike along the other; None if they are too many.

        The terms that hold both would not do: in y ~ g + g:x they test that the slopes are 0, not that they are equal.
        """
        from scipy.linalg import qr

        outer, inner = map(length, axes.values())
        if outer * inner > min(_MOST_CELLS, MAX_CELLS // (self.grid.inputs.layout.width + 1)):
            return None
        cells = self.grid.functions(Settings.crossing(axes))
        slow, fast = np.indices((outer, inner))[:, 1:, 1:].reshape(2, -1)
        gaps = (cells[slow * inner + fast] - cells[slow * inner]) - (cells[fast] - cells[:1])
        quantities = measured(self.parts, gaps)
        if not isinstance(self.parts, OLSParts):
            return 0.0 if (np.abs(quantities.values) > self._no_change).any() else 1.0
        rows = gaps.rows.hi[~quantities.is_blocked] * self.parts.estimate.factor.kept
        sized = rows * self.parts.estimate.moments.sd[PREDICTORS]
        if not sized.any():
            return 1.0
        triangle, order = qr(sized.T, mode="r", pivoting=True)
        independent = order[: np.count_nonzero(np.abs(triangle.diagonal()) > _INDEPENDENT * abs(triangle[0, 0]))]
        p = Wald(self.parts.covariance).test_hypothesis(rows[independent], np.zeros(len(independent))).p
        return 1.0 if math.isnan(p) else p

    @property
    def _no_change(self) -> float:
        return _NO_CHANGE * float(self.parts.estimate.moments.sd[RESPONSE])

    def heights(self, name: str, values: Column) -> Floats:
        """The fitted response at these values, less that at the first. They serve to choose, and are never shown."""
        functions = self.grid.functions(Settings({name: values}, length(values)))
        changes = functions - functions[:1]
        return np.asarray(values_of(self.parts.estimate, changes.rows).hi + changes.offsets)

    def swing(self, name: str, values: Column) -> float:
        """About the standard deviation, over the rows, of what an input adds to the fit, as a share of that of y.

        The `values` stand for the rows.
        """
        heights = self.heights(name, values) / (self.parts.estimate.moments.sd[RESPONSE] or 1.0)
        if isinstance(values, Numbers) and not is_discrete(self.grid, name):
            size = np.ptp(values.hi)
            return float(heights.std() / (values.hi / size).std() * (self.grid.profiles[name].sd / size))
        labels = as_labels(values)
        counts = self.grid.profiles[name].counts or {}
        shares = np.array([counts.get(labels.levels[code], 0.0) for code in labels.codes.tolist()])
        weights = shares if shares.any() else None
        return math.sqrt(np.average((heights - np.average(heights, weights=weights)) ** 2, weights=weights))

    def stages(self, name: str) -> Numbers:
        """Round values that cut the usual range of a curve at its highest and lowest points, or else at its middle."""
        along = self.along(name, _ALONG_A_CURVE)
        heights = self.heights(name, along)
        ends = {float(along.hi[0]), float(along.hi[-1])}
        turns = {rounded(self.grid, name, float(along.hi[k])) for k in (heights.argmin(), heights.argmax())}
        inner = turns - ends or {rounded(self.grid, name, float(along.hi.mean()))}
        return as_column(self.grid, name, sorted(ends | inner))

    def along(self, name: str, count: int) -> Numbers:
        """Evenly spaced over the usual range of a measurement."""
        low, high = usual_range(self.grid, name, _USUAL_DEVIATIONS)
        return as_column(self.grid, name, np.linspace(low, high, count))
