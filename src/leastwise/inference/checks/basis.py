"""The columns that the checks regress on, B, for one piece: its whitened columns, or some standardised ones.

For dense rows B is an array. For rows with coded or sparse parts it would be as wide as the model, so B = Z mix'
stays unformed, and the mix is applied to sums of z.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from leastwise.core.block import Block, DenseColumns, Part, SparseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import FLOAT64_CANCELLATION
from leastwise.core.jit import Floats
from leastwise.core.mix import Mix
from leastwise.core.numbering import PREDICTORS
from leastwise.core.sweep import sweep
from leastwise.inference.checks.crossing import weighted_cross
from leastwise.inference.checks.neighbours import Ends, Steps
from leastwise.inference.squares import Squares


class Basis(ABC):
    """Arrays here have a row for each variable and a column for each of the piece's rows."""

    @abstractmethod
    def cross(self, others: Floats, weights: Floats) -> Floats:
        """B'W others', (k, j), for (j, n) `others`."""

    @abstractmethod
    def squares(self, weights: Floats) -> Squares:
        """B'WB."""

    @abstractmethod
    def steps(self, roots: Floats, residuals: Floats) -> Steps:
        """Between neighbouring rows of B * roots, and of the residuals."""


@dataclass(frozen=True)
class DenseBasis(Basis):
    """`columns` is B', (k, n)."""

    columns: Floats

    def cross(self, others: Floats, weights: Floats) -> Floats:
        return weighted_cross(self.columns, others, weights)

    def squares(self, weights: Floats) -> Squares:
        return Squares(self.cross(self.columns, weights))

    def steps(self, roots: Floats, residuals: Floats) -> Steps:
        needed = Ends.rows_needed(len(roots))
        if np.ptp(roots):
            steps = np.diff(self.columns * roots, axis=1)
            weight = 1.0
        else:
            steps = np.diff(self.columns, axis=1)
            weight = float(roots[0]) ** 2
        return Steps(
            ends=Ends.of((self.columns[:, needed] * roots[needed]).T, residuals),
            products=DenseBasis(steps).squares(np.full(steps.shape[1], weight)),
            successive=weight * float(np.vecdot(steps[:, :-1], steps[:, 1:]).sum()),
            of_residuals=float(np.square(np.diff(residuals)).sum()),
        )


@dataclass(frozen=True)
class StoredBasis(Basis):
    """`about_zero` makes the same columns from [0, 1, X * scale]: steps have no column of ones to shift by."""

    block: Block
    coordinates: Coordinates
    mix: Mix
    about_zero: Mix | None = None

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

    def steps(self, roots: Floats, residuals: Floats) -> Steps:
        """sum(s[i]'s[i + 1]) comes from the lengths of the steps s, and of the steps between those."""
        from leastwise.core.entry_products import weighted_squares

        assert self.about_zero
        n = len(roots)
        needed = Ends.rows_needed(n)
        ends = Ends.of((sweep(self.block.only(needed), self.coordinates, self.mix).values * roots[needed]).T, residuals)
        parts = (DenseColumns(np.ones((n, 1))), *self.block.picked_parts()[PREDICTORS])
        first = Block(tuple(_stepped(part, roots) for part in parts), n - 1)
        coordinates = Coordinates(np.zeros(first.m), np.append(1.0, self.coordinates.scale[PREDICTORS]), 1.0)
        successive = 0.0
        if first.n > 1:
            second = Block(tuple(_stepped(part, np.ones(first.n)) for part in first.parts), first.n - 1)
            lengths = sweep(first, coordinates, whitener=self.about_zero).lengths
            between = sweep(second, coordinates, whitener=self.about_zero).lengths
            successive = float(lengths[:-1].sum() + lengths[1:].sum() - between.sum()) / 2
        return Steps(
            ends=ends,
            products=Squares(of_columns=weighted_squares(first, coordinates, np.ones(first.n)), mix=self.about_zero),
            successive=successive,
            of_residuals=float(np.square(np.diff(residuals)).sum()),
        )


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
