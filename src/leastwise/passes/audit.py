"""Find the rows of a batch that can be used, and count those that cannot.

A missing cell, an unseen level or a zero weight leaves a row out. An infinite number or an invalid weight is an error.
As in R, a row is dropped if a variable's value is missing. ifelse(), & and | can have a value without one of their
cells, and cut() has none outside its breaks.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.imputation import is_imputed
from leastwise.design.spec import ARRAY, Roles, Spec
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.errors import LeastwiseError, quoted
from leastwise.formula.evaluate import INFINITY_HINT, Scope
from leastwise.formula.syntax import Binned, Node, names_in
from leastwise.passes.folds import scrambled
from leastwise.passes.model_rows import ModelRows
from leastwise.sources.columns import Batch, Column, Labels, Numbers
from leastwise.sources.sparse import SparseNumbers

MOST_UNSEEN = 100  # levels kept for a message, of those that a factor did not have in training
CHECKSUM_MODULUS = 2**53  # so that the sum survives JSON


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """The number of rows that were read, and of those left out for each reason.

    `weightless` counts rows of zero weight, `missing` cells by column, and `unseen_rows` the rows at new levels, of
    which `unseen` names some. `unused_checksum` tells whether two passes left out the same rows. Rows that a condition
    `excluded` are not among those `read`. It left out the `undecided` for a missing cell. Neither is known if this
    `is_of_a_group`, since the condition came before the groups.
    """

    read: int
    dropped: int = 0
    weightless: int = 0
    singletons: int = 0  # rows that are alone in their level of an absorbed factor
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unseen_rows: dict[str, int] = field(default_factory=dict)
    unused_checksum: int = 0
    notes: tuple[str, ...] = ()
    excluded: int = 0
    undecided: int = 0
    is_of_a_group: bool = False

    @staticmethod
    def of(batch: Batch) -> Counts:
        """The counts of a batch whose rows can all be used."""
        return Counts(read=batch.length, notes=batch.notes, excluded=batch.excluded, undecided=batch.undecided)

    @property
    def in_the_data(self) -> int:
        """The number of rows before any condition was applied."""
        return self.read + self.excluded

    @property
    def used(self) -> int:
        return self.read - self.dropped - self.weightless - self.singletons

    def __add__(self, other: Counts) -> Counts:
        unseen = {}
        for name in self.unseen | other.unseen:
            levels = {*self.unseen.get(name, ()), *other.unseen.get(name, ())}
            unseen[name] = tuple(sorted(levels)[:MOST_UNSEEN])
        return Counts(
            read=self.read + other.read,
            dropped=self.dropped + other.dropped,
            weightless=self.weightless + other.weightless,
            singletons=self.singletons + other.singletons,
            missing=dict(Counter(self.missing) + Counter(other.missing)),
            unseen=unseen,
            unseen_rows=dict(Counter(self.unseen_rows) + Counter(other.unseen_rows)),
            unused_checksum=(self.unused_checksum + other.unused_checksum) % CHECKSUM_MODULUS,
            notes=self.notes + other.notes,
            excluded=self.excluded + other.excluded,
            undecided=self.undecided + other.undecided,
        )


def rows_without_value(spec: Spec, rows: ModelRows) -> dict[str, Bools]:
    """For each column that only expressions read, the rows in which one of those expressions has no value."""
    needing: dict[str, Bools] = {}
    for expression, values in _evaluated(spec, rows):
        is_missing = values.missing()
        for name in names_in(expression):
            needing[name] = needing[name] | is_missing if name in needing else is_missing
    if spec.imputes:
        needing = dict.fromkeys(spec.predictor_inputs, np.zeros(rows.batch.length, np.bool_)) | needing
    with_roles = spec.roles.needs()
    return {name: is_needed for name, is_needed in needing.items() if name not in with_roles}


def outside_the_breaks(spec: Spec, rows: ModelRows) -> dict[str, Bools]:
    """The rows whose number lies in no interval, by the text of each cut() that has such rows."""
    scope = Scope(rows.batch, rows.inputs, spec.is_verbatim)
    outside = {}
    for expression, values in _evaluated(spec, rows):
        if isinstance(expression, Binned):
            is_outside = values.missing() & ~scope.values(expression.arguments[0]).missing()
            if is_outside.any():
                outside[expression.text] = is_outside
    return outside


def _evaluated(spec: Spec, rows: ModelRows) -> Iterator[tuple[Node, Column]]:
    for variable, values in zip(spec.variables, rows.values, strict=True):
        if not (spec.imputes and is_imputed(variable)):
            yield variable.expression, values
    for factor, columns in zip(spec.absorbed, rows.absorbed, strict=True):
        yield from zip(factor.expressions + factor.slopes, columns, strict=True)
    if rows.response is not None:
        yield spec.response.expression, rows.response


@dataclass(frozen=True, slots=True)
class Audit:
    """A batch's rows and counts. `usable` holds the positions of the rows that can be used, or is None if all can."""

    rows: ModelRows
    usable: Ints | None
    counts: Counts


