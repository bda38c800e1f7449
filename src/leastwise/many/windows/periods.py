"""Which rows each window has, what it is called, and which window forecasts a new row.

The periods are common to all the groups, so one in which a group has no row still counts towards its windows. A group
has a window that ends at each period in which it has a row, once its first row is far enough back.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.caching import cached_property
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.many.grouping import NO_GROUP, KeyColumn, Label, levels_of
from leastwise.many.members import as_keys
from leastwise.passes.groups import Groups
from leastwise.passes.timeline import Timeline
from leastwise.sources.columns import Column, Labels, Numbers, arrow_texts, kind_of
from leastwise.sources.concatenation import concatenated_labels
from leastwise.sources.levels import as_labels, entry_levels, text_level
from leastwise.sources.times import iso_dates

NO_WINDOW = -1


def periods_of(column: Column, name: str) -> tuple[Ints, Column, bool]:
    """Each row's period, the time of each period, and whether those are unevenly spaced. No time may be missing."""
    distinct = Groups.of(column)
    timeline = Timeline.of(distinct.values, name)
    if isinstance(column, Numbers):  # which come sorted
        return distinct.codes, distinct.values, timeline.has_gaps
    levels = entry_levels(distinct.values[np.unique(timeline.periods, return_index=True)[1]])
    return timeline.periods[distinct.codes], Labels(np.arange(len(levels)), tuple(levels)), timeline.has_gaps


@dataclass(frozen=True, eq=False, kw_only=True)
class Spans:
    """Rows in `order` of group and then period, or None if they came so. Window k has those from starts[k] to before
    stops[k]."""

    order: Ints | None
    starts: Ints
    stops: Ints

    @staticmethod
    def of(groups: Ints, periods: Ints | None, length: int) -> Spans:
        """The full windows of this `length`, in O(n). Without `periods`, each of a group's rows is one."""
        count = int(groups.max()) + 1
        order = None
        if periods is not None and (periods[1:] < periods[:-1]).any():
            order = sorted_by_code(periods, int(periods.max()) + 1)[0]
        firsts = np.array([0, len(groups)])
        if count > 1:
            by_group, firsts = sorted_by_code(groups if order is None else groups[order], count)
            order = by_group if order is None else order[by_group]
        if periods is None:
            stops = np.arange(length, len(groups) + 1)
            if order is not None:
                stops = stops[stops - length >= firsts[groups[order[length - 1 :]]]]
            return Spans(order=order, starts=stops - length, stops=stops)
        if order is not None:
            groups, periods = groups[order], periods[order]
        slots = groups * (int(periods.max()) + 1) + periods
        lasts = np.flatnonzero(np.append(slots[1:] != slots[:-1], values=True))
        lasts = lasts[periods[lasts] - periods[firsts[groups[lasts]]] >= length - 1]
        return Spans(order=order, starts=slots.searchsorted(slots[lasts] - (length - 1)), stops=lasts + 1)

    def rows(self, positions: Ints) -> Ints:
        """The rows at these positions in the order."""
        return positions if self.order is None else self.order[positions]


