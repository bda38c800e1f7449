"""Inverse prediction, or calibration: the x that gives a reading of y, with Fieller's interval.

The interval holds each x whose prediction interval, for the mean of m readings of weight w, holds the reading:

    |y - f(x)| <= t sqrt(var f(x) + s^2 / (m w))

It has its level exactly if the errors are normal (Fieller, 1954). The ends are bracketed on a grid, and then found by
regula falsi, so one method serves lines and curves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from leastwise.answers.calibration_curve import Axis, Curve, Grid, evaluated, held_values, unknown_column
from leastwise.answers.inputs import Inputs
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.errors import LeastwiseError, in_syntax, listing, option, quoted
from leastwise.formula.syntax import Call, Chain, Name, Node, names_in, parse_expression, show, unwrapped
from leastwise.model.covariance import Covariance, check_level, critical
from leastwise.model.parts import FitParts
from leastwise.model.predictor import response_scale
from leastwise.passes.binding import unused_name
from leastwise.render.table import Table

MAX_ROWS = 1_000_000  # readings, times the combinations of held values
MAX_CURVES = 1_000  # those combinations
_READINGS_AT_A_TIME = 4_096
_MOST_STEPS = 100
_TOLERANCE = 1e-13  # of the training range

_NOTES = {
    "no estimate": "no value of {x} gives that reading, before the fit turns or ends.",
    "unbounded": "the fit is too flat or too uncertain there to limit {x}, on one side or on both.",
    "extrapolated": "the estimate is outside the training range of {x}, where the model was not tested.",
}


@dataclass(frozen=True, kw_only=True)
class Readings:
    """Readings as they were `given`, and as `y` on the model's scale. `name` is what they are readings of.

    Each is the mean of so many `replicates`, which have the precision `weights`, or else that of a `formula`.
    """

    name: str
    given: Floats
    y: Floats
    replicates: Floats
    weights: Floats
    formula: Node | None

    def __getitem__(self, chosen: slice | Ints) -> Readings:
        return replace(self, **{name: getattr(self, name)[chosen] for name in ("given", "y", "replicates", "weights")})

    def variances(self, column: str, x: Floats) -> Floats:
        """Each reading's variance, over that of one of weight 1, if its true value were x, (readings, any)."""
        variances = 1 / (self.replicates * self.weights)[:, None]
        if self.formula is None:
            return variances
        with np.errstate(divide="ignore"):
            factors = 1 / evaluated(self.formula, {column: x, self.name: self.given[:, None]})
        return np.asarray(variances * np.fmax(factors, 0.0))  # a weight such as 1 / x means nothing below zero


def inverse(
    parts: FitParts, y: Any, replicates: Any, *, at: Mapping[str, Any] | None, level: float, weights: Any
) -> Table:
    """The Table of estimates and intervals: a row for each reading, within each combination of the values in `at`."""
    check_level(level)
    covariance = _classical_covariance(parts)
    inputs = Inputs(parts.layout)
    held = held_values(inputs, at)
    axis = Axis.of(parts, inputs, unknown_column(inputs, held))
    readings = _readings(parts, axis, y, replicates, weights)
    count = math.prod(map(len, held.values()))
    if count > MAX_CURVES or count * len(readings.y) > MAX_ROWS:
        raise LeastwiseError(
            f"This asks for {len(readings.y):,} readings at each of {count:,} combinations of values. The limits are "
            f"{MAX_CURVES:,} combinations and {MAX_ROWS:,} rows. Give fewer at a time."
        )
    noise = math.sqrt(parts.estimate.unscaled(covariance.noise) / parts.typical_weight) * critical(level, covariance.df)
    settings = [dict(zip(held, values, strict=True)) for values in product(*held.values())]
    results = []
    for setting in settings:
        curve = Curve(parts=parts, axis=axis, held=setting, level=level)
        grid = curve.grid()
        for start in range(0, len(readings.y), _READINGS_AT_A_TIME):
            results.append(_solved(curve, grid, noise, readings[start : start + _READINGS_AT_A_TIME]))
    solutions = np.concatenate(results)
    figures = {"reading": np.tile(readings.given, count)}
    if (readings.replicates > 1).any():
        figures["replicates"] = np.tile(readings.replicates, count).astype(np.int64)
    figures |= dict(zip(("estimate", "lower", "upper"), axis.undo(solutions).T, strict=True))
    flags = np.where(np.isnan(figures["reading"]), "", _flags(axis, solutions))
    if (flags != "").any():
        figures["note"] = flags
    keys = {
        unused_name(name, [*figures, "note"]): np.repeat([setting[name] for setting in settings], len(readings.y))
        for name, values in held.items()
        if len(values) > 1
    }
    return Table(keys | figures, _notes(parts, axis, readings, held, level, flags), keys=len(keys) + 1)


