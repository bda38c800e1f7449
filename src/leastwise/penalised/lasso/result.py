"""A fit by the lasso or the elastic net."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from leastwise.penalised.lasso.statistics import LassoParts
from leastwise.penalised.result import PenalisedFit

if TYPE_CHECKING:
    from leastwise.penalised.lasso.description import LassoDescription


@dataclass(frozen=True, eq=False, repr=False)
class LassoFit(PenalisedFit):
    """What `leastwise.lasso` returns. Its terms were chosen and shrunk by the data, so it has no p-values."""

    _parts: LassoParts

    _EXPORTED = ("kept", "l1_ratio", "positive", *PenalisedFit._EXPORTED)
    _HABITS: ClassVar[dict[str, str]] = PenalisedFit._HABITS | dict.fromkeys(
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
