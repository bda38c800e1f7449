"""Bounds on the coefficients: how they are given, how they are held, and how they are put in words."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE, SLOPES, Coordinates
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, in_syntax, listing, option, quoted, unknown
from leastwise.passes import guards

Pair = tuple[float | None, float | None]
BoundsKeyword = Mapping[Any, Pair] | Pair | None


@dataclass(frozen=True, eq=False)
class Bounds:
    """The box lower <= b <= upper, over [1 X] or some of its columns. A side without a bound is infinite."""

    lower: Floats
    upper: Floats

    @staticmethod
    def open(count: int) -> Bounds:
        """No bound on any of so many columns."""
        return Bounds(np.full(count, -np.inf), np.full(count, np.inf))

    @property
    def is_bounded(self) -> Bools:
        return np.asarray(np.isfinite(self.lower) | np.isfinite(self.upper))

    @cached_property
    def are_open(self) -> bool:
        """Whether no column has a bound."""
        return not self.is_bounded.any()

    @property
    def are_signs(self) -> bool:
        """Whether every bound is zero, so that only signs are constrained."""
        return bool(np.isin(self.lower, (-np.inf, 0.0)).all() and np.isin(self.upper, (0.0, np.inf)).all())

    def take(self, columns: Ints) -> Bounds:
        return Bounds(self.lower[columns], self.upper[columns])

    def times(self, factors: Floats) -> Bounds:
        """The bounds on b * factors, for positive factors."""
        with np.errstate(over="ignore"):
            return Bounds(self.lower * factors, self.upper * factors)

    def scaled(self, coordinates: Coordinates) -> Bounds:
        """The bounds on the slopes in these coordinates. Scales are powers of two, so nothing is rounded."""
        return self.times(coordinates.scale[RESPONSE] / coordinates.scale[PREDICTORS])

    def clip(self, values: Floats | float) -> Floats:
        return np.asarray(np.minimum(np.maximum(values, self.lower), self.upper))

    def hold(self, values: Floats) -> Bools:
        """Whether the values along the last axis are all within the bounds. An aliased column's NaN counts as 0."""
        values = np.nan_to_num(values)
        return np.asarray(((self.lower <= values) & (values <= self.upper)).all(axis=-1))

    def are_active(self, values: Floats) -> Bools:
        """Which values are at a bound."""
        return np.asarray((values <= self.lower) | (values >= self.upper))

    def as_keyword(self, names: list[str]) -> BoundsKeyword:
        """The value of `bounds=` that gives these bounds, for the `names` of [1 X]."""
        pairs = [
            (low if low > -math.inf else None, high if high < math.inf else None)
            for low, high in zip(self.lower.tolist(), self.upper.tolist(), strict=True)
        ]
        if len(set(pairs[SLOPES])) == 1:
            return pairs[-1]
        return {names[k]: pairs[k] for k in np.flatnonzero(self.is_bounded)}


def named_columns(layout: Layout, keys: Iterable[Any], purpose: str) -> Iterator[list[int]]:
    """Yield the column numbers of each key: a term, a single column by name, or a position in X."""
    names = layout.names
    known: dict[Any, list[int]] = {name: [k] for k, name in enumerate(names)}
    known |= {position: [position + 1] for position in range(len(names) - 1)}
    known |= {name: group.tolist() for name, group in layout.columns_by_term.items()}
    for key in keys:
        if key not in known:
            raise unknown("term", str(key), [name for name in known if isinstance(name, str)], f" {purpose}")
        yield known[key]


def as_list(keys: Any) -> list[Any]:
    """One key or several, as a list."""
    return [] if keys is None else list(np.array(keys, dtype=object).ravel().tolist())


BoundsFor = Callable[[Layout], Bounds | None]


