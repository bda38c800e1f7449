"""The bias correction of the cluster-robust CR2 and CR3, from each cluster's block H_gg of the hat matrix.

A clustered meat is sum(s s') over the clusters, with the score s = Q_g'e_g for the whitened rows Q_g and the residuals
e_g. CR2 and CR3 use Q_g'(I - H_gg)^-p e_g instead, with p = 1/2 and 1 (Bell and McCaffrey, 2002). That is (I - A)^-p s
for the k x k Gram A = Q_g'Q_g, so nothing is ever rows x rows.

Along an eigenvector of A whose eigenvalue is 1, the fit passes through the cluster's rows whatever their errors, and no
multiple of the residuals can bring those back. Such directions are called unobserved here, and are found for the other
clustered estimators and for HAC's periods too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import Role
from leastwise.design.terms.absorbed import Levels
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances import cluster_grams
from leastwise.least_squares.covariances.cluster_grams import NO_GROUP, GramBatch, GroupGrams, absorbed_leverage
from leastwise.least_squares.covariances.satterthwaite import (
    DegreesOfFreedom,
    Satterthwaite,
    SatterthwaiteBound,
    triangle_size,
)
from leastwise.least_squares.covariances.square_roots import (
    NEARLY_ONE,
    Root,
    ScoreSums,
    inflated_by_weight,
    pivoted_cholesky,
    root_of_scores,
)
from leastwise.passes.groups import SumsByGroup
from leastwise.passes.level_sums import non_nested_factors
from leastwise.sources.columns import Column
from leastwise.threads import ordered_map

MOST_EXACT_CELLS = 2**20  # clusters x k (k + 1) / 2, up to which each is adjusted and the degrees of freedom are exact
LOW_LEVERAGE = 0.01  # past that, a cluster whose leverages add up to less is only scaled
_ONE = 1 - 1e-8  # an eigenvalue beyond this is 1, as far as rounding lets us tell
_NEGLIGIBLE_IF_CROSSED = (
    0.1  # the total leverage under which a group holds too little of any contrast for that to matter
)
_HALVES = 2
_MOST_LEVEL_CELLS = 2**23  # pairs of a cluster and an absorbed level, times k
_SMALL_NORM = 0.1  # of A, under which a power series is quicker than its eigenvectors
_SMALL_NORM_IF_WIDE = 0.7
_WIDE = 40  # columns
_SERIES_ERROR = 1e-14
_RANK_TOLERANCE = 1e-12  # of a Gram's largest eigenvalue


def unobserved_directions(sums: ScoreSums, role: Role, root: Root) -> Floats:
    """A root, (any, k), of the part of the covariance that the residuals of the `role`'s groups do not show."""
    factors = non_nested_factors(sums.rows.layout, sums.nesting, role)
    totals = _TotalLeverages.of(sums.leverages[role])
    chosen = totals.above(_NEGLIGIBLE_IF_CROSSED if factors else NEARLY_ONE)
    rank = len(sums.size)
    if not factors and len(chosen) * rank**2 > MOST_EXACT_CELLS and _cleared_by_pooling(sums, role, totals, chosen):
        return np.empty((0, rank))
    hat = _HatBlocks.of(sums, role, totals, chosen, factors, power=0.0)
    unspanned = _unspanned(hat, totals, sums, root)
    return hat.inflated_unobserved(totals, sums.estimate) if unspanned is None else unspanned


def _cleared_by_pooling(sums: ScoreSums, role: Role, totals: _TotalLeverages, chosen: Ints) -> bool:
    """Whether the groups, pooled into two, have no unobserved direction. No group's Gram exceeds that of its half."""
    over = cluster_grams.by_value(
        sums.estimate, sums.rows, role, totals.values[chosen], np.arange(len(chosen)) % _HALVES
    )
    grams = cluster_grams.group_grams(sums.estimate, over, _HALVES)
    is_whole = sum(len(batch.groups) for batch in grams.batches) == _HALVES
    return is_whole and not any(len(_adjustment(grams, None, 0.0, batch).owners) for batch in grams.batches)


