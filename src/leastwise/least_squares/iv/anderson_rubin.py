"""The test of Anderson and Rubin (1949) and its confidence set, which hold their level however weak the instruments.

If beta is the coefficient of the one endogenous column x, then the instruments explain nothing of y - beta x. With g
their k whitened coefficients in that regression and V the covariance of those, F = g'V^-1 g / k. g is linear in beta
and V is quadratic, so a few sums give the test of every beta.

A control is tested by adding to g its coefficient in the regression of y - beta x on the controls, less its value under
the hypothesis, and taking the least F over beta. That is the subvector test (Guggenberger, Kleibergen, Mavroeidis and
Chen, 2012), whose level is proved for classical errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leastwise.core.jit import Floats
from leastwise.least_squares.wald import Test
from leastwise.model.covariance import check_level, f_tail
from leastwise.render.document import Document
from leastwise.render.formats import number, p_equals
from leastwise.render.table import Printable

Pieces = tuple[tuple[float, float], ...]

_WHOLE_LINE: Pieces = ((-math.inf, math.inf),)
_GRID = np.linspace(0.0, 1.0, 101)
_ZOOMS = 4  # each narrows a search fifty times


@dataclass(frozen=True, kw_only=True, repr=False)
class AndersonRubinSet(Printable):
    """The values of the coefficient of `term` that the Anderson-Rubin test does not reject at this `level`.

    `intervals` has each piece as (lower, upper), where an end may be infinite. `test` is that of one `value`.
    """

    term: str
    level: float
    intervals: Pieces
    value: float
    test: Test

    @property
    def shape(self) -> str:
        """What it is: "bounded", "two rays", "whole line", "empty", or under robust errors "several pieces"."""
        if len(self.intervals) <= 1:
            return "empty" if not self.intervals else "bounded" if np.isfinite(self.intervals).all() else "whole line"
        is_two_rays = np.isinf(self.intervals).tolist() == [[True, False], [False, True]]
        return "two rays" if is_two_rays else "several pieces"

    def __contains__(self, value: float) -> bool:
        return any(lower <= value <= upper for lower, upper in self.intervals)

    def sentence(self) -> str:
        """The set in words."""
        pieces = " and ".join(f"{number(lower)} to {number(upper)}" for lower, upper in self.intervals)
        words = {
            "empty": "empty: no value fits all the instruments, so they or the model may be wrong",
            "whole line": "the whole line: the data rules out no value",
        }
        return f"The {100 * self.level:g}% Anderson-Rubin set for {self.term} is {words.get(self.shape, pieces)}."

    def render(self, style: str) -> str:
        """The set and the test, as "text", "markdown", "latex" or "html"."""
        test = f"For a value of {self.value:g}, F = {number(self.test.f)} and {p_equals(self.test.p)}."
        return Document((f"{self.sentence()} {test}",)).render(style)


@dataclass(frozen=True, eq=False, kw_only=True)
class AndersonRubin:
    """The sums behind the test, as polynomials in t = (beta - `centre`) / `step`, in the estimate's scaled units.

    `means`, (2, k + c), has the coefficients of the k instruments and then of the c columns of [1 W]. `covariances`,
    (3, k + c, k), has those of each with the instruments', and `variances`, (3, c), the controls' own. `multiple` times
    F is on k and `df` degrees of freedom. If the covariance allows no such test it is NaN, and nothing is rejected.
    """

    centre: float
    step: float
    means: Floats
    covariances: Floats
    variances: Floats
    multiple: float
    df: float

    @property
    def count(self) -> int:
        """k, the number of instruments."""
        return int(self.covariances.shape[2])

    def test(self, beta: float) -> Test:
        """Test that the endogenous coefficient is `beta`."""
        wald = float(self._at(np.arctan([(beta - self.centre) / self.step]))[0][0])
        f = self.multiple * wald / self.count
        return Test(f=f, df=self.count, df_resid=self.df, p=float(f_tail(f, self.count, self.df)), sum_sq=math.nan)

    def intervals(self, level: float) -> Pieces:
        """The confidence set for the endogenous coefficient."""
        pieces = self._accepted(self._critical(level, self.df))
        return tuple((self.centre + self.step * lower, self.centre + self.step * upper) for lower, upper in pieces)

    def p_of_control(self, control: int, df: float) -> float:
        """The p-value for a control's coefficient being zero. `df` are its own degrees of freedom."""

        def joint(angles: Floats) -> Floats:
            wald, mean, variance = self._at(angles, control)
            return np.asarray(wald + mean * mean / variance)

        least = _minimum(joint, -math.pi / 2, math.pi / 2)
        return float(f_tail(self.multiple * least / self.count, self.count, min(df, self.df)))

    def bounds_of_control(self, control: int, df: float, level: float) -> tuple[float, float]:
        """The lowest and the highest value of a control's coefficient that is not rejected. NaN if there is none."""
        critical = self._critical(level, min(df, self.df))
        pieces = self._accepted(critical)
        if not pieces or np.isinf(pieces).any():
            return hull(pieces)

        def lowest(sign: float) -> float:
            def end(angles: Floats) -> Floats:
                wald, mean, variance = self._at(angles, control)
                return np.asarray((sign * mean - np.sqrt((critical - wald).clip(0.0) * variance)) / np.cos(angles))

            return min(_minimum(end, math.atan(lower), math.atan(upper)) for lower, upper in pieces)

        return lowest(1.0), -lowest(-1.0)

    def _critical(self, level: float, df: float) -> float:
        """The critical value of g'V^-1 g."""
        from scipy import special

        check_level(level)
        return float(special.fdtri(self.count, df, level)) * self.count / self.multiple

    def _at(self, angles: Floats, control: int = 0) -> tuple[Floats, Floats, Floats]:
        """g'V^-1 g at each t = tan(angle), and a control's mean and variance given g, for cos(angle) (y - beta x).

        Angles take in infinite beta too. Along a direction in which V is not positive, nothing is held against beta.
        """
        k = self.count
        cos, sin = np.cos(angles), np.sin(angles)
        linear = np.column_stack([cos, sin])
        quadratic = np.column_stack([cos * cos, cos * sin, sin * sin])
        values, vectors = np.linalg.eigh(np.tensordot(quadratic, self.covariances[:, :k], 1))
        whitener = vectors / np.sqrt(np.where(values > 0, values, np.inf))[:, None]
        g = np.einsum("ai,aij->aj", linear @ self.means[:, :k], whitener)
        shared = np.einsum("ai,aij->aj", quadratic @ self.covariances[:, k + control], whitener)
        mean = linear @ self.means[:, k + control] - np.vecdot(shared, g)
        variance = quadratic @ self.variances[:, control] - np.vecdot(shared, shared)
        return np.vecdot(g, g), mean, variance.clip(np.finfo(float).tiny ** 0.5)

    def _accepted(self, critical: float) -> Pieces:
        """The t with g'V^-1 g <= `critical`. The ends solve det(critical V - g g') = 0, a quadratic eigenproblem."""
        from scipy.linalg import eigvals

        if math.isnan(critical):
            return _WHOLE_LINE
        k = self.count
        g0, g1 = self.means[:, :k]
        squares = np.array([np.outer(g0, g0), np.outer(g0, g1) + np.outer(g1, g0), np.outer(g1, g1)])
        matrices = critical * self.covariances[:, :k] - squares
        constant, linear, quadratic = matrices / (np.abs(matrices).max() or 1.0)
        zero, one = np.zeros((k, k)), np.eye(k)
        roots = eigvals(np.block([[zero, one], [-constant, -linear]]), np.block([[one, zero], [zero, quadratic]]))
        ends = [-math.inf, *np.unique(roots.real[np.isfinite(roots) & (roots.imag == 0)]).tolist(), math.inf]
        angles = np.arctan(ends)
        is_accepted = self._at((angles[:-1] + angles[1:]) / 2)[0] <= critical
        pieces: list[tuple[float, float]] = []
        for (lower, upper), is_in in zip(pairwise(ends), is_accepted, strict=True):
            if is_in:
                pieces.append((pieces.pop()[0] if pieces and pieces[-1][1] == lower else lower, upper))
        return tuple(pieces)


def hull(pieces: Pieces) -> tuple[float, float]:
    """The lowest and the highest value of a set. NaN if it is empty."""
    return (pieces[0][0], pieces[-1][1]) if pieces else (math.nan, math.nan)


def _minimum(function: Callable[[Floats], Floats], lower: float, upper: float) -> float:
    """The least value of a smooth function on an interval, by a grid that is narrowed about its best point."""
    for _ in range(_ZOOMS):
        points = lower + (upper - lower) * _GRID
        values = function(points)
        best = int(values.argmin())
        lower, upper = points[max(best - 1, 0)], points[min(best + 1, len(points) - 1)]
    return float(values[best])