def bounds_factory(bounds: Any, positive: Sequence[Any] = ()) -> BoundsFor | None:
    """Check `bounds=`, and return a function that makes the `Bounds` once the columns are known. None without any.

    The terms in `positive` are bounded below by zero. A column that is named twice gets both bounds.
    """
    every = None if bounds is None or isinstance(bounds, Mapping) else _checked_pair(bounds, "every slope")
    given = bounds.items() if isinstance(bounds, Mapping) else ()
    named = [(key, _checked_pair(pair, quoted(key))) for key, pair in given]
    named += [(key, (0.0, math.inf)) for key in positive]
    if every is None and not named:
        return None

    def bounds_for(layout: Layout) -> Bounds | None:
        box = Bounds.open(layout.width + 1)
        if every:
            box.lower[SLOPES], box.upper[SLOPES] = every
        by_key = named_columns(layout, (key for key, _ in named), "to bound")
        for (_, (low, high)), columns in zip(named, by_key, strict=True):
            if ONES in columns:
                raise LeastwiseError(
                    "The intercept takes no bounds. To bound it, fit without one, and add a column of ones as a term."
                )
            box.lower[columns] = np.maximum(box.lower[columns], low)
            box.upper[columns] = np.minimum(box.upper[columns], high)
        if (empty := np.flatnonzero(box.lower > box.upper)).size:
            names = listing(layout.names[k] for k in empty)
            raise LeastwiseError(f"The bounds on {names} contradict each other. Give one pair.")
        return None if box.are_open else box

    return bounds_for


def _checked_pair(pair: Any, subject: str) -> tuple[float, float]:
    ends = pair.tolist() if isinstance(pair, np.ndarray) else pair
    if isinstance(ends, list | tuple) and len(ends) == len(("lower", "upper")):
        low = -math.inf if ends[0] is None else ends[0]
        high = math.inf if ends[1] is None else ends[1]
        are_numbers = isinstance(low, Real) and isinstance(high, Real)
        if are_numbers and float(low) <= float(high) and float(low) < math.inf and float(high) > -math.inf:
            return float(low) + 0.0, float(high) + 0.0
    example = in_syntax(python="(0, 1), or (0, None) for no upper bound", command="0:1, or 0: for no upper bound")
    raise LeastwiseError(
        f"{option('bounds')} has {quoted(pair)} for {subject}. Give the lower bound and then the upper, as {example}."
    )


def refuse_leave_one_out(cv: Any) -> None:
    if isinstance(cv, str) and cv == "loo":
        raise LeastwiseError(
            f"There is no formula for {option('cv', 'loo')} under {option('bounds')}. Give a number of folds."
        )


@contextmanager
def needing_gram(remedy: str) -> Iterator[None]:
    """Say that it is the bounds that need the Gram, if that proves too large."""
    try:
        yield
    except guards.TooLarge as error:
        raise LeastwiseError(
            f"These {option('bounds')} need the products of every two columns, and so at most {guards.MAX_COLUMNS:,} "
            f"columns, or fewer with many folds. {remedy}"
        ) from error


def without_inference(what: str) -> LeastwiseError:
    return LeastwiseError(
        f"A bound is active, so the estimates are not normal about the truth, and there is no {what}. "
        f"For one, fit without {option('bounds')}."
    )


def terms_at_bounds(bounds: Bounds | None, coef: Floats, names: list[str]) -> list[str]:
    return [] if bounds is None else [names[k] for k in np.flatnonzero(bounds.are_active(coef))]


def in_words(bounds: Bounds, coef: Floats, names: list[str]) -> str:
    """Two sentences: what the bounds are, and which coefficients are at one."""
    keyword = bounds.as_keyword(names)
    assert keyword is not None
    pairs = keyword if isinstance(keyword, Mapping) else {"every slope": keyword}
    held = terms_at_bounds(bounds, coef, names)
    outcome = f"At a bound: {listing(held)}." if held else "No coefficient is at a bound."
    return f"Bounds: {listing(_inequality(name, *pair) for name, pair in pairs.items())}. {outcome}"


def _inequality(name: str, low: float | None, high: float | None) -> str:
    if low is None:
        return f"{name} <= {high:g}"
    if high is None:
        return f"{name} >= {low:g}"
    return f"{name} = {low:g}" if low == high else f"{low:g} <= {name} <= {high:g}"
