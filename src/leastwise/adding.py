"""Every pass over the rows gives results that add. None stands for the result of no rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


def added(values: Iterable[Any]) -> Any:
    """The sum, in order, of those that are not None; None if there are none."""
    total = None
    for value in values:
        if value is not None:
            total = value if total is None else total + value
    return total


def added_by_key(one: Mapping[str, T], two: Mapping[str, T]) -> dict[str, T]:
    return {key: added((one.get(key), two.get(key))) for key in {**one, **two}}


@dataclass(frozen=True)
class ByKey:
    """Several results of one pass. Each adds to the one with its key."""

    values: dict[Any, Any]

    def __add__(self, other: ByKey) -> ByKey:
        return ByKey(added_by_key(self.values, other.values))
