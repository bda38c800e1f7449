"""Factors that are nested in others, as sites are in zones. Means average only over the combinations that occur."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from leastwise.answers.inputs import Inputs
from leastwise.core.jit import Floats, Ints
from leastwise.sources.columns import Labels


@dataclass(frozen=True)
class Nest:
    """The `cells` of some factors that occur, the outer factor first. Each level shares its weight equally among the
    levels within it, as in R's emmeans."""

    cells: dict[str, Labels]
    weights: Floats


def factor_inputs(inputs: Inputs) -> list[str]:
    """Those that could be in a nest."""
    names = [name for name in inputs.readers if inputs.factor(name)]
    return names if len(names) > 1 else []


def nests_of(inputs: Inputs, combinations: Collection[tuple[int, ...]], *, by_data: bool) -> list[Nest]:
    """From the `combinations` of the `factor_inputs`' levels that the rows have.

    A factor is nested in another if every term that has it has the other too, as in zone / site. With `by_data`, it
    also is if each of its levels occurs with just one of the other's.
    """
    names = factor_inputs(inputs)
    if not (names and combinations):
        return []
    codes = dict(zip(names, np.array(list(combinations)).T, strict=True))
    levels = {name: factor.levels for name in names if (factor := inputs.factor(name))}
    whole = [name for name in names if _count([codes[name]]) == len(levels[name])]
    parents: dict[str, set[str]] = {name: set() for name in whole}
    for inner, outer in permutations(whole, 2):
        pairs = _count([codes[inner], codes[outer]])
        is_finer = by_data and pairs == len(levels[inner]) > len(levels[outer])
        is_written = set(inputs.readers[inner]) < set(inputs.readers[outer])
        if (is_finer or is_written) and pairs < len(levels[inner]) * len(levels[outer]):
            parents[inner].add(outer)
    families: list[set[str]] = []
    for name in filter(parents.get, whole):
        related = [family for family in families if family & {name, *parents[name]}]
        families = [family for family in families if family not in related] + [{name}.union(parents[name], *related)]
    ordered = [sorted(family, key=lambda name: (len(parents[name]), names.index(name))) for family in families]
    return [_nest(family, codes, levels) for family in ordered]


def _count(columns: Sequence[Ints]) -> int:
    return len(np.unique(np.column_stack(columns), axis=0))


def _nest(names: list[str], codes: dict[str, Ints], levels: dict[str, tuple[str, ...]]) -> Nest:
    cells = np.unique(np.column_stack([codes[name] for name in names]), axis=0)
    weights = np.ones(len(cells))
    outer = np.zeros(len(cells), np.int64)
    for depth in range(len(names)):
        _, firsts, inner = np.unique(cells[:, : depth + 1], axis=0, return_index=True, return_inverse=True)
        weights /= np.bincount(outer[firsts])[outer]
        outer = inner.ravel()
    return Nest({name: Labels(cells[:, k], levels[name]) for k, name in enumerate(names)}, weights)
