"""What is said of absorbed effects: in the printout, the notes and the table of effects."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from leastwise.design.layout import Layout
from leastwise.errors import LeastwiseError, counted, listing, unknown
from leastwise.model.parts import FitParts
from leastwise.render.table import Table


def in_words(layout: Layout) -> str:
    """Such as: firm, year and region."""
    *others, last = [factor.name for factor in layout.spec.absorbed]
    return f"{', '.join(others)} and {last}" if others else last


def summary_line(layout: Layout) -> str:
    each = (f"{name} ({counted(count, 'level')})" for name, count in layout.absorbed_sizes().items())
    return f"Absorbed effects: {', '.join(each)}."


def about_constant_terms(layout: Layout, factor: str, names: list[str]) -> str:
    """`factor` is the one within which they are constant, or all of them together."""
    if names == [factor]:
        return f"{factor} is absorbed too, so it has no slope. The other slopes are not affected."
    claim = f"{names[0]} does not vary" if len(names) == 1 else f"{listing(names)} do not vary"
    within = factor if factor in layout.absorbed_sizes() else f"the effects of {in_words(layout)} taken together"
    outcome = "it has" if len(names) == 1 else "they have"
    return f"{claim} within {within}, so {outcome} no estimate. The other slopes are not affected."


def about_effects(parts: FitParts) -> Iterator[str]:
    effects = parts.layout.effects
    if effects is None:
        return
    groups = int(effects.groups.max()) + 1
    if groups > 1:
        yield (
            f"The levels of {in_words(parts.layout)} fall into {groups:,} groups that no row connects. "
            "The slopes are not harmed by that, but effects can be compared only within a group."
        )
    if not effects.is_rank_exact:
        yield (
            "Some absorbed effects follow from the others, and are too many to count exactly. "
            "The residual degrees of freedom are therefore too few, which makes the standard errors a little large."
        )


def effects_table(parts: FitParts, factor: str | None) -> Table:
    layout = parts.layout
    if layout.effects is None:
        raise LeastwiseError("This model absorbs no effects. Name the factors after a '|', as in y ~ x | firm.")
    names = list(layout.absorbed_sizes())
    if factor is not None and factor not in names:
        raise unknown("absorbed factor", str(factor), names)
    from leastwise.least_squares.fixed_effects.estimates import level_effects

    by_factor = dict(zip(names, level_effects(parts.estimate, layout.effects), strict=True))
    shown = by_factor if factor is None else {factor: by_factor[factor]}
    columns = {
        "factor": np.array(list(shown), dtype=object).repeat([len(own.names) for own in shown.values()]),
        "level": np.array([name for own in shown.values() for name in own.names], dtype=object),
        "effect": np.concatenate([own.values for own in shown.values()]),
        "n": np.concatenate([own.rows for own in shown.values()]),
        "group": np.concatenate([own.groups for own in shown.values()]),
    }
    return Table(columns, list(_how_to_read(parts, names)))


def _how_to_read(parts: FitParts, names: list[str]) -> Iterator[str]:
    effects = parts.layout.effects
    assert effects
    groups = int(effects.groups.max()) + 1
    if len(names) > 1:
        where = " in each group" if groups > 1 else ""
        yield f"The effects of {names[0]} include the intercept, and the first level of each other factor{where} is 0."
    else:
        yield "Each effect is its level's own intercept."
    if groups > 1:
        yield "Effects in different groups cannot be compared."
    free = sum(map(len, effects.levels)) - groups * (len(names) - 1)
    if effects.rank < free or not effects.is_rank_exact:
        yield "The factors overlap further, so other effects would fit as well. Only their sum for a row has a meaning."
    if parts.confounded:
        yield f"They take in any effect of {listing(parts.confounded)}."
