"""The result of `ridge`, and its bias-variance decomposition, in closed form for a fixed design.

If the true mean has the component t_i along u_i, whose filter factor is k_i, then over the design's rows the squared
bias is sum((1 - k_i)^2 t_i^2) / n and the variance sigma^2 (q + sum(k_i^2)) / n, for q unpenalised columns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, listing, option, quoted
from leastwise.passes.new_rows import training_rows
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.render.table import Table
from leastwise.validation.search import checked_grid

if TYPE_CHECKING:
    from leastwise.penalised.ridge.description import RidgeDescription

_NARROWINGS = 5  # of the grid about the best alpha
_FINER_GRID = 33  # alphas in each


def decompose(spectrum: Spectrum, alphas: Floats, n: int, noise: float, truth: Floats | None) -> Floats:
    """The squared bias, the variance and the noise at each alpha, summed over the rows, (3, alphas).

    An observed component's square exceeds the true one by sigma^2 on average, so that is taken off.
    """
    squares = spectrum.signal**2 - noise if truth is None else truth**2
    bias = np.maximum(squares @ np.square(spectrum.residual_factors(alphas)), 0.0)
    variance = noise * (spectrum.free_count + np.square(spectrum.filter_factors(alphas)).sum(axis=0))
    return np.array([bias, variance, np.full(len(alphas), noise * n)])


def best_alpha(spectrum: Spectrum, alphas: Floats, n: int, noise: float, truth: Floats | None) -> float:
    """The alpha of least expected error: the best on the grid, refined by finer grids between its neighbours."""
    grid = np.unique(spectrum.floored(alphas))
    for _narrowing in range(_NARROWINGS):
        bias, variance, _ = decompose(spectrum, grid, n, noise, truth)
        best = int((bias + variance).argmin())
        alpha = grid[best]
        grid = np.geomspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], _FINER_GRID)
    return float(alpha)


@dataclass(frozen=True, kw_only=True)
class Population:
    """The true `coef` and `sigma2` as the user gave them, each None if it is to be estimated by least squares.

    `data` and `y` are the training rows, for a fit that keeps no design.
    """

    coef: Any
    sigma2: float | None
    data: Any
    y: Any


@dataclass(frozen=True)
class Decomposition:
    """The expected error along the path, and the alpha at which it is least.

    `columns` are alpha, df, and bias2 + variance + noise = total, each a mean over the rows in the user's units.
    """

    columns: dict[str, Floats]
    best_alpha: float


def decomposition_of(parts: RidgeParts, population: Population, alphas: Floats) -> Decomposition:
    """The bias-variance decomposition of a fit at these alphas."""
    if parts.solution.penalty.bounds:
        raise LeastwiseError(
            f"Bias and variance have no formula under {option('bounds')}. Use fit.cv for the total error."
        )
    estimate = parts.estimate
    noise = _noise(parts, population)
    spectrum, truth = _signal(parts, population)
    errors = estimate.unscaled(decompose(spectrum, alphas, estimate.n, noise, truth)) / estimate.moments.weight
    columns = {"alpha": alphas, "df": parts.solution.df_at(alphas)}
    columns |= dict(zip(("bias2", "variance", "noise"), errors, strict=True))
    columns["total"] = errors.sum(axis=0)
    return Decomposition(columns, best_alpha(spectrum, alphas, estimate.n, noise, truth))


def _noise(parts: RidgeParts, population: Population) -> float:
    """The error variance sigma^2, scaled: as given, or else estimated by least squares."""
    spectrum = parts.solution.spectrum
    sigma2 = population.sigma2
    spare = parts.estimate.n - spectrum.free_count - len(spectrum.values)
    can_estimate = spare > 0 and parts.solution.keeps_design
    if not can_estimate and (population.coef is None or sigma2 is None):
        raise LeastwiseError(
            "Bias and variance cannot be estimated with as many columns as rows (p >= n): the data cannot tell "
            "signal from noise. Use fit.cv for the total error, or give the true coef and sigma2."
        )
    if sigma2 is None:
        return spectrum.rss / spare
    if not (isinstance(sigma2, int | float | np.number) and 0 <= sigma2 < math.inf):
        raise LeastwiseError(f"sigma2 is {quoted(sigma2)}. Give a variance of zero or more.")
    scale = parts.estimate.coordinates.residual_scale
    return sigma2 * scale * scale


def _signal(parts: RidgeParts, population: Population) -> tuple[Spectrum, Floats | None]:
    """A spectrum, and the true mean's components along it if they are known."""
    ridge = parts.solution
    if population.coef is None:
        return ridge.spectrum, None
    true = np.asarray(population.coef)
    terms = parts.terms
    if true.shape != (len(terms),) or true.dtype.kind not in "fiu" or not np.isfinite(true).all():
        raise LeastwiseError(f"coef needs {len(terms)} finite numbers, one for each of: {listing(terms)}.")
    true = true.astype(np.float64) if parts.has_intercept else np.append(0.0, true)
    if ridge.keeps_design:
        return ridge.true_signal(true, None)
    if population.data is None:
        raise LeastwiseError(
            "A fit on more columns than rows keeps no design. Pass the training rows as data= (and y=)."
        )
    return ridge.true_signal(true, training_rows(parts.layout, population.data, population.y))


class BiasVariance(Table):
    """A Table of `alpha`, `df`, `bias2`, `variance`, `noise` and `total`, with the `best_alpha` for the total."""

    def __init__(self, columns: dict[str, Floats], notes: list[str], best_alpha: float) -> None:
        super().__init__(columns, notes)
        self.best_alpha = best_alpha


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(PenalisedFit):
    """What `leastwise.ridge` returns. Its coefficients are biased on purpose, so it has no p-values."""

    _parts: RidgeParts

    _EXPORTED = (*PenalisedFit._EXPORTED, "solver")
    _HINTS: ClassVar[dict[str, str]] = PenalisedFit._HINTS | dict.fromkeys(
        ("se", "t", "p", "confint"), "lw.ols: ridge is biased on purpose, so these would mislead"
    )

    def describe(self) -> RidgeDescription:
        """What the printout, the report and the other views need to know of ridge."""
        from leastwise.penalised.ridge.description import IterativeRidgeDescription, RidgeDescription

        return IterativeRidgeDescription(self) if self._parts.estimate.is_iterated else RidgeDescription(self)

    @property
    def solver(self) -> str:
        """How it was fitted: "direct", or "iterative", which finds no `df`, GCV or least squares."""
        return "iterative" if self._parts.estimate.is_iterated else "direct"

    def bias_variance(
        self, coef: Any = None, sigma2: float | None = None, *, alphas: Any = None, data: Any = None, y: Any = None
    ) -> BiasVariance:
        """Expected squared error along the path, split into squared bias, variance and noise.

        It is for new responses at the training rows, if the linear model is true and the errors independent
        with variance sigma2 / weight. The true `coef` (in the order of `terms`) and `sigma2` are estimated
        from least squares unless given. With no more rows than columns both must be given, and from 100
        columns the training `data` (and `y`) too.
        """
        from leastwise.penalised.ridge.description import bias_variance_table

        population = Population(coef=coef, sigma2=sigma2, data=data, y=y)
        grid = self._parts.solution.alphas if alphas is None else checked_grid(alphas)
        return bias_variance_table(decomposition_of(self._parts, population, grid), population)
