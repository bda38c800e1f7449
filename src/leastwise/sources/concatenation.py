"""Join the columns of consecutive batches end to end, and tell where in the data a joined row came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.columns import Batch, Column, Labels, Numbers
from leastwise.sources.levels import as_labels
from leastwise.sources.sparse import SparseMatrix, SparseNumbers, SparseVector
from leastwise.sources.times import offsets_of


@dataclass(frozen=True, slots=True, kw_only=True)
class GatheredBatch(Batch):
    """Rows that were gathered from other batches. `locate` tells a message where one of them is in the data."""

    locate: Callable[[int], str]

    def place(self, row: int) -> str:
        return self.locate(row)


def place_among(batches: list[Batch], rows: slice | Ints, position: int) -> str:
    """The place in the data of the row at this `position` among some `rows` of the `batches`."""
    row = rows.start + position if isinstance(rows, slice) else int(rows[position])
    for batch in batches:
        if row < batch.length:
            break
        row -= batch.length
    return batch.place(row)


def places_of(batches: list[Batch]) -> Batch:
    """The batches as one without columns, which tells a message where each of the rows is in the data."""
    length = sum(batch.length for batch in batches)
    return GatheredBatch(read=dict, length=length, locate=partial(place_among, batches, slice(0, length)))


def concatenated_column(name: str, parts: list[Column], need: str | None) -> Column:
    """The column `name` from its `parts`, which may be of different kinds only if the `need` is for labels."""
    if not parts:
        return Numbers(np.empty(0))
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], SparseNumbers):
        return _concatenated_sparse(parts)
    numeric = [part for part in parts if isinstance(part, Numbers)]
    filled = [part for part in numeric if not part.missing().all()]
    has_dates_and_numbers = len({part.is_date for part in filled}) > 1
    if len(numeric) == len(parts) and not has_dates_and_numbers:
        return _concatenated_numbers(numeric, filled or numeric)
    if filled and need != "label":
        raise LeastwiseError(
            f"Column {quoted(name)} holds one kind of value in one part of the data and another kind in another. "
            f"Correct the cells at fault, or write factor({name}) if they are all categories."
        )
    return concatenated_labels([as_labels(part) for part in parts])


def _concatenated_numbers(parts: list[Numbers], typed: list[Numbers]) -> Numbers:
    """The `parts` as one column, whose type and precision are taken from the `typed` ones only."""
    lo = None
    if any(part.lo is not None for part in parts):
        lo = np.concatenate([part.exact().lo for part in parts])
    precision = max(part.precision for part in typed)
    whole = replace(typed[0].with_values(np.concatenate([part.hi for part in parts]), lo), precision=precision)
    if stored := [part.stored for part in parts if part.stored]:
        whole = replace(whole, stored=concatenated_column("", stored, "label") if len(stored) == len(parts) else None)
    if all(part.zone is None for part in parts):
        return whole
    return replace(whole, zone=np.concatenate(list(map(offsets_of, parts))))


def _concatenated_sparse(parts: list[Any]) -> SparseNumbers:
    stored = _concatenated_numbers([Numbers(part.hi, part.lo, part.precision) for part in parts], parts)
    starts = np.cumsum([0, *(part.length for part in parts)])
    length = int(starts[-1])
    if isinstance(parts[0], SparseVector):
        rows = np.concatenate([part.rows + start for part, start in zip(parts, starts, strict=False)])
        return SparseVector.from_stored(rows, stored, length)
    return SparseMatrix(
        stored.hi,
        stored.lo,
        stored.precision,
        length=length,
        starts=np.append(0, np.concatenate([np.diff(part.starts) for part in parts]).cumsum()),
        columns=np.concatenate([part.columns for part in parts]),
        width=parts[0].width,
    )


def concatenated_labels(parts: list[Labels]) -> Labels:
    longest = max(parts, key=lambda part: len(part.levels))
    positions = {level: k for k, level in enumerate(longest.levels)}
    codes = []
    for part in parts:
        by_code = [positions.setdefault(level, len(positions)) for level in part.levels]
        codes.append(np.array([*by_code, -1], dtype=np.int32)[part.codes])
    whole = longest.with_codes(np.concatenate(codes))
    if len(positions) > len(longest.levels):
        whole = Labels(whole.codes, tuple(positions))
    if not any(part.stored for part in parts):
        return whole
    return replace(whole, stored=concatenated_labels([part.stored or part for part in parts]))
