"""Exact leave-one-out (PRESS) and generalised cross-validation (GCV) along the ridge path.

A row's leave-one-out residual is its residual / (1 - leverage) (Allen, 1974), which costs O(m) for each row and alpha.

Float64 cannot tell a leverage near 1 from 1 itself. So rows of high leverage are set aside, and the others are summed
again without them. Such a row's 1 - leverage is then found in double-double, and an outlier is refitted as a fold.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.coordinates import RESPONSE, X_COLUMNS
from leastwise.core.gram import Gram
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import gram_of
from leastwise.estimation.estimate import OverBlocks, over_blocks
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge.spectrum import Spectrum
from leastwise.penalised.ridge.svd_path import RidgePath, svd_path
from leastwise.penalised.wide_matrix import strips
from leastwise.validation.from_grams import PathResiduals
from leastwise.validation.schemes import Candidates, Losses, LossSums

_CELLS_AT_A_TIME = 2**17  # rows x alphas: more would leave the cache, and fewer hold the GIL longer
_FEWEST_ROWS_AT_A_TIME = 64
MIN_ONE_LESS_LEVERAGE = 1e-4  # the 1 - leverage under which a row is set aside

# A row is an outlier if the others have under this share of a column's variance.
_OUTLIER_OF_SCALE = 1e-4  # a scale that it has set would hide its own error
_OUTLIER_OF_DIGITS = 1e-10  # without standardising, only the digits of the formula are at stake


def gcv_losses(spectrum: Spectrum, candidates: Candidates, n: int, weight: float) -> Losses:
    """GCV at each alpha, RSS * (n / df_resid)^2 / W, with its standard errors.

    The reference must be least squares, whose residuals give sigma^2. The RSS is a weighted sum of squared components,
    and one with the true signal t has the variance 2 sigma^4 + 4 sigma^2 t^2. The observed signal^2 - sigma^2, if it is
    positive, stands for t^2.
    """
    alphas = candidates.alphas
    ols = candidates.reference
    df_resid = spectrum.df_resid(n, alphas)
    mse = spectrum.gcv(n, weight, alphas)
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = spectrum.rss / df_resid[ols]
        inflation = (n / df_resid) ** 2 / weight
        shares = np.square(spectrum.residual_factors(alphas)) * inflation
        from_components = np.maximum(4 * noise * spectrum.signal**2 - 2 * noise**2, 2 * noise**2) @ shares**2
        from_residuals = 2 * noise**2 * df_resid[ols] * (inflation - inflation[ols]) ** 2
        gap_se = np.sqrt(from_components + from_residuals)
        se = mse * np.sqrt(2 / spectrum.error_df(n, alphas))
    return Losses(units=0, mse=mse, se=se, gap_se=gap_se)


@dataclass(frozen=True, eq=False)
class LeftOutRows:
    """Each row's leave-one-out residual and its 1 - leverage, both (n, alphas)."""

    residuals: Floats
    one_less_leverage: Floats


