"""The columns that a fit reads for something other than predicting."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from leastwise.sources.columns import Kind

WeightKind = Literal["precision", "frequency", "sampling"]


@dataclass(frozen=True)
class Role:
    """`is_given` means that the column was an array beside the data, so that later calls need it given again.

    Clusters may be the combinations of several `crossed` columns. `column` is then just their name, as in "a:b".
    """

    column: str
    is_given: bool = False
    crossed: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of the data that it reads."""
        return self.crossed or (self.column,)


@dataclass(frozen=True, kw_only=True)
class Roles:
    """`second_clusters` cross the first, for two-way errors. `time` puts the rows in order."""

    weights: Role | None = None
    weight_kind: WeightKind = "precision"
    clusters: Role | None = None
    second_clusters: Role | None = None
    folds: Role | None = None
    time: Role | None = None

    @property
    def weights_are_copies(self) -> bool:
        """Whether a weight counts identical rows."""
        return self.weight_kind == "frequency"

    @property
    def weights_are_precisions(self) -> bool:
        """Whether a row's variance is inversely proportional to its weight."""
        return self.weight_kind == "precision"

    @property
    def has_precisions(self) -> bool:
        return self.weights is not None and self.weights_are_precisions

    @property
    def cluster_ways(self) -> list[Role]:
        return [role for role in (self.clusters, self.second_clusters) if role]

    @property
    def groupings(self) -> list[Role]:
        """Those that sort the rows into groups."""
        return [role for role in (self.clusters, self.second_clusters, self.folds, self.time) if role]

    def needs(self) -> dict[str, Kind | None]:
        needs: dict[str, Kind | None] = {self.weights.column: "number"} if self.weights else {}
        if self.time:
            needs.setdefault(self.time.column, None)  # numbers and dates have an order, which their spellings may lack
        for role in self.groupings:
            for name in role.columns:
                needs.setdefault(name, "label")
        return needs
