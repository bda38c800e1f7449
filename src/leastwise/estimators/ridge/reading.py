"""How ridge reads the rows: into one gram, into one for each fold, or into memory where that is smaller."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from leastwise.core.block import Block, DenseColumns
from leastwise.core.gram import Gram, gram_of
from leastwise.core.jit import Floats, Ints
from leastwise.errors import LeastwiseError
from leastwise.estimators.ridge.validation import Folds
from leastwise.passes import guards
from leastwise.passes.dataset import CodedDataset, Dataset, Piece
from leastwise.passes.folds import LabelledFolds, RandomFolds
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Column, Needs, as_labels

WIDE_FROM = 100  # columns; below it the Gram is cheap, and exact
_FEW_FOLDS = 20  # up to this many, their Grams take a small multiple of what one takes
_SAMPLED_ROWS = 4_000
_LIGHT_CELLS = 4 * 10**6  # folds x columns^2 whose Grams are not worth avoiding: 64 MB


@dataclass(frozen=True, eq=False)
class Reading:
    """A first pass, and its folds if it kept them apart."""

    grams: Grams
    folds: Folds | None

    @staticmethod
    def of(grams: Grams) -> Reading:
        """For grams that were summed by fold."""
        return Reading(grams, Folds.of(grams.in_order))


def read_whole(rows: Dataset, exact: bool) -> Reading:
    return Reading(rows.grams(exact=exact).coded(), None)


def read_folds(rows: Dataset, dealer: RandomFolds | None, exact: bool) -> Reading:
    """Without a `dealer`, the labels in the data are the folds."""
    guards.check_size(rows.spec.array_width, 1)
    if _may_be_heavy(rows, dealer):
        seen = rows.levels_and_counts()
        guards.check_size(_width(seen), 1)
        grams = seen.coded()
        count = dealer.count if dealer else _label_count(rows)
        width = grams.layout.width
        guards.check_size(width, min(count, grams.counts.used))
        if grams.counts.used < count * width:
            return _held_in_memory(grams, rows.under(grams.layout), dealer)
    return Reading.of(rows.grams(exact=exact, folds=dealer or LabelledFolds()).coded())


def _may_be_heavy(rows: Dataset, dealer: RandomFolds | None) -> bool:
    """Whether, by the first batch, the folds' grams are large and might be larger than the rows."""
    source = rows.source
    spec = rows.spec
    if source.remote or source.once:
        return False
    if spec.form == "array" and guards.MAX_FOLDS * spec.array_width**2 <= _LIGHT_CELLS:
        return False
    if source.length is not None and source.length**2 > guards.MAX_FOLDS * guards.MAX_FOLD_CELLS:
        return False  # the rows are more than folds x columns for any that the limits allow
    count = dealer.count if dealer else _sampled_label_count(rows)
    if count <= _FEW_FOLDS:
        return False
    first = Dataset(spec, Begun(source, list(islice(source.batches(spec.needs()), 1)), iter(()), finished=True))
    return count * _width(first.levels_and_counts()) ** 2 > _LIGHT_CELLS


def _width(seen: Grams) -> int:
    """The columns that the levels give, counted without making any."""
    return seen.layout.with_baselines().width if seen.counts.used else 0


def _fold_columns(rows: Dataset) -> Iterator[tuple[Column, int]]:
    """The fold labels alone, a batch at a time, with their number."""
    assert rows.spec.roles.folds
    name = rows.spec.roles.folds.column
    for batch in rows.source.batches({name: rows.spec.needs()[name]}):
        yield batch.read()[name], batch.length


def _label_count(rows: Dataset) -> int:
    labels = set[str]()
    for column, _ in _fold_columns(rows):
        labels.update(as_labels(column).present(None))
    return len(labels)


