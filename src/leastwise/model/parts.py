"""What a fit is made of, and the statistics that any fit has. Other layers read this record, and users never do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, RESPONSE, SLOPES
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.fixed_effects import require_leverage
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Estimate
from leastwise.model import influence
from leastwise.model.collinearity import Relations, constant_within
from leastwise.model.intervals import NO_CALIBRATION, LazyCalibration, Uncertainty
from leastwise.passes.audit import Counts
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.sources.columns import EPSILON
from leastwise.validation.schemes import Scheme

if TYPE_CHECKING:
    from leastwise.model.prediction import FewRows
    from leastwise.validation.row_splits import RowSplits

_PERFECT = 1e-26  # of the total sum of squares


@dataclass(frozen=True, eq=False, kw_only=True)
class FitParts(ABC):
    """The frozen record inside a fit. With a `calibration`, its prediction intervals are empirical.

    `error` is the estimated relative error of the arithmetic. `grams`, to add rows to, are not saved.
    """

    layout: Layout
    counts: Counts
    estimate: Estimate
    error: float
    grams: Grams | None = None
    calibration: LazyCalibration = NO_CALIBRATION

    IS_LEAST_SQUARES: ClassVar[bool] = False  # whether the theory of least squares applies: F tests, Cook's distance
    BIASED_BY: ClassVar[str] = "A penalty"  # if it `is_penalised`

    @property
    @abstractmethod
    def is_penalised(self) -> bool:
        """Whether the coefficients are shrunk, so that the residuals are not orthogonal to the columns."""

    @abstractmethod
    def uncertainty(self, kind: str) -> Uncertainty:
        """The variances behind a "prediction" or a "confidence" interval. It raises LeastwiseError without any."""

    def residual_inflation(self) -> float:
        """The ratio of the size of new residuals to that of the training residuals, once adjusted for leverage.

        It raises LeastwiseError if that is not known.
        """
        return 1.0

    @property
    def typical_weight(self) -> float:
        """The weight of a row whose error has the fit's variance: 1, or the mean of sampling weights, which say nothing
        of the errors.
        """
        estimate = self.estimate
        return estimate.moments.weight / estimate.n if self.layout.spec.roles.weight_kind == "sampling" else 1.0

    @property
    def is_selected(self) -> bool:
        """Whether a search chose its terms on the same rows, so that it has no standard errors."""
        return False

    @property
    def columns_in_basis(self) -> Bools:
        """Which columns of [1 X] the whitened ones span. A wide estimate has none."""
        estimate = self.estimate
        return np.zeros(len(estimate.coef), dtype=np.bool_) if estimate.is_wide else estimate.factor.kept

    @property
    def has_classical_errors(self) -> bool:
        """Whether its tests rest on the residual mean square alone."""
        return False

    def influence(self, rows: CodedDataset) -> Iterator[influence.PieceInfluence]:
        """The influence measures of the training `rows`, piece by piece."""
        require_leverage(self.layout, "A table of influence")
        return influence.influence_by_piece(self.estimate, rows, is_projection=not self.is_penalised)

    @property
    def for_new_rows(self) -> FitParts:
        """The same fit, under a layout that reads only what its predictions depend on."""
        return self

    @cached_property
    def few_rows(self) -> FewRows | None:
        """The fast path for predicting a few rows, if the model has one."""
        from leastwise.model.prediction import FewRows

        return FewRows.of(self.layout, self.estimate)

    @property
    def scheme(self) -> Scheme | None:
        """The validation scheme of its error on new rows, if any. One with folds needs `held_out_residuals`."""
        return None

    def held_out_residuals(self, rows: CodedDataset, plan: FoldPlan, splits: RowSplits) -> list[Floats]:
        """The residuals of each split's held-out rows under the fit to its training rows, in the user's units."""
        raise LeastwiseError("This method cannot predict the rows that it held out. Fit each fold yourself.")

    @property
    def has_intercept(self) -> bool:
        return self.layout.spec.has_intercept

    @property
    def response(self) -> str:
        """The name of the y that the terms explain. With an offset, it says that that is subtracted."""
        return self.layout.spec.target

    @property
    def terms(self) -> list[str]:
        return self.layout.names[self._first_column :]

    @property
    def term_columns(self) -> Ints:
        """The column number of each of the `terms`."""
        return np.arange(self._first_column, len(self.estimate.coef))

    def by_term(self, values: Floats) -> Floats:
        """The entries of an array over [1 X] that belong to the `terms`."""
        return values[self._first_column :]

    def positions(self, columns: Ints) -> Ints:
        """The positions of these columns among the `terms`."""
        return columns - self._first_column

    @property
    def _first_column(self) -> int:
        return ONES if self.has_intercept else ONES + 1

    @property
    def constant_column(self) -> int | None:
        """The column that acts as the intercept: the ones, or failing that a constant column of the data."""
        return ONES if self.has_intercept else self.estimate.constant_column

    @property
    def is_centred(self) -> bool:
        """Whether the model spans a constant, by a column or by fixed effects. The TSS is then about the mean."""
        return self.constant_column is not None or bool(self.layout.spec.absorbed)

    @property
    def constant_term(self) -> str | None:
        column = self.constant_column
        return None if column is None else self.layout.names[column]

    @cached_property
    def confounded(self) -> dict[str, str]:
        """The columns that do not vary within the levels of a factor in the model, each with that factor's name."""
        if self.layout.effects:
            return self._absorbed_columns(self.layout.effects.constant_within)
        if self.estimate.is_wide or not np.isnan(self.estimate.coef[SLOPES]).any():
            return {}
        by_term = self.layout.columns_by_term
        factors = {name: by_term[name] for name in self.layout.factors if name in by_term}
        within = constant_within(Relations.of(self.estimate), factors, list(by_term.values()))
        return {self.layout.names[column]: factor for column, factor in sorted(within.items())}

    def _absorbed_columns(self, constant_within: dict[int, int | None]) -> dict[str, str]:
        """The name of each column that the fixed effects span, with its factor's, or with all if it takes several."""
        factors = [factor.name for factor in self.layout.spec.absorbed]
        together = " + ".join(factors)
        return {self.layout.names[j]: together if k is None else factors[k] for j, k in constant_within.items()}

    @property
    def rss(self) -> float:
        return float(self.estimate.unscaled(self.estimate.rss))

    @property
    def tss(self) -> float:
        return float(self.estimate.unscaled(self.estimate.variation))

    @property
    def r2(self) -> float:
        """R-squared, 1 - RSS / TSS. It is NaN if y is constant."""
        return float(fit_statistics.r_squared(self.estimate.rss, self.estimate.tss_or_nan))

    @property
    def df_total(self) -> int:
        """The degrees of freedom of the TSS."""
        return self.estimate.n - 1 if self.is_centred else self.estimate.n

    def adjusted(self, r2: float) -> float:
        """Adjusted R-squared, 1 - (1 - r2) df_total / df_resid."""
        return 1 - (1 - r2) * self.df_total / self.estimate.df_resid

    @property
    def is_perfect(self) -> bool:
        """Whether the residuals are no more than the rounding of y, or of the arithmetic."""
        estimate = self.estimate
        moments = estimate.moments
        size = np.hypot(moments.mean[RESPONSE], moments.sd[RESPONSE]) * estimate.coordinates.residual_scale
        rounding = min(estimate.epsilons[RESPONSE], EPSILON) / 2 * size
        return bool(estimate.rss <= max(_PERFECT * estimate.variation, rounding**2 * moments.weight))
