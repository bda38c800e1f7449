"""Ridge on more columns than rows by LQ reduction, which replaces them by at most n columns with the same fit.

Let A, (n, p), be the penalised columns divided by their penalty scales, and A = L Q, where Q has orthonormal rows. Then
A b = L (Q b), and the shortest b with Q b = c is Q'c, of the same length as c. So ridge on L gives ridge on A (Hastie
and Tibshirani, 2004).

L comes from a pivoted Cholesky factor of A A', summed by the exact kernel. That resolves singular values down to 1e-5
of a row's norm with 20 digits to spare. A row that is nearer than that to the span of others is replaced by its
remainder, formed in double-double, and the products are summed again. A round is O(n^2 p), and one or two are usual.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE, Gram
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import gram_of
from leastwise.estimation.estimate import exact_user_units
from leastwise.penalised.problem import Penalty, gram_about_zero, out_of_range
from leastwise.penalised.ridge import primal
from leastwise.penalised.ridge.leave_one_out import LeftOutRows, PressPath
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.ridge.svd_path import PivotedCholesky, RidgePath, pivoted_cholesky, svd_path
from leastwise.penalised.wide_matrix import TrainingSet, WideSlopes, strips, with_error_bound
from leastwise.threads import ordered_map
from leastwise.validation import from_grams

# Both are shares of a row's sum of squares, for that of its remainder after the pivot rows.
_RESOLVED = 1e-10
_NOISE = 1e-26
_MOST_ROUNDS = 8
ColumnsOfA = Callable[[Ints], DD]  # columns of A by number, (n, count)

_DOMINANT = 1e3  # times the size of the n-th largest column
_COMBINATION_ERROR = 2.0**-102  # relative error of a column that was combined in double-double
_REDUCTION_NOISE = 1e-23  # in an entry of L, beside the largest
_ROUNDING = 16  # singular values up to this many times the input's rounding say nothing about the data


@dataclass(frozen=True, eq=False)
class _Replacement:
    """A row operation: `rows` become `combinations` @ all the rows. Each draws only on rows eliminated before it."""

    rows: Ints
    combinations: DD

    def undo(self, values: DD) -> None:
        for k, row in enumerate(self.rows):
            remainder = values[row].copy()
            values[row] = DD.of(0.0)
            values[row] = remainder - (self.combinations[k : k + 1] @ values)[0]


def _replaced(values: DD, replacements: Sequence[_Replacement]) -> DD:
    """Apply the row operations to `values` in place, and return it."""
    for replacement in replacements:
        values[replacement.rows] = replacement.combinations @ values
    return values


@dataclass(frozen=True, eq=False)
class LQFactors:
    """The factorisation A = L Q of the columns that `numbers` lists. `lower` is L, (n, rank); Q is never formed."""

    columns: ColumnsOfA
    numbers: Ints
    replacements: list[_Replacement]
    cholesky: PivotedCholesky
    lower: DD

    def expanded(self, slopes: DD) -> DD:
        """The slopes of A's columns, Q'c, from the slopes c of L's."""
        squares = self.cholesky.squares
        amounts = slopes * np.sqrt(squares.hi) / squares  # not divided by the root, which L holds rounded
        combination = self.cholesky.back_substitute(amounts[:, None]).T.copy()
        parts = list(
            ordered_map(
                lambda strip: combination @ _replaced(self.columns(strip), self.replacements), strips(self.numbers)
            )
        )
        return DD.hstack([part[0] for part in parts])

    def rotated(self, values: DD) -> Floats:
        """The product Q V, (rank, count), by forward substitution from A V in `values`, which are overwritten."""
        cholesky = self.cholesky
        rest = _replaced(values, self.replacements)[cholesky.pivots]
        lower = cholesky.unit_rows[:, cholesky.pivots].T
        for k in range(1, len(cholesky.pivots)):
            rest[k] = rest[k] - (lower[k : k + 1, :k] @ rest[:k])[0]
        return rest.hi / np.sqrt(cholesky.squares.hi)[:, None]


