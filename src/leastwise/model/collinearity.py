"""Linear dependence among the columns: estimable functions, confounded terms and variance inflation factors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.coordinates import PREDICTORS, SLOPES
from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Floats, Ints
from leastwise.core.ldl import LDL
from leastwise.estimation.estimate import Estimate
from leastwise.sources.columns import EPSILON

_WELL_CONDITIONED = 1e4  # rows that magnify rounding by less than this can be made orthonormal in float64
_MOST_ITERATIONS = 4  # each gains a factor of 1e16 or finishes


@dataclass(frozen=True)
class Echelon:
    """A reduced row echelon form, unnormalised: each row has a `pivots` column in which all the others are zero."""

    rows: DD
    pivots: Ints


def echelon(rows: DD, noise: Floats, weights: Floats, first: int = 0) -> Echelon:
    """Gauss-Jordan elimination of (k, m) `rows`, leaving out those that follow from the earlier ones.

    An entry within its `noise` of zero is zero. A row's pivot is its entry with the largest `weights` * size, among
    the `first` columns if it has any there. Columns beyond those of `weights` are carried along.
    """
    rows = rows.copy()
    noise = noise.copy()
    _clear_noise(rows, noise, np.arange(len(noise)))
    pivots = {}
    for k in range(len(noise)):
        sizes = np.abs(rows.hi[k, : len(weights)]) * weights
        if not sizes.any():
            continue
        pivot = int(sizes[:first].argmax() if sizes[:first].any() else sizes.argmax())
        pivots[k] = pivot
        others = np.flatnonzero(rows.hi[:, pivot])
        others = others[others != k]
        if not len(others):
            continue
        multiples = rows[others, pivot : pivot + 1] / rows[k, pivot]
        carried = np.abs(multiples.hi) * noise[k]
        noise[others] += carried
        pivot_noise = noise[others, pivot, None] / abs(rows.hi[k, pivot])
        noise[others] += pivot_noise * np.abs(rows.hi[k])
        rows[others] = rows[others] - multiples * rows[k]
        _clear_noise(rows, noise, others)
    return Echelon(rows[list(pivots)], np.array(list(pivots.values()), dtype=np.int64))


def _clear_noise(rows: DD, noise: Floats, which: Ints) -> None:
    is_real = np.abs(rows.hi[which]) > noise[which]
    rows[which] = DD(np.where(is_real, rows.hi[which], 0.0), np.where(is_real, rows.lo[which], 0.0))


def null_space(reduced: Echelon) -> tuple[DD, Ints]:
    """A basis of the null space of the rows, as rows, and the column without a pivot in which each is 1."""
    count = reduced.rows.hi.shape[1]
    free = np.setdiff1d(np.arange(count), reduced.pivots)
    basis = DD.of(np.eye(count)[free])
    leading = reduced.rows[np.arange(len(reduced.pivots)), reduced.pivots]
    basis[:, reduced.pivots] = -reduced.rows[:, free].T / leading
    return basis, free


def orthonormalised(rows: DD, values: DD) -> tuple[Floats, Floats]:
    """L @ rows and L @ values, for the lower triangular L that makes the (k, m) `rows` orthonormal.

    Any L may be applied exactly, so a rough one from a float64 QR factorisation is applied in double-double, until the
    rows are well conditioned.
    """
    from scipy.linalg import solve_triangular

    values = values[:, None]
    for _ in range(_MOST_ITERATIONS):
        sizes = np.abs(rows.hi).max(axis=1)
        basis, triangle = np.linalg.qr((rows.hi / sizes[:, None]).T)
        diagonal = triangle.diagonal()
        np.fill_diagonal(triangle, np.where(np.abs(diagonal) < EPSILON, EPSILON, diagonal))
        inverse = solve_triangular(triangle, np.eye(len(sizes)), trans="T")
        if np.abs(inverse).max() < _WELL_CONDITIONED:
            return basis.T, inverse @ (values.hi[:, 0] / sizes)
        operation = DD.of(inverse / sizes)
        rows = operation @ rows
        values = operation @ values
    return rows.hi, values.hi[:, 0]


@dataclass(frozen=True)
class Relations:
    """The exact linear dependencies: each of the `rows`, (aliased, m - 1), combines [1 X] to zero in training.

    `noise` is how large each entry could be from rounding alone, and `norms` are the columns' scaled norms.
    """

    rows: DD
    noise: Floats
    norms: Floats

    @staticmethod
    def of(estimate: Estimate) -> Relations:
        ldl = estimate.ldl
        assert ldl
        moments = estimate.moments
        coordinates = estimate.coordinates
        aliased = estimate.aliased
        rows = ldl.basis[aliased, PREDICTORS]
        unit = coordinates.scale * np.sqrt(moments.weight) * coordinates.weight_scale
        norms = (np.hypot(moments.sd, moments.mean - coordinates.origin) * unit)[PREDICTORS]
        rounding = (np.hypot(moments.sd, moments.mean) * unit * estimate.epsilons)[PREDICTORS]
        # Rounding leaves a relation a remainder of this norm, and its regression on column j is the noise there.
        remainders = np.abs(rows.hi) @ (rounding + np.sqrt(EXACT_NOISE) * norms)
        noise = 2 * remainders[:, None] * np.sqrt(ldl.variances)
        return Relations(rows, noise, np.where(norms > 0, norms, 1.0))

    def estimable(self, columns: Ints, given: Ints) -> tuple[DD, int]:
        """A basis of the estimable functions of the coefficients of `given` and `columns`, as rows over [1 X].

        Those of `given` alone come first, and their number is returned too. A function is estimable if adding a
        relation to the coefficients leaves it as it is.
        """
        both = np.concatenate([given, columns])
        reduced = echelon(self.rows[:, both], self.noise[:, both], self.norms[both], first=len(given))
        basis, free = null_space(reduced)
        functions = DD.of(np.zeros((len(free), len(self.norms))))
        functions[:, both] = basis
        return functions, int(np.count_nonzero(free < len(given)))


def constant_within(relations: Relations, factors: dict[str, Ints], terms: list[Ints]) -> dict[int, str]:
    """The columns that one of the `factors` spans, each with that factor's name. `terms` holds each term's columns.

    Such a column is in a relation with that factor's dummies and nothing else. Of two factors that span each other's
    columns, the one with fewer is said to be constant within the other.
    """
    within: dict[int, str] = {}
    for name, dummies in sorted(factors.items(), key=lambda item: len(item[1])):
        others = np.setdiff1d(np.arange(1, len(relations.norms)), dummies)
        order = np.concatenate([others, dummies])
        reduced = echelon(relations.rows[:, order], relations.noise[:, order], relations.norms[order], len(others))
        takes_part = reduced.rows.hi != 0
        is_alone = (takes_part[:, : len(others)].sum(axis=1) == 1) & takes_part[:, len(others) :].any(axis=1)
        candidates = {int(k) for columns in terms if _is_narrower(columns, dummies) for k in columns}
        within |= {k: name for k in order[reduced.pivots[is_alone]].tolist() if k in candidates}
    return within


def _is_narrower(columns: Ints, dummies: Ints) -> bool:
    """Whether a term has fewer columns than the factor. Of two of one size, the later is simply aliased."""
    return len(columns) < len(dummies)


@dataclass(frozen=True)
class Inflation:
    """A term's generalised variance inflation factor, and `df`, the number of its columns that are estimated."""

    vif: float
    df: int


