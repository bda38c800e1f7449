"""What measures a method on one set of rows, in each of the ways that a scheme can ask for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.validation.losses import Candidates, Losses

FEWEST_UNITS = 2  # rows or folds: one to hold out, and one to train on


@dataclass(frozen=True, eq=False)
class Assessment:
    """`has_ols` tells whether least squares could be judged. `error` is the losses' estimated relative error."""

    losses: Losses
    has_ols: bool
    error: float = 0.0


class Validator(ABC):
    """`GramValidator` serves every path solver. A method needs one of its own only where it forms no Gram."""

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def default_grid(self) -> Floats: ...

    def longer_grid(self, alphas: Floats) -> Floats | None:
        """In place of the default grid, at whose least alpha the error still falls; None if no lower one could help."""
        return None

    @abstractmethod
    def k_fold(self, candidates: Candidates) -> Assessment:
        """On the folds that the rows were read into."""

    @abstractmethod
    def leave_one_out(self, candidates: Candidates) -> Assessment: ...

    @abstractmethod
    def gcv(self, candidates: Candidates) -> Assessment: ...


def require_folds(count: int) -> None:
    if count < FEWEST_UNITS:
        raise LeastwiseError("All the rows are in one fold. Give folds at least two different labels.")
