"""A fitted linear model, least squares or penalised: its coefficients in any units, and its statistics for each row.

The slopes are those of z = [1, (x - origin) * scale]. In the user's units, coef[j] = slopes[j] * scale[j] / scale[y],
and the intercept also takes origin[y] - coef @ origin.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns, SparseColumns
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS, Coordinates
from leastwise.core.dd import DD
from leastwise.core.exact_kernel import HIGH, LOW
from leastwise.core.gram import FLOAT64_CANCELLATION, Moments
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.ldl import LDL
from leastwise.estimation import fit_statistics
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.sources.columns import EPSILON

if TYPE_CHECKING:
    from leastwise.core.row_statistics import LinearMap, RowStatistics

OverBlocks = Callable[[Callable[[Block], Any]], Any]

_CELLS_AT_A_TIME = 2**19  # rows x columns, of arrays that check the relations among the columns
_RELATION_TOLERANCE = 1e-9  # of a column's size, by which a row may always miss a relation among the columns
_RELATION_ROUNDINGS = 16  # and this many times the rounding of its values besides


def user_units(slopes: Floats, coordinates: Coordinates) -> Floats:
    """The coefficients in the user's units, from scaled `slopes`, (..., m - 1)."""
    coef: Floats = slopes * (coordinates.scale[PREDICTORS] / coordinates.scale[RESPONSE])
    coef[..., ONES] += coordinates.origin[RESPONSE] - coef @ coordinates.origin[PREDICTORS]
    return coef


def exact_user_units(slopes: DD, coordinates: Coordinates) -> DD:
    """One set of coefficients in the user's units, in double-double: far from the origin, the intercept cancels."""
    coef: DD = slopes * (coordinates.scale[PREDICTORS] / coordinates.scale[RESPONSE])
    at_origin = coef[None] @ DD.of(coordinates.origin[PREDICTORS, None])
    coef[ONES] = coef[ONES] + coordinates.origin[RESPONSE] - at_origin[0, 0]
    return coef


def scaled_slopes(coef: Floats, coordinates: Coordinates) -> Floats:
    """The inverse of `user_units`, for one set of coefficients."""
    y_scale = coordinates.scale[RESPONSE]
    slopes: Floats = coef * y_scale / coordinates.scale[PREDICTORS]
    slopes[ONES] += (coef @ coordinates.origin[PREDICTORS] - coordinates.origin[RESPONSE]) * y_scale
    return slopes


def residual_combinations(slopes: DD) -> DD:
    """The combinations of [1 X y], (k, m), that give the residuals of the (k, m - 1) `slopes`."""
    count = len(slopes.hi)
    return DD(np.column_stack([-slopes.hi, np.ones(count)]), np.column_stack([-slopes.lo, np.zeros(count)]))


def over_blocks(rows: CodedDataset) -> OverBlocks:
    """A function that makes one pass, and adds up what its argument computes from each non-empty block."""
    return lambda compute: rows.reduce(partial(_of_block, compute))


def _of_block(compute: Callable[[Block], Any], piece: Piece) -> Any:
    return compute(piece.block) if piece.block.n else None


@dataclass(frozen=True, slots=True)
class Outside:
    """The `rows` and the `columns`, after the ones, that have a cell outside the limits."""

    rows: Bools
    columns: Bools


def outside(block: Block, limits: Floats) -> Outside:
    """The rows and columns of a block with a cell outside the `limits`, (2, m): each column's lowest and highest."""
    rows = np.zeros(block.n, dtype=np.bool_)
    columns = [np.zeros(0, dtype=np.bool_)]
    for span, part in zip(block.spans(), block.picked_parts(), strict=True):
        low = limits[LOW, span]
        high = limits[HIGH, span]
        if isinstance(part, DenseColumns):
            is_outside = (part.hi < low) | (part.hi > high)
            found = Outside(np.asarray(is_outside.any(axis=1)), np.asarray(is_outside.any(axis=0)))
        else:
            found = _stored_outside(part.sparse(), low, high)
        rows |= found.rows
        columns.append(found.columns)
    return Outside(rows, np.concatenate(columns))


