"""Predict new rows, each by its own group's models."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.spec import Roles
from leastwise.errors import LeastwiseError, counted, listing, option, quoted
from leastwise.many.chunks import GroupSource, RowChunk, chunks_of
from leastwise.many.grouping import NO_GROUP, Grouping, Label, group_sizes, label_of, renumbered
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.members import FitsParts, JointFit
from leastwise.many.responses.members import SolvedResponses
from leastwise.many.windows.members import WindowParts
from leastwise.model import prediction, predictor
from leastwise.model.prediction import PredictionWarnings, collect_warnings, warn_the_caller
from leastwise.model.predictor import DEFAULT_OPTIONS, Lines, Request, write_lines
from leastwise.passes.dataset import Piece
from leastwise.passes.new_rows import GIVEN_WEIGHTS, new_rows
from leastwise.passes.predictors import new_predictors
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Kind
from leastwise.sources.files import Files
from leastwise.sources.memory import extended
from leastwise.sources.opening import wrap_if_remote

_MOST_WARNINGS = 3  # that are spelt out, of those that single groups give


def predict_responses(solved: SolvedResponses, source: Source, request: Request) -> Floats:
    """The request's outputs for each response in turn, (n, responses * outputs)."""
    column, weight = request.weight_column_and_factor()
    rows = new_rows(solved.for_new_rows(solved.layouts.of_response(0)), source, weights=column, with_response=False)
    outputs = [response.name for response in solved.layouts.responses for _ in request.outputs]

    def of_piece(piece: Piece) -> prediction.PieceOutput:
        return solved.evaluate_piece(piece, request, weight * piece.block.picked_weights(), watch_range=True)

    values: Floats = prediction.per_row(rows, outputs, of_piece)
    return values


def predict_groups(solved: SolvedGroups, source: Source, groups: Ints, request: Request) -> Floats:
    """The request's (n, outputs) for rows in these `groups`, all of which `can_answer` it."""
    column, weight = request.weight_column_and_factor()
    rows = new_rows(solved.layout, source, weights=column, with_response=False)
    values = np.full((len(groups), len(request.outputs)), np.nan)

    def of_piece(piece: Piece) -> PredictionWarnings:
        block = piece.block
        positions = piece.positions()
        numbers = piece.batch.start + positions
        values[numbers] = solved.outputs(block, groups[numbers], request, weight * block.picked_weights())
        far = solved.far_outside(block, groups[numbers])
        return PredictionWarnings.of(piece, {"far": positions[far.rows]}, np.flatnonzero(far.columns).tolist())

    prediction.warn(solved.layout, rows.map(of_piece))
    return values


def group_numbers(parts: FitsParts, grouping: Grouping) -> Ints:
    """The fits' number for each group of the `grouping`, or NO_GROUP."""
    numbers = (parts.group_number(label_of(value)) for value in grouping.values)
    return np.array([NO_GROUP if number is None else number for number in numbers], np.int64)


def rows_in(parts: FitsParts, joint: JointFit, members: Bools, groups: Ints) -> tuple[Ints | None, Ints]:
    """The rows whose `groups` are among these `members` of a joint fit, or None for all; and each one's member."""
    within = renumbered(groups, parts.count, joint.positions[members], np.flatnonzero(members))
    rows = np.flatnonzero(within != NO_GROUP)
    return (None, within) if len(rows) == len(groups) else (rows, within[rows])


@dataclass
class PendingWarning:
    """The parts of one warning: the source's `notes`, the rows `without_fit` by cause, and any `from_members`."""

    rows: int = 0  # so far, where they are counted
    notes: list[str] = field(default_factory=list)
    without_fit: Counter[str] = field(default_factory=Counter)
    from_members: dict[str, None] = field(default_factory=dict)

    def add_from_member(self, parts: FitsParts, label: Label, messages: list[str]) -> None:
        for message in messages:
            self.from_members[f"In {parts.name_of_group(label)}: {message}" if label else message] = None

    def warn(self, outcome: str) -> None:
        """Issue the warning, if there is anything to say. `outcome` is what became of the rows without a fit."""
        sentences = list(self.notes)
        if self.without_fit:
            count = sum(self.without_fit.values())
            subject = "1 row is" if count == 1 else f"{count:,} rows are"
            causes = listing(cause for cause, _ in self.without_fit.most_common())
            sentences.append(f"{subject} {outcome}, since there is no fit for: {causes}.")
        sentences += list(self.from_members)[:_MOST_WARNINGS]
        if len(self.from_members) > _MOST_WARNINGS:
            sentences.append(f"There are {counted(len(self.from_members) - _MOST_WARNINGS, 'more such warning')}.")
        if sentences:
            warn_the_caller(" ".join(sentences))


