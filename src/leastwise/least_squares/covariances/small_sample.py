"""The k of the small-sample factors. Under clusters it leaves out the absorbed factors that are nested in one.

The residuals of such a factor's level lie within one cluster, where they are added up anyway, so its effect costs no
degree of freedom there. That is the convention of fixest and of Stata's xtreg.
"""

from __future__ import annotations

from leastwise.estimation.estimate import Estimate
from leastwise.passes.dataset import CodedDataset
from leastwise.passes.nested_levels import Nesting, crossing_factors


def small_sample_df(estimate: Estimate, rows: CodedDataset, nesting: Nesting | None) -> float:
    """n - k. Without clusters, or without absorbed effects, it is `df_resid`."""
    layout = rows.layout
    if layout.effects is None:
        return estimate.df_resid
    crossing = [crossing_factors(layout, nesting, role) for role in layout.spec.roles.cluster_ways]
    kept = [factor for factor in range(len(layout.spec.absorbed)) if all(factor in own for own in crossing)]
    rank = layout.effects.rank_of_only(kept)
    if rank is None:
        from leastwise.least_squares.fixed_effects.subsets import counted_rank

        rank = counted_rank(rows, kept)
    return estimate.df_resid + max(estimate.absorbed_rank - rank, 0)