def adjusted_root(sums: ScoreSums, role: Role, power: float, scale: float) -> Root:
    """The root of the CR2 or CR3 meat. A cluster not adjusted by its Gram has its score multiplied by `scale`."""
    rank = len(sums.size)
    factors = non_nested_factors(sums.rows.layout, sums.nesting, role)
    totals = _TotalLeverages.of(sums.leverages[role])
    chosen = totals.above(-1.0 if _adjusts_all(sums, len(totals.traces), factors) else LOW_LEVERAGE)
    if role not in sums.hat_blocks:
        sums.hat_blocks[role] = _HatBlocks.of(sums, role, totals, chosen, factors, power=power)
    hat: _HatBlocks = sums.hat_blocks[role]
    by_cluster: SumsByGroup = sums.by_group.merged()
    if len(hat.examined):
        places = np.full(len(totals.traces) + 1, NO_GROUP)
        places[hat.examined] = np.arange(len(hat.examined))
        total = np.zeros(rank)
        scores = _adjusted_scores(
            hat, sums, by_cluster, places[totals.positions_of(by_cluster.tables[0])], scale, total
        )
        root = replace(root_of_scores(scores, sums.size), total=total / sums.size)
    else:
        root = root_of_scores(by_cluster, sums.size)
        root = replace(root, rows=root.rows * scale)
    unspanned = _unspanned(hat, totals, sums, root)
    degrees = _satterthwaite(hat, totals, hat.unobserved(rank) if unspanned is None else unspanned) if rank else None
    unobserved = hat.inflated_unobserved(totals, sums.estimate) if unspanned is None else unspanned
    return replace(root, unobserved=unobserved, degrees=degrees)


def _adjusts_all(sums: ScoreSums, clusters: int, factors: list[int]) -> bool:
    """Whether to adjust every cluster, and not only those of high leverage.

    Absorbed levels that cross the clusters matter to the others only if each level lies in few, as matched pairs do.
    """
    rank = len(sums.size)
    if not factors:
        return clusters * triangle_size(rank) <= MOST_EXACT_CELLS
    assert sums.rows.layout.effects
    levels = sum(len(sums.rows.layout.effects.levels[factor]) for factor in factors)
    cells = min(clusters * levels, sums.estimate.n)
    return levels > LOW_LEVERAGE * clusters and max(cells, clusters * rank) * rank <= _MOST_LEVEL_CELLS


@dataclass(frozen=True)
class _TotalLeverages:
    """Each group's value, the sum of its rows' leverages in Q, which is the trace of its A, and its weight."""

    values: Column
    traces: Floats
    weights: Floats

    @staticmethod
    def of(summed: SumsByGroup) -> _TotalLeverages:
        merged = summed.merged()
        return _TotalLeverages(merged.tables[0], *merged.totals().T)

    def above(self, least: float) -> Ints:
        """The positions of the groups whose trace is over `least`, largest first, and of one with most of the weight.

        Fixed effects may take nearly all of that one's leverage.
        """
        positions = np.flatnonzero((self.traces > least) | (self.weights > self.weights.sum() / _HALVES))
        return positions[np.argsort(-self.traces[positions], kind="stable")]

    def positions_of(self, values: Column) -> Ints:
        return Levels((self.values,)).find([values], 0).astype(np.int64)


@dataclass(frozen=True)
class _Adjustment:
    """The adjustment of a batch of groups: a score s becomes s + `change` @ s, with `change` (c, a, a).

    `change` is None for p = 0, and for wide Grams of at most this `norm`, whose series is quicker on s than on I.
    `unobserved`, (any, a), has a row for each such direction, and `owners` its group's place in the batch.
    """

    batch: GramBatch
    change: Floats | None
    unobserved: Floats
    owners: Ints
    norm: float = 0.0


