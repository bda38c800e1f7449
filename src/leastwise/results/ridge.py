"""A ridge fit."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, listing, quoted
from leastwise.estimators.ridge import tradeoff
from leastwise.estimators.ridge.spectrum import Spectrum
from leastwise.estimators.validation.curve import Rule
from leastwise.estimators.validation.schemes import GCV, LeaveOneOut
from leastwise.inference.ridge import RidgeParts
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.results.fit import Fit
from leastwise.results.markup import number
from leastwise.results.table import Table
from leastwise.results.verdict import Contest, verdict, without_held_out_error


class BiasVariance(Table):
    """A Table of `alpha`, `df`, `bias2`, `variance`, `noise` and `total`, with the `best_alpha` for the total."""

    def __init__(self, columns: dict[str, Floats], best_alpha: float, assumptions: str) -> None:
        super().__init__(columns, [f"Expected error is least at alpha = {number(best_alpha)}.", assumptions])
        self.best_alpha = best_alpha


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(Fit):
    """What `leastwise.ridge` returns. Its coefficients are biased on purpose, so it has no p-values."""

    _parts: RidgeParts

    _PUBLIC = ("alpha", "df", "standardize", "cv", "mse", "error_method", "ols_coef", "ols_mse", "verdict")
    _OLS_ONLY = ("standardized", "studentized", "cooks_distance")

    @property
    def alpha(self) -> float:
        """The penalty, in sum(w * residual**2) + alpha * sum(b**2)."""
        return self._parts.ridge.selection.alpha

    @property
    def standardize(self) -> bool:
        """Whether the penalty applies to columns scaled to unit variance."""
        return self._parts.ridge.penalty.standardize

    @property
    def df(self) -> float:
        """The effective degrees of freedom, not counting an unpenalised intercept."""
        return self._parts.ridge.df

    @property
    def alpha_min(self) -> float | None:
        """The alpha of least error; None if alpha was given."""
        return self._parts.ridge.selection.alpha_by(Rule.MIN)

    @property
    def alpha_1se(self) -> float | None:
        """The largest alpha within one standard error of the least; None if alpha was given."""
        return self._parts.ridge.selection.alpha_by(Rule.ONE_SE)

    def _in_y_units(self, mse: Any) -> Any:
        scale = self._parts.estimate.coordinates.scale[-1]
        with np.errstate(over="ignore"):
            return mse / scale / scale

    @cached_property
    def cv(self) -> Table | None:
        """A Table of `alpha`, `mse` (pooled over all held-out rows), its `se`, and `df`; None if alpha was given."""
        curve = self._parts.ridge.selection.search_curve
        if curve is None:
            return None
        mse, se = self._in_y_units(curve.mse), self._in_y_units(curve.se)
        return Table({"alpha": curve.alphas, "mse": mse, "se": se, "df": self._parts.ridge.df_at(curve.alphas)})

    @property
    def mse(self) -> float:
        """The mean squared error at `alpha`, by the method that `error_method` names: held out, or else GCV."""
        curve = self._parts.ridge.selection.curve
        return float(
            self._in_y_units(
                curve.mse[curve.chosen(self._parts.ridge.selection.rule)] if curve else self._parts.ridge.gcv
            )
        )

    @property
    def ols_mse(self) -> float:
        """The same for least squares, on the same folds. NaN where that has no unique fit."""
        curve = self._parts.ridge.selection.curve
        return float(self._in_y_units(curve.ols_mse if curve else self._parts.ridge.ols_gcv))

    @property
    def error_method(self) -> str:
        """How `mse` was found."""
        curve = self._parts.ridge.selection.curve
        if curve is None or isinstance(curve.scheme, GCV):
            return "generalised cross-validation (GCV)"
        if isinstance(curve.scheme, LeaveOneOut):
            return "leave-one-out cross-validation"
        return f"{curve.folds}-fold cross-validation"

    @property
    def is_held_out(self) -> bool:
        """Whether `mse` was measured on rows left out of the fit. GCV is not: it is a formula on the training rows."""
        return self._parts.ridge.selection.is_held_out

    @property
    def rows_are_dependent(self) -> bool:
        """Whether the folds separate neighbouring rows whose residuals are alike, so that `mse` may be too hopeful."""
        return self._parts.ridge.selection.dependence > 0

    @property
    def error_label(self) -> str:
        """A short heading for `mse`."""
        return "held-out MSE" if self.is_held_out else "GCV"

    @property
    def ols_coef(self) -> Floats | None:
        """The least squares coefficients, or None when there are too few rows for them."""
        return None if self._parts.ridge.ols_coef is None else self._by_term(self._parts.ridge.ols_coef)

    @property
    def verdict(self) -> str:
        """Ridge against least squares on held-out rows, in words; or why there is no verdict, and how to get one."""
        curve = self._parts.ridge.selection.curve
        if curve is None or not self.is_held_out:
            return without_held_out_error(has_ols=self._parts.ridge.ols_coef is not None)
        chosen = curve.chosen(self._parts.ridge.selection.rule)
        contest = Contest(
            alpha=self.alpha,
            ridge=float(curve.mse[chosen]),
            ols=curve.ols_mse,
            gap_se=float(curve.gap_se[chosen]),
            errors=(self.mse, self.ols_mse),
            folds=curve.folds,
            wins=None if curve.wins is None else int(curve.wins[chosen]),
            dependence=self._parts.ridge.selection.dependence,
            rows=self._parts.counts.read,
        )
        return verdict(contest)

    def path_columns(self) -> tuple[Ints, Floats]:
        """The path's column numbers, the intercept being 0, and its (alphas, columns) coefficients."""
        path = self._parts.ridge.coefficient_path()
        columns = path.columns
        coef = path.coef
        return (columns, coef) if self.has_intercept else (columns[1:], coef[:, 1:])

    @cached_property
    def path(self) -> Table:
        """A Table of `alpha`, `df` and a column of coefficients for each term (in backticks if it is itself
        called alpha or df). With more columns than rows, it has the 1,000 strongest terms."""
        columns, coef = self.path_columns()
        names = (f"`{name}`" if (name := self._names[k]) in ("alpha", "df") else name for k in columns)
        return Table(
            {"alpha": self._parts.ridge.alphas, "df": self._parts.ridge.df_at(self._parts.ridge.alphas)}
            | dict(zip(names, coef.T, strict=True))
        )

    def table(self) -> Table:
        """The coefficients beside those of least squares."""
        return Table(
            {"term": self.terms, "coef": self.coef} | ({} if self.ols_coef is None else {"ols_coef": self.ols_coef})
        )

    def bias_variance(
        self, coef: Any = None, sigma2: float | None = None, *, alphas: Any = None, data: Any = None, y: Any = None
    ) -> BiasVariance:
        """Expected squared error along the path, split into squared bias, variance and noise.

        It is for new responses at the training rows, if the linear model is true and the errors independent
        with variance sigma2 / weight. The true `coef` (in the order of `terms`) and `sigma2` are estimated
        from least squares unless given. With no more rows than columns both must be given, and from 100
        columns the training `data` (and `y`) too.
        """
        spectrum = self._parts.ridge.spectrum
        estimate = self._parts.estimate
        spare = self.n - spectrum.free - len(spectrum.values)
        if (spare <= 0 or not self._parts.ridge.keeps_design) and (coef is None or sigma2 is None):
            raise LeastwiseError(
                "Bias and variance cannot be estimated with as many columns as rows (p >= n): the data cannot tell "
                "signal from noise. Use fit.cv for the total error, or give the true coef and sigma2."
            )
        if sigma2 is not None and not (isinstance(sigma2, int | float | np.number) and 0 <= sigma2 < math.inf):
            raise LeastwiseError(f"sigma2 is {quoted(sigma2)}. Give a variance of zero or more.")
        scale = estimate.coordinates.residual_scale
        noise = spectrum.rss / spare if sigma2 is None else sigma2 * scale * scale
        truth = None
        if coef is not None:
            spectrum, truth = self._true_signal(coef, data, y)
        grid = self._parts.ridge.alphas if alphas is None else checked_grid(alphas)
        parts = estimate.unscaled(tradeoff.decompose(spectrum, grid, self.n, noise, truth)) / estimate.moments.weight
        columns = {
            "alpha": grid,
            "df": self._parts.ridge.df_at(grid),
            "bias2": parts[0],
            "variance": parts[1],
            "noise": parts[2],
        }
        assumptions = (
            "This assumes that the linear model is true, with independent errors of equal variance, "
            "and predicts at the training rows."
        )
        if estimated := [name for name, value in (("true coefficients", coef), ("noise", sigma2)) if value is None]:
            assumptions += f" Estimated from least squares: the {' and the '.join(estimated)}."
        return BiasVariance(
            columns | {"total": parts.sum(axis=0)},
            tradeoff.best_alpha(spectrum, grid, self.n, noise, truth),
            assumptions,
        )

    def _true_signal(self, coef: Any, data: Any, y: Any) -> tuple[Spectrum, Floats]:
        """The true mean's components, and the spectrum that they go with. A wide fit finds both from the rows."""
        true = np.asarray(coef)
        if true.shape != (len(self.terms),) or true.dtype.kind not in "fiu" or not np.isfinite(true).all():
            raise LeastwiseError(
                f"coef needs {len(self.terms)} finite numbers, one for each of: {listing(self.terms)}."
            )
        true = true.astype(np.float64) if self.has_intercept else np.append(0.0, true)
        if self._parts.ridge.keeps_design:
            return self._parts.ridge.true_signal(true, None)
        if data is None:
            raise LeastwiseError(
                "A fit on more columns than rows keeps no design. Pass the training rows as data= (and y=)."
            )
        return self._parts.ridge.true_signal(true, self.training_rows(data, y))

    def folds(self, data: Any, y: Any = None, *, weights: Any = None) -> Ints:
        """The default fold, from 0, that each training row was dealt to; -1 for a row that was not used."""
        if self._parts.ridge.selection.random_folds is None:
            raise LeastwiseError(
                "This fit dealt no folds. Only one with a number for cv, or tuned by default, deals any."
            )
        rows = self.training_rows(data, y, weights)
        used = np.concatenate([np.zeros(0, np.int64), *rows.map(lambda piece: piece.batch.start + piece.positions())])
        if len(used) != self._parts.counts.used or used[-1] >= self._parts.counts.read:
            raise LeastwiseError("This is not the data that the model was fitted on. Give the training rows.")
        labels = np.full(self._parts.counts.read, -1)
        labels[used] = self._parts.ridge.selection.random_folds.deal(0, len(used))
        return labels

    def _with_leverage(self, rows: CodedDataset) -> Iterator[tuple[Piece, Floats]]:
        return self._parts.ridge.whitened_squares(rows)

    def _own_notes(self) -> Iterator[str]:
        curve = self._parts.ridge.selection.search_curve
        moments = self._parts.estimate.moments
        if curve and not self._parts.ridge.selection.own_grid and len(set(curve.alphas.tolist())) > 1:
            if self.alpha_min and self.alpha_min in (curve.alphas.min(), curve.alphas.max()):
                side = "lower" if self.alpha_min == curve.alphas.min() else "upper"
                yield f"The best alpha is at the {side} edge of the grid given. Extend the grid, or leave alpha out."
        elif (
            curve
            and self._parts.ridge.selection.own_grid
            and self.alpha_min == curve.alphas[-1]
            and len(self._parts.ridge.spectrum.values)
        ):
            measure = "Held-out error" if self.is_held_out else "GCV"
            yield f"{measure} is least with the penalised slopes shrunk to nothing: they do not help to predict."
        if self.alpha and self._parts.ridge.penalty.centred:
            constant = np.flatnonzero(moments.sd[1:-1] == 0) + 1
            if len(constant):
                yield f"Constant, so given a coefficient of zero: {listing(self._names[k] for k in constant)}."

    def _interval_df(self, kind: str) -> float:
        if kind == "confidence" and self.alpha:
            raise LeastwiseError(
                "Ridge is biased, so a confidence interval around it would not cover the truth. "
                'Use kind="prediction", or lw.ols.'
            )
        return self._parts.ridge.interval_df

    def _noise(self) -> float:
        return self._parts.ridge.noise

    def _mean_variance(self, block: Block) -> Floats:
        return self._parts.ridge.mean_variance(block)


def checked_grid(alphas: Any) -> Floats:
    try:
        grid = np.array(alphas, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        raise LeastwiseError(f"alpha is {quoted(alphas)}. Give a number, a list of numbers, or None.") from None
    if grid.ndim != 1 or not 0 < len(grid) <= 10_000:
        raise LeastwiseError(f"The grid of alphas has shape {grid.shape}. Give a flat list of 1 to 10,000 numbers.")
    if len(wrong := grid[~(np.isfinite(grid) & (grid >= 0))]):
        raise LeastwiseError(f"alpha is {wrong[0]:g}. It must be finite and not negative; 0 gives least squares.")
    return grid
