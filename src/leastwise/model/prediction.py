"""A prediction for each row, the warning about rows that have none, and the fast path for a few rows.

For a few plain rows, such as the one of a request to a service, binding a source and auditing its batches would cost
ten times the sum. So where the rows plainly need neither, `FewRows` sends them straight to the kernel that all rows go
through. Anything unusual is left to the general path, which explains it.
"""

from __future__ import annotations

import inspect
import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import SLOPES
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.design.spec import Roles
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import LeastwiseError, LeastwiseWarning, counted, listing, quoted
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.passes.audit import Counts, has_missing_or_inf
from leastwise.passes.dataset import CodedDataset, Piece
from leastwise.passes.model_rows import ModelRows
from leastwise.passes.predictors import input_names
from leastwise.sources.columns import EXACT_INTEGERS, Batch, Column, Kind, Numbers
from leastwise.sources.convert import to_column
from leastwise.sources.memory import one_column

_NAMED_LEVELS = 4
_collected: ContextVar[list[str] | None] = ContextVar("held", default=None)

_MOST_CELLS = 2**16  # beyond which threads are worth their cost
_MOST_REMEMBERED = 4_096  # cells
_FLOATS = (float, np.float64)
_SINGLE = frozenset([*_FLOATS, int, str, bool, type(None)])


@dataclass(frozen=True, kw_only=True)
class PredictionWarnings:
    """The rows to warn of. `rows` counts those that are "dropped", "aliased", "unconnected", "unbounded" or "far".

    `first` locates the first of each kind, and `far_columns` are the positions in X of the extrapolated columns.
    """

    counts: Counts
    rows: Counter[str]
    first: dict[str, str]
    far_columns: frozenset[int]

    @staticmethod
    def of(piece: Piece, flagged: dict[str, Ints], far_columns: Iterable[int]) -> PredictionWarnings:
        """The warnings of a piece. `flagged` has the positions in the batch of each kind of row but the dropped."""
        block = piece.block
        if block.rows is not None:
            dropped = np.setdiff1d(np.arange(block.length), block.rows, assume_unique=True)
            flagged = flagged | {"dropped": dropped + piece.first_row}
        return PredictionWarnings(
            counts=piece.counts or Counts(read=0),
            rows=Counter({kind: len(rows) for kind, rows in flagged.items()}),
            first={kind: piece.batch.place(int(rows[0])) for kind, rows in flagged.items() if len(rows)},
            far_columns=frozenset(far_columns),
        )

    def __add__(self, other: PredictionWarnings) -> PredictionWarnings:
        return PredictionWarnings(
            counts=self.counts + other.counts,
            rows=self.rows + other.rows,
            first=other.first | self.first,
            far_columns=self.far_columns | other.far_columns,
        )

    def warn(self, layout: Layout, outcome: str) -> None:
        """Issue one warning, if there is cause. `outcome` is what became of the rows without a prediction."""
        sentences = list(self.counts.notes)
        if self.counts.dropped and self.rows["dropped"]:
            sentences.append(f"{self._subject('dropped')} {outcome}: {listing(self._causes(layout))}.")
        if self.rows["aliased"]:
            cause = "columns that were aliased in training do not move together there"
            remedy = "Ridge predicts such rows, unless those columns are unpenalised."
            sentences.append(f"{self._subject('aliased')} {outcome}: {cause}. {remedy}")
        if self.rows["unconnected"]:
            cause = "the training rows do not connect the absorbed levels there, so their effects have no known sum"
            if layout.spec.slope_counts:
                cause = "the training rows do not determine the fixed effects and slopes there"
            sentences.append(f"{self._subject('unconnected')} {outcome}: {cause}.")
        if self.rows["unbounded"]:
            cause = (
                "the residuals cannot show how uncertain the prediction is. There are too few of them, or it rests on "
                "one row, cluster, period or level"
            )
            sentences.append(f"{self._subject('unbounded')} without an interval: {cause}.")
        if self.rows["far"]:
            names = layout.names[SLOPES]
            columns = listing(quoted(names[k]) for k in sorted(self.far_columns))
            sentences.append(f"Extrapolation: {self._subject('far')} far outside the training range of {columns}.")
        if sentences:
            warn_the_caller(" ".join(sentences))

    def _causes(self, layout: Layout) -> list[str]:
        """The reasons for dropping rows, the commonest first."""
        causes: Counter[str] = Counter()
        for name, count in self.counts.missing.items():
            causes[f"{counted(count, 'missing cell')} in {quoted(name)}"] = count
        for name, levels in self.counts.unseen.items():
            examples = listing(map(quoted, levels), _NAMED_LEVELS)
            is_absorbed = any(factor.name == name for factor in layout.spec.absorbed)
            or_alone = ", or dropped there with a row that was alone" if is_absorbed else ""
            count = self.counts.unseen_rows[name]
            causes[f"{count:,} with a level of {quoted(name)} not seen in training{or_alone} ({examples})"] = count
        return [cause for cause, _ in causes.most_common()]

    def _subject(self, kind: str) -> str:
        if self.rows[kind] == 1:
            return f"1 row (at {self.first[kind]}) is"
        return f"{self.rows[kind]:,} rows (first at {self.first[kind]}) are"


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings in a list instead of issuing them, so that many models can share one."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


