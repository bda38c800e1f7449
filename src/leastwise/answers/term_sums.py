"""A term's columns added up within groups of rows, in double-double and without forming any dummies."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.design.terms.base import Variable
from leastwise.design.terms.factor import FactorTerm, recoded
from leastwise.sources.columns import Column, Labels, Numbers


def columns_from(variable: Variable, values: Column) -> Labels | DD:
    """A factor's levels, or the (n, width) columns of any other variable."""
    if isinstance(variable, FactorTerm):
        assert isinstance(values, Labels)
        return values
    part = variable.columns([values]).dense()
    return Numbers(part.hi.astype(np.float64, copy=False), part.lo).exact()


def interleaved(variables: Sequence[Variable], rest: Collection[int], own: DD, of_rest: DD) -> DD:
    """(n, width) for a term of these variables, from the (1, any) products of those at the positions `rest` and the
    (n, any) products of the others."""
    widths = [variable.width for variable in variables]
    places = np.unravel_index(np.arange(math.prod(widths)), widths, order="F")

    def columns(chosen: list[int]) -> Ints:
        return np.asarray(np.ravel_multi_index([places[k] for k in chosen], [widths[k] for k in chosen], order="F"))

    return own[:, columns([k for k in range(len(widths)) if k not in rest])] * of_rest[:, columns(list(rest))]


def term_sums(
    variables: Sequence[Variable], values: Sequence[Labels | DD], groups: Ints, count: int, weights: Floats
) -> DD:
    """(count, width) for the term of these variables, from the levels or the columns of each.

    Row i is in group `groups[i]`, and counts `weights[i]` times.
    The numeric variables multiply to a few products in each row, and the factors say which columns those fall in.
    """
    n = len(groups)
    width = math.prod(variable.width for variable in variables)
    products = DD.of(weights[:, None])
    steps = np.zeros(1, np.int64)  # from a row's first column to that of each product
    firsts = groups.astype(np.int64) * width
    has_columns = np.ones(n, np.bool_)
    stride = 1
    for variable, column in zip(variables, values, strict=True):
        if isinstance(column, Labels):
            codes = recoded(column, variable.labels).astype(np.int64)
            has_columns &= codes >= 0
            firsts += stride * codes
        else:
            products = _crossed(products, column)
            steps = (stride * np.arange(variable.width)[:, None] + steps).ravel()
        stride *= variable.width
    sums = _sums_by_bin(products[has_columns], firsts[has_columns, None] + steps, count * width)
    return DD(sums.hi.reshape(count, width), sums.lo.reshape(count, width))


def _crossed(fast: DD, slow: DD) -> DD:
    products = slow[:, :, None] * fast[:, None, :]
    return DD(products.hi.reshape(len(slow.hi), -1), products.lo.reshape(len(slow.hi), -1))


def _sums_by_bin(values: DD, bins: Ints, count: int) -> DD:
    """Each of the (n, k) values is split at a power of two so high that the upper parts add without rounding.

    This is the error-free extraction of Rump, Ogita and Oishi (2008).
    """
    largest = np.abs(values.hi).max(axis=0, initial=0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        split = np.ldexp(1.0, np.frexp(largest * (len(bins) + 2))[1])
        upper = (values.hi + split) - split
        rest = (values.hi - upper) + values.lo
    return DD.of(np.bincount(bins.ravel(), upper.ravel(), count)) + np.bincount(bins.ravel(), rest.ravel(), count)
