"""Send each new row to its own group's models, to be predicted or scored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.design.roles import Roles
from leastwise.errors import LeastwiseError, counted, listing, option, quoted
from leastwise.formula.syntax import Name
from leastwise.inference.many.groups import SolvedGroups
from leastwise.inference.many.predictions import by_own_group, by_response
from leastwise.inference.many.responses import SolvedResponses
from leastwise.inference.predictor import USUAL, Manner
from leastwise.inference.score import Score
from leastwise.inference.trouble import held_warnings, warn_the_caller
from leastwise.passes.many.binding import columns_of
from leastwise.passes.many.chunks import Chunk, GroupSource, chunks_of
from leastwise.passes.many.grouping import NO_GROUP, Grouping, label_of
from leastwise.passes.many.lockstep import Member, Roster, for_each_member
from leastwise.passes.new_rows import training_weights
from leastwise.passes.predictors import new_predictors
from leastwise.results.many.members import FitsParts
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Kind
from leastwise.sources.engines.dispatch import adopted
from leastwise.sources.memory import extended

_GIVEN_WEIGHTS = "weights="  # no column of the data is likely to be called that
_MOST_WARNINGS = 3  # that are spelt out, of those that single groups give


@dataclass(frozen=True)
class Interval:
    """Its kind and level, and the new rows' weights."""

    kind: str
    level: float
    weights: Any


@dataclass(frozen=True, kw_only=True)
class _NewRows:
    """What all the members read of a `source`. `weights` is the name of a column of it, or a number, or None."""

    source: Source
    needs: dict[str, Kind | None]
    weights: Any


def _new_rows(
    parts: FitsParts, data: Any, arrays: dict[str, Any], *, weights: Any, by: Any, with_response: bool
) -> _NewRows:
    needs: dict[str, Kind | None] = {}
    for layout in parts.layouts():
        unweighted = layout.with_roles(Roles(weight_kind=layout.spec.roles.weight_kind))
        needs = unweighted.needs(with_response=with_response) | needs
    if weights is not None and not isinstance(weights, str | int | float | np.number):
        arrays = arrays | {_GIVEN_WEIGHTS: weights}
        weights = _GIVEN_WEIGHTS
    if isinstance(weights, str):
        needs.setdefault(weights, "number")
    for name in parts.by_columns:
        needs.setdefault(name, "label")
    arrays = arrays | _given_groups(parts, by)
    wanted = [name for name in needs if name not in arrays]
    source = new_predictors(layout.spec, adopted(data), wanted)
    source.require(wanted)
    return _NewRows(source=extended(source, arrays) if arrays else source, needs=needs, weights=weights)


def _given_groups(parts: FitsParts, by: Any) -> dict[str, Any]:
    if by is None and any(role.is_given for role in parts.by):
        raise LeastwiseError("The groups were given as an array, so these rows need theirs. Pass by= here too.")
    if by is None:
        return {}
    if len(parts.by) != 1 or isinstance(by, str):
        raise LeastwiseError(f"Here {option('by')} takes each row's group, for fits whose groups one column makes.")
    return {parts.by[0].column: by}


def _as_x(source: Source, parts: FitsParts) -> Source:
    """A model of arrays takes a source for its X only if that has a width."""
    spec = next(parts.layouts()).spec
    source.matrix_width = spec.array_width if spec.form == "array" else None
    return source


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Many fits joined to new `rows`. It gives a column for each of the `outputs`."""

    rows: _NewRows
    of_chunk: ChunkPredictor

    @staticmethod
    def of(
        parts: FitsParts, new: Any, *, by: Any = None, interval: Interval | None = None, manner: Manner = USUAL
    ) -> Prediction:
        weights = interval.weights if interval and interval.kind == "prediction" else None
        roles = next(parts.layouts()).spec.roles
        if interval and interval.kind == "prediction" and weights is None and not roles.weights_are_copies:
            weights = training_weights(roles, "a prediction interval depends on the new rows' weights")
        rows = _new_rows(parts, new, {}, weights=weights, by=by, with_response=False)
        if interval:
            interval = replace(interval, weights=rows.weights)
        return Prediction(rows=rows, of_chunk=ChunkPredictor(parts, rows.needs, interval, manner))

    @property
    def outputs(self) -> list[str]:
        return self.of_chunk.outputs

    def values(self) -> Any:
        """An (n, outputs) array; on a cluster, the engine's lazy columns."""
        return self.rows.source.derive(self.rows.needs, self.outputs, self.of_chunk.of_batches)