def root_of_slopes(ldl: LDL) -> tuple[Ints, Floats]:
    """The estimated columns of X, and the lower triangular U for which U'U is their part of (X'WX)^-1."""
    kept = np.flatnonzero(ldl.kept[SLOPES]) + 1
    return kept, ldl.basis.hi[np.ix_(kept, kept)] / np.sqrt(ldl.pivots[kept, None])


def variance_inflation(ldl: LDL, columns_by_term: dict[str, Ints], constant: int | None) -> dict[str, Inflation]:
    """The generalised variance inflation factor (Fox and Monette, 1992) of each term t that has an estimate.

    It is det(C_tt) det((C^-1)_tt), with C the covariance of the slopes. A `constant` column that acts as the intercept
    is no slope.
    """
    from scipy.linalg import solve_triangular

    kept, covariance_root = root_of_slopes(ldl)
    if not len(kept):
        return {}
    if constant in kept:
        covariance_root = np.linalg.qr(covariance_root[:, kept != constant]).R[::-1, ::-1]
        kept = kept[kept != constant][::-1]  # reversed, so that the root is lower triangular again
    inverse_root = solve_triangular(covariance_root, np.eye(len(kept)), lower=True).T
    by_term = {}
    for name, columns in columns_by_term.items():
        in_term = np.isin(kept, columns)
        if in_term.any():
            roots = _qr_diagonal(covariance_root[:, in_term]) * _qr_diagonal(inverse_root[:, in_term])
            by_term[name] = Inflation(float(np.prod(np.square(roots))), int(in_term.sum()))
    return by_term


def _qr_diagonal(root: Floats) -> Floats:
    """The diagonal of R in root = QR, whose squares multiply to det(root' root)."""
    return np.linalg.qr(root).R.diagonal()
