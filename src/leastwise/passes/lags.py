"""Compute lag(), lead() and diff() as further columns of a source, by the value of time within each unit.

The units, the times and the lagged columns are held in memory. So a source must be local, and give its rows in the same
order each time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.jit import Floats, Ints, kernel
from leastwise.design.spec import Panel, Role, Spec
from leastwise.errors import LeastwiseError, listing, option, printable, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.lags import MAX_PERIODS, columns_behind, horizons, lags_in
from leastwise.formula.syntax import Lagged, is_comparison, is_text
from leastwise.passes.groups import Groups, distinct_integers, pairs_of
from leastwise.passes.timeline import calendar_of, on_calendar
from leastwise.sources.base import Source, SourceView
from leastwise.sources.columns import Batch, Column, Kind, Labels, Needs, Numbers
from leastwise.sources.concatenation import concatenated_column, places_of
from leastwise.sources.levels import as_decimals, as_labels, entry_levels
from leastwise.sources.memory import MemorySource
from leastwise.sources.streams import one_pass_only
from leastwise.threads import ordered_map

_FRACTION_TOLERANCE = 0.15  # of a step, for times such as 2020.08 and 2020.17 that stand for twelfths
_NO_ROW = -1


def for_fitting(source: Source, lags: Mapping[str, Lagged], unit: Role | None, time: str) -> tuple[Source, Panel]:
    """The source with a column for each lag, and the panel whose period is the least step within any unit."""
    panel = Panel(unit=unit, time=time)
    table = _Table.of(source, lags, panel)
    index = _Index.of(table, panel)
    return _LaggedSource(source, lags, table, index), index.panel


def for_new_rows(source: Source, spec: Spec, wanted: Sequence[str]) -> Source:
    """The source with a column for each of the `wanted` lags that it does not have already."""
    lags = {name: lag for name, lag in spec.lags.items() if name in wanted and name not in source.names}
    # A lag that cannot be computed is left out, since some callers only look for the response.
    lags = {name: lag for name, lag in lags.items() if _is_needed(spec, name) or _has_columns(source, spec, lag)}
    if not lags:
        return source
    assert spec.panel
    lacking = [name for name in (*spec.panel.columns, *columns_behind(lags.values())) if name not in source.names]
    if lacking:
        name = next(iter(lags))
        raise LeastwiseError(
            f"{quoted(name)} is taken from other periods, and the data has no {listing(map(quoted, lacking))}. "
            f"Give those columns, with the periods that the lags reach; or give a column named {quoted(name)}."
        )
    table = _Table.of(source, lags, spec.panel)
    return _LaggedSource(source, lags, table, _Index.of(table, spec.panel))


def _is_needed(spec: Spec, name: str) -> bool:
    return name in spec.predictor_inputs or name in spec.absorbed_inputs


def _has_columns(source: Source, spec: Spec, lag: Lagged) -> bool:
    assert spec.panel
    return {*spec.panel.columns, *columns_behind([lag])} <= set(source.names)


def in_the_data(spec: Spec, names: Sequence[str]) -> list[str]:
    """The names, with the columns that any lags among them are computed from in their place."""
    lags = [spec.lags[name] for name in names if name in spec.lags]
    if not lags:
        return list(names)
    assert spec.panel
    return [*(name for name in names if name not in spec.lags), *spec.panel.columns, *columns_behind(lags)]


def horizon(spec: Spec) -> int:
    """The most periods ahead of a row that the model reads, which a forecast's training rows must end before."""
    return max([0, *(ahead for lag in spec.lags.values() for _, ahead in horizons(lag))])


def refuse_future_response(spec: Spec) -> None:
    """Raise LeastwiseError if a term holds a later value of the response."""
    of_response = dict(sorted(horizons(spec.response.expression), key=lambda each: each[1]))
    for variable in spec.variables:
        for name, ahead in horizons(variable.expression):
            if ahead > max(of_response.get(name, ahead), 0):
                raise LeastwiseError(
                    f"{quoted(variable.name)} holds the future of the response, so forward folds would not measure a "
                    f"forecast. Remove it, or give {option('cv', 10)}."
                )


