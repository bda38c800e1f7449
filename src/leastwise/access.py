"""Access to the record inside a result, for the layers that save it, show it or add to it."""

from __future__ import annotations

from typing import Protocol, TypeVar

Parts_co = TypeVar("Parts_co", covariant=True)


class _Result(Protocol[Parts_co]):
    """A fit or a summary: anything that keeps its frozen record in `_parts`."""

    @property
    def _parts(self) -> Parts_co: ...


def parts_of(result: _Result[Parts_co]) -> Parts_co:
    """The frozen record that a fit or a summary is made of. It is a function, so that users see no such attribute."""
    return result._parts
