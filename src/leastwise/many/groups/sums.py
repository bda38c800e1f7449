"""Least squares in many groups, summed in one pass and solved together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.adding import added
from leastwise.core import solve
from leastwise.core.block import Block
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.dd import DD
from leastwise.core.gram import Moments
from leastwise.core.group_grams import (
    GroupFactors,
    GroupGrams,
    SortedRows,
    factors_of,
    fitted_by_group,
    moments_of,
    padded_rows,
)
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.simd import as_input
from leastwise.design.layout import Layout
from leastwise.design.spec import Spec
from leastwise.design.terms.base import as_dense
from leastwise.errors import LeastwiseError
from leastwise.estimation.fit_statistics import extrapolation_limits
from leastwise.estimation.least_squares import least_squares
from leastwise.estimation.rounded_decimals import TINY_BESIDE_SD, may_be_rounded
from leastwise.least_squares.covariances.classical import Classical
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.chunks import MAX_FITS, check_fits
from leastwise.many.grouping import NO_GROUP, FaultyBatch, Grouping, Label, PassInfo, label_of
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.statistics import MemberStatistics, least_squares_statistics, total_squares_by_group
from leastwise.passes.audit import CHECKSUM_MODULUS, Audit, Counts, audit, missing_cells
from leastwise.passes.folds import scrambled
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.passes.model_rows import ModelRows, kind_of
from leastwise.sources.columns import Batch, Labels
from leastwise.threads import ordered_map, thread_count

READ, DROPPED, WEIGHTLESS, CHECKSUM, FIRST_COLUMN = range(5)  # the table's columns; the rest count missing cells

_ROWS_A_THREAD = 4_096  # the fewest that are worth one


@dataclass(frozen=True, slots=True)
class GroupCounts:
    """The counts of rows, as a `table` with a row for each group. Missing cells are counted in each of `columns`."""

    columns: tuple[str, ...]
    table: Ints

    @staticmethod
    def of_no_rows(spec: Spec, count: int) -> GroupCounts:
        columns = tuple(name for source in spec.needs() for name in spec.columns_in(source))
        return GroupCounts(columns, np.zeros((count, FIRST_COLUMN + len(columns)), np.int64))

    def take(self, groups: Ints | slice) -> GroupCounts:
        return GroupCounts(self.columns, self.table[groups])

    def with_room_for(self, count: int) -> GroupCounts:
        return GroupCounts(self.columns, np.pad(self.table, ((0, count - len(self.table)), (0, 0))))

    def of_group(self, group: int) -> Counts:
        row = self.table[group].tolist()
        return Counts(
            read=row[READ],
            dropped=row[DROPPED],
            weightless=row[WEIGHTLESS],
            missing={name: count for name, count in zip(self.columns, row[FIRST_COLUMN:], strict=True) if count},
            unused_checksum=row[CHECKSUM] % CHECKSUM_MODULUS,
        )

    def add_batch(self, spec: Spec, audited: Audit, grouping: Grouping, slots: Ints) -> None:
        """Add a batch's counts, in place. Its group g is at row slots[g] of the table."""
        codes = grouping.codes

        def add(column: int, rows: Bools | Ints | slice) -> None:
            self.table[slots, column] += np.bincount(codes[rows] + 1, minlength=len(slots) + 1)[1:]

        if audited.usable is not None:
            is_unused = np.ones(len(codes), dtype=np.bool_)
            is_unused[audited.usable] = False
            self._add_checksums(codes, is_unused, slots)
            is_incomplete = np.zeros(len(codes), dtype=np.bool_)
            for cells in missing_cells(spec, audited.rows):
                is_incomplete[cells.rows] = True
                for k in np.unique(cells.columns).tolist():
                    add(FIRST_COLUMN + self.columns.index(cells.names[k]), cells.rows[cells.columns == k])
            add(DROPPED, is_incomplete)
            add(WEIGHTLESS, is_unused & ~is_incomplete)
        add(READ, slice(None))

    def _add_checksums(self, codes: Ints, is_unused: Bools, slots: Ints) -> None:
        """Add the unused rows to the checksums, numbered within their group as in a fit of that group alone."""
        order, starts = sorted_by_code(codes, len(slots))
        positions = np.flatnonzero(is_unused[order])
        groups = codes[order[positions]]
        numbers = positions - starts[groups] + self.table[slots[groups], READ]
        np.add.at(self.table[:, CHECKSUM], slots[groups], scrambled(numbers).view(np.int64))


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTotals:
    """The sums of a pass by group: one of the `grams` and of the `counts` for each of the `labels`. They add."""

    layout: Layout
    labels: list[Label]
    grams: GroupGrams
    counts: GroupCounts
    pass_info: PassInfo

    def __add__(self, other: GroupTotals) -> GroupTotals:
        if not other.grams.n.any():
            other = replace(other, layout=self.layout)
        layout = self.layout.merged(other.layout) if self.grams.n.any() else other.layout
        positions = {label: k for k, label in enumerate(self.labels)}
        slots = np.array([positions.setdefault(label, len(positions)) for label in other.labels], dtype=np.int64)
        check_fits(len(positions), self.grams.m, most=MAX_FITS)
        grams = self.grams.with_room_for(len(positions))
        grams.add_grams(other.grams, slots)
        counts = self.counts.with_room_for(len(positions))
        counts.table[slots] += other.counts.table
        return GroupTotals(
            layout=layout,
            labels=list(positions),
            grams=grams,
            counts=counts,
            pass_info=self.pass_info + other.pass_info,
        )