@dataclass(frozen=True)
class _Table:
    """Whole `columns` of a source: its units and times, and what its lags read."""

    rows: Batch
    columns: dict[str, Column]

    @staticmethod
    def of(source: Source, lags: Mapping[str, Lagged], panel: Panel) -> _Table:
        name = next(iter(lags))
        if source.remote:
            raise LeastwiseError(
                f"{quoted(name)} is not computed on a cluster. Add it as a column, by the engine's own join of the "
                "table to itself on the unit and the earlier time, and name that column."
            )
        if source.once:
            raise one_pass_only(name)
        source.require_order(name)
        needs: dict[str, Kind | None] = dict.fromkeys([*panel.columns, *columns_behind(lags.values())])
        source.require(list(needs))
        batches = [source.whole_batch(needs)] if isinstance(source, MemorySource) else source.batches(needs)
        parts = list(ordered_map(lambda batch: (replace(batch, read=dict, cells=None), batch.read()), iter(batches)))
        if not parts:
            raise LeastwiseError("The data has no rows. Give at least one.")
        rows = places_of([batch for batch, _ in parts])
        kinds = needs | dict.fromkeys(panel.columns, "label")  # only where the batches disagree
        return _Table(
            rows, {name: concatenated_column(name, [own[name] for _, own in parts], kinds[name]) for name in needs}
        )


@dataclass(frozen=True)
class _Index:
    """The rows that have a unit and a time, in that `order`, and each one's ascending `periods`.

    Between two units the periods jump by more than any lag.
    """

    panel: Panel
    order: Ints
    periods: Ints
    length: int

    @staticmethod
    def of(table: _Table, panel: Panel) -> _Index:
        """Sort the rows. A panel that has no calendar yet gets that of these rows, and their least step."""
        is_lacking = np.logical_or.reduce([table.columns[name].missing() for name in panel.columns])
        if is_lacking.all():
            raise LeastwiseError(f"No row has a value in {listing(map(quoted, panel.columns))}. Fill them in.")
        known = np.flatnonzero(~is_lacking) if is_lacking.any() else None
        *units, times = (
            Groups.of(as_decimals(table.columns[name] if known is None else table.columns[name][known]))
            for name in panel.columns
        )
        zoned = _with_zone(times, table.columns[panel.time], known)
        calendar = panel.calendar or calendar_of(zoned, panel.time)
        ticks, ranks = np.unique(on_calendar(zoned, calendar, panel.time), return_inverse=True)
        while len(units) > 1:
            units[:2] = [pairs_of(*units[:2])[0]]
        keys = ranks[times.codes] + (units[0].codes * len(ticks) if units else 0)
        order, keys = _sorted(keys)
        order = order if known is None else known[order]
        unit_codes, ranks = np.divmod(keys, len(ticks))
        intervals = np.where(np.diff(unit_codes) == 0, np.diff(ticks[ranks]), np.inf)
        if not intervals.all():
            raise _repeated(table, panel, order[int(intervals.argmin()) :][:2])
        panel = replace(panel, calendar=calendar, step=panel.step or _least_step(intervals))
        periods = np.zeros(len(order), np.int64)
        np.cumsum(_steps(table, panel, intervals, order), out=periods[1:])
        return _Index(panel, order, periods, table.rows.length)

    def rows_before(self, count: int) -> Ints:
        """For each row, the one of its unit that is `count` periods earlier, or -1."""
        rows = np.full(self.length, _NO_ROW)
        _merge_join(rows, self.order, self.periods, count)
        return rows


@kernel
def _merge_join(rows: Ints, order: Ints, periods: Ints, count: int) -> None:
    """Set rows[order[i]] to order[j] wherever periods[j] is periods[i] - count."""
    j = 0
    for i in range(len(order)):
        while j < len(order) - 1 and periods[j] < periods[i] - count:
            j += 1
        if periods[j] == periods[i] - count:
            rows[order[i]] = order[j]


def _with_zone(times: Groups, column: Column, known: Ints | None) -> Column:
    """The distinct times, each with the zone that grouping leaves out."""
    if not isinstance(column, Numbers) or not isinstance(times.values, Numbers) or column.zone is None:
        return times.values
    zone = column.zone
    if isinstance(zone, np.ndarray):
        by_row = zone if known is None else zone[known]
        zone = np.empty(times.count)
        zone[times.codes] = by_row
    return replace(times.values, zone=zone)


def _sorted(keys: Ints) -> tuple[Ints, Ints]:
    """The order of the keys, and the sorted keys. Distinct ones in a narrow range need no comparisons."""
    counted = distinct_integers(keys)
    if counted is None or len(counted[0]) < len(keys):
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    order = np.empty(len(keys), np.int64)
    order[counted[1]] = np.arange(len(keys))
    return order, counted[0]


