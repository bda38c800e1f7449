"""Columns that are mostly zeros, held as their stored values: a SciPy matrix, or a sparse column of pandas."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.block import SparseColumns
from leastwise.core.dd import DD
from leastwise.core.grouping import sorted_by_code
from leastwise.core.jit import Bools, Ints
from leastwise.errors import LeastwiseError
from leastwise.sources.columns import Numbers


@dataclass(frozen=True, slots=True, kw_only=True)
class SparseNumbers(Numbers, ABC):
    """A sparse column, whose `hi` and `lo` hold only the stored values. No expression is ever computed from one."""

    length: int

    @abstractmethod
    def cells(self) -> tuple[Ints, Ints]:
        """The row and the column of each stored value."""

    def missing(self) -> Bools:
        is_missing = np.zeros(self.length, dtype=np.bool_)
        is_missing[self.cells()[0][np.isnan(self.hi)]] = True
        return is_missing


@dataclass(frozen=True, slots=True, kw_only=True)
class SparseMatrix(SparseNumbers):
    """A matrix in compressed sparse row (CSR) form, as in `SparseColumns`."""

    starts: NDArray[Any]
    columns: NDArray[Any]
    width: int

    @staticmethod
    def from_stored(matrix: Any, stored: Numbers) -> SparseMatrix:
        """Build one from what `compressed_rows` gives, and from its data as numbers."""
        length, width = matrix.shape
        return SparseMatrix(
            stored.hi,
            stored.lo,
            stored.precision,
            length=length,
            starts=matrix.indptr,
            columns=matrix.indices,
            width=width,
        )

    def as_part(self) -> SparseColumns:
        return SparseColumns(starts=self.starts, columns=self.columns, hi=self.hi, width=self.width, lo=self.lo)

    def cells(self) -> tuple[Ints, Ints]:
        return self.as_part().row_numbers(), self.columns

    def __getitem__(self, rows: slice | Ints) -> SparseMatrix:
        part = self.as_part().take(rows)
        return replace(
            self, hi=part.hi, lo=part.lo, length=len(part.starts) - 1, starts=part.starts, columns=part.columns
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class SparseVector(SparseNumbers):
    """One sparse column, whose stored values are in the ascending `rows`."""

    rows: NDArray[Any]

    @staticmethod
    def from_stored(rows: NDArray[Any], stored: Numbers, length: int) -> SparseVector:
        return SparseVector(stored.hi, stored.lo, stored.precision, length=length, rows=rows)

    def cells(self) -> tuple[Ints, Ints]:
        return self.rows, np.zeros(len(self.rows), np.int64)

    def dense(self) -> Numbers:
        values = DD.of(np.zeros(self.length))
        values[self.rows] = self.exact()
        return Numbers.of(values, self.precision)

    def __getitem__(self, rows: slice | Ints) -> SparseVector:
        if not isinstance(rows, slice):  # in ascending order
            is_kept = rows.searchsorted(self.rows, side="right") > rows.searchsorted(self.rows)
            kept = Numbers(self.hi, self.lo, self.precision)[np.flatnonzero(is_kept)]
            return SparseVector.from_stored(rows.searchsorted(self.rows[is_kept]), kept, len(rows))
        start, stop, _ = rows.indices(self.length)
        stored = slice(*self.rows.searchsorted([start, stop]))
        lo = None if self.lo is None else self.lo[stored]
        return SparseVector(self.hi[stored], lo, self.precision, length=stop - start, rows=self.rows[stored] - start)


def stack_sparse(vectors: Sequence[SparseVector]) -> SparseColumns:
    """Stack equally long sparse columns into one part of a block, in CSR form."""
    rows = np.concatenate([vector.rows for vector in vectors])
    order, starts = sorted_by_code(rows, vectors[0].length)
    lo = None
    if any(vector.lo is not None for vector in vectors):
        lo = np.concatenate([vector.exact().lo for vector in vectors])[order]
    return SparseColumns(
        starts=starts,
        columns=np.arange(len(vectors)).repeat([len(vector.rows) for vector in vectors])[order],
        hi=np.concatenate([vector.hi for vector in vectors], dtype=np.float64)[order],
        width=len(vectors),
        lo=lo,
    )


def validated(matrix: Any, name: str) -> Any:
    """A SciPy matrix of any format with its indices checked, since SciPy's conversions and our kernels trust them.

    It is the first thing done to one. The result shares the user's arrays where it can, and may have another format.
    """
    try:
        return _validated(matrix)
    except (ValueError, TypeError, OverflowError) as error:
        raise LeastwiseError(f"{name} is not a valid sparse matrix: {error}. Build it again with SciPy.") from None


def _validated(matrix: Any) -> Any:
    from scipy import sparse

    match matrix.format:
        case "coo":  # its constructor checks them, and so does that of DIA
            return sparse.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
        case "dia":
            return sparse.dia_array((matrix.data, matrix.offsets), shape=matrix.shape)
        case "dok":
            return _validated(matrix.tocoo())
        case "lil":
            lengths = list(map(len, matrix.rows))
            if len(lengths) != matrix.shape[0] or lengths != list(map(len, matrix.data)):
                raise ValueError("each row should have as many indices as values")
            return _validated(matrix.tocsr())
    if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # which SciPy does not look for if the last is 0
        raise ValueError("indptr must be a non-decreasing sequence")
    compressed = copy.copy(matrix)  # the check replaces its arrays
    compressed.check_format()
    return compressed


def compressed_rows(matrix: Any) -> Any:
    """A `validated` matrix as CSR, with no cell stored twice. It shares the user's arrays where it can."""
    from scipy import sparse

    rows = sparse.csr_array(matrix)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows
