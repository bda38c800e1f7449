"""A batch with the model's variables computed on it, and the audit of which rows can be used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from leastwise.core.block import Block
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design import rounded_levels
from leastwise.design.coding import Coding, as_panel, recoded
from leastwise.design.design import Design
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import Scope
from leastwise.formula.functions import Variable
from leastwise.sources.base import BATCH_CELLS, batch_rows
from leastwise.sources.columns import Batch, Column, Kind, Labels, Numbers, as_labels


@dataclass(frozen=True, slots=True)
class Counts:
    """What became of the rows. `gaps` is a checksum of where the unused ones were."""

    read: int
    dropped: int = 0
    weightless: int = 0
    by_column: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    gaps: int = 0
    notes: tuple[str, ...] = ()

    @property
    def used(self) -> int:
        return self.read - self.dropped - self.weightless

    def __add__(self, other: Counts) -> Counts:
        unseen = {
            name: tuple(sorted({*self.unseen.get(name, ()), *other.unseen.get(name, ())})[:100])
            for name in self.unseen | other.unseen
        }
        return Counts(
            self.read + other.read,
            self.dropped + other.dropped,
            self.weightless + other.weightless,
            dict(Counter(self.by_column) + Counter(other.by_column)),
            unseen,
            (self.gaps + other.gaps) % 2**53,
            self.notes + other.notes,
        )


@dataclass(frozen=True, slots=True)
class Sample:
    batch: Batch
    columns: dict[str, Column]
    values: list[Column]
    response: Numbers | None
    weights: Floats | None
    groups: Column | None

    def blocks(self, coding: Coding, usable: Ints | None, for_sums: bool) -> Iterator[tuple[int, Block]]:
        """Each with the row it starts at. Dummies can make a batch far wider, and then it is cut again.

        Work on each row makes several arrays of a block's size, so it gets smaller blocks than sums do.
        """
        length, width = self.batch.length, sum(coding.widths)
        if not for_sums:
            step = max(BATCH_CELLS // 4 // (width + 8), 256)
        else:
            step = 2 * batch_rows(width) if length * width > 8 * BATCH_CELLS else length
        step = min(step, length)
        for start in range(0, length, step or 1):
            span, rows = slice(start, min(start + step, length)), usable
            if usable is not None:
                rows = usable[np.searchsorted(usable, span.start) : np.searchsorted(usable, span.stop)] - start
            panels = coding.panels(self.values if step == length else [value[span] for value in self.values])
            if self.response:
                panels.append(as_panel(self.response if step == length else self.response[span]))
            weights = None if self.weights is None else self.weights[span]
            yield start, Block(tuple(panels), span.stop - start, weights, rows)


def evaluate(design: Design, batch: Batch, response: bool = True) -> Sample:
    model, columns = design.model, batch.read()
    scope = Scope(batch, columns, design.learnt)
    values = [scope.variable(variable) for variable in model.variables]
    if design.found:
        values = _as_trained(design, scope, values)
    weights = None if design.weights is None else scope.numeric(design.weights).hi.astype(np.float64, copy=False)
    groups = None if design.groups is None else columns[design.groups]
    return Sample(batch, columns, values, scope.numbers(model.response.inner) if response else None, weights, groups)


def kind_of(column: Column) -> Kind:
    return "label" if isinstance(column, Labels) else "date" if column.is_date else "number"


def _as_trained(design: Design, scope: Scope, values: list[Column]) -> list[Column]:
    assert design.found
    for name in design.model.columns:
        column, trained = scope.columns[name], design.found.kinds[name]
        if isinstance(column, Numbers) and trained not in ("label", kind_of(column)) and not column.missing().all():
            raise LeastwiseError(
                f"Column {quoted(name)} held {trained}s when the model was fitted, and holds {kind_of(column)}s now. "
                f"Convert it to {trained}s."
            )
    variables = design.model.variables
    return [_coded_as_trained(design, scope, *pair) for pair in zip(variables, values, strict=True)]


def _coded_as_trained(design: Design, scope: Scope, variable: Variable, value: Column) -> Column:
    assert design.found
    levels = design.found.levels.get(variable.name)
    if levels is None:
        return scope.numbers(variable.inner) if isinstance(value, Labels) else value
    if design.has_rounded_levels:
        return rounded_levels.matched(as_labels(value), levels)
    return as_labels(value)


def audit(design: Design, sample: Sample) -> tuple[Ints | None, Counts]:
    """The usable rows (None for all of them). Infinity and negative weights are refused."""
    batch, by_column = sample.batch, dict[str, int]()
    lost = np.zeros(batch.length, dtype=np.bool_)
    for name, column in sample.columns.items():
        if (gaps := _gaps(design, name, column, batch, by_column)) is not None:
            if name == design.groups and name in design.given and gaps.any():
                raise LeastwiseError(f"{name} has no label at {batch.place(int(gaps.argmax()))}. Give every row one.")
            lost |= gaps
    unseen = _mark_unseen(design, sample, lost) if design.found else {}
    dropped = int(np.count_nonzero(lost))
    if sample.weights is not None:
        _check_weights(design, sample.weights, batch)
        lost |= sample.weights == 0
    unused = np.flatnonzero(lost)
    checksum = int(scrambled(unused + batch.start).sum() % 2**53)
    counts = Counts(batch.length, dropped, len(unused) - dropped, by_column, unseen, checksum, batch.notes)
    return np.flatnonzero(~lost) if len(unused) else None, counts


def _gaps(design: Design, name: str, column: Column, batch: Batch, by_column: dict[str, int]) -> Bools | None:
    if isinstance(column, Labels):
        gaps = column.missing()[:, None]
    else:
        finite = np.isfinite(column.hi)
        if finite.all():
            return None
        gaps = ~finite.reshape(batch.length, -1)
    names = [name + str(k + 1) for k in range(design.width)] if name == "x" and design.width else [name]
    if isinstance(column, Numbers) and (infinite := np.isinf(column.hi)).any():
        row, k = divmod(int(infinite.argmax()), len(names))
        raise LeastwiseError(
            f"Column {quoted(names[k])} is infinite at {batch.place(row)}. "
            "Correct the cell, or make it missing to leave the row out."
        )
    by_column.update((key, int(count)) for key, count in zip(names, gaps.sum(axis=0), strict=True) if count)
    return np.asarray(gaps.any(axis=1))


def _mark_unseen(design: Design, sample: Sample, lost: Bools) -> dict[str, tuple[str, ...]]:
    assert design.found
    unseen = {}
    for variable, value in zip(design.model.variables, sample.values, strict=True):
        if isinstance(value, Labels):
            new = (recoded(value, design.found.levels[variable.name]) < 0) & ~value.missing()
            if new.any():
                unseen[variable.name] = tuple(value.present(np.flatnonzero(new))[:100])
                lost |= new
    return unseen


def _check_weights(design: Design, weights: Floats, batch: Batch) -> None:
    wrong, rule = weights < 0, "A weight must be zero or more."
    if design.weight_kind == "frequency" and not wrong.any():
        wrong, rule = weights % 1 > 0, "A frequency weight counts rows, so it must be a whole number."
    if wrong.any():
        row = int(wrong.argmax())
        raise LeastwiseError(
            f"The weight in {quoted(design.weights)} is {'negative, ' * bool(weights[row] < 0)}{weights[row]:g} at "
            f"{batch.place(row)}. {rule}"
        )


def scrambled(numbers: Ints) -> np.ndarray:
    """A fixed pseudo-random 64-bit word for each number: the SplitMix64 mixing function."""
    words = (numbers.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words
