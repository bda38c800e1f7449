"""Replace many columns by at most n that ridge cannot tell from them: A = L Q, where Q has orthonormal rows.

Then A b = L (Q b), and the shortest b with Q b = c is Q'c, of the same length as c. So ridge on L gives ridge on A.

L comes from a pivoted Cholesky factor of A A', summed by the exact kernel. That resolves singular values down to
1e-5 of a row's norm with 20 digits to spare. A row that is nearer than that to the span of others is replaced by its
remainder, formed in double-double, and the products are summed again. O(n^2 p) a round, and as a rule one or two.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leastwise.adding import added
from leastwise.core.block import Block, DenseColumns
from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Floats, Ints
from leastwise.core.products import gram_of
from leastwise.penalised.penalty import out_of_range
from leastwise.penalised.ridge.cholesky import Cholesky, pivoted_cholesky
from leastwise.penalised.ridge.matrix import strips
from leastwise.threads import ordered_map

# Both are shares of a row's sum of squares, for that of its remainder after the pivot rows.
_RESOLVED = 1e-10
_NOISE = 1e-26
_MOST_ROUNDS = 8
ColumnsOfA = Callable[[Ints], DD]  # columns of A by number, (n, count)


@dataclass(frozen=True, eq=False)
class _Replacement:
    """Each of `rows` becomes `mix` @ all the rows, which draws only on those eliminated before it."""

    rows: Ints
    mix: DD

    def undo(self, values: DD) -> None:
        for k, row in enumerate(self.rows):
            remainder = values[row].copy()
            values[row] = DD.of(0.0)
            values[row] = remainder - (self.mix[k : k + 1] @ values)[0]


def _replaced(values: DD, replacements: Sequence[_Replacement]) -> DD:
    """Overwrites `values`."""
    for replacement in replacements:
        values[replacement.rows] = replacement.mix @ values
    return values


@dataclass(frozen=True, eq=False)
class Reduction:
    """`lower` is L, (n, rank), for the columns of A that `numbers` lists."""

    columns: ColumnsOfA
    numbers: Ints
    replacements: list[_Replacement]
    cholesky: Cholesky
    lower: DD

    def expanded(self, slopes: DD) -> DD:
        """Q'c: the slopes of A's columns, from those of L's."""
        squares = self.cholesky.squares
        amounts = slopes * np.sqrt(squares.hi) / squares  # not divided by the root, which L holds rounded
        mix = self.cholesky.combinations(amounts[:, None]).T.copy()
        parts = list(
            ordered_map(lambda strip: mix @ _replaced(self.columns(strip), self.replacements), strips(self.numbers))
        )
        return DD(np.concatenate([part.hi[0] for part in parts]), np.concatenate([part.lo[0] for part in parts]))

    def rotated(self, values: DD) -> Floats:
        """Q V, (rank, count), given A V as `values`, which are overwritten."""
        cholesky = self.cholesky
        rest = _replaced(values, self.replacements)[cholesky.pivots]
        lower = cholesky.units[:, cholesky.pivots].T
        for k in range(1, len(cholesky.pivots)):
            rest[k] = rest[k] - (lower[k : k + 1, :k] @ rest[:k])[0]
        return rest.hi / np.sqrt(cholesky.squares.hi)[:, None]


def reduce_columns(columns: ColumnsOfA, numbers: Ints) -> Reduction:
    """There must be at least one column."""
    replacements = list[_Replacement]()
    gram = _gram(columns, numbers, replacements)
    forming_error = np.zeros(len(gram.hi))
    while True:
        squares = gram.hi.diagonal()
        cholesky = pivoted_cholesky(gram, np.maximum(_NOISE * squares, np.square(forming_error)))
        is_nothing = np.maximum(cholesky.remainders, _NOISE * squares) <= np.square(forming_error)
        weak = cholesky.in_order(np.flatnonzero((cholesky.remainders < _RESOLVED * squares) & ~is_nothing))
        if not len(weak) or len(replacements) == _MOST_ROUNDS:
            break
        mix = cholesky.remainder_mix(weak)
        forming_error[weak] = np.abs(mix.hi) @ (EXACT_NOISE * np.sqrt(squares) + forming_error)
        replacements.append(_Replacement(rows=weak, mix=mix))
        gram = _gram(columns, numbers, replacements)
    lower = (cholesky.units.T * np.sqrt(cholesky.squares.hi)).copy()
    for replacement in reversed(replacements):
        replacement.undo(lower)
    return Reduction(columns=columns, numbers=numbers, replacements=replacements, cholesky=cholesky, lower=lower)


def _gram(columns: ColumnsOfA, numbers: Ints, replacements: Sequence[_Replacement]) -> DD:
    """The products of A's rows after the replacements: a Gram of A', moved to the origin 0."""

    def of_strip(strip: Ints) -> DD:
        values = _replaced(columns(strip), replacements).T
        gram = gram_of(Block((DenseColumns(values.hi, values.lo),), len(strip)), exact=True)
        if gram is None:
            raise out_of_range()
        size = len(gram.low)
        return gram.moved(Coordinates(np.zeros(size), np.ones(size), 1.0)).products[1:, 1:]

    total: DD = added(ordered_map(of_strip, strips(numbers)))
    return total.symmetrised()
