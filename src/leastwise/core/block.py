"""Rows of [X y] as the kernels take them: where they already lie in memory, in any layout.

A block's parts are of three kinds. Dense ones hold every cell. Coded and sparse ones hold only a few entries a row,
and are never spread out over their whole width.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from leastwise.core.coordinates import DATA_COLUMNS, ONES
from leastwise.core.dd import DD
from leastwise.core.jit import Bools, Floats, Ints

_EVERY_ROW: Ints = np.empty(0, dtype=np.int64)


@dataclass(frozen=True, slots=True)
class DenseColumns:
    """Adjacent columns: an (n, k) float32 or float64 array, and what float64 could not hold of them."""

    hi: NDArray[Any]
    lo: Floats | None = None

    @property
    def width(self) -> int:
        return int(self.hi.shape[1])

    @property
    def has_low_part(self) -> bool:
        return self.lo is not None

    def take(self, rows: slice | Ints) -> DenseColumns:
        return DenseColumns(self.hi[rows], None if self.lo is None else self.lo[rows])

    def dense(self) -> DenseColumns:
        return self

    def ranges(self) -> Floats:
        """(2, width): each column's lowest and highest value."""
        return np.array([self.hi.min(axis=0), self.hi.max(axis=0)], dtype=np.float64)


@dataclass(frozen=True, slots=True)
class SparseColumns:
    """`width` columns in CSR form: row i has the values hi[starts[i]:starts[i + 1]], at those `columns`.

    `starts` begins at 0. A row names no column twice, but may name them in any order, and may store zeros.
    """

    starts: NDArray[Any]
    columns: NDArray[Any]
    hi: NDArray[Any]
    width: int
    lo: Floats | None = None

    @property
    def has_low_part(self) -> bool:
        return self.lo is not None

    def take(self, rows: slice | Ints) -> SparseColumns:
        firsts = self.starts[:-1][rows]
        counts = self.starts[1:][rows] - firsts
        starts = np.append(0, counts.cumsum())
        stored: slice | Ints
        if isinstance(rows, slice) and len(firsts):
            stored = slice(firsts[0], firsts[0] + starts[-1])
        else:
            stored = np.arange(starts[-1]) + (firsts - starts[:-1]).repeat(counts)
        lo = None if self.lo is None else self.lo[stored]
        return SparseColumns(starts=starts, columns=self.columns[stored], hi=self.hi[stored], width=self.width, lo=lo)

    def sparse(self) -> SparseColumns:
        return self

    def row_numbers(self) -> Ints:
        """The row of each stored value."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def dense(self) -> DenseColumns:
        cells = (self.row_numbers(), self.columns)

        def spread(values: NDArray[Any]) -> Floats:
            array = np.zeros((len(self.starts) - 1, self.width), order="F")
            array[cells] = values
            return array

        return DenseColumns(spread(self.hi), None if self.lo is None else spread(self.lo))

    def ranges(self) -> Floats:
        is_filled = np.bincount(self.columns, minlength=self.width) == len(self.starts) - 1
        low = np.where(is_filled, np.inf, 0.0)
        high = np.where(is_filled, -np.inf, 0.0)
        values = self.hi.astype(np.float64, copy=False)
        with np.errstate(invalid="ignore"):
            np.minimum.at(low, self.columns, values)
            np.maximum.at(high, self.columns, values)
        return np.array([low, high])


@dataclass(frozen=True, slots=True)
class CodedColumns:
    """`width` columns that come from categories. Row i has values[i, j] in column codes[i] + offsets[j], and else 0.

    A code of -1 makes a row of zeros. Without `values` they are dummies: a row has a 1 in column codes[i].
    """

    codes: Ints
    width: int
    values: DenseColumns | None = None
    offsets: tuple[int, ...] = (0,)

    @property
    def has_low_part(self) -> bool:
        return self.values is not None and self.values.has_low_part

    def take(self, rows: slice | Ints) -> CodedColumns:
        return replace(self, codes=self.codes[rows], values=self.values.take(rows) if self.values else None)

    def sparse(self) -> SparseColumns:
        """The columns in CSR form. A row of zeros stores them, so that all the rows are equally long."""
        count = len(self.offsets)
        starts = np.arange(0, count * len(self.codes) + 1, count)
        is_present = self.codes >= 0
        if self.values is None:
            columns = np.maximum(self.codes, 0)
            return SparseColumns(starts=starts, columns=columns, hi=is_present.astype(np.float64), width=self.width)

        def stored(values: NDArray[Any]) -> NDArray[Any]:
            return np.where(is_present[:, None], values, 0.0).ravel()

        columns = (np.maximum(self.codes, 0)[:, None] + self.offsets).ravel()
        lo = None if self.values.lo is None else stored(self.values.lo)
        return SparseColumns(starts=starts, columns=columns, hi=stored(self.values.hi), width=self.width, lo=lo)

    def dense(self) -> DenseColumns:
        if self.values is None:
            is_at_level = self.codes == np.arange(self.width)[:, None]
            return DenseColumns(is_at_level.astype(np.float32).T)
        return self.sparse().dense()

    def ranges(self) -> Floats:
        if self.values:
            return self.sparse().ranges()
        counts = np.bincount(self.codes + 1, minlength=self.width + 1)[1:]
        return np.array([counts == len(self.codes), counts > 0], dtype=np.float64)


Part = DenseColumns | SparseColumns | CodedColumns


class TakenOut(Protocol):
    """The fixed effects that were partialled out of a block. `design.fixed_effects` implements it."""

    @property
    def parts(self) -> tuple[Part, ...]:
        """The block's parts as they were read."""

    @property
    def codes(self) -> NDArray[np.int32]:
        """(factors, length): each row's level in each factor."""

    @property
    def spans(self) -> list[slice]:
        """The numbers of each factor's levels."""

    def codes_of(self, block: Block) -> NDArray[np.int32]: ...

    def entries(self, block: Block, factor: int) -> list[tuple[NDArray[np.int32], Floats]]: ...

    def slope_values(self, block: Block) -> list[list[DD]]: ...

    def with_effects(self, block: Block, fitted: Floats) -> Floats: ...

    def is_unconnected(self, block: Block) -> Bools: ...

    def level_weights(self, block: Block) -> Floats: ...


