"""Kernels for rows of d dense columns and e stored entries. They go row by row, and never round a product.

A long sum is kept in three floats, its `WORDS`, so that its error does not grow with the number of terms: this is
K-fold compensated summation with K = 3 (Ogita, Rump and Oishi, 2005). An array of such sums is (..., 3, k), and one of
double-doubles (..., 2, k), with k padded to `whole_vectors`.
"""

from typing import NamedTuple

from leastwise.core import dd
from leastwise.core import tile as ops
from leastwise.core.block import ADDRESS, COLUMN_STEP, ROW_STEP, SIZE, WIDTH
from leastwise.core.coordinates import ONES, ORIGIN, SCALE
from leastwise.core.jit import Floats, Ints, helper, inlined, kernel
from leastwise.core.simd import Value, address_of, loop, vector_code
from leastwise.core.tile import FLOAT64

WORDS = 3
AT_A_TIME = 64  # rows whose dense columns are read together


class EntryRows(NamedTuple):
    """Dense columns as `Block.addresses` has them, and entries as in `SparseColumns`. The last three are scratch."""

    addresses: Ints
    index: Ints  # type: ignore[assignment]
    frame: Floats
    starts: Ints
    columns: Ints
    hi: Floats
    lo: Floats
    scale: Floats
    dense: Floats
    stored: Floats
    stored_columns: Ints


class TriangleCells(NamedTuple):
    """The entries' products with one another: three `words` for each cell of the lower triangle that may be filled.

    Row i has its cells from starts[i] on: those of the columns before earlier[i], and then its diagonal.
    """

    words: Floats
    starts: Ints
    earlier: Ints


@vector_code
def _add_multiple(sums: Value, terms: Value, count: Value, factor_hi: Value, factor_lo: Value) -> None:
    """sums += factor * terms, at these addresses, for (3, count) sums and (2, count) terms."""
    high = factor_hi.splat()
    low = factor_lo.splat()
    word = count * FLOAT64

    def body(at: Value, _: list[Value]) -> None:
        x = (terms + at).load()
        product = x * high
        error = (terms + word + at).load().fma(high, x.fma(low, x.fma(high, -product)))
        first, carry = dd.two_sum((sums + at).load(), product)
        second, one = dd.two_sum((sums + word + at).load(), carry)
        second, two = dd.two_sum(second, error)
        (sums + at).store(first)
        (sums + word + at).store(second)
        third = sums + word * 2 + at
        third.store(third.load() + (one + two))

    loop(count, [], body)


@helper
def _address(array: Floats, row: int) -> int:
    return address_of(array) + row * int(array.strides[0])


@helper
def _rounded(first: float, second: float, third: float) -> tuple[float, float]:
    """A three-word sum, rounded to double-double."""
    hi, lo = dd.two_sum(first, second)
    return dd.two_sum(hi, lo + third)


@helper
def _read_dense(rows: EntryRows, first: int, count: int) -> None:
    """Put the dense columns of z in `rows.dense`, for `count` rows."""
    addresses = rows.addresses
    dense = rows.dense
    for slot in range(count):
        dense[slot, 0, ONES] = 1.0
    c = ONES + 1
    for k in range(1, len(addresses), 2):
        step = addresses[k, ROW_STEP]
        is_long = addresses[k, SIZE] == FLOAT64
        has_low_part = addresses[k + 1, ADDRESS] != 0
        for j in range(addresses[k, WIDTH]):
            start = addresses[k, ADDRESS] + j * addresses[k, COLUMN_STEP]
            scale = rows.frame[SCALE, c]
            origin = rows.frame[ORIGIN, c] * scale
            for slot in range(count):
                row = rows.index[first + slot] if len(rows.index) else first + slot
                value = ops.read64(start + row * step) if is_long else ops.read32(start + row * step)
                hi, lo = dd.two_sum(value * scale, -origin)
                if has_low_part:
                    at = addresses[k + 1, ADDRESS] + j * addresses[k + 1, COLUMN_STEP]
                    hi, lo = dd.two_sum(hi, lo + ops.read64(at + row * addresses[k + 1, ROW_STEP]) * scale)
                dense[slot, 0, c] = hi
                dense[slot, 1, c] = lo
            c += 1


