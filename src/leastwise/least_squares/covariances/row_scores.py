"""The scores of one piece's rows. They are added up as they are made, and so never stand as an (n, rank) array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core import sweep
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.mix import Mix
from leastwise.core.numbering import PREDICTORS
from leastwise.core.sweep import Discounted, Multiples
from leastwise.model.squares import Squares
from leastwise.passes.groups import Groups, SumsByGroup

_CELLS_AT_A_TIME = 2**22  # rows x exact axes


@dataclass(frozen=True)
class ScoreAxes:
    """c = mix @ z. The axes `apart` have so little meat that they must be formed row by row, before any product."""

    coordinates: Coordinates
    mix: Mix
    apart: Ints

    @cached_property
    def of_apart(self) -> Mix:
        return Mix.of(self.mix.matrix[self.apart])

    @cached_property
    def widened(self) -> Mix:
        """c from [z, c along the axes `apart`]."""
        if not len(self.apart):
            return self.mix
        padding = ((0, 0), (0, len(self.apart)))
        matrix = DD(np.pad(self.mix.matrix.hi, padding), np.pad(self.mix.matrix.lo, padding))
        matrix[self.apart] = DD.of(0.0)
        matrix.hi[self.apart, self.mix.width + np.arange(len(self.apart))] = 1.0
        return Mix(matrix, self.mix.is_exact)


@dataclass
class RowScores(ABC):
    """Row i has the score multiples.alone[i] * c[i] as an independent row, and in_groups[i] * c[i] within a group."""

    axes: ScoreAxes
    block: Block

    @staticmethod
    def of(axes: ScoreAxes, block: Block, multiples: Multiples) -> RowScores:
        return (DenseScores if block.is_dense else _StoredScores)(axes, block, multiples)

    @property
    @abstractmethod
    def in_groups(self) -> Floats: ...

    @abstractmethod
    def by_group(self, groups: Groups) -> SumsByGroup:
        """For any grouping of the piece's usable rows."""

    @abstractmethod
    def meat(self) -> Squares:
        """That of independent rows."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.block.n, self.axes.mix.count

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        """(n, rank), for a meat that needs the rows one by one."""
        return self._formed(self.block, self.in_groups)

    def runs(self, step: int) -> Iterator[tuple[slice, Floats]]:
        """The same, `step` rows at a time."""
        in_groups = self.in_groups
        return ((span, self._formed(run, in_groups[span])) for span, run in self.block.runs(step))

    def _formed(self, block: Block, multiples: Floats) -> Floats:
        scores: Floats = sweep.sweep(block, self.axes.coordinates, self.axes.mix).values.T
        scores *= multiples[:, None]
        return scores


@dataclass
class DenseScores(RowScores):
    """`Discounted` multiples save a sweep, but need axes that are the whitening."""

    multiples: Multiples | Discounted
    _last: sweep.Scored | None = None  # any sweep gives the products, and the leverages

    @property
    def in_groups(self) -> Floats:
        multiples = self.multiples
        if isinstance(multiples, Multiples):
            return multiples.in_groups
        assert not multiples.leverage_power  # no grouped meat has one
        residuals: Floats = sweep.sweep(self.block, self.axes.coordinates, multiples.residual).values[0]
        return residuals if multiples.weights is None else residuals * multiples.weights

    @property
    def leverages(self) -> Floats:
        return (self._last or self._scored([])).leverages

    def by_group(self, groups: Groups) -> SumsByGroup:
        return SumsByGroup((groups.values,), tuple(self._scored([groups.codes]).by_group))

    def meat(self) -> Squares:
        return Squares((self._last or self._scored([])).products)

    def _scored(self, groupings: list[Ints]) -> sweep.Scored:
        self._last = sweep.score(self.block, self.axes.coordinates, self.axes.mix, self.multiples, groupings)
        return self._last


@dataclass
class _StoredScores(RowScores):
    """c is linear in z, so the sums are made of z, exactly, and the mix is applied to their total."""

    multiples: Multiples

    @property
    def in_groups(self) -> Floats:
        return self.multiples.in_groups

    def by_group(self, groups: Groups) -> SumsByGroup:
        from leastwise.core.entry_products import sums_by_code
        from leastwise.passes.stored_sums import StoredSums

        sums = sums_by_code(self.block, self.axes.coordinates, self.in_groups, groups.codes, groups.count)
        return SumsByGroup((groups.values,), (StoredSums(sums, self.axes.mix),))

    def meat(self) -> Squares:
        runs = self.block.runs(_CELLS_AT_A_TIME // max(len(self.axes.apart), 1))
        squares = added(self._squares(run, self.multiples.alone[span]) for span, run in runs)
        return Squares(of_columns=squares, mix=self.axes.widened)

    def _squares(self, run: Block, multiples: Floats) -> DD:
        from leastwise.core.entry_products import weighted_squares

        axes = self.axes
        coordinates = axes.coordinates
        if len(axes.apart):
            formed = DenseColumns(sweep.sweep(run, coordinates, axes.of_apart).values.T)
            run = replace(run, parts=(*run.picked_parts()[PREDICTORS], formed), length=run.n, weights=None, rows=None)
            coordinates = coordinates.take(PREDICTORS).widened(formed.width)
        return weighted_squares(run, coordinates, np.square(multiples))
