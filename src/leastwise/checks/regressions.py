"""Which terms each diagnostic looks at, and the sums behind its auxiliary regression."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from leastwise.caching import cached_property
from leastwise.checks.auxiliary import Basis, DenseBasis, ImplicitBasis, Products, about_zero
from leastwise.checks.evidence import Contrasts
from leastwise.checks.lack_of_fit import Cells
from leastwise.checks.panel import Unit, units_of
from leastwise.checks.serial_statistics import Lagged, LongRun, needs_correction
from leastwise.checks.staggered import Candidate, candidates
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.dd import DD
from leastwise.core.grouping import Codes
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.row_statistics import LinearMap, RowStatistics
from leastwise.design.layout import Layout, PlacedTerm, TermStructure, two_valued
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.influence import FULL_LEVERAGE, RowWeights
from leastwise.model.parts import FitParts
from leastwise.passes.dataset import Piece

_MOST_SQUARES = 20  # columns that are tried for curvature, besides the fitted values
_MOST_CONTRASTS = 20
_FEWEST_CONTRASTS = 4
_MOST_BY_PERIOD = 2**23  # periods x contrasts, since each period keeps two sums for each
_MOST_BIAS = 0.25  # standard deviations by which small groups may move Breusch and Pagan's statistic

_SMALLEST_SD = 1e-300  # that can be divided by
_KEY = 2  # among the row statistics, after the fitted value and the residual
_STANDARD_Y = 3
_FIRST_SQUARED = 4
_MOST_INFLATION = 2  # of a squared residual's variance by its leverage, which is that in a level of two rows
_CUBE = 2  # among RESET's extra columns


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the diagnostic pass gathers for one model.

    `squared` holds the columns whose squares RESET tries, by name. The fit's basis lacks those that are `left_out`.
    `small_group_terms` have groups of too few rows to compare their variances. `units` are the factors that may be a
    panel's units, and `time` is the column that orders its rows. Robust standard errors are measured for the
    `contrasts`, and under heteroskedasticity for the `other_columns` too. The `treatments` may be staggered.
    """

    penalised: bool
    frequency: bool
    weighted: bool
    y_varies: bool
    squared: dict[str, int]
    left_out: tuple[str, ...]
    contrasts: Contrasts
    other_columns: Ints
    seeks_replicates: bool
    small_group_terms: tuple[PlacedTerm, ...]
    units: tuple[Unit, ...]
    time: str | None
    sole_input: str | None
    absorbed: bool
    treatments: tuple[Candidate, ...]

    @staticmethod
    def of(parts: FitParts, layout: Layout) -> Plan:
        """The plan for a fit. `layout` is that of the rows, which may have been given their weights anew."""
        estimate = parts.estimate
        structure = TermStructure(layout)
        squared = _columns_to_square(structure, estimate)
        is_in_basis = parts.columns_in_basis
        small = () if estimate.is_wide else _small_group_terms(structure, estimate)
        contrasts = Contrasts.of(parts, structure, _most_contrasts(parts, layout))
        is_measured = np.full(len(estimate.coef), not parts.is_penalised)
        for term in small:
            is_measured[term.columns] = False
        return Plan(
            penalised=parts.is_penalised,
            frequency=layout.spec.roles.weights_are_frequencies,
            weighted=layout.spec.roles.weights is not None,
            y_varies=bool(estimate.moments.low[RESPONSE] < estimate.moments.high[RESPONSE]),
            squared=squared,
            left_out=tuple(name for name, column in squared.items() if parts.is_penalised and not is_in_basis[column]),
            contrasts=contrasts,
            other_columns=contrasts.others[is_measured[contrasts.others]],
            seeks_replicates=_has_independent_rows(parts),
            small_group_terms=small,
            units=() if parts.is_penalised else units_of(layout, structure),
            time=layout.spec.roles.time.column if layout.spec.roles.time else None,
            sole_input=only_column(layout),
            absorbed=bool(layout.spec.absorbed),
            treatments=() if parts.is_penalised else candidates(layout, structure, estimate),
        )

    @property
    def has_small_groups(self) -> bool:
        """Whether residuals may be shrunk, and tied together, by the few rows of their level."""
        return bool(self.small_group_terms) or self.absorbed


def only_column(layout: Layout) -> str | None:
    """The one column of numbers or dates that the model is a function of, if there is just one."""
    if layout.spec.absorbed:
        return None
    columns = layout.spec.predictor_inputs
    return columns[0] if len(columns) == 1 and layout.spec.array_width <= 1 and not layout.factors else None


