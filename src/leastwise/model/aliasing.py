"""What can still be estimated when some columns are linear combinations of others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.gram import EXACT_NOISE
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import PREDICTORS, SLOPES
from leastwise.estimation.estimate import Estimate
from leastwise.model.restrictions import echelon, null_space


@dataclass(frozen=True)
class Relations:
    """Each of the `rows`, (aliased, m - 1), combines the columns of [1 X] to zero in the training data.

    `noise` is how large each entry could be from rounding alone, and `norms` are the columns' scaled sizes.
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
        aliased = np.flatnonzero(~ldl.kept[SLOPES]) + 1
        rows = ldl.basis[aliased, PREDICTORS]
        unit = coordinates.scale * np.sqrt(moments.weight) * coordinates.weight_scale
        norms = (np.hypot(moments.sd, moments.mean - coordinates.origin) * unit)[PREDICTORS]
        rounding = (np.hypot(moments.sd, moments.mean) * unit * estimate.epsilons)[PREDICTORS]
        # Rounding leaves a relation a remainder of this norm, and its regression on column j is the noise there.
        remainders = np.abs(rows.hi) @ (rounding + np.sqrt(EXACT_NOISE) * norms)
        noise = 2 * remainders[:, None] * np.sqrt(ldl.variances)
        return Relations(rows, noise, np.where(norms > 0, norms, 1.0))

    def estimable(self, columns: Ints, given: Ints) -> tuple[DD, int]:
        """Functions of the coefficients of `given` and `columns` that the data determines, as rows over [1 X].

        Those of `given` alone come first, and their number is returned too. A function is determined if adding a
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
        candidates = {int(k) for columns in terms if _yields_to(columns, dummies) for k in columns}
        within |= {k: name for k in order[reduced.pivots[is_alone]].tolist() if k in candidates}
    return within


def _yields_to(columns: Ints, dummies: Ints) -> bool:
    """Between terms of one size, such as a factor and its copy, the later is simply aliased."""
    return len(columns) < len(dummies)
