"""What every covariance offers.

The effects are y's components along the whitened columns. Any linear function of the coefficients is u @ effects for
some u, so the covariance of the effects settles every error, interval and test.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.core.ldl import LDL
from leastwise.estimators.estimate import Estimate
from leastwise.inference.leverage import squared_lengths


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
    def sum_of_squares(self) -> float:
        """What imposing it would add to the RSS, scaled."""
        return float(self.away[self.given :] @ self.away[self.given :])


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
        """Of the t and F distributions."""
        return self.estimate.df_resid

    @property
    def noise(self) -> float:
        """The variance of a new observation of weight 1."""
        return self.estimate.variance

    @abstractmethod
    def spread(self, u: DD) -> Floats:
        """A row for each row of u, whose products are the covariances of u @ effects. NaN where there are none."""

    @abstractmethod
    def mean_variances(self, block: Block) -> Floats:
        """(n,): the variance of each row's prediction."""

    @abstractmethod
    def statistic(self, hypothesis: Hypothesis) -> float:
        """Wald's, before it is divided by the number of restrictions."""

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

    def coefficient_deviations(self) -> Floats:
        return np.sqrt(squared_lengths(self._coefficient_spread))

    def standard_errors(self) -> Floats:
        """(m - 1,), in the user's units. NaN for a column without an estimate."""
        return np.where(np.isnan(self.estimate.coef), np.nan, self.coefficient_deviations() * self.ldl.units())

    def matrix(self, errors: Floats) -> Floats:
        """(m - 1, m - 1), in the user's units, with NaN for each coefficient that lacks one of these `errors`."""
        spread = self._coefficient_spread * np.where(np.isnan(errors), np.nan, self.ldl.units())[:, None]
        with np.errstate(over="ignore"):
            return spread @ spread.T

    @cached_property
    def _coefficient_spread(self) -> Floats:
        return self.spread(self.loadings)
