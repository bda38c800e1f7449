"""A source whose first batches have already been read."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from leastwise.sources.base import Source
from leastwise.sources.columns import Batch, Needs


class PrefetchedSource(Source):
    """The `held` batches can be read many times. With a `rest` to follow them, there is only one pass."""

    def __init__(self, names: tuple[str, ...], held: list[Batch], rest: Iterator[Batch] | None = None) -> None:
        self.names = names
        self.once = rest is not None
        self._held = held
        self._rest = rest

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return chain(self._held, self._rest or ())