@dataclass(frozen=True, kw_only=True)
class _SortedBatch:
    """A batch that has been audited, and whose usable rows are indexed by group."""

    layout: Layout
    audited: Audit
    grouping: Grouping
    rows: SortedRows
    pass_info: PassInfo


@dataclass(frozen=True)
class SumByGroup:
    """The job that sums each group's Gram. It raises LeastwiseError at a factor, or at a bad cell in any group."""

    spec: Spec
    by: tuple[str, ...]

    def __call__(self, batches: Iterator[Batch], _partition: int) -> GroupTotals | None:
        table = None
        for batch in ordered_map(self._sorted, batches):
            table = table or _RunningSums(batch.layout)
            table.add(batch)
        return table.sums() if table else None

    def _sorted(self, batch: Batch) -> _SortedBatch:
        if isinstance(batch, FaultyBatch) and batch.faults:
            raise LeastwiseError(min(batch.faults.values()))
        spec = self.spec
        columns = batch.read()
        rows = ModelRows.of(spec, replace(batch, read={name: columns[name] for name in spec.needs()}.copy))
        if any(isinstance(values, Labels) for values in rows.values):
            raise LeastwiseError("Each group has levels of its own, so they cannot be summed in one array.")
        audited = audit(spec, rows)
        grouping = Grouping.of([columns[name] for name in self.by], batch.length)
        codes = grouping.codes
        if audited.usable is not None:
            codes = np.full(batch.length, NO_GROUP)
            codes[audited.usable] = grouping.codes[audited.usable]
        layout = _observed(spec, rows)
        assert rows.response
        block = Block((*layout.columns(rows.values), as_dense(rows.response)), batch.length)
        values, low_parts = padded_rows(block)
        order, starts = sorted_by_code(codes, len(grouping.values))
        weights = as_input(rows.weights)
        return _SortedBatch(
            layout=layout,
            audited=audited,
            grouping=grouping,
            rows=SortedRows(values=values, low_parts=low_parts, weights=weights, order=order, starts=starts),
            pass_info=PassInfo.of(batch, columns, self.by, grouping),
        )


def _observed(spec: Spec, rows: ModelRows) -> Layout:
    assert rows.response
    variables = tuple(asked.observed(values, None) for asked, values in zip(spec.variables, rows.values, strict=True))
    inputs = {name: kind_of(rows.inputs[name]) for name in spec.predictor_inputs + spec.response_inputs}
    observed = replace(spec, response=spec.response.observed(rows.response, None), variables=variables)
    return Layout.of_every_level(observed, inputs)


