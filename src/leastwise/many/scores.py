"""Score many fits on new rows, each member on those of its own group.

Members that were solved together are scored together, from their predictions. The others, and any for which that
would lose digits or need a warning of its own, are scored singly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.adding import added
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.syntax import Name
from leastwise.many.binding import matched_columns
from leastwise.many.chunks import GroupSource, RowChunk, chunks_of
from leastwise.many.grouping import NO_GROUP, PassInfo, group_sizes
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.lockstep import Member, MemberSet, for_each_member
from leastwise.many.members import FitsParts, JointFit
from leastwise.many.prediction import NewRows, PendingWarning, as_x, group_numbers, rows_for_members, rows_in
from leastwise.many.responses.members import SolvedResponses
from leastwise.model.prediction import PredictionWarnings, collect_warnings
from leastwise.model.predictor import DEFAULT_OPTIONS, Request
from leastwise.model.score import Score, WeightedMoments, is_covered, score, score_of, with_weighted_coverage
from leastwise.model.sums import Sums
from leastwise.passes.dataset import Piece
from leastwise.passes.new_rows import new_rows
from leastwise.sources.base import Source, Stateless
from leastwise.sources.columns import Batch

_LEAST_ERROR = 1e-10  # in squares, beside those of y: a smaller one has lost its digits to the subtraction
_SMALLEST_SQUARES = 1e-280  # below which they may have underflowed


def scores(parts: FitsParts, data: Any, y: Any, request: Request, *, by: Any) -> Score:
    """The members' scores, as arrays. One that has no fit, or no row that it can predict, has n = 0 and NaN."""
    return with_coverage(partial(_scores, parts, data, y, by), parts, request)


def with_coverage(scored: Callable[[Request], Score], parts: FitsParts, request: Request) -> Score:
    """The scores for the request. Intervals that need the fits' own weights are left to a second pass."""
    roles = parts.spec.roles
    lacks_weights = roles.has_precisions and request.weights is None
    first = scored(replace(request, interval=None) if lacks_weights else request)
    return with_weighted_coverage(first, scored, request, roles)


def _scores(parts: FitsParts, data: Any, y: Any, by: Any, request: Request) -> Score:
    rows = rows_for_members(parts, data, given_responses(parts, y), weights=request.weights, by=by, with_response=True)
    request = replace(request, weights=rows.weights)
    table = {field.name: np.full(parts.count, np.nan) for field in fields(Score)}
    is_left = np.ones(parts.count, dtype=np.bool_)
    is_left[list(parts.failures)] = False
    warning = PendingWarning()
    errors: list[str] = []
    pass_info = _score_together(parts, rows, request, table, is_left, warning)
    if pass_info is None or is_left.any():
        singly, errors = _score_singly(parts, rows, request, table, np.flatnonzero(is_left), warning)
        pass_info = pass_info or singly
    n = np.nan_to_num(table.pop("n")).astype(np.int64)
    if not n.any():
        raise LeastwiseError(f"For {errors[0]}" if errors else "There are no rows to score: none is in a fitted group.")
    warning.notes += pass_info.counts.notes if parts.by else ()
    warning.from_members |= dict.fromkeys(f"There is no score for {error}" for error in errors)
    if pass_info.unmatched:
        warning.without_fit["their group"] = pass_info.unmatched
    warning.warn("left out of the scores")
    return Score(n=n, **table)