def _classical_covariance(parts: FitParts) -> Covariance:
    if not parts.IS_LEAST_SQUARES or parts.is_selected:
        remedy = in_syntax(python="lw.ols", command="leastwise ols")
        raise LeastwiseError(
            "A penalty, an active bound or a selection of terms biases the slope, so an interval for x would not "
            f"cover. Fit with plain {remedy}."
        )
    covariance = parts.uncertainty("prediction")
    assert isinstance(covariance, Covariance)
    if covariance.IS_ROBUST:
        raise LeastwiseError(
            "The interval needs the variance of one reading, which robust or clustered standard errors leave unknown. "
            f"Fit with classical standard errors, and with {option('weights')} if the variance changes."
        )
    if math.isnan(covariance.noise):
        raise LeastwiseError(
            f"The fit passes through every row, so a reading's noise is unknown. Add rows, or give {option('sigma2')}."
        )
    return covariance


def _readings(parts: FitParts, axis: Axis, y: Any, replicates: Any, weights: Any) -> Readings:
    given = _numbers("The reading", y)
    counts = _for_each_reading(option("replicates").removesuffix("="), replicates, len(given))
    if (counts % 1).any():
        raise LeastwiseError(f"{option('replicates')} counts the readings behind each mean. Give whole numbers.")
    response = parts.layout.spec.response.expression
    measured = _measured(parts)
    name = measured.text if isinstance(measured, Name) else show(measured)
    transformed = evaluated(_substituted(response, measured, Name(name)), {name: given})
    is_undefined = ~np.isfinite(transformed) & ~np.isnan(given)
    if is_undefined.any():
        raise LeastwiseError(
            f"{quoted(show(response))} has no finite value for the reading {given[is_undefined][0]:g}. "
            f"Give values of {quoted(name)} as they were measured."
        )
    readings = Readings(
        name=name, given=given, y=transformed, replicates=counts, weights=np.ones(len(given)), formula=None
    )
    return _weighted(readings, parts, axis, weights)


def _measured(parts: FitParts) -> Node:
    """The part of the response that a reading is a value of: y in log(y), and a / b in log(a / b)."""
    response = parts.layout.spec.response.expression
    names = set(names_in(response))
    if len(names) == 1:
        return Name(names.pop())
    undo = response_scale(parts)
    return undo.inner if undo else unwrapped(response)


def _substituted(node: Node, old: Node, new: Node) -> Node:
    if node == old:
        return new
    if isinstance(node, Call):
        return replace(node, arguments=tuple(_substituted(each, old, new) for each in node.arguments))
    if isinstance(node, Chain):
        rest = tuple((sign, _substituted(each, old, new)) for sign, each in node.rest)
        return Chain(_substituted(node.first, old, new), rest)
    return node


