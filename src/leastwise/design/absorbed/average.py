"""The average level of each absorbed factor, which stands in for one that training did not have."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from leastwise.core.dd import DD
from leastwise.design.absorbed.effects import Effects

_NO_COMPONENT = -1


def with_average_levels(effects: Effects) -> Effects:
    """With one more level for each factor, after all the others. It has their weighted mean effect and total weight.

    Where the levels fall into several components, an average is connected to no level but the other averages.
    """
    totals = np.array([effects.weights[span].sum() for span in effects.spans])
    means = [
        effects.values[:, span] @ DD.of(effects.weights[span, None]) / total
        for span, total in zip(effects.spans, totals, strict=True)
    ]
    columns = [effects.values, *means]
    component = effects.groups[0] if (effects.groups == effects.groups[0]).all() else _NO_COMPONENT
    return replace(
        effects,
        values=DD(np.hstack([each.hi for each in columns]), np.hstack([each.lo for each in columns])),
        weights=np.append(effects.weights, totals),
        groups=np.append(effects.groups, np.full(len(totals), component, effects.groups.dtype)),
    )
