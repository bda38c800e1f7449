"""A `Fits`: its keys, its runs, and its other members with what they have in common taken out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from leastwise.access import parts_of
from leastwise.design import roles
from leastwise.least_squares.result import OLSFit
from leastwise.many import fits as results
from leastwise.many import members
from leastwise.many.passes.grouping import Census, KeyColumn
from leastwise.many.solved.groups import SolvedGroups
from leastwise.model.fit import Fit
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.store import kinds
from leastwise.store.many.groups import Groups
from leastwise.store.many.responses import Responses
from leastwise.store.records import Count, Record, require
from leastwise.store.sums import Rows


class By(Record, frozen=True):
    """A column that makes the groups, and each group's level in it. With `text`, a key is never taken for a number."""

    column: str
    given: bool
    text: bool
    levels: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class Run(Record, frozen=True):
    """Members that were solved together, at these `positions`. It has either `groups` or `responses`."""

    positions: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)]
    groups: Groups | None = None
    responses: Responses | None = None

    @staticmethod
    def of(run: members.Run) -> Run:
        positions = tuple(run.positions.tolist())
        if isinstance(run.solved, SolvedGroups):
            return Run(positions=positions, groups=Groups.of(run.solved))
        return Run(positions=positions, responses=Responses.of(run.solved))

    def restore(self) -> members.Run:
        record = self.groups or self.responses
        require(record and sorted(self.positions) == list(self.positions), "runs")
        assert record
        return members.Run(np.array(self.positions), record.restore(len(self.positions)))


class Single(Record, frozen=True):
    """A member that was fitted by itself. Its `own` fields and the `common` ones together are a saved fit."""

    position: Count
    own: dict[str, Any]


class Failure(Record, frozen=True):
    position: Count
    reason: str


class Fits(Record, frozen=True):
    """`kind` is that of the members. Group g's member for response r has the position g * len(responses) + r."""

    kind: str
    formula: str
    by: tuple[By, ...]
    responses: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    has_responses: bool
    rows: Rows
    ungrouped: Count
    runs: tuple[Run, ...]
    common: dict[str, Any]
    singles: tuple[Single, ...]
    failures: tuple[Failure, ...]
    where: str | None = None

    @staticmethod
    def of(fits: results.Fits) -> Fits:
        parts = parts_of(fits)
        contents = [kinds.content_of(fit) for fit in parts.singles.values()]
        common = _common(contents) if contents else {}
        by = [
            By(
                column=role.column,
                given=role.is_given,
                text=key.is_text,
                levels=tuple(label[k] for label in parts.labels),
            )
            for k, (role, key) in enumerate(zip(parts.by, parts.census.columns, strict=True))
        ]
        return Fits(
            kind=kinds.name_of(parts.kind),
            formula=parts.formula,
            where=parts.where,
            by=tuple(by),
            responses=parts.responses,
            has_responses=parts.has_responses,
            rows=Rows.of(parts.census.counts),
            ungrouped=parts.census.ungrouped,
            runs=tuple(map(Run.of, parts.runs)),
            common=common,
            singles=tuple(
                Single(position=position, own=_without(content, common))
                for position, content in zip(parts.singles, contents, strict=True)
            ),
            failures=tuple(Failure(position=position, reason=reason) for position, reason in parts.failures.items()),
        )

    def restore(self) -> results.Fits:
        kind = kinds.class_of(self.kind)
        require(issubclass(kind, Fit) and (self.by or self.has_responses), "heading")
        labels: list[tuple[str, ...]] = list(zip(*(by.levels for by in self.by), strict=True)) if self.by else [()]
        positions = [position for run in self.runs for position in run.positions]
        positions += [single.position for single in self.singles]
        require(positions and len(set(labels)) == len(labels), "members")
        positions += [failure.position for failure in self.failures]
        require(len(positions) == len(labels) * len(self.responses), "members")
        require(sorted(positions) == list(range(len(positions))), "members")
        columns = tuple(KeyColumn(is_text=by.text) for by in self.by)
        parts = members.FitsParts(
            kind=kind,
            formula=self.formula,
            where=self.where,
            by=tuple(roles.Role(by.column, by.given) for by in self.by),
            labels=labels,
            responses=self.responses,
            has_responses=self.has_responses,
            census=Census(columns=columns, counts=self.rows.restore(), ungrouped=self.ungrouped),
            runs=tuple(run.restore() for run in self.runs),
            singles={each.position: kinds.restored(self.kind, _with(each.own, self.common)) for each in self.singles},
            failures={failure.position: failure.reason for failure in self.failures},
        )
        for run in parts.runs:
            _verify(run, parts)
        require(len(parts.figures.coef) == parts.count, "members")  # which also shows that they can be computed
        return results.Fits(parts)


def _verify(run: members.Run, parts: members.FitsParts) -> None:
    """Its members must be of the kind, and for the responses, that the heading gives."""
    solved = run.solved
    if isinstance(solved, SolvedGroups):
        require(parts.kind is OLSFit and parts.responses == (solved.layout.spec.response.name,), "runs")
        return
    kind: type[Fit] = OLSFit
    if solved.penalty:
        kind = LassoFit if solved.net else RidgeFit
    require(parts.kind is kind and not parts.by, "runs")
    names = [response.name for response in solved.layouts.responses]
    require(names == [parts.responses[position] for position in run.positions.tolist()], "responses")


def _common(objects: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The fields that are the same in them all, looking inside those that are objects themselves."""
    first, *others = objects
    common = {}
    for key, value in first.items():
        if all(key in other and other[key] == value for other in others):
            common[key] = value
        elif all(isinstance(each.get(key), dict) for each in objects):
            common[key] = _common([each[key] for each in objects])
    return common


def _without(content: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    own = {}
    for key, value in content.items():
        if key not in common:
            own[key] = value
        elif value != common[key]:
            own[key] = _without(value, common[key])
    return own


def _with(own: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    return common | {key: _with(value, common[key]) if key in common else value for key, value in own.items()}
