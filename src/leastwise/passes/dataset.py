"""A model joined to its data, and passes over its rows.

Before the first pass it is a `Dataset`, and with its columns fixed a `CodedDataset`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Generic, TypeVar

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import DroppedTerms, Layout
from leastwise.design.spec import Role, Roles, Spec
from leastwise.design.terms.numeric import MatrixTerm, NumericTerm
from leastwise.formula.syntax import Name, names_in
from leastwise.passes import guards
from leastwise.passes.audit import Audit, Counts, audit, has_missing_or_inf
from leastwise.passes.first_pass import FirstPass
from leastwise.passes.folds import FoldPlan
from leastwise.passes.grams import Grams
from leastwise.passes.groups import Groups, role_column
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.base import Source, Stateless
from leastwise.sources.columns import Batch, Column, Needs
from leastwise.threads import one_blas_thread, ordered_map

T = TypeVar("T")


class NeedsAudit(Exception):
    """The signal that a piece which was not audited has a value that is not finite."""


@dataclass(frozen=True, slots=True)
class Dataset:
    """A spec together with the source of its rows.

    A method that can do without Grams sets `avoids_large_folds`: see `guards.check_dummies_in_folds`.
    """

    spec: Spec
    source: Source
    avoids_large_folds: bool = False

    def grams(self, *, exact: bool = False, folds: FoldPlan | None = None, more_to_come: bool = False) -> Grams:
        """Make the first pass. A stream always gets the `exact` kernel, since no second pass can repair a fast one."""
        guards.check_size(self.spec.array_width, 1)  # before reading, which makes a sparse matrix dense
        if folds and folds.is_positional:
            self.source.expect_same_order()
        return self._first_pass(
            exact=exact or self.source.once,
            folds=folds,
            more_to_come=more_to_come,
            avoids_large_folds=self.avoids_large_folds,
        )

    def levels_and_counts(self) -> Grams:
        """Make a first pass that finds the levels and counts the rows, but sums no Gram."""
        return self._first_pass(exact=False, with_sums=False)

    def _first_pass(self, **options: Any) -> Grams:
        job = FirstPass(spec=self.spec, is_costly=not self.source.can_hold_rows, length=self.source.length, **options)
        return self.source.reduce(self.spec.needs(), job) or Grams.of_no_rows(self.spec, Counts(read=0))

    def under(self, layout: Layout) -> CodedDataset:
        return CodedDataset(layout, self.source)


@dataclass(frozen=True, slots=True)
class Piece:
    """A block of usable rows that starts at `first_row` of its batch. Only a batch's first piece has its `counts`.

    Unless it `is_audited`, the block was not searched for missing or infinite values. See `for_row_statistics`.
    """

    block: Block
    rows: ModelRows
    roles: Roles
    first_row: int
    counts: Counts | None
    is_audited: bool = True
    _groups: dict[Role, Groups] = field(default_factory=dict, init=False)

    @property
    def batch(self) -> Batch:
        return self.rows.batch

    def require_finite(self, values: Floats) -> None:
        """Raise NeedsAudit if unaudited rows gave NaN or infinity. `values` must depend on all the block's columns."""
        if not self.is_audited and not np.isfinite(values).all():
            raise NeedsAudit

    def positions(self) -> Ints:
        """The positions of the usable rows within the batch."""
        return self.block.picked(np.arange(self.first_row, self.first_row + self.block.length))

    def usable(self, column: Column) -> Column:
        """This piece's usable rows of one of the batch's columns."""
        if self.block.rows is None:
            return column[self.first_row : self.first_row + self.block.length]
        return column[self.positions()]

    def with_offset(self, fitted: Floats, rows: Ints | None = None) -> Floats:
        """`fitted` plus the model's offset. It has a row for each usable row, or for these `rows` of them."""
        if self.rows.offset is None:
            return fitted
        positions = self.positions() if rows is None else self.positions()[rows]
        return np.asarray(fitted.T + self.rows.offset.hi[positions]).T

    def column(self, role: Role) -> Column:
        """The usable rows' values in that role."""
        return role_column(role, self.rows.inputs, self.usable)

    def groups(self, role: Role) -> Groups:
        """The usable rows grouped by their values in that role."""
        if role not in self._groups:
            self._groups[role] = Groups.of(self.column(role))
        return self._groups[role]


@dataclass(frozen=True, slots=True)
class CodedDataset:
    """A source under a fixed layout. A pass applies a function to every `Piece`, in parallel, where the rows are."""

    layout: Layout
    source: Source
    with_response: bool = True
    only_row_statistics: bool = False

    @property
    def roles(self) -> Roles:
        return self.layout.spec.roles

    def for_row_statistics(self) -> CodedDataset:
        """The same rows in long pieces, for a function that makes no array as wide as its block.

        Most numeric data is clean, and row statistics show when it is not. So such a function may be given a piece that
        was not audited. If a value proves not to be finite it raises `NeedsAudit`, and gets the usable rows instead.
        """
        return replace(self, only_row_statistics=True)

    def reduce(self, compute: Callable[[Piece], T | None]) -> T | None:
        """Add up the results of `compute` over the pieces."""
        with one_blas_thread():
            return self.source.reduce(self._needs(), Stateless(self._mapper(compute).total))

    def map(self, compute: Callable[[Piece], T]) -> Iterator[T]:
        """The results of `compute` for each piece, in order, on this machine."""
        return self._mapper(compute).results(self.source.batches(self._needs()))

    def pieces(self) -> list[Piece]:
        """All the pieces, held in memory."""
        return list(self.map(lambda piece: piece))

    def blocks(self) -> list[Block]:
        """The blocks of all the pieces, held in memory without their batches."""
        return list(self.map(lambda piece: piece.block))

    def derive(
        self, outputs: Sequence[str], compute: Callable[[Piece], T], gather: Callable[[Iterator[T]], Floats]
    ) -> Any:
        """New columns, which `gather` makes from the results. On a cluster they are the engine's own, and lazy."""
        mapper = self._mapper(compute)
        with one_blas_thread():
            return self.source.derive(self._needs(), outputs, lambda batches: gather(mapper.results(batches)))

    def _needs(self) -> Needs:
        return self.layout.needs(with_response=self.with_response)

    def _mapper(self, compute: Callable[[Piece], T]) -> _Mapper[T]:
        return _Mapper(
            layout=self.layout,
            with_response=self.with_response,
            only_row_statistics=self.only_row_statistics,
            compute=compute,
        )


