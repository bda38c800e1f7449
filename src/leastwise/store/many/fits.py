"""The saved record of a whole `Fits`: its keys, its members and its failures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import numpy as np

from leastwise.access import parts_of
from leastwise.design import spec
from leastwise.least_squares.result import OLSFit
from leastwise.many import members
from leastwise.many.fits import Fits
from leastwise.many.grouping import KeyColumn, PassInfo
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.windows.fits import RollingFits
from leastwise.many.windows.members import WindowParts
from leastwise.model.fit import Fit
from leastwise.model.saved.records import (
    Count,
    CountsRecord,
    Record,
    require,
)
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.store import files
from leastwise.store.many.groups import GroupsRecord
from leastwise.store.many.responses import ResponsesRecord
from leastwise.store.many.windows import WindowsRecord


class ByRecord(Record, frozen=True):
    """A column that makes the groups, and each group's level in it. With `text`, a key is never taken for a number."""

    column: str
    given: bool
    text: bool
    levels: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]


class JointFitRecord(Record, frozen=True):
    """Members that were solved together, at these `positions`. It has either `groups` or `responses`."""

    positions: Annotated[tuple[Count, ...], msgspec.Meta(min_length=1)]
    groups: GroupsRecord | None = None
    responses: ResponsesRecord | None = None

    @staticmethod
    def of(joint: members.JointFit) -> JointFitRecord:
        positions = tuple(joint.positions.tolist())
        if isinstance(joint.solved, SolvedGroups):
            return JointFitRecord(positions=positions, groups=GroupsRecord.of(joint.solved))
        assert isinstance(joint.solved, SolvedResponses)
        return JointFitRecord(positions=positions, responses=ResponsesRecord.of(joint.solved))

    def restore(self) -> members.JointFit:
        record = self.groups or self.responses
        require(record and sorted(self.positions) == list(self.positions), "runs")
        assert record
        return members.JointFit(np.array(self.positions), record.restore(len(self.positions)))


class SingleRecord(Record, frozen=True):
    """A member that was fitted by itself. Its `own` fields and the `common` ones together are a saved fit."""

    position: Count
    own: dict[str, Any]


class FailureRecord(Record, frozen=True):
    """A member that could not be fitted, and why."""

    position: Count
    reason: str


class FitsRecord(Record, frozen=True):
    """A whole `Fits`, whose members are of this `kind`. `runs` holds its joint fits.

    Group g's member for response r has the position g * len(responses) + r. With `windows`, each is a member.
    """

    kind: str
    formula: str
    by: tuple[ByRecord, ...]
    responses: Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    has_responses: bool
    rows: CountsRecord
    ungrouped: Count
    runs: tuple[JointFitRecord, ...]
    common: dict[str, Any]
    singles: tuple[SingleRecord, ...]
    failures: tuple[FailureRecord, ...]
    where: str | None = None
    windows: WindowsRecord | None = None

    @staticmethod
    def of(fits: Fits) -> FitsRecord:
        parts = parts_of(fits)
        contents = [files.content_of(parts.kind(single)) for single in parts.singles.values()]
        common = _common(contents) if contents else {}
        windows = WindowsRecord.of(parts) if isinstance(parts, WindowParts) else None
        labels = parts.labels.group_labels if isinstance(parts, WindowParts) else parts.labels
        by = [
            ByRecord(
                column=role.column,
                given=role.is_given,
                text=key.is_text,
                levels=tuple(label[k] for label in labels),
            )
            for k, (role, key) in enumerate(zip(parts.group_roles, parts.pass_info.columns, strict=False))
        ]
        return FitsRecord(
            kind=files.name_of(parts.kind),
            formula=parts.formula,
            where=parts.where,
            by=tuple(by),
            responses=parts.responses,
            has_responses=parts.has_responses,
            rows=CountsRecord.of(parts.pass_info.counts),
            ungrouped=parts.pass_info.ungrouped,
            runs=() if windows else tuple(map(JointFitRecord.of, parts.joint_fits)),
            windows=windows,
            common=common,
            singles=tuple(
                SingleRecord(position=position, own=_without(content, common))
                for position, content in zip(parts.singles, contents, strict=True)
            ),
            failures=tuple(
                FailureRecord(position=position, reason=reason) for position, reason in parts.failures.items()
            ),
        )

    def restore(self) -> Fits:
        kind = files.class_of(self.kind)
        require(issubclass(kind, Fit) and (self.by or self.has_responses or self.windows), "heading")
        labels: list[tuple[str, ...]] = list(zip(*(by.levels for by in self.by), strict=True)) if self.by else [()]
        require(len(set(labels)) == len(labels), "members")
        columns = tuple(KeyColumn(is_text=by.text) for by in self.by)
        parts = members.FitsParts(
            kind=kind,
            formula=self.formula,
            where=self.where,
            by=tuple(spec.Role(by.column, by.given) for by in self.by),
            labels=labels,
            responses=self.responses,
            has_responses=self.has_responses,
            pass_info=PassInfo(columns=columns, counts=self.rows.restore(), ungrouped=self.ungrouped),
            joint_fits=tuple(joint.restore() for joint in self.runs),
            singles={
                each.position: parts_of(files.restored(self.kind, _with(each.own, self.common)))
                for each in self.singles
            },
            failures={failure.position: failure.reason for failure in self.failures},
        )
        if self.windows:
            require(not (self.runs or self.has_responses) and len(self.responses) == 1, "heading")
            parts = self.windows.restore(parts)
        alone = np.array([each.position for each in self.singles] + [each.position for each in self.failures], np.int64)
        positions = np.sort(np.concatenate([alone, *(joint.positions for joint in parts.joint_fits)]))
        require(len(positions) == parts.count > len(self.failures), "members")
        require((positions == np.arange(parts.count)).all(), "members")
        for joint in parts.joint_fits:
            _verify(joint, parts)
        require(len(parts.statistics.coef) == parts.count, "members")  # which also shows that they can be computed
        return RollingFits(parts) if isinstance(parts, WindowParts) else Fits(parts)


def _verify(joint: members.JointFit, parts: members.FitsParts) -> None:
    """Raise Damaged unless a joint fit's members are of the kind, and for the responses, that the heading gives."""
    solved = joint.solved
    if not isinstance(solved, SolvedResponses):
        is_of_kind = parts.kind is (RidgeFit if solved.equations.penalty else OLSFit)
        require(is_of_kind and parts.responses == (solved.layout.spec.response.name,), "runs")
        return
    kind: type[Fit] = OLSFit
    if solved.penalty:
        kind = LassoFit if solved.net else RidgeFit
    require(parts.kind is kind and not parts.by, "runs")
    names = [response.name for response in solved.layouts.responses]
    require(names == [parts.responses[position] for position in joint.positions.tolist()], "responses")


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
    """The fields of the `content` that are not `common`. `_with` puts them back together."""
    specific = {}
    for key, value in content.items():
        if key not in common:
            specific[key] = value
        elif value != common[key]:
            specific[key] = _without(value, common[key])
    return specific


def _with(specific: dict[str, Any], common: dict[str, Any]) -> dict[str, Any]:
    return common | {key: _with(value, common[key]) if key in common else value for key, value in specific.items()}