def _least_step(intervals: Floats) -> float:
    """The shortest interval. One that is not whole may have been rounded, so it is the mean of those like it."""
    least = float(intervals.min(initial=np.inf))
    if least == np.inf:
        raise LeastwiseError(
            f"No unit has two times, so there are no lags. Check {option('unit')} and {option('time')}."
        )
    return least if least.is_integer() else float(intervals[intervals < least * (1 + 2 * _FRACTION_TOLERANCE)].mean())


def _steps(table: _Table, panel: Panel, intervals: Floats, order: Ints) -> Ints:
    """The whole number of periods in each interval between neighbouring rows, capped beyond the longest lag."""
    assert panel.step
    steps = np.minimum(intervals / panel.step, MAX_PERIODS + 1)
    whole = np.rint(steps)
    is_exact = panel.step.is_integer()
    is_off = steps != whole if is_exact else (np.abs(steps - whole) > _FRACTION_TOLERANCE)
    if is_off.any():
        one, two = order[int(is_off.argmax()) :][:2].tolist()
        times = entry_levels(table.columns[panel.time][np.array([one, two])])
        raise LeastwiseError(
            f"A period of {quoted(panel.time)} is {panel.period}, and {quoted(times[0])} at {table.rows.place(one)} "
            f"is not a whole number of periods before {quoted(times[1])} at {table.rows.place(two)}. "
            f"Number the periods in a column of their own, and give that as {option('time')}."
        )
    return whole.astype(np.int64)


def _repeated(table: _Table, panel: Panel, rows: Ints) -> LeastwiseError:
    cells = [f"{quoted(name)} ({entry_levels(table.columns[name][rows])[0]})" for name in panel.columns]
    remedy = "Remove or combine the repeated rows, or" if panel.unit else "If the data is a panel,"
    example = "firm:product" if panel.unit else "firm"
    one, two = (table.rows.place(row) for row in rows.tolist())
    return LeastwiseError(
        f"The same {printable(' and '.join(cells))} is at {one} and {two}, so a lag has two values. "
        f"{remedy} name the columns that tell the series apart, as in {option('unit', example)}."
    )


class _LaggedSource(SourceView):
    """A source with a column for each of the `lags`, which is computed once."""

    def __init__(self, source: Source, lags: Mapping[str, Lagged], table: _Table, index: _Index) -> None:
        super().__init__(source)
        self.names = (*(name for name in source.names if name not in lags), *lags)
        self._table = table
        self._index = index
        self._lags = lags
        self._columns = dict(zip(lags, ordered_map(self._computed, iter(lags.values())), strict=True))

    def _computed(self, lag: Lagged) -> Column:
        inner = {name: self._computed(each) for name, each in lags_in([lag.argument]).items()}
        scope = Scope(self._table.rows, self._table.columns | inner)
        rows = self._index.rows_before(lag.periods)
        if lag.is_difference:
            values = scope.numbers(lag.argument)
            with np.errstate(invalid="ignore"):
                difference = Numbers.of(values.exact() - values.at(rows).exact(), values.precision)
            return replace(difference, is_duration=values.is_date or values.is_duration)
        is_category = is_text(lag.argument) or is_comparison(lag.argument)
        column = scope.labels(lag.argument) if is_category else scope.values(lag.argument)
        return column.at(rows) if isinstance(column, Numbers) else column.with_codes(np.append(column.codes, -1)[rows])

    def batches(self, needs: Needs) -> Iterator[Batch]:
        own = {name: _as_kind(self._columns[name], need) for name, need in needs.items() if name in self._lags}
        others = {name: need for name, need in needs.items() if name not in own}
        end = 0
        for batch in self.source.batches(others or {self._index.panel.time: None}):  # a file needs some column to read
            span = slice(end, end + batch.length)
            end = span.stop
            yield replace(batch, read=partial(_read_with, batch.read, own, span))


def _as_kind(column: Column, need: Kind | None) -> Column:
    if need == "label":
        return as_labels(column)
    return (column.decoded() or column) if need and isinstance(column, Labels) else column


def _read_with(read: Callable[[], dict[str, Column]], own: dict[str, Column], span: slice) -> dict[str, Column]:
    return read() | {name: column[span] for name, column in own.items()}