def warn_the_caller(message: str) -> None:
    """Issue a LeastwiseWarning that points at the first line outside this package, unless it is being collected."""
    held = _collected.get()
    if held is not None:
        held.append(message)
        return
    package = str(Path(__file__).parents[1])
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        level += 1
    warnings.warn(message, LeastwiseWarning, stacklevel=level)


@dataclass(frozen=True, slots=True)
class BlockOutput:
    """The outputs for a block: `values` is (usable rows, outputs), and `ranges` are the columns', if they were found.

    `is_unanswerable` is given only where the block's columns cannot show which rows break an aliasing.
    """

    values: Floats
    ranges: Floats | None = None
    is_unanswerable: Bools | None = None
    has_bounds: bool = False  # whether the outputs are the prediction and its interval


Compute = Callable[[Block, Floats | float], BlockOutput]  # of a block, and of the model's offset for its rows


def fitted(estimate: Estimate, block: Block, _offset: Floats | float) -> BlockOutput:
    stats = estimate.row_statistics(block, estimate.fitted_map)
    return BlockOutput(estimate.fitted_from(block, stats.values[0])[:, None], stats.ranges)


def residuals(estimate: Estimate, block: Block, _offset: Floats | float) -> BlockOutput:
    return BlockOutput(estimate.in_units_of_y(estimate.residuals(block))[:, None])


@dataclass(frozen=True)
class PieceOutput:
    """The outputs for a piece, and its warnings. `values` is (rows, outputs), and includes the unusable rows."""

    values: Floats
    warnings: PredictionWarnings


def evaluate_piece(estimate: Estimate, compute: Compute, piece: Piece, *, watch_range: bool) -> PieceOutput:
    """Apply `compute` to a piece, with NaN for the rows that it cannot predict. `watch_range` flags extrapolation."""
    block = piece.block
    computed = compute(block, 0.0 if piece.rows.offset is None else piece.rows.offset.hi[piece.positions()])
    if piece.rows.response is None:  # a residual has lost the offset already
        computed = replace(computed, values=piece.with_offset(computed.values))
    piece.require_finite(computed.values[:, 0])
    flagged = {}
    far_columns: list[int] = []
    is_unanswerable = estimate.non_estimable(block) if computed.is_unanswerable is None else computed.is_unanswerable
    if is_unanswerable.any():
        flagged["aliased"] = piece.positions()[is_unanswerable]
    if block.taken_out:
        is_unconnected = block.taken_out.is_unconnected(block)
        flagged["unconnected"] = piece.positions()[is_unconnected]
        flagged["aliased"] = piece.positions()[is_unanswerable & ~is_unconnected]
        is_unanswerable |= is_unconnected
    answerable = block
    if is_unanswerable.any():
        computed.values[is_unanswerable] = np.nan
        answerable = block.only(~is_unanswerable)
    if watch_range and not estimate.is_within_limits(computed.ranges):
        far = estimate.far_outside(answerable)
        flagged["far"] = piece.positions()[~is_unanswerable][far.rows]
        far_columns = np.flatnonzero(far.columns).tolist()
    if computed.has_bounds:
        flagged["unbounded"] = piece.positions()[np.isnan(computed.values[:, 1]) & ~is_unanswerable]
    values = computed.values
    if block.rows is not None:
        values = np.full((block.length, values.shape[1]), np.nan)
        values[block.rows] = computed.values
    return PieceOutput(values, PredictionWarnings.of(piece, flagged, far_columns))


def per_row(rows: CodedDataset, outputs: Sequence[str], of_piece: Callable[[Piece], PieceOutput]) -> Any:
    """The outputs for all the rows: an (n, outputs) array, or on a cluster the engine's lazy columns."""
    return rows.for_row_statistics().derive(outputs, of_piece, partial(_gathered, rows.layout, len(outputs)))


def warn(layout: Layout, by_piece: Iterable[PredictionWarnings]) -> None:
    """Issue one warning for all the pieces, if there is anything to say."""
    total = added(by_piece)
    if total:
        total.warn(layout, "NaN")


