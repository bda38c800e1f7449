"""The sums behind the checks' regressions, of one piece: for a curve, for the spread, and between neighbours."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.checks.basis import Basis, DenseBasis, Products, StoredBasis, about_zero
from leastwise.checks.goodness_of_fit import Cells
from leastwise.checks.plan import Plan
from leastwise.checks.serial import Lagged, LongRun, is_biased
from leastwise.core.block import Block
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.numbering import ONES, PREDICTORS, RESPONSE
from leastwise.core.sweep import Swept
from leastwise.estimation.estimate import Estimate
from leastwise.model.influence import FULL_LEVERAGE, RowWeights
from leastwise.passes.dataset import Piece

_SMALLEST_SD = 1e-300  # that can be divided by
_KEY = 2  # among the values of a sweep, after the fitted value and the residual
_STANDARD_Y = 3
_FIRST_SQUARED = 4
_MOST_STRETCH = 2  # of a squared residual's noise by its leverage, which is that in a level of two rows
_CUBE = 2  # among the further columns of the curve


@dataclass(frozen=True, kw_only=True)
class Examined:
    """A piece's `sums`, and its rows: their fitted `values` and scaled residuals, (2, n), and their `leverage`.

    `e` is the weighted residual of one copy of a row, at about unit size. `roots` are those of its share of the weight.
    `variances` are e^2 / (1 - h). The plan's `contrasts`, (contrasts, n), are u'q along the whitened `basis`.
    """

    sums: dict[str, object]
    values: Floats
    weights: RowWeights
    e: Floats
    roots: Floats
    leverage: Floats
    variances: Floats
    contrasts: Floats
    basis: Basis | None


@dataclass(frozen=True, kw_only=True)
class _Residuals:
    """A block's rows at about unit size, so that fourth powers are safe in any units.

    `squared` holds the plan's columns of that name, standardised, and `f` the fitted values on y's scale there. `e` is
    the weighted residual of one of a row's `copies`, and `shares` are the weights over their total. Under those, the
    whitened `basis` has orthonormal columns over all the rows, unless there is a penalty. A wide estimate has none.
    """

    basis: Basis | None
    squared: Floats
    contrasts: Floats
    f: Floats
    e: Floats
    shares: Floats
    copies: Floats
    leverage: Floats


@dataclass(frozen=True)
class Examiner:
    """It serves any rows, and makes arrays as wide as a dense block."""

    estimate: Estimate
    plan: Plan

    def __call__(self, piece: Piece) -> Examined:
        estimate = self.estimate
        plan = self.plan
        block = piece.block
        swept = estimate.swept(block, self.mix, None if estimate.is_wide else self.whitening, keep_q=True)
        first_contrast = _FIRST_SQUARED + len(plan.squared)
        if plan.absorbed:  # the key and the standardised columns are of those that were read
            as_read = slice(_KEY, first_contrast)
            swept.values[as_read] = estimate.swept(block.original, self.mix).values[as_read]
        swept.values[0] = estimate.fitted_from(block, swept.values[0])
        _, residuals, keys, standard_y = swept.values[:_FIRST_SQUARED]
        weights = RowWeights.of(estimate, block, weights_are_copies=plan.frequency)
        scaled = _Residuals(
            basis=self._whitened(block, swept),
            squared=swept.values[_FIRST_SQUARED:first_contrast],
            contrasts=swept.values[first_contrast:],
            f=standard_y - residuals / self.y_size,
            e=weights.root_times(residuals) / self.e_size,
            shares=block.picked_weights() / estimate.moments.weight,
            copies=np.ones(block.n) if weights.copies is None else weights.copies,
            leverage=np.zeros(block.n) if estimate.is_wide else weights.times(swept.lengths) / estimate.scaled_weight,
        )
        if plan.absorbed:
            from leastwise.checks.absorbed import leverage_of_effects

            leverage = scaled.leverage + leverage_of_effects(block, weights_are_copies=plan.frequency)
            scaled = replace(scaled, leverage=np.minimum(leverage, 1.0))
        terms = self._comparable_basis(block.original) if plan.has_small_groups else scaled.basis
        variances = _variances(estimate, scaled)
        sums = _curve(plan, scaled, block) | _sizes(estimate, plan, scaled, terms) | _sandwich(plan, scaled, variances)
        roots = np.sqrt(scaled.shares)
        if not (plan.time or plan.frequency):
            sums |= _in_row_order(estimate, plan, scaled, roots)
        if plan.seeks_replicates:
            sums["cells"] = Cells.of(piece, _with_levels(keys, block), residuals, estimate.weights(block))
        return Examined(
            sums=sums,
            values=swept.values[:_KEY],
            weights=weights,
            e=scaled.e,
            roots=roots,
            leverage=scaled.leverage,
            variances=variances,
            contrasts=scaled.contrasts,
            basis=scaled.basis,
        )

    @property
    def y_size(self) -> float:
        """Scaled, as residuals are."""
        moments = self.estimate.moments
        size = moments.sd[RESPONSE] or abs(moments.mean[RESPONSE]) or 1.0
        return float(size * self.estimate.coordinates.scale[RESPONSE])

    @property
    def e_size(self) -> float:
        return float(np.sqrt(self.estimate.rss / self.estimate.n or 1.0))

    def _whitened(self, block: Block, swept: Swept) -> Basis | None:
        if self.estimate.is_wide:
            return None
        if swept.q is None:
            return StoredBasis(block, self.estimate.coordinates, self.whitening, self._about_zero, swept.lengths)
        return DenseBasis(swept.q)

    def _comparable_basis(self, block: Block) -> Basis:
        if block.is_dense:
            return DenseBasis(self.estimate.swept(block, self._comparable_mix).values)
        return StoredBasis(block, self.estimate.coordinates, self._comparable_mix)

    @cached_property
    def mix(self) -> Mix:
        """The fitted value, the residual and the key; standardised, y and the columns to be squared; the contrasts."""
        estimate = self.estimate
        both = estimate.both_mix.matrix
        standardised = _standardising(estimate, np.array([RESPONSE, *self.plan.squared.values()]))
        first = len(both.hi) + 1 + len(standardised)
        loadings = self.plan.contrasts.loadings
        matrix = DD.of(np.vstack([both.hi, _key(estimate), standardised, np.zeros((len(loadings), both.hi.shape[1]))]))
        matrix[:_KEY] = both
        is_exact = np.arange(len(matrix.hi)) <= _KEY
        if len(loadings) and self.whitening.is_exact.any():
            matrix[first:, PREDICTORS] = DD.of(loadings) @ self.whitening.matrix
            is_exact[first:] = True
        elif len(loadings):
            matrix.hi[first:, PREDICTORS] = loadings @ self.whitening.matrix.hi
        return Mix(matrix, is_exact)

    @cached_property
    def whitening(self) -> Mix:
        whitening = self.estimate.whitening
        return Mix(whitening.matrix * np.sqrt(self.estimate.scaled_weight), whitening.is_exact)

    @cached_property
    def _about_zero(self) -> Mix:
        return about_zero(self.whitening, self.estimate.coordinates)

    @cached_property
    def _comparable_mix(self) -> Mix:
        columns = np.flatnonzero(_comparable(self.estimate, self.plan))
        return Mix.of(DD.of(_standardising(self.estimate, columns)), exact=False)


def _standardising(estimate: Estimate, columns: Ints) -> Floats:
    """(columns, m): the mix that gives (x - mean) / sd for each."""
    moments = estimate.moments
    coordinates = estimate.coordinates
    sd = np.where(moments.sd > _SMALLEST_SD, moments.sd, 1.0)[columns]
    mix = np.zeros((len(columns), len(moments.sd)))
    mix[:, ONES] = (coordinates.origin - moments.mean)[columns] / sd
    mix[np.arange(len(columns)), columns] = 1 / (sd * coordinates.scale[columns])
    return mix


def _key(estimate: Estimate) -> Floats:
    """(m,): a random mix of the columns of X, whose value tells one row of X from any other."""
    sd = estimate.moments.sd * estimate.coordinates.scale
    key: Floats = np.random.default_rng(0).uniform(1, 2, len(sd)) / np.where(sd > _SMALLEST_SD, sd, np.inf)
    key[RESPONSE] = 0.0
    return key


def _with_levels(keys: Floats, block: Block) -> Floats:
    """The keys of rows that must share their absorbed levels too."""
    factors = block.taken_out.codes_of(block) if block.taken_out else ()
    for multiple, codes in zip(np.random.default_rng(1).uniform(1, 2, len(factors)), factors, strict=True):
        keys = keys + multiple * codes
    return keys


def _curve(plan: Plan, scaled: _Residuals, block: Block) -> dict[str, object]:
    """The model's columns; then the ones, fitted^2, fitted^3, the squared columns, those of them that the basis
    lacks as they are, and the residuals."""
    f = scaled.f
    residuals = scaled.e * np.sqrt(scaled.copies / scaled.shares if plan.weighted else 1 / scaled.shares[0])
    straight = scaled.squared[[name in plan.left_out for name in plan.squared]]
    more = np.vstack([np.ones(len(f)), f, f, scaled.squared, straight, residuals])
    powers = more[1 : len(more) - len(straight) - 1]
    powers *= powers
    more[_CUBE] *= f
    is_orthonormal = scaled.basis is not None and not plan.penalised
    products = Products.of(scaled.basis or DenseBasis(f[None]), more, scaled.shares, is_orthonormal=is_orthonormal)
    if not plan.absorbed:
        return {"curve": products}
    from leastwise.checks.absorbed import TrialSums

    return {"curve": products, "trials": TrialSums.of(block, more, scaled.shares)}


def _sizes(estimate: Estimate, plan: Plan, scaled: _Residuals, terms: Basis | None) -> dict[str, object]:
    """The residuals' powers from 0 to 4, and regressions of their squares on the `terms` and on the fitted values."""
    e = scaled.e
    copies = scaled.copies
    f = scaled.f
    if plan.has_small_groups:
        # Small groups shrink their residuals, by unequal amounts, and a row that is alone has none.
        is_free = scaled.leverage < FULL_LEVERAGE
        e = e * np.sqrt(estimate.df_resid / estimate.n / np.where(is_free, 1 - scaled.leverage, np.inf))
        copies = np.where(is_free, copies, 0.0)
    shares = copies / estimate.n
    squares = e * e
    counted = copies * squares
    target = np.array([np.ones(len(e)), squares])
    is_whitened = terms is not None and not plan.has_small_groups and not plan.penalised
    is_orthonormal = is_whitened and (plan.frequency or not plan.weighted)
    return {
        "powers": np.array([copies.sum(), copies @ e, counted.sum(), counted @ e, counted @ squares]),
        "spread_by_terms": Products.of(terms or DenseBasis(f[None]), target, shares, is_orthonormal=is_orthonormal),
        "spread_by_fitted": Products.of(DenseBasis(np.array([f, f * f])), target, shares, is_orthonormal=False),
    }


