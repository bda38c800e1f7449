"""The equations D'WD A = D'WZ of the fixed effects, where a level may have slopes as well as its ones.

Each level's columns [1 t_1 ... t_p] are made orthogonal by Gram-Schmidt, from their sums, in double-double. Every
factor's block of D'WD is then diagonal, so a slope is to the solver just one more level: the largest factor is still
eliminated exactly, and the Jacobi preconditioner becomes block Jacobi.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from leastwise.core import dd
from leastwise.core.coordinates import ONES, Coordinates
from leastwise.core.dd import DD
from leastwise.core.fixed_effects.pairs import WEIGHT, WEIGHT_LO, WITH_PRECISIONS, PairTable
from leastwise.core.fixed_effects.sums import zeros
from leastwise.core.grouping import Codes
from leastwise.core.jit import Floats, Ints, kernel
from leastwise.core.simd import whole_vectors
from leastwise.design.absorbed_slopes import LevelSlopes
from leastwise.errors import LeastwiseError
from leastwise.least_squares.fixed_effects.conjugate_gradients import EffectsSolver, SchurComplement
from leastwise.passes.level_sums import LevelTotals
from leastwise.passes.slope_sums import level_products, pair_products, variables_of
from leastwise.threads import ordered_map

_ALIASED = 1e-13  # a remainder under this share of the terms that make it could be the rounding of their sums
_SMALLEST_NORM = 1e-120  # of a slope variable, so that the low part of its square is a normal number
_HARMLESS_CANCELLATION = 1e12  # squared. More leaves D'WD too rough for the solver's usual tolerance
_ROUGHEST = 1e8  # beyond which a null vector of D cannot be told from rounding
_STALL = 1e7  # times its tolerance, at which that rounding may stop a residual
_WORTH_A_THREAD = 2**18  # pairs


@dataclass(frozen=True, eq=False, kw_only=True)
class _Basis:
    """A factor's orthogonal columns: `basis` and `weights` as in `LevelSlopes`.

    `norms` has the sum of the norms of the terms that make each column, or 0 if it is aliased.
    """

    basis: DD
    weights: DD
    norms: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Equations:
    """D'WD as a `system`, and D'WZ as `sums`, whose row for the ones is zero, as are any spare rows after Z's.

    Each factor has a span of D's `columns`: its levels' ones, which are its span in `ones`, and then their slopes.
    An aliased slope stands alone, with its level's weight and no sums, so that it comes out as zero.
    """

    system: SchurComplement
    sums: DD
    columns: list[slice]
    ones: list[slice]
    bases: dict[int, _Basis] = field(default_factory=dict)

    @staticmethod
    def of(totals: LevelTotals) -> Equations:
        """Form the equations in the coordinates of the `totals`, whose sums it may use up."""
        spans = totals.spans
        table = totals.table
        if totals.coordinates.weight_scale != 1:
            table = PairTable(table.starts, table.partners, totals.coordinates.scale_weights(table.amounts))
        if totals.slopes:
            return _with_slopes(totals, table)
        weights = totals.sums[ONES].copy()
        totals.sums[ONES] = DD.of(0.0)
        system = SchurComplement(table=table, weights=weights, eliminated=max(map(len, totals.levels)))
        return Equations(system=system, sums=totals.sums, columns=spans, ones=spans)

    @property
    def slope_count(self) -> int:
        """The number of slopes that are not aliased within their level."""
        return sum(int(np.count_nonzero(each.norms)) for each in self.bases.values())

    def slope_columns(self, factor: int) -> slice:
        return slice(self.ones[factor].stop, self.columns[factor].stop)

    def of_levels(self, values: DD) -> DD:
        """The entries for the levels' ones, along the last axis."""
        if not self.bases:
            return values
        parts = [values[..., span] for span in sorted(self.ones, key=lambda span: span.start)]
        return parts[0] if len(parts) == 1 else DD.hstack(parts)

    def slopes(self, effects: DD, coordinates: Coordinates) -> dict[int, LevelSlopes]:
        """Each factor's slopes, whose values are views of the `effects`."""
        return {
            factor: LevelSlopes(
                basis=each.basis,
                weights=each.weights.hi / coordinates.weight_scale / coordinates.weight_scale,
                values=effects[:, self.slope_columns(factor)],
            )
            for factor, each in self.bases.items()
        }

    def randomise(self, effects: Floats, seed: int) -> None:
        """Give random effects to the columns that are neither eliminated nor aliased. Solving makes a null vector."""
        effects[self.system.eliminated :] = np.random.default_rng(seed).standard_normal(self.system.size)
        for factor, each in self.bases.items():
            effects[self.slope_columns(factor)] *= each.norms > 0

    def term_norms(self, effects: Floats) -> Floats:
        """For each column of Z, the norm of the terms that make its slopes' part. Their sums' rounding goes with it."""
        squares = np.zeros(len(effects))
        for factor, each in self.bases.items():
            of_slopes = effects[:, self.slope_columns(factor)]
            squares += np.einsum("jk,jk,k->j", of_slopes, of_slopes, np.square(each.norms))
        return np.sqrt(squares)

    def solver(self, sums: DD, effects: DD, norms: Floats) -> EffectsSolver:
        """A solver whose tolerances allow for the digits that centring the slope variables took from D'WD."""
        if not (self.bases and self.system.size):
            return EffectsSolver(self.system, sums, effects, norms)
        squares = sum(float(each.norms @ each.norms) for each in self.bases.values())
        roughness = max(squares / float(self.system.weights.hi.sum()) / _HARMLESS_CANCELLATION, 1.0)
        if roughness > _ROUGHEST:
            raise LeastwiseError(
                "Within its levels, the variable of an absorbed slope varies only past its tenth digit, which is too "
                "little beside other absorbed factors. Subtract a typical value inside the brackets, as in "
                "firm[t - 1.7e12], or round it if that variation is noise."
            )
        return EffectsSolver(self.system, sums, effects, norms * roughness, stall=_STALL)


