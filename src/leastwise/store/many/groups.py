"""The saved records of groups that were solved together."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from leastwise.core.dd import DD
from leastwise.core.group_grams import GroupGrams
from leastwise.core.group_ldl import each_symmetrised
from leastwise.design import spec
from leastwise.least_squares.covariances.registry import meats_for
from leastwise.many.groups.members import SolvedGroups
from leastwise.many.groups.robust import GroupSandwiches
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.groups.sums import CHECKSUM, FIRST_COLUMN, GroupCounts
from leastwise.model.saved.estimate import CalibrationRecord, restored_calibration
from leastwise.model.saved.layout import LayoutRecord
from leastwise.model.saved.records import (
    Packed,
    Record,
    require,
)
from leastwise.passes.audit import CHECKSUM_MODULUS
from leastwise.store.many.penalties import PenaltiesRecord


class SandwichesRecord(Record, frozen=True):
    """Each group's robust covariance of its whitened coefficients, as a lower triangle. `kind` names the meat."""

    kind: Literal["HC0", "HC1", "HC2", "HC3"]
    triangles: Packed

    @staticmethod
    def of(sandwiches: GroupSandwiches) -> SandwichesRecord:
        is_lower = np.tri(sandwiches.matrices.shape[1], dtype=np.bool_)
        return SandwichesRecord(sandwiches.meat.name, Packed.of(sandwiches.matrices[:, is_lower]))  # type: ignore[arg-type]

    def restore(self, count: int, terms: int) -> GroupSandwiches:
        matrices = np.zeros((count, terms, terms))
        triangles = self.triangles.floats((count, terms * (terms + 1) // 2), "robust covariance")
        matrices[:, np.tri(terms, dtype=np.bool_)] = triangles
        require(np.isfinite(matrices).all() and (np.linalg.eigvalsh(matrices) > 0).all(), "robust covariance")
        return GroupSandwiches(meats_for(spec.Roles())[self.kind], each_symmetrised(matrices))


class GroupsRecord(Record, frozen=True):
    """The Grams of groups that were solved together, from which loading solves them again.

    Each array has a row for each group. `products` holds a Gram's lower triangle, row by row. `counts` has the rows
    read, dropped and weightless, their checksum, and the missing cells in each of `columns`.
    """

    layout: LayoutRecord
    rows: Packed
    origin: Packed
    products: Packed
    low: Packed
    high: Packed
    log_weight: Packed
    columns: tuple[str, ...]
    counts: Packed
    penalties: PenaltiesRecord | None = None
    robust: SandwichesRecord | None = None
    calibrations: tuple[CalibrationRecord | None, ...] = ()

    @staticmethod
    def of(solved: SolvedGroups) -> GroupsRecord:
        grams = solved.equations.grams
        penalty = solved.equations.penalty
        is_lower = np.tri(grams.m, dtype=np.bool_)
        counts = solved.counts.table.copy()
        counts[:, CHECKSUM] %= CHECKSUM_MODULUS
        return GroupsRecord(
            layout=LayoutRecord.of(solved.layout),
            rows=Packed.of(grams.n.astype(np.float64)),
            origin=Packed.of(grams.origin),
            products=Packed.of(DD(grams.hi[:, is_lower], grams.lo[:, is_lower])),
            low=Packed.of(grams.low),
            high=Packed.of(grams.high),
            log_weight=Packed.of(grams.log_weight),
            columns=solved.counts.columns,
            counts=Packed.of(counts.astype(np.float64)),
            penalties=PenaltiesRecord.of(penalty, None, list(solved.selections)) if penalty else None,
            robust=SandwichesRecord.of(solved.sandwiches) if solved.sandwiches else None,
            calibrations=tuple(map(CalibrationRecord.of, solved.calibrations)),
        )

    def restore(self, count: int) -> SolvedGroups:
        m = self.layout.width
        require(self.layout.inputs, "inputs")
        require(not (self.layout.absorbed or self.layout.effects), "fixed effects")
        products = self.products.exact((count, m * (m + 1) // 2), "cross-products")
        grams = GroupGrams.of_no_rows(count, m)
        is_lower = np.tri(m, dtype=np.bool_)
        grams.hi[:, is_lower] = products.hi
        grams.lo[:, is_lower] = products.lo
        grams.n[:] = self.rows.floats((count,), "counts of rows")
        grams.origin[:] = self.origin.floats((count, m), "origins")
        grams.low[:] = self.low.floats((count, m), "ranges")
        grams.high[:] = self.high.floats((count, m), "ranges")
        grams.log_weight[:] = self.log_weight.floats((count,), "weights")
        require((grams.n > 0).all() and (grams.hi[:, 0, 0] > 0).all() and np.isfinite(grams.hi).all(), "cross-products")
        table = self.counts.floats((count, FIRST_COLUMN + len(self.columns)), "counts of rows").astype(np.int64)
        equations = GroupEquations(layout=self.layout.restore(), grams=grams)
        selections = self.penalties.selections() if self.penalties else []
        if self.penalties:
            require(self.penalties.suits(count, m - 1) and not (self.robust or self.penalties.net()), "penalty")
            alphas = np.array([selection.alpha for selection in selections])
            equations = replace(
                equations, penalty=self.penalties.penalty(intercept=self.layout.intercept), alphas=alphas
            )
        require(len(self.calibrations) in (0, count), "intervals")
        return SolvedGroups(
            equations=equations,
            counts=GroupCounts(self.columns, table),
            estimates=equations.solved(),
            selections=selections,
            sandwiches=self.robust.restore(count, m - 2 + int(self.layout.intercept)) if self.robust else None,
            calibrations=list(map(restored_calibration, self.calibrations)),
        )