def audit(spec: Spec, rows: ModelRows) -> Audit:
    """Find and count the usable rows of a batch, after imputing any cells for which the spec has fill values."""
    batch = rows.batch
    if spec.fill_values is not None:
        rows = _imputed(rows, spec.fill_values)
    is_unused, missing = _incomplete_rows(spec, rows)
    unseen = {}
    unseen_rows = {}
    for variable, values in zip(spec.variables, rows.values, strict=True):
        if isinstance(variable, FactorTerm) and variable.levels:
            assert isinstance(values, Labels)
            is_new = (recoded(values, variable.levels) < 0) & ~values.missing()
            if is_new.any():
                unseen[variable.name] = tuple(values.present(np.flatnonzero(is_new))[:MOST_UNSEEN])
                unseen_rows[variable.name] = int(np.count_nonzero(is_new))
                is_unused |= is_new
    if rows.level_codes is not None:
        for factor, columns, codes in zip(spec.absorbed, rows.absorbed, rows.level_codes, strict=True):
            is_unused |= codes < 0
            keys = columns[: len(factor.expressions)]
            if names := _new_levels(keys, np.flatnonzero(codes < 0)):
                unseen[factor.name] = names
                is_missing = np.logical_or.reduce([column.missing() for column in keys])
                unseen_rows[factor.name] = int(np.count_nonzero((codes < 0) & ~is_missing))
    dropped = int(np.count_nonzero(is_unused))
    if rows.weights is not None:
        _check_weights(spec.roles, rows.weights, batch)
        is_unused |= rows.weights == 0
    unused = np.flatnonzero(is_unused)
    counts = replace(
        Counts.of(batch),
        dropped=dropped,
        weightless=len(unused) - dropped,
        missing=missing,
        unseen=unseen,
        unseen_rows=unseen_rows,
        unused_checksum=int(scrambled(unused + batch.start).sum() % CHECKSUM_MODULUS),
    )
    return Audit(rows, np.flatnonzero(~is_unused) if len(unused) else None, counts)


def _imputed(rows: ModelRows, fill_values: Floats) -> ModelRows:
    """Impute the missing or infinite cells of the array X. A column whose fill value is NaN is left as it is."""
    (matrix,) = rows.values
    assert isinstance(matrix, Numbers)
    is_missing = _missing_or_inf(matrix)
    if not is_missing.any():
        return rows
    fills = fill_values[matrix.cells()[1]] if isinstance(matrix, SparseNumbers) else fill_values
    is_missing &= ~np.isnan(fills)
    lo = None if matrix.lo is None else np.where(is_missing, 0.0, matrix.lo)
    filled = replace(matrix, hi=np.where(is_missing, fills, matrix.hi), lo=lo)
    return replace(rows, inputs=rows.inputs | {ARRAY: filled}, values=[filled])