@dataclass(frozen=True, kw_only=True)
class NewRows:
    """A `source` of new rows, and what all the members read of it. `weights` is a column's name, a number or None."""

    source: Source
    needs: dict[str, Kind | None]
    weights: Any


def rows_for_members(
    parts: FitsParts, data: Any, arrays: dict[str, Any], *, weights: Any, by: Any, with_response: bool
) -> NewRows:
    """Open new `data`, with any `arrays` beside it, and check that it has the columns that the members need."""
    needs: dict[str, Kind | None] = {}
    for layout in parts.layouts():
        unweighted = layout.with_roles(Roles(weight_kind=layout.spec.roles.weight_kind))
        for name, kind in unweighted.needs(with_response=with_response).items():
            needs.setdefault(name, kind)
    if weights is not None and not isinstance(weights, str | int | float | np.number):
        arrays = arrays | {GIVEN_WEIGHTS: weights}
        weights = GIVEN_WEIGHTS
    if isinstance(weights, str):
        needs.setdefault(weights, "number")
    for name in parts.by_columns:
        needs.setdefault(name, "label")
    arrays = arrays | _given_groups(parts, by)
    wanted = [name for name in needs if name not in arrays]
    source = new_predictors(layout.spec, wrap_if_remote(data), wanted)
    source.require(wanted)
    return NewRows(source=extended(source, arrays) if arrays else source, needs=needs, weights=weights)


def _given_groups(parts: FitsParts, by: Any) -> dict[str, Any]:
    if by is None and any(role.is_given for role in parts.group_roles):
        raise LeastwiseError(
            "The groups were given as an array, so these rows need theirs. Pass by= here too. "
            "To write predictions, which takes no by=, fit with the name of a column."
        )
    if by is None:
        return {}
    if len(parts.group_roles) != 1 or isinstance(by, str):
        raise LeastwiseError(f"Here {option('by')} takes each row's group, for fits whose groups one column makes.")
    return {parts.by[0].column: by}


def as_x(source: Source, parts: FitsParts) -> Source:
    """Give the source, in place, the width that a model of arrays requires of its X."""
    spec = parts.spec
    source.matrix_width = spec.array_width if spec.form == "array" else None
    return source


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """Many fits bound to new `rows`. It gives a column for each of the `outputs`."""

    rows: NewRows
    of_chunk: ChunkPredictor

    @staticmethod
    def of(parts: FitsParts, new: Any, request: Request, *, by: Any) -> Prediction:
        request.check()
        weights = request.new_weights(parts.spec.roles)
        rows = rows_for_members(parts, new, {}, weights=weights, by=by, with_response=False)
        request = replace(request, weights=rows.weights)
        if isinstance(parts, WindowParts):
            from leastwise.many.windows.forecasts import Forecaster, with_times

            rows = with_times(parts, rows)
            return Prediction(rows=rows, of_chunk=Forecaster(parts, rows.needs, request))
        return Prediction(rows=rows, of_chunk=ChunkPredictor(parts, rows.needs, request))

    @property
    def outputs(self) -> list[str]:
        return self.of_chunk.outputs

    def values(self) -> Any:
        """The predictions: an (n, outputs) array, or on a cluster, the engine's lazy columns."""
        return self.rows.source.derive(self.rows.needs, self.outputs, self.of_chunk.of_batches)