def _with_slopes(totals: LevelTotals, table: PairTable) -> Equations:
    assert totals.slopes
    spans = totals.spans
    variables = variables_of(totals.slopes.counts)
    columns = list(spans)
    count = 0
    for factor in sorted(range(len(spans)), key=lambda factor: spans[factor].start):
        columns[factor] = slice(count, count + len(variables[factor]) * len(totals.levels[factor]))
        count = columns[factor].stop
    ones = [slice(span.start, span.start + len(levels)) for span, levels in zip(columns, totals.levels, strict=True)]
    bases = {factor: _orthogonal(totals, own, spans[factor]) for factor, own in enumerate(variables) if len(own) > 1}

    m = len(totals.sums.hi)
    sums = zeros(whole_vectors(m) if len(spans) > 1 else m, count)  # null vectors in spare SIMD lanes cost little
    weights = zeros(count)
    by_variable = [totals.sums, *totals.slopes.sums]
    live = {factor: _without_aliased(each) for factor, each in bases.items()}
    for factor, span in enumerate(spans):
        sums[ONES + 1 : m, ones[factor]] = totals.sums[ONES + 1 :, span]
        weights[ones[factor]] = totals.sums[ONES, span]
        size = span.stop - span.start
        for a in range(1, len(variables[factor])):
            own = slice((a - 1) * size, a * size)
            at = slice(ones[factor].start + a * size, ones[factor].stop + a * size)
            weights[at] = bases[factor].weights[own]
            weights.hi[at] += np.where(bases[factor].norms[own] > 0, 0.0, totals.sums.hi[ONES, span])
            for j in range(ONES + 1, m):
                terms = [by_variable[variable][j, span] for variable in variables[factor][: a + 1]]
                _add_combination(sums[j, at], live[factor][:, own], terms)
    eliminated = next(span.stop for span in columns if not span.start)
    system = SchurComplement(table=_expanded(totals, table, live, ones), weights=weights, eliminated=eliminated)
    return Equations(system=system, sums=sums, columns=columns, ones=ones, bases=bases)


def _without_aliased(basis: _Basis) -> DD:
    is_live = basis.norms > 0
    return basis.basis if is_live.all() else DD(basis.basis.hi * is_live, basis.basis.lo * is_live)


