"""Drop the rows that are alone in a level, again and again until none is. No row is read for it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from leastwise.core.block import Block, DenseColumns
from leastwise.core.gram import Gram
from leastwise.core.levels.numbers import NO_LEVEL, spans_of
from leastwise.core.levels.pairs import ROWS, WITH_PRECISIONS, Pairs, amounts_of
from leastwise.core.levels.singletons import Singletons, peel
from leastwise.core.numbering import DATA_COLUMNS, ONES
from leastwise.core.products import gram_of
from leastwise.design.spec import Spec
from leastwise.errors import LeastwiseError, listing
from leastwise.passes.level_sums import LevelTotals, totals_of


@dataclass(frozen=True, slots=True)
class Kept:
    """The sums of the other rows, and the number of those that were `alone`."""

    gram: Gram
    totals: LevelTotals
    alone: int


def without_singletons(spec: Spec, gram: Gram, totals: LevelTotals) -> Kept:
    """Such a row is fitted exactly by its own effect. It changes no slope, but would count in n and as a cluster.

    It uses up the `totals`, which must be in the Gram's coordinates.
    """
    if not (totals.rows == 1).any():
        return Kept(gram, totals, alone=0)
    singletons = peel(totals.sums, totals.rows, totals.table, totals.spans)
    if not totals.rows.any():
        raise LeastwiseError(
            f"Every row is alone in its level of {listing(factor.name for factor in spec.absorbed)}, or is once other "
            "such rows are dropped, so the effects leave nothing to fit. Absorb categories that rows share, and put "
            "a measurement before the '|'."
        )
    rows = _as_block(singletons, gram)
    return Kept(_gram_without(gram, rows), _totals_without(totals, singletons, rows), alone=rows.n)


def _as_block(singletons: Singletons, gram: Gram) -> Block:
    coordinates = gram.coordinates
    weights = singletons.values[ONES]
    values = (
        singletons.values[DATA_COLUMNS] / weights / coordinates.scale[DATA_COLUMNS, None]
        + coordinates.origin[DATA_COLUMNS, None]
    )
    in_user_units = weights.hi / coordinates.weight_scale / coordinates.weight_scale
    return Block((DenseColumns(values.hi.T, values.lo.T),), len(in_user_units), weights=in_user_units)


def _gram_without(gram: Gram, rows: Block) -> Gram:
    """The ranges stay those of all the rows, and so does the error."""
    dropped = gram_of(rows, exact=True)
    assert dropped
    dropped = dropped.moved(gram.coordinates)
    return replace(
        gram,
        n=gram.n - dropped.n,
        products=gram.products - dropped.products,
        error=np.hypot(gram.error, dropped.error),
        log_weight=gram.log_weight - dropped.log_weight,
    )


def _totals_without(totals: LevelTotals, singletons: Singletons, rows: Block) -> LevelTotals:
    """The sums have lost those rows already. The pairs lose them here, and the levels left empty go."""
    kept = [np.flatnonzero(totals.rows[span]) for span in totals.spans]
    numbers = np.full(len(totals.rows), NO_LEVEL, np.int32)
    for own, old, new in zip(kept, totals.spans, spans_of(list(map(len, kept))), strict=True):
        numbers[own + old.start] = np.arange(new.start, new.stop)
    amounts = amounts_of(-rows.picked_weights(), are_copies=len(totals.table.amounts) != WITH_PRECISIONS)
    assert amounts is not None
    amounts[ROWS] = -1.0
    part = totals.as_part()
    lost = tuple(Pairs(first, second, amounts) for first, second in combinations(singletons.codes, 2))
    levels = tuple(own[chosen] for own, chosen in zip(totals.levels, kept, strict=True))
    count = sum(map(len, kept))
    return totals_of(levels, totals.coordinates, count, [(replace(part, pairs=part.pairs + lost), numbers)])
