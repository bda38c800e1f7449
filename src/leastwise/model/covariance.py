"""Tail probabilities and critical values of the t and F distributions.

A tail is computed directly, never as 1 - cdf. Infinite df means a known variance.

The base class of covariances: a standard error and degrees of freedom for any contrast, or why it has none.

The whitened coefficients c are y's components along the whitened columns. Any linear function of the coefficients is u
@ c for some u, so the covariance of c determines every standard error, interval and test.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL
from leastwise.errors import LeastwiseError, option, quoted
from leastwise.estimation.estimate import Estimate

DEFAULT_LEVEL = 0.95  # of the intervals when no level is given


def two_sided(t: Any, df: Any) -> Any:
    """The two-sided p-value, P(|T| > |t|)."""
    from scipy import special

    if np.isinf(df).all():
        return 2 * special.ndtr(-np.abs(t))
    return 2 * special.stdtr(df, -np.abs(t))


def f_tail(f: Any, df: Any, df_resid: float) -> Any:
    """The upper tail P(F > f), on `df` and `df_resid` degrees of freedom."""
    from scipy import special

    if np.isinf(df_resid):
        return special.chdtrc(df, f * df)
    return special.fdtrc(df, df_resid, f)


def check_level(level: float) -> None:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise LeastwiseError(f"level is {quoted(level)}. Give a fraction between 0 and 1, such as 0.95.")


def refuse_level(level: float) -> None:
    """Raise LeastwiseError for any level but the default, where a penalised fit gives no intervals."""
    check_level(level)
    if level != DEFAULT_LEVEL:
        raise needs_standard_errors("level")


def needs_standard_errors(keyword: str) -> LeastwiseError:
    """The exception for a keyword that needs standard errors, which the method lacks."""
    return LeastwiseError(f"This method gives no tests or confidence intervals, so {option(keyword)} has no use here.")


def critical(level: float, df: Any) -> Any:
    """The critical value t for which P(|T| < t) is `level`, for one df or for an array of them."""
    from scipy import special

    check_level(level)
    tail = (1 - level) / 2
    if np.ndim(df):  # mostly they are all the same, and each costs a search
        distinct = np.unique(df)
        multiples = np.where(np.isinf(distinct), -special.ndtri(tail), -special.stdtrit(distinct, tail))
        return multiples[distinct.searchsorted(df)]
    return -float(special.ndtri(tail) if np.isinf(df) else special.stdtrit(df, tail))


class Reason(IntEnum):
    """Why a contrast has no standard error, or a hypothesis no test."""

    NONE = 0
    NOT_ESTIMABLE = auto()  # it changes along a dependence among the columns
    CONFOUNDED = auto()  # the coefficient of a column that does not vary within a factor
    NOT_FINITE = auto()  # its value or its derivative
    NO_RESIDUALS = auto()  # there are as many coefficients as rows
    CONSTANT_RESPONSE = auto()
    ABSORBED_LEVEL = auto()  # it includes the mean of the fixed effects, for which a sandwich has no scores
    UNOBSERVED = auto()  # the fit passes through the row, cluster or period that it rests on
    CANCELLED = auto()  # its scores add up to zero in every group
    TOO_FEW_GROUPS = auto()  # for so many restrictions
    ACTIVE_BOUND = auto()  # the fit was held within bounds that the ordinary one breaks
    SELECTED = auto()  # the fit's terms were chosen on its own rows
    WEAK_INSTRUMENTS = auto()


@dataclass(frozen=True, eq=False)
class StdErrors:
    """The standard errors of some contrasts, their degrees of freedom, and a `Reason` wherever both are NaN."""

    se: Floats
    df: Floats
    reasons: Ints

    @staticmethod
    def of(se: Floats, df: float) -> StdErrors:
        return StdErrors(se, np.full(len(se), float(df)), np.zeros(len(se), np.int64))

    def __getitem__(self, chosen: slice | Ints) -> StdErrors:
        return StdErrors(self.se[chosen], self.df[chosen], self.reasons[chosen])

    def __mul__(self, units: Any) -> StdErrors:
        return StdErrors(self.se * units, self.df, self.reasons)

    def without(self, is_lacking: ArrayLike, reason: Reason) -> StdErrors:
        """A copy with NaN and this `reason`, in place of any other, wherever `is_lacking` is true."""
        if not np.count_nonzero(is_lacking):
            return self
        return StdErrors(
            np.where(is_lacking, np.nan, self.se),
            np.where(is_lacking, np.nan, self.df),
            np.where(is_lacking, int(reason), self.reasons),
        )

    def half_widths(self, level: float) -> Floats:
        """The half-widths t * se of the confidence intervals, not adjusted for their number."""
        return np.asarray(critical(level, self.df) * self.se)


@dataclass(frozen=True)
class Hypothesis:
    """A linear hypothesis on the whitened coefficients c: that u @ c is on target in all but its first `given` rows.

    `gaps` are the estimates' differences from their targets. `orthonormal_u` and `orthonormal_gaps` are `u` and `gaps`
    after row operations that make the rows of `u` orthonormal.
    """

    u: DD
    gaps: DD
    given: int
    orthonormal_u: Floats
    orthonormal_gaps: Floats

    @property
    def count(self) -> int:
        """The number of restrictions."""
        return len(self.orthonormal_u) - self.given

    @property
    def sum_of_squares(self) -> float:
        """The extra sum of squares: what imposing the hypothesis would add to the RSS, scaled."""
        return float(self.orthonormal_gaps[self.given :] @ self.orthonormal_gaps[self.given :])


@dataclass(frozen=True)
class FStatistic:
    """An F statistic and its denominator's degrees of freedom; or else NaN, and the `reason`."""

    value: float
    df: float
    reason: Reason = Reason.NONE


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """The covariance of a least squares `estimate`, in the estimate's scaled units unless a method says otherwise."""

    estimate: Estimate

    IS_ROBUST: ClassVar[bool]

    @property
    @abstractmethod
    def name(self) -> str:
        """The name of the kind, as `cov=` spells it."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The words that follow "The standard errors are"."""

    @property
    def df(self) -> float:
        """The degrees of freedom of t and F; where they differ by contrast, the most that any can have."""
        return self.estimate.df_resid

    @property
    def has_df_by_contrast(self) -> bool:
        return False

    @property
    def noise(self) -> float:
        """The variance of a new observation of weight 1."""
        return self.estimate.variance

    @abstractmethod
    def covariance_root(self, u: DD) -> Floats:
        """A matrix R, with a row for each row of u, such that R R' is the estimated covariance of u @ c."""

    def std_errors(self, u: DD) -> StdErrors:
        """The standard error and degrees of freedom of u @ c for each row of u, or the reason for none."""
        return self._checked(StdErrors.of(np.hypot.reduce(self.covariance_root(u), axis=1, initial=0.0), self.df))

    @abstractmethod
    def mean_std_errors(self, block: Block) -> StdErrors:
        """The standard error and degrees of freedom of each row's predicted mean."""

    def mean_variances(self, block: Block) -> Floats:
        """The variance of each row's predicted mean, as it enters a prediction interval."""
        return self.noise * self.estimate.whitened_lengths(block)

    @abstractmethod
    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        """The F statistic: the Wald statistic divided by the number of restrictions."""

    def _checked(self, errors: StdErrors) -> StdErrors:
        return errors.without(bool(np.isnan(self.noise)), Reason.NO_RESIDUALS)

    @property
    def ldl(self) -> LDL:
        assert self.estimate.ldl
        return self.estimate.ldl

    @cached_property
    def loadings(self) -> DD:
        """The u of each coefficient, (m - 1, rank)."""
        return self.ldl.loadings().T.copy()

    @cached_property
    def whitened_coef(self) -> DD:
        """The whitened coefficients c, (rank,), to as many digits as this covariance's tests need."""
        return DD.of(self.ldl.whitened_coef[self.ldl.kept])

    def coef_std_errors(self) -> StdErrors:
        """The standard error of each coefficient of [1 X]."""
        return self.std_errors(self.loadings)

    def matrix(self, se: Floats) -> Floats:
        """The coefficients' covariance matrix, (m - 1, m - 1), in the user's units. It is NaN wherever `se` is."""
        root = self.covariance_root(self.loadings) * np.where(np.isnan(se), np.nan, self.ldl.units())[:, None]
        with np.errstate(over="ignore"):
            return root @ root.T