@dataclass(frozen=True)
class _HatBlocks:
    """The blocks H_gg of the `examined` groups, numbered in that order. `level_roots` is `AbsorbedLeverage.roots`."""

    examined: Ints
    grams: GroupGrams
    adjustments: list[_Adjustment]
    power: float
    is_crossed: bool = False
    level_roots: Floats | None = None

    @staticmethod
    def of(
        sums: ScoreSums, role: Role, totals: _TotalLeverages, chosen: Ints, factors: list[int], *, power: float
    ) -> _HatBlocks:
        """Compute the blocks of as many of the `chosen` groups as there is room for."""
        estimate = sums.estimate
        if not (len(chosen) and len(sums.size)):
            return _HatBlocks(chosen[:0], GroupGrams([]), [], power)
        over = cluster_grams.by_value(estimate, sums.rows, role, totals.values[chosen], np.arange(len(chosen)))
        grams = cluster_grams.group_grams(estimate, over, len(chosen))
        examined = chosen[: sum(len(batch.groups) for batch in grams.batches)]
        if not factors:
            adjustments = ordered_map(partial(_adjustment, grams, None, power), grams.batches)
            return _HatBlocks(examined, grams, list(adjustments), power)
        absorbed = absorbed_leverage(estimate, sums.rows, over, len(examined), factors)
        adjustments = ordered_map(partial(_adjustment, grams, absorbed.grams, power), grams.batches)
        return _HatBlocks(examined, grams, list(adjustments), power, is_crossed=True, level_roots=absorbed.roots)

    def unobserved(self, rank: int) -> Floats:
        rows = [np.empty((0, rank))]
        for each in self.adjustments:
            columns = each.batch.columns
            rows.append(self.grams.whitened_rows(None if columns is None else columns[each.owners], each.unobserved))
        return np.concatenate(rows)

    def inflated_unobserved(self, totals: _TotalLeverages, estimate: Estimate) -> Floats:
        """The unobserved directions, as a `Sandwich` takes them."""
        owners = np.concatenate([self.examined[:0], *(each.batch.groups[each.owners] for each in self.adjustments)])
        weights = totals.weights[self.examined[owners]]
        return inflated_by_weight(self.unobserved(estimate.whitening.count), weights, estimate, len(totals.traces))

    def changes(self, scores: Floats) -> Floats:
        """What the adjustment adds to the (groups, k) whitened scores."""
        changes = np.empty_like(scores)
        for each in self.adjustments:
            batch = each.batch
            change = self._change_of(each, self.grams.projected(batch, scores[batch.groups])[:, :, None])
            changes[batch.groups] = self.grams.whitened_rows(batch.columns, change[:, :, 0])
        return changes

    def _change_of(self, adjustment: _Adjustment, columns: Floats) -> Floats:
        """((I - A)^-p - I) times each group's `columns`."""
        if adjustment.change is not None:
            return adjustment.change @ columns
        grams = adjustment.batch.grams
        metric = self.grams.metric(adjustment.batch)
        return _binomial_series(
            grams @ columns, lambda total: grams @ _times_metric(metric, total), self.power, adjustment.norm
        )

    def moments(self, basis: Floats | None, levels: Floats | None) -> tuple[Floats, Floats]:
        """D_g and B_g of `Satterthwaite`, within the `basis`. The `levels` are (groups, any, k) roots of K_g."""
        grams = self.grams if basis is None else self.grams.within(basis)
        diagonals = []
        couplings = []
        for each in self.adjustments:
            batch = each.batch
            adjusted = batch.grams + self._change_of(each, _times_metric(self.grams.metric(batch), batch.grams))
            diagonal = adjusted if self.power == 1 else batch.grams
            if len(each.owners) and self.power != 1:
                diagonal = diagonal.copy()
                np.subtract.at(diagonal, each.owners, each.unobserved[:, :, None] * each.unobserved[:, None, :])
            diagonals.append(grams.whitened(batch, diagonal))
            coupling = grams.whitened(batch, adjusted)
            if levels is not None:
                level_roots = levels[batch.groups]
                coupling = np.concatenate([coupling, level_roots + self._change_of(each, level_roots.mT).mT], axis=1)
            couplings.append(coupling)
        return np.concatenate(diagonals), np.concatenate(couplings)


def _times_metric(metric: Floats | None, matrices: Floats) -> Floats:
    return matrices if metric is None else metric @ matrices


def _adjustment(grams: GroupGrams, absorbed: Floats | None, power: float, batch: GramBatch) -> _Adjustment:
    """Find (I - A)^-p - I by a power series for groups of small leverage, and by eigenvectors for the others."""
    metric = grams.metric(batch)
    change = np.empty_like(batch.grams) if power else None
    needs_vectors = np.arange(len(batch.groups))
    if absorbed is None:
        product = _times_metric(metric, batch.grams).mT
        norms = np.sqrt(np.abs(np.einsum("gij,gji->g", product, product)))
        if power and batch.grams.shape[1] > _WIDE and norms.max() < _SMALL_NORM_IF_WIDE:
            return _Adjustment(batch, None, batch.grams[:0, 0], needs_vectors[:0], float(norms.max()))
        is_small = norms < (_SMALL_NORM if power else NEARLY_ONE)
        needs_vectors = np.flatnonzero(~is_small)
        if power and is_small.any():
            change = _binomial_series(batch.grams, product.__matmul__, power, float(norms[is_small].max()))
    values, directions, duals = _hat_spectrum(
        batch.grams[needs_vectors],
        None if metric is None else metric[needs_vectors],
        None if absorbed is None else absorbed[batch.groups[needs_vectors]],
    )
    is_unobserved = values > (_ONE if power else NEARLY_ONE)
    if change is not None:
        gains = np.where(is_unobserved, -1.0, np.expm1(-power * np.log1p(-values.clip(0.0, _ONE))))
        change[needs_vectors] = (directions.mT * gains[:, None]) @ duals
    return _Adjustment(batch, change, directions[is_unobserved], needs_vectors[is_unobserved.nonzero()[0]])


