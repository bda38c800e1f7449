"""Least squares in every group at once, by the very kernels that serve one Gram."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leastwise.core import dd
from leastwise.core.dd import DD
from leastwise.core.gram import fill_moments
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.core.ldl import NO_ROOT, eliminate_in_place, read_out_into
from leastwise.core.many.group_sums import GroupGrams
from leastwise.core.numbering import ONES


class GroupFactors(NamedTuple):
    """The fields of an `LDL` and the `slack` of its elimination, by group. Of T, only y's row is kept."""

    y_hi: Floats
    y_lo: Floats
    pivots: Floats
    slack: Floats
    constants: Floats
    variances: Floats
    effects: Floats


@dataclass(frozen=True, slots=True)
class GroupMoments:
    """(groups, m) each, as in `Moments`."""

    mean: Floats
    sd: Floats


def moments_of(grams: GroupGrams) -> GroupMoments:
    moments = GroupMoments(np.empty(grams.origin.shape), np.empty(grams.origin.shape))
    _centre_each(grams.hi, grams.lo, grams.origin, np.ones(grams.m), moments.mean, moments.sd)
    return moments


def factors_of(grams: GroupGrams, rounding: Floats, *, intercept: bool) -> GroupFactors:
    """O(groups m^3). `rounding` is (groups, m), as in a `Problem`."""
    count, m = grams.origin.shape
    assert rounding.shape == (count, m)  # the kernel trusts that
    factors = GroupFactors(*(np.zeros((count, width)) for width in (m, m, m, m, m, m - 1, m - 1)))
    skip = np.zeros(m, dtype=np.bool_)
    skip[ONES] = not intercept
    work = np.empty((2, m, m))
    _factor_each(
        grams.hi, grams.lo, grams.origin, grams.errors, rounding, skip, factors, work, NO_ROOT, np.empty((2, m))
    )
    return factors


def fitted_by_group(values: DD, groups: Ints, origin: Floats, slopes: DD) -> Floats:
    """origin[g, y] + slopes[g] @ [1, x - origin[g]] for each row [1 x] of the `values`, in its group g."""
    assert values.hi.shape[1] + 1 >= origin.shape[1] == slopes.hi.shape[1] + 1  # the kernel trusts that
    fitted = np.empty(len(groups))
    _fit_each(values.hi, values.lo, groups, origin, slopes.hi, slopes.lo, fitted)
    return fitted


@kernel
def _centre_each(hi: Floats, lo: Floats, origin: Floats, scale: Floats, mean: Floats, sd: Floats) -> None:
    for group in range(len(origin)):
        fill_moments(hi[group], lo[group], origin[group], scale, mean[group], sd[group])


@kernel
def _factor_each(
    hi: Floats,
    lo: Floats,
    origin: Floats,
    errors: Floats,
    rounding: Floats,
    skip: Bools,
    factors: GroupFactors,
    work: Floats,
    root: Floats,
    scratch: Floats,
) -> None:
    y = origin.shape[1] - 1
    basis_hi = work[0]
    basis_lo = work[1]
    for group in range(len(origin)):
        for i in range(y + 1):
            for j in range(i + 1):
                basis_hi[i, j] = hi[group, i, j]
                basis_lo[i, j] = lo[group, i, j]
        pivots = factors.pivots[group]
        eliminate_in_place(
            basis_hi, basis_lo, errors[group], rounding[group], skip, root, pivots, factors.slack[group], scratch
        )
        read_out_into(
            basis_hi,
            basis_lo,
            pivots,
            origin[group],
            hi[group, y],
            lo[group, y],
            factors.constants[group],
            factors.variances[group],
            factors.effects[group],
        )
        for j in range(y + 1):
            factors.y_hi[group, j] = basis_hi[y, j]
            factors.y_lo[group, j] = basis_lo[y, j]


@kernel
def _fit_each(
    hi: Floats, lo: Floats, groups: Ints, origin: Floats, slopes_hi: Floats, slopes_lo: Floats, fitted: Floats
) -> None:
    y = origin.shape[1] - 1
    for row in range(len(groups)):
        group = groups[row]
        total_hi, total_lo = dd.add(slopes_hi[group, ONES], slopes_lo[group, ONES], origin[group, y], 0.0)
        for j in range(1, y):
            z_hi, z_lo = dd.add(hi[row, j], lo[row, j], -origin[group, j], 0.0)
            product_hi, product_lo = dd.multiply(z_hi, z_lo, slopes_hi[group, j], slopes_lo[group, j])
            total_hi, total_lo = dd.add(total_hi, total_lo, product_hi, product_lo)
        fitted[row] = total_hi