@dataclass(frozen=True, eq=False)
class PressPath:
    """The PRESS residuals along a ridge path, scaled as the path scales y.

    Let a row have the least squares residual e and leverage h, the weight w and the entries u of U, and let r be the
    `residual_factors`. Ridge only adds to what least squares leaves, so nothing cancels:

        residual = e + u @ (r * signal),    1 - leverage = (1 - h) + w u^2 @ r.

    `residual_terms` and `leverage_terms` are those right-hand factors, (components + 1, alphas), with a last row of
    ones for e and for 1 - h.
    """

    path: RidgePath
    alphas: Floats
    residual_terms: Floats
    leverage_terms: Floats

    @staticmethod
    def along(path: RidgePath, alphas: Floats) -> PressPath:
        factors = path.spectrum.residual_factors(alphas)
        ones = np.ones(len(alphas))
        return PressPath(
            path=path,
            alphas=alphas,
            residual_terms=np.vstack([factors * path.spectrum.signal[:, None], ones]),
            leverage_terms=np.vstack([factors, ones]),
        )

    def of(self, block: Block) -> LeftOutRows:
        """The leave-one-out residuals by the formula alone, for all the rows of a path whose Gram is exact."""
        rotated, squares = self._rotated(block)
        high = np.flatnonzero(squares[:, RESPONSE] < MIN_ONE_LESS_LEVERAGE)
        if len(high) and block.n > self.path.rank:
            return self._with_exact_leverage(block, rotated, squares, high)
        rotated[high, RESPONSE] = 0.0
        squares[high, RESPONSE] = 0.0
        return self._combined(rotated, squares)

    def ordinary_residuals(self, block: Block) -> tuple[Floats, Bools]:
        """The leave-one-out residuals, (n, alphas); and the rows of high leverage, for which they have no meaning."""
        rotated, squares = self._rotated(block)
        return self._combined(rotated, squares).residuals, squares[:, RESPONSE] < MIN_ONE_LESS_LEVERAGE

    def high_leverage_residuals(self, high: HighLeverageRows) -> Floats:
        """The leave-one-out residuals of the rows of high leverage, (rows, alphas). Outliers are refitted."""
        block = high.block
        exact = PressPath.along(high.whole_path, self.alphas)
        rows = exact._with_exact_leverage(block, *exact._rotated(block), np.arange(block.n))
        residuals = rows.residuals / exact.path.coordinates.scale[RESPONSE]
        for row in np.flatnonzero(high.outliers()).tolist():
            residuals[row] = PathResiduals.of(high.path_without(row), self.alphas).residuals(
                block.only(np.array([row]))
            )[0]
        return np.asarray(residuals * self.path.coordinates.scale[RESPONSE])

    def find_high_leverage(self, over: OverBlocks) -> HighLeverageRows | None:
        """Collect the rows of high leverage, in one pass. None if there are none."""
        split: _LeverageSplit = over(self._split_by_leverage)
        if not split.high:
            return None
        block = Block.stacked(split.high)
        first = self.path
        whole = svd_path(added([split.others, _exact_gram(block)]), first.epsilons, first.penalty)
        return HighLeverageRows(block=block, others=split.others, whole_path=whole)

    def _split_by_leverage(self, block: Block) -> _LeverageSplit:
        squares = (self._rotated(run)[1] for run in _runs(block, self.path.rank + 1))
        is_high = np.concatenate([of_run[:, RESPONSE] < MIN_ONE_LESS_LEVERAGE for of_run in squares])
        high = [Block.stacked([block.only(is_high)])] if is_high.any() else []
        return _LeverageSplit(high, _exact_gram(block.only(~is_high)))

    def _rotated(self, block: Block) -> tuple[Floats, Floats]:
        """Each row's u and w u^2, with e and 1 - h in the place of y."""
        weights = self.path.coordinates.scale_weights(block.picked_weights())
        rotated = self.path.rotated(block)
        squares = np.square(rotated)
        if (weights != 1).any():
            squares *= weights[:, None]
        squares[:, RESPONSE] = 0.0
        squares[:, RESPONSE] = 1 - squares.sum(axis=1)
        return rotated, squares

    def _with_exact_leverage(self, block: Block, rotated: Floats, squares: Floats, rows: Ints) -> LeftOutRows:
        one_less_h, residuals = self.path.exact_least_squares(block.only(rows))
        rotated[rows, RESPONSE] = residuals
        squares[rows, RESPONSE] = one_less_h
        combined = self._combined(rotated, squares)
        # Alpha 0 is floored at a tiny value, which is not negligible beside every 1 - h.
        is_determined = one_less_h > 0
        by_least_squares = residuals[is_determined] / one_less_h[is_determined]
        combined.residuals[np.ix_(rows[is_determined], self.alphas == 0)] = by_least_squares[:, None]
        return combined

    def _combined(self, rotated: Floats, squares: Floats) -> LeftOutRows:
        not_free = slice(self.path.spectrum.free_count, None)
        residuals = rotated[:, not_free] @ self.residual_terms
        one_less_leverage = squares[:, not_free] @ self.leverage_terms
        with np.errstate(invalid="ignore", divide="ignore"):
            residuals /= one_less_leverage
        return LeftOutRows(residuals, one_less_leverage)


@dataclass(frozen=True, eq=False)
class _LeverageSplit:
    """Rows split by leverage: blocks of those where it is `high`, and the exact Gram of the `others`."""

    high: list[Block]
    others: Gram | None

    def __add__(self, other: _LeverageSplit) -> _LeverageSplit:
        return _LeverageSplit(self.high + other.high, added([self.others, other.others]))


@dataclass(frozen=True, eq=False, kw_only=True)
class HighLeverageRows:
    """The rows of high leverage, in order, as one `block`. The Grams of the `others` and of the whole are exact."""

    block: Block
    others: Gram | None
    whole_path: RidgePath

    def outliers(self) -> Bools:
        block = self.block
        weights = block.picked_weights()
        origin = self.whole_path.coordinates.origin
        values = block.shifted(origin, np.ones(block.m))
        if self.others:  # two rows stand for them, with their weight, mean and variance
            moments = self.others.moments()
            values = np.vstack([values, moments.mean - origin + moments.sd, moments.mean - origin - moments.sd])
            weights = np.append(weights, [moments.weight / 2] * 2)
        return outliers(values, np.arange(block.m)[X_COLUMNS], weights, self.whole_path.penalty)[: block.n]

    def path_without(self, row: int) -> RidgePath:
        """The ridge path of all the rows but this one of `block`."""
        training = added([self.others, _exact_gram(self.block.only(np.arange(self.block.n) != row))])
        return svd_path(training, self.whole_path.epsilons, self.whole_path.penalty)


