"""What the schema is made of: records, numbers that JSON lacks, and packed arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from leastwise.core.dd import DD
from leastwise.core.jit import Floats

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Number = float | Literal["nan", "inf", "-inf"]


class Damaged(Exception):
    """The file is ours, but its content is not what was written."""


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A JSON object. A field that is added later needs a default, so that older files stay valid."""


def require(holds: Any, what: str) -> None:
    if not holds:
        raise Damaged(f"its {what} cannot be right")


def number(value: float) -> Number:
    if math.isnan(value):
        return "nan"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return float(value)


def numbers(values: Floats) -> list[Number]:
    return [number(value) for value in values.tolist()]


def vector(values: Iterable[Number], length: int, what: str) -> Floats:
    array = np.array([float(value) for value in values])
    require(len(array) == length, what)
    return array


class Packed(Record, frozen=True):
    """Little-endian float64, row by row, in base64. With `lower`, a square's entries on and below the diagonal.

    A double-double is `values` plus `remainders`, which are left out if all are zero.
    """

    shape: tuple[Count, ...]
    values: bytes
    remainders: bytes | None = None
    lower: bool = False

    @staticmethod
    def of(array: Floats | DD, *, lower: bool = False) -> Packed:
        exact = DD.of(array)
        entries = exact[np.tri(len(exact.hi), dtype=np.bool_)] if lower else exact
        return Packed(
            shape=exact.hi.shape,
            values=entries.hi.astype("<f8").tobytes(),
            remainders=entries.lo.astype("<f8").tobytes() if entries.lo.any() else None,
            lower=lower,
        )

    def floats(self, shape: tuple[int | None, ...], what: str) -> Floats:
        """The array, which must have this `shape`: the kernels trust it. None stands for any length."""
        require(len(shape) == len(self.shape), what)
        require(all(wanted in (None, own) for wanted, own in zip(shape, self.shape, strict=True)), what)
        return self._unpacked(self.values, what)

    def exact(self, shape: tuple[int | None, ...], what: str) -> DD:
        hi = self.floats(shape, what)
        return DD.of(hi) if self.remainders is None else DD(hi, self._unpacked(self.remainders, what))

    def _unpacked(self, data: bytes, what: str) -> Floats:
        side = self.shape[0]
        count = side * (side + 1) // 2 if self.lower else math.prod(self.shape)
        require(len(data) == 8 * count and (not self.lower or self.shape == (side, side)), what)
        entries = np.frombuffer(data, "<f8").astype(np.float64)
        if not self.lower:
            return entries.reshape(self.shape)
        square = np.zeros(self.shape)
        square[np.tri(side, dtype=np.bool_)] = entries
        return square