@dataclass
class Complaints:
    """What one warning is to say: the source's `notes`, the rows `without_fit` by cause, and the members' `own`."""

    notes: list[str]
    without_fit: Counter[str]
    own: dict[str, None]

    @staticmethod
    def none() -> Complaints:
        return Complaints([], Counter(), {})

    def warn(self, outcome: str) -> None:
        sentences = list(self.notes)
        if self.without_fit:
            count = sum(self.without_fit.values())
            subject = "1 row is" if count == 1 else f"{count:,} rows are"
            sentences.append(f"{subject} {outcome}, since there is no fit for: {listing(self.without_fit)}.")
        sentences += list(self.own)[:_MOST_WARNINGS]
        if len(self.own) > _MOST_WARNINGS:
            sentences.append(f"There are {counted(len(self.own) - _MOST_WARNINGS, 'more such warning')}.")
        if sentences:
            warn_the_caller(" ".join(sentences))


@dataclass(frozen=True)
class ChunkPredictor:
    """It holds no source, so that it can be sent to a cluster."""

    parts: FitsParts
    needs: dict[str, Kind | None]
    interval: Interval | None
    manner: Manner

    @property
    def outputs(self) -> list[str]:
        names = ["fit", "lower", "upper"] if self.interval else ["fit"]
        if not self.parts.has_responses:
            return names
        return [f"{name}_{response}" for response in self.parts.responses for name in names]

    def of_batches(self, batches: Iterator[Batch]) -> Floats:
        complaints = Complaints.none()
        by_chunk = [self(chunk, complaints) for chunk in chunks_of(batches, self.needs)]
        complaints.warn("NaN")
        return by_chunk[0] if len(by_chunk) == 1 else np.concatenate([np.empty((0, len(self.outputs))), *by_chunk])

    def __call__(self, chunk: Chunk, complaints: Complaints) -> Floats:
        """(rows, outputs)."""
        parts = self.parts
        grouping = chunk.grouping(parts.by_columns)
        complaints.notes += chunk.counts.notes if parts.by else ()
        groups = np.array([parts.group_numbers.get(label_of(value), NO_GROUP) for value in grouping.values], np.int64)
        _count_rows_without_fit(parts, grouping, groups, complaints)
        values = np.full((chunk.length, len(parts.responses), 3 if self.interval else 1), np.nan)
        is_done = np.zeros(parts.count, dtype=np.bool_)
        is_done[list(parts.failures)] = True
        if not self.interval and self.manner == USUAL:
            with held_warnings() as messages:
                is_done[self._by_runs(chunk, np.append(groups, NO_GROUP)[grouping.codes], values[:, :, 0])] = True
            complaints.own |= dict.fromkeys(messages)
        is_left = ~is_done.reshape(len(parts.labels), -1)
        if is_left[groups[groups != NO_GROUP]].any():
            for group, (label, rows) in zip(groups.tolist(), chunk.rows_by_label(grouping).items(), strict=True):
                for response in np.flatnonzero(is_left[group]).tolist() if group != NO_GROUP else ():
                    with held_warnings() as messages:
                        own = self._by_one(group * len(parts.responses) + response, GroupSource(chunk, rows))
                    values[slice(None) if rows is None else rows, response] = own
                    complaints.own |= dict.fromkeys(_in_group(parts, label, message) for message in messages)
        return values.reshape(chunk.length, len(self.outputs))

    def _by_runs(self, chunk: Chunk, groups: Ints, values: Floats) -> Ints:
        """Fill the (rows, responses) `values` that runs can give at once, and return those members' positions."""
        done = [np.zeros(0, np.int64)]
        for run in self.parts.runs:
            if isinstance(run.solved, SolvedResponses):
                values[:, run.positions] = by_response(run.solved, _as_x(GroupSource(chunk, None), self.parts))
                done.append(run.positions)
            elif isinstance(run.solved, SolvedGroups):
                plain = np.flatnonzero(~run.solved.is_aliased)
                within = np.full(self.parts.count + 1, NO_GROUP)
                within[run.positions[plain]] = plain
                rows = np.flatnonzero(within[groups] != NO_GROUP)
                if len(rows):
                    source = _as_x(GroupSource(chunk, None if len(rows) == chunk.length else rows), self.parts)
                    values[rows, 0] = by_own_group(run.solved, source, within[groups[rows]])
                done.append(run.positions[plain])
        return np.concatenate(done)

    def _by_one(self, position: int, source: Source) -> Floats:
        fit = self.parts.fit_at(position)
        assert fit
        rows = _as_x(source, self.parts)
        if self.interval is None:
            return np.asarray(fit.predict(rows, **asdict(self.manner)))[:, None]
        bounds = fit.interval(
            rows, self.interval.kind, self.interval.level, self.interval.weights, **asdict(self.manner)
        )
        return np.column_stack([bounds[name] for name in ("fit", "lower", "upper")])


