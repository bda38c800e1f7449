"""Standard errors, intervals and tests. Every linear function of the coefficients is u' effects for some u,
and the effects have covariance sigma^2 I, or the sandwich's meat."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import LDL
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.estimators.estimate import Estimate
from leastwise.inference.aliasing import Relations
from leastwise.inference.restrictions import echelon, orthonormalised
from leastwise.inference.robust import LEVERAGE_POWERS, Robust
from leastwise.sources.columns import EPSILON

_NO_PART = 1e-12  # a row with less than this share of a variance takes no part in it
_SINGULAR = 1e-9  # a root of a covariance whose singular values are this far apart cannot be inverted


def two_sided(t: Any, df: float) -> Any:
    """From the tail itself, never as 1 - cdf. Infinite `df` means the normal distribution."""
    from scipy import special

    return 2 * (special.ndtr(-np.abs(t)) if np.isinf(df) else special.stdtr(df, -np.abs(t)))


def f_tail(f: Any, df: Any, df_resid: float) -> Any:
    from scipy import special

    return special.chdtrc(df, f * df) if np.isinf(df_resid) else special.fdtrc(df, df_resid, f)


def critical(level: float, df: float) -> float:
    from scipy import special

    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise LeastwiseError(f"level is {quoted(level)}. Give a fraction between 0 and 1, such as 0.95.")
    tail = (1 - level) / 2
    return -float(special.ndtri(tail) if np.isinf(df) else special.stdtrit(df, tail))


@dataclass(frozen=True)
class Test:
    """A joint test that `df` linear functions of the coefficients have given values."""

    f: float
    df: int
    df_resid: float
    p: float
    sum_sq: float
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        figures = f"F = {self.f:.4g} on {self.df} and {self.df_resid:,.0f} degrees of freedom, p = {self.p:.3g}"
        return "\n".join([figures, *map(printable, self.notes)])


@dataclass(frozen=True, eq=False)
class Inference:
    """`confounded` are the columns whose coefficients depend only on which others were dropped as aliased."""

    estimate: Estimate
    sigma2: float | None
    robust: Robust | None
    confounded: tuple[int, ...] = ()

    @property
    def ldl(self) -> LDL:
        assert self.estimate.ldl
        return self.estimate.ldl

    @property
    def df(self) -> float:
        """Of the t and F distributions."""
        if self.robust and self.robust.clusters:
            return self.robust.clusters - 1
        return self.estimate.df_resid if self.sigma2 is None else np.inf

    @property
    def noise(self) -> float:
        """The error variance, scaled."""
        scale = self.estimate.coordinates.residual_scale
        return self.estimate.variance if self.sigma2 is None else self.sigma2 * scale * scale

    @cached_property
    def relations(self) -> Relations:
        return Relations.of(self.estimate)

    @cached_property
    def _loadings(self) -> DD:
        """(m - 1, rank): the u of each coefficient."""
        return self.ldl.loadings().T.copy()

    def _along_axes(self, u: DD) -> DD:
        assert self.robust
        return u if self.robust.axes is None else (self.robust.axes @ u.T).T

    def _spread(self, u: Floats, along_axes: Floats) -> Floats:
        """A row for each u, whose products are their robust covariances. NaN where the residuals say nothing."""
        assert self.robust
        spread = along_axes @ self.robust.root.T
        is_blind = _squares(spread) < self.robust.floor**2 * _squares(along_axes)
        spread[is_blind | self._rests_on_one_row(u)] = np.nan
        return spread

    def _rests_on_one_row(self, u: Floats) -> Bools:
        """HC2 and HC3 divide by 1 - h, so they are undefined where a row of leverage 1 takes part."""
        assert self.robust
        if self.robust.kind not in LEVERAGE_POWERS:
            return np.zeros(len(u), np.bool_)
        return _squares(u @ self.robust.blind.T) > _NO_PART * _squares(u)

    @cached_property
    def _coefficient_spread(self) -> Floats:
        return self._spread(self._loadings.hi, self._along_axes(self._loadings).hi)

    def mean_variances(self, block: Block) -> Floats:
        """The variance of each row's prediction, scaled."""
        whitened = self.estimate.whitened(block)
        if not self.robust:
            return self.noise * _squares(whitened)
        if self.robust.axes is None:
            return _squares(self._spread(whitened, whitened))
        return _squares(self._spread(whitened, self.estimate.combined(block, self._rows_to_axes)))

    @cached_property
    def _rows_to_axes(self) -> DD:
        return self._along_axes(self.estimate.whitener.T).T

    def standard_errors(self) -> Floats:
        ldl = self.ldl
        variances = _squares(self._coefficient_spread) if self.robust else self.noise * ldl.variances
        errors: Floats = np.sqrt(variances) * ldl.units()
        errors[np.isnan(self.estimate.coef)] = np.nan
        errors[list(self.confounded)] = np.nan
        return errors

    def covariance(self) -> Floats:
        spread = self._coefficient_spread if self.robust else self._loadings.hi * np.sqrt(self.noise)
        spread = spread * np.where(np.isnan(self.standard_errors()), np.nan, self.ldl.units())[:, None]
        with np.errstate(over="ignore"):
            return spread @ spread.T

    def test_columns(self, columns: Ints, given: Ints) -> Test:
        """That these columns add nothing to all the others, in the model without the `given` ones."""
        functions, given_count = self.relations.estimable(columns, given)
        return self._wald(functions @ self._loadings, self._values(functions), given_count)

    def test_effects(self, columns: Ints) -> Test:
        """That these columns add nothing to the earlier ones."""
        chosen = np.isin(np.flatnonzero(self.ldl.kept), columns)
        if self.robust:
            return self._wald(DD.of(np.eye(len(chosen))[chosen]), self._exact_effects[chosen])
        effects = self.ldl.effects[self.ldl.kept][chosen]
        return self.test_from_squares(float(effects @ effects), len(effects))

    def test_from_squares(self, squares: float, count: int) -> Test:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._test(float(np.float64(squares) / self.noise), count, squares)

    def test_hypothesis(self, matrix: Floats, targets: Floats) -> Test:
        """That matrix @ coef = targets, with a column of `matrix` for each of [1 X]."""
        if matrix[:, ~self.ldl.kept].any():
            raise LeastwiseError("The hypothesis uses an aliased term, which has no estimate. Leave that term out.")
        if matrix[:, list(self.confounded)].any():
            raise LeastwiseError(
                "The hypothesis uses a term that does not vary within a factor, so its coefficient has no meaning. "
                "Leave that term out, or fit without the factor."
            )
        equations = np.column_stack([matrix * self.ldl.units(), targets])
        noise = 4 * EPSILON * np.abs(equations)
        noise[:, -1] = 0.0
        # Unlike units can hide one term of an equation beside another, until the larger is eliminated.
        reduced = echelon(DD.of(equations), noise, np.sqrt(self.ldl.variances)).rows
        if len(reduced.hi) < len(matrix):
            raise LeastwiseError(
                "The hypothesis has a restriction that is empty or follows from the others. Remove it."
            )
        functions = reduced[:, :-1]
        return self._wald(functions @ self._loadings, self._values(functions) - reduced[:, -1])

    def _values(self, functions: DD) -> DD:
        return (functions @ self._exact_slopes[:, None])[:, 0]

    @cached_property
    def _exact_slopes(self) -> DD:
        return self.ldl.exact_slopes()

    @cached_property
    def _exact_effects(self) -> DD:
        """With one step of refinement on U' effects = slopes, since a large effect can hide a well known small one."""
        from scipy.linalg import solve_triangular

        kept = self.ldl.kept
        effects = DD.of(self.ldl.effects[kept])
        if not (self.robust and self.robust.axes):
            return effects
        whitener = self.estimate.whitener[:, kept]
        missed = self.estimate.slopes[kept] - (effects[None] @ whitener)[0]
        return effects + DD.of(solve_triangular(whitener.hi, missed.hi, lower=True, trans="T"))

    def _wald(self, u: DD, gaps: DD, given: int = 0) -> Test:
        """That u @ effects, which is off by `gaps`, is on target in all but its first `given` rows."""
        count = len(u.hi) - given
        if not count:
            return self._test(np.nan, 0, 0.0)
        directions, away = orthonormalised(u, gaps)
        squares = float(away[given:] @ away[given:])
        if not self.robust:
            return self.test_from_squares(squares, count)
        if self._rests_on_one_row(directions).any():
            return self._test(np.nan, count, squares)
        if self.robust.axes:
            directions, away = orthonormalised(self._along_axes(u), gaps)
        return self._test(_robust_statistic(self.robust, directions, away, given), count, squares)

    def _test(self, statistic: float, count: int, squares: float) -> Test:
        f = statistic / count if count and not self.estimate.is_constant else np.nan
        p = float(f_tail(f, count, self.df))
        return Test(f=f, df=count, df_resid=self.df, p=p, sum_sq=float(self.estimate.unscaled(squares)))


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows)
    return squares