@dataclass(frozen=True, slots=True)
class Block:
    """Some rows of [X y], as `parts` side by side. A column of ones is implied before them; `rows` picks a subset."""

    parts: tuple[Part, ...]
    length: int
    weights: Floats | None = None
    rows: Ints | None = None
    taken_out: TakenOut | None = None  # if the parts are what the fixed effects leave of the columns

    @staticmethod
    def stacked(blocks: Sequence[Block]) -> Block:
        """The picked rows of blocks that have the same columns, in order."""
        by_part = zip(*(block.picked_parts() for block in blocks), strict=True)
        weights = None if blocks[0].weights is None else np.concatenate([block.picked_weights() for block in blocks])
        return Block(tuple(map(stacked_parts, by_part)), sum(block.n for block in blocks), weights)

    @property
    def original(self) -> Block:
        """The block with its columns as they were read, before any fixed effects were taken out."""
        return replace(self, parts=self.taken_out.parts, taken_out=None) if self.taken_out else self

    @property
    def n(self) -> int:
        """The number of picked rows."""
        return self.length if self.rows is None else len(self.rows)

    @property
    def m(self) -> int:
        """The number of columns, the ones included."""
        return 1 + sum([part.width for part in self.parts])

    @property
    def is_dense(self) -> bool:
        return all(isinstance(part, DenseColumns) for part in self.parts)

    @property
    def has_low_part(self) -> bool:
        return any(part.has_low_part for part in self.parts)

    @property
    def index(self) -> Ints:
        """`rows` as the kernels take them: empty for all."""
        return _EVERY_ROW if self.rows is None else self.rows

    def spans(self) -> Iterator[slice]:
        """The column numbers of each part."""
        start = ONES + 1
        for part in self.parts:
            yield slice(start, start + part.width)
            start += part.width

    def picked_parts(self) -> tuple[Part, ...]:
        return self.parts if self.rows is None else tuple(part.take(self.rows) for part in self.parts)

    def runs(self, step: int) -> Iterator[tuple[slice, Block]]:
        """The picked rows, `step` at a time, each run with its place among them."""
        for start in range(0, self.n, step):
            span = slice(start, min(start + step, self.n))
            if self.rows is not None:
                yield span, replace(self, rows=self.rows[span])
            elif self.taken_out:
                yield span, replace(self, rows=np.arange(span.start, span.stop))
            else:
                weights = None if self.weights is None else self.weights[span]
                yield span, Block(tuple(part.take(span) for part in self.parts), span.stop - start, weights)

    def picked(self, values: NDArray[Any]) -> NDArray[Any]:
        """The picked rows of an array that has all `length` of them."""
        return values if self.rows is None else values[self.rows]

    def picked_weights(self) -> Floats:
        return np.ones(self.n) if self.weights is None else self.picked(self.weights)

    def only(self, keep: NDArray[Any]) -> Block:
        """The rows that `keep`, a mask or positions, selects among the present ones."""
        return replace(self, rows=(np.arange(self.length) if self.rows is None else self.rows)[keep])

    def shifted(self, origin: Floats, scale: Floats, out: Floats | None = None) -> Floats:
        """[1, (x - origin) * scale] as one (n, m) array, unweighted, whatever the kind of its parts."""
        result = np.empty((self.n, self.m)) if out is None else out
        result[:, ONES] = 1.0
        for span, part in zip(self.spans(), self.picked_parts(), strict=True):
            values = part.dense()
            np.subtract(values.hi, origin[span], out=result[:, span])
            if values.lo is not None:
                result[:, span] += values.lo
        if (scale[DATA_COLUMNS] != 1.0).any():
            result[:, DATA_COLUMNS] *= scale[DATA_COLUMNS]
        return result

    def exactly_shifted(self, origin: Floats, scale: Floats) -> DD:
        """`shifted` in double-double."""
        parts = [DenseColumns(np.ones((self.n, 1))), *(part.dense() for part in self.picked_parts())]
        lows = [np.zeros(part.hi.shape) if part.lo is None else part.lo for part in parts]
        return (DD(np.hstack([part.hi for part in parts]), np.hstack(lows)) - origin) * scale

    def ranges(self) -> Floats:
        """(2, m): each column's lowest and highest value, with those of the weights in the place of the ones."""
        parts = [DenseColumns(self.picked_weights()[:, None]), *self.picked_parts()]
        return np.hstack([part.ranges() for part in parts])

    def addresses(self) -> Ints:
        """The memory layout: a row of (ADDRESS, ..., LENGTH) for the weights, then one for each part's hi and lo."""
        table = [_ABSENT if self.weights is None else _describe(self.weights[:, None])]
        for part in self.parts:
            assert isinstance(part, DenseColumns)
            table += (_describe(part.hi), _ABSENT if part.lo is None else _describe(part.lo))
        return np.array(table, dtype=np.int64)


