"""A fit by the lasso or the elastic net, and its statistics."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.coordinates import SLOPES
from leastwise.core.jit import Floats, Ints
from leastwise.design.layout import without_dropped
from leastwise.penalised.lasso.solution import NOT_REACHED, LassoSolution
from leastwise.penalised.result import PenalisedFit
from leastwise.penalised.statistics import PenalisedParts

if TYPE_CHECKING:
    from leastwise.penalised.lasso.description import LassoDescription

_MOST_OPTIMISM = 2.0  # in variance. More than this comes from a few outlying rows


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoParts(PenalisedParts):
    solution: LassoSolution

    def sizes(self) -> dict[str, Floats | Ints]:
        counts = self.solution.counts
        return {"kept": np.where(counts == NOT_REACHED, np.nan, counts) if NOT_REACHED in counts else counts}

    @cached_property
    def for_new_rows(self) -> LassoParts:
        if not self.is_penalised:
            return self
        estimate = self.estimate
        is_dropped = estimate.coef == 0
        if estimate.ldl:  # an unpenalised slope that happens to be zero still widens an interval
            is_dropped &= ~estimate.ldl.kept
        layout = without_dropped(self.layout, is_dropped, estimate.coordinates, estimate.moments)
        return replace(self, layout=layout)

    def residual_inflation(self) -> float:
        """Leverages take the kept columns as given, so the held-out error over GCV tells what choosing them costs."""
        if self.estimate.is_wide:
            return super().residual_inflation()
        gcv = float(self.in_y_units(self.solution.gcv))
        return math.sqrt(min(max(self.mse / gcv, 1.0), _MOST_OPTIMISM)) if gcv > 0 else 1.0

    @property
    def kept_columns(self) -> Ints:
        """Those of X whose coefficient is not zero."""
        return np.flatnonzero(np.nan_to_num(self.estimate.coef[SLOPES])) + SLOPES.start


@dataclass(frozen=True, eq=False, repr=False)
class LassoFit(PenalisedFit):
    """What `leastwise.lasso` returns. Its terms were chosen and shrunk by the data, so it has no p-values."""

    _parts: LassoParts

    _EXPORTED = ("kept", "l1_ratio", "positive", *PenalisedFit._EXPORTED)
    _HINTS: ClassVar[dict[str, str]] = PenalisedFit._HINTS | dict.fromkeys(
        ("se", "t", "p", "confint"), "lw.ols on other rows: these chose the lasso's terms, so they cannot test them"
    )

    def describe(self) -> LassoDescription:
        """What the printout, the report and the other views need to know of the lasso."""
        from leastwise.penalised.lasso.description import ElasticNetDescription, LassoDescription

        return LassoDescription(self) if self.l1_ratio == 1 else ElasticNetDescription(self)

    @property
    def l1_ratio(self) -> float:
        """The share of the penalty that is on absolute values: 1 for the lasso, and less for the elastic net."""
        return self._parts.solution.net.l1_ratio

    @property
    def positive(self) -> bool:
        """Whether the penalised coefficients were held at zero or above."""
        return self._parts.solution.net.positive

    @property
    def kept(self) -> list[str]:
        """The terms whose coefficient is not zero, apart from the intercept."""
        names = self._parts.layout.names
        return [names[column] for column in self._parts.kept_columns]