def _most_contrasts(parts: FitParts, layout: Layout) -> int:
    if not layout.spec.roles.time:
        return _MOST_CONTRASTS
    periods = (parts.periods if isinstance(parts, OLSParts) else 0) or parts.counts.used
    return min(max(_MOST_BY_PERIOD // periods, _FEWEST_CONTRASTS), _MOST_CONTRASTS)


def _has_independent_rows(parts: FitParts) -> bool:
    """Whether the fit is least squares that assumes independent replicates, and takes any weights at face value."""
    if not isinstance(parts, OLSParts) or parts.estimate.is_wide or parts.clusters or parts.periods:
        return False
    roles = parts.layout.spec.roles
    return not (parts.covariance.IS_ROBUST and roles.weights and not roles.weights_are_frequencies)


def _columns_to_square(structure: TermStructure, estimate: Estimate) -> dict[str, int]:
    """The strongest numeric main effects that have over two values and are not already curves."""
    moments = estimate.moments
    can_curve = (moments.sd > 0) & ~two_valued(moments)
    strength = np.abs(np.nan_to_num(estimate.coef)) * moments.sd[PREDICTORS]
    plain = []
    for term in structure.terms:
        variable = term.variables[0]
        is_curved = variable.is_curve or (not isinstance(variable.expression, Name) and "^" in variable.name)
        if len(term.variables) == 1 and not term.cells and not is_curved and can_curve[term.columns[0]]:
            plain.append(term)
    plain.sort(key=lambda term: -strength[term.columns[0]])
    return {term.name: int(term.columns[0]) for term in plain[:_MOST_SQUARES]}


def _small_group_terms(structure: TermStructure, estimate: Estimate) -> tuple[PlacedTerm, ...]:
    """The terms whose groups are so small that they would bias the Breusch-Pagan statistic.

    A small group's residuals share its fitted mean, so their squares are correlated whatever the errors do. A group of
    c rows adds about 1 / (c - 1) to the statistic, whose variance is 2 for each column.
    """
    moments = estimate.moments
    is_dummy = two_valued(moments)
    with np.errstate(all="ignore"):
        share = (moments.mean - moments.low) / (moments.high - moments.low)
    group_rows = estimate.n * np.minimum(share, 1 - share)

    def rows_of(term: PlacedTerm) -> Floats:
        return np.where(is_dummy[term.columns], group_rows[term.columns], estimate.n / max(term.cells, 1))

    def is_thin(family: list[PlacedTerm]) -> bool:
        rows = np.concatenate([np.zeros(0), *map(rows_of, family)])
        return bool((1 / np.maximum(rows - 1, 1)).sum() > _MOST_BIAS * math.sqrt(2 * len(rows)))

    # Dummies that the user made are many terms, but act as one factor.
    user_dummies = [term for term in structure.terms if not term.cells and is_dummy[term.columns].all()]
    families = [*([term] for term in structure.terms if term.cells), user_dummies]
    return tuple(term for family in families if is_thin(family) for term in family)


@dataclass(frozen=True, kw_only=True)
class Examined:
    """A piece's `sums`, with its rows' fitted `values` and scaled residuals, (2, n), and their `leverage`.

    `e` is the weighted residual of one copy of a row, at about unit size. `roots` are the square roots of the rows'
    shares of the weight. `variances` are e^2 / (1 - h). `contrasts`, (contrasts, n), are u'q on the whitened `basis`.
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
class _ScaledRows:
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
    """Computes a piece's residuals, leverages and auxiliary sums, for any rows, in arrays as wide as a dense block."""

    estimate: Estimate
    plan: Plan

    def __call__(self, piece: Piece) -> Examined:
        estimate = self.estimate
        plan = self.plan
        block = piece.block
        stats = estimate.row_statistics(
            block, self.linear_map, None if estimate.is_wide else self.whitening, keep_q=True
        )
        first_contrast = _FIRST_SQUARED + len(plan.squared)
        if plan.absorbed:  # the key and the standardised columns are of those that were read
            as_read = slice(_KEY, first_contrast)
            stats.values[as_read] = estimate.row_statistics(block.original, self.linear_map).values[as_read]
        stats.values[0] = estimate.fitted_from(block, stats.values[0])
        _, residuals, keys, standard_y = stats.values[:_FIRST_SQUARED]
        weights = RowWeights.of(estimate, block, weights_are_copies=plan.frequency)
        scaled = _ScaledRows(
            basis=self._whitened(block, stats),
            squared=stats.values[_FIRST_SQUARED:first_contrast],
            contrasts=stats.values[first_contrast:],
            f=standard_y - residuals / self.y_scale,
            e=weights.root_times(residuals) / self.e_scale,
            shares=block.picked_weights() / estimate.moments.weight,
            copies=np.ones(block.n) if weights.copies is None else weights.copies,
            leverage=np.zeros(block.n)
            if estimate.is_wide
            else weights.times(stats.squared_norms) / estimate.scaled_weight,
        )
        if plan.absorbed:
            from leastwise.checks.auxiliary import fixed_effects_leverage

            leverage = scaled.leverage + fixed_effects_leverage(block, weights_are_copies=plan.frequency)
            scaled = replace(scaled, leverage=np.minimum(leverage, 1.0))
        terms = self._variance_basis(block.original) if plan.has_small_groups else scaled.basis
        variances = _hc2_variances(estimate, scaled)
        sums = (
            _reset_sums(plan, scaled, block)
            | _moment_sums(estimate, plan, scaled, terms)
            | _sandwich_sums(plan, scaled, variances)
        )
        roots = np.sqrt(scaled.shares)
        if not (plan.time or plan.frequency):
            sums |= _serial_sums(estimate, plan, scaled, roots)
        if plan.seeks_replicates:
            sums["cells"] = Cells.of(piece, _with_levels(keys, block), residuals, estimate.weights(block))
        return Examined(
            sums=sums,
            values=stats.values[:_KEY],
            weights=weights,
            e=scaled.e,
            roots=roots,
            leverage=scaled.leverage,
            variances=variances,
            contrasts=scaled.contrasts,
            basis=scaled.basis,
        )

    @property
    def y_scale(self) -> float:
        """The size of y, usually its standard deviation, in the scaled units of the residuals."""
        moments = self.estimate.moments
        size = moments.sd[RESPONSE] or abs(moments.mean[RESPONSE]) or 1.0
        return float(size * self.estimate.coordinates.scale[RESPONSE])

    @property
    def e_scale(self) -> float:
        return float(np.sqrt(self.estimate.rss / self.estimate.n or 1.0))

    def _whitened(self, block: Block, stats: RowStatistics) -> Basis | None:
        if self.estimate.is_wide:
            return None
        if stats.q is None:
            return ImplicitBasis(
                block, self.estimate.coordinates, self.whitening, self._about_zero, stats.squared_norms
            )
        return DenseBasis(stats.q)

    def _variance_basis(self, block: Block) -> Basis:
        if block.is_dense:
            return DenseBasis(self.estimate.row_statistics(block, self._variance_map).values)
        return ImplicitBasis(block, self.estimate.coordinates, self._variance_map)

    @cached_property
    def linear_map(self) -> LinearMap:
        """The map to the fitted value, residual and key; standardised y and columns to square; and contrasts."""
        estimate = self.estimate
        both = estimate.fitted_residual_map.matrix
        standardised = _standardising(estimate, np.array([RESPONSE, *self.plan.squared.values()]))
        first = len(both.hi) + 1 + len(standardised)
        loadings = self.plan.contrasts.loadings
        matrix = DD.of(
            np.vstack([both.hi, _row_hash(estimate), standardised, np.zeros((len(loadings), both.hi.shape[1]))])
        )
        matrix[:_KEY] = both
        is_exact = np.arange(len(matrix.hi)) <= _KEY
        if len(loadings) and self.whitening.is_exact.any():
            matrix[first:, PREDICTORS] = DD.of(loadings) @ self.whitening.matrix
            is_exact[first:] = True
        elif len(loadings):
            matrix.hi[first:, PREDICTORS] = loadings @ self.whitening.matrix.hi
        return LinearMap(matrix, is_exact)

    @cached_property
    def whitening(self) -> LinearMap:
        whitening = self.estimate.whitening
        return LinearMap(whitening.matrix * np.sqrt(self.estimate.scaled_weight), whitening.is_exact)

    @cached_property
    def _about_zero(self) -> LinearMap:
        return about_zero(self.whitening, self.estimate.coordinates)

    @cached_property
    def _variance_map(self) -> LinearMap:
        columns = np.flatnonzero(_variance_regressors(self.estimate, self.plan))
        return LinearMap.of(DD.of(_standardising(self.estimate, columns)), exact=False)


def _standardising(estimate: Estimate, columns: Ints) -> Floats:
    """The (columns, m) combinations that give (x - mean) / sd for each column."""
    moments = estimate.moments
    coordinates = estimate.coordinates
    sd = np.where(moments.sd > _SMALLEST_SD, moments.sd, 1.0)[columns]
    combinations = np.zeros((len(columns), len(moments.sd)))
    combinations[:, ONES] = (coordinates.origin - moments.mean)[columns] / sd
    combinations[np.arange(len(columns)), columns] = 1 / (sd * coordinates.scale[columns])
    return combinations


def _row_hash(estimate: Estimate) -> Floats:
    """A random combination of the columns of X, (m,), whose value serves as a hash of a row of X."""
    sd = estimate.moments.sd * estimate.coordinates.scale
    key: Floats = np.random.default_rng(0).uniform(1, 2, len(sd)) / np.where(sd > _SMALLEST_SD, sd, np.inf)
    key[RESPONSE] = 0.0
    return key


def _with_levels(keys: Floats, block: Block) -> Floats:
    """The keys with the absorbed factors' levels hashed in, since replicates must share those too."""
    factors: list[Codes | Floats] = []
    if block.taken_out:  # a slope's entries tell apart the values of its variable within a level
        for factor in range(len(block.taken_out.codes)):
            (levels, _), *slopes = block.taken_out.entries(block, factor)
            factors += [levels, *(values for _, values in slopes)]
    for multiple, codes in zip(np.random.default_rng(1).uniform(1, 2, len(factors)), factors, strict=True):
        keys = keys + multiple * codes
    return keys


def _reset_sums(plan: Plan, scaled: _ScaledRows, block: Block) -> dict[str, object]:
    """The cross-products for RESET, of the model's columns and some extra ones.

    Those are the ones, fitted^2, fitted^3, the squares, the linear terms of any that the basis lacks, and the
    residuals.
    """
    f = scaled.f
    residuals = scaled.e * np.sqrt(scaled.copies / scaled.shares if plan.weighted else 1 / scaled.shares[0])
    linear = scaled.squared[[name in plan.left_out for name in plan.squared]]
    extra = np.vstack([np.ones(len(f)), f, f, scaled.squared, linear, residuals])
    powers = extra[1 : len(extra) - len(linear) - 1]
    powers *= powers
    extra[_CUBE] *= f
    is_orthonormal = scaled.basis is not None and not plan.penalised
    products = Products.of(scaled.basis or DenseBasis(f[None]), extra, scaled.shares, is_orthonormal=is_orthonormal)
    if not plan.absorbed:
        return {"curve": products}
    from leastwise.checks.auxiliary import ExtraColumnSums

    return {"curve": products, "trials": ExtraColumnSums.of(block, extra, scaled.shares)}


def _moment_sums(estimate: Estimate, plan: Plan, scaled: _ScaledRows, terms: Basis | None) -> dict[str, object]:
    """The sums of the residuals' powers 0 to 4, and those for regressing e^2 on `terms` and on the fitted values."""
    e = scaled.e
    copies = scaled.copies
    f = scaled.f
    if plan.has_small_groups:
        # Small groups shrink their residuals, by unequal amounts, and a row that is alone has none.
        has_residual = scaled.leverage < FULL_LEVERAGE
        e = e * np.sqrt(estimate.df_resid / estimate.n / np.where(has_residual, 1 - scaled.leverage, np.inf))
        copies = np.where(has_residual, copies, 0.0)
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


def _hc2_variances(estimate: Estimate, scaled: _ScaledRows) -> Floats:
    """Each row's variance e^2 / (1 - h), as in HC2. One of leverage 1 has no residual, and gets the common variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        variances: Floats = scaled.e * scaled.e / (1 - scaled.leverage)
    variances[scaled.leverage > FULL_LEVERAGE] = estimate.n / max(estimate.df_resid, 1)
    return variances


def _sandwich_sums(plan: Plan, scaled: _ScaledRows, variances: Floats) -> dict[str, object]:
    """The sums for each contrast's HC2 variance, sum(a^2 variances), and for the variance of that, sum(a^4).

    The other coefficients have no a. They need the whole meat, and their sum(a^4) is bounded by a^2 <= h.
    """
    inflation = 1 / np.maximum(1 - scaled.leverage, 1 / _MOST_INFLATION)
    squares = np.square(scaled.contrasts)
    robust = squares @ (scaled.shares * variances)
    fourth = np.square(squares, out=squares) @ (scaled.shares * scaled.shares / scaled.copies * inflation)
    sums: dict[str, object] = {"robust": robust, "fourth_powers": fourth}
    if scaled.basis and len(plan.other_columns):
        sums["meat"] = scaled.basis.squares(scaled.shares * variances)
        sums["meat_of_leverage"] = scaled.basis.squares(scaled.shares * scaled.leverage * inflation)
    return sums


def _serial_sums(estimate: Estimate, plan: Plan, scaled: _ScaledRows, roots: Floats) -> dict[str, object]:
    basis = scaled.basis or DenseBasis(np.empty((0, len(roots))))
    sums: dict[str, object] = {
        "lagged": Lagged.of(basis, roots, scaled.e, with_trace=needs_correction(estimate.rank, estimate.n))
    }
    if not plan.penalised:
        sums["long_run"] = LongRun.of(scaled.contrasts, roots * scaled.e, estimate.n)
    return sums


def _variance_regressors(estimate: Estimate, plan: Plan) -> Bools:
    """Which columns of [1 X] the squared residuals are regressed on, when some terms have small groups."""
    is_used = estimate.moments.varies(estimate.epsilons)[PREDICTORS]
    for term in plan.small_group_terms:
        is_used[term.columns] = False
    return is_used