def _stored_outside(part: SparseColumns, low: Floats, high: Floats) -> Outside:
    n = len(part.starts) - 1
    row_numbers = part.row_numbers()
    is_outside = (part.hi < low[part.columns]) | (part.hi > high[part.columns])
    rows = np.bincount(row_numbers[is_outside], minlength=n) > 0
    columns = np.bincount(part.columns[is_outside], minlength=part.width) > 0
    must_be_stored = (low > 0) | (high < 0)  # or else it is zero, which is outside
    if must_be_stored.any():
        rows |= np.bincount(row_numbers[must_be_stored[part.columns]], minlength=n) < must_be_stored.sum()
        columns |= must_be_stored & (np.bincount(part.columns, minlength=part.width) < n)
    return Outside(rows, columns)


def abs_product(block: Block, coordinates: Coordinates, factors: Floats) -> Floats:
    """The product |z| @ factors, (n, k), where `factors` has a row for each of the block's first columns."""
    if block.is_dense:
        in_block = coordinates.take(slice(block.m))
        return np.abs(block.shifted(in_block.origin, in_block.scale))[:, : len(factors)] @ factors
    from leastwise.core.entries import SplitBlock

    split = SplitBlock.of(block, coordinates.origin)
    factors = np.pad(factors, ((0, block.m - len(factors)), (0, 0)))
    sizes = abs_product(split.dense, coordinates.take(split.dense_columns), factors[split.dense_columns])
    sizes += abs(split.stored_matrix(coordinates.scale)) @ factors
    return sizes