@inlined
def _next_slot(rows: EntryRows, position: int) -> int:
    """The slot of `rows.dense` that holds this row, reading more rows when due. They must be taken in order."""
    slot = position & (AT_A_TIME - 1)
    if slot == 0:
        _read_dense(rows, position, min(AT_A_TIME, len(rows.starts) - 1 - position))
    return slot


@inlined
def _read_entries(rows: EntryRows, position: int) -> int:
    """Put one row's non-zero entries in the scratch arrays, scaled, and return their number."""
    count = 0
    for entry in range(rows.starts[position], rows.starts[position + 1]):
        if rows.hi[entry] != 0.0:
            column = rows.columns[entry]
            rows.stored_columns[count] = column
            rows.stored[0, count] = rows.hi[entry] * rows.scale[column]
            rows.stored[1, count] = rows.lo[entry] * rows.scale[column] if len(rows.lo) else 0.0
            count += 1
    return count


@kernel
def interleave(
    starts: Ints,
    columns: Ints,
    hi: Floats,
    lo: Floats,
    first: int,
    cursors: Ints,
    all_columns: Ints,
    all_hi: Floats,
    all_lo: Floats,
) -> None:
    """Write each row of a part, whose columns are numbered from `first`, at that row's cursor, and move it on."""
    for row in range(len(cursors)):
        at = cursors[row]
        for entry in range(starts[row], starts[row + 1]):
            all_columns[at] = first + columns[entry]
            all_hi[at] = hi[entry]
            if len(lo):
                all_lo[at] = lo[entry]
            at += 1
        cursors[row] = at


@kernel
def add_products(rows: EntryRows, weights: Floats, with_dense: Floats, cells: TriangleCells) -> None:
    """Add the entries' weighted products with the dense columns to `with_dense`, (m, 3, d), in O(n e d).

    Unless the `cells` are empty, they get the entries' products with one another too, in O(n e^2). For dummies these
    are sums by level and counts by pair of levels.
    """
    with_stored = cells.words
    for position in range(len(weights)):
        dense = _address(rows.dense, _next_slot(rows, position))
        count = _read_entries(rows, position)
        for a in range(count):
            column = rows.stored_columns[a]
            hi, lo = dd.multiply(rows.stored[0, a], rows.stored[1, a], weights[position], 0.0)
            _add_multiple(_address(with_dense, column), dense, rows.dense.shape[2], hi, lo)
            for b in range(a + 1 if len(with_stored) else 0):
                later = max(column, rows.stored_columns[b])
                cell = cells.starts[later] + min(column, rows.stored_columns[b], cells.earlier[later])
                product, error = dd.multiply(hi, lo, rows.stored[0, b], rows.stored[1, b])
                with_stored[cell, 0], carry = dd.two_sum(with_stored[cell, 0], product)
                if carry != 0.0 or error != 0.0:  # counts have neither
                    second, one = dd.two_sum(with_stored[cell, 1], carry)
                    with_stored[cell, 1], two = dd.two_sum(second, error)
                    with_stored[cell, 2] += one + two


@kernel
def fill_triangle(cells: TriangleCells, hi: Floats, lo: Floats) -> None:
    """Write the cells' sums into the lower triangles of `hi` and `lo`, which start as zeros."""
    words = cells.words
    for i in range(len(hi)):
        for slot in range(cells.earlier[i] + 1):
            cell = cells.starts[i] + slot
            j = slot if slot < cells.earlier[i] else i
            if words[cell, 0] != 0.0 or words[cell, 1] != 0.0:
                hi[i, j], lo[i, j] = _rounded(words[cell, 0], words[cell, 1], words[cell, 2])


@inlined
def _combine(
    rows: EntryRows, slot: int, count: int, dense_columns: Ints, table: Floats, times: float, sums: Floats
) -> None:
    """sums, (3, k), = the row's dense values @ table, plus `times` its entries @ table. `table` is (m, 2, k)."""
    target = _address(sums, 0)
    length = sums.shape[1]
    ops.fill(target, WORDS * length, 0.0)
    for c in range(len(dense_columns)):
        _add_multiple(target, _address(table, dense_columns[c]), length, rows.dense[slot, 0, c], rows.dense[slot, 1, c])
    for a in range(count):
        terms = _address(table, rows.stored_columns[a])
        _add_multiple(target, terms, length, times * rows.stored[0, a], times * rows.stored[1, a])


