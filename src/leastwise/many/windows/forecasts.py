"""Predict and score new rows, each by the latest window of its group that ends before its period."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import LeastwiseError, option, quoted
from leastwise.formula.evaluate import Scope
from leastwise.many.chunks import GroupSource, RowChunk, chunks_of
from leastwise.many.grouping import NO_GROUP
from leastwise.many.prediction import (
    ChunkPredictor,
    NewRows,
    PendingWarning,
    as_x,
    count_rows_without_fit,
    group_numbers,
    predict_groups,
    rows_for_members,
)
from leastwise.many.scores import given_responses, score_sums, with_coverage
from leastwise.many.windows.members import WindowParts
from leastwise.many.windows.periods import NO_WINDOW
from leastwise.many.windows.solver import SolvedWindows
from leastwise.model.prediction import collect_warnings
from leastwise.model.predictor import DEFAULT_OPTIONS, Request
from leastwise.model.score import Score, score_of
from leastwise.model.sums import Sums
from leastwise.passes.lags import horizon


def with_times(parts: WindowParts, rows: NewRows) -> NewRows:
    """The new rows with their times too, once it is known that their periods can be told."""
    if rows.source.remote:
        raise LeastwiseError("Rolling windows do not predict on Dask or Spark. Collect the rows.")
    if parts.time is None:
        rows.source.require_order("A prediction by rolling windows", f"Or fit with {option('time')}.")
        return rows
    if parts.time.is_given:
        raise LeastwiseError(
            "The times were given as an array, so these rows have none to choose a window by. Fit with the name of a "
            "column as time, or take one window's fit."
        )
    rows.source.require([parts.time.column])
    return replace(rows, needs={parts.time.column: None} | rows.needs)


@dataclass(frozen=True)
class Forecaster(ChunkPredictor):
    """The function from a chunk of rows to their forecasts."""

    parts: WindowParts

    def __call__(self, chunk: RowChunk, warning: PendingWarning) -> Floats:
        return self.forecasts(chunk, self.windows_for(chunk, warning), warning)

    def windows_for(self, chunk: RowChunk, warning: PendingWarning) -> Ints:
        """Each row's window, or NO_WINDOW. That is worth a warning unless the row is too early for any."""
        parts = self.parts
        grouping = chunk.grouping(parts.by_columns)
        numbers = group_numbers(parts, grouping)
        warning.notes += chunk.counts.notes
        count_rows_without_fit(parts, grouping, numbers, {}, warning)
        if parts.time:
            times = chunk.columns[parts.time.column]
            periods = parts.labels.periods_before(times, parts.time.column)
            periods = np.maximum(periods - max(horizon(parts.spec) - 1, 0), 0)  # a lead takes a window past its end
            if missing := int(np.count_nonzero(times.missing())):
                warning.without_fit[f"a missing {quoted(parts.time.column)}"] += missing
        else:
            periods = warning.rows + np.arange(chunk.length)
        warning.rows += chunk.length
        windows = parts.labels.latest_before(np.append(numbers, NO_GROUP)[grouping.codes], periods)
        has_failed = np.isin(windows, list(parts.failures))
        for window in windows[has_failed].tolist():
            warning.without_fit[parts.name_of(window)] += 1
        return np.where(has_failed, NO_WINDOW, windows)

    def warn(self, warning: PendingWarning, outcome: str) -> None:
        """Warn also if the rows, whose periods are their numbers, are too few to begin with the fitted ones."""
        fitted = self.parts.pass_info.counts.in_the_data
        if self.parts.time is None and warning.rows < fitted:
            warning.notes.append(
                f"Without {option('time')} a row's period is its number, so these rows are taken as the first "
                f"{warning.rows:,} of the {fitted:,} that were fitted. Put later rows after those, or fit with "
                f"{option('time')}."
            )
        warning.warn(outcome)

    def forecasts(self, chunk: RowChunk, windows: Ints, warning: PendingWarning) -> Floats:
        """The chunk's (rows, outputs), by these `windows`."""
        values = np.full((chunk.length, len(self.outputs)), np.nan)
        is_left = windows != NO_WINDOW
        if self.request.options == DEFAULT_OPTIONS:
            with collect_warnings() as messages:
                self._together(chunk, windows, values, is_left)
            warning.from_members |= dict.fromkeys(messages)
        left = np.flatnonzero(is_left)
        wanted, codes = np.unique(windows[left], return_inverse=True)
        for window, own in zip(wanted.tolist(), rows_by_code(codes, len(wanted)), strict=True):
            with collect_warnings() as messages:
                values[left[own]] = self._by_one(window, GroupSource(chunk, left[own]))
            if messages:
                warning.add_from_member(self.parts, self.parts.labels[window], messages)
        return values

    def _together(self, chunk: RowChunk, windows: Ints, values: Floats, is_left: Bools) -> None:
        """Fill the `values` that windows give when solved again as groups, and take those rows from the ones left."""
        for joint in self.parts.joint_fits:
            assert isinstance(joint.solved, SolvedWindows)
            within = joint.positions.searchsorted(windows).clip(max=len(joint.positions) - 1)
            rows = np.flatnonzero(joint.positions[within] == windows)
            wanted, codes = np.unique(within[rows], return_inverse=True)
            equations = joint.solved.equations.take(wanted)
            step = equations.at_a_time()
            for k, own in enumerate(rows_by_code(codes // step, -(-len(wanted) // step))):
                solved = equations.take(slice(k * step, (k + 1) * step)).as_groups()
                groups = codes[own] - k * step
                can_answer = solved.can_answer(self.request)[groups]
                picked = rows[own[can_answer]]
                if len(picked):
                    source = as_x(GroupSource(chunk, picked), self.parts)
                    values[picked] = predict_groups(solved, source, groups[can_answer], self.request)
                    is_left[picked] = False


def scores(parts: WindowParts, data: Any, y: Any, request: Request, *, by: Any) -> Score:
    """The scores of each group's forecasts, over all its windows. One that has none has n = 0 and NaN."""
    if request.options.scale != DEFAULT_OPTIONS.scale:
        raise LeastwiseError(f"Rolling windows are scored on the model's scale alone. Leave {option('scale')} out.")
    return with_coverage(partial(_scores, parts, data, y, by), parts, request)


def _scores(parts: WindowParts, data: Any, y: Any, by: Any, request: Request) -> Score:
    rows = rows_for_members(parts, data, given_responses(parts, y), weights=request.weights, by=by, with_response=True)
    rows = with_times(parts, rows)
    if not isinstance(rows.weights, str | None):
        raise LeastwiseError(f"To score, {option('weights')} is a column's name or an array. Give one for each row.")
    request = replace(request, weights=rows.weights)
    sets_intervals = request.interval and parts.spec.roles.has_precisions
    forecaster = Forecaster(parts, rows.needs, request if sets_intervals else replace(request, weights=None))
    warning = PendingWarning()
    total: Sums | None = None
    for chunk in chunks_of(rows.source.batches(rows.needs), rows.needs):
        total = added((total, _sums(forecaster, request, chunk, warning)))
    if total is None or not total["n"].any():
        raise LeastwiseError("There are no rows to score: no complete one comes after a window of its group.")
    forecaster.warn(warning, "left out of the scores")
    with np.errstate(all="ignore"):
        score = score_of(total, scale=1.0)
    return replace(score, n=score.n.astype(np.int64))


def _sums(forecaster: Forecaster, request: Request, chunk: RowChunk, warning: PendingWarning) -> Sums:
    parts = forecaster.parts
    scope = Scope(chunk.as_batch(), chunk.columns)
    y = parts.spec.response.evaluate(scope).hi.astype(np.float64)
    weights = scope.numeric(request.weights).hi.astype(np.float64) if request.weights else np.ones(len(y))
    if (bad := np.flatnonzero(np.isinf(y) | np.isinf(weights) | (weights < 0))).size:
        place = scope.batch.place(int(bad[0]))
        raise LeastwiseError(f"In {place}, the response is infinite, or the weight infinite or negative. Correct it.")
    windows = np.where(~np.isnan(y) & (weights > 0), forecaster.windows_for(chunk, warning), NO_WINDOW)
    outputs = forecaster.forecasts(chunk, windows, warning)
    rows = np.flatnonzero(~np.isnan(outputs[:, 0]))
    groups = parts.labels.groups[windows[rows]]
    any_y = np.zeros(len(parts.labels.group_labels))
    any_y[groups] = y[rows]
    total = partial(np.bincount, groups, minlength=len(any_y))
    return Sums(score_sums(parts, request, (y[rows], outputs[rows], weights[rows]), any_y, groups, total))
