"""The columns that a fit reads for something other than predicting."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from leastwise.sources.columns import Kind

WeightKind = Literal["precision", "frequency"]


@dataclass(frozen=True)
class Role:
    """`is_given` means that the column was an array beside the data, so that later calls need it given again."""

    column: str
    is_given: bool = False


@dataclass(frozen=True, kw_only=True)
class Roles:
    weights: Role | None = None
    weight_kind: WeightKind = "precision"
    clusters: Role | None = None
    folds: Role | None = None

    @property
    def weights_are_copies(self) -> bool:
        """Whether a weight counts identical rows, as opposed to being an inverse variance."""
        return self.weight_kind == "frequency"

    @property
    def groupings(self) -> list[Role]:
        """Those that sort the rows into groups."""
        return [role for role in (self.clusters, self.folds) if role]

    def needs(self) -> dict[str, Kind]:
        needs: dict[str, Kind] = {self.weights.column: "number"} if self.weights else {}
        for role in self.groupings:
            needs.setdefault(role.column, "label")
        return needs
