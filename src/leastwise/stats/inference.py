"""Standard errors, intervals and tests. Every linear function of the coefficients is u' effects for some u,
and the effects have covariance sigma^2 I, or the sandwich's meat."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leastwise.core.factor import Factor
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.stats.estimate import Estimate
from leastwise.stats.robust import Robust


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

    def __str__(self) -> str:
        return f"F = {self.f:.4g} on {self.df} and {self.df_resid:,.0f} degrees of freedom, p = {self.p:.3g}"


@dataclass(frozen=True, eq=False)
class Inference:
    estimate: Estimate
    sigma2: float | None
    robust: Robust | None

    @property
    def factor(self) -> Factor:
        assert self.estimate.factor
        return self.estimate.factor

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
    def loadings(self) -> Floats:
        return self.factor.loadings()

    def variances(self, u: Floats) -> Floats:
        """Of u @ effects for each row u, scaled."""
        if not self.robust:
            return np.asarray(self.noise * np.einsum("ij,ij->i", u, u))
        return np.where(self._is_blind(u), np.nan, np.maximum(np.einsum("ij,ij->i", u @ self.robust.meat, u), 0.0))

    def _is_blind(self, u: Floats) -> Any:
        """Where the residuals say nothing of the error: rows of leverage 1, or terms that mirror the clusters."""
        assert self.robust
        sizes = np.einsum("ij,ij->i", u, u)
        if self.robust.kind in ("HC2", "HC3"):
            return np.einsum("ij,ij->i", u @ self.robust.blind, u) > 1e-12 * sizes
        floor = 1e-13 * self.noise * sizes if self.robust.clusters else -np.inf
        return np.einsum("ij,ij->i", u @ self.robust.meat, u) < floor

    def standard_errors(self) -> Floats:
        factor = self.factor
        variances = self.variances(self.loadings.T) if self.robust else self.noise * factor.variances
        errors: Floats = np.sqrt(variances) * factor.units()
        errors[np.isnan(self.estimate.coef)] = np.nan
        return errors

    def covariance(self) -> Floats:
        u = self.loadings * np.where(np.isnan(self.standard_errors()), np.nan, self.factor.units())
        with np.errstate(over="ignore"):
            return u.T @ self.robust.meat @ u if self.robust else self.noise * (u.T @ u)

    def test(self, u: Floats, gaps: Floats, given: int = 0) -> Test:
        """Wald's test that u @ effects, which is off by `gaps`, is on target in all but its first `given` rows."""
        count, sizes = len(u) - given, np.linalg.norm(u, axis=1)
        if not count:
            return Test(np.nan, 0, self.df, np.nan, 0.0)
        basis, triangle = np.linalg.qr((u / sizes[:, None]).T)
        away = np.linalg.solve(triangle.T, gaps / sizes)
        squares = float(away[given:] @ away[given:])
        with np.errstate(divide="ignore", invalid="ignore"):
            f = (self._robust_wald(basis.T, away, given) if self.robust else squares / np.float64(self.noise)) / count
        f = np.nan if self.estimate.is_constant else float(f)
        return Test(f, count, self.df, float(f_tail(f, count, self.df)), float(self.estimate.unscaled(squares)))

    def _robust_wald(self, u: Floats, away: Floats, given: int) -> float:
        assert self.robust
        covariance = u @ self.robust.meat @ u.T
        if self._is_blind(u).any() or not np.isfinite(covariance).all():
            return np.nan
        spectrum = np.linalg.eigvalsh(covariance)
        if spectrum[0] <= 1e-12 * spectrum[-1]:  # as with fewer clusters than restrictions
            return np.nan
        return float(np.square(np.linalg.solve(np.linalg.cholesky(covariance), away)[given:]).sum())

    def test_columns(self, columns: Ints, given: Ints) -> Test:
        """That these columns add nothing to all the others, in the model without the `given` ones."""
        if np.isnan(self.estimate.coef[1:]).any():
            added = self._directions_added(columns, given)
            return self.test(added, added @ self.factor.effects[self.factor.kept])
        both = np.concatenate([given, columns])
        return self.test(self.loadings.T[both], self.factor.slopes()[both], len(given))

    def _directions_added(self, columns: Ints, given: Ints) -> Floats:
        """An aliased column can stand in for a term that is taken out, so the spans themselves are compared."""
        vectors = self._column_vectors
        others = _span(np.delete(vectors, np.concatenate([columns, given]), axis=1))
        return _span(vectors[:, columns] - others @ (others.T @ vectors[:, columns])).T

    @cached_property
    def _column_vectors(self) -> Floats:
        """Each of [1 X] as a unit vector among the effects; zero if it is constant or absent."""
        from scipy.linalg import solve_triangular

        factor, kept = self.factor, self.factor.kept
        root = solve_triangular(factor.basis.hi[:-1, :-1], np.eye(len(kept)), lower=True, unit_diagonal=True).T
        vectors = root[kept] * np.sqrt(factor.pivots[:-1][kept, None])
        if kept[0]:
            vectors[0, 1:] = 0.0
            vectors[:, 1:] *= self.estimate.moments.varies(self.estimate.precision)[1:-1]
        return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=0), 1e-300))

    def test_effects(self, columns: Ints) -> Test:
        """That these columns add nothing to the earlier ones."""
        kept = self.factor.kept
        chosen = np.isin(np.flatnonzero(kept), columns)
        effects = self.factor.effects[kept][chosen]
        if self.robust:
            return self.test(np.eye(len(chosen))[chosen], effects)
        return self.test_from_squares(float(effects @ effects), len(effects))

    def test_from_squares(self, squares: float, count: int) -> Test:
        with np.errstate(divide="ignore", invalid="ignore"):
            f = np.nan if self.estimate.is_constant else float(np.float64(squares) / count / self.noise)
        return Test(f, count, self.df, float(f_tail(f, count, self.df)), float(self.estimate.unscaled(squares)))

    def test_hypothesis(self, matrix: Floats, targets: Floats) -> Test:
        """That matrix @ coef = targets, with a column of `matrix` for each of [1 X]."""
        if matrix[:, ~self.factor.kept].any():
            raise LeastwiseError("The hypothesis uses an aliased term, which has no estimate. Leave that term out.")
        scaled = matrix * self.factor.units()
        sizes = np.abs(scaled).max(axis=1, keepdims=True)
        if not sizes.all() or np.linalg.matrix_rank(matrix / np.abs(matrix).max(axis=1, keepdims=True)) < len(matrix):
            raise LeastwiseError(
                "The hypothesis has a restriction that is empty or follows from the others. Remove it."
            )
        return self.test(scaled / sizes @ self.loadings.T, (scaled @ self.factor.slopes() - targets) / sizes[:, 0])


def _span(vectors: Floats) -> Floats:
    left, sizes, _ = np.linalg.svd(vectors, full_matrices=False)
    return left[:, sizes > 1e-7]


def variance_inflation(factor: Factor, groups: dict[str, Ints]) -> dict[str, tuple[float, int]]:
    """Each term's generalised VIF and column count: det(C_tt) det((C^-1)_tt), with C the slopes' covariance."""
    from scipy.linalg import solve_triangular

    kept = np.flatnonzero(factor.kept[1:]) + 1
    u = factor.basis.hi[np.ix_(kept, kept)] / np.sqrt(factor.pivots[kept, None])
    root = solve_triangular(u, np.eye(len(kept)), lower=True).T if len(kept) else u
    found = {}
    for name, columns in groups.items():
        if (own := np.isin(kept, columns)).any():
            diagonals = (np.linalg.qr(part[:, own]).R.diagonal() for part in (u, root))
            found[name] = (float(np.prod(np.square(next(diagonals) * next(diagonals)))), int(own.sum()))
    return found
