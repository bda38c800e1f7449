"""Addition of the partial results of a pass over the rows. None stands for the result of no rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


def added(values: Iterable[Any]) -> Any:
    """The sum, in order, of the values that are not None; None if there are none."""
    total = None
    for value in values:
        if value is not None:
            total = value if total is None else total + value
    return total


def added_by_key(one: Mapping[str, T], two: Mapping[str, T]) -> dict[str, T]:
    """The union of two mappings, with the values added where both have the key."""
    return {key: added((one.get(key), two.get(key))) for key in {**one, **two}}


@dataclass(frozen=True)
class ByKey:
    """Several results of one pass, which add key by key."""

    values: dict[Any, Any]

    def __add__(self, other: ByKey) -> ByKey:
        return ByKey(added_by_key(self.values, other.values))
