"""Heteroskedasticity-consistent covariances, HC0 to HC3, in every group at once.

In whitened columns q, a group's covariance is its meat, sum((w e / (1 - h)^p)^2 q q'), times the small-sample factor:
see `least_squares.covariances.meats`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.group_ldl import mapped_by_group, outer_products_by_group
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.spec import Roles
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares.covariances.meats import Meat
from leastwise.least_squares.covariances.sandwich import Sandwich
from leastwise.least_squares.covariances.square_roots import NEARLY_ONE, WEAK, root_of
from leastwise.many.groups.rows import GroupRows
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.statistics import term_columns
from leastwise.model.influence import squared_lengths


@dataclass(frozen=True, eq=False)
class GroupSandwiches:
    """For each group, the covariance of its whitened coefficients under this `meat`: (groups, terms, terms)."""

    meat: Meat
    matrices: Floats

    def take(self, groups: Ints) -> GroupSandwiches:
        return GroupSandwiches(self.meat, self.matrices[groups])

    def std_errors(self, equations: GroupEquations) -> Floats:
        """The standard errors of the coefficients, (groups, terms)."""
        terms = term_columns(equations.layout)
        loadings = equations.factored().loadings()[:, terms, terms]
        return np.asarray(np.sqrt(np.einsum("gij,gij->gj", self.matrices @ loadings, loadings)))

    def of_group(self, group: int, estimate: Estimate, roles: Roles) -> Sandwich:
        root = root_of(self.matrices[group])
        return Sandwich(
            estimate, meat=self.meat, roles=roles, groups=0, root=root, axes=None, floor=0.0, unobserved=root[:0]
        )


def sandwiches(
    meat: Meat, rows: GroupRows, equations: GroupEquations, estimates: BatchedEstimates
) -> tuple[GroupSandwiches, Bools]:
    """The covariances of least squares, in O(n m^2), and the groups in which they are right.

    The others have an aliased column, a row of very high leverage, or far more noise in one direction than in another.
    """
    count = len(rows.groups)
    whiteners = equations.factored().whiteners()[:, term_columns(rows.layout)]
    with np.errstate(all="ignore"):
        whitened = mapped_by_group(rows.values, rows.codes, equations.origin, whiteners)
        weights = rows.weights
        one_copy = 1.0 if rows.layout.spec.roles.weights_are_frequencies else weights
        leverages = squared_lengths(whitened) * one_copy
        residuals = rows.residuals(equations.origin, estimates.slopes) / (1 - leverages) ** meat.leverage_power
        matrices = outer_products_by_group(whitened, np.square(residuals) * weights * one_copy, rows.codes, count)
        n = equations.n
        matrices *= np.reshape(meat.correction(n, n - estimates.rank, 0), (-1, 1, 1))  # type: ignore[arg-type]
        is_right = equations.whitens_in_float64(whiteners) & np.isfinite(matrices).all(axis=(1, 2))
    is_right[rows.codes[leverages > NEARLY_ONE]] = False
    variances = np.linalg.eigvalsh(matrices[is_right])
    is_right[is_right] = variances[:, 0] > WEAK * variances[:, -1]
    return GroupSandwiches(meat, matrices), is_right
