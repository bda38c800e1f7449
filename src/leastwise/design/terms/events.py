"""The terms of an event study: i(), a factor that always omits its references, and sunab(), a dummy for each cell.

Both are summed with a column for every level, as any factor is. Which levels are the baseline, and which cohorts are
never treated, is settled once all the rows are in.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.jit import Floats, Ints
from leastwise.design.terms.base import Term, Variable
from leastwise.design.terms.factor import FactorTerm, level_of
from leastwise.errors import LeastwiseError, listing, option, printable, quoted, unknown
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import Arguments, arguments_of, days_of
from leastwise.formula.syntax import Call, Name, Node, show
from leastwise.sources.columns import PLAIN_NUMBER, Column, Labels, Numbers
from leastwise.sources.levels import (
    LevelIndex,
    as_decimals,
    as_labels,
    entry_levels,
    number_label,
    text_level,
)

NEVER = "never"  # the cohort of a row that has none
ALWAYS = "always"  # that of a unit which is treated in its first row
_IN = " in "  # between the cohort and the period, in a cell's label
_ENDLESS = {NEVER: math.inf, ALWAYS: -math.inf}
_PLACES = 9  # of a difference between periods, beyond which it is rounding


def time_of(level: str) -> float:
    """The number that a level spells, or the days since 1970 of its date. NaN for any other."""
    if PLAIN_NUMBER.fullmatch(level):
        return float(level)
    days = days_of(level)
    return math.nan if days is None else float(days.hi[0])


def cohort_of(cell: str) -> str:
    return cell.partition(_IN)[0]


def times_in(column: Column) -> Numbers | None:
    """A column as numbers or dates, even if it came as categories or text. None if it holds other words."""
    if isinstance(column, Numbers):
        return column
    if decoded := column.decoded():
        return decoded
    present = column.present(None)
    if any(math.isnan(time_of(level)) for level in present):
        return None
    by_code = np.array([*map(time_of, column.levels), np.nan])
    return Numbers(by_code[column.codes], is_date=any(days_of(level) is not None for level in present))


@dataclass(frozen=True, kw_only=True)
class IndicatorTerm(FactorTerm):
    """i(f, ref=): a factor whose `references` have no column in any term. Without any it is coded as factor(f) is.

    i(f, x) is the interaction i(f):x.
    """

    references: tuple[str, ...] = ()

    KIND = "indicator"
    FUNCTIONS: ClassVar[tuple[str, ...]] = ("i",)

    class State(FactorTerm.State):
        references: tuple[str, ...]

    @classmethod
    def from_call(cls, call: Call) -> IndicatorTerm:
        arguments = arguments_of(call, "f", "x", "ref")
        members: tuple[Node, ...] = (arguments["ref"],) if "ref" in arguments else ()
        if members and isinstance(members[0], Call) and members[0].function == "c":
            members = members[0].arguments
        references = tuple(dict.fromkeys(level_of(member, call) for member in members))
        factor = arguments["f"]
        return cls(show(Call("i", (factor,))), factor, is_explicit=True, references=references)

    @staticmethod
    def multiplier(call: Call) -> Node | None:
        """The x of i(f, x)."""
        return arguments_of(call, "f", "x", "ref").get("x")

    @property
    def has_own_coding(self) -> bool:
        return bool(self.references)

    def without_baseline(self) -> FactorTerm:
        if not self.references:
            return super().without_baseline()
        omitted = {level if level in self.levels else text_level(level) for level in self.references}
        for level in sorted(omitted.difference(self.levels)):
            raise unknown("level", level, self.levels, f" in {self.name} to be its reference")
        return replace(self, coded=tuple(level for level in self.levels if level not in omitted))

    @property
    def definition(self) -> Hashable:
        return self.name, self.expression, self.references

    def state(self) -> State:
        return {**super().state(), "references": self.references}

    @classmethod
    def restored(cls, name: str, expression: Node, state: Any) -> Self:
        return replace(super().restored(name, expression, state), references=state["references"])


def refuse_idle_references(terms: Sequence[Term]) -> None:
    """Raise if factor(f, ref=) is only in interactions that keep all its levels, so that `ref` does nothing."""
    uses = [(each, term) for term in terms for each in term.variables if isinstance(each, FactorTerm)]
    heeded = {factor.name for factor, term in uses if factor.coded is not None or len(term.variables) == 1}
    for factor, term in uses:
        if factor.reference is None or factor.name in heeded:
            continue
        level = factor.reference if PLAIN_NUMBER.fullmatch(factor.reference) else f'"{factor.reference}"'
        others = [each.name for each in term.variables if each is not factor]
        advice = f"i({show(factor.expression)}, {others[0]}, ref = {level})" + "".join(f":{x}" for x in others[1:])
        raise LeastwiseError(
            f"The ref of {quoted(factor.name)} has no effect in {quoted(term.name)}: as in R, that term keeps every "
            f"level. To leave that level out, as an event study does, write {printable(advice)}. Or remove ref."
        )


@dataclass(frozen=True)
class Starts:
    """For each unit, its first period under treatment, and its first period of all."""

    treated: dict[str, float]
    seen: dict[str, float]

    def __add__(self, other: Starts) -> Starts:
        return Starts(_earliest(self.treated, other.treated), _earliest(self.seen, other.seen))


def _earliest(one: dict[str, float], two: dict[str, float]) -> dict[str, float]:
    return one | two | {unit: min(one[unit], two[unit]) for unit in one.keys() & two.keys()}


@dataclass(frozen=True, kw_only=True)
class Cohorts:
    """The part that each cohort plays in a design.

    `relative` has the periods since treatment of each cell that is averaged. The cohorts that are `left_out` have no
    row in a reference period, so their other cells are `nuisance`: they have dummies only so as not to be controls.
    """

    relative: dict[str, float]
    nuisance: list[str]
    treated: list[str]
    controls: list[str]
    left_out: list[str]
    counts_dates: bool


@dataclass(frozen=True, kw_only=True)
class CohortTerm(FactorTerm):
    """sunab(cohort, period): a dummy for each treated cohort in each period but its `references`.

    These are the cohort-specific effects of Sun and Abraham (2021). Its levels are cells such as "2006 in 2008". In
    sunab(treated, period, unit=id), a preliminary pass finds `starts`, the cohort of each unit that is ever treated.
    """

    references: tuple[float, ...]
    starts: tuple[tuple[str, float], ...] | None = None

    KIND = "cohorts"
    FUNCTIONS: ClassVar[tuple[str, ...]] = ("sunab",)
    ONE_PASS_FORM = "sunab(cohort, period), with a column of each unit's first treated period"

    class State(FactorTerm.State):
        references: tuple[float, ...]
        starts: tuple[tuple[str, float | None], ...] | None  # None for a unit that is always treated

    @classmethod
    def from_call(cls, call: Call) -> CohortTerm:
        keywords = tuple(("ref" if key == "ref.p" else key, value) for key, value in call.keywords)  # fixest's name
        arguments = Arguments.of(replace(call, keywords=keywords), "cohort", "period", "ref", "unit")
        if "period" not in arguments.given:
            raise arguments.error("each row's first treated period and its own, as in sunab(cohort, year)")
        references = arguments.numbers("ref") or [-1.0]
        if max(references) >= 0 or min(references) == -math.inf:
            raise arguments.error("reference periods before treatment, as in ref = -1 or ref = c(-1, -2)")
        columns = tuple(arguments.given[name] for name in ("cohort", "period", "unit") if name in arguments.given)
        return cls(show(call), Call("sunab", columns), is_explicit=True, references=tuple(sorted(set(references))))

    @property
    def arguments(self) -> tuple[Node, ...]:
        """The expressions of the cohort or the treatment, of the period, and of any unit."""
        assert isinstance(self.expression, Call)
        return self.expression.arguments

    @property
    def has_unit(self) -> bool:
        return len(self.arguments) > len(("cohort", "period"))

    @property
    def period_name(self) -> str:
        return show(self.arguments[1])

    # From the rows to their cells.

    def evaluate(self, scope: Scope) -> Labels:
        periods = self._times(scope, self.arguments[1])
        if self.has_unit:
            cohorts, is_known = self._cohorts_by_unit(scope, periods)
        else:
            cohorts = self._times(scope, self.arguments[0])
            is_known = np.isfinite(periods.hi)
            if cohorts.is_date != periods.is_date and np.isfinite(cohorts.hi).any() and is_known.any():
                raise LeastwiseError(
                    f"{quoted(self.name)} compares dates with numbers. Give both as dates, or take the year() of one."
                )
        cohort_values, cohort_codes = _distinct(np.where(np.isnan(cohorts.hi), np.inf, cohorts.hi))
        period_values, period_codes = _distinct(np.where(is_known, periods.hi, np.inf))
        cells, codes = _distinct(cohort_codes * len(period_values) + period_codes)
        cohort_names = [
            {"Inf": NEVER, "-Inf": ALWAYS}.get(name, name)
            for name in entry_levels(Numbers(cohort_values, is_date=cohorts.is_date))
        ]
        period_names = entry_levels(Numbers(period_values, is_date=periods.is_date))
        pairs = (divmod(cell, len(period_values)) for cell in cells.tolist())
        return Labels.of(
            codes, (cohort_names[c] + _IN + period_names[t] if period_values[t] < np.inf else None for c, t in pairs)
        )

    def _times(self, scope: Scope, node: Node) -> Numbers:
        times = times_in(as_decimals(scope.values(node)))
        if times is None:
            raise LeastwiseError(
                f"{quoted(self.name)} needs numbers or dates in {quoted(show(node))}, which holds other text. "
                "Convert it, and leave the cohort empty for a unit that is never treated."
            )
        return times

    def _treatment(self, scope: Scope, periods: Numbers) -> tuple[Floats, Labels]:
        """Each row's treatment, which is NaN if it lacks that, its period or its unit; and its unit."""
        treatment, _, unit = self.arguments
        treated = scope.numbers(treatment).hi
        if (is_other := (treated != 0) & (treated != 1) & ~np.isnan(treated)).any():
            row = int(is_other.argmax())
            raise LeastwiseError(
                f"With unit=, sunab() takes a treatment of 0 or 1, and {quoted(show(treatment))} is {treated[row]:g} "
                f"at {scope.batch.place(row)}. If that is the first treated period, leave unit= out."
            )
        column = scope.columns[unit.text] if isinstance(unit, Name) else scope.labels(unit)
        units = as_labels(column.decoded() or column if isinstance(column, Labels) else column)
        return np.where(np.isfinite(periods.hi) & ~units.missing(), treated, np.nan), units

    def _cohorts_by_unit(self, scope: Scope, periods: Numbers) -> tuple[Numbers, Any]:
        """Each row's cohort, and whether the row has a cell."""
        treated, units = self._treatment(scope, periods)
        index, starts = self._starts_by_unit
        cohorts = starts[index.find(units)]
        is_known = ~np.isnan(treated)
        if (is_wrong := is_known & (treated != (periods.hi >= cohorts))).any():
            row = int(is_wrong.argmax())
            course = "had not begun" if treated[row] else "had begun"
            raise LeastwiseError(
                f"{quoted(show(self.arguments[0]))} is {treated[row]:g} at {scope.batch.place(row)}, when the "
                f"treatment of {quoted(units.levels[units.codes[row]])} {course} in the rows fitted. sunab() is for a "
                "treatment that stays on once it starts. Leave such units out, or give it a column of cohorts."
            )
        return Numbers(cohorts, is_date=periods.is_date), is_known

    @cached_property
    def _starts_by_unit(self) -> tuple[LevelIndex, Floats]:
        """The treated units and their starts. The last entry is for any other unit."""
        starts = dict(self.starts or ())
        return LevelIndex(list(starts)), np.array([*starts.values(), np.inf])

    @property
    def needs_training(self) -> bool:
        return self.has_unit and self.starts is None

    def training_statistic(self, scope: Scope) -> Starts:
        periods = self._times(scope, self.arguments[1])
        treated, units = self._treatment(scope, periods)

        def first_periods(rows: Any) -> dict[str, float]:
            first = np.full(len(units.levels), np.inf)
            np.minimum.at(first, units.codes[rows], periods.hi[rows])
            return {unit: start for unit, start in zip(units.levels, first.tolist(), strict=True) if start < math.inf}

        return Starts(first_periods(treated == 1), first_periods(~np.isnan(treated)))

    def trained(self, total: Starts | None) -> Variable:
        """The term with each unit's cohort. One that is treated when first seen may have begun at any earlier time."""
        total = total or Starts({}, {})
        starts = ((unit, start if start > total.seen[unit] else -math.inf) for unit, start in total.treated.items())
        return replace(self, starts=tuple(sorted(starts)))

    def observed(self, values: Column, rows: Ints | None) -> FactorTerm:
        assert isinstance(values, Labels)
        return replace(self, levels=_in_order(values.present(rows)))

    def merged(self, other: Self) -> Self:
        return self if self.levels == other.levels else replace(self, levels=_in_order([*self.levels, *other.levels]))

    # From the cells to the columns.

    @property
    def has_own_coding(self) -> bool:
        return True

    @property
    def is_curve(self) -> bool:
        return True

    @property
    def vanishes_at_zero(self) -> bool:
        return False

    @cached_property
    def cohorts(self) -> Cohorts:
        """Sort the cohorts into the treated, the controls and those left out."""
        cells = defaultdict(list)
        for level in self.levels:
            cohort, _, period = level.partition(_IN)
            cells[cohort].append(period)
        names = {period for periods in cells.values() for period in periods}
        are_dates = any(days_of(name) is not None for name in names)
        times = np.sort([time_of(name) for name in names])

        def since(start: float, time: float) -> float:
            """Dates need not be evenly spaced, so they count by their rank."""
            return float(times.searchsorted(time) - times.searchsorted(start) if are_dates else time - start)

        found = Cohorts(relative={}, nuisance=[], treated=[], controls=[], left_out=[], counts_dates=are_dates)
        for cohort, periods in cells.items():
            start = _cohort_time(cohort)
            is_a_code = not are_dates and -math.inf < start <= 0 < times[0]  # as 0 often is, for the never treated
            relative = {cohort + _IN + period: round(since(start, time_of(period)), _PLACES) for period in periods}
            if start > times[-1] or is_a_code:
                found.controls.append(cohort)
            elif set(self.references).isdisjoint(relative.values()):
                found.left_out.append(cohort)
                found.nuisance.extend(list(relative)[1:])
            else:
                found.treated.append(cohort)
                found.relative.update({cell: k for cell, k in relative.items() if k not in self.references})
        return found

    def without_baseline(self) -> FactorTerm:
        self._require_a_design()
        kept = {*self.cohorts.relative, *self.cohorts.nuisance}
        return replace(self, coded=tuple(level for level in self.levels if level in kept))

    def _require_a_design(self) -> None:
        cohorts = self.cohorts
        period = self.period_name
        times = {time_of(level.partition(_IN)[2]) for level in self.levels}
        if not cohorts.counts_dates and 0 in times and min(times) < 0 < max(times):
            raise LeastwiseError(
                f"{quoted(self.name)} needs calendar periods, and {quoted(period)} runs through 0 as the time since "
                "treatment does. Give the calendar period. If it is one, add a constant to it and to the cohort."
            )
        if not cohorts.relative:
            raise LeastwiseError(
                f"{quoted(self.name)} finds no cohort that has rows both in the reference period "
                f"({listing(map(number_label, self.references))}, counted from its start) and in another. Give each "
                f"unit's first treated period, or for a treatment of 0 and 1 write sunab(treated, {period}, "
                "unit = id). If the periods are not 1 apart, set the reference to suit, as in ref = -2."
            )
        if not cohorts.controls:
            last = max(cohorts.treated + cohorts.left_out, key=_cohort_time)
            condition = f"{period} < '{last}'" if cohorts.counts_dates else f"{period} < {last}"
            remedy = (
                f"Keep the periods before the last cohort starts, which makes that the control: "
                f"{option('where', condition)}."
                if len(cohorts.treated) > 1
                else "Add units that are not treated."
            )
            raise LeastwiseError(
                f"{quoted(self.name)} needs units that are never treated, and the usable rows have none. {remedy} "
                "If their cohort is missing, do not also cluster by it or absorb it, which drops them."
            )

    @property
    def definition(self) -> Hashable:
        return self.name, self.expression, self.starts

    def state(self) -> State:
        starts = tuple((unit, start if start > -math.inf else None) for unit, start in self.starts or ())
        return {**super().state(), "references": self.references, "starts": None if self.starts is None else starts}

    @classmethod
    def restored(cls, name: str, expression: Node, state: Any) -> Self:
        if not (isinstance(expression, Call) and len(expression.arguments) in (2, 3) and state["references"]):
            raise ValueError("sunab() lacks its arguments")
        if any(math.isnan(sum(map(abs, _cell_times(level)))) for level in state["levels"]):
            raise ValueError("a level of sunab() is no cell")
        starts = state["starts"] and tuple((unit, -math.inf if at is None else at) for unit, at in state["starts"])
        return cls(
            name, expression, is_explicit=True, levels=state["levels"], references=state["references"], starts=starts
        )


def require_two_way_effects(factors: Sequence[FactorTerm], *, absorbed: int) -> None:
    """Raise if sunab() has under two other factors beside it, and so gives no differences in differences."""
    cohorts = [factor for factor in factors if isinstance(factor, CohortTerm)]
    if cohorts and len(factors) - len(cohorts) + absorbed <= 1:
        raise LeastwiseError(
            f"{quoted(cohorts[0].name)} needs effects for the units and for the periods. "
            f"Name them after a '|', as in | id + {printable(cohorts[0].period_name)}."
        )


def _distinct(values: Any) -> tuple[Any, Ints]:
    """The sorted distinct values and each row's position. With few of them, a search is quicker than an argsort."""
    distinct = np.unique(values)
    return distinct, distinct.searchsorted(values)


def _cohort_time(cohort: str) -> float:
    return _ENDLESS.get(cohort) or time_of(cohort)


def _cell_times(level: str) -> tuple[float, float]:
    cohort, _, period = level.partition(_IN)
    return _cohort_time(cohort), time_of(period)


def _in_order(levels: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(set(levels), key=_cell_times))
