"""What every covariance offers: for any contrast, its standard error and degrees of freedom, or why it has none.

The effects are y's components along the whitened columns. Any linear function of the coefficients is u @ effects for
some u, so the covariance of the effects settles every error, interval and test.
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
from leastwise.estimation.estimate import Estimate
from leastwise.model.distributions import critical


class Reason(IntEnum):
    """Why a contrast has no standard error, or a hypothesis no test."""

    NONE = 0
    NOT_ESTIMABLE = auto()  # it changes along a dependence among the columns
    CONFOUNDED = auto()  # the coefficient of a column that does not vary within a factor
    NOT_FINITE = auto()  # its value or its derivative
    NO_RESIDUALS = auto()  # there are as many coefficients as rows
    CONSTANT_RESPONSE = auto()
    ABSORBED_LEVEL = auto()  # it includes the mean of the absorbed effects, for which a sandwich has no scores
    UNOBSERVED = auto()  # the fit passes through the row, cluster or period that it rests on
    CANCELLED = auto()  # its scores add up to zero in every group
    TOO_FEW_GROUPS = auto()  # for so many restrictions


@dataclass(frozen=True, eq=False)
class Errors:
    """Of some contrasts: the standard errors, the degrees of freedom of t, and a `Reason` wherever both are NaN."""

    se: Floats
    df: Floats
    reasons: Ints

    @staticmethod
    def of(se: Floats, df: float) -> Errors:
        return Errors(se, np.full(len(se), float(df)), np.zeros(len(se), np.int64))

    def __getitem__(self, chosen: slice | Ints) -> Errors:
        return Errors(self.se[chosen], self.df[chosen], self.reasons[chosen])

    def __mul__(self, units: Any) -> Errors:
        return Errors(self.se * units, self.df, self.reasons)

    def without(self, is_lacking: ArrayLike, reason: Reason) -> Errors:
        """With this reason, in place of any other, for those that lack an error."""
        if not np.count_nonzero(is_lacking):
            return self
        return Errors(
            np.where(is_lacking, np.nan, self.se),
            np.where(is_lacking, np.nan, self.df),
            np.where(is_lacking, int(reason), self.reasons),
        )

    def half_widths(self, level: float) -> Floats:
        """Of the confidence intervals, each by itself."""
        return np.asarray(critical(level, self.df) * self.se)


@dataclass(frozen=True)
class Hypothesis:
    """That `u` @ effects, which is off by `gaps`, is on target in all but its first `given` rows.

    `directions` and `away` are the same after row operations that make the rows orthonormal.
    """

    u: DD
    gaps: DD
    given: int
    directions: Floats
    away: Floats

    @property
    def count(self) -> int:
        """Of the restrictions."""
        return len(self.directions) - self.given

    @property
    def sum_of_squares(self) -> float:
        """What imposing it would add to the RSS, scaled."""
        return float(self.away[self.given :] @ self.away[self.given :])


@dataclass(frozen=True)
class FStatistic:
    """A `value` that is F under the hypothesis, with `df` in its denominator; or else NaN, and the `reason`."""

    value: float
    df: float
    reason: Reason = Reason.NONE


@dataclass(frozen=True, eq=False)
class Covariance(ABC):
    """Of a least squares `estimate`. Everything is in the estimate's scaled units, unless it says otherwise."""

    estimate: Estimate

    IS_ROBUST: ClassVar[bool]

    @property
    @abstractmethod
    def name(self) -> str:
        """As `cov=` spells it."""

    @property
    @abstractmethod
    def label(self) -> str:
        """What follows "The standard errors are"."""

    @property
    def df(self) -> float:
        """Of the t and F distributions; where each contrast has its own, the most that any can."""
        return self.estimate.df_resid

    @property
    def has_df_by_contrast(self) -> bool:
        return False

    @property
    def noise(self) -> float:
        """The variance of a new observation of weight 1."""
        return self.estimate.variance

    @abstractmethod
    def spread(self, u: DD) -> Floats:
        """A row for each row of u, whose products are the estimated covariances of u @ effects."""

    def errors(self, u: DD) -> Errors:
        """Give u @ effects its standard error and degrees of freedom for each row of u, or the reason for none."""
        return self._checked(Errors.of(np.hypot.reduce(self.spread(u), axis=1, initial=0.0), self.df))

    @abstractmethod
    def mean_errors(self, block: Block) -> Errors:
        """The same for each row's prediction."""

    def mean_variances(self, block: Block) -> Floats:
        """What the error of each row's prediction adds to the variance of a new row about it."""
        return self.noise * self.estimate.whitened_lengths(block)

    @abstractmethod
    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        """Wald's, over the number of restrictions."""

    def _checked(self, errors: Errors) -> Errors:
        return errors.without(bool(np.isnan(self.noise)), Reason.NO_RESIDUALS)

    @property
    def ldl(self) -> LDL:
        assert self.estimate.ldl
        return self.estimate.ldl

    @cached_property
    def loadings(self) -> DD:
        """(m - 1, rank): the u of each coefficient."""
        return self.ldl.loadings().T.copy()

    @cached_property
    def effects(self) -> DD:
        """(rank,), to as many digits as this covariance's tests need."""
        return DD.of(self.ldl.effects[self.ldl.kept])

    def coefficient_errors(self) -> Errors:
        """Of each of [1 X]."""
        return self.errors(self.loadings)

    def matrix(self, errors: Floats) -> Floats:
        """(m - 1, m - 1), in the user's units, with NaN for each coefficient that lacks one of these `errors`."""
        spread = self.spread(self.loadings) * np.where(np.isnan(errors), np.nan, self.ldl.units())[:, None]
        with np.errstate(over="ignore"):
            return spread @ spread.T
