"""How ridge reads the rows: into one summary, into one for each fold, or into memory where that is smaller."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np

from leastwise.core.block import Block, Panel
from leastwise.core.gram import Summary, summarize
from leastwise.core.jit import Floats, Ints
from leastwise.design.coding import treatment_coding
from leastwise.errors import LeastwiseError
from leastwise.estimators.ridge.validation import Folds
from leastwise.passes import guards
from leastwise.passes.dataset import Piece, Rows, Totals, finish
from leastwise.passes.first_pass import Tally
from leastwise.passes.folds import Dealer
from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Column, Needs, as_labels

WIDE_FROM = 100  # columns; below it the summary is cheap, and exact
_FEW_FOLDS = 20  # up to this many, their summaries take a small multiple of what one takes
_SAMPLED_ROWS = 4_000
_LIGHT_CELLS = 4 * 10**6  # folds x columns^2 whose summaries are not worth avoiding: 64 MB


@dataclass(frozen=True, eq=False)
class Reading:
    """A first pass, and its folds if it kept them apart."""

    totals: Totals
    folds: Folds | None

    @staticmethod
    def of(totals: Totals) -> Reading:
        """For totals that were summed by fold."""
        return Reading(totals, Folds.of([totals.summaries[key] for key in sorted(totals.summaries)]))


def read_whole(rows: Rows, exact: bool) -> Reading:
    guards.check_width(rows.design)
    return Reading(finish(rows.tally(exact=exact)), None)


def read_folds(rows: Rows, dealer: Dealer | None, exact: bool) -> Reading:
    """Without a `dealer`, the design's groups are the folds."""
    guards.check_width(rows.design)
    if _may_be_heavy(rows, dealer):
        tally = rows.tally(sums=False)
        guards.check_size(_width(tally), 1)
        totals = finish(tally)
        count = dealer.folds if dealer else _label_count(rows)
        width = sum(totals.coding.widths)
        guards.check_size(width, min(count, totals.counts.used))
        if totals.counts.used < count * width:
            return _held_in_memory(totals, rows.under(totals.design), dealer)
    return Reading.of(finish(rows.tally(exact=exact, dealer=dealer, by_groups=dealer is None)))


def _may_be_heavy(rows: Rows, dealer: Dealer | None) -> bool:
    """Whether, by the first batch, the folds' summaries are large and might be larger than the rows."""
    source = rows.source
    design = rows.design
    if source.remote or source.once:
        return False
    if design.form == "array" and guards.MAX_FOLDS * design.width**2 <= _LIGHT_CELLS:
        return False
    if source.length is not None and source.length**2 > guards.MAX_FOLDS * guards.MAX_FOLD_CELLS:
        return False  # the rows are more than folds x columns for any that the limits allow
    count = dealer.folds if dealer else _sampled_label_count(rows)
    if count <= _FEW_FOLDS:
        return False
    first = Rows(design, Begun(source, list(islice(source.batches(design.needs()), 1)), iter(()), finished=True))
    return count * _width(first.tally(sums=False)) ** 2 > _LIGHT_CELLS


def _width(tally: Tally) -> int:
    """The columns that the tally's levels give, counted without making any."""
    if tally.found is None:
        return 0
    return sum(treatment_coding(tally.design.knowing(tally.found)).widths)


def _fold_columns(rows: Rows) -> Iterator[tuple[Column, int]]:
    """The fold labels alone, a batch at a time, with their number."""
    name = rows.design.groups
    assert name
    for batch in rows.source.batches({name: rows.design.needs()[name]}):
        yield batch.read()[name], batch.length


def _label_count(rows: Rows) -> int:
    labels = set[str]()
    for column, _ in _fold_columns(rows):
        labels.update(as_labels(column).present(None))
    return len(labels)


def _sampled_label_count(rows: Rows) -> int:
    """Among some of the first batch's rows: enough to tell few folds from many, at little cost."""
    column, length = next(_fold_columns(rows), (None, 0))
    if column is None:
        return 0
    if length > _SAMPLED_ROWS:
        column = column[np.random.default_rng(0).integers(0, length, _SAMPLED_ROWS)]
    return len(as_labels(column).present(None))


def _held_in_memory(totals: Totals, rows: Rows, dealer: Dealer | None) -> Reading:
    """Folds whose summaries are made from the rows when they are needed."""
    pieces = list(rows.map(lambda piece: piece))
    numbers = fold_numbers(pieces, dealer)
    block = _stacked([piece.block for piece in pieces])
    by_fold = np.argsort(numbers, kind="stable")
    sizes = np.unique(numbers, return_counts=True)[1]
    starts = np.append(0, sizes.cumsum())

    def summary_of(run: range) -> Summary:
        summary = summarize(replace(block, rows=by_fold[starts[run.start] : starts[run.stop]]), exact=True)
        if summary is None:
            raise LeastwiseError("A product of columns overflows. Put the columns in smaller units.")
        return summary

    whole = summary_of(range(len(sizes)))
    return Reading(replace(totals, summary=whole), Folds(sizes.tolist(), summary_of))


def _stacked(blocks: list[Block]) -> Block:
    panels = []
    for k in range(len(blocks[0].panels)):
        hi = np.concatenate([block.picked(block.panels[k].hi) for block in blocks])
        lo = None
        if any(block.panels[k].lo is not None for block in blocks):
            lo = np.concatenate([block.picked(_low_part(block.panels[k])) for block in blocks])
        panels.append(Panel(hi, lo))
    weights = None if blocks[0].weights is None else np.concatenate([block.picked_weights() for block in blocks])
    return Block(tuple(panels), sum(block.n for block in blocks), weights)


def _low_part(panel: Panel) -> Floats:
    return np.zeros(panel.hi.shape) if panel.lo is None else panel.lo


def fold_numbers(pieces: list[Piece], dealer: Dealer | None) -> Ints:
    """The fold of each usable row."""
    if dealer:
        return dealer.deal(0, sum(piece.block.n for piece in pieces))
    labels = [piece.groups.levels[code] for piece in pieces if piece.groups for code in piece.group_codes()]
    return np.unique(labels, return_inverse=True)[1]


def read_if_wide(rows: Rows) -> tuple[Rows, Totals | None]:
    """The rows to go on with, and their totals, without any sums, if the columns outnumber them."""
    rows, few = _few_rows(rows)
    if not few:
        return rows, None
    tally = rows.tally(sums=False)
    width = _width(tally)
    if width < max(tally.counts.used, WIDE_FROM):
        return rows, None
    design = rows.design
    guards.check_made_dense(tally.counts.read, width - (design.width or len(design.model.columns)))
    return rows, finish(tally)


def _few_rows(rows: Rows) -> tuple[Rows, bool]:
    """Whether the rows are so few that the columns might outnumber them. A stream is read only as far as that takes."""
    source = rows.source
    design = rows.design
    most = design.width if design.form == "array" else max(len(design.model.terms), guards.MAX_COLUMNS)
    if source.remote or most < WIDE_FROM:
        return rows, False
    if source.length is not None:
        return rows, source.length <= most
    batches = source.batches(design.needs())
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