def _new_levels(columns: list[Column], without_level: Ints) -> tuple[str, ...]:
    """The names of the unseen levels of an absorbed factor, in the first few complete rows of these."""
    from leastwise.design.terms.absorbed import Levels

    is_complete = ~np.logical_or.reduce([column[without_level].missing() for column in columns])
    return tuple(dict.fromkeys(Levels(tuple(columns))[without_level[is_complete][:MOST_UNSEEN]].names()))


@dataclass(frozen=True, slots=True)
class MissingCells:
    """The missing cells of one input, whose columns have these `names`. Cell k is in rows[k] and columns[k]."""

    names: list[str]
    rows: Ints
    columns: Ints


def missing_cells(spec: Spec, rows: ModelRows) -> Iterator[MissingCells]:
    """Yield the missing cells that leave their row out, which one in a branch of ifelse() need not."""
    batch = rows.batch
    must_be_complete = {role.column for role in spec.roles.groupings if role.is_given}
    needing = rows_without_value(spec, rows) if spec.has_missing_logic else {}
    for name, column in rows.inputs.items():
        is_missing = _missing_or_inf(column)
        if is_missing.any() and isinstance(column, Numbers):
            if name in spec.numeric_inputs:
                _refuse_infinity(column, spec.columns_in(name), batch)
            is_missing = np.isnan(column.hi)
        if not is_missing.any():
            continue
        names = spec.columns_in(name)
        cell_rows, cell_columns = _cells_of(column, is_missing)
        if name in must_be_complete:
            raise LeastwiseError(f"{name} has no label at {batch.place(int(cell_rows[0]))}. Give every row one.")
        is_needed = needing[name][cell_rows] if name in needing else slice(None)
        yield MissingCells(names, cell_rows[is_needed], cell_columns[is_needed])


def _incomplete_rows(spec: Spec, rows: ModelRows) -> tuple[Bools, dict[str, int]]:
    """A mask of the rows that lack a value, and the number of missing cells in each column."""
    is_incomplete = np.zeros(rows.batch.length, dtype=np.bool_)
    counts: dict[str, int] = {}
    for cells in missing_cells(spec, rows):
        by_column = np.bincount(cells.columns)
        counts.update((cells.names[k], int(by_column[k])) for k in np.flatnonzero(by_column))
        is_incomplete[cells.rows] = True
    if spec.has_missing_logic:
        for name, is_outside in outside_the_breaks(spec, rows).items():
            counts[name] = int(np.count_nonzero(is_outside))
            is_incomplete |= is_outside
    return is_incomplete, counts


def has_missing_or_inf(column: Column) -> bool:
    """Whether any cell is missing or infinite."""
    return bool(_missing_or_inf(column).any())


def _missing_or_inf(column: Column) -> Bools:
    if isinstance(column, Labels):
        return column.missing()
    is_finite: Bools = np.isfinite(column.hi)
    return np.logical_not(is_finite, out=is_finite)


def _cells_of(column: Column, is_chosen: Bools) -> tuple[Ints, Ints]:
    """The row and the column of each chosen value, in row-major order."""
    if isinstance(column, SparseNumbers):
        rows, columns = column.cells()
        return rows[is_chosen], columns[is_chosen]
    return np.divmod(np.flatnonzero(is_chosen), is_chosen.size // len(is_chosen))


def _refuse_infinity(column: Numbers, names: list[str], batch: Batch) -> None:
    is_infinite = np.isinf(column.hi)
    if is_infinite.any():
        rows, columns = _cells_of(column, is_infinite)
        raise LeastwiseError(
            f"Column {quoted(names[columns[0]])} is infinite at {batch.place(int(rows[0]))}. "
            f"Correct the cell. {INFINITY_HINT}"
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
    if not roles.weights_are_frequencies:
        return
    is_fraction = weights % 1 > 0
    if is_fraction.any():
        row = int(is_fraction.argmax())
        raise LeastwiseError(
            f"{subject} is {weights[row]:g} at {batch.place(row)}. "
            "A frequency weight counts rows, so it must be a whole number."
        )
