"""The columns that the checks regress on, B, for one piece: its whitened columns, or some standardised ones.

For dense rows B is an array. For rows with coded or sparse parts it would be as wide as the model, so B = Z mix'
stays unformed, and the mix is applied to sums of z.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from leastwise.checks.crossing import weighted_cross
from leastwise.core.block import Block, DenseColumns, Part, SparseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION
from leastwise.core.jit import Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.numbering import PREDICTORS
from leastwise.core.sweep import sweep
from leastwise.model.squares import Squares


class Basis(ABC):
    """Arrays here have a row for each variable and a column for each of the piece's rows."""

    @abstractmethod
    def cross(self, others: Floats, weights: Floats) -> Floats:
        """B'W others', (k, j), for (j, n) `others`."""

    @abstractmethod
    def squares(self, weights: Floats) -> Squares:
        """B'WB."""

    @abstractmethod
    def rows(self, positions: Ints) -> Floats:
        """These few of B, (positions, k)."""

    @abstractmethod
    def successive(self, roots: Floats) -> float:
        """The sum of b[i]'b[i + 1], over the rows b of B * roots."""


@dataclass(frozen=True)
class DenseBasis(Basis):
    """`columns` is B', (k, n)."""

    columns: Floats

    def cross(self, others: Floats, weights: Floats) -> Floats:
        return weighted_cross(self.columns, others, weights)

    def squares(self, weights: Floats) -> Squares:
        return Squares(self.cross(self.columns, weights))

    def rows(self, positions: Ints) -> Floats:
        return self.columns[:, positions].T

    def successive(self, roots: Floats) -> float:
        return float(np.einsum("ki,ki->i", self.columns[:, 1:], self.columns[:, :-1]) @ (roots[1:] * roots[:-1]))


@dataclass(frozen=True)
class StoredBasis(Basis):
    """`successive` needs the rows' squared `lengths`, and `about_zero`, which makes the same columns from
    [0, 1, X * scale]: steps between rows have no column of ones to shift by."""

    block: Block
    coordinates: Coordinates
    mix: Mix
    about_zero: Mix | None = None
    lengths: Floats | None = None

    def cross(self, others: Floats, weights: Floats) -> Floats:
        from leastwise.core.entries import Split
        from leastwise.core.entry_products import products_with

        coordinates = replace(self.coordinates, weight_scale=1.0)
        split = Split.of(replace(self.block, weights=None), coordinates.origin)
        products = products_with(split, coordinates, DenseColumns((others * weights).T))[:, : self.mix.width]
        if self.mix.is_exact.any():
            return (self.mix.matrix @ products.T).hi
        return self.mix.matrix.hi @ products.hi.T

    def squares(self, weights: Floats) -> Squares:
        from leastwise.core.entry_products import weighted_squares

        return Squares(of_columns=weighted_squares(self.block, self.coordinates, weights), mix=self.mix)

    def rows(self, positions: Ints) -> Floats:
        return sweep(self.block.only(positions), self.coordinates, self.mix).values.T

    def successive(self, roots: Floats) -> float:
        """From the lengths of the rows, and of the steps between them."""
        assert self.about_zero
        assert self.lengths is not None
        n = len(roots)
        if n == 1:
            return 0.0
        parts = (DenseColumns(np.ones((n, 1))), *self.block.picked_parts()[PREDICTORS])
        steps = Block(tuple(_stepped(part, roots) for part in parts), n - 1)
        coordinates = Coordinates(np.zeros(steps.m), np.append(1.0, self.coordinates.scale[PREDICTORS]), 1.0)
        between = sweep(steps, coordinates, whitener=self.about_zero).lengths
        lengths = self.lengths * roots * roots
        return float((lengths[:-1] + lengths[1:] - between).sum()) / 2


def about_zero(mix: Mix, coordinates: Coordinates) -> Mix:
    """For `StoredBasis`, from a mix over [1 X] that gives columns of about unit size."""
    origin = DD.of((coordinates.origin * coordinates.scale)[PREDICTORS, None])
    padding = ((0, 0), (1, 0))
    matrix = DD(np.pad(mix.matrix.hi, padding), np.pad(mix.matrix.lo, padding))
    matrix[:, 1] = matrix[:, 1] - (mix.matrix @ origin)[:, 0]
    return Mix.of(
        matrix, exact=bool(mix.is_exact.any() or np.abs(matrix.hi[:, 1]).max(initial=0.0) > FLOAT64_CANCELLATION)
    )


def _stepped(part: Part, roots: Floats) -> Part:
    """Row i + 1 less row i, each times its root."""
    from scipy import sparse

    if isinstance(part, DenseColumns):
        return DenseColumns(np.diff(part.hi * roots[:, None], axis=0))
    own = part.sparse()
    values = own.hi * roots[own.row_numbers()]
    matrix = sparse.csr_array((values, own.columns, own.starts), shape=(len(roots), own.width))
    steps = matrix[1:] - matrix[:-1]
    return SparseColumns(starts=steps.indptr, columns=steps.indices, hi=steps.data, width=own.width)