def stacked_parts(parts: Sequence[Part]) -> Part:
    """The parts, one below another. The result is dense if any of them is, and else sparse."""
    if any(isinstance(part, DenseColumns) for part in parts):
        dense = [part.dense() for part in parts]
        return DenseColumns(np.concatenate([part.hi for part in dense]), _stacked_low_parts(dense))
    sparse = [part.sparse() for part in parts if not isinstance(part, DenseColumns)]
    return SparseColumns(
        starts=np.append(0, np.concatenate([np.diff(part.starts) for part in sparse]).cumsum()),
        columns=np.concatenate([part.columns for part in sparse]),
        hi=np.concatenate([part.hi for part in sparse]),
        width=parts[0].width,
        lo=_stacked_low_parts(sparse),
    )


def _stacked_low_parts(parts: Sequence[DenseColumns | SparseColumns]) -> Floats | None:
    if not any(part.has_low_part for part in parts):
        return None
    return np.concatenate([np.zeros(part.hi.shape) if part.lo is None else part.lo for part in parts])


# The entries of a row of `Block.addresses`. Steps and SIZE, that of one value, are in bytes.
ADDRESS, ROW_STEP, COLUMN_STEP, WIDTH, SIZE, LENGTH = range(6)
_ABSENT = (0, 0, 0, 0, 0, 0)


def _describe(array: NDArray[Any]) -> tuple[int, ...]:
    return (array.ctypes.data, *array.strides, array.shape[1], array.itemsize, len(array))
