"""Counts of rows, coordinates and cross-products."""

from __future__ import annotations

import numpy as np

from leastwise.core import coordinates as units
from leastwise.core import gram as core
from leastwise.passes.counts import Counts
from leastwise.store.records import Count, Number, Packed, Positive, Record, number, require

_MANTISSA_OF_ONE = 0.5


class Rows(Record, frozen=True):
    """`missing` counts cells by column. `unused_checksum` tells whether two fits left out the same rows."""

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
    def of(counts: Counts) -> Rows:
        return Rows(
            read=counts.read,
            dropped=counts.dropped,
            weightless=counts.weightless,
            missing=counts.missing,
            unused_checksum=counts.unused_checksum,
            notes=counts.notes,
            alone=counts.alone,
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
            alone=self.alone,
            excluded=self.excluded,
            undecided=self.undecided,
            is_of_a_group=self.of_a_group,
        )


class Coordinates(Record, frozen=True):
    """z = (x - origin) * scale, and a row counts with weight w * weight_scale^2."""

    origin: Packed
    scale: Packed
    weight_scale: Positive

    @staticmethod
    def of(coordinates: units.Coordinates) -> Coordinates:
        return Coordinates(
            origin=Packed.of(coordinates.origin),
            scale=Packed.of(coordinates.scale),
            weight_scale=float(coordinates.weight_scale),
        )

    def restore(self, m: int) -> units.Coordinates:
        origin = self.origin.floats((m,), "origin")
        scale = self.scale.floats((m,), "scales")
        are_powers_of_two = np.frexp(np.append(scale, self.weight_scale))[0] == _MANTISSA_OF_ONE
        require(are_powers_of_two.all() and np.isfinite(origin).all(), "coordinates")
        return units.Coordinates(origin, scale, self.weight_scale)


class Gram(Record, frozen=True):
    """The weighted cross-products of z over `rows` rows. Entry i, j is right to within error[i] * error[j]."""

    rows: Count
    coordinates: Coordinates
    products: Packed
    error: Packed
    low: Packed
    high: Packed
    log_weight: Number

    @staticmethod
    def of(gram: core.Gram) -> Gram:
        return Gram(
            rows=gram.n,
            coordinates=Coordinates.of(gram.coordinates),
            products=Packed.of(gram.products, lower=True),
            error=Packed.of(gram.error),
            low=Packed.of(gram.low),
            high=Packed.of(gram.high),
            log_weight=number(gram.log_weight),
        )

    def restore(self, m: int) -> core.Gram:
        products = self.products.exact((m, m), "cross-products")
        require(self.rows and products.hi[0, 0] > 0, "cross-products")
        require(np.isfinite(products.hi).all() and np.isfinite(products.lo).all(), "cross-products")
        return core.Gram(
            n=self.rows,
            coordinates=self.coordinates.restore(m),
            products=products,
            error=self.error.floats((m,), "error bounds"),
            low=self.low.floats((m,), "ranges"),
            high=self.high.floats((m,), "ranges"),
            log_weight=float(self.log_weight),
        )
