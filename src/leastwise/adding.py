"""Every pass over the rows gives results that add. None stands for the result of no rows."""

from collections.abc import Iterable, Mapping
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
