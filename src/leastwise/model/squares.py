"""sum(q q') over the rows of a pass. Rows with coded or sparse parts give sum(z z'), which is whitened at the end."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.dd import DD
from leastwise.core.jit import Floats

if TYPE_CHECKING:
    from leastwise.core.mix import Mix


@dataclass(frozen=True)
class Squares:
    """`whitened` is a sum of q q', and `of_columns` the lower triangle of a further one of z z', where q = mix @ z."""

    whitened: Floats | None = None
    of_columns: DD | None = None
    mix: Mix | None = None

    def __add__(self, other: Squares) -> Squares:
        of_columns = self.of_columns or other.of_columns
        if self.of_columns and other.of_columns:
            of_columns = self.of_columns + other.of_columns
        return Squares(added([self.whitened, other.whitened]), of_columns, self.mix or other.mix)

    @cached_property
    def matrix(self) -> Floats:
        """(k, k)."""
        parts = [self.whitened]
        if self.mix and self.of_columns:
            used = slice(self.mix.width)
            parts.append(self.mix.products(self.of_columns[used, used]))
        total: Floats = added(parts)
        return total