def _score_singly(
    parts: FitsParts, rows: NewRows, request: Request, table: dict[str, Floats], wanted: Ints, warning: PendingWarning
) -> tuple[PassInfo, list[str]]:
    """Fill the `wanted` members' rows of the table, by the code for one fit. It also returns the members' errors."""
    count = len(parts.responses)
    positions = {Member(parts.labels[k // count], k % count): k for k in wanted.tolist()}

    def scored(member: Member, source: Source) -> Score:
        fit = parts.fit_at(positions[member])
        assert fit
        with collect_warnings() as messages:
            result = score(parts_of(fit), as_x(source, parts), None, request)
        warning.add_from_member(parts, member.label, messages)
        return result

    member_set = MemberSet(by=parts.by_columns, responses=count, members=positions, is_verbatim=parts.is_verbatim)
    outcomes = for_each_member(rows.source, rows.needs, member_set, scored)
    errors = []
    for member, outcome in outcomes.by_member.items():
        if isinstance(outcome, LeastwiseError):
            errors.append(f"{parts.name_of(positions[member])}: {outcome}")
        else:
            for name, column in table.items():
                column[positions[member]] = getattr(outcome, name)
    return outcomes.pass_info, errors


def _score_together(
    parts: FitsParts, rows: NewRows, request: Request, table: dict[str, Floats], is_left: Bools, warning: PendingWarning
) -> PassInfo | None:
    """Fill the table for the members that one pass can score, and take them from those left. None if there are none."""
    is_plain = request.options == DEFAULT_OPTIONS and isinstance(request.weights, str | None)
    if not is_plain or rows.source.once:
        return None
    wanted = [(joint, members) for joint in parts.joint_fits if (members := joint.can_answer(request)).any()]
    try:
        job = _ScoreTogether(parts, rows.needs, request, wanted)
        totals = rows.source.reduce(rows.needs, Stateless(job)) if wanted else None
    except LeastwiseError:
        return None  # scoring the members singly shows whose fault it is
    if totals is None:
        return None
    is_left &= totals.has_rows.repeat(len(parts.responses))
    for (joint, _), sums in zip(wanted, totals.by_joint_fit, strict=True):
        if sums is None:
            continue
        with np.errstate(all="ignore"):
            scored = score_of(sums, scale=1.0)
            of_y = sums["y"].squares + sums["y"].weight * np.square(sums["y"].mean)
            is_right = (sums["squares"] > _LEAST_ERROR * of_y + _SMALLEST_SQUARES) & np.isfinite(of_y + sums["squares"])
        for name, column in table.items():
            column[joint.positions[is_right]] = getattr(scored, name)[is_right]
        is_left[joint.positions[is_right]] = False
        if is_right.any():
            with collect_warnings() as messages:
                sums["warnings"].warn(joint.solved.layout, "left out of the score")
            warning.add_from_member(parts, (), messages)
    return totals.pass_info


@dataclass(frozen=True)
class _Totals:
    """The sums for each joint fit's `Score`, and which groups have any rows. They add."""

    by_joint_fit: list[Sums | None]
    has_rows: Bools
    pass_info: PassInfo

    def __add__(self, other: _Totals) -> _Totals:
        sums = list(map(added, zip(self.by_joint_fit, other.by_joint_fit, strict=True)))
        return _Totals(sums, self.has_rows | other.has_rows, self.pass_info + other.pass_info)


@dataclass(frozen=True)
class _ScoreTogether:
    """The job that sums the errors of the `wanted` members of some joint fits."""

    parts: FitsParts
    needs: dict[str, Any]
    request: Request
    wanted: list[tuple[JointFit, Bools]]

    def __call__(self, batches: Iterator[Batch], _partition: int) -> _Totals | None:
        total: _Totals | None = added(map(self._of_chunk, chunks_of(batches, self.needs)))
        return total

    def _of_chunk(self, chunk: RowChunk) -> _Totals:
        parts = self.parts
        grouping = chunk.grouping(parts.by_columns, verbatim=parts.is_verbatim)
        groups = np.append(group_numbers(parts, grouping), NO_GROUP)[grouping.codes]
        sizes = group_sizes(groups, len(parts.labels))
        failures = np.bincount(np.array(list(parts.failures), np.int64) // len(parts.responses), minlength=len(sizes))
        unmatched = chunk.length - int(sizes[failures < len(parts.responses)].sum())
        sums = [
            self._of_responses(joint.solved, chunk)
            if isinstance(joint.solved, SolvedResponses)
            else self._of_groups(joint, members, chunk, groups)
            for joint, members in self.wanted
        ]
        return _Totals(sums, sizes > 0, replace(chunk.pass_info(parts.by_columns, grouping), unmatched=unmatched))

    def _of_groups(self, joint: JointFit, members: Bools, chunk: RowChunk, groups: Ints) -> Sums | None:
        solved = joint.solved
        assert isinstance(solved, SolvedGroups)
        picked, within = rows_in(self.parts, joint, members, groups)
        source = as_x(GroupSource(chunk, picked), self.parts)

        def of_piece(piece: Piece) -> Sums:
            assert piece.rows.response
            positions = piece.positions()
            own = within[piece.batch.start + positions]
            y = piece.rows.response.hi[positions].astype(np.float64, copy=False)
            weights = piece.block.picked_weights()
            outputs = solved.outputs(piece.block, own, self.request, self._precisions(weights))
            any_y = np.zeros(len(members))
            any_y[own] = y
            total = partial(np.bincount, own, minlength=len(members))
            sums = score_sums(self.parts, self.request, (y, outputs, weights), any_y, own, total)
            return Sums(sums | {"warnings": PredictionWarnings.of(piece, {}, ())})

        rows = new_rows(solved.layout, source, None, self.request.weights, with_response=True)
        total: Sums | None = added(rows.map(of_piece)) if len(within) else None
        return total

    def _of_responses(self, solved: SolvedResponses, chunk: RowChunk) -> Sums | None:
        """A response with a missing cell gets NaN, and is then scored singly."""
        scope = Scope(Batch(dict, chunk.length), chunk.columns, self.parts.is_verbatim)
        responses = np.array([response.evaluate(scope).hi for response in solved.layouts.responses], dtype=np.float64)

        def of_piece(piece: Piece) -> Sums:
            weights = piece.block.picked_weights()
            output = solved.evaluate_piece(piece, self.request, self._precisions(weights), watch_range=False)
            outputs = output.values.reshape(piece.block.length, len(responses), -1)
            rows = np.flatnonzero(~np.isnan(outputs[:, 0, 0]))
            if solved.net and len(rows) < len(outputs):
                raise LeastwiseError("Some of the lassos may have dropped the column at fault.")
            start = piece.batch.start + piece.first_row
            y = responses[:, start : start + len(outputs)].T
            if len(rows) < len(outputs):
                y, outputs, weights = y[rows], outputs[rows], replace(piece.block, rows=rows).picked_weights()
            any_y = y[0] if len(y) else np.zeros(len(responses))
            cells = (y, outputs, weights[:, None])
            sums = score_sums(self.parts, self.request, cells, any_y, slice(None), partial(np.sum, axis=0))
            return Sums(sums | {"warnings": output.warnings})

        layout = solved.for_new_rows(solved.layouts.of_response(0))
        source = as_x(GroupSource(chunk, None), self.parts)
        total: Sums | None = added(
            new_rows(layout, source, None, self.request.weights, with_response=False).map(of_piece)
        )
        return total

    def _precisions(self, weights: Floats) -> Floats:
        """The weights that set the rows' intervals."""
        return weights if self.parts.spec.roles.has_precisions else np.ones(len(weights))


def score_sums(
    parts: FitsParts,
    request: Request,
    cells: tuple[Floats, ...],
    any_y: Floats,
    own: Any,
    total: Callable[[Floats], Any],
) -> dict[str, Any]:
    """The sums of a `Score` by member, from the `cells` of y, of the request's outputs and of the weights.

    `total` adds up cells by member, and `own` indexes each cell's member.
    """
    y, outputs, weights = cells
    is_weighted = request.weights is not None

    def weighted(cells: Floats) -> Floats:
        return np.asarray(total(cells * weights if is_weighted else cells))

    with np.errstate(all="ignore"):
        n = total(np.broadcast_to(1.0, y.shape))
        weight = total(np.broadcast_to(weights, y.shape)) if is_weighted else n
        # Averaging about one of its values makes the mean of a constant y exact.
        centred = y - any_y[own]
        shift = weighted(centred) / np.where(weight > 0, weight, 1.0)
        centred -= shift[own]
        errors = np.abs(y - outputs[..., 0])
        moments = WeightedMoments(weight, any_y + shift, weighted(np.square(centred, out=centred)))
        sums = {"n": n, "y": moments, "sizes": weighted(errors), "squares": weighted(np.square(errors, out=errors))}
    if request.interval is None:
        return sums | {"covered": 0 * n, "bounded": 0 * n}
    covered = is_covered(y, outputs[..., 1], outputs[..., 2]).astype(np.float64)
    if parts.spec.roles.has_precisions:
        return sums | {"covered": total(covered), "bounded": n}
    return sums | {"covered": weighted(covered), "bounded": weight}


def given_responses(parts: FitsParts, y: Any) -> dict[str, Any]:
    """The columns of y, each under the name that its members read."""
    if y is None:
        if parts.spec.form == "array":
            raise LeastwiseError("This needs the responses too. Call it with X and y.")
        return {}
    inputs = {}
    for layout in parts.layouts():
        response = layout.spec.response
        if not isinstance(response.expression, Name):
            raise LeastwiseError(f"The response is {quoted(response.name)}, so give it inside the data, not as y.")
        inputs[response.name] = response.expression.text
    # A response none of whose members could be fitted has no layout.
    names = [inputs.get(name, name.strip("`")) for name in parts.responses]
    return dict(zip(names, matched_columns(y, names), strict=True))
