"""What a pass over the rows gathers for a check, a score or a worked solution."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Sums:
    """Named values that add, for a pass over the rows."""

    values: dict[str, Any]

    def __add__(self, other: Sums) -> Sums:
        return Sums({name: value + other.values[name] for name, value in self.values.items()})

    def __getitem__(self, name: str) -> Any:
        return self.values[name]
