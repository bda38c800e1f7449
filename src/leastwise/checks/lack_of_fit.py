"""Tests of the RSS against a second measure of the errors' variance: that among replicates, or one that is known."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.checks.evidence import BOUND_TAIL, CURVATURE, LEVEL, SE_RATIO, KnownVariance, LackOfFit
from leastwise.core.jit import Floats
from leastwise.estimation.estimate import Estimate
from leastwise.model import influence
from leastwise.model.covariance import f_tail
from leastwise.model.influence import Columns
from leastwise.passes.dataset import Piece

MOST_CELLS = 5_000
_FEWEST_DF = 2  # of pure error
_CELLS_A_DF = 5  # at most: a few repeated rows among many are more likely duplicates than replicates
_NO_PURE_ERROR = 1e-10  # of the RSS


@dataclass(frozen=True)
class Cells:
    """The distinct rows of X, by their `keys`, or None once there are too many.

    `sums` is (2, cells): the weights, and the weighted residuals. `places` are those of each cell's first row.
    """

    keys: Floats | None
    sums: Floats
    places: Columns

    @staticmethod
    def of(piece: Piece, keys: Floats, residuals: Floats, weights: Floats) -> Cells:
        if len(np.unique(keys[: 2 * MOST_CELLS])) > MOST_CELLS:
            return _TOO_MANY
        distinct, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
        if len(distinct) > MOST_CELLS:
            return _TOO_MANY
        places = influence.row_locations(piece, firsts) | {"file": np.full(len(firsts), piece.batch.name, dtype=object)}
        return Cells(distinct, np.array([np.bincount(codes, weights), np.bincount(codes, weights * residuals)]), places)

    def __add__(self, other: Cells) -> Cells:
        if self.keys is None or other.keys is None:
            return _TOO_MANY
        distinct, firsts, codes = np.unique(np.append(self.keys, other.keys), return_index=True, return_inverse=True)
        if len(distinct) > MOST_CELLS:
            return _TOO_MANY
        sums = np.array([np.bincount(codes, values) for values in np.hstack([self.sums, other.sums])], np.float64)
        names = [name for name in self.places if name in other.places]
        return Cells(distinct, sums, {name: np.append(self.places[name], other.places[name])[firsts] for name in names})


_TOO_MANY = Cells(None, np.zeros((2, 0)), {})


def lack_of_fit(estimate: Estimate, cells: Cells) -> LackOfFit | None:
    """The pure-error F test for lack of fit (Fisher, 1922). None if there are too few replicates.

    It gives each distinct row of X, or cell, a mean of its own: F = (SS_lack / (cells - rank)) / (SS_pure / (n -
    cells)), where SS_lack = sum over the cells of (sum w e)^2 / sum w, and SS_pure = RSS - SS_lack.
    """
    from scipy import special

    weights, totals = cells.sums
    df = len(weights) - estimate.rank
    df_pure = estimate.n - len(weights)
    by_cell = totals * totals / weights / estimate.rss
    pure = 1 - by_cell.sum()
    if df < 1 or df_pure < max(_FEWEST_DF, len(weights) / _CELLS_A_DF) or pure <= _NO_PURE_ERROR:
        return None
    f = by_cell.sum() / df / (pure / df_pure)
    p = float(f_tail(f, df, df_pure))
    share = max(1 - pure / df_pure * estimate.df_resid, 0.0)  # by which the residual variance would fall
    noncentrality = special.ncfdtrinc(df, df_pure, BOUND_TAIL, f) if LEVEL <= p < 1 - BOUND_TAIL else 0.0
    bound = noncentrality / (noncentrality + estimate.df_resid)
    furthest = by_cell.argmax(keepdims=True)
    return LackOfFit(
        verdict=CURVATURE.verdict(share, bound, is_significant=p < LEVEL),
        statistic="lack_of_fit",
        value=f,
        p=p,
        cells=len(weights),
        share=share,
        places={name: values[furthest] for name, values in cells.places.items()},
        gap=estimate.in_units_of_y((totals / weights)[furthest]).item(),
    )


def known_variance(estimate: Estimate, sigma2: float) -> KnownVariance:
    """Test RSS / sigma^2 as chi-squared on the residual degrees of freedom. p is that of the tail in which it lies."""
    from scipy import special

    df = estimate.df_resid
    root = math.sqrt(estimate.rss) / estimate.coordinates.residual_scale / math.sqrt(sigma2)
    statistic = root * root
    p = float(min(special.chdtrc(df, statistic), special.chdtr(df, statistic)))
    ratio = root / math.sqrt(df)
    bound = root / math.sqrt(special.chdtri(df, 1 - BOUND_TAIL))
    verdict = SE_RATIO.verdict(max(ratio, 1 / ratio), bound, is_significant=p < LEVEL / 2)
    return KnownVariance(verdict=verdict, statistic="chi_squared", value=statistic, p=p, ratio=ratio)