def losses(whole: RidgePath, over: OverBlocks, candidates: Candidates) -> Losses:
    """The leave-one-out losses at each alpha. It takes one pass, and one more if some row has high leverage."""
    left_out = PressPath.along(whole, candidates.alphas)
    ordinary: PressSums = over(partial(_ordinary_losses, left_out, candidates.reference))
    sums = ordinary.sums
    if ordinary.has_high_leverage and (high := left_out.find_high_leverage(over)):
        weights = whole.coordinates.scale_weights(high.block.picked_weights())
        sums += LossSums.of(np.square(left_out.high_leverage_residuals(high)), weights, candidates.reference)
    return sums.averaged(candidates.reference)


def residuals(rows: CodedDataset, epsilons: Floats, penalty: Penalty, alpha: float) -> Floats:
    """The leave-one-out residual of each usable row at one alpha, in the user's units."""
    over = over_blocks(rows)
    whole = svd_path(over(_exact_gram), epsilons, penalty)
    left_out = PressPath.along(whole, np.array([alpha]))
    by_piece = [
        each for each in rows.map(lambda piece: piece.block.n and left_out.ordinary_residuals(piece.block)) if each
    ]
    values, is_high = map(np.concatenate, zip(*by_piece, strict=True))
    if is_high.any() and (high := left_out.find_high_leverage(over)):
        values[is_high] = left_out.high_leverage_residuals(high)
    return np.asarray(values[:, 0] / whole.coordinates.scale[RESPONSE])


@dataclass(frozen=True, eq=False)
class PressSums:
    """The `sums` of some rows' losses, and whether a row of high leverage was met, which the formula cannot serve."""

    sums: LossSums
    has_high_leverage: bool

    def __add__(self, other: PressSums) -> PressSums:
        return PressSums(self.sums + other.sums, self.has_high_leverage or other.has_high_leverage)


def _ordinary_losses(left_out: PressPath, reference: int, block: Block) -> PressSums:
    def of_run(run: Block) -> PressSums:
        values, is_high = left_out.ordinary_residuals(run)
        weights = left_out.path.coordinates.scale_weights(run.picked_weights())
        has_high = bool(is_high.any())
        if has_high:
            values = values[~is_high]
            weights = weights[~is_high]
        return PressSums(LossSums.of(np.square(values, out=values), weights, reference), has_high)

    total: PressSums = added(map(of_run, _runs(block, len(left_out.alphas))))
    return total


def _runs(block: Block, width: int) -> Iterator[Block]:
    rows = block.picked(np.arange(block.length))
    step = max(_CELLS_AT_A_TIME // width, _FEWEST_ROWS_AT_A_TIME)
    return (replace(block, rows=rows[start : start + step]) for start in range(0, block.n, step))


def _exact_gram(block: Block) -> Gram | None:
    if not block.n:
        return None
    gram = gram_of(block, exact=True)
    if gram is None:
        raise guards.overflow_error()
    return gram


def outliers(values: Floats, columns: Ints, weights: Floats, penalty: Penalty) -> Bools:
    """The rows of `values` that have nearly all the weight, or nearly all the variance of one of these `columns`.

    A column that is constant without the row, as the dummy of its own level is, does not count.
    """
    share = _OUTLIER_OF_SCALE if penalty.standardize else _OUTLIER_OF_DIGITS
    shares = weights / weights.sum()
    is_outlier: Bools = shares > 1 - share
    for strip in strips(columns):
        of_strip = values[:, strip]
        centred = of_strip - shares @ of_strip
        sizes = np.abs(centred).max(axis=0)
        sizes[sizes == 0] = 1.0
        squares = np.square(centred / sizes) * shares[:, None]
        furthest = squares.argmax(axis=0)
        is_other = np.arange(len(of_strip))[:, None] != furthest
        others = np.where(is_other, of_strip - of_strip[furthest - 1, np.arange(len(strip))], 0.0)
        varies = others.any(axis=0)
        others /= sizes
        their_shares = np.where(is_other, shares[:, None], 0.0)
        others -= (their_shares * others).sum(axis=0) / their_shares.sum(axis=0)
        is_outlier[
            furthest[varies & ((their_shares * np.square(others)).sum(axis=0) < share * squares.sum(axis=0))]
        ] = True
    return is_outlier