def _weighted(readings: Readings, parts: FitParts, axis: Axis, weights: Any) -> Readings:
    keyword = in_syntax(python="weights", command="--reading-weight")
    example = in_syntax(python=f'weights="1 / {axis.name}^2"', command=f"{keyword} '1 / {axis.name}^2'")
    if weights is None:
        if parts.layout.spec.roles.has_precisions:
            raise LeastwiseError(
                "The fit is weighted, so the interval depends on each reading's weight. "
                f"Give it as a number, or as the formula that made the weights, such as {example}."
            )
        return readings
    if not isinstance(weights, str):
        return replace(readings, weights=_for_each_reading(keyword, weights, len(readings.y)))
    formula = parse_expression(weights, "weight")
    others = sorted(set(names_in(formula)) - {axis.column, readings.name})
    if others:
        raise LeastwiseError(
            f"{keyword} reads {listing(map(quoted, others))}, and may read only {quoted(axis.column)} and "
            f"{quoted(readings.name)}. Give a number, or a formula such as {example}."
        )
    middle = axis.undo(np.array([[(axis.low + axis.high) / 2]]))
    values = evaluated(formula, {axis.column: middle, readings.name: readings.given[:, None]})[:, 0]
    if not (((values > 0) & (values < np.inf)) | np.isnan(readings.given)).all():
        raise LeastwiseError(f"{keyword} is {quoted(weights)}, which is not a positive number for every reading.")
    return replace(readings, formula=formula)


def _numbers(what: str, values: Any) -> Floats:
    try:
        numbers = np.atleast_1d(np.asarray(values, dtype=np.float64))
    except (TypeError, ValueError):
        numbers = np.empty(0)
    if numbers.ndim > 1 or not len(numbers) or values is None:
        raise LeastwiseError(f"{what} is {quoted(values)}. Give a number, or a list with one for each sample.")
    return numbers


def _for_each_reading(keyword: str, values: Any, count: int) -> Floats:
    numbers = _numbers(keyword, values)
    if len(numbers) not in (1, count) or not ((numbers > 0) & (numbers < np.inf)).all():
        raise LeastwiseError(f"{keyword} is {quoted(values)}. Give one positive number, or one for each reading.")
    return np.broadcast_to(numbers, count)


def _solved(curve: Curve, grid: Grid, noise: float, readings: Readings) -> Floats:
    """The estimate and the two ends for each reading, (n, 3), on the curve's axis.

    `noise` is t s. An estimate that does not exist is NaN, and an end that does not is infinite.
    """
    axis = curve.axis
    last = len(grid.u) - 1

    def excess(own: Readings, x: Floats, fitted: Floats, margins: Floats) -> Floats:
        """How far each reading is outside the prediction interval at each x."""
        half_widths = np.hypot(margins, noise * np.sqrt(own.variances(axis.column, x)))
        return np.asarray(np.abs(own.y[:, None] - fitted) - half_widths)

    heights = np.maximum.accumulate(grid.direction * grid.fitted)
    targets = grid.direction * readings.y
    reached = np.flatnonzero((heights[0] <= targets) & (targets <= heights[-1]) & (heights[0] < heights[-1]))
    above = heights.searchsorted(targets[reached]).clip(1, last)
    estimates = np.full(len(targets), np.nan)
    estimates[reached] = _roots(
        lambda u: curve.at(u)[1] - readings.y[reached],
        grid.u[[above - 1, above]],
        grid.fitted[[above - 1, above]] - readings.y[reached],
        axis.high - axis.low,
    )

    # The interval may lie between two points of the grid, so the estimate counts as a point of it too.
    excesses = excess(readings, grid.x[None], grid.fitted, grid.margins)
    is_inside = excesses <= 0
    if not axis.is_line:
        nearest_ends = np.where(targets > heights[0], grid.u[last], grid.u[0])
        is_inside &= _near(is_inside, grid, np.where(np.isnan(estimates), nearest_ends, estimates))
    points = np.where(is_inside, grid.u, np.nan)
    lowest = np.fmin(np.fmin.reduce(points, axis=1), estimates)
    highest = np.fmax(np.fmax.reduce(points, axis=1), estimates)
    inner = np.concatenate([lowest, highest])
    outer = np.concatenate([grid.u.searchsorted(lowest) - 1, grid.u.searchsorted(highest, side="right")])
    ends = np.where(np.isnan(inner), np.nan, np.where(outer < 0, -np.inf, np.inf))
    bounded = np.flatnonzero((outer >= 0) & (outer <= last) & ~np.isnan(inner))
    rows = bounded % len(targets)
    own = readings[rows]

    def excess_at(u: Floats) -> Floats:
        return excess(own, *(values[:, None] for values in curve.at(u)))[:, 0]

    ends[bounded] = _roots(
        excess_at,
        np.array([inner[bounded], grid.u[outer[bounded]]]),
        np.array([np.minimum(excess_at(inner[bounded]), 0.0), excesses[rows, outer[bounded]]]),
        axis.high - axis.low,
    )
    return np.column_stack([estimates, *ends.reshape(2, -1)])


