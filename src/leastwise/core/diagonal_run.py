"""T and d in float64, where T G T' = diag(d). It takes O(m^2) where most of G is the dummies of one factor.

Those dummies have no products with one another: they are a run of columns whose block of G is diagonal. With n[j] on
that diagonal and c[j] the products of dummy j with the few leading columns, row k of the run is

    S = G[lead, lead] - sum(c[j] c[j]' / n[j] for j < k),    T[k, lead] = -S^-1 c[k],
    T[k, j] = -T[k, lead] c[j] / n[j],                       d[k] = n[k] + T[k, lead] c[k].

The later rows come from Cholesky's factor of what the run leaves of all the other columns.
"""

from __future__ import annotations

import numpy as np

from leastwise.core.jit import Floats

_MOST_LEADING = 48  # columns before a run. Each of its rows solves a system of that size
_LEAST_SHARE = 0.5  # of the columns, for a run to be worth using
_SPLITTER = 2.0**20  # adding it rounds a number of unit size to so few bits that sums of them are exact


def eliminated(lower: Floats) -> tuple[Floats, Floats]:
    """From G's lower triangle, which it may overwrite. Raises `LinAlgError` unless G is positive definite."""
    run = longest_run(lower)
    if run.stop - run.start < _LEAST_SHARE * len(lower):
        return _by_cholesky(lower)
    return _around(run, lower)


def longest_run(lower: Floats) -> slice:
    """Of those that start early enough. It never holds the first column or the last."""
    m = len(lower)
    is_stored = lower != 0
    np.fill_diagonal(is_stored, val=False)
    is_stored[:, 0] = True
    last_stored = m - 1 - is_stored[:, ::-1].argmax(axis=1)
    last_stored[-1] = m
    starts = range(1, min(_MOST_LEADING + 1, m))
    runs = [slice(start, start + int((last_stored[start:] >= start).argmax())) for start in starts]
    return max(runs, key=lambda run: run.stop - run.start)


def _by_cholesky(lower: Floats) -> tuple[Floats, Floats]:
    """With G = R'R, T = diag(R) inv(R)' and d = diag(R)^2."""
    from scipy.linalg import lapack

    upper, failed = lapack.dpotrf(lower.T, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    roots = upper.diagonal().copy()
    basis = lapack.dtrtri(upper, overwrite_c=True)[0].T
    basis *= roots[:, None]
    np.fill_diagonal(basis, 1.0)
    return basis, roots**2


def _around(run: slice, lower: Floats) -> tuple[Floats, Floats]:
    """T takes the place of G."""
    lead = slice(0, run.start)
    later = slice(run.stop, len(lower))
    others = np.r_[lead, later]
    counts = lower.diagonal()[run].copy()
    if not (counts > 0).all():
        raise np.linalg.LinAlgError
    sums = np.hstack([lower[run, lead], lower[later, run].T])
    means = sums / counts[:, None]
    of_lead = lower[lead, lead].copy()
    on_lead = _on_leading_columns(of_lead, sums[:, lead], means[:, lead])
    of_others, other_pivots = _by_cholesky(lower[np.ix_(others, others)] - sums.T @ means)

    basis = lower
    pivots = np.empty(len(lower))
    basis[lead, lead], pivots[lead] = _by_cholesky(of_lead)
    basis[run, lead] = on_lead
    np.matmul(-on_lead, means[:, lead].T, out=basis[run, run])
    for row in range(run.start, run.stop):
        basis[row, row:] = 0.0
    pivots[run] = counts + np.vecdot(on_lead, sums[:, lead])
    basis[later, others] = of_others[run.start :]
    basis[later, run] = of_others[run.start :] @ -means.T
    pivots[later] = other_pivots[run.start :]
    np.fill_diagonal(basis, 1.0)
    if not (pivots > 0).all():
        raise np.linalg.LinAlgError
    return basis, pivots


def _on_leading_columns(of_lead: Floats, sums: Floats, means: Floats) -> Floats:
    """T[run, lead]. The columns are brought to unit size, so that each S is rounded only at the end."""
    sizes = np.ldexp(1.0, np.frexp(np.sqrt(of_lead.diagonal()))[1])
    sums = sums / sizes
    terms = np.zeros((len(sums), *of_lead.shape))
    np.multiply(sums[:-1, :, None], (means / sizes)[:-1, None, :], out=terms[1:])
    leading = terms + _SPLITTER
    leading -= _SPLITTER
    terms -= leading
    left = (of_lead + np.tril(of_lead, -1).T) / sizes / sizes[:, None] - leading.cumsum(axis=0, out=leading)
    left -= terms.cumsum(axis=0, out=terms)
    on_lead: Floats = np.linalg.solve(left, -sums[:, :, None])[:, :, 0] / sizes
    return on_lead