def _robust_statistic(robust: Robust, directions: Floats, away: Floats, given: int) -> float:
    """away' C^-1 away, less that of its first `given` entries, for orthonormal `directions` with covariance C."""
    from scipy.linalg import solve_triangular

    spread = robust.root @ directions.T
    if len(spread) < len(directions) or not np.isfinite(spread).all():
        return np.nan
    triangle = np.linalg.qr(spread, mode="r")
    sizes = np.linalg.svd(triangle, compute_uv=False)
    if sizes[-1] <= max(robust.floor, _SINGULAR * sizes[0]):  # as with fewer clusters than restrictions
        return np.nan
    return float(np.square(solve_triangular(triangle, away, trans="T")[given:]).sum())


def variance_inflation(ldl: LDL, groups: dict[str, Ints]) -> dict[str, tuple[float, int]]:
    """Each term's generalised VIF and column count: det(C_tt) det((C^-1)_tt), with C the slopes' covariance."""
    from scipy.linalg import solve_triangular

    kept = np.flatnonzero(ldl.kept[1:]) + 1
    u = ldl.basis.hi[np.ix_(kept, kept)] / np.sqrt(ldl.pivots[kept, None])
    root = solve_triangular(u, np.eye(len(kept)), lower=True).T if len(kept) else u
    found = {}
    for name, columns in groups.items():
        if (own := np.isin(kept, columns)).any():
            diagonals = (np.linalg.qr(part[:, own]).R.diagonal() for part in (u, root))
            found[name] = (float(np.prod(np.square(next(diagonals) * next(diagonals)))), int(own.sum()))
    return found