def _sampled_label_count(rows: Dataset) -> int:
    """Among some of the first batch's rows: enough to tell few folds from many, at little cost."""
    column, length = next(_fold_columns(rows), (None, 0))
    if column is None:
        return 0
    if length > _SAMPLED_ROWS:
        column = column[np.random.default_rng(0).integers(0, length, _SAMPLED_ROWS)]
    return len(as_labels(column).present(None))


def _held_in_memory(grams: Grams, rows: CodedDataset, dealer: RandomFolds | None) -> Reading:
    """Folds whose Grams are made from the rows when they are needed."""
    pieces = list(rows.map(lambda piece: piece))
    numbers = fold_numbers(pieces, dealer)
    block = _stacked([piece.block for piece in pieces])
    by_fold = np.argsort(numbers, kind="stable")
    sizes = np.unique(numbers, return_counts=True)[1]
    starts = np.append(0, sizes.cumsum())

    def gram_of_folds(run: range) -> Gram:
        gram = gram_of(replace(block, rows=by_fold[starts[run.start] : starts[run.stop]]), exact=True)
        if gram is None:
            raise LeastwiseError("A product of columns overflows. Put the columns in smaller units.")
        return gram

    whole = gram_of_folds(range(len(sizes)))
    return Reading(replace(grams, by_fold={ALL_ROWS: whole}), Folds(sizes.tolist(), gram_of_folds))


def _stacked(blocks: list[Block]) -> Block:
    panels = []
    for k in range(len(blocks[0].parts)):
        hi = np.concatenate([block.picked(block.parts[k].hi) for block in blocks])
        lo = None
        if any(block.parts[k].lo is not None for block in blocks):
            lo = np.concatenate([block.picked(_low_part(block.parts[k])) for block in blocks])
        panels.append(DenseColumns(hi, lo))
    weights = None if blocks[0].weights is None else np.concatenate([block.picked_weights() for block in blocks])
    return Block(tuple(panels), sum(block.n for block in blocks), weights)


def _low_part(panel: DenseColumns) -> Floats:
    return np.zeros(panel.hi.shape) if panel.lo is None else panel.lo


def fold_numbers(pieces: list[Piece], dealer: RandomFolds | None) -> Ints:
    """The fold of each usable row."""
    if dealer:
        return dealer.deal(0, sum(piece.block.n for piece in pieces))
    by_piece = [piece.folds() for piece in pieces]
    labels = [folds.levels[code] for folds in by_piece if folds for code in folds.codes]
    return np.unique(labels, return_inverse=True)[1]


def read_if_wide(rows: Dataset) -> tuple[Dataset, Grams | None]:
    """The rows to go on with, and their grams, without any sums, if the columns outnumber them."""
    rows, few = _few_rows(rows)
    if not few:
        return rows, None
    seen = rows.levels_and_counts()
    width = _width(seen)
    if width < max(seen.counts.used, WIDE_FROM):
        return rows, None
    spec = rows.spec
    guards.check_made_dense(seen.counts.read, width - (spec.array_width or len(spec.predictor_inputs)))
    return rows, seen.coded()


def _few_rows(rows: Dataset) -> tuple[Dataset, bool]:
    """Whether the rows are so few that the columns might outnumber them. A stream is read only as far as that takes."""
    source = rows.source
    spec = rows.spec
    most = spec.array_width if spec.form == "array" else max(len(spec.crossings), guards.MAX_COLUMNS)
    if source.remote or most < WIDE_FROM:
        return rows, False
    if source.length is not None:
        return rows, source.length <= most
    batches = source.batches(spec.needs())
    held = []
    count = 0
    while count <= most and (batch := next(batches, None)):
        held.append(batch)
        count += batch.length
    if count <= most or source.once:
        rows = replace(rows, source=Begun(source, held, batches, finished=count <= most))
    return rows, count <= most


class Begun(Source):
    """A source whose first batches have already been read."""

    def __init__(self, source: Source, held: list[Batch], rest: Iterator[Batch], finished: bool) -> None:
        self.names = source.names
        self.held = held
        self.rest = rest
        self.once = not finished

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return chain(self.held, self.rest)
