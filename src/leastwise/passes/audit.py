"""Which rows of a batch can be used. Missing cells, new levels and zero weights leave a row out. Worse is refused."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.roles import Roles
from leastwise.design.spec import ARRAY, Spec
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.errors import LeastwiseError, quoted
from leastwise.passes.counts import CHECKSUM_MODULUS, MOST_UNSEEN, Counts
from leastwise.passes.folds import scrambled
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Batch, Column, Labels


@dataclass(frozen=True, slots=True)
class Audit:
    """`usable` holds the positions of the rows that can be used, or is None if all can."""

    rows: ModelRows
    usable: Ints | None
    counts: Counts


def audit(spec: Spec, rows: ModelRows) -> Audit:
    batch = rows.batch
    is_lost, missing = _missing_cells(spec, rows)
    unseen = {}
    for variable, values in zip(spec.variables, rows.values, strict=True):
        if isinstance(variable, FactorTerm) and variable.levels:
            assert isinstance(values, Labels)
            is_new = (recoded(values, variable.levels) < 0) & ~values.missing()
            if is_new.any():
                unseen[variable.name] = tuple(values.present(np.flatnonzero(is_new))[:MOST_UNSEEN])
                is_lost |= is_new
    dropped = int(np.count_nonzero(is_lost))
    if rows.weights is not None:
        _check_weights(spec.roles, rows.weights, batch)
        is_lost |= rows.weights == 0
    unused = np.flatnonzero(is_lost)
    counts = Counts(
        read=batch.length,
        dropped=dropped,
        weightless=len(unused) - dropped,
        missing=missing,
        unseen=unseen,
        unused_checksum=int(scrambled(unused + batch.start).sum() % CHECKSUM_MODULUS),
        notes=batch.notes,
    )
    return Audit(rows, np.flatnonzero(~is_lost) if len(unused) else None, counts)


def _missing_cells(spec: Spec, rows: ModelRows) -> tuple[Bools, dict[str, int]]:
    """The rows that have one, and their number in each column."""
    batch = rows.batch
    is_incomplete = np.zeros(batch.length, dtype=np.bool_)
    counts: dict[str, int] = {}
    must_be_whole = {role.column for role in spec.roles.groupings if role.is_given}
    for name, column in rows.inputs.items():
        is_gap = _gaps(column)
        if not is_gap.any():
            continue
        is_gap = is_gap.reshape(batch.length, -1)
        names = spec.variables[0].column_names() if name == ARRAY and spec.array_width else [name]
        _refuse_infinity(column, names, batch)
        if name in must_be_whole:
            raise LeastwiseError(f"{name} has no label at {batch.place(int(is_gap.argmax()))}. Give every row one.")
        counts.update((key, int(count)) for key, count in zip(names, is_gap.sum(axis=0), strict=True) if count)
        is_incomplete |= is_gap.any(axis=1)
    return is_incomplete, counts


def _gaps(column: Column) -> Bools:
    if isinstance(column, Labels):
        return column.missing()
    is_finite: Bools = np.isfinite(column.hi)
    return np.logical_not(is_finite, out=is_finite)


def _refuse_infinity(column: Column, names: list[str], batch: Batch) -> None:
    if isinstance(column, Labels):
        return
    is_infinite = np.isinf(column.hi)
    if is_infinite.any():
        row, k = divmod(int(is_infinite.argmax()), len(names))
        raise LeastwiseError(
            f"Column {quoted(names[k])} is infinite at {batch.place(row)}. "
            "Correct the cell, or make it missing to leave the row out."
        )


def _check_weights(roles: Roles, weights: Floats, batch: Batch) -> None:
    assert roles.weights
    subject = f"The weight in {quoted(roles.weights.column)}"
    is_negative = weights < 0
    if is_negative.any():
        row = int(is_negative.argmax())
        raise LeastwiseError(
            f"{subject} is negative, {weights[row]:g} at {batch.place(row)}. A weight must be zero or more."
        )
    if not roles.weights_are_copies:
        return
    is_fraction = weights % 1 > 0
    if is_fraction.any():
        row = int(is_fraction.argmax())
        raise LeastwiseError(
            f"{subject} is {weights[row]:g} at {batch.place(row)}. "
            "A frequency weight counts rows, so it must be a whole number."
        )
