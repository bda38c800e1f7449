"""Each absorbed level's own effect on y, once the slopes have had their part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats, Ints
from leastwise.core.levels.numbers import Codes
from leastwise.core.numbering import ONES, RESPONSE
from leastwise.design.absorbed.effects import Effects
from leastwise.design.absorbed.levels import Levels
from leastwise.estimation.estimate import Estimate
from leastwise.sources.columns import Labels
from leastwise.sources.levels import sorted_levels


@dataclass(frozen=True, kw_only=True)
class FactorEffects:
    """One entry for each level, in the order that a factor's levels have. `groups` count from 1."""

    names: list[str]
    values: Floats
    rows: Ints
    groups: Ints


def level_effects(estimate: Estimate, effects: Effects) -> list[FactorEffects]:
    """a = A_y - A_X b, so that a row's prediction is x b plus its levels' effects.

    Only such sums are determined. So in each connected group the first level of every later factor is set to 0, and
    the first factor takes up the rest, the intercept included.
    """
    scale = estimate.coordinates.scale
    mix = DD(np.append(-estimate.slopes.hi, 1.0), np.append(-estimate.slopes.lo, 0.0)) * (scale / scale[RESPONSE])
    mix[ONES] = DD.of(0.0)
    values = (mix[None] @ effects.values)[0]
    orders = [_shown_order(levels) for levels in effects.levels]
    numbers = [order + span.start for order, span in zip(orders, effects.spans, strict=True)]
    groups = _by_first_appearance(effects.groups, numbers[0])
    for own in numbers[1:]:
        baselines = values[own[np.unique(groups[own], return_index=True)[1]]]
        values[own] = values[own] - baselines[groups[own]]
        values[numbers[0]] = values[numbers[0]] + baselines[groups[numbers[0]]]
    return [
        FactorEffects(
            names=levels[order].names(),
            values=values.hi[own],
            rows=effects.rows[own].astype(np.int64),
            groups=groups[own] + 1,
        )
        for levels, order, own in zip(effects.levels, orders, numbers, strict=True)
    ]


def _shown_order(levels: Levels) -> Ints:
    keys = []
    for column in levels.columns:
        if isinstance(column, Labels):
            positions = {name: k for k, name in enumerate(sorted_levels(column.levels))}
            keys.append(np.array([positions[name] for name in column.levels])[column.codes])
        else:
            keys += [column.hi, column.exact().lo]
    return np.lexsort(keys[::-1])


def _by_first_appearance(groups: Codes, order: Ints) -> Ints:
    """Renumbered from 0, as they come among these levels."""
    firsts = np.unique(groups[order], return_index=True)[1]
    return np.argsort(np.argsort(firsts))[groups]
