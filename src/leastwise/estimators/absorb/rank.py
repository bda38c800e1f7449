"""The rank of the dummies of all the absorbed factors.

Each connected component of two factors' levels is one dependence: adding to one factor's effects there, and taking as
much from the other's, moves no row. With two factors there are no others. With more, those along a spanning tree of
the factors are independent, and so give a bound. A random change that moves no row then shows whether they are all.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.levels.numbers import Codes
from leastwise.core.levels.pairs import ROWS, PairTable
from leastwise.design.absorbed.effects import IDLE_SLACK, heaviest_tree
from leastwise.estimators.absorb.system import ReducedSystem

_BUDGET = 2e9  # products that a factor for the rank may cost, which is enough for a dense one of 2,000 levels
_WORK_PER_PAIR = 100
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
    if len(tree) <= 1 or _is_along(tree, labels, [idle[span] for span in spans]):
        return Rank(value=bound, is_exact=True, components=components)

    # The rank does not depend on the weights, and without them a zero pivot is easier to tell from a small one.
    taken = next(span.stop for span in spans if not span.start)
    by_rows = PairTable(table.starts, table.partners, table.amounts[ROWS:])
    system = ReducedSystem(table=by_rows, weights=DD.of(rows), taken=taken)
    least_pivot = min(_LEAST_PIVOT * rows[:taken].sum(), _SURE_PIVOT)
    factor = system.factored(_BUDGET + _WORK_PER_PAIR * len(table.partners), np.full(system.size, least_pivot))
    if factor is None:
        return Rank(value=bound, is_exact=False, components=components)
    return Rank(value=min(len(rows) - factor.pinned, bound), is_exact=True, components=components)


def _is_along(tree: list[tuple[int, int]], labels: dict[tuple[int, int], Codes], idle: list[Floats]) -> bool:
    """Whether the change is made of the tree's dependences. Each leaf's part must then move whole to its parent."""
    allowed = IDLE_SLACK * (1 + max(np.abs(part).max() for part in idle))
    for parent, leaf in reversed(tree):
        by_component = np.empty(labels[leaf, parent].max() + 1)
        by_component[labels[leaf, parent]] = idle[leaf]
        if np.abs(idle[leaf] - by_component[labels[leaf, parent]]).max() > allowed:
            return False
        idle[parent] = idle[parent] + by_component[labels[parent, leaf]]
    return True