def _orthogonal(totals: LevelTotals, variables: list[int], span: slice) -> _Basis:
    """Do Gram-Schmidt in all of a factor's levels at once. Each column is scaled to be about as long as the ones."""
    gram, norms = _level_grams(totals, variables, span)
    size = span.stop - span.start
    count = len(variables) - 1
    basis = zeros(count + 1, count * size)
    weights = zeros(count * size)
    term_norms = np.empty(count * size)
    owns = [slice(a * size, (a + 1) * size) for a in range(count)]
    for a, own in enumerate(owns, 1):
        column = basis[: a + 1, own]
        column[ONES] = -gram[a][ONES] / gram[ONES][ONES]
        column.hi[a] = 1.0
        for c, earlier in enumerate(owns[: a - 1], 1):
            overlap = _add_combination(zeros(size), basis[:, earlier], gram[a][: c + 1])
            divisor = DD(np.where(term_norms[earlier] > 0, weights.hi[earlier], 1.0), weights.lo[earlier])
            share = overlap / divisor * np.where(term_norms[earlier] > 0, -1.0, 0.0)
            for b in range(c + 1):
                _add_combination(column[b], basis[b:, earlier], [share])
        square = _add_combination(weights[own], column, gram[a])
        terms = np.einsum("bl,bl->l", np.abs(column.hi), norms[: a + 1])
        is_live = square.hi > np.square(_ALIASED * terms)
        length = np.sqrt(np.where(is_live, square.hi, np.maximum(np.square(terms), _SMALLEST_NORM**2)))
        scale = _power_of_two(norms[ONES] / length)
        for half in (column.hi, column.lo):
            half[:] *= scale
        scale *= is_live
        for half in (square.hi, square.lo):
            half[:] *= np.square(scale)
        term_norms[own] = terms * scale
    return _Basis(basis=basis, weights=weights, norms=term_norms)


def _level_grams(totals: LevelTotals, variables: list[int], span: slice) -> tuple[list[list[DD]], Floats]:
    """The lower triangle of each level's Gram of these columns of V, and their norms before any singleton left."""
    slopes = totals.slopes
    assert slopes
    row_of = {pair: k for k, pair in enumerate(level_products(slopes.counts))}
    gram = [[totals.sums[ONES, span]]]
    for a, t in enumerate(variables[1:], 1):
        gram.append(
            [slopes.sums[t - 1][ONES, span], *(slopes.squares[row_of[s, t], span] for s in variables[1 : a + 1])]
        )
    squares = slopes.squares.hi if slopes.former_squares is None else slopes.former_squares
    norms = np.sqrt([gram[ONES][ONES].hi, *(squares[row_of[t, t], span] for t in variables[1:])])
    for row, largest in zip(gram, norms.max(axis=1), strict=True):
        if not largest < 1 / _SMALLEST_NORM or (largest < _SMALLEST_NORM and row[ONES].hi.any()):
            raise LeastwiseError(
                "The variable of an absorbed slope is too large or too small to be squared. "
                "Rescale it inside the brackets, as in firm[t / 1e100]."
            )
    return gram, norms


def _power_of_two(values: Floats) -> Floats:
    """The powers of two at or just under these positive values, by which scaling is exact."""
    return (values.view(np.int64) & np.float64(np.inf).view(np.int64)).view(np.float64)


def _add_combination(total: DD, coefficients: DD, terms: Sequence[DD]) -> DD:
    """Add coefficients[b] * terms[b] to `total` in place, level by level, and return it."""
    for b, term in enumerate(terms):
        _add_products(total.hi, total.lo, coefficients.hi[b], coefficients.lo[b], term.hi, term.lo)
    return total


