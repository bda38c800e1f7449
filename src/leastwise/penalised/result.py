"""The result class that ridge and the lasso share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from leastwise.caching import cached_property
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError
from leastwise.estimation.bounds import terms_at_bounds
from leastwise.model.fit import Fit
from leastwise.penalised.problem import Standardize
from leastwise.penalised.solution import PenalisedParts
from leastwise.render.table import Table, read_only
from leastwise.validation.search import AlphaRule

if TYPE_CHECKING:
    from leastwise.penalised.description import PenalisedDescription, ShrinkageDescription


@dataclass(frozen=True, eq=False, repr=False)
class ShrinkageFit(Fit):
    """A fit that accepts some bias for less variance, and so is compared with least squares."""

    _parts: PenalisedParts

    @abstractmethod
    def describe(self) -> ShrinkageDescription:
        """What the printout, the report and the other views need to know of the method."""

    @property
    def mse(self) -> float:
        """The mean squared error, by the method that `error_method` names: held out, or else GCV.

        It is NaN for iterative ridge that held no rows out.
        """
        return self._parts.mse

    @property
    def ols_mse(self) -> float:
        """The `mse` of least squares, on the same folds. NaN where that has no unique fit."""
        return self._parts.ols_mse

    @property
    def error_method(self) -> str:
        """How `mse` was found."""
        return self.describe().error_method

    @property
    def ols_coef(self) -> Floats | None:
        """The least squares coefficients, or None when there are too few rows or too many columns for them."""
        coef = self._parts.solution.ols_coef
        return None if coef is None else read_only(self._parts.by_term(coef))

    @property
    def verdict(self) -> str:
        """This fit against least squares on held-out rows, in words; or why there is no verdict, and how to get one."""
        return self.describe().verdict


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(ShrinkageFit):
    """A fit whose coefficients are shrunk by a penalty of strength `alpha`."""

    _EXPORTED: ClassVar[tuple[str, ...]] = (
        "alpha", "df", "standardize", "cv", "mse", "error_method", "ols_coef", "ols_mse", "verdict",
    )  # fmt: skip

    @abstractmethod
    def describe(self) -> PenalisedDescription:
        """What the printout, the report and the other views need to know of the method."""

    @property
    def alpha(self) -> float:
        """The penalty's strength, as the call that made the fit defines it."""
        return self._parts.alpha

    @property
    def standardize(self) -> Standardize:
        """Whether the penalty applies to columns scaled to unit variance; "numbers" if dummies are not scaled."""
        return self._parts.solution.penalty.standardize

    @property
    def at_bounds(self) -> list[str]:
        """The terms whose coefficient is at one of its `bounds`."""
        parts = self._parts
        return terms_at_bounds(parts.solution.penalty.bounds, parts.estimate.coef, parts.layout.names)

    def to_dict(self) -> dict[str, Any]:
        """The main attributes as plain values, ready for strict JSON: NaN and infinity are None."""
        return super().to_dict() | ({"at_bounds": self.at_bounds} if self._parts.solution.penalty.bounds else {})

    @property
    def df(self) -> float:
        """The effective degrees of freedom, not counting an unpenalised intercept. NaN for iterative ridge."""
        return self._parts.solution.df

    @property
    def alpha_min(self) -> float | None:
        """The alpha of least error; None if alpha was given."""
        return self._parts.solution.selection.alpha_by(AlphaRule.MIN)

    @property
    def alpha_1se(self) -> float | None:
        """The largest alpha within one standard error of the least; None if alpha was given."""
        return self._parts.solution.selection.alpha_by(AlphaRule.ONE_SE)

    @cached_property
    def cv(self) -> Table | None:
        """A Table of `alpha`, `mse` (pooled over all held-out rows), its `se`, and the size as in `path`.

        None if alpha was given.
        """
        parts = self._parts
        curve = parts.solution.selection.search_curve
        if curve is None:
            return None
        mse = parts.in_y_units(curve.mse)
        se = parts.in_y_units(curve.se)
        return Table({"alpha": curve.alphas, "mse": mse, "se": se} | parts.sizes())

    @property
    def is_held_out(self) -> bool:
        """Whether `mse` was measured on rows left out of the fit. GCV is not: it is a formula on the training rows."""
        return self._parts.solution.selection.is_held_out

    @property
    def rows_are_dependent(self) -> bool:
        """Whether the folds separate neighbouring rows whose residuals are alike, so that `mse` may be too hopeful."""
        return self._parts.solution.selection.dependence > 0

    @cached_property
    def path(self) -> Table:
        """A Table of `alpha`, the model's size (`df` for ridge, `kept` for the lasso), and each term's coefficients.

        A term is in backticks if it has one of those names itself. Where the columns are too many for least
        squares, it has at most the 1,000 strongest terms.
        """
        path = self._parts.path()
        figures = {"alpha": path.alphas, **self._parts.sizes()}
        columns = dict(figures)
        for column, coef in zip(path.columns, path.coef.T, strict=True):
            name = self._parts.layout.names[column]
            columns[f"`{name}`" if name in figures else name] = coef
        return Table(columns)

    def table(self) -> Table:
        """The coefficients beside those of least squares."""
        if self.ols_coef is None:
            return super().table()
        return Table({"term": self.terms, "coef": self.coef, "ols_coef": self.ols_coef})

    def folds(self, data: Any, y: Any = None, *, weights: Any = None) -> Ints:
        """The default fold, from 0, that each training row was assigned to; -1 for a row that was not used.

        The folds are fitted again, to make sure that the rows are in the order that they were fitted in.
        """
        from leastwise.cv_predictions import verified_folds

        if self._parts.solution.selection.random_folds is None:
            raise LeastwiseError(
                "This fit has no random folds. Only one with a number for cv, or tuned by default, has any."
            )
        return verified_folds(self._parts, self._training_rows(data, y, weights))
