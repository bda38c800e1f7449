"""What some rows hold of each input: its mean, spread and range, and its values if they are few."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from leastwise.adding import added_by_key
from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import ARRAY
from leastwise.errors import LeastwiseError
from leastwise.inference.answers.inputs import Inputs
from leastwise.inference.sums import Sums
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.sources.columns import Column, Labels, Numbers, as_labels, sorted_levels
from leastwise.sources.sparse import SparseNumbers

FEW_VALUES = 20  # that a numeric column may have, and still stand for groups
_GLANCE = 500  # rows that mostly suffice to show that a column has more


@dataclass(frozen=True, kw_only=True)
class Profile:
    """Only frequency weights count. `counts` has the weight of each value, or is None for over FEW_VALUES numbers."""

    weight: float
    counts: dict[str, float] | None
    is_numeric: bool = False
    is_whole: bool = False
    mean: float = math.nan
    sd: float = math.nan  # with the divisor `weight`
    low: float = math.nan
    high: float = math.nan

    @staticmethod
    def of(column: Column, weights: Floats) -> Profile:
        weight = float(weights.sum())
        if isinstance(column, Labels):
            return Profile(weight=weight, counts=_counts(column, weights))
        x = column.hi.astype(np.float64, copy=False)
        low = float(x.min())
        high = float(x.max())
        width = high - low or 1.0
        shares = (x - low) / width  # from 0 to 1, so that no square overflows and no offset costs digits
        mean = float(weights @ shares) / weight
        is_few = len(np.unique(x[:_GLANCE])) <= FEW_VALUES and len(np.unique(x)) <= FEW_VALUES
        return Profile(
            weight=weight,
            counts=_counts(as_labels(column), weights) if is_few else None,
            is_numeric=True,
            is_whole=bool((x == np.rint(x)).all()),
            mean=low + width * mean,
            sd=width * math.sqrt(weights @ (shares - mean) ** 2 / weight),
            low=low,
            high=high,
        )

    def __add__(self, other: Profile) -> Profile:
        weight = self.weight + other.weight
        own = self.weight / weight
        theirs = other.weight / weight
        step = other.mean - self.mean
        counts = None
        if self.counts is not None and other.counts is not None:
            counts = added_by_key(self.counts, other.counts)
        if self.is_numeric and counts and len(counts) > FEW_VALUES:
            counts = None
        return Profile(
            weight=weight,
            counts=counts,
            is_numeric=self.is_numeric,
            is_whole=self.is_whole and other.is_whole,
            mean=self.mean + step * theirs,
            sd=math.hypot(self.sd * math.sqrt(own), other.sd * math.sqrt(theirs), step * math.sqrt(own * theirs)),
            low=min(self.low, other.low),
            high=max(self.high, other.high),
        )

    @property
    def values(self) -> tuple[str, ...]:
        """In order; none if they are too many."""
        return sorted_levels(self.counts or ())


def _counts(labels: Labels, weights: Floats) -> dict[str, float]:
    totals = np.bincount(labels.codes, weights)
    return {labels.levels[code]: float(totals[code]) for code in np.flatnonzero(totals).tolist()}


def profiles(inputs: Inputs, names: Sequence[str], rows: CodedDataset) -> dict[str, Profile]:
    """One pass over the rows."""
    sums = rows.reduce(partial(_of_piece, inputs, names))
    if sums is None:
        raise no_usable_rows()
    return sums.values


@dataclass(frozen=True, kw_only=True)
class Profiling(CodedDataset):
    """Rows whose pass, which must give `Sums`, gathers some profiles too. So a stream need be read only once."""

    profiler: Callable[[Piece], Sums | None]

    KEY: ClassVar[str] = "profiles"

    @staticmethod
    def of(rows: CodedDataset, inputs: Inputs, names: Sequence[str]) -> Profiling:
        return Profiling(rows.layout, rows.source, profiler=partial(_of_piece, inputs, names))

    def reduce(self, compute: Callable[[Piece], Any]) -> Any:
        return super().reduce(partial(_with_profiles, compute, self.profiler))


def _with_profiles(compute: Callable[[Piece], Any], profiler: Callable[[Piece], Sums | None], piece: Piece) -> Any:
    sums = compute(piece)
    return None if sums is None else Sums(sums.values | {Profiling.KEY: profiler(piece)})


def _of_piece(inputs: Inputs, names: Sequence[str], piece: Piece) -> Sums | None:
    if not piece.block.n:
        return None
    weights = copies_of(inputs, piece)
    return Sums({name: Profile.of(values_in(inputs, name, piece), weights) for name in names})


def copies_of(inputs: Inputs, piece: Piece) -> Floats:
    """How many rows each usable row stands for."""
    if inputs.layout.spec.roles.weights_are_copies:
        return piece.block.picked_weights()
    return np.ones(piece.block.n)


def values_in(inputs: Inputs, name: str, piece: Piece) -> Column:
    """Of an input, a variable, or any other column that was read, in the usable rows."""
    spec = inputs.layout.spec
    if name in inputs.variables and name not in inputs.uses:
        position = [variable.name for variable in spec.variables].index(name)
        return piece.usable(piece.rows.values[position])
    if spec.form == "array" and name in inputs.readers:
        return _one_column(piece.rows.inputs[ARRAY], inputs.readers[name][0].columns[0] - 1, piece.positions())
    column = piece.rows.inputs[name]
    return _one_column(column, 0, piece.positions()) if isinstance(column, SparseNumbers) else piece.usable(column)


def _one_column(matrix: Column, position: int, rows: Ints) -> Numbers:
    assert isinstance(matrix, Numbers)
    if not isinstance(matrix, SparseNumbers):
        return Numbers(matrix.hi.reshape(len(matrix.hi), -1)[rows, position], is_date=matrix.is_date)
    stored_rows, stored_columns = matrix.cells()
    is_own = stored_columns == position
    return Numbers(np.bincount(stored_rows[is_own], matrix.hi[is_own], matrix.length)[rows])


def no_usable_rows() -> LeastwiseError:
    return LeastwiseError("The data has no row that the model can use. Give the rows that it was fitted on.")
