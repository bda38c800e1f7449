"""The harm that a fault does: how far it takes the coefficients' standard errors from the right ones.

A coefficient's error is sum(a e) over the rows, with a = sqrt(w) u'q for its loading u on the whitened columns. With
u of unit length, sum(a^2) = 1, so a sandwich of the scores a e / sigma is the robust variance over the classical one.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.checks.evidence import BOUND_TAIL, BOUND_Z, ERROR_RATIO, Harm
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import ONES, PREDICTORS
from leastwise.design.structure import Structure
from leastwise.estimation.estimate import Estimate
from leastwise.model.distributions import f_tail
from leastwise.model.parts import FitParts

MEAN = -1  # in the place of a column's number: the fitted value at the means of the columns
_TINY = 1e-12  # a variance ratio, or its own variance, that stands for zero


@dataclass(frozen=True)
class Contrasts:
    """The few `columns` of [1 X] whose scores are formed row by row, and their unit `loadings`, (columns, rank).

    `others` are the rest of the columns that have a standard error.
    """

    columns: Ints
    loadings: Floats
    others: Ints

    @staticmethod
    def of(parts: FitParts, structure: Structure, most: int) -> Contrasts:
        """Up to `most` slopes, of the smallest terms and then the strongest; and the intercept and the mean."""
        estimate = parts.estimate
        if estimate.is_wide:
            return Contrasts(np.zeros(0, np.int64), np.zeros((0, 0)), np.zeros(0, np.int64))
        has_error = estimate.factor.kept.copy()
        if not parts.is_penalised:
            has_error &= [name not in parts.confounded for name in parts.layout.names]
        strength = np.abs(np.nan_to_num(estimate.coef)) * estimate.moments.sd[PREDICTORS]
        terms = [term for term in structure.terms if not term.is_large]
        terms.sort(key=lambda term: (len(term.columns), -strength[term.columns].max(initial=0.0)))
        slopes = [column for term in terms for column in term.columns if has_error[column]][:most]
        columns = np.array([*slopes, *([ONES, MEAN] if has_error[ONES] else [])], dtype=np.int64)
        has_error[columns[columns != MEAN]] = False
        return Contrasts(columns, unit_loadings(estimate, columns), np.flatnonzero(has_error))


def unit_loadings(estimate: Estimate, columns: Ints) -> Floats:
    """(columns, rank)."""
    loadings = estimate.factor.loadings().hi.T[columns]
    loadings[columns == MEAN] = np.arange(loadings.shape[1]) == ONES  # the ones are the first to be whitened
    loadings /= np.abs(loadings).max(axis=1, keepdims=True, initial=0.0)
    unit: Floats = loadings / np.linalg.norm(loadings, axis=1, keepdims=True)
    return unit


@dataclass(frozen=True)
class Ratios:
    """(contrasts, estimates) `values` of a robust variance over another, whose own variance is `noise` if they agree.

    Each contrast's estimates count as `tries` independent ones. Those before the `first` may fall short, so they
    can show a harm but not its size. `other_df` are the degrees of freedom of the other variance, if it is noisy too.
    """

    values: Floats
    noise: Floats
    tries: float = 1.0
    first: int = 0
    other_df: float = math.inf
    bandwidths: tuple[float, ...] = ()  # of the estimates, if they are long-run ones


def harm(columns: Ints, ratios: Ratios, *, two_sided: bool = False, scale: Floats | float = 1.0) -> Harm | None:
    """The worst of the `columns`, whose standard errors are off by the root of `scale` times the ratio.

    A ratio is tested as F on 2 / noise degrees of freedom (Satterthwaite 1946), with Bonferroni's
    bound. Unless the test is `two_sided`, a standard error that is too large is no harm.
    """
    from scipy import special

    if not len(columns):
        return None
    first = ratios.first
    tries = ratios.tries * len(columns) * (2 if two_sided else 1)
    values = np.maximum(ratios.values, _TINY)
    df = 2 / np.maximum(ratios.noise, _TINY)
    p = f_tail(values, df, ratios.other_df).min(axis=1) * tries
    logs = np.log(np.maximum(values * scale, _TINY)) / 2
    errors = np.sqrt(ratios.noise) / 2

    def highest_bound(margin: float | Floats) -> tuple[Ints, Ints]:
        return np.arange(len(columns)), first + (logs - margin * errors)[:, first:].argmax(axis=1)

    # The estimate with the highest lower bound is taken. Once that shows a harm, a looser bound understates it less.
    strict = -special.ndtri(BOUND_TAIL / tries)
    is_shown = (p < BOUND_TAIL) & (logs[highest_bound(strict)] > math.log(ERROR_RATIO.matters))
    chosen = highest_bound(np.where(is_shown, 1.0, strict)[:, None])
    logs, errors = logs[chosen], errors[chosen]
    if two_sided:
        p = np.minimum(p, special.chdtr(df[chosen], (df * values)[chosen]) * tries)
    sizes = np.abs(logs) if two_sided else logs
    is_large = sizes > math.log(ERROR_RATIO.matters)
    matters = is_large & (p < BOUND_TAIL)
    is_ruled_out = bool(not is_large.any() and (sizes + BOUND_Z * errors < math.log(ERROR_RATIO.serious)).all())
    # A slope is named before the intercept or the mean, which few readers test.
    worst = np.lexsort((sizes - errors, matters & (columns > ONES), matters))[-1] if matters.any() else sizes.argmax()
    return Harm(
        column=int(columns[worst]),
        ratio=math.exp(logs[worst]),
        p=float(p[matters].min(initial=1.0)),
        is_ruled_out=is_ruled_out,
    )
