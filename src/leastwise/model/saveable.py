"""Saving, pickling and copying, as every result does them."""

from __future__ import annotations

from typing import Any, Self

from leastwise.atomic import FilePath


class Saveable:
    """A frozen result that has a record in the saved format."""

    def save(self, path: FilePath) -> None:
        """Write it, without any rows, as one JSON file that `leastwise.load` reads."""
        from leastwise.store.files import save

        save(self, path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the bytes of the saved file, so that the pickle names no internal module and outlives any move."""
        from leastwise import _unpickle
        from leastwise.store.files import to_bytes

        return _unpickle, (to_bytes(self),)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: dict[int, Any]) -> Self:
        return self
