"""A pass whose function is told where each piece lies among the usable rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from leastwise.adding import added
from leastwise.design.layout import Layout
from leastwise.passes.audit import Audit, audit
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Batch
from leastwise.threads import one_blas_thread, ordered_map

OfNumberedPiece = Callable[[Piece, int, int], Any]  # a piece, the rows before it in its partition, and that partition


def reduce_numbered(rows: CodedDataset, compute: OfNumberedPiece, *, counts_copies: bool = False) -> Any:
    """Add up a function of each piece that has usable rows, in their order. No absorbed effects are taken out.

    With `counts_copies`, a row counts as many times as its weight says.
    """
    job = _NumberedPass(rows.layout, compute, counts_copies)
    with one_blas_thread():
        total = rows.source.reduce(rows.layout.needs(with_response=True), job)
    return total.result if total else None


def length_of(piece: Piece, *, counts_copies: bool) -> int:
    return round(piece.block.picked_weights().sum()) if counts_copies else piece.block.n


@dataclass(frozen=True)
class _Total:
    """The sum of the results for this many `usable` rows."""

    result: Any
    usable: int

    def __add__(self, other: _Total) -> _Total:
        return _Total(added((self.result, other.result)), self.usable + other.usable)


@dataclass(frozen=True)
class _NumberedPass:
    """A job for a source. `dealt` usable rows came before these, in the same partition."""

    layout: Layout
    compute: OfNumberedPiece
    counts_copies: bool
    dealt: int = 0

    def __call__(self, batches: Iterator[Batch], partition: int) -> _Total | None:
        def of_piece(numbered: tuple[Piece, int, int]) -> _Total:
            piece, start, length = numbered
            return _Total(self.compute(piece, start, partition), length)

        total: _Total | None = added(ordered_map(of_piece, self._pieces(batches)))
        return total

    def after(self, earlier: _Total) -> _NumberedPass:
        return replace(self, dealt=self.dealt + earlier.usable)

    def _audited(self, batch: Batch) -> Audit:
        return audit(self.layout.spec, ModelRows.as_trained(self.layout, batch, with_response=True))

    def _pieces(self, batches: Iterator[Batch]) -> Iterator[tuple[Piece, int, int]]:
        roles = self.layout.spec.roles
        start = self.dealt
        for audited in ordered_map(self._audited, batches):
            for offset, block in audited.rows.blocks_to_sum(self.layout, audited.usable):
                if block.n:
                    piece = Piece(block=block, rows=audited.rows, roles=roles, offset=offset, counts=None)
                    length = length_of(piece, counts_copies=self.counts_copies)
                    yield piece, start, length
                    start += length
