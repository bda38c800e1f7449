"""The sandwich covariance, bread x meat x bread, kept as a square root.

In whitened columns the bread is the identity, so the covariance of the whitened coefficients is the meat itself.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import Roles
from leastwise.least_squares.covariances.meats import Meat
from leastwise.model.collinearity import orthonormalised
from leastwise.model.covariance import Covariance, FStatistic, Hypothesis, Reason, StdErrors
from leastwise.model.influence import squared_lengths
from leastwise.threads import one_blas_thread

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap
    from leastwise.least_squares.covariances.satterthwaite import DegreesOfFreedom

MOST_UNOBSERVED = 0.1  # of a contrast's variance. Missing that much takes a 5% test to 6.3%
_SINGULAR = 1e-9  # a root of a covariance whose singular values are this far apart cannot be inverted
_CELLS_AT_A_TIME = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class Sandwich(Covariance):
    """A robust covariance, under which a contrast u of the whitened coefficients has the variance |root @ x|^2.

    x is `axes` @ u, or just u if there are none. A root keeps the small variances that the meat itself would lose to
    cancellation. A contrast has no standard error in two cases:

    - Under independent errors of one variance, |unobserved @ u|^2 of its variance |u|^2 comes from errors that the fit
      passes through: those of a row of leverage 1, or of a cluster or period that alone sets a coefficient. The
      residuals say nothing of that part, and it is over `most_unobserved` of the whole. A heavy group counts for more:
      see `inflated_by_weight`.
    - |root @ x| is under `floor` * |x|, so that its scores cancel to rounding within each group.
    """

    meat: Meat
    roles: Roles
    groups: int
    root: Floats  # (any, rank)
    axes: DD | None  # (rank, rank)
    floor: float
    unobserved: Floats  # (any, rank)
    most_unobserved: float = MOST_UNOBSERVED
    degrees: DegreesOfFreedom | None = None
    correction: float = np.nan  # the small-sample factor that is in the root. It is not saved

    IS_ROBUST = True

    @property
    def name(self) -> str:
        return self.meat.name

    @property
    def label(self) -> str:
        return self.meat.label(self.roles, self.groups)

    @property
    def df(self) -> float:
        return self.meat.df(self.estimate, self.groups)

    @property
    def has_df_by_contrast(self) -> bool:
        return self.degrees is not None

    @property
    def is_screened(self) -> bool:
        """Whether groups were searched for unobserved directions, as fits from format version 1 or 2 were not."""
        return self.most_unobserved == MOST_UNOBSERVED

    def covariance_root(self, u: DD) -> Floats:
        return self._along_axes(u).hi @ self.root.T

    def std_errors(self, u: DD) -> StdErrors:
        sizes = np.ldexp(1.0, np.frexp(np.abs(u.hi).max(axis=1, initial=0.0))[1])  # so that no square overflows
        u = DD(u.hi / sizes[:, None], u.lo / sizes[:, None])
        along_axes = self._along_axes(u).hi
        lengths = (u.hi, along_axes, along_axes @ self.root.T, u.hi @ self.unobserved.T)
        errors = self._screened_errors(*map(squared_lengths, lengths))
        return self._with_contrast_df(errors * sizes, lambda chosen: u.hi[chosen])

    def mean_std_errors(self, block: Block) -> StdErrors:
        return self._with_contrast_df(
            self._prediction_errors(block), lambda chosen: self.estimate.whitened(block.only(chosen))
        )

    def mean_variances(self, block: Block) -> Floats:
        """The variance of each row's prediction, with the classical one in place of any that is missing.

        That may stand in because a new row's error variance is mostly the larger part.
        """
        if self.estimate.absorbed_rank:
            return super().mean_variances(block)
        variances = np.square(self._prediction_errors(block).se)
        is_lacking = np.isnan(variances)
        if self.is_screened and is_lacking.any():
            variances[is_lacking] = super().mean_variances(block.only(is_lacking))
        return variances

    def _prediction_errors(self, block: Block) -> StdErrors:
        """`mean_std_errors`, all with the same `df`. Each norm that it needs is that of one matrix times the row."""

        def lengths(linear_map: LinearMap) -> Floats:
            return self.estimate.row_statistics(block, whitener=linear_map).squared_norms

        nothing = np.zeros(block.n)
        classical = lengths(self.estimate.whitening) if len(self.unobserved) else nothing
        return self._screened_errors(
            classical,
            lengths(self._columns_to_axes) if self.floor else nothing,
            lengths(self._columns_to_root),
            lengths(self._columns_to_unobserved) if len(self.unobserved) else nothing,
        )

    def _screened_errors(
        self, classical: Floats, along_axes: Floats, variances: Floats, unobserved: Floats
    ) -> StdErrors:
        """The standard errors that can be given, from the squared norms of u, x, root @ x and unobserved @ u."""
        errors = StdErrors.of(np.sqrt(variances), self.df)
        errors = errors.without(variances < self.floor**2 * along_axes, Reason.CANCELLED)
        return self._checked(errors.without(unobserved > self.most_unobserved * classical, Reason.UNOBSERVED))

    def _with_contrast_df(self, errors: StdErrors, contrasts: Callable[[Ints], Floats]) -> StdErrors:
        """Set each contrast's degrees of freedom in place, if they differ. `contrasts` gives the chosen rows of u."""
        if self.degrees is None:
            return errors
        wanted = np.flatnonzero(errors.se > 0)
        step = max(_CELLS_AT_A_TIME // self.root.shape[1], 1)
        with one_blas_thread():
            for chosen in (wanted[start : start + step] for start in range(0, len(wanted), step)):
                errors.df[chosen] = np.minimum(self.degrees.of_contrasts(contrasts(chosen)), self.df)
        return errors

    def statistic(self, hypothesis: Hypothesis) -> FStatistic:
        """Wald's F statistic under this covariance, with the small-sample multiple and df of `degrees`, if any.

        It is d' C^-1 d, less that of the first `given` entries, over the number of restrictions. C is the covariance of
        the hypothesis's directions, and d their distances from their targets.
        """
        from scipy.linalg import solve_triangular

        def lacking(reason: Reason) -> FStatistic:
            return FStatistic(np.nan, np.nan if self.degrees else self.df, reason)

        directions = hypothesis.orthonormal_u
        distances = hypothesis.orthonormal_gaps
        if np.isnan(self.noise):
            return lacking(Reason.NO_RESIDUALS)
        if len(self.unobserved) and np.linalg.norm(directions @ self.unobserved.T, 2) ** 2 > self.most_unobserved:
            return lacking(Reason.UNOBSERVED)
        singular = Reason.TOO_FEW_GROUPS if 0 < self.groups <= len(directions) else Reason.CANCELLED
        if self.axes:
            directions, distances = orthonormalised(self._along_axes(hypothesis.u), hypothesis.gaps)
        factor = self.root @ directions.T
        if len(factor) < len(directions) or not np.isfinite(factor).all():
            return lacking(singular)
        triangle = np.linalg.qr(factor, mode="r")
        singular_values = np.linalg.svd(triangle, compute_uv=False)
        if singular_values.min() <= max(self.floor, _SINGULAR * singular_values.max()):
            return lacking(singular)
        wald = float(np.square(solve_triangular(triangle, distances, trans="T")[hypothesis.given :]).sum())
        multiple, df = 1.0, self.df
        if self.degrees:
            with one_blas_thread():
                multiple, df = self.degrees.of_hypothesis(hypothesis.orthonormal_u[hypothesis.given :])
        if not df > 0:
            return lacking(Reason.TOO_FEW_GROUPS)
        return FStatistic(multiple * wald / hypothesis.count, min(df, self.df))

    @cached_property
    def whitened_coef(self) -> DD:
        """The whitened coefficients b, refined once on U'b = slopes where a noisy one could hide a precise one."""
        from scipy.linalg import solve_triangular

        kept = self.ldl.kept
        effects = DD.of(self.ldl.whitened_coef[kept])
        if not self.axes:
            return effects
        whitener = self.estimate.whitener[:, kept]
        residual = self.estimate.slopes[kept] - (effects[None] @ whitener)[0]
        return effects + DD.of(solve_triangular(whitener.hi, residual.hi, lower=True, trans="T"))

    def _along_axes(self, u: DD) -> DD:
        return (self.axes @ u.T).T if self.axes else u

    @cached_property
    def _columns_to_axes(self) -> LinearMap:
        whitening = self.estimate.whitening
        return whitening.of(self.axes @ whitening.matrix) if self.axes else whitening

    @cached_property
    def _columns_to_root(self) -> LinearMap:
        return _composed(self.root, self._columns_to_axes)

    @cached_property
    def _columns_to_unobserved(self) -> LinearMap:
        return _composed(self.unobserved, self.estimate.whitening)


def _composed(rows: Floats, linear_map: LinearMap) -> LinearMap:
    """The map rows @ linear_map, in double-double if `linear_map` needs it."""
    if linear_map.is_exact.any():
        return linear_map.of(DD.of(rows) @ linear_map.matrix)
    with one_blas_thread():
        return linear_map.of(DD.of(rows @ linear_map.matrix.hi), exact=False)