class _RunningSums:
    """The sums so far. A group's slot is its position in them, in the order in which the groups turned up."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._has_rows = False
        self._grams = GroupGrams.of_no_rows(0, layout.width + 2)
        self._counts = GroupCounts.of_no_rows(layout.spec, 0)
        self._pass_info: PassInfo | None = None
        self._by_label: dict[Label, int] = {}
        self._by_value: dict[tuple[int | str, ...], int] = {}

    def add(self, batch: _SortedBatch) -> None:
        """Add a batch. Threads divide the groups, so the sums have the same bits for any number of threads."""
        if batch.audited.counts.used:
            self._layout = self._layout.merged(batch.layout) if self._has_rows else batch.layout
            self._has_rows = True
        self._pass_info = added((self._pass_info, batch.pass_info))
        slots = self._slots(batch.grouping.values)
        self._counts.add_batch(self._layout.spec, batch.audited, batch.grouping, slots)
        for _ in ordered_map(partial(self._grams.add_rows, batch.rows, slots), _ranges_by_thread(batch.rows.starts)):
            pass

    def sums(self) -> GroupTotals:
        assert self._pass_info
        used = slice(len(self._by_label))
        return GroupTotals(
            layout=self._layout,
            labels=list(self._by_label),
            grams=self._grams.take(used),
            counts=self._counts.take(used),
            pass_info=self._pass_info,
        )

    def _slots(self, values: Sequence[tuple[int | str, ...]]) -> Ints:
        check_fits(len(values), self._grams.m, most=MAX_FITS)  # before time goes on naming them
        slots = list(map(self._by_value.get, values))
        if None in slots:
            for k, value in enumerate(values):
                if slots[k] is None:
                    self._by_value[value] = self._by_label.setdefault(label_of(value), len(self._by_label))
                    slots[k] = self._by_value[value]
        count = len(self._by_label)
        room = len(self._grams.n)
        if count > room:
            check_fits(count, self._grams.m, most=MAX_FITS)
            room = max(count, room + room // 2)
            self._grams = self._grams.with_room_for(room)
            self._counts = self._counts.with_room_for(room)
        return np.array(slots, dtype=np.int64)


def _ranges_by_thread(starts: Ints) -> list[range]:
    """A range of groups for each thread, all with about the same number of rows."""
    count = max(min(thread_count(), int(starts[-1]) // _ROWS_A_THREAD), 1)
    ends = [*starts.searchsorted(starts[-1] * np.arange(1, count) // count).tolist(), len(starts) - 1]
    return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]


def moments_by_group(grams: GroupGrams) -> Moments:
    """The columns' moments, with a first axis for the groups."""
    moments = moments_of(grams)
    weight = grams.hi[:, ONES, ONES, None]
    return Moments(weight=weight, mean=moments.mean, sd=moments.sd, low=grams.low, high=grams.high)  # type: ignore[arg-type]


def least_squares_by_group(grams: GroupGrams, moments: Moments, layout: Layout) -> BatchedEstimates:
    """Solve each group's normal equations from the LDL' factor of its Gram, in O(groups m^3).

    A group without rows, or that needs scaling or a look at its decimals, has an infinite error.
    """
    has_intercept = layout.spec.has_intercept
    with np.errstate(all="ignore"):
        rounding = np.hypot(moments.mean, moments.sd) * moments.allowance(layout.epsilons()) * np.sqrt(moments.weight)
        factors = factors_of(grams if has_intercept else grams.about_zero(), rounding, intercept=has_intercept)
        is_kept = factors.pivots[:, PREDICTORS] > 0
        slopes = DD(0.0 - factors.y_hi[:, PREDICTORS], 0.0 - factors.y_lo[:, PREDICTORS])
        coef = slopes.hi.copy()
        coef[:, ONES] = 0.0 - factors.constants[:, RESPONSE]
        error = np.where(
            grams.is_ordinary & ~_may_be_aliased(grams, moments, factors), _worst_errors(factors, coef, grams.n), np.inf
        )
        return BatchedEstimates(
            slopes=slopes,
            coef=np.where(is_kept, coef, np.nan),
            deviations=np.sqrt(factors.variances),
            rss=factors.pivots[:, RESPONSE],
            explained=np.square(factors.whitened_coef[:, SLOPES]).sum(axis=1),
            rank=is_kept.sum(axis=1, dtype=np.float64),
            error=np.nan_to_num(error, nan=np.inf, posinf=np.inf),
        )