def _gathered(layout: Layout, width: int, outputs: Iterator[PieceOutput]) -> Floats:
    every = list(outputs)
    warn(layout, (each.warnings for each in every))
    return np.concatenate([np.empty((0, width)), *(each.values for each in every)])


@dataclass(frozen=True, slots=True, kw_only=True)
class FewRows:
    """The fast path for one row as a dict, or for a small array.

    `needs` has the kind of each input. If the model `is_plain`, those are the columns of X, in order.
    """

    layout: Layout
    estimate: Estimate
    needs: dict[str, Kind | None]
    is_plain: bool

    @staticmethod
    def of(layout: Layout, estimate: Estimate) -> FewRows | None:
        spec = layout.spec
        if spec.absorbed or spec.offsets or len(estimate.aliased) or not layout.width:
            return None
        layout = layout.with_roles(Roles())
        needs = layout.needs(with_response=False)
        names = input_names(spec)
        are_columns = spec.array_width or all(
            isinstance(term, NumericTerm) and term.expression == Name(name)
            for term, name in zip(layout.terms, names, strict=False)
        )
        if are_columns and len(names) == layout.width and set(needs.values()) == {"number"}:
            return FewRows(layout=layout, estimate=estimate, needs=dict.fromkeys(names, "number"), is_plain=True)
        has_terms = spec.form == "formula" and needs and "date" not in needs.values() and layout.width <= _MOST_CELLS
        return FewRows(layout=layout, estimate=estimate, needs=needs, is_plain=False) if has_terms else None

    def predictions(self, new: Any) -> Floats | None:
        """The predictions, or None unless the rows are few, complete and within the model's range."""
        block = self._of_record(new) if type(new) is dict else self._of_array(new)
        if block is None:
            return None
        estimate = self.estimate
        stats = estimate.row_statistics(block, estimate.fitted_map)
        fitted = estimate.in_units_of_y(stats.values[0])
        return fitted if estimate.is_within_limits(stats.ranges) and np.isfinite(fitted).all() else None

    def _of_array(self, new: Any) -> Block | None:
        takes_arrays = self.is_plain and self.layout.spec.form != "formula"
        if type(new) is not np.ndarray or not takes_arrays or new.dtype != np.float64:
            return None
        X = new[None] if new.ndim == 1 else new
        is_few = X.shape[1:] == (len(self.needs),) and 0 < X.size <= _MOST_CELLS
        return Block((DenseColumns(X),), len(X)) if is_few else None

    def _of_record(self, record: dict[Any, Any]) -> Block | None:
        """One row of X from a dict of single values, or of lists of one. None if it needs the general path."""
        if all(type(value) is list and len(value) == 1 for value in record.values()):
            record = {name: values[0] for name, values in record.items()}
        if not _SINGLE.issuperset(map(type, record.values())):
            return None
        row = [record.get(name) for name in self.needs]
        if self.is_plain:
            return Block((DenseColumns(np.array([row], dtype=np.float64)),), 1) if all(map(_is_number, row)) else None
        columns: dict[str, Column] = {}
        try:
            for (name, kind), cell in zip(self.needs.items(), row, strict=True):
                if kind == "number" and type(cell) in _FLOATS and math.isfinite(cell):  # type: ignore[arg-type]
                    columns[name] = Numbers(np.array([cell]))
                elif cell is None or (column := _as_column(cell, name, kind)) is None:
                    return None
                else:
                    columns[name] = column
            return self._evaluated(columns)
        except LeastwiseError:
            return None

    def _evaluated(self, columns: dict[str, Column]) -> Block | None:
        layout = self.layout
        rows = ModelRows.as_trained(layout, Batch(columns.copy, 1), with_response=False)
        for variable, values in zip(layout.spec.variables, rows.values, strict=True):
            if isinstance(variable, FactorTerm) and recoded(values, variable.levels)[0] < 0:  # type: ignore[arg-type]
                return None
        return Block(tuple([part.dense() for part in layout.columns(rows.values)]), 1)


def _is_number(cell: Any) -> bool:
    return type(cell) in _FLOATS or (type(cell) is int and abs(cell) < EXACT_INTEGERS)


@lru_cache(maxsize=_MOST_REMEMBERED, typed=True)
def _as_column(cell: Any, name: str, kind: Kind | None) -> Column | None:
    """A cell as it would be read from any dict, or None if it is missing or infinite. Levels recur, so it is cached."""
    column = to_column(one_column([cell], name), name, kind, str)
    return None if has_missing_or_inf(column) else column