def lq_factors(columns: ColumnsOfA, numbers: Ints) -> LQFactors:
    """The LQ factorisation of A, by pivoted Cholesky of A A'. There must be at least one column."""
    replacements = list[_Replacement]()
    gram = _gram(columns, numbers, replacements)
    forming_error = np.zeros(len(gram.hi))
    while True:
        squares = gram.hi.diagonal()
        cholesky = pivoted_cholesky(gram, np.maximum(_NOISE * squares, np.square(forming_error)))
        is_noise = np.maximum(cholesky.remainders, _NOISE * squares) <= np.square(forming_error)
        weak = cholesky.in_order(np.flatnonzero((cholesky.remainders < _RESOLVED * squares) & ~is_noise))
        if not len(weak) or len(replacements) == _MOST_ROUNDS:
            break
        combinations = cholesky.remainder_combinations(weak)
        forming_error[weak] = np.abs(combinations.hi) @ (EXACT_NOISE * np.sqrt(squares) + forming_error)
        replacements.append(_Replacement(rows=weak, combinations=combinations))
        gram = _gram(columns, numbers, replacements)
    lower = (cholesky.unit_rows.T * np.sqrt(cholesky.squares.hi)).copy()
    for replacement in reversed(replacements):
        replacement.undo(lower)
    return LQFactors(columns=columns, numbers=numbers, replacements=replacements, cholesky=cholesky, lower=lower)


def _gram(columns: ColumnsOfA, numbers: Ints, replacements: Sequence[_Replacement]) -> DD:
    """The products of A's rows after the replacements: a Gram of A', moved to the origin 0."""

    def of_strip(strip: Ints) -> DD:
        values = _replaced(columns(strip), replacements).T
        return gram_about_zero(Block((DenseColumns(values.hi, values.lo),), len(strip))).products[1:, 1:]

    total: DD = added(ordered_map(of_strip, strips(numbers)))
    return total.symmetrised()


@dataclass(frozen=True, eq=False)
class ReducedColumns:
    """The penalised columns over all the rows, times `inv_scale`: the `dominant` as they are, the rest reduced to L.

    A dominant column, such as nanosecond timestamps, would swamp the others in A A'.
    """

    dominant: Ints
    reduction: LQFactors | None

    @staticmethod
    def of(training: TrainingSet) -> ReducedColumns:
        sizes = training.norms[PREDICTORS] * training.inv_scale
        penalised = np.flatnonzero(training.inv_scale)
        n = len(training.rows)
        if len(penalised) <= n:
            return ReducedColumns(dominant=penalised, reduction=None)
        is_dominant = sizes[penalised] > _DOMINANT * np.sort(sizes[penalised])[-n]
        reduction = lq_factors(partial(_columns_of_a, training), penalised[~is_dominant])
        return ReducedColumns(dominant=penalised[is_dominant], reduction=reduction)


def _columns_of_a(training: TrainingSet, columns: Ints) -> DD:
    return training.matrix.exact(columns) * training.inv_scale[columns]


