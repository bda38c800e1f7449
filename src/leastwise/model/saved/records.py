"""What the saved format is made of: records, packed arrays, cross-products and validation schemes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from leastwise.core.coordinates import Coordinates
from leastwise.core.dd import DD
from leastwise.core.gram import Gram
from leastwise.core.jit import Floats
from leastwise.passes.audit import Counts
from leastwise.passes.folds import RandomFolds
from leastwise.validation.schemes import (
    GCV,
    ByCluster,
    EarlierFolds,
    Forward,
    KFold,
    LeaveOneOut,
    ListedSplits,
    Scheme,
)

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)]
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Number = float | Literal["nan", "inf", "-inf"]

_MANTISSA_OF_ONE = 0.5

Method = Literal["kfold", "loo", "gcv", "forward", "splits", "clusters", "each_cluster"]
Dependence = Annotated[float, msgspec.Meta(ge=0, le=1)] | None  # of neighbouring rows; None if it is not known
_METHODS: dict[type[Scheme], Method] = {
    KFold: "kfold",
    LeaveOneOut: "loo",
    GCV: "gcv",
    Forward: "forward",
    ListedSplits: "splits",
}


class Damaged(Exception):
    """The exception for a leastwise file whose content is not what was written."""


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A JSON object. A field that is added later needs a default, so that older files stay valid."""


def require(holds: Any, what: str) -> None:
    """Raise Damaged, naming `what` is wrong, unless the condition `holds`."""
    if not holds:
        raise Damaged(f"its {what} cannot be right")


def number(value: float) -> Number:
    """The value for strict JSON, with a string for NaN or infinity."""
    if math.isnan(value):
        return "nan"
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    return float(value)


def numbers(values: Floats) -> list[Number]:
    return [number(value) for value in values.tolist()]


def vector(values: Iterable[Number], length: int, what: str) -> Floats:
    """The saved numbers as an array, which must have this `length`."""
    array = np.array([float(value) for value in values])
    require(len(array) == length, what)
    return array


class Packed(Record, frozen=True):
    """An array as little-endian float64, row by row, in base64. With `lower`, only a square's lower triangle.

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
        require(all(wanted in (None, actual) for wanted, actual in zip(shape, self.shape, strict=True)), what)
        return self._unpacked(self.values, what)

    def exact(self, shape: tuple[int | None, ...], what: str) -> DD:
        """The array in double-double, which must have this `shape`."""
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


class CountsRecord(Record, frozen=True):
    """The counts of rows, and of `missing` cells by column.

    `unused_checksum` tells whether two fits left out the same rows.
    """

    read: Count
    dropped: Count
    weightless: Count
    missing: dict[str, Count]
    unused_checksum: Count
    notes: tuple[str, ...]
    alone: Count = 0
    excluded: Count = 0
    undecided: Count = 0
    of_a_group: bool = False

    @staticmethod
    def of(counts: Counts) -> CountsRecord:
        return CountsRecord(
            read=counts.read,
            dropped=counts.dropped,
            weightless=counts.weightless,
            missing=counts.missing,
            unused_checksum=counts.unused_checksum,
            notes=counts.notes,
            alone=counts.singletons,
            excluded=counts.excluded,
            undecided=counts.undecided,
            of_a_group=counts.is_of_a_group,
        )

    def restore(self) -> Counts:
        require(self.dropped + self.weightless + self.alone <= self.read, "counts of rows")
        return Counts(
            read=self.read,
            dropped=self.dropped,
            weightless=self.weightless,
            missing=self.missing,
            unused_checksum=self.unused_checksum,
            notes=self.notes,
            singletons=self.alone,
            excluded=self.excluded,
            undecided=self.undecided,
            is_of_a_group=self.of_a_group,
        )


class CoordinatesRecord(Record, frozen=True):
    """The shift and scale of each column: z = (x - origin) * scale, and a row has the weight w * weight_scale^2."""

    origin: Packed
    scale: Packed
    weight_scale: Positive

    @staticmethod
    def of(coordinates: Coordinates) -> CoordinatesRecord:
        return CoordinatesRecord(
            origin=Packed.of(coordinates.origin),
            scale=Packed.of(coordinates.scale),
            weight_scale=float(coordinates.weight_scale),
        )

    def restore(self, m: int) -> Coordinates:
        origin = self.origin.floats((m,), "origin")
        scale = self.scale.floats((m,), "scales")
        are_powers_of_two = np.frexp(np.append(scale, self.weight_scale))[0] == _MANTISSA_OF_ONE
        require(are_powers_of_two.all() and np.isfinite(origin).all(), "coordinates")
        return Coordinates(origin, scale, self.weight_scale)


class GramRecord(Record, frozen=True):
    """The weighted cross-products of z over `rows` rows. Entry i, j is right to within error[i] * error[j]."""

    rows: Count
    coordinates: CoordinatesRecord
    products: Packed
    error: Packed
    low: Packed
    high: Packed
    log_weight: Number

    @staticmethod
    def of(gram: Gram) -> GramRecord:
        return GramRecord(
            rows=gram.n,
            coordinates=CoordinatesRecord.of(gram.coordinates),
            products=Packed.of(gram.products, lower=True),
            error=Packed.of(gram.error),
            low=Packed.of(gram.low),
            high=Packed.of(gram.high),
            log_weight=number(gram.log_weight),
        )

    def restore(self, m: int) -> Gram:
        products = self.products.exact((m, m), "cross-products")
        require(self.rows and products.hi[0, 0] > 0, "cross-products")
        require(np.isfinite(products.hi).all() and np.isfinite(products.lo).all(), "cross-products")
        return Gram(
            n=self.rows,
            coordinates=self.coordinates.restore(m),
            products=products,
            error=self.error.floats((m,), "error bounds"),
            low=self.low.floats((m,), "ranges"),
            high=self.high.floats((m,), "ranges"),
            log_weight=float(self.log_weight),
        )


def method_of(scheme: Scheme) -> Method:
    if isinstance(scheme, ByCluster):
        return "clusters" if scheme.count else "each_cluster"
    return _METHODS[type(scheme)]


def seed_of(scheme: Scheme) -> int | None:
    plan = scheme.fold_plan
    return scheme.seed if isinstance(scheme, ByCluster) else plan.seed if isinstance(plan, RandomFolds) else None


def gap_of(scheme: Scheme) -> int:
    return scheme.gap if isinstance(scheme, Forward) else 0


def scheme_of(method: Method, random_folds: RandomFolds | None = None, gap: int = 0) -> Scheme:
    if method == "forward":
        return Forward(gap)
    if method in ("clusters", "each_cluster") and random_folds:
        return ByCluster(random_folds.count if method == "clusters" else None, random_folds.seed)
    if method == "splits":
        return ListedSplits()
    if method == "kfold":
        return KFold(random_folds or EarlierFolds())
    return LeaveOneOut() if method == "loo" else GCV()


def dependence_record(dependence: float) -> Dependence:
    return None if math.isnan(dependence) else dependence


def restored_dependence(saved: Dependence) -> float:
    return math.nan if saved is None else saved