@dataclass(frozen=True, eq=False, kw_only=True)
class Windows(Sequence[Label]):
    """The windows of `length` periods, as the sequence of their labels, which are spelt only when they are asked for.

    Window k is of the group group_labels[groups[k]], and ends at times[ends[k]]. They are in that order. Without
    `times`, `ends` are the numbers of rows in the data.
    """

    length: int
    group_labels: list[Label]
    groups: Ints
    ends: Ints
    times: Column | None

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, window: Any) -> Any:
        end = self.ends[[window]]
        level = str(end[0]) if self.times is None else entry_levels(self.times[end])[0]
        return (*self.group_labels[self.groups[window]], level)

    @property
    def groups_with_any(self) -> int:
        return int(np.count_nonzero(np.diff(self.groups))) + 1

    def end_keys(self, windows: Ints, column: KeyColumn) -> NDArray[Any]:
        """The last period of these windows, as it is in their keys."""
        if self.times is None:
            return self.ends[windows]
        periods, codes = np.unique(self.ends[windows], return_inverse=True)
        levels = levels_of(self.times[periods])
        keys = column.keys(levels) if isinstance(levels[0], str) else levels
        return as_keys(keys)[codes]

    def find(self, group: int, level: str) -> int | None:
        """The group's window that ends at the time which is spelt so, or None."""
        end = self._period(text_level(level))
        if end is None or not 0 <= end < self._stride:
            return None
        (window,) = self.latest_before(np.array([group]), np.array([end + 1])).tolist()
        return window if window != NO_WINDOW and self.ends[window] == end else None

    def latest_before(self, groups: Ints, periods: Ints) -> Ints:
        """For each row, the last window of its group that ends before its period, or NO_WINDOW."""
        windows = self._slots.searchsorted(groups * self._stride + np.minimum(periods, self._stride)) - 1
        return np.where((groups != NO_GROUP) & (self.groups[windows] == groups), windows, NO_WINDOW)

    def periods_before(self, column: Column, name: str) -> Ints:
        """How many of the fitted periods come before each of these times. None do if it is missing."""
        times = self.times
        assert times is not None
        counts = np.zeros(len(column.missing()), np.int64)
        present = np.flatnonzero(~column.missing())
        if not len(present):
            return counts
        if isinstance(column, Labels) and isinstance(times, Numbers):
            column = column.decoded() or column
        distinct = Groups.of(column[present])
        new = distinct.values
        if not (isinstance(times, Numbers) and isinstance(new, Numbers)):
            before = self._periods_before_labels(as_labels(new), name)
        elif new.is_date != times.is_date:
            raise LeastwiseError(
                f"Column {quoted(name)} held {kind_of(times)}s when the windows were fitted, and holds "
                f"{kind_of(new)}s now. Convert it to {kind_of(times)}s."
            )
        else:
            # A time that is a period's but for the rounding of a short float must not count as later than it.
            short = min(times.hi.dtype, new.hi.dtype, key=lambda dtype: dtype.itemsize)
            if times.lo is None and new.lo is None:
                before = times.hi.astype(short).searchsorted(new.hi.astype(short))
            else:
                before = times.sortable().searchsorted(new.sortable())
        counts[present] = before[distinct.codes]
        return counts

    def _periods_before_labels(self, new: Labels, name: str) -> Ints:
        known = [self._numbers.get(text_level(level)) for level in entry_levels(new)]
        if None not in known:
            return np.array(known, np.int64)
        assert self.times is not None
        periods = Timeline.of(concatenated_labels([new, as_labels(self.times)]), name).periods
        fitted = periods[len(known) :]
        if (np.diff(fitted) <= 0).any():
            raise LeastwiseError(
                f"The new times in {quoted(name)} put the fitted ones in another order. Give numbers or dates."
            )
        return np.asarray(fitted.searchsorted(periods[: len(known)]))

    def _period(self, level: str) -> int | None:
        """The period with this level. A number or a date is first sought by its value, which spells no others."""
        times = self.times
        if times is None:
            return int(level) if level.isascii() and level.isdigit() else None
        if isinstance(times, Numbers):
            with suppress(ValueError):
                date = iso_dates(arrow_texts([level])) if times.is_date else None
                near = times.hi.searchsorted([date.hi[0] if date else float(level)]).clip(max=len(times.hi) - 1)
                if entry_levels(times[near]) == [level]:
                    return int(near[0])
        return self._numbers.get(level)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        assert self.times is not None
        return {text_level(level): period for period, level in enumerate(entry_levels(self.times))}

    @cached_property
    def _stride(self) -> int:
        return int(self.ends.max()) + 1

    @cached_property
    def _slots(self) -> Ints:
        return self.groups * self._stride + self.ends