@dataclass(frozen=True, eq=False)
class LQSolver:
    """The narrow ridge problem that is equivalent to the wide one.

    Its columns are the ones, the other unpenalised columns, the dominant ones, L and y. Its user's units are the
    matrix's coordinates.
    """

    training: TrainingSet
    narrowed: ReducedColumns

    @property
    def spectrum(self) -> Spectrum:
        narrow = self._path.spectrum
        scale = self._path.coordinates.residual_scale
        return replace(narrow, signal=narrow.signal / scale, rss=narrow.rss / scale / scale)

    def default_grid(self) -> Floats:
        """The default alphas, which ignore the singular values that only the rounding of the input gives."""
        training = self.training
        spectrum = self.spectrum
        matrix = training.matrix
        sizes = np.hypot(training.problem.moments.mean, training.problem.moments.sd) * matrix.coordinates.scale
        rounding = (matrix.epsilons * sizes)[PREDICTORS] * training.inv_scale * math.sqrt(matrix.weights.mean())
        # Each column's rounding can stand for one singular value at most, so the largest n do not count.
        rounding = np.sort(rounding)[: max(len(rounding) - len(training.rows), 1)]
        is_real = np.sqrt(spectrum.values) > _ROUNDING * np.linalg.norm(rounding)
        rss = spectrum.rss + float(np.square(spectrum.signal[~is_real]).sum())
        real = replace(spectrum, values=spectrum.values[is_real], signal=spectrum.signal[is_real], rss=rss)
        return real.grid(len(training.rows))

    def solved(self, alpha: float) -> WideSlopes:
        """Fit the narrow problem, and turn the slopes of L into those of the columns that it stands for."""
        training = self.training
        block = self._block
        estimate, error = primal.fit_at(
            self._gram, self._epsilons, self._penalty, alpha, block.n, lambda compute: compute(block)
        )
        narrow = exact_user_units(estimate.slopes, estimate.coordinates)
        slopes = DD.of(np.zeros(len(training.inv_scale)))
        slopes[self._kept_columns] = narrow[self._kept_slice] * self._kept_inv_scale
        if self._penalty.intercept:
            slopes[ONES] = narrow[ONES]
        reduction = self.narrowed.reduction
        if reduction:
            slopes[reduction.numbers] = (
                reduction.expanded(narrow[self._lower_slice]) * training.inv_scale[reduction.numbers]
            )
        rss = float(estimate.unscaled(estimate.rss))
        is_reduced = np.isin(np.arange(len(training.inv_scale)), self.narrowed.dominant, invert=True)
        of_reduced = replace(training, inv_scale=np.where(is_reduced, training.inv_scale, 0.0))
        solved = with_error_bound(of_reduced, slopes, rss, _COMBINATION_ERROR * math.sqrt(rss) / alpha)
        return replace(solved, error=max(solved.error, error))

    def path(self, alphas: Floats, columns: Ints) -> tuple[Floats, Floats]:
        """The slopes of these columns, (alphas, columns); and by alpha, the sum of every slope times its origin."""
        training = self.training
        coordinates = training.matrix.coordinates
        origin = (coordinates.origin * coordinates.scale)[PREDICTORS]

        # Each result is a combination of the narrow slopes, and a column of `combinations` holds its amounts.
        wanted = slice(len(columns))
        at_origin = len(columns)
        combinations = np.zeros((self._block.m - 1, len(columns) + 1))
        combinations[ONES, wanted] = np.where(columns == ONES, 1.0, 0.0)
        combinations[self._kept_slice, wanted] = np.where(
            self._kept_columns[:, None] == columns, self._kept_inv_scale[:, None], 0.0
        )
        combinations[self._kept_slice, at_origin] = origin[self._kept_columns] * self._kept_inv_scale
        reduction = self.narrowed.reduction
        if reduction:
            reduced = np.flatnonzero(np.isin(columns, reduction.numbers))
            rotated = reduction.rotated(_columns_of_a(training, columns[reduced]))
            combinations[self._lower_slice, reduced] = rotated * training.inv_scale[columns[reduced]]
            combinations[self._lower_slice, at_origin] = self._rotated_sum(reduction, origin * training.inv_scale)
        combined = self._path.coefficients(alphas) @ combinations
        return combined[:, wanted], combined[:, at_origin]

    def held_out_mse(self, alphas: Floats, test: Bools) -> Floats:
        mse, _ = from_grams.held_out_mse(self._path, self._gram_of_rows(test), alphas)
        y_scale = self._path.coordinates.scale[RESPONSE]
        return np.asarray(mse / y_scale / y_scale)

    def held_out_residuals(self, alphas: Floats, test: Bools) -> Floats:
        """The residuals of the test rows at each alpha, (test rows, alphas)."""
        return from_grams.PathResiduals.of(self._path, alphas).residuals(self._block.only(test))

    def left_out(self, alphas: Floats) -> LeftOutRows:
        narrow = PressPath.along(self._path, alphas).of(self._block)
        return replace(narrow, residuals=narrow.residuals / self._path.coordinates.scale[RESPONSE])

    def signal_of(self, slopes: Floats) -> Floats:
        """The components along U of the mean that these slopes give: U' W^(1/2) [1 X] slopes."""
        matrix = self.training.matrix
        coordinates = self._path.coordinates
        left = self._path.rotated(self._block)[:, self._path.spectrum.free_count : RESPONSE]
        return np.asarray(left.T @ (matrix.weights * (matrix.z[:, PREDICTORS] @ slopes)) * coordinates.weight_scale)

    def _rotated_sum(self, reduction: LQFactors, amounts: Floats) -> Floats:
        """Q @ amounts."""
        sums = (
            DD.of(amounts[None, strip]) @ _columns_of_a(self.training, strip).T for strip in strips(reduction.numbers)
        )
        return reduction.rotated(added(sums).T.copy())[:, 0]

    @property
    def _free_columns(self) -> Ints:
        columns = self.training.free_columns
        return columns[columns > ONES]

    @property
    def _kept_columns(self) -> Ints:
        """The columns that the narrow problem has unreduced: the unpenalised and the dominant ones."""
        return np.append(self._free_columns, self.narrowed.dominant)

    @property
    def _kept_slice(self) -> slice:
        """The positions of the `_kept_columns` among the narrow slopes."""
        return slice(1, len(self._kept_columns) + 1)

    @property
    def _lower_slice(self) -> slice:
        """The positions of L's columns among the narrow slopes."""
        return slice(self._kept_slice.stop, None)

    @property
    def _kept_inv_scale(self) -> Floats:
        return np.append(np.ones(len(self._free_columns)), self.training.inv_scale[self.narrowed.dominant])

    @cached_property
    def _block(self) -> Block:
        matrix = self.training.matrix
        parts = [matrix.exact(self._kept_columns) * self._kept_inv_scale]
        if self.narrowed.reduction:
            parts.append(self.narrowed.reduction.lower)
        parts.append(matrix.exact(np.array([matrix.z.shape[1] - 1])))
        narrow = DenseColumns(np.hstack([part.hi for part in parts]), np.hstack([part.lo for part in parts]))
        return Block((narrow,), len(matrix.z), matrix.weights)

    @cached_property
    def _penalty(self) -> Penalty:
        """The narrow problem's penalty. A penalised intercept is treated as any other penalised column."""
        return Penalty(
            intercept=self.training.problem.penalty.centred,
            standardize=False,
            penalize_intercept=False,
            unpenalized=tuple(range(1, len(self._free_columns) + 1)),
        )

    @cached_property
    def _epsilons(self) -> Floats:
        """Each narrow column's rounding, relative to its size.

        An unpenalised column's goes with its values before they were shifted. L's is the same throughout, so a column
        of it that should be zero in a training fold is all noise.
        """
        training = self.training
        moments = training.problem.moments
        free = self._free_columns
        unshifted = np.hypot(moments.mean, moments.sd)[free]
        shifted = np.hypot(moments.mean - training.matrix.coordinates.origin, moments.sd)[free]
        epsilons = np.zeros(self._block.m)
        epsilons[1 : len(free) + 1] = training.matrix.epsilons[free] * unshifted / shifted
        if self.narrowed.reduction:
            of_lower = slice(self._lower_slice.start, RESPONSE)
            narrow = self._gram.moments()
            sizes = np.hypot(narrow.mean, narrow.sd)[of_lower]
            noise = _REDUCTION_NOISE * np.abs(self.narrowed.reduction.lower.hi).max(initial=0.0)
            epsilons[of_lower] = noise / np.maximum(sizes, noise)
        return epsilons

    @cached_property
    def _gram(self) -> Gram:
        return self._gram_of_rows(self.training.rows)

    @cached_property
    def _path(self) -> RidgePath:
        return svd_path(self._gram, self._epsilons, self._penalty)

    def _gram_of_rows(self, rows: Bools) -> Gram:
        gram = gram_of(self._block.only(rows), exact=True)
        if gram is None:
            raise out_of_range()
        return gram