def _expanded(totals: LevelTotals, table: PairTable, bases: dict[int, DD], ones: list[slice]) -> PairTable:
    """The off-diagonal part of D'WD: each pair of levels becomes the pairs of their orthogonal columns."""
    assert totals.slopes
    counts = totals.slopes.counts
    count = sum(len(levels) * (slopes + 1) for levels, slopes in zip(totals.levels, counts, strict=True))
    starts = np.zeros(count + 1, np.int64)
    if len(counts) == 1:
        return PairTable(starts, table.partners, table.amounts)
    widest = max(counts) + 1
    basis = np.zeros((len(totals.rows), widest, widest, 2))
    basis[:, ONES, ONES, 0] = 1.0
    factor_of = np.empty(len(totals.rows), np.int32)
    shapes = np.empty((len(counts), 3), np.int64)
    for factor, span in enumerate(totals.spans):
        factor_of[span] = factor
        width = counts[factor] + 1
        shapes[factor] = ones[factor].start - span.start, span.stop - span.start, width
        if factor in bases:
            halves = np.array([bases[factor].hi, bases[factor].lo])
            basis[span, 1:width, :width] = halves.reshape(2, width, width - 1, -1).T
    row_of = {pair: 2 * k for k, pair in enumerate(pair_products(counts))}
    amount_rows = np.zeros((len(counts), len(counts), widest, widest), np.int64)
    variables = variables_of(counts)
    for f, g, c, d in np.ndindex(amount_rows.shape):
        if f != g and c <= counts[f] and d <= counts[g]:
            s, t = sorted((variables[f][c], variables[g][d]))
            amount_rows[f, g, c, d] = row_of[s, t]

    structure = (table.starts, table.partners, factor_of, shapes)
    _count_entries(starts, *structure)
    np.cumsum(starts, out=starts)
    partners = np.empty(starts[-1], np.int32)
    amounts = np.zeros((WITH_PRECISIONS, starts[-1]))

    def fill(levels: tuple[int, int]) -> None:
        _fill_entries(starts, partners, amounts, *structure, table.amounts, amount_rows, basis, *levels)

    half = int(np.searchsorted(table.starts, len(table.partners) // 2)) if len(partners) > _WORTH_A_THREAD else 0
    list(ordered_map(fill, [(0, half), (half, len(factor_of))] if half else [(0, len(factor_of))]))
    return PairTable(starts, partners, amounts)


@kernel
def _add_products(hi: Floats, lo: Floats, a_hi: Floats, a_lo: Floats, b_hi: Floats, b_lo: Floats) -> None:
    for k in range(len(hi)):
        product_hi, product_lo = dd.multiply(a_hi[k], a_lo[k], b_hi[k], b_lo[k])
        hi[k], lo[k] = dd.add(hi[k], lo[k], product_hi, product_lo)


# A row of `shapes` is a factor's. Column a of its level l has the number l + OFFSET + a STRIDE, for a under WIDTH.
_OFFSET, _STRIDE, _WIDTH = range(3)


@kernel
def _count_entries(lengths: Ints, starts: Ints, partners: Codes, factor_of: Codes, shapes: Ints) -> None:
    """Count each column's entries one place on, so that the running sum gives their starts."""
    for level in range(len(factor_of)):
        length = 0
        for k in range(starts[level], starts[level + 1]):
            length += shapes[factor_of[partners[k]], _WIDTH]
        f = factor_of[level]
        for a in range(shapes[f, _WIDTH]):
            lengths[level + shapes[f, _OFFSET] + a * shapes[f, _STRIDE] + 1] = length


@kernel
def _fill_entries(
    new_starts: Ints,
    new_partners: Codes,
    new_amounts: Floats,
    starts: Ints,
    partners: Codes,
    factor_of: Codes,
    shapes: Ints,
    amounts: Floats,
    amount_rows: Ints,
    basis: Floats,
    first: int,
    stop: int,
) -> None:
    """Write B M C' for each pair, where M has its sums of products, and B and C are its levels' triangular bases."""
    for level in range(first, stop):
        f = factor_of[level]
        for a in range(shapes[f, _WIDTH]):
            slot = new_starts[level + shapes[f, _OFFSET] + a * shapes[f, _STRIDE]]
            for k in range(starts[level], starts[level + 1]):
                partner = partners[k]
                g = factor_of[partner]
                for b in range(shapes[g, _WIDTH]):
                    total_hi = 0.0
                    total_lo = 0.0
                    for c in range(a + 1):
                        for d in range(b + 1):
                            row = amount_rows[f, g, c, d]
                            hi = amounts[row, k]
                            lo = amounts[row + 1, k]
                            if a:
                                hi, lo = dd.multiply(hi, lo, basis[level, a, c, 0], basis[level, a, c, 1])
                            if b:
                                hi, lo = dd.multiply(hi, lo, basis[partner, b, d, 0], basis[partner, b, d, 1])
                            total_hi, total_lo = dd.add(total_hi, total_lo, hi, lo)
                    new_partners[slot] = partner + shapes[g, _OFFSET] + b * shapes[g, _STRIDE]
                    new_amounts[WEIGHT, slot] = total_hi
                    new_amounts[WEIGHT_LO, slot] = total_lo
                    slot += 1
