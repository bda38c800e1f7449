"""The saved records of rolling windows."""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any, Literal

import numpy as np

from leastwise.core.group_grams import exact_rows
from leastwise.core.simd import whole_vectors
from leastwise.core.window_sums import WindowRows
from leastwise.design import spec
from leastwise.many import members
from leastwise.many.grouping import KeyColumn
from leastwise.many.windows.members import WindowParts
from leastwise.many.windows.periods import Windows
from leastwise.many.windows.solver import SolvedWindows, WindowEquations
from leastwise.model.saved.estimate import NotNegative
from leastwise.model.saved.layout import LayoutRecord
from leastwise.model.saved.records import (
    Count,
    Packed,
    Record,
    require,
)
from leastwise.sources.columns import Column, Labels, Numbers
from leastwise.store.many.penalties import PenaltiesRecord


class TimesRecord(Record, frozen=True):
    """The time of each period, in order: numbers or dates as `values`, or else labels as `levels`."""

    levels: tuple[str, ...] = ()
    values: Packed | None = None
    type: Literal["float16", "float32", "float64"] = "float64"
    precision: NotNegative = 0.0
    is_date: bool = False
    is_duration: bool = False

    @staticmethod
    def of(times: Column) -> TimesRecord:
        if isinstance(times, Labels):
            return TimesRecord(levels=times.levels)
        return TimesRecord(
            values=Packed.of(times.exact()),
            type=times.hi.dtype.name,  # type: ignore[arg-type]
            precision=times.precision,
            is_date=times.is_date,
            is_duration=times.is_duration,
        )

    def restore(self) -> Column:
        if self.values is None:
            return Labels(np.arange(len(self.levels)), self.levels)
        values = self.values.exact((None,), "times")
        require((np.diff(values.hi) >= 0).all(), "times")
        lo = values.lo if values.lo.any() else None
        return Numbers(values.hi.astype(self.type), lo, self.precision, self.is_date, self.is_duration)


class WindowRowsRecord(Record, frozen=True):
    """The rows [X y] of windows that were solved together, from which loading solves them again.

    `spans` has each window's position, its first row, and the row after its last.
    """

    layout: LayoutRecord
    rows: Packed
    weights: Packed
    spans: Packed
    penalties: PenaltiesRecord | None = None

    @staticmethod
    def of(joint: members.JointFit) -> WindowRowsRecord:
        assert isinstance(joint.solved, SolvedWindows)
        equations = joint.solved.equations
        rows, penalty, selection = equations.rows, equations.penalty, equations.selection
        return WindowRowsRecord(
            layout=LayoutRecord.of(equations.layout),
            rows=Packed.of(exact_rows(rows.values, rows.low_parts)[:, 1 : rows.m]),
            weights=Packed.of(rows.weights),
            spans=Packed.of(np.array([joint.positions, equations.starts, equations.stops], np.float64)),
            penalties=PenaltiesRecord.of(penalty, None, [selection]) if penalty and selection else None,
        )

    def restore(self) -> members.JointFit:
        m = self.layout.width
        require(self.layout.inputs and not (self.layout.absorbed or self.layout.effects), "inputs")
        cells = self.rows.exact((None, m - 1), "rows")
        count = len(cells.hi)
        padding = ((0, 0), (1, whole_vectors(m) - m))
        weights = self.weights.floats((None,), "weights")
        require(np.isfinite(cells.hi).all() and len(weights) in (0, count) and (weights > 0).all(), "rows")
        spans = self.spans.floats((3, None), "windows").astype(np.int64)
        positions, starts, stops = spans
        are_inside = (starts >= 0) & (starts < stops) & (stops <= count)  # the kernel trusts that
        require(len(positions) and are_inside.all() and (spans[:, 1:] >= spans[:, :-1]).all(), "windows")
        penalties = self.penalties
        require(not penalties or (penalties.suits(1, m - 1) and not penalties.net()), "penalty")
        values = np.pad(cells.hi, padding, constant_values=1.0)
        low_parts = np.pad(cells.lo, padding) if cells.lo.any() else None
        equations = WindowEquations(
            layout=self.layout.restore(),
            rows=WindowRows(m=m, values=values, low_parts=low_parts, weights=weights),
            starts=starts,
            stops=stops,
            penalty=penalties.penalty(intercept=self.layout.intercept) if penalties else None,
            selection=penalties.selections()[0] if penalties else None,
        )
        return members.JointFit(positions, equations.solved())


class WindowsRecord(Record, frozen=True):
    """Rolling windows of `length` periods. `ends` has each one's group, and its last period: among any `times`, or
    else as the number of a row. `column`, `given` and `text` are as in a `ByRecord`, for the times."""

    length: Count
    column: str
    given: bool
    text: bool
    ends: Packed
    times: TimesRecord | None = None
    together: WindowRowsRecord | None = None

    @staticmethod
    def of(parts: WindowParts) -> WindowsRecord:
        windows = parts.labels
        return WindowsRecord(
            length=windows.length,
            column=parts.by[-1].column,
            given=parts.by[-1].is_given,
            text=parts.pass_info.columns[-1].is_text,
            ends=Packed.of(np.array([windows.groups, windows.ends], np.float64)),
            times=None if windows.times is None else TimesRecord.of(windows.times),
            together=WindowRowsRecord.of(parts.joint_fits[0]) if parts.joint_fits else None,
        )

    def restore(self, of_groups: members.FitsParts) -> WindowParts:
        """The windows, with all else taken from parts that have the groups' labels."""
        groups, ends = self.ends.floats((2, None), "windows").astype(np.int64)
        times = self.times.restore() if self.times else None
        is_ordered = (np.diff(groups) > 0) | ((np.diff(groups) == 0) & (np.diff(ends) > 0))
        require(is_ordered.all() and 0 <= groups[0] <= groups[-1] < len(of_groups.labels), "windows")
        require(ends.min() >= 0 and (times is None or ends.max() < len(times.missing())), "windows")
        pass_info = of_groups.pass_info
        own: dict[str, Any] = {
            "by": (*of_groups.by, spec.Role(self.column, self.given)),
            "labels": Windows(
                length=self.length, group_labels=list(of_groups.labels), groups=groups, ends=ends, times=times
            ),
            "pass_info": replace(pass_info, columns=(*pass_info.columns, KeyColumn(is_text=self.text))),
            "joint_fits": (self.together.restore(),) if self.together else (),
        }
        return WindowParts(**{field.name: getattr(of_groups, field.name) for field in fields(of_groups)} | own)
