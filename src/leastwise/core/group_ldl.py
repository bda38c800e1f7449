"""The LDL' factors of many groups' Grams, and what they give for rows that are each in one of the groups."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from leastwise.core import dd
from leastwise.core.coordinates import ONES, PREDICTORS
from leastwise.core.dd import DD
from leastwise.core.group_grams import GroupGrams
from leastwise.core.jit import Bools, Floats, Ints, kernel
from leastwise.core.ldl import NO_ROOT, eliminate_in_place, read_out_into


class GroupFactors(NamedTuple):
    """The fields of an `LDL` and the `pivot_error` of its elimination, by group. Only y's row of T has low parts."""

    basis: Floats
    y_lo: Floats
    pivots: Floats
    pivot_error: Floats
    constants: Floats
    variances: Floats
    whitened_coef: Floats

    def whiteners(self) -> Floats:
        """Each group's U = diag(d)^-1/2 T, (groups, m - 1, m - 1). A column that was left out has a row of zeros."""
        return np.asarray(self.basis[:, PREDICTORS, PREDICTORS] * self._inverse_lengths()[:, :, None])

    def loadings(self) -> Floats:
        """The `whiteners` about the origin 0, as in `LDL.loadings`."""
        loadings = self.whiteners()
        loadings[:, :, ONES] = self.constants[:, PREDICTORS] * self._inverse_lengths()
        return loadings

    def _inverse_lengths(self) -> Floats:
        pivots = self.pivots[:, PREDICTORS]
        return np.asarray(1 / np.sqrt(np.where(pivots > 0, pivots, np.inf)))


def factors_of(grams: GroupGrams, penalties: Floats, rounding: Floats, *, intercept: bool) -> GroupFactors:
    """Factor each group's Gram, with its `penalties` added to the diagonal, in O(groups m^3).

    `penalties` and `rounding` are (groups, m), and the latter is as in `NormalEquations`.
    """
    count, m = grams.origin.shape
    assert penalties.shape == rounding.shape == (count, m)  # the kernel trusts that
    factors = GroupFactors(grams.hi.copy(), *(np.zeros((count, width)) for width in (m, m, m, m, m - 1, m - 1)))
    skip = np.zeros(m, dtype=np.bool_)
    skip[ONES] = not intercept
    work = (np.empty((m, m)), NO_ROOT, np.empty((4, 1, m)))
    _factor_each(grams.hi, grams.lo, grams.origin, grams.errors, penalties, rounding, skip, factors, *work)
    return factors


def fitted_by_group(values: DD, groups: Ints, origin: Floats, slopes: DD) -> DD:
    """origin[g, y] + slopes[g] @ [1, x - origin[g]] for each row [1 x] of the `values`, in its group g."""
    assert values.hi.shape[1] + 1 >= origin.shape[1] == slopes.hi.shape[1] + 1  # the kernel trusts that
    fitted = DD(np.empty(len(groups)), np.empty(len(groups)))
    _fit_each(values.hi, values.lo, groups, origin, slopes.hi, slopes.lo, fitted.hi, fitted.lo)
    return fitted


def mapped_by_group(values: DD, groups: Ints, origin: Floats, matrices: Floats) -> Floats:
    """matrices[g] @ [1, x - origin[g]] for each row [1 x] of the `values`, in its group g: (n, k), in float64."""
    _, height, width = matrices.shape
    assert values.hi.shape[1] >= width == origin.shape[1] - 1  # the kernel trusts that
    mapped = np.empty((len(groups), height))
    _map_each(values.hi, values.lo, groups, origin, np.ascontiguousarray(matrices), mapped, np.empty(width))
    return mapped


def outer_products_by_group(rows: Floats, weights: Floats, groups: Ints, count: int) -> Floats:
    """sum(w q q') over the (n, k) `rows` q in each of `count` groups, (count, k, k)."""
    assert len(rows) == len(weights) == len(groups)  # the kernel trusts that
    products = np.zeros((count, rows.shape[1], rows.shape[1]))
    _add_outer_products(products, rows, weights, groups)
    return each_symmetrised(products)


def each_symmetrised(lower: Floats) -> Floats:
    """The symmetric matrices, (groups, k, k), that have these lower triangles."""
    return np.asarray(lower + np.tril(lower, -1).mT)


@kernel
def _factor_each(
    hi: Floats,
    lo: Floats,
    origin: Floats,
    errors: Floats,
    penalties: Floats,
    rounding: Floats,
    skip: Bools,
    factors: GroupFactors,
    basis_lo: Floats,
    root: Floats,
    scratch: Floats,
) -> None:
    y = origin.shape[1] - 1
    for group in range(len(origin)):
        basis = factors.basis[group]
        for i in range(y + 1):
            for j in range(i + 1):
                basis_lo[i, j] = lo[group, i, j]
            if penalties[group, i]:
                basis[i, i], basis_lo[i, i] = dd.add(basis[i, i], basis_lo[i, i], penalties[group, i], 0.0)
        pivots = factors.pivots[group]
        eliminate_in_place(
            basis, basis_lo, errors[group], rounding[group], skip, root, pivots, factors.pivot_error[group], scratch
        )
        read_out_into(
            basis,
            basis_lo,
            pivots,
            origin[group],
            hi[group, y],
            lo[group, y],
            factors.constants[group],
            factors.variances[group],
            factors.whitened_coef[group],
        )
        for j in range(y + 1):
            factors.y_lo[group, j] = basis_lo[y, j]


@kernel
def _fit_each(
    hi: Floats,
    lo: Floats,
    groups: Ints,
    origin: Floats,
    slopes_hi: Floats,
    slopes_lo: Floats,
    fitted_hi: Floats,
    fitted_lo: Floats,
) -> None:
    y = origin.shape[1] - 1
    for row in range(len(groups)):
        group = groups[row]
        total_hi, total_lo = dd.add(slopes_hi[group, ONES], slopes_lo[group, ONES], origin[group, y], 0.0)
        for j in range(1, y):
            z_hi, z_lo = dd.add(hi[row, j], lo[row, j], -origin[group, j], 0.0)
            product_hi, product_lo = dd.multiply(z_hi, z_lo, slopes_hi[group, j], slopes_lo[group, j])
            total_hi, total_lo = dd.add(total_hi, total_lo, product_hi, product_lo)
        fitted_hi[row] = total_hi
        fitted_lo[row] = total_lo


@kernel
def _map_each(
    hi: Floats, lo: Floats, groups: Ints, origin: Floats, matrices: Floats, mapped: Floats, z: Floats
) -> None:
    for row in range(len(groups)):
        group = groups[row]
        for j in range(len(z)):
            z[j] = hi[row, j] - origin[group, j] + lo[row, j]
        for i in range(mapped.shape[1]):
            total = 0.0
            for j in range(len(z)):
                total += matrices[group, i, j] * z[j]
            mapped[row, i] = total


@kernel
def _add_outer_products(products: Floats, rows: Floats, weights: Floats, groups: Ints) -> None:
    for row in range(len(groups)):
        group = groups[row]
        for i in range(rows.shape[1]):
            by = weights[row] * rows[row, i]
            for j in range(i + 1):
                products[group, i, j] += by * rows[row, j]
