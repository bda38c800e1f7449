"""Wald tests of linear hypotheses about the coefficients, under any covariance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, printable
from leastwise.least_squares.covariances.classical import Classical
from leastwise.model.collinearity import Relations, echelon, orthonormalised
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, Reason, f_tail
from leastwise.render.document import Document
from leastwise.render.table import Printable
from leastwise.sources.columns import EPSILON

_TYPED_ROUNDING = 4 * EPSILON  # of a multiple that the user typed, such as 0.1


@dataclass(frozen=True, kw_only=True, repr=False)
class Test(Printable):
    """A joint test that `df` linear functions of the coefficients have given values."""

    f: float
    df: int
    df_resid: float
    p: float
    sum_sq: float
    notes: tuple[str, ...] = ()
    _reason: Reason = Reason.NONE

    def render(self, style: str) -> str:
        """The figures and any notes, as "text", "markdown", "latex" or "html"."""
        df_resid = f"{self.df_resid:,.1f}".removesuffix(".0")
        figures = f"F = {self.f:.4g} on {self.df} and {df_resid} degrees of freedom, p = {self.p:.3g}"
        lines = self.notes if self._reason and self.notes else (figures, *self.notes)
        return "\n".join(map(printable, lines)) if style == "text" else Document(lines).render(style)


def reason_of(test: Test) -> Reason:
    """Why a test has no F statistic, if it has none."""
    return test._reason


@dataclass(frozen=True, eq=False)
class Wald:
    """Wald tests of linear hypotheses under a `covariance` V (Wald, 1943).

    For q restrictions R b = r, F = (R b - r)' (R V R')^-1 (R b - r) / q, which under the classical V is the usual F
    test. `confounded` are the columns whose coefficients depend only on which others were dropped as aliased.
    """

    covariance: Covariance
    confounded: tuple[int, ...] = ()

    def test_columns(self, columns: Ints, given: Ints) -> Test:
        """Test that these columns add nothing to all the others, in the model without the `given` ones."""
        functions, given_count = self._relations.estimable(columns, given)
        return self._test(functions @ self.covariance.loadings, self._values(functions), given_count)

    def contrasts_of(self, columns: Ints) -> Floats:
        """The contrasts u, (any, rank), of the whitened coefficients that these columns add to all the others."""
        return (self._relations.estimable(columns, np.zeros(0, np.int64))[0] @ self.covariance.loadings).hi

    def test_directions(self, directions: Floats) -> Test:
        """Test that each of these independent contrasts of the whitened coefficients is zero."""
        u = DD.of(directions)
        return self._test(u, (u @ self.covariance.whitened_coef[:, None])[:, 0])

    def test_sequential(self, columns: Ints) -> Test:
        """Test that these columns add nothing to the earlier ones."""
        covariance = self.covariance
        is_chosen = np.isin(np.flatnonzero(covariance.ldl.kept), columns)
        whitened = covariance.whitened_coef[is_chosen]
        if isinstance(covariance, Classical):  # they are independent, so no matrix is needed
            squares = float(whitened.hi @ whitened.hi)
            return self._result(covariance.f_statistic(squares, len(whitened.hi)), len(whitened.hi), squares)
        return self._test(DD.of(np.eye(len(is_chosen))[is_chosen]), whitened)

    def test_hypothesis(self, matrix: Floats, targets: Floats) -> Test:
        """Test that matrix @ coef = targets, with a column of `matrix` for each of [1 X]."""
        ldl = self.covariance.ldl
        if matrix[:, ~ldl.kept].any():
            raise LeastwiseError("The hypothesis uses an aliased term, which has no estimate. Leave that term out.")
        if matrix[:, list(self.confounded)].any():
            raise LeastwiseError(
                "The hypothesis uses a term that does not vary within a factor, so its coefficient has no meaning. "
                "Leave that term out, or fit without the factor."
            )
        count = matrix.shape[1]
        equations = np.column_stack([matrix * ldl.units(), targets])
        noise = _TYPED_ROUNDING * np.abs(equations)
        noise[:, count] = 0.0
        # Unlike units can hide one term of an equation beside another, until the larger is eliminated.
        reduced = echelon(DD.of(equations), noise, np.sqrt(ldl.variances)).rows
        if len(reduced.hi) < len(matrix):
            raise LeastwiseError(
                "The hypothesis has a restriction that is empty or follows from the others. Remove it."
            )
        functions = reduced[:, :count]
        return self._test(functions @ self.covariance.loadings, self._values(functions) - reduced[:, count])

    @cached_property
    def _relations(self) -> Relations:
        return Relations.of(self.covariance.estimate)

    @cached_property
    def _slopes(self) -> DD:
        return self.covariance.ldl.exact_slopes()

    def _values(self, functions: DD) -> DD:
        return (functions @ self._slopes[:, None])[:, 0]

    def _test(self, u: DD, gaps: DD, given: int = 0) -> Test:
        """Test the contrasts u, which miss their targets by `gaps`, with the first `given` of them imposed."""
        count = len(u.hi) - given
        if not count:
            return self._result(FStatistic(np.nan, self.covariance.df), 0, 0.0)
        directions, distances = orthonormalised(u, gaps)
        hypothesis = Hypothesis(u=u, gaps=gaps, given=given, orthonormal_u=directions, orthonormal_gaps=distances)
        return self._result(self.covariance.statistic(hypothesis), count, hypothesis.sum_of_squares)

    def _result(self, statistic: FStatistic, count: int, squares: float) -> Test:
        estimate = self.covariance.estimate
        reason = Reason.CONSTANT_RESPONSE if estimate.is_constant else statistic.reason
        f = statistic.value if count and not reason else np.nan
        p = float(f_tail(f, count, statistic.df))
        sum_sq = float(estimate.unscaled(squares))
        return Test(f=f, df=count, df_resid=statistic.df, p=p, sum_sq=sum_sq, _reason=reason if count else Reason.NONE)