def _binomial_series(first: Floats, times_gram: Callable[[Floats], Floats], power: float, norm: float) -> Floats:
    """((I - A)^-p - I) x = (p + p (p + 1) / 2 A + ...) A x, by Horner's rule. `first` is A x."""
    count = max(math.ceil(math.log(_SERIES_ERROR) / math.log(max(norm, _SERIES_ERROR))) - 1, 1)
    coefficients = np.cumprod((power + np.arange(count)) / np.arange(1, count + 1))
    total = coefficients[-1] * first
    for coefficient in coefficients[-2::-1]:
        total = times_gram(total)
        total += coefficient * first
    return np.asarray(total)


def _hat_spectrum(grams: Floats, metric: Floats | None, absorbed: Floats | None) -> tuple[Floats, Floats, Floats]:
    """The eigenvalues of H_gg within the span of Q_g, (c, a), and two (c, a, a) arrays with a row for each.

    The first has Q_g'v for each unit eigenvector v. The second takes a group's score to v'e_g.
    """
    values, vectors = np.linalg.eigh(grams)
    values = (
        np.where(values > _RANK_TOLERANCE * values[:, -1:], values, 0.0) if absorbed is not None else values.clip(0.0)
    )
    roots = np.sqrt(values)[..., None] * vectors.mT
    if metric is not None:
        values, vectors = np.linalg.eigh(roots @ metric @ roots.mT)
        roots = vectors.mT @ roots
    duals = roots / np.where(values > 0, values, np.inf)[..., None]
    if absorbed is None:
        return values, roots, duals
    values, vectors = np.linalg.eigh(roots @ roots.mT + duals @ absorbed @ duals.mT)
    return values, vectors.mT @ roots, vectors.mT @ duals


def _adjusted_scores(
    hat: _HatBlocks, sums: ScoreSums, by_cluster: SumsByGroup, places: Ints, scale: float, total: Floats
) -> Iterator[Floats]:
    """Yield the clusters' adjusted scores, the examined ones last, and add the unadjusted scores to `total`."""
    examined = np.empty((len(hat.examined), len(total)))
    start = 0
    for run in by_cluster.runs():
        run_places = places[start : start + len(run)]
        start += len(run)
        total += run.sum(axis=0)
        examined[run_places[run_places != NO_GROUP]] = run[run_places != NO_GROUP]
        yield run[run_places == NO_GROUP] * scale
    yield examined + sums.along_axes(hat.changes(sums.whitened(examined)))


def _unspanned(hat: _HatBlocks, totals: _TotalLeverages, sums: ScoreSums, root: Root) -> Floats | None:
    """The unobserved directions as the scores show them, where there was no room to examine every suspect group.

    If the scores span fewer dimensions than the groups could, all that they leave out is unobserved. Otherwise None.
    """
    rank = len(sums.size)
    if len(hat.examined) < len(totals.above(NEARLY_ONE)):
        _, sizes, vectors = np.linalg.svd(sums.whitened(root.rows * sums.size))
        spanned = np.count_nonzero(sizes > math.sqrt(_RANK_TOLERANCE) * sizes.max(initial=0.0))
        if spanned < min(len(totals.traces) - 1, rank):
            return np.asarray(vectors[spanned:])
    return None


def _satterthwaite(hat: _HatBlocks, totals: _TotalLeverages, unobserved: Floats) -> DegreesOfFreedom:
    """The Satterthwaite degrees of freedom: exact if every cluster was examined and they fit, or else a bound."""
    clusters = len(totals.traces)
    rank = unobserved.shape[1]
    visible = rank if hat.is_crossed else rank - len(unobserved)
    if len(hat.examined) == clusters and 0 < clusters * triangle_size(visible) <= MOST_EXACT_CELLS:
        basis = None
        if visible < rank:  # a projection's pivoted Cholesky factor is an orthonormal basis of its range
            upper, order = pivoted_cholesky(np.eye(rank) - unobserved.T @ unobserved, 0.5 / rank)
            basis = upper.take(np.argsort(order), axis=1)
        return Satterthwaite.of(*hat.moments(basis, _compressed_levels(hat.level_roots)), basis)
    others = np.delete(totals.traces, hat.examined) / rank
    matrix = hat.grams.sum_of_squares(rank) + (others @ others) * np.eye(rank)
    return SatterthwaiteBound(matrix=matrix, squared_traces=float(totals.traces @ totals.traces))


def _compressed_levels(roots: Floats | None) -> Floats | None:
    """The `roots`, rotated into at most groups x k rows, none of one level alone. None if that is still too many."""
    if roots is None:
        return None
    count, levels, rank = roots.shape
    if count * min(levels, count * rank) * rank > MOST_EXACT_CELLS:
        return None
    rotated = np.asarray(np.linalg.qr(roots.transpose(1, 0, 2).reshape(levels, count * rank), mode="r"))
    return rotated.reshape(-1, count, rank).transpose(1, 0, 2)
