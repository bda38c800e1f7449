"""Screening for the lasso: its path by working sets, for dense rows with too many columns for a Gram.

Only a working set's products are ever formed: the active columns, and those most likely to join them. A few alphas are
solved on it by the active-set method. The KKT conditions of every other column are then checked, and an alpha that
fails is solved again with the violators. The checks of all the folds are one matrix product, so the rows are read from
memory once a round, not once for each fold and alpha.

The strong rule keeps the columns whose gradient passes a threshold. Here they are ranked instead, by the alpha at which
each is expected to enter.
"""

from __future__ import annotations

import numpy as np

from leastwise.core.jit import Floats, Ints
from leastwise.penalised.lasso.elastic_net import Quadratic
from leastwise.penalised.lasso.rows import PathPoint, TrainingRows
from leastwise.penalised.wide_matrix import STRIP
from leastwise.threads import ordered_map

_ALPHAS_PER_ROUND = 4
_FEWEST_CANDIDATES = 100  # columns of a working set besides the active ones
_CANDIDATES_PER_ACTIVE = 0.5
_LARGEST_WORKING_SET = 3_000
_TOLERANCE = 1e-13  # by which a gradient may exceed its penalty


class WorkingSetTooLarge(Exception):
    """So many columns are active that their products would cost more than coordinate descent."""


class WorkingSetMethod:
    """The paths of several training sets on the same rows, followed from the largest alpha down."""

    def __init__(self, trainings: list[TrainingRows]) -> None:
        self._z = trainings[0].data.z
        self._sets = list(ordered_map(_WorkingSet, trainings))

    def advance(self, alphas: Floats) -> list[list[PathPoint]]:
        """Each training set's solutions at these further alphas, which fall."""
        for each in self._sets:
            each.begin(alphas)
        busy: list[tuple[_WorkingSet, Floats | None]] = [(each, None) for each in self._sets]
        while busy:
            residuals = list(ordered_map(lambda task: task[0].step(task[1]), busy))
            products = np.split(self._times_rows(np.vstack(residuals)), np.cumsum(list(map(len, residuals))))
            busy = [(each, product) for (each, _), product in zip(busy, products, strict=False) if len(product)]
        return [each.points for each in self._sets]

    def _times_rows(self, residuals: Floats) -> Floats:
        width = self._z.shape[1]
        products = np.empty((len(residuals), width))

        def fill(start: int) -> None:
            strip = slice(start, start + STRIP)
            np.matmul(residuals, self._z[:, strip], out=products[:, strip])

        if len(residuals):
            list(ordered_map(fill, range(0, width, STRIP)))
        return products


class _WorkingSet:
    """One training set's working set of `columns`. `values` are its solutions there that await the KKT check."""

    def __init__(self, training: TrainingRows) -> None:
        self.training = training
        self.points: list[PathPoint] = []
        self.alphas = np.zeros(0)
        self.columns: Ints = np.zeros(0, np.int64)
        self.start = np.zeros(0)
        self.values = np.zeros((0, 0))
        self.residuals = np.zeros((0, 0))
        self._choose(self.columns, training.tie_broken_rates.entry_alphas(training.gradient(training.response)))

    def begin(self, alphas: Floats) -> None:
        self.alphas = alphas
        self.points = []

    def step(self, products: Floats | None) -> Floats:
        """Check the last solutions by their `products` with z, and return the weighted residuals of the next ones."""
        training = self.training
        if products is not None:
            self._check_kkt(products * training.inv_norm)
        alphas = self.alphas[len(self.points) :][:_ALPHAS_PER_ROUND]
        if not len(alphas):
            return np.zeros((0, len(training.train_weights)))
        columns = training.unit_columns(self.columns)
        roots = np.sqrt(training.train_weights)
        weighted = columns[roots > 0] * roots[roots > 0, None]
        quadratic = Quadratic(
            products=weighted.T @ weighted,
            target=(training.response * training.train_weights) @ columns,
            rates=training.tie_broken_rates.take(self.columns),
        )
        self.values = quadratic.solve_path(alphas, self.start)
        self.residuals = training.response - self.values @ columns.T
        return self.residuals * training.train_weights

    def _check_kkt(self, gradients: Floats) -> None:
        """Accept the solutions before the first that violates the KKT conditions, and choose the next working set."""
        rates = self.training.tie_broken_rates
        alphas = self.alphas[len(self.points) :][: len(gradients), None]
        is_violated = rates.violates_kkt(gradients, alphas, _TOLERANCE)
        is_violated[:, self.columns] = False
        passed = int(np.append(is_violated.any(axis=1), values=True).argmax())
        for values, residuals in zip(self.values[:passed], self.residuals, strict=False):
            self.points.append(self.training.point(self.columns, values, residuals))

        if passed == len(alphas):
            # Gradients are piecewise linear in alpha, so the next ones are likely to carry on as these did.
            gradients = np.array([gradients[-1], 2 * gradients[-1] - gradients[0]])
            priority = rates.entry_alphas(gradients).max(axis=0)
            passed -= 1
            kept = self.columns[self.values[passed] != 0]
        else:
            priority = (rates.entry_alphas(gradients[passed:]) / alphas[passed:]).max(axis=0)
            priority[is_violated[passed]] *= 2
            # Without any progress no column is dropped, so that the set grows until it is enough.
            kept = self.columns[self.values[passed:].any(axis=0)] if passed else self.columns
        self.start = self.values[passed]
        self._choose(kept, priority)

    def _choose(self, kept: Ints, priority: Floats) -> None:
        """Make `kept` and the columns of highest `priority`, which is overwritten, the working set. `start` follows."""
        priority[kept] = 0.0
        count = min(max(_FEWEST_CANDIDATES, int(_CANDIDATES_PER_ACTIVE * len(kept))), len(priority))
        candidates = np.argpartition(priority, -count)[-count:]
        start = np.zeros(len(priority))
        start[self.columns] = self.start
        self.columns = np.union1d(kept, candidates[priority[candidates] > 0])
        self.start = start[self.columns]
        if len(self.columns) > _LARGEST_WORKING_SET:
            raise WorkingSetTooLarge
