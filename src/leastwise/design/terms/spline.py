"""Regression splines: the B-spline basis bs(x) and the natural cubic basis ns(x), with the same columns as in R."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.design.quantiles import Histogram, QuantileSearch
from leastwise.design.terms.base import Measurement, numbered
from leastwise.design.terms.numeric import too_few_values
from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import Arguments
from leastwise.formula.syntax import Call, Node, show
from leastwise.sources.columns import Numbers

MAX_KNOTS = 200
MAX_DEGREE = 10
_CUBIC = 3
_ENDS = 2  # boundary knots, and so constraints on a natural spline
_INWARDS = 1 / 8  # of the way to the next knot, by which R moves a quantile off the boundary
_ARGUMENTS = {
    "bs": ("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
    "ns": ("x", "df", "knots", "intercept", "Boundary.knots"),
}

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True, kw_only=True)
class SplineTerm(Measurement):
    """A spline in x, whose columns are combinations of the B-splines of this `degree` on its knots (de Boor, 1978).

    Its values are x. For bs the columns are the B-splines themselves, whose end pieces go on beyond the `boundary`. For
    ns, which `is_natural`, they are the `combinations` (B-splines, width) whose second derivative is 0 at the boundary,
    and they go on as straight lines. Without `has_intercept`, the first B-spline is left out. `search` finds the knots
    not given.
    """

    is_natural: bool
    degree: int
    has_intercept: bool
    knots: tuple[float, ...] = ()
    boundary: tuple[float, ...] = ()
    combinations: Matrix = ()
    search: QuantileSearch | None = None

    KIND = "spline"
    FUNCTIONS = ("ns", "bs")
    ONE_PASS_FORM = "a spline with knots and Boundary.knots"

    class State(TypedDict):
        epsilon: float
        natural: bool
        degree: int
        intercept: bool
        knots: tuple[float, ...]
        boundary: tuple[float, ...]
        combinations: Matrix

    @classmethod
    def from_call(cls, call: Call) -> SplineTerm:
        arguments = Arguments.of(call, *_ARGUMENTS[call.function])
        spline = cls(
            show(call),
            arguments.given["x"],
            is_natural=call.function == "ns",
            degree=arguments.whole_number("degree", range(1, MAX_DEGREE + 1)) or _CUBIC,
            has_intercept=arguments.boolean("intercept", default=False),
        )
        fewest = spline.width
        df = arguments.whole_number("df", range(fewest, fewest + MAX_KNOTS + 1))
        knots = sorted(arguments.numbers("knots") or ())
        if len(knots) > MAX_KNOTS or not all(map(math.isfinite, knots)):
            raise arguments.error(f"at most {MAX_KNOTS} knots, all of them finite")
        boundary = arguments.numbers("Boundary.knots")
        if boundary is not None and not _is_boundary(sorted(boundary)):
            raise arguments.error("two different numbers for Boundary.knots, as in Boundary.knots = c(0, 100)")
        wanted = df - fewest if df and "knots" not in arguments.given else 0  # as in R, knots overrule df
        spline = replace(spline, knots=tuple(knots), boundary=tuple(sorted(boundary or ())))
        if boundary and not wanted:
            return spline._completed()
        return replace(spline, search=QuantileSearch(probabilities=tuple(np.linspace(0, 1, wanted + 2)[1:-1].tolist())))

    @property
    def needs_training(self) -> bool:
        return self.search is not None

    def training_statistic(self, scope: Scope) -> Histogram | None:
        assert self.search
        x = self.evaluate(scope).hi.astype(np.float64, copy=False)
        is_inside = (x >= self.boundary[0]) & (x <= self.boundary[1]) if self.boundary else np.isfinite(x)
        return self.search.counted(x[is_inside])

    def trained(self, total: Histogram | None) -> Self:
        assert self.search
        if total is None and self.boundary:
            raise LeastwiseError(f"{quoted(self.name)} has no rows between its Boundary.knots. Move them.")
        if total is None:
            raise too_few_values(self.name, self.expression)
        search = self.search.after(total)
        if search.quantiles is None:
            return replace(self, search=search)
        boundary = self.boundary or (search.lowest, search.highest)
        if not _is_boundary(boundary):
            raise too_few_values(self.name, self.expression)
        knots = self.knots or self._off_the_boundary(np.array(search.quantiles), boundary)
        return replace(self, knots=knots, boundary=boundary, search=None)._completed()

    def _off_the_boundary(self, knots: Floats, boundary: Sequence[float]) -> tuple[float, ...]:
        """The knots, with any that ties put on the boundary moved a little towards the next knot, as in R."""
        for end in boundary:
            is_on_it = knots == end
            if not is_on_it.any():
                continue
            if is_on_it.all():
                raise LeastwiseError(
                    f"{quoted(self.name)} would have all its knots at {end:g}, since so many rows have that value. "
                    "Place them yourself, as in knots = c(10, 20)."
                )
            others = knots[~is_on_it]
            nearest = others.min() if end == boundary[0] else others.max()
            knots[is_on_it] = end + (nearest - end) * _INWARDS
        return tuple(knots.tolist())

    def _completed(self) -> Self:
        """The spline with its knots checked, and with its `combinations` if it is natural."""
        low, high = self.boundary
        outside = [f"{knot:g}" for knot in self.knots if not low < knot < high]
        if outside:
            raise LeastwiseError(
                f"{quoted(self.name)} needs its knots strictly between {low:g} and {high:g}, and has "
                f"{listing(outside)}. Remove those, or widen that range by Boundary.knots."
            )
        if not self.is_natural:
            return self
        kept = self._without_the_first()
        second_derivatives = self._curves(kept)(self.boundary, nu=2)
        return replace(self, combinations=tuple(map(tuple, (kept @ _null_space(second_derivatives.T)).tolist())))

    def evaluate(self, scope: Scope) -> Numbers:
        return scope.numbers(self.expression)

    def expanded(self, numbers: Numbers) -> Numbers:
        if numbers.hi.ndim > 1:
            return numbers
        x = numbers.hi.astype(np.float64, copy=False)
        curves = self._curves(self._coefficients)
        if not self.is_natural:
            return numbers.with_values(curves(x))
        nearest = self._nearest_inside(x)
        columns = curves(nearest)
        beyond = np.flatnonzero(np.abs(x - nearest) > 0)
        with np.errstate(invalid="ignore"):
            columns[beyond] += (x - nearest)[beyond, None] * curves(nearest[beyond], nu=1)
        return numbers.with_values(columns)

    def derivative(self, scope: Scope) -> DD:
        """The derivative of each column in x, (n, width)."""
        x = self.evaluate(scope).hi.astype(np.float64, copy=False)
        return DD.of(self._curves(self._coefficients)(self._nearest_inside(x) if self.is_natural else x, nu=1))

    def pieces(self) -> tuple[Floats, Floats, Floats]:
        """The columns as piecewise polynomials: each piece's upper end, its centre c, and the coefficients.

        Those are of the powers of x - c, (width, pieces, degree + 1). The first and last pieces have no outer end.
        """
        breaks = np.unique([*self.boundary, *self.knots])
        ends, centres = breaks[1:], breaks[:-1] + np.diff(breaks) / 2
        if self.is_natural:
            ends, centres = np.append(breaks, np.inf), np.r_[breaks[0], centres, breaks[-1]]
        curves = self._curves(self._coefficients)
        taylor = np.array([curves(centres, nu=k) / math.factorial(k) for k in range(self.degree + 1)]).T
        if self.is_natural:
            taylor[:, [0, -1], 2:] = 0.0
        return ends, centres, taylor

    def _nearest_inside(self, x: Floats) -> Floats:
        low, high = self.boundary
        return x.clip(low, high)

    @cached_property
    def _coefficients(self) -> Floats:
        """The B-spline coefficients of each column, (B-splines, width)."""
        return np.array(self.combinations) if self.is_natural else self._without_the_first()

    def _without_the_first(self) -> Floats:
        every = np.eye(self._count)
        return every if self.has_intercept else every[:, 1:]

    def _curves(self, coefficients: Floats) -> Any:
        from scipy.interpolate import BSpline

        low, high = self.boundary
        order = self.degree + 1
        knots = np.concatenate([np.full(order, low), self.knots, np.full(order, high)])
        return BSpline.construct_fast(knots, np.ascontiguousarray(coefficients), self.degree)

    @property
    def _count(self) -> int:
        """The number of B-splines, counting the knots that are still to be found."""
        to_come = len(self.search.probabilities) if self.search else 0
        return len(self.knots) + to_come + self.degree + 1

    @property
    def width(self) -> int:
        width = self._count if self.has_intercept else self._count - 1
        return width - _ENDS if self.is_natural else width

    @property
    def labels(self) -> tuple[str, ...]:
        return ("",) if self.width == 1 else numbered(self.width)

    @property
    def spanned_degree(self) -> int:
        return 1 if self.is_natural else self.degree

    @property
    def definition(self) -> Hashable:
        return super().definition, self.knots + self.boundary

    def state(self) -> State:
        return {
            "epsilon": self.epsilon,
            "natural": self.is_natural,
            "degree": self.degree,
            "intercept": self.has_intercept,
            "knots": self.knots,
            "boundary": self.boundary,
            "combinations": self.combinations,
        }

    @classmethod
    def restored(cls, name: str, expression: Node, state: State) -> Self:
        spline = cls(
            name,
            expression,
            epsilon=state["epsilon"],
            is_natural=state["natural"],
            degree=state["degree"],
            has_intercept=state["intercept"],
            knots=state["knots"],
            boundary=state["boundary"],
            combinations=state["combinations"],
        )
        in_order = (*spline.boundary[:1], *spline.knots, *spline.boundary[1:])
        is_small = 1 <= spline.degree <= MAX_DEGREE and len(spline.knots) <= MAX_KNOTS
        if not (is_small and _is_boundary(spline.boundary) and list(in_order) == sorted(in_order)):
            raise ValueError("a spline's knots or degree cannot be right")
        if spline._coefficients.shape != (spline._count, spline.width):
            raise ValueError("a spline's combinations cannot be right")
        return spline


def _is_boundary(ends: Sequence[float]) -> bool:
    return len(ends) == _ENDS and -math.inf < ends[0] < ends[1] < math.inf


def _null_space(constraints: Floats) -> Floats:
    """An orthonormal basis, (k, k - 2), of the null space of the (k, 2) constraints' transpose, by a full QR.

    Any basis would span the same curves. LAPACK's is R's, signs included.
    """
    q: Floats = np.linalg.qr(constraints / np.abs(constraints).max(axis=0), mode="complete")[0]
    return q[:, _ENDS:]
