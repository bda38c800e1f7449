"""Least squares or ridge in every window at once.

Each window's Gram is exact. Least squares first tries it in float64. Windows that would then keep too few digits, and
those of ridge, are solved in double-double, as groups are. Only the rows and the estimates are kept: a member's Gram
is summed again when it is asked for.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leastwise.core.coordinates import ORDINARY
from leastwise.core.dd import DD
from leastwise.core.group_grams import GroupGrams
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.solve import TOLERANCE
from leastwise.core.window_sums import WindowRows
from leastwise.design.layout import Layout
from leastwise.estimation.rounded_decimals import TINY_BESIDE_SD
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.groups.sums import READ, GroupCounts
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.statistics import (
    MemberStatistics,
    TotalSquares,
    least_squares_statistics,
    penalised_statistics,
    total_squares_by_group,
)
from leastwise.many.windows import float64
from leastwise.many.windows.float64 import Estimates
from leastwise.model.parts import FitParts
from leastwise.penalised.problem import Penalty
from leastwise.threads import ordered_map
from leastwise.validation.search import Selection

_CACHED_CELLS = 2**17  # of sums, that are made and solved at a time
_TASK_CELLS = 2**21  # of sums, that make one thread's task
_MOST_CELLS = 2**24  # of sums at a time, however long the windows are


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowEquations:
    """The normal equations of the windows of `rows` from `starts` to before `stops`.

    Ridge has a `penalty`, and the `selection` that holds its alpha.
    """

    layout: Layout
    rows: WindowRows
    starts: Ints
    stops: Ints
    penalty: Penalty | None = None
    selection: Selection | None = None

    def take(self, windows: Ints | slice) -> WindowEquations:
        return replace(self, starts=self.starts[windows], stops=self.stops[windows])

    def at_a_time(self, cells: int = _TASK_CELLS) -> int:
        """How many windows to sum at a time. Each such part starts afresh, so it is no shorter than a window is."""
        each = self.rows.room_for(1).size
        middle = len(self.starts) // 2
        overlapping = int(self.starts.searchsorted(self.stops[middle])) - middle if len(self.starts) else 0
        return max(cells // each, min(2 * overlapping, _MOST_CELLS // each))

    def as_groups(self, sums: Floats | None = None) -> SolvedGroups:
        """The windows as groups that were solved together, in double-double."""
        with np.errstate(all="ignore"):
            equations = self._of_grams(self.rows.grams(self.starts, self.stops, sums))
        counts = GroupCounts.of_no_rows(self.layout.spec, len(self.starts))
        counts.table[:, READ] = equations.grams.n
        selections = [self.selection] * len(self.starts) if self.selection else ()
        return SolvedGroups(equations=equations, counts=counts, estimates=equations.solved(), selections=selections)

    def solved(self) -> SolvedWindows:
        """Each window's estimate, with the same bits for any number of threads."""
        count = len(self.starts)
        solved = SolvedWindows(
            equations=self,
            estimates=Estimates.room_for(count, self.rows.m),
            total=TotalSquares(tss=np.empty(count), has_implicit_intercept=np.zeros(count, np.bool_)),
        )
        step = self.at_a_time()
        tasks = (slice(start, start + step) for start in range(0, count, step))
        for _ in ordered_map(partial(_solve, solved), tasks):
            pass
        return solved

    def _of_grams(self, grams: GroupGrams) -> GroupEquations:
        alphas = np.full(len(grams.n), self.selection.alpha) if self.selection else None
        return GroupEquations(layout=self.layout, grams=grams, penalty=self.penalty, alphas=alphas)


def _solve(solved: SolvedWindows, windows: slice) -> None:
    """Fill the estimates of these windows."""
    equations = solved.equations.take(windows)
    estimates = solved.estimates.part(windows)
    left, sums = np.arange(len(equations.starts)), None
    if not equations.penalty and _is_ordinary(equations):
        left, sums = _solve_in_float64(equations, estimates)
        with np.errstate(all="ignore"):
            solved.total.tss[windows] = estimates.explained + estimates.rss
    if not len(left):
        return
    exact = equations.take(left).as_groups(sums)
    for name, values in estimates._asdict().items():
        if name != "deviations" or not equations.penalty:
            values[left] = exact.equations.weight if name == "weight" else getattr(exact.estimates, name)
    with np.errstate(all="ignore"):
        total = total_squares_by_group(exact.equations.moments, equations.layout)
    solved.total.tss[windows][left] = total.tss
    solved.total.has_implicit_intercept[windows][left] = total.has_implicit_intercept


def _is_ordinary(equations: WindowEquations) -> bool:
    """Whether no product of the windows' values can overflow or vanish."""
    rows = slice(equations.starts[0], equations.stops[-1])
    for values in (equations.rows.values[rows], equations.rows.weights[rows]):
        sizes = np.abs(values)
        if sizes.max(initial=0.0) > ORDINARY or sizes[sizes < 1 / ORDINARY].any():
            return False
    return True


def _solve_in_float64(equations: WindowEquations, estimates: Estimates) -> tuple[Ints, Floats]:
    """Fill the `estimates`, and return the windows whose error is over the tolerance, with their sums."""
    count = len(equations.starts)
    step = equations.at_a_time(_CACHED_CELLS)
    room = equations.rows.room_for(min(step, count))
    epsilons = equations.layout.epsilons()
    intercept = equations.layout.spec.has_intercept
    kept = []
    for start in range(0, count, step):
        windows = slice(start, start + step)
        sums = room[: count - start]
        equations.rows.sum_into(sums, equations.starts[windows], equations.stops[windows])
        float64.solve_into(estimates.part(windows), sums, epsilons, TINY_BESIDE_SD**2, intercept=intercept)
        kept.append(sums[estimates.error[windows] > TOLERANCE])
    return np.flatnonzero(estimates.error > TOLERANCE), np.concatenate(kept)


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedWindows:
    """The fits of windows that share a layout, and were solved together."""

    equations: WindowEquations
    estimates: Estimates
    total: TotalSquares

    @property
    def layout(self) -> Layout:
        return self.equations.layout

    def only(self, is_kept: Bools) -> SolvedWindows:
        return SolvedWindows(
            equations=self.equations.take(np.flatnonzero(is_kept)),
            estimates=Estimates(*(values[is_kept] for values in self.estimates)),
            total=TotalSquares(**{name: values[is_kept] for name, values in vars(self.total).items()}),
        )

    def statistics(self) -> MemberStatistics:
        equations = self.equations
        own = self.estimates._asdict()
        weight = own.pop("weight")
        are_frequencies = self.layout.spec.roles.weights_are_frequencies
        n: Floats = weight.round() if are_frequencies else (equations.stops - equations.starts).astype(np.float64)
        common = (self.layout, BatchedEstimates(slopes=DD.of(np.empty((len(n), 0))), **own), self.total)
        if equations.selection:
            selections = [equations.selection] * len(n)
            return penalised_statistics(*common, selections, n=n, dropped=np.zeros(len(n)), weight=weight)
        return least_squares_statistics(*common, n=n, dropped=np.zeros(len(n)), residual_scale=1.0)

    def parts(self, window: int) -> FitParts:
        return self.equations.take(slice(window, window + 1)).as_groups().parts(0)