def _variances(estimate: Estimate, scaled: _Residuals) -> Floats:
    """Each row's own, as in HC2. One of leverage 1 has no residual, and is given the common variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        variances: Floats = scaled.e * scaled.e / (1 - scaled.leverage)
    variances[scaled.leverage > FULL_LEVERAGE] = estimate.n / max(estimate.df_resid, 1)
    return variances


def _sandwich(plan: Plan, scaled: _Residuals, variances: Floats) -> dict[str, object]:
    """sum(a^2 variances), which is a contrast's robust variance, and sum(a^4), from which its noise follows.

    The other coefficients have no a. They need the whole meat, and their noise is bounded by a^2 <= h.
    """
    stretch = 1 / np.maximum(1 - scaled.leverage, 1 / _MOST_STRETCH)
    squares = np.square(scaled.contrasts)
    robust = squares @ (scaled.shares * variances)
    fourth = np.square(squares, out=squares) @ (scaled.shares * scaled.shares / scaled.copies * stretch)
    sums: dict[str, object] = {"robust": robust, "fourth_powers": fourth}
    if scaled.basis and len(plan.compared):
        sums["meat"] = scaled.basis.squares(scaled.shares * variances)
        sums["meat_of_leverage"] = scaled.basis.squares(scaled.shares * scaled.leverage * stretch)
    return sums


def _in_row_order(estimate: Estimate, plan: Plan, scaled: _Residuals, roots: Floats) -> dict[str, object]:
    basis = scaled.basis or DenseBasis(np.empty((0, len(roots))))
    sums: dict[str, object] = {
        "lagged": Lagged.of(basis, roots, scaled.e, with_trace=is_biased(estimate.rank, estimate.n))
    }
    if not plan.penalised:
        sums["long_run"] = LongRun.of(scaled.contrasts, roots * scaled.e, estimate.n)
    return sums


def _comparable(estimate: Estimate, plan: Plan) -> Bools:
    """Which of [1 X] the variance is regressed on, when some terms are thin."""
    comparable = estimate.moments.varies(estimate.epsilons)[PREDICTORS]
    for term in plan.thin:
        comparable[term.columns] = False
    return comparable
