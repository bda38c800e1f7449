"""The rank of the dummies of all the absorbed factors.

Each connected component of two factors' levels is one dependence: adding to one factor's effects there, and taking as
much from the other's, moves no row. With two factors there are no others. With more, those along a spanning tree of
the factors are independent, and so give a bound. A random change that moves no row then shows whether they are all.
Any further ones are counted by factoring the effects' equations, or failing that from more such changes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.levels.numbers import Codes
from leastwise.core.levels.pairs import ROWS, PairTable
from leastwise.core.levels.sums import zeros
from leastwise.design.absorbed.effects import IDLE_SLACK, heaviest_tree
from leastwise.least_squares.fixed_effects.conjugate_gradients import EffectsSolver, ReducedSystem

MOST_PROBED = 256  # further dependences that are counted without a factor,
_MOST_CELLS = 2**25  # and that number times the levels
_PROBES = 8  # at a time
_ALWAYS_FACTORED = 1_000  # levels outside the largest factor
_BUDGET = 2e8  # products that a factor of more may cost
_WORK_PER_PAIR = 50
_LEAST_PIVOT = 1e-10  # of the number of rows,
_SURE_PIVOT = 1e-3  # or this, if it is less


@dataclass(frozen=True, slots=True, kw_only=True)
class Rank:
    """`value` is a bound from above unless it `is_exact`. `components` counts those of each two factors."""

    value: int
    is_exact: bool
    components: Ints


def rank_of(table: PairTable, spans: list[slice], rows: Floats, idle: Floats) -> Rank:
    """`rows` counts those of each level, and `idle` is a random change in the effects that moves no row."""
    labels: dict[tuple[int, int], Codes] = {}  # by (factor, other): its levels' components with that other
    components = np.zeros((len(spans), len(spans)), np.int64)
    for pair in combinations(range(len(spans)), 2):
        earlier, later = sorted(pair, key=lambda factor: spans[factor].start)
        labels[earlier, later], labels[later, earlier] = table.components(spans[earlier], spans[later])
        components[earlier, later] = labels[later, earlier].max() + 1
    components += components.T
    tree = heaviest_tree(components)
    bound = len(rows) - sum(int(components[edge]) for edge in tree)
    beyond_tree = partial(_beyond_tree, tree, labels, spans)
    if len(tree) <= 1 or np.abs(beyond_tree(idle)).max() <= IDLE_SLACK * (1 + np.abs(idle).max()):
        return Rank(value=bound, is_exact=True, components=components)

    # The rank does not depend on the weights, and without them a zero is easier to tell from a small number.
    taken = next(span.stop for span in spans if not span.start)
    by_rows = PairTable(table.starts, table.partners, table.amounts[ROWS:])
    system = ReducedSystem(table=by_rows, weights=DD.of(rows), taken=taken)
    least_pivot = min(_LEAST_PIVOT * rows[:taken].sum(), _SURE_PIVOT)
    budget = max(system.size**3, _BUDGET) if system.size <= _ALWAYS_FACTORED else _BUDGET
    factor = system.factored(budget + _WORK_PER_PAIR * len(table.partners), np.full(system.size, least_pivot))
    if factor:
        return Rank(value=min(len(rows) - factor.pinned, bound), is_exact=True, components=components)
    further, are_all = _further_dependences(system, beyond_tree)
    return Rank(value=bound - further, is_exact=are_all, components=components)


def _beyond_tree(
    tree: list[tuple[int, int]], labels: dict[tuple[int, int], Codes], spans: list[slice], idle: Floats
) -> Floats:
    """What is left of a change once the tree's dependences have moved all they can from each leaf to its parent."""
    left = idle.copy()
    for parent, leaf in reversed(tree):
        by_component = np.empty(labels[leaf, parent].max() + 1)
        by_component[labels[leaf, parent]] = left[spans[leaf]]
        left[spans[leaf]] -= by_component[labels[leaf, parent]]
        left[spans[parent]] += by_component[labels[parent, leaf]]
    return left


def _further_dependences(system: ReducedSystem, beyond_tree: Callable[[Floats], Floats]) -> tuple[int, bool]:
    """Their number, and whether that is all. Random changes that move no row span them, once they are the more."""
    count = len(system.weights.hi)
    norms = np.full(_PROBES, np.sqrt(system.weights.hi[: system.taken].sum()))
    random = np.random.default_rng(0)
    basis = np.empty((0, count))
    while len(basis) < MOST_PROBED and basis.size < _MOST_CELLS:
        changes = zeros(_PROBES, count)
        changes.hi[:, system.taken :] = random.standard_normal((_PROBES, system.size))
        solver = EffectsSolver(system, zeros(_PROBES, count), changes, norms)
        solver.solve()
        solver.refine()
        left = np.array([beyond_tree(change) for change in changes.hi])
        for _ in range(2):  # Gram and Schmidt's step, twice for its rounding
            left -= left @ basis.T @ basis
        _, sizes, directions = np.linalg.svd(left, full_matrices=False)
        is_new = sizes > IDLE_SLACK
        basis = np.vstack([basis, directions[is_new]])
        if not is_new.all():
            return len(basis), True
    return len(basis), False