@dataclass(frozen=True)
class _Mapper(Generic[T]):
    """The step from batches to `compute` of each piece. It holds no source, so that it can be sent to a cluster."""

    layout: Layout
    with_response: bool
    only_row_statistics: bool
    compute: Callable[[Piece], T]

    def results(self, batches: Iterator[Batch]) -> Iterator[T]:
        return chain.from_iterable(ordered_map(lambda batch: list(self._of_batch(batch)), batches))

    def total(self, batches: Iterator[Batch], _partition: int) -> Any:
        # A batch may have many pieces, so their results are added as they come.
        return added(ordered_map(lambda batch: added(self._of_batch(batch)), batches))

    def _of_batch(self, batch: Batch) -> Iterator[T]:
        rows = ModelRows.as_trained(self.layout, batch, with_response=self.with_response)
        if self.only_row_statistics and _may_skip_audit(self.layout.spec, rows):
            with suppress(NeedsAudit):
                unaudited = Audit(rows, None, Counts.of(batch))
                return iter(list(self._of_pieces(unaudited, is_audited=False)))
        return self._of_pieces(audit(self.layout.spec, rows), is_audited=True)

    def _of_pieces(self, audited: Audit, *, is_audited: bool) -> Iterator[T]:
        rows = audited.rows
        blocks = rows.blocks_to_sum if self.only_row_statistics else rows.blocks_to_map
        for first_row, as_read in blocks(self.layout, audited.usable):
            block = as_read
            if self.layout.effects and rows.level_codes is not None:
                block = self.layout.effects.taken_out_of(
                    block, rows.level_codes[:, first_row : first_row + block.length], rows.absorbed, first_row
                )
            counts = None if first_row else audited.counts
            roles = self.layout.spec.roles
            piece = Piece(
                block=block, rows=rows, roles=roles, first_row=first_row, counts=counts, is_audited=is_audited
            )
            yield self.compute(piece)


def _may_skip_audit(spec: Spec, rows: ModelRows) -> bool:
    """Whether row statistics would expose every cell that the audit could object to."""
    variables = spec.variables if rows.response is None else (*spec.variables, spec.response)
    variables = tuple(each for each in variables if not isinstance(each, DroppedTerms))
    are_inputs = all(isinstance(each, NumericTerm | MatrixTerm) and type(each.expression) is Name for each in variables)
    if spec.roles.weights_are_frequencies or not are_inputs:
        return False
    if rows.level_codes is not None and rows.level_codes.min(initial=0) < 0:
        return False
    in_block = {name for each in variables for name in names_in(each.expression)}
    if any(has_missing_or_inf(column) for name, column in rows.inputs.items() if name not in in_block):
        return False
    return rows.weights is None or bool((rows.weights > 0).all())


OfNumberedPiece = Callable[[Piece, int, int], Any]  # a piece, the rows before it in its partition, and that partition


def reduce_numbered(rows: CodedDataset, compute: OfNumberedPiece, *, counts_copies: bool = False) -> Any:
    """Add up a function of each piece that has usable rows, in their order. No fixed effects are partialled out.

    With `counts_copies`, a row counts as many times as its weight says.
    """
    job = _NumberedPass(rows.layout, compute, counts_copies)
    with one_blas_thread():
        total = rows.source.reduce(rows.layout.needs(with_response=True), job)
    return total.result if total else None


def length_of(piece: Piece, *, counts_copies: bool) -> int:
    """The number of usable rows, or with `counts_copies` the sum of their frequency weights."""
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
    """The job of `reduce_numbered`. `rows_before` usable rows came before these, in the same partition."""

    layout: Layout
    compute: OfNumberedPiece
    counts_copies: bool
    rows_before: int = 0

    def __call__(self, batches: Iterator[Batch], partition: int) -> _Total | None:
        def of_piece(numbered: tuple[Piece, int, int]) -> _Total:
            piece, start, length = numbered
            return _Total(self.compute(piece, start, partition), length)

        total: _Total | None = added(ordered_map(of_piece, self._pieces(batches)))
        return total

    def after(self, earlier: _Total) -> _NumberedPass:
        return replace(self, rows_before=self.rows_before + earlier.usable)

    def _audited(self, batch: Batch) -> Audit:
        return audit(self.layout.spec, ModelRows.as_trained(self.layout, batch, with_response=True))

    def _pieces(self, batches: Iterator[Batch]) -> Iterator[tuple[Piece, int, int]]:
        roles = self.layout.spec.roles
        start = self.rows_before
        for audited in ordered_map(self._audited, batches):
            for first_row, block in audited.rows.blocks_to_sum(self.layout, audited.usable):
                if block.n:
                    piece = Piece(block=block, rows=audited.rows, roles=roles, first_row=first_row, counts=None)
                    length = length_of(piece, counts_copies=self.counts_copies)
                    yield piece, start, length
                    start += length
