"""Fit a model to each window: together where its Gram is all that is needed, and otherwise singly.

A window that is fitted singly is shown only its own rows, so whatever it learns, such as knots, fills or an alpha,
holds nothing of its future.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.group_grams import padded_rows
from leastwise.core.jit import Bools, Ints
from leastwise.core.simd import as_input
from leastwise.core.solve import TOLERANCE
from leastwise.core.window_sums import WindowRows
from leastwise.design.fixed_effects import refuse_absorbed
from leastwise.design.layout import Layout
from leastwise.design.terms.factor import FactorTerm
from leastwise.design.terms.numeric import untrained_scales
from leastwise.errors import LeastwiseError, counted, option, quoted
from leastwise.many.binding import ManyModels, many_models
from leastwise.many.call import Method, as_a_group, no_groups
from leastwise.many.chunks import MAX_CELLS, MAX_SINGLY_FITTED, GroupSource, RowChunk, all_rows, check_fits
from leastwise.many.grouping import NO_GROUP, KeyColumn, PassInfo, label_of
from leastwise.many.groups.fitting import needs_no_training
from leastwise.many.groups.rows import WIDEST_GROUP
from leastwise.many.groups.sums import GroupedBatch
from leastwise.many.members import JointFit
from leastwise.many.windows.fits import RollingFits
from leastwise.many.windows.members import ROW, WindowParts
from leastwise.many.windows.periods import Spans, Windows, periods_of
from leastwise.many.windows.solver import WindowEquations
from leastwise.model.intervals import NO_CALIBRATION
from leastwise.model.options import SummedModels
from leastwise.model.parts import FitParts
from leastwise.model.summary import Summary
from leastwise.passes import guards
from leastwise.passes.audit import Audit, Counts
from leastwise.passes.binding import Extras, learn
from leastwise.passes.dataset import Dataset
from leastwise.passes.grams import Grams
from leastwise.sources.columns import Labels
from leastwise.validation.row_splits import FIRST_ROWS
from leastwise.validation.schemes import ListedSplits
from leastwise.validation.search import Selection

_MOST_SINGLE_ROWS = 10**8  # in all the windows that are fitted singly


def fit_windows(
    model: Any, data: Any, extras: Extras, by: Any, method: Method, *, window: Any, intercept: bool
) -> RollingFits:
    """Fit a model to each full window of so many periods, in each group."""
    if not isinstance(window, Integral) or isinstance(window, bool) or int(window) < 1:
        raise LeastwiseError(f"{option('window')} is {quoted(window)}. Give a whole number of periods, 1 or more.")
    if isinstance(model, Summary | SummedModels):
        raise LeastwiseError(f"A summary holds no periods, so it takes no {option('window')}. Fit from the data.")
    models = many_models(model, data, extras, by, intercept=intercept)
    _refuse_unsupported(models, method)
    rows = _Rows.of(models, all_rows(models.source, models.needs([models.spec])), int(window))
    joint = _solved_together(models, method, rows)
    is_left = np.ones(len(rows.windows), dtype=np.bool_)
    if joint:
        is_left[joint.positions] = False
    singles, failures = _fitted_singly(models, method, rows, np.flatnonzero(is_left))
    parts = WindowParts(
        kind=method.kind,
        formula=models.formula,
        where=models.where.text if models.where else None,
        by=(*models.by, models.spec.roles.time or ROW),
        labels=rows.windows,
        responses=(models.spec.response.name,),
        has_responses=False,
        pass_info=rows.pass_info,
        joint_fits=(joint,) if joint else (),
        singles=singles,
        failures=failures,
    )
    if len(failures) == parts.count:
        raise LeastwiseError(f"No window could be fitted. For {parts.name_of(0)}: {failures[0]}")
    return RollingFits(parts)


def _refuse_unsupported(models: ManyModels, method: Method) -> None:
    spec, window = models.spec, option("window")
    if not method.may_absorb:
        refuse_absorbed(spec)
    if models.has_responses:
        raise LeastwiseError(f"{window} takes one response. Fit each by itself.")
    if models.source.remote:
        raise LeastwiseError(f"{window} holds the rows in memory, so it does not run on Dask or Spark. Collect them.")
    if isinstance(method.scheme, ListedSplits):
        raise LeastwiseError(
            f"The splits in cv number the rows of all the data, and with {window} each model has only its own. "
            f"Give {option('cv', 'forward')} or a number of folds."
        )
    if any(untrained_scales(spec.response.expression)):
        raise LeastwiseError(f"scale() would give each {window} a response in other units. Remove it from the left.")
    if not spec.roles.time:
        models.source.require_order(window, f"Or name the column of times, as {option('time')}.")
    elif spec.roles.time.column in models.by_columns:
        raise LeastwiseError(f"{option('by')} names the column of times, so no group has two periods. Remove it there.")


@dataclass(frozen=True, eq=False, kw_only=True)
class _Rows:
    """The `windows` in a chunk. Their `spans` are in the rows `used`, or else in all."""

    chunk: RowChunk
    audited: Audit
    used: Ints | None
    spans: Spans
    windows: Windows
    pass_info: PassInfo

    @staticmethod
    def of(models: ManyModels, chunk: RowChunk, length: int) -> _Rows:
        grouping = chunk.grouping(models.by_columns)
        pass_info = chunk.pass_info(models.by_columns, grouping)
        if not grouping.values:
            raise no_groups(pass_info)
        for fault in chunk.faults(grouping).values():
            raise fault
        spec = learn(models.spec, GroupSource(chunk, None))  # only to tell which rows are complete
        batch = GroupedBatch.of(spec, chunk.as_batch(), chunk.columns, grouping)
        used = np.flatnonzero(batch.codes != NO_GROUP) if batch.codes.min() == NO_GROUP else None
        if used is not None and not len(used):
            raise LeastwiseError("No row has all its values and a positive weight. Remove the columns with most gaps.")
        labels = list(map(label_of, grouping.values))
        numbers = {label: k for k, label in enumerate(pass_info.in_order(labels))}
        groups = np.array([numbers[label] for label in labels])[batch.codes if used is None else batch.codes[used]]
        periods, times, has_gaps, key = None, None, False, KeyColumn()
        if time := spec.roles.time:
            column = chunk.columns[time.column]
            periods, times, has_gaps = periods_of(column if used is None else column[used], time.column)
            key = KeyColumn.of(column, chunk.batches[0])
        spans = Spans.of(groups, periods, min(length, len(groups) + 1))
        if not len(spans.stops):
            count = int(np.bincount(groups).max()) if periods is None else int(periods.max()) + 1
            cause = "no group spans so many periods" if models.by else f"the rows have {counted(count, 'period')}"
            raise LeastwiseError(f"{option('window')} is {length:,}, and {cause}. Give a shorter one.")
        lasts = spans.rows(spans.stops - 1)
        if periods is None:
            ends = lasts if used is None else used[lasts]
            ends = ends if chunk.numbers is None else chunk.numbers[ends]
        else:
            ends = periods[lasts]
        windows = Windows(length=length, group_labels=list(numbers), groups=groups[lasts], ends=ends, times=times)
        notes = tuple(_notes(batch.audited.counts, windows, has_gaps=has_gaps))
        counts = replace(pass_info.counts, notes=pass_info.counts.notes + notes)
        pass_info = replace(pass_info, columns=(*pass_info.columns, key), counts=counts)
        return _Rows(chunk=chunk, audited=batch.audited, used=used, spans=spans, windows=windows, pass_info=pass_info)

    def in_order(self) -> Ints | None:
        """The rows of the chunk that the spans count, or None if those are all, as they come."""
        order = self.spans.order
        if order is None or self.used is None:
            return self.used if order is None else order
        return self.used[order]


def _notes(counts: Counts, windows: Windows, *, has_gaps: bool) -> Iterator[str]:
    """Yield what may make a window span more time, or a group have fewer windows, than one would think."""
    causes = ((counts.dropped, "with missing values"), (counts.weightless, "of zero weight"))
    if unused := " and ".join(f"{counted(count, 'row')} {cause}" for count, cause in causes if count):
        if windows.times is None:
            yield f"Dropped {unused}. A window reaches further back to make up for any that it would hold."
        else:
            yield f"Dropped {unused}. A time at which no row is left is not a period."
    if has_gaps:
        yield "The times are unevenly spaced. Each is one period, so some windows span more time than others."
    if short := len(windows.group_labels) - windows.groups_with_any:
        yield f"Left out {counted(short, 'group')} with too few periods for a full window."


def _solved_together(models: ManyModels, method: Method, rows: _Rows) -> JointFit | None:
    """The windows that can be solved together within the tolerance, if the model allows any."""
    spec, search = models.spec, method.search
    needs_rows = spec.roles.cluster_ways or spec.absorbed or spec.offsets or spec.imputes or not needs_no_training(spec)
    if not search or search.scheme or needs_rows or models.source.sparse_width:
        return None
    if method.penalty_for and not search.alpha:
        return None
    evaluated = rows.audited.rows
    order = rows.in_order()
    try:
        layout = evaluated.observed(replace(spec, where=models.where), rows.used).with_baselines()
        for factor in layout.factors.values():
            guards.check_factor(factor, factor.levels, rows.audited.counts.used)
        penalty = method.penalty_for(Grams(layout, {}, Counts(read=0))) if method.penalty_for else None
    except LeastwiseError:
        return None  # fitting the windows singly shows whose fault it is
    if layout.width > WIDEST_GROUP:
        return None
    check_fits(len(rows.windows), layout.width + 2, most=MAX_CELLS, cells_a_column=1)
    block = evaluated.block(layout, order)
    values, low_parts = padded_rows(block)
    selection = None
    if penalty and search.alpha:
        selection = Selection(alpha=search.alpha, is_tuned=False, rule=search.rule, is_default_grid=False, curve=None)
    solved = WindowEquations(
        layout=layout,
        rows=WindowRows(m=block.m, values=values, low_parts=low_parts, weights=as_input(block.weights).copy()),
        starts=rows.spans.starts,
        stops=rows.spans.stops,
        penalty=penalty,
        selection=selection,
    ).solved()
    is_kept = (solved.estimates.error <= TOLERANCE) & _has_levels(layout, rows, every_level=penalty is not None)
    if not is_kept.any():
        return None
    return JointFit(np.flatnonzero(is_kept), solved if is_kept.all() else solved.only(is_kept))


def _has_levels(layout: Layout, rows: _Rows, *, every_level: bool) -> Bools:
    """Which windows have each factor's baseline, or else `every_level`. A fit of any other would code it otherwise.

    Least squares aliases any other level that is absent. Ridge would give it the baseline's effect.
    """
    spans, order = rows.spans, rows.in_order()
    has_levels = np.ones(len(spans.stops), dtype=np.bool_)
    variables = (variable for term in layout.terms for variable in term.variables)
    baselines = {each.name: each.baseline for each in variables if isinstance(each, FactorTerm) and each.baseline}
    for variable, column in zip(layout.spec.variables, rows.audited.rows.values, strict=True):
        if isinstance(variable, FactorTerm) and isinstance(column, Labels):
            codes = column.codes if order is None else column.codes[order]
            for level in variable.levels:
                if every_level or level == baselines.get(variable.name):
                    seen = np.append(0, np.cumsum(codes == column.levels.index(level)))
                    has_levels &= seen[spans.stops] > seen[spans.starts]
    return has_levels


def _fitted_singly(
    models: ManyModels, method: Method, rows: _Rows, windows: Ints
) -> tuple[dict[int, FitParts], dict[int, str]]:
    """The fits of these windows by the code for one model, and the reasons for those that have none."""
    starts, stops = rows.spans.starts[windows], rows.spans.stops[windows]
    if len(windows) > MAX_SINGLY_FITTED or (stops - starts).sum() > _MOST_SINGLE_ROWS:
        raise LeastwiseError(
            f"{counted(len(windows), 'window')} must be fitted one at a time, and the limit is {MAX_SINGLY_FITTED:,} "
            f"with {_MOST_SINGLE_ROWS:,} rows in all. Fit a part of the groups or periods at a time. Windows are "
            "solved together under classical standard errors or one alpha, with terms that learn nothing from the "
            "rows, unless they lack a baseline or fit perfectly."
        )
    order = rows.in_order()
    singles: dict[int, FitParts] = {}
    failures = {}
    for window, start, stop in zip(windows.tolist(), starts.tolist(), stops.tolist(), strict=True):
        source = GroupSource(rows.chunk, np.arange(start, stop) if order is None else order[start:stop])
        try:
            fit = method.fit(Dataset(learn(models.spec, source), source))
        except LeastwiseError as error:
            failures[window] = str(error)
            continue
        if not singles:
            _require_room(len(windows), parts_of(fit), stop - start)
        singles[window] = parts_of(as_a_group(fit, models.where))
    return singles, failures


def _require_room(count: int, first: FitParts, rows: int) -> None:
    """Raise TooManyFits unless there is room for so many fits like the `first`, with any sample of their `rows`."""
    columns = first.layout.width + 2
    sampled = 0 if first.calibration is NO_CALIBRATION else min(rows, FIRST_ROWS)
    check_fits(count, columns, most=MAX_SINGLY_FITTED, cells_a_column=columns + sampled)