def _near(is_inside: Bools, grid: Grid, estimates: Floats) -> Bools:
    """Which points lie in the training range or on the way to the estimate, or adjoin those inside the interval.

    Far enough out, a curve's band is so wide that it holds any reading. That says nothing of x.
    """
    start = np.fmin(estimates, grid.axis.low)[:, None]
    stop = np.fmax(estimates, grid.axis.high)[:, None]
    is_cut_below = np.logical_or.accumulate((~is_inside & (grid.u <= start))[:, ::-1], axis=1)[:, ::-1]
    is_cut_above = np.logical_or.accumulate(~is_inside & (grid.u >= stop), axis=1)
    return np.asarray(~(is_cut_below | is_cut_above))


def _roots(function: Callable[[Floats], Floats], brackets: Floats, values: Floats, size: float) -> Floats:
    """A root of the function within each of the `brackets`, (2, n), where its `values` differ in sign or are zero.

    This is the Illinois form of regula falsi (Dowell and Jarratt, 1971). `size` is the scale of the roots.
    """
    old, new = brackets
    at_old, at_new = values
    for _ in range(_MOST_STEPS):
        share = np.divide(at_new, at_new - at_old, out=np.zeros(len(new)), where=at_new != at_old)
        step = share * (old - new)
        is_done = ~(np.abs(step) > np.spacing(np.abs(new)) + _TOLERANCE * size)
        if is_done.all():
            break
        following = np.where(is_done, new, new + step)
        at_following = function(following)
        crosses = np.sign(at_following) != np.sign(at_new)
        old = np.where(crosses, new, old)
        at_old = np.where(crosses, at_new, np.where(is_done, at_old, at_old / 2))
        new, at_new = following, at_following
    return np.asarray(new)


def _flags(axis: Axis, solutions: Floats) -> Any:
    """The first of the `_NOTES` that is true of each row, or no text."""
    estimates = solutions[:, 0]
    slack = 1e-9 * (axis.high - axis.low)
    is_outside = axis.has_range & ((estimates < axis.low - slack) | (estimates > axis.high + slack))
    return np.select([np.isnan(estimates), np.isinf(solutions).any(axis=1), is_outside], list(_NOTES), "")


def _notes(
    parts: FitParts, axis: Axis, readings: Readings, held: dict[str, list[Any]], level: float, flags: Any
) -> list[str]:
    remarks = [
        f"The estimate is the {axis.name} that gives each reading of {readings.name}. Its {100 * level:g}% interval "
        "allows for normal errors in both the reading and the fit."
    ]
    undo = response_scale(parts)
    if not (undo and undo.is_affine):
        remarks.append(f"Replicates must be averaged on the scale of {parts.layout.spec.response.name}.")
    single = [f"{name} = {values[0]}" for name, values in held.items() if len(values) == 1]
    if single:
        remarks.append(f"Held as given: {listing(single, 12)}.")
    remarks += [f"{flag.capitalize()}: {text.format(x=axis.name)}" for flag, text in _NOTES.items() if flag in flags]
    return remarks