def _in_group(parts: FitsParts, label: tuple[str, ...], message: str) -> str:
    return f"In {parts.name_of_group(label)}: {message}" if label else message


def _count_rows_without_fit(parts: FitsParts, grouping: Grouping, groups: Ints, complaints: Complaints) -> None:
    """`groups` has the number among the fits of each group of the `grouping`."""
    if grouping.ungrouped:
        complaints.without_fit[f"a missing {' or '.join(map(quoted, parts.by_columns))}"] += grouping.ungrouped
    failed = {position // len(parts.responses): position for position in parts.failures}
    lacking = np.flatnonzero((groups == NO_GROUP) | np.isin(groups, list(failed)))
    if len(lacking):
        sizes = np.bincount(grouping.codes[grouping.codes != NO_GROUP], minlength=len(groups))
        for k in lacking.tolist():
            group = int(groups[k])
            name = (
                parts.name_of(failed[group]) if group in failed else parts.name_of_group(label_of(grouping.values[k]))
            )
            complaints.without_fit[name] += int(sizes[k])


def scores(parts: FitsParts, data: Any, y: Any, *, weights: Any, by: Any) -> list[Score | None]:
    """For each member; None if it has no fit, or no row that it can predict."""
    rows = _new_rows(parts, data, _given_responses(parts, y), weights=weights, by=by, with_response=True)
    count = len(parts.responses)
    positions = {Member(parts.labels[k // count], k % count): k for k in range(parts.count) if k not in parts.failures}
    complaints = Complaints.none()

    def scored(member: Member, source: Source) -> Score:
        fit = parts.fit_at(positions[member])
        assert fit
        with held_warnings() as messages:
            score = fit.errors(_as_x(source, parts), weights=rows.weights)
        complaints.own |= dict.fromkeys(_in_group(parts, member.label, message) for message in messages)
        return score

    outcomes = for_each_member(
        rows.source, rows.needs, Roster(by=parts.by_columns, responses=count, members=positions), scored
    )
    by_member: list[Score | None] = [None] * parts.count
    errors = []
    for member, outcome in outcomes.by_member.items():
        if isinstance(outcome, LeastwiseError):
            errors.append(f"{parts.name_of(positions[member])}: {outcome}")
        else:
            by_member[positions[member]] = outcome
    if not any(by_member):
        raise LeastwiseError(f"For {errors[0]}" if errors else "There are no rows to score: none is in a fitted group.")
    complaints.notes += outcomes.census.counts.notes if parts.by else ()
    complaints.own |= dict.fromkeys(f"There is no score for {error}" for error in errors)
    if outcomes.census.unclaimed:
        complaints.without_fit["their group"] = outcomes.census.unclaimed
    complaints.warn("left out of the scores")
    return by_member


def _given_responses(parts: FitsParts, y: Any) -> dict[str, Any]:
    """By position, each under the name of the column that its members read."""
    if y is None:
        if next(parts.layouts()).spec.form == "array":
            raise LeastwiseError("This needs the responses too. Call it with X and y.")
        return {}
    columns = list((columns_of(y) or {"": y}).values())
    if len(columns) != len(parts.responses):
        raise LeastwiseError(f"y has {counted(len(columns), 'column')}, and the fits have {len(parts.responses)}.")
    arrays = {}
    for layout in parts.layouts():
        response = layout.spec.response
        if not isinstance(response.expression, Name):
            raise LeastwiseError(f"The response is {quoted(response.name)}, so give it inside the data, not as y.")
        arrays[response.expression.text] = columns[parts.responses.index(response.name)]
    return arrays