def _may_be_aliased(grams: GroupGrams, moments: Moments, factors: GroupFactors) -> Bools:
    """The groups with a tiny pivot and long decimals, as `estimation.rounded_decimals` looks for."""
    pivots = factors.pivots[:, X_COLUMNS]
    limits = np.square(TINY_BESIDE_SD * moments.sd[:, X_COLUMNS]) * moments.weight
    is_tiny: Bools = np.asarray(((pivots > 0) & (pivots < limits)).any(axis=1))
    values = np.array([each[is_tiny, X_COLUMNS] for each in (grams.low, grams.high, grams.origin)])
    is_tiny[is_tiny] = may_be_rounded(values).any(axis=(0, 2))
    return is_tiny


def _worst_errors(factors: GroupFactors, coef: Floats, rows: Ints) -> Floats:
    """Each group's largest relative error, among those of its variances, its RSS and its coefficients."""
    of_variances = solve.variance_error_bounds(factors.pivots, factors.pivot_error)
    rss = factors.pivots[:, RESPONSE].copy()
    y_error = factors.pivot_error[:, RESPONSE]
    is_saturated = (rss == 0) & (rows <= np.count_nonzero(factors.pivots, axis=1))  # so its RSS is truly zero
    squared_errors = factors.variances * (of_variances * y_error)[:, None]
    of_rss, of_coef = solve.relative_errors(rss, np.where(is_saturated, 0.0, y_error), coef, squared_errors)
    return np.asarray(np.maximum.reduce([of_variances, of_rss, of_coef]))


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedGroups:
    """The least-squares fits of groups that were solved together. They share one `layout`, which has no factor."""

    layout: Layout
    grams: GroupGrams
    counts: GroupCounts
    estimates: BatchedEstimates

    @staticmethod
    def of(layout: Layout, grams: GroupGrams, counts: GroupCounts) -> SolvedGroups:
        estimates = least_squares_by_group(grams, moments_by_group(grams), layout)
        return SolvedGroups(layout=layout, grams=grams, counts=counts, estimates=estimates)

    def take(self, groups: Ints) -> SolvedGroups:
        return SolvedGroups(
            layout=self.layout,
            grams=self.grams.take(groups),
            counts=self.counts.take(groups),
            estimates=self.estimates.take(groups),
        )

    def statistics(self) -> MemberStatistics:
        are_frequencies = self.layout.spec.roles.weights_are_frequencies
        return least_squares_statistics(
            self.layout,
            self.estimates,
            total_squares_by_group(moments_by_group(self.grams), self.layout),
            n=np.round(self.grams.hi[:, ONES, ONES]) if are_frequencies else self.grams.n.astype(np.float64),
            dropped=self.counts.table[:, DROPPED].astype(np.float64),
            residual_scale=1.0,
        )

    def parts(self, group: int) -> OLSParts:
        """The parts of one group's fit, by the code that fits one Gram, which repeats the same arithmetic."""
        counts = replace(self.counts.of_group(group), is_of_a_group=self.layout.spec.where is not None)
        grams = Grams(self.layout, {ALL_ROWS: self.grams.gram(group)}, counts, decimal_epsilons=np.zeros(self.grams.m))
        fitted = least_squares(grams, None)
        return OLSParts(
            layout=self.layout,
            counts=grams.counts,
            estimate=fitted.estimate,
            error=fitted.error,
            log_weight=grams.total.log_weight,
            covariance=Classical(fitted.estimate),
        )

    @property
    def is_aliased(self) -> Bools:
        return np.asarray(np.isnan(self.estimates.coef[:, SLOPES]).any(axis=1))

    def fitted(self, block: Block, groups: Ints) -> tuple[Floats, Bools]:
        """Each row's fitted value by its group's model, and which cells are far out, as `Estimate.far_outside`."""
        values, low_parts = padded_rows(block)
        origin = self.grams.origin if self.layout.spec.has_intercept else np.zeros(self.grams.origin.shape)
        exact = DD.of(values) if low_parts is None else DD(values, low_parts)
        fitted = fitted_by_group(exact, groups, origin, self.estimates.slopes)
        low, high = extrapolation_limits(self.grams.low[:, X_COLUMNS], self.grams.high[:, X_COLUMNS])
        x = values[:, ONES + 1 : block.m]
        return fitted, (x < low[groups]) | (x > high[groups])
