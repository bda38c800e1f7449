"""Which of a model's terms each check looks at."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from leastwise.checks.contrasts import Contrasts
from leastwise.checks.units import Unit, units_of
from leastwise.core.jit import Floats, Ints
from leastwise.core.numbering import PREDICTORS, RESPONSE
from leastwise.design.layout import Layout
from leastwise.design.structure import PlacedTerm, Structure, two_valued
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.parts import FitParts

_MOST_SQUARES = 20  # columns that are tried for curvature, besides the fitted values
_MOST_CONTRASTS = 20
_FEWEST_CONTRASTS = 4
_MOST_BY_PERIOD = 2**23  # periods x contrasts, since each period keeps two sums for each
_MOST_BIAS = 0.25  # standard deviations by which small groups may move Breusch and Pagan's statistic


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What the pass gathers for one model.

    `squared` holds the columns whose squares are tried for curvature, by name. The fit's basis lacks those
    that are `left_out`. `thin` holds the terms whose groups have too few rows to compare their variances. `units` are
    the factors that may be a panel's units, and `time` is the column that puts its rows in order.
    Robust errors are measured for the `contrasts`, and under unequal variance for the `compared` columns too.
    """

    penalised: bool
    frequency: bool
    weighted: bool
    y_varies: bool
    squared: dict[str, int]
    left_out: tuple[str, ...]
    contrasts: Contrasts
    compared: Ints
    seeks_replicates: bool
    thin: tuple[PlacedTerm, ...]
    units: tuple[Unit, ...]
    time: str | None
    only: str | None
    absorbed: bool

    @staticmethod
    def of(parts: FitParts, layout: Layout) -> Plan:
        """`layout` is that of the rows, which may have been given their weights anew."""
        estimate = parts.estimate
        structure = Structure(layout)
        squared = _plain_columns(structure, estimate)
        is_in_basis = np.zeros(len(estimate.coef), dtype=np.bool_) if estimate.is_wide else estimate.factor.kept
        thin = () if estimate.is_wide else _thin_terms(structure, estimate)
        contrasts = Contrasts.of(parts, structure, _most_contrasts(parts, layout))
        is_compared = np.full(len(estimate.coef), not parts.is_penalised)
        for term in thin:
            is_compared[term.columns] = False
        return Plan(
            penalised=parts.is_penalised,
            frequency=layout.spec.roles.weights_are_copies,
            weighted=layout.spec.roles.weights is not None,
            y_varies=bool(estimate.moments.low[RESPONSE] < estimate.moments.high[RESPONSE]),
            squared=squared,
            left_out=tuple(name for name, column in squared.items() if parts.is_penalised and not is_in_basis[column]),
            contrasts=contrasts,
            compared=contrasts.others[is_compared[contrasts.others]],
            seeks_replicates=_has_independent_rows(parts),
            thin=thin,
            units=() if parts.is_penalised else units_of(layout, structure),
            time=layout.spec.roles.time.column if layout.spec.roles.time else None,
            only=only_column(layout),
            absorbed=bool(layout.spec.absorbed),
        )

    @property
    def has_small_groups(self) -> bool:
        """Whether residuals may be shrunk, and tied together, by the few rows of their level."""
        return bool(self.thin) or self.absorbed


def only_column(layout: Layout) -> str | None:
    """The one column of numbers or dates that the model is a function of, if there is just one."""
    if layout.spec.absorbed:
        return None
    columns = layout.spec.predictor_inputs
    return columns[0] if len(columns) == 1 and layout.spec.array_width <= 1 and not layout.factors else None


def _most_contrasts(parts: FitParts, layout: Layout) -> int:
    if not layout.spec.roles.time:
        return _MOST_CONTRASTS
    periods = (parts.periods if isinstance(parts, OLSParts) else 0) or parts.counts.used
    return min(max(_MOST_BY_PERIOD // periods, _FEWEST_CONTRASTS), _MOST_CONTRASTS)


def _has_independent_rows(parts: FitParts) -> bool:
    """Whether it is least squares that takes replicates to be independent, and any weights to be what they say."""
    if not isinstance(parts, OLSParts) or parts.estimate.is_wide or parts.clusters or parts.periods:
        return False
    roles = parts.layout.spec.roles
    return not (parts.covariance.IS_ROBUST and roles.weights and not roles.weights_are_copies)


def _plain_columns(structure: Structure, estimate: Estimate) -> dict[str, int]:
    """The strongest numeric main effects that could bend."""
    moments = estimate.moments
    can_bend = (moments.sd > 0) & ~two_valued(moments)
    strength = np.abs(np.nan_to_num(estimate.coef)) * moments.sd[PREDICTORS]
    plain = []
    for term in structure.terms:
        variable = term.variables[0]
        is_curved = variable.is_curve or (not isinstance(variable.expression, Name) and "^" in variable.name)
        if len(term.variables) == 1 and not term.cells and not is_curved and can_bend[term.columns[0]]:
            plain.append(term)
    plain.sort(key=lambda term: -strength[term.columns[0]])
    return {term.name: int(term.columns[0]) for term in plain[:_MOST_SQUARES]}


def _thin_terms(structure: Structure, estimate: Estimate) -> tuple[PlacedTerm, ...]:
    """The residuals of a small group share its fitted mean, so their sizes go together whatever the errors do.

    A group of c rows adds about 1 / (c - 1) to Breusch and Pagan's statistic, whose variance is 2 a column.
    """
    moments = estimate.moments
    is_dummy = two_valued(moments)
    with np.errstate(all="ignore"):
        share = (moments.mean - moments.low) / (moments.high - moments.low)
    group_rows = estimate.n * np.minimum(share, 1 - share)

    def rows_of(term: PlacedTerm) -> Floats:
        return np.where(is_dummy[term.columns], group_rows[term.columns], estimate.n / max(term.cells, 1))

    def is_thin(family: list[PlacedTerm]) -> bool:
        rows = np.concatenate([np.zeros(0), *map(rows_of, family)])
        return bool((1 / np.maximum(rows - 1, 1)).sum() > _MOST_BIAS * math.sqrt(2 * len(rows)))

    # Dummies that the user made are many terms, but act as one factor.
    own_dummies = [term for term in structure.terms if not term.cells and is_dummy[term.columns].all()]
    families = [*([term] for term in structure.terms if term.cells), own_dummies]
    return tuple(term for family in families if is_thin(family) for term in family)