@kernel
def combine(rows: EntryRows, dense_columns: Ints, table: Floats, sums: Floats, hi: Floats, lo: Floats) -> None:
    """Write z @ table into the (n, k) `hi`, and `lo` unless that is empty, in O(n (d + e) k)."""
    for position in range(len(hi)):
        _combine(rows, _next_slot(rows, position), _read_entries(rows, position), dense_columns, table, 1.0, sums)
        for k in range(hi.shape[1]):
            hi[position, k], rest = _rounded(sums[0, k], sums[1, k], sums[2, k])
            if len(lo):
                lo[position, k] = rest


@kernel
def quadratic_forms(
    rows: EntryRows, dense_columns: Ints, form: Floats, of_dense: Floats, roots: Floats, sums: Floats, out: Floats
) -> None:
    """out[0] = z'V z for each row, and out[1] = sum(|z| * roots), in O(n (d + e)^2).

    `form` is V, (2, m, m), and `of_dense` its dense columns, (m, 2, d).
    """
    for position in range(out.shape[1]):
        slot = _next_slot(rows, position)
        count = _read_entries(rows, position)
        _combine(rows, slot, count, dense_columns, of_dense, 2.0, sums)
        total_hi = 0.0
        total_lo = 0.0
        size = 0.0
        for c in range(len(dense_columns)):
            hi, lo = dd.multiply(sums[0, c], sums[1, c] + sums[2, c], rows.dense[slot, 0, c], rows.dense[slot, 1, c])
            total_hi, carry = dd.two_sum(total_hi, hi)
            total_lo += carry + lo
            size += abs(rows.dense[slot, 0, c]) * roots[dense_columns[c]]
        for a in range(count):
            i = rows.stored_columns[a]
            size += abs(rows.stored[0, a]) * roots[i]
            for b in range(a + 1):
                j = rows.stored_columns[b]
                times = 1.0 if a == b else 2.0
                hi, lo = dd.multiply(rows.stored[0, a], rows.stored[1, a], rows.stored[0, b], rows.stored[1, b])
                hi, lo = dd.multiply(times * hi, times * lo, form[0, i, j], form[1, i, j])
                total_hi, carry = dd.two_sum(total_hi, hi)
                total_lo += carry + lo
        out[0, position] = total_hi + total_lo
        out[1, position] = size


@helper
def _add_to_cell(sums: Floats, column: int, hi: float, lo: float, multiple: float) -> None:
    hi, lo = dd.multiply(hi, lo, multiple, 0.0)
    sums[column, 0], sums[column, 1] = dd.add(sums[column, 0], sums[column, 1], hi, lo)


@kernel
def add_by_group(
    rows: EntryRows,
    dense_columns: Ints,
    multiples: Floats,
    order: Ints,
    ends: Ints,
    sums: Floats,
    last_group: Ints,
    starts: Ints,
    columns: Ints,
    values: Floats,
) -> None:
    """Write each group's sum of multiples * z, in CSR form with (2, any) `values`, in O(n (d + e)).

    `order` lists the rows group by group, up to each of the `ends`. `sums`, (m, 2), starts as zeros, and the (m,)
    `last_group` as -1.
    """
    filled = 0
    for group in range(len(ends)):
        for column in dense_columns:
            columns[filled] = column
            last_group[column] = group
            filled += 1
        for slot in range(ends[group - 1] if group else 0, ends[group]):
            multiple = multiples[order[slot]]
            _read_dense(rows, order[slot], 1)
            count = _read_entries(rows, order[slot])
            for c in range(len(dense_columns)):
                _add_to_cell(sums, dense_columns[c], rows.dense[0, 0, c], rows.dense[0, 1, c], multiple)
            for a in range(count):
                column = rows.stored_columns[a]
                _add_to_cell(sums, column, rows.stored[0, a], rows.stored[1, a], multiple)
                if last_group[column] != group:
                    columns[filled] = column
                    last_group[column] = group
                    filled += 1
        for entry in range(starts[group], filled):
            for word in range(2):
                values[word, entry] = sums[columns[entry], word]
                sums[columns[entry], word] = 0.0
        starts[group + 1] = filled
