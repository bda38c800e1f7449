"""A ridge fit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError
from leastwise.estimators.validation.curve import AlphaRule
from leastwise.estimators.validation.search import checked_grid
from leastwise.inference.bias_variance import Population, decomposed
from leastwise.inference.ridge import RidgeParts
from leastwise.results.fit import Fit
from leastwise.results.table import Table, read_only

if TYPE_CHECKING:
    from leastwise.present.methods.ridge import RidgeDescription


class BiasVariance(Table):
    """A Table of `alpha`, `df`, `bias2`, `variance`, `noise` and `total`, with the `best_alpha` for the total."""

    def __init__(self, columns: dict[str, Floats], notes: list[str], best_alpha: float) -> None:
        super().__init__(columns, notes)
        self.best_alpha = best_alpha


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(Fit):
    """What `leastwise.ridge` returns. Its coefficients are biased on purpose, so it has no p-values."""

    _parts: RidgeParts

    _EXPORTED = ("alpha", "df", "standardize", "cv", "mse", "error_method", "ols_coef", "ols_mse", "verdict", "solver")
    _HABITS: ClassVar[dict[str, str]] = Fit._HABITS | dict.fromkeys(
        ("se", "t", "p", "confint"), "lw.ols: ridge is biased on purpose, so these would mislead"
    )

    def describe(self) -> RidgeDescription:
        """What the printout, the report and the other views need to know of ridge."""
        from leastwise.present.methods.iterative import IterativeRidgeDescription
        from leastwise.present.methods.ridge import RidgeDescription

        return IterativeRidgeDescription(self) if self._parts.estimate.is_iterated else RidgeDescription(self)

    @property
    def alpha(self) -> float:
        """The penalty, in sum(w * residual**2) + alpha * sum(b**2)."""
        return self._parts.alpha

    @property
    def standardize(self) -> bool:
        """Whether the penalty applies to columns scaled to unit variance."""
        return self._parts.ridge.penalty.standardize

    @property
    def solver(self) -> str:
        """How it was fitted: "direct", or "iterative", which finds no `df`, GCV or least squares."""
        return "iterative" if self._parts.estimate.is_iterated else "direct"

    @property
    def df(self) -> float:
        """The effective degrees of freedom, not counting an unpenalised intercept. NaN for an iterative fit."""
        return self._parts.ridge.df

    @property
    def alpha_min(self) -> float | None:
        """The alpha of least error; None if alpha was given."""
        return self._parts.ridge.selection.alpha_by(AlphaRule.MIN)

    @property
    def alpha_1se(self) -> float | None:
        """The largest alpha within one standard error of the least; None if alpha was given."""
        return self._parts.ridge.selection.alpha_by(AlphaRule.ONE_SE)

    @cached_property
    def cv(self) -> Table | None:
        """A Table of `alpha`, `mse` (pooled over all held-out rows), its `se`, and `df`; None if alpha was given."""
        parts = self._parts
        curve = parts.ridge.selection.search_curve
        if curve is None:
            return None
        mse = parts.in_y_units(curve.mse)
        se = parts.in_y_units(curve.se)
        return Table({"alpha": curve.alphas, "mse": mse, "se": se, "df": parts.ridge.df_at(curve.alphas)})

    @property
    def mse(self) -> float:
        """The mean squared error at `alpha`, by the method that `error_method` names: held out, or else GCV.

        It is NaN for an iterative fit that held no rows out.
        """
        return self._parts.mse

    @property
    def ols_mse(self) -> float:
        """The same for least squares, on the same folds. NaN where that has no unique fit."""
        return self._parts.ols_mse

    @property
    def error_method(self) -> str:
        """How `mse` was found."""
        return self.describe().error_method

    @property
    def is_held_out(self) -> bool:
        """Whether `mse` was measured on rows left out of the fit. GCV is not: it is a formula on the training rows."""
        return self._parts.ridge.selection.is_held_out

    @property
    def rows_are_dependent(self) -> bool:
        """Whether the folds separate neighbouring rows whose residuals are alike, so that `mse` may be too hopeful."""
        return self._parts.ridge.selection.dependence > 0

    @property
    def ols_coef(self) -> Floats | None:
        """The least squares coefficients, or None when there are too few rows for them or the fit is iterative."""
        coef = self._parts.ridge.ols_coef
        return None if coef is None else read_only(self._parts.by_term(coef))

    @property
    def verdict(self) -> str:
        """Ridge against least squares on held-out rows, in words; or why there is no verdict, and how to get one."""
        return self.describe().verdict

    @cached_property
    def path(self) -> Table:
        """A Table of `alpha`, `df` and a column of coefficients for each term (in backticks if it is itself
        called alpha or df). An iterative fit, or one on more columns than rows, has the 1,000 strongest terms."""
        path = self._parts.path()
        columns = {"alpha": path.alphas, "df": self._parts.ridge.df_at(path.alphas)}
        for column, coef in zip(path.columns, path.coef.T, strict=True):
            name = self._parts.layout.names[column]
            columns[f"`{name}`" if name in ("alpha", "df") else name] = coef
        return Table(columns)

    def table(self) -> Table:
        """The coefficients beside those of least squares."""
        if self.ols_coef is None:
            return super().table()
        return Table({"term": self.terms, "coef": self.coef, "ols_coef": self.ols_coef})

    def bias_variance(
        self, coef: Any = None, sigma2: float | None = None, *, alphas: Any = None, data: Any = None, y: Any = None
    ) -> BiasVariance:
        """Expected squared error along the path, split into squared bias, variance and noise.

        It is for new responses at the training rows, if the linear model is true and the errors independent
        with variance sigma2 / weight. The true `coef` (in the order of `terms`) and `sigma2` are estimated
        from least squares unless given. With no more rows than columns both must be given, and from 100
        columns the training `data` (and `y`) too.
        """
        from leastwise.present.methods.ridge import bias_variance_table

        population = Population(coef=coef, sigma2=sigma2, data=data, y=y)
        grid = self._parts.ridge.alphas if alphas is None else checked_grid(alphas)
        return bias_variance_table(decomposed(self._parts, population, grid), population)

    def folds(self, data: Any, y: Any = None, *, weights: Any = None) -> Ints:
        """The default fold, from 0, that each training row was dealt to; -1 for a row that was not used."""
        if self._parts.ridge.selection.random_folds is None:
            raise LeastwiseError(
                "This fit dealt no folds. Only one with a number for cv, or tuned by default, deals any."
            )
        return self._parts.folds(self._training_rows(data, y, weights))