@dataclass(frozen=True)
class ChunkPredictor:
    """The function from a chunk of rows to their predictions. It holds no source, so it can be sent to a cluster."""

    parts: FitsParts
    needs: dict[str, Kind | None]
    request: Request

    @property
    def outputs(self) -> list[str]:
        names = self.request.outputs
        if not self.parts.has_responses:
            return list(names)
        return [f"{name}_{response}" for response in self.parts.responses for name in names]

    def of_batches(self, batches: Iterator[Batch]) -> Floats:
        warning = PendingWarning()
        by_chunk = [self(chunk, warning) for chunk in chunks_of(batches, self.needs)]
        self.warn(warning, "NaN")
        return by_chunk[0] if len(by_chunk) == 1 else np.concatenate([np.empty((0, len(self.outputs))), *by_chunk])

    def warn(self, warning: PendingWarning, outcome: str) -> None:
        """Issue the warning once all the chunks are done."""
        warning.warn(outcome)

    def __call__(self, chunk: RowChunk, warning: PendingWarning) -> Floats:
        """The chunk's (rows, outputs) predictions. Any warnings are added to `warning`."""
        parts = self.parts
        grouping = chunk.grouping(parts.by_columns, verbatim=parts.is_verbatim)
        warning.notes += chunk.counts.notes if parts.by else ()
        groups = group_numbers(parts, grouping)
        failed = {position // len(parts.responses): position for position in parts.failures}
        count_rows_without_fit(parts, grouping, groups, failed, warning)
        values = np.full((chunk.length, len(parts.responses), len(self.request.outputs)), np.nan)
        is_done = np.zeros(parts.count, dtype=np.bool_)
        is_done[list(parts.failures)] = True
        if self.request.options == DEFAULT_OPTIONS:
            with collect_warnings() as messages:
                is_done[self._by_joint_fits(chunk, np.append(groups, NO_GROUP)[grouping.codes], values)] = True
            warning.from_members |= dict.fromkeys(messages)
        is_left = ~is_done.reshape(len(parts.labels), -1)
        if is_left[groups[groups != NO_GROUP]].any():
            for group, (label, rows) in zip(groups.tolist(), chunk.rows_by_label(grouping).items(), strict=True):
                for response in np.flatnonzero(is_left[group]).tolist() if group != NO_GROUP else ():
                    with collect_warnings() as messages:
                        predicted = self._by_one(group * len(parts.responses) + response, GroupSource(chunk, rows))
                    values[slice(None) if rows is None else rows, response] = predicted
                    warning.add_from_member(parts, label, messages)
        return values.reshape(chunk.length, len(self.outputs))

    def _by_joint_fits(self, chunk: RowChunk, groups: Ints, values: Floats) -> Ints:
        """Fill the (rows, responses, outputs) `values` that joint fits give at once, and return their members."""
        done = [np.zeros(0, np.int64)]
        for joint in self.parts.joint_fits:
            members = joint.can_answer(self.request)
            if isinstance(joint.solved, SolvedGroups):
                rows, within = rows_in(self.parts, joint, members, groups)
                if len(within):
                    predicted = predict_groups(
                        joint.solved, as_x(GroupSource(chunk, rows), self.parts), within, self.request
                    )
                    values[slice(None) if rows is None else rows, 0] = predicted
            elif isinstance(joint.solved, SolvedResponses) and members.any():
                with collect_warnings() as messages:
                    predicted = predict_responses(
                        joint.solved, as_x(GroupSource(chunk, None), self.parts), self.request
                    )
                if joint.solved.net and np.isnan(predicted).any():  # some lassos may have dropped the column at fault
                    continue
                columns = slice(None) if len(members) == values.shape[1] else joint.positions
                values[:, columns] = predicted.reshape(len(values), len(members), values.shape[2])
                for message in messages:
                    warn_the_caller(message)
            done.append(joint.positions[members])
        return np.concatenate(done)

    def _by_one(self, position: int, source: Source) -> Floats:
        fit = self.parts.fit_at(position)
        assert fit
        job = predictor.of_request(parts_of(fit), as_x(source, self.parts), self.request)
        return np.asarray(job.values())


def count_rows_without_fit(
    parts: FitsParts, grouping: Grouping, groups: Ints, failed: dict[int, int], warning: PendingWarning
) -> None:
    """Count the rows that have no fit, by cause.

    `groups` has the fits' number for each group of the `grouping`, and `failed` a failed member of some of those.
    """
    if grouping.ungrouped:
        warning.without_fit[f"a missing {' or '.join(map(quoted, parts.by_columns))}"] += grouping.ungrouped
    lacking = np.flatnonzero((groups == NO_GROUP) | np.isin(groups, list(failed)))
    if len(lacking):
        sizes = group_sizes(grouping.codes, len(groups))
        for k in lacking.tolist():
            group = int(groups[k])
            name = (
                parts.name_of(failed[group]) if group in failed else parts.name_of_group(label_of(grouping.values[k]))
            )
            warning.without_fit[name] += int(sizes[k])


def write(parts: FitsParts, request: Request, files: Files, stream: BinaryIO) -> None:
    """Write the rows of the `files` to a stream as CSV, each with its predictions."""
    prediction = Prediction.of(parts, replace(files, every_column=True), request, by=None)
    rows = prediction.rows
    warning = PendingWarning()

    def by_batch() -> Iterator[Lines]:
        for batch in rows.source.batches(rows.needs):
            assert batch.cells
            (chunk,) = chunks_of(iter([batch]), rows.needs)
            yield Lines.of(batch.cells(), prediction.of_chunk(chunk, warning), terminal=stream.isatty())

    write_lines(stream, by_batch(), prediction.outputs)
    prediction.of_chunk.warn(warning, "NaN")
