"""What a `Fits` is made of: the members that were solved together, those fitted singly, and the failures."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from leastwise.access import parts_of
from leastwise.caching import cached_property
from leastwise.core.jit import Bools, Ints
from leastwise.design.layout import Layout
from leastwise.design.spec import Role, Spec
from leastwise.errors import LeastwiseError, counted, printable
from leastwise.least_squares.result import OLSFit
from leastwise.many.grouping import Label, PassInfo
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.statistics import MemberStatistics
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.model.predictor import Request
from leastwise.sources.levels import text_level

if TYPE_CHECKING:
    from leastwise.many.windows.solver import SolvedWindows


@dataclass(frozen=True, eq=False)
class JointFit:
    """Members that were `solved` together, and their `positions` among all, in ascending order."""

    positions: Ints
    solved: SolvedGroups | SolvedResponses | SolvedWindows

    def can_answer(self, request: Request) -> Bools:
        """The groups or responses that can be predicted together. Windows are first solved again, as groups."""
        assert isinstance(self.solved, SolvedGroups | SolvedResponses)
        return self.solved.can_answer(request)


@dataclass(frozen=True, eq=False, kw_only=True)
class FitsParts:
    """The record inside a `Fits`: a member for each of the `responses` in each group. The groups have these `labels`.

    Group g's member for response r is at the position g * len(responses) + r. Each is in one of the `joint_fits`, among
    the `singles` or among the `failures`. Without the columns `by`, there is one group. `has_responses` tells whether
    the responses were asked for as several. `kind` is the class of the members, and `where` the rows' condition.
    """

    kind: type[Fit]
    formula: str
    where: str | None
    by: tuple[Role, ...]
    labels: Sequence[Label]
    responses: tuple[str, ...]
    has_responses: bool
    pass_info: PassInfo
    joint_fits: tuple[JointFit, ...]
    singles: dict[int, FitParts]
    failures: dict[int, str]

    @property
    def count(self) -> int:
        return len(self.labels) * len(self.responses)

    @property
    def group_roles(self) -> tuple[Role, ...]:
        """Those of `by` that a new row must match."""
        return self.by

    @property
    def by_columns(self) -> tuple[str, ...]:
        return tuple(role.column for role in self.group_roles)

    @property
    def extent(self) -> str:
        """What a title says after the formula."""
        return f", in {self.groups_in_words(len(self.labels))}" if self.by else ""

    def groups_in_words(self, count: int) -> str:
        return counted(count, "group") + ("" if self.by[0].is_given else f" by {' and '.join(self.by_columns)}")

    def heading_of(self, role: Role) -> str:
        return "group" if role.is_given else role.column

    def key_arrays(self, groups: Ints) -> list[NDArray[Any]]:
        """For each column `by`, these groups' values in it."""
        return [as_keys(values)[groups] for values in self.key_columns]

    def key_at(self, position: int) -> Any:
        group, response = divmod(position, len(self.responses))
        key = [values.tolist()[0] for values in self.key_arrays(np.array([group]))]
        key += [self.responses[response]] if self.has_responses else []
        return tuple(key) if len(key) > 1 else key[0]

    @cached_property
    def key_columns(self) -> list[list[Any]]:
        """For each column `by`, every group's value in it."""
        return [column.keys([label[k] for label in self.labels]) for k, column in enumerate(self.pass_info.columns)]

    @cached_property
    def keys(self) -> list[Any]:
        if not self.by:
            return list(self.responses)
        groups = list(zip(*self.key_columns, strict=True))
        if self.has_responses:
            return [(*group, response) for group, response in product(groups, self.responses)]
        return groups if len(self.by) > 1 else self.key_columns[0]

    @cached_property
    def group_numbers(self) -> dict[Label, int]:
        return {label: k for k, label in enumerate(self.labels)}

    def group_number(self, label: Label) -> int | None:
        """The number of the group with these levels, however they are spelt, or None."""
        number = self.group_numbers.get(label)
        return self._respelt_numbers.get(tuple(map(text_level, label))) if number is None else number

    def position_of(self, label: Label) -> int | None:
        """Where these levels of all the columns `by` are among the `labels`, or None."""
        return self.group_number(label)

    @cached_property
    def _respelt_numbers(self) -> dict[Label, int]:
        return {tuple(map(text_level, label)): k for label, k in reversed(self.group_numbers.items())}

    @property
    def is_verbatim(self) -> bool:
        return self.spec.is_verbatim

    @cached_property
    def spec(self) -> Spec:
        """One member's spec, for what they all have in common."""
        return next(self.layouts()).spec

    def name_of(self, position: int) -> str:
        """A member's name in a message, such as "store 3" or "store 3, sales"."""
        group, response = divmod(position, len(self.responses))
        names = [self.name_of_group(self.labels[group])] if self.by else []
        return printable(", ".join([*names, self.responses[response]] if self.has_responses else names))

    def name_of_group(self, label: Label) -> str:
        columns = map(self.heading_of, self.by[: len(label)])
        return printable(", ".join(f"{column} {level}" for column, level in zip(columns, label, strict=True)))

    def joint_fit_at(self, position: int) -> tuple[SolvedGroups | SolvedResponses | SolvedWindows, int] | None:
        """The solved arrays that hold a member, and its position in them. None unless it is in a joint fit."""
        for joint in self.joint_fits:
            within = int(joint.positions.searchsorted(position))
            if within < len(joint.positions) and joint.positions[within] == position:
                return joint.solved, within
        return None

    def fit_at(self, position: int) -> Fit | None:
        """A member's fit, or None if it failed. It is made anew each time, so that a joint fit stays small."""
        if found := self.joint_fit_at(position):
            solved, within = found
            return self.kind(solved.parts(within))
        return self.kind(self.singles[position]) if position in self.singles else None

    @cached_property
    def first_position(self) -> int:
        """The position of the first member that was fitted."""
        return next(position for position in range(self.count) if position not in self.failures)

    def layouts(self) -> Iterator[Layout]:
        """Yield layouts that between them read all that any member needs of new rows."""
        for joint in self.joint_fits:
            if not isinstance(joint.solved, SolvedResponses):
                yield joint.solved.layout
            else:
                others = map(joint.solved.layouts.of_response, range(len(joint.positions)))
                first = joint.solved.for_new_rows(next(others))
                yield first
                yield from (
                    replace(first, spec=replace(first.spec, response=other.spec.response), inputs=other.inputs)
                    for other in others
                )
        yield from (single.for_new_rows.layout for single in self.singles.values())

    @cached_property
    def statistics(self) -> MemberStatistics:
        placed = [(joint.positions, joint.solved.statistics()) for joint in self.joint_fits]
        placed += [(np.array([position]), _statistics_of(self.kind(parts))) for position, parts in self.singles.items()]
        if len(placed) == 1 and not self.failures:
            return placed[0][1]
        return MemberStatistics.joined(placed, self.count)

    @property
    def is_least_squares(self) -> bool:
        return issubclass(self.kind, OLSFit)

    @property
    def has_alpha(self) -> bool:
        return hasattr(self.kind, "alpha")


def as_keys(values: list[Any]) -> NDArray[Any]:
    return np.array(values, dtype=object if isinstance(values[0], str) else None)


def _statistics_of(fit: Any) -> MemberStatistics:
    common = {"n": fit.n, "dropped": fit.n_dropped, "r2": fit.r2, "mse": getattr(fit, "mse", np.nan)}
    if isinstance(fit, OLSFit):
        return MemberStatistics.of(fit.terms, fit.coef[None], parts_of(fit).errors, sigma=fit.sigma, **common)
    return MemberStatistics.of(fit.terms, fit.coef[None], alpha=getattr(fit, "alpha", np.nan), **common)


@dataclass(frozen=True, repr=False)
class NoFit:
    """What a `Fits` holds for a member that could not be fitted. It is false, and its `coef` is all NaN."""

    name: str
    reason: str
    terms: list[str]

    @property
    def coef(self) -> Any:
        """NaN for each of the `terms`."""
        return np.full(len(self.terms), np.nan)

    se = coef

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return printable(f"There is no fit for {self.name}. {self.reason}")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _NoFitError(repr(self))


class _NoFitError(LeastwiseError, AttributeError):
    """The error for any attribute of a `NoFit`. It is an AttributeError so that `hasattr` and `getattr` work."""