@dataclass(frozen=True, eq=False)
class FreeFactor:
    """The factor of a wide fit's unpenalised `columns`, the ones first. It says how the aliased ones are made."""

    columns: Ints
    ldl: LDL


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate:
    """The fitted coefficients, by any method, with the sums of squares and the factorisation behind them.

    `slopes` (of [1 X]), `rss` and `tss` are in `coordinates`; `coef` is in the user's units. `n` counts rows, or sums
    frequency weights. `rank` is the degrees of freedom used, effective ones for ridge. `epsilons` is the share of each
    column's size that is rounding. `ldl` is kept unless the estimate `is_wide`.

    With fixed effects, `rank` includes their `absorbed_rank`, and a block has them taken out. The slopes and `ldl` are
    then of the within-transformed columns, about the origin 0, while `moments` and `tss` are of the columns as they
    were read.
    """

    coordinates: Coordinates
    slopes: DD
    coef: Floats
    rss: float
    tss: float
    n: int
    rank: float
    moments: Moments
    epsilons: Floats
    ldl: LDL | None
    absorbed_rank: int = 0
    free_factor: FreeFactor | None = None

    @property
    def is_wide(self) -> bool:
        """Whether it was fitted from the rows, since its columns were too many for X'WX to be formed."""
        return self.ldl is None

    @property
    def is_iterated(self) -> bool:
        """Whether it is wide and was found by iteration, which leaves its `rank` unknown: NaN."""
        return bool(np.isnan(self.rank))

    @property
    def factor(self) -> LDL:
        """The LDL' factorisation of X'WX plus any penalty. A wide estimate has none."""
        assert self.ldl
        return self.ldl

    @property
    def df_resid(self) -> float:
        return self.n - self.rank

    @property
    def variance(self) -> float:
        """The residual mean square, scaled."""
        return float(fit_statistics.residual_variance(self.rss, self.df_resid))

    @property
    def scaled_weight(self) -> float:
        """W, the total weight, in `coordinates`."""
        return float(self.coordinates.scale_weights(self.moments.weight))

    @property
    def gcv(self) -> float:
        """Generalised cross-validation, scaled."""
        return float(fit_statistics.gcv(self.rss, self.df_resid, n=self.n, weight=self.scaled_weight))

    @cached_property
    def constant_column(self) -> int | None:
        """The first column of X that has one value, other than zero, in every row."""
        is_constant = fit_statistics.constant_columns(self.moments)[X_COLUMNS]
        return int(is_constant.argmax()) + 1 if is_constant.any() and not self.absorbed_rank else None

    @property
    def variation(self) -> float:
        """The denominator of R-squared, scaled: `tss`, but always about the mean where a column is constant."""
        if self.constant_column is None:
            return self.tss
        return float((self.moments.sd[RESPONSE] * self.coordinates.residual_scale) ** 2 * self.moments.weight)

    @cached_property
    def tss_or_nan(self) -> Floats:
        """The `variation`, or NaN if y is constant."""
        rounding = self.epsilons[RESPONSE] * self.moments.mean[RESPONSE] * self.coordinates.residual_scale
        return fit_statistics.tss_or_nan(self.variation, rounding=rounding, weight=self.moments.weight)

    @property
    def is_constant(self) -> bool:
        """Whether y varies by no more than its own rounding."""
        return bool(np.isnan(self.tss_or_nan))

    def unscaled(self, squares: Any) -> Any:
        """A weighted sum of squares of y in the user's units."""
        with np.errstate(over="ignore"):
            return np.float64(1.0) * squares / self.coordinates.residual_scale / self.coordinates.residual_scale

    def in_units_of_y(self, scaled: Floats) -> Floats:
        scale = float(self.coordinates.scale[RESPONSE])
        return scaled if scale == 1 else scaled / scale

    def weights(self, block: Block) -> Floats:
        """The weights of the block's usable rows, in `coordinates`."""
        weights: Floats = self.coordinates.scale_weights(block.picked_weights())
        return weights

    def row_statistics(
        self,
        block: Block,
        linear_map: LinearMap | None = None,
        whitener: LinearMap | None = None,
        *,
        keep_q: bool = False,
    ) -> RowStatistics:
        """The values of `linear_map` and the q'q of `whitener` for each row, from one reading of the block.

        As everywhere below, the block may or may not end in y.
        """
        from leastwise.core.row_statistics import row_statistics  # not loaded by a plain fit

        statistics = row_statistics(block, self.coordinates, linear_map, whitener, keep_q=keep_q)
        if block.taken_out is None:
            return statistics
        if whitener is not None and whitener is self.whitening and len(block.taken_out.codes) == 1:
            statistics.squared_norms[:] += 1 / self.coordinates.scale_weights(block.taken_out.level_weights(block)[0])
        return replace(statistics, ranges=None)  # within-transformed ranges say nothing of the rows

    def fitted_from(self, block: Block, scaled: Floats) -> Floats:
        """The fitted values in the user's units, with any fixed effects, from the values of `fitted_map`."""
        fitted = self.in_units_of_y(scaled)
        return block.taken_out.with_effects(block, fitted) if block.taken_out else fitted

    def fitted(self, block: Block) -> Floats:
        """The fitted values, in the user's units."""
        return self.fitted_from(block, self.row_statistics(block, self.fitted_map).values[0])

    def residuals(self, block: Block) -> Floats:
        """The residuals, scaled and unweighted."""
        residuals: Floats = self.row_statistics(block, self.residual_map).values[0]
        return residuals

    def whitened(self, block: Block) -> Floats:
        """The whitened rows q, (n, rank), with q q' = x (X'WX + penalty)^-1 x'. It is dense, so take few rows."""
        return self.row_statistics(block, self.whitening).values.T

    def whitened_lengths(self, block: Block) -> Floats:
        """Each row's leverage per unit weight, q'q, (n,), without forming q.

        It includes the part of one absorbed factor, but not that of several.
        """
        return self.row_statistics(block, whitener=self.whitening).squared_norms

    def combined(self, block: Block, combinations: DD) -> Floats:
        """The product z @ combinations.T, (n, k), in double-double. `combinations` has a column for each of [1 X]."""
        return self.row_statistics(block, _linear_map_of(combinations)).values.T

    @cached_property
    def whitener(self) -> DD:
        """The whitening matrix U, (rank, m - 1), with q = z @ U.T."""
        return self.factor.whitener()

    @cached_property
    def whitening(self) -> LinearMap:
        """The `whitener` as a linear map, which is applied in float64 unless too much would cancel."""
        return _linear_map_of(self.whitener, exact=not self._whitens_in_float64)

    @cached_property
    def fitted_map(self) -> LinearMap:
        """The linear map to the scaled fitted value: the slopes, with y's origin added back."""
        combinations = self.slopes[None].copy()
        combinations[:, ONES] = (
            combinations[:, ONES] + self.coordinates.origin[RESPONSE] * self.coordinates.scale[RESPONSE]
        )
        return _linear_map_of(combinations)

    @cached_property
    def residual_map(self) -> LinearMap:
        return _linear_map_of(residual_combinations(self.slopes[None]))

    @cached_property
    def fitted_residual_map(self) -> LinearMap:
        """The linear map to the scaled fitted value, and then the residual."""
        both = DD.of(np.zeros((2, self.residual_map.width)))
        both[0, PREDICTORS] = self.fitted_map.matrix[0]
        both[1] = self.residual_map.matrix[0]
        return _linear_map_of(both)

    @cached_property
    def aliased(self) -> Ints:
        """The columns that earlier ones determine, and that have no estimate."""
        return np.flatnonzero(np.isnan(self.coef[SLOPES])) + 1

    @property
    def relations(self) -> DD:
        """For each aliased column, the combination of [1 X] that is zero in the training rows: (aliased, m - 1)."""
        if self.free_factor is None:
            return self.factor.basis[self.aliased, PREDICTORS]
        relations = DD.of(np.zeros((len(self.aliased), len(self.coef))))
        relations[:, self.free_factor.columns] = self.of_free_columns().relations
        return relations

    def of_free_columns(self) -> Estimate:
        """A wide estimate cut down to its unpenalised columns, with their factor."""
        assert self.free_factor
        columns = self.free_factor.columns
        with_y = np.append(columns, len(self.coef))
        return replace(
            self,
            coordinates=self.coordinates.take(with_y),
            slopes=self.slopes[columns],
            coef=self.coef[columns],
            moments=self.moments.take(with_y),
            epsilons=self.epsilons[with_y],
            ldl=self.free_factor.ldl,
            free_factor=None,
        )

    def non_estimable(self, block: Block) -> Bools:
        """Which rows break a linear dependence among the training columns, so that their mean is not estimable."""

        is_broken = np.zeros(block.n, dtype=np.bool_)
        if not len(self.aliased):
            return is_broken
        coordinates = self.coordinates
        relations = _linear_map_of(self.relations)
        relative, base_tolerance = self.relation_tolerances(relations.matrix)
        cell_tolerance = relative[:, None] * np.abs(relations.matrix.hi.T)
        width = block.m if block.is_dense else relations.count
        for span, chunk in block.runs(max(_CELLS_AT_A_TIME // width, 1)):
            allowed = abs_product(chunk, coordinates, cell_tolerance) + base_tolerance
            is_broken[span] = (np.abs(self.row_statistics(chunk, relations).values.T) > allowed).any(axis=1)
        return is_broken

    def relation_tolerances(self, relations: DD) -> tuple[Floats, Floats]:
        """By how much a row may miss the `relations`: a share of what each of [1 X] adds, and a constant for each."""
        coordinates = self.coordinates
        epsilons = np.where(self.epsilons > 0, np.maximum(self.epsilons, EPSILON), 0.0)
        rounding = _RELATION_ROUNDINGS * epsilons
        relative = _RELATION_TOLERANCE + rounding
        centre = self.moments.mean if self.absorbed_rank else coordinates.origin  # what was taken from the values
        by_column = (relative * self.moments.sd + rounding * np.abs(centre)) * coordinates.scale
        return relative[PREDICTORS], np.abs(relations.hi) @ by_column[PREDICTORS]

    def far_outside(self, block: Block) -> Outside:
        """The rows and columns with a cell further from the training range than that range is wide."""

        return outside(block.original, self._limits)

    def is_within_limits(self, ranges: Floats | None) -> bool:
        """Whether the `ranges` of a block's row statistics show that nothing is `far_outside`."""
        if ranges is None:
            return False
        limits = self._limits[:, : ranges.shape[1]]
        return not np.count_nonzero((ranges[LOW] < limits[LOW]) | (ranges[HIGH] > limits[HIGH]))

    @cached_property
    def _limits(self) -> Floats:
        """The values of each column beyond which a prediction is an extrapolation, (2, m)."""
        limits = fit_statistics.extrapolation_limits(self.moments.low, self.moments.high)
        limits[:, ONES] = (-np.inf, np.inf)
        return limits

    @cached_property
    def _whitens_in_float64(self) -> bool:
        coordinates = self.coordinates
        moments = self.moments
        sizes = np.hypot(moments.sd, moments.mean - coordinates.origin) * coordinates.scale
        root_weight = np.sqrt(moments.weight) * coordinates.weight_scale
        cancellation = np.abs(self.whitener.hi) @ sizes[PREDICTORS] * root_weight
        return bool(cancellation.max(initial=0.0) < FLOAT64_CANCELLATION)


def _linear_map_of(matrix: DD, *, exact: bool = True) -> LinearMap:
    from leastwise.core.row_statistics import LinearMap

    return LinearMap.of(matrix, exact=exact)
