"""The saved records of a least squares fit and its covariance."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Literal

import numpy as np

from leastwise.access import parts_of
from leastwise.design.layout import Layout
from leastwise.design.spec import Roles
from leastwise.estimation.estimate import Estimate
from leastwise.least_squares import held_out
from leastwise.least_squares.bounded import BoundedParts
from leastwise.least_squares.covariances import meats, registry, sandwich, satterthwaite, two_way
from leastwise.least_squares.covariances.classical import Classical, KnownVariance
from leastwise.least_squares.covariances.undefined import ActiveBound, AfterSelection, SearchCall
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.statistics import OLSParts
from leastwise.model.covariance import Covariance
from leastwise.model.saved.estimate import BoundsRecord, FitRecord, NotNegative
from leastwise.model.saved.records import (
    Count,
    Dependence,
    Number,
    Packed,
    Positive,
    Record,
    Seed,
    dependence_record,
    gap_of,
    method_of,
    number,
    require,
    restored_dependence,
    scheme_of,
    seed_of,
)
from leastwise.passes.folds import RandomFolds

_DEGREES = "degrees of freedom"
_NEGLIGIBLE_SHARE = 1e-12  # of a variance


class TwoWayRecord(Record, frozen=True):
    """The number of `clusters` in each way, and whether a covariance that was not positive was `repaired`."""

    clusters: tuple[Count, Count]
    repaired: bool


class HACRecord(Record, frozen=True):
    """The settings of a HAC covariance. `gaps` means that the times were unevenly spaced."""

    lags: Count
    gaps: bool
    prewhitened: bool = False


class SatterthwaiteRecord(Record, frozen=True, tag="satterthwaite"):
    """The exact degrees of freedom of CR2 and CR3: see `least_squares.covariances.satterthwaite`."""

    expected: Packed
    diagonal: Packed
    squares: Packed
    couplings: Packed
    heavy: Count
    basis: Packed | None = None

    def restore(self, rank: int) -> satterthwaite.DegreesOfFreedom:
        basis = self.basis.floats((None, rank), _DEGREES) if self.basis else None
        visible = rank if basis is None else len(basis)
        triangle = satterthwaite.triangle_size(visible)
        couplings = self.couplings.floats((None, None), _DEGREES)
        others = couplings.shape[1] - triangle
        require(others >= 0 and others % visible == 0 and self.heavy <= len(couplings), _DEGREES)
        return satterthwaite.Satterthwaite(
            expected=self.expected.floats((visible, visible), _DEGREES),
            diagonal=self.diagonal.floats((None, triangle), _DEGREES),
            squares=self.squares.floats((None, triangle), _DEGREES),
            couplings=couplings,
            heavy=self.heavy,
            basis=basis,
        )


class SatterthwaiteBoundRecord(Record, frozen=True, tag="bound"):
    """The approximate degrees of freedom of CR2 and CR3."""

    matrix: Packed
    squared_traces: Positive

    def restore(self, rank: int) -> satterthwaite.DegreesOfFreedom:
        matrix = self.matrix.floats((rank, rank), _DEGREES)
        return satterthwaite.SatterthwaiteBound(matrix=matrix, squared_traces=self.squared_traces)


class FixedBandwidthRecord(Record, frozen=True, tag="fixed_bandwidth"):
    """The degrees of freedom of prewhitened HAC."""

    matrix: Packed

    def restore(self, rank: int) -> satterthwaite.DegreesOfFreedom:
        return satterthwaite.FixedBandwidth(matrix=self.matrix.floats((rank, rank), _DEGREES))


class FewestOfWaysRecord(Record, frozen=True, tag="fewest"):
    """The degrees of freedom of two-way CR2."""

    ways: tuple[SatterthwaiteRecord | SatterthwaiteBoundRecord, SatterthwaiteRecord | SatterthwaiteBoundRecord]

    def restore(self, rank: int) -> satterthwaite.DegreesOfFreedom:
        return satterthwaite.FewestOfWays(tuple(way.restore(rank) for way in self.ways))


Degrees = SatterthwaiteRecord | SatterthwaiteBoundRecord | FewestOfWaysRecord | FixedBandwidthRecord


def _degrees_record(degrees: satterthwaite.DegreesOfFreedom | None) -> Degrees | None:
    if isinstance(degrees, satterthwaite.FewestOfWays):
        first, second = map(_one_way_record, degrees.ways)
        return FewestOfWaysRecord((first, second))
    if isinstance(degrees, satterthwaite.FixedBandwidth):
        return FixedBandwidthRecord(Packed.of(degrees.matrix))
    return _one_way_record(degrees) if degrees else None


def _one_way_record(degrees: satterthwaite.DegreesOfFreedom) -> SatterthwaiteRecord | SatterthwaiteBoundRecord:
    if isinstance(degrees, satterthwaite.Satterthwaite):
        return SatterthwaiteRecord(
            expected=Packed.of(degrees.expected),
            diagonal=Packed.of(degrees.diagonal),
            squares=Packed.of(degrees.squares),
            couplings=Packed.of(degrees.couplings),
            heavy=degrees.heavy,
            basis=None if degrees.basis is None else Packed.of(degrees.basis),
        )
    assert isinstance(degrees, satterthwaite.SatterthwaiteBound)
    return SatterthwaiteBoundRecord(Packed.of(degrees.matrix), degrees.squared_traces)


class SandwichRecord(Record, frozen=True):
    """A root of a robust covariance: see `least_squares.covariances.sandwich`. `kind` names its meat.

    `blind` holds its unobserved directions. Unless it is `screened`, as before version 3, they are only those of rows
    of leverage 1, and only HC2 and HC3 heed them.
    """

    kind: str
    groups: Count
    root: Packed
    floor: Number
    blind: Packed
    axes: Packed | None = None
    two_way: TwoWayRecord | None = None
    hac: HACRecord | None = None
    screened: bool = False
    degrees: Degrees | None = None

    @staticmethod
    def of(covariance: sandwich.Sandwich) -> SandwichRecord:
        meat = covariance.meat
        return SandwichRecord(
            kind=covariance.name,
            groups=covariance.groups,
            root=Packed.of(covariance.root),
            floor=number(covariance.floor),
            blind=Packed.of(covariance.unobserved),
            axes=Packed.of(covariance.axes) if covariance.axes else None,
            two_way=TwoWayRecord(meat.counts, meat.is_repaired) if isinstance(meat, two_way.TwoWayHC0) else None,
            hac=HACRecord(meat.lags or 0, meat.has_gaps, meat.is_prewhitened) if isinstance(meat, meats.HAC) else None,
            screened=covariance.is_screened,
            degrees=_degrees_record(covariance.degrees),
        )

    def restore(self, estimate: Estimate, roles: Roles) -> sandwich.Sandwich:
        by_name = registry.meats_for(roles)
        require(self.kind in by_name and by_name[self.kind].is_grouped == (self.groups > 1), "kind of covariance")
        rank = int(estimate.rank) - estimate.absorbed_rank
        unscreened = _NEGLIGIBLE_SHARE if by_name[self.kind].leverage_power else 2.0  # no share is over 1
        return sandwich.Sandwich(
            estimate,
            meat=self._as_fitted(by_name[self.kind], estimate),
            roles=roles,
            groups=self.groups,
            root=self.root.floats((None, rank), "robust covariance"),
            axes=self.axes.exact((rank, rank), "robust covariance") if self.axes else None,
            floor=float(self.floor),
            unobserved=self.blind.floats((None, rank), "robust covariance"),
            most_unobserved=sandwich.MOST_UNOBSERVED if self.screened else unscreened,
            degrees=self.degrees.restore(rank) if self.degrees else None,
        )

    def _as_fitted(self, meat: meats.Meat, estimate: Estimate) -> meats.Meat:
        if isinstance(meat, two_way.TwoWayHC0) and self.two_way:
            return replace(meat, counts=self.two_way.clusters, is_repaired=self.two_way.repaired)
        if isinstance(meat, meats.HAC) and self.hac:
            return replace(
                meat, lags=self.hac.lags, rows=estimate.n, has_gaps=self.hac.gaps, is_prewhitened=self.hac.prewhitened
            )
        require(not isinstance(meat, two_way.TwoWayHC0 | meats.HAC), "kind of covariance")
        return meat


class HeldOutRecord(Record, frozen=True):
    """A cross-validated error, with the scheme that measured it."""

    mse: Number
    se: Number
    method: Literal["kfold", "loo", "forward", "splits", "clusters", "each_cluster"]
    folds: Count
    seed: Seed | None = None
    gap: Count = 0
    dependence: Dependence = None
    predicted: Count = 0
    unpredicted: Count = 0

    @staticmethod
    def of(error: held_out.HeldOut) -> HeldOutRecord:
        return HeldOutRecord(
            mse=number(error.mse),
            se=number(error.se),
            method=method_of(error.scheme),  # type: ignore[arg-type]
            folds=int(error.folds),
            seed=seed_of(error.scheme),
            gap=gap_of(error.scheme),
            dependence=dependence_record(error.dependence),
            predicted=error.predicted,
            unpredicted=error.unpredicted,
        )

    def restore(self) -> held_out.HeldOut:
        random_folds = None if self.seed is None else RandomFolds(self.folds, self.seed)
        return held_out.HeldOut(
            mse=float(self.mse),
            se=float(self.se),
            scheme=scheme_of(self.method, random_folds, self.gap),
            folds=self.folds,
            dependence=restored_dependence(self.dependence),
            predicted=self.predicted,
            unpredicted=self.unpredicted,
        )


class SelectionRecord(Record, frozen=True):
    """The search that chose a fit's terms, and the scaled `variance` of its prediction intervals."""

    formula: str
    method: Literal["best", "forward", "backward"]
    criterion: str
    keep: tuple[str, ...]
    variance: NotNegative
    df: Positive

    @staticmethod
    def of(covariance: AfterSelection) -> SelectionRecord:
        return SelectionRecord(**asdict(covariance.search), variance=covariance.variance, df=covariance.variance_df)

    def restore(self, estimate: Estimate) -> AfterSelection:
        search = SearchCall(formula=self.formula, method=self.method, criterion=self.criterion, keep=self.keep)
        return AfterSelection(estimate, search=search, variance=self.variance, variance_df=self.df)


class LeastSquaresRecord(FitRecord, frozen=True):
    """A least squares fit. `log_weight` is the sum of the logs of the weights, and `sigma2` a known error variance.

    If one of the `bounds` is active there is no covariance, and `withheld` names the kind that was asked for.
    """

    log_weight: Number
    sigma2: Positive | None = None
    robust: SandwichRecord | None = None
    held_out: HeldOutRecord | None = None
    bounds: BoundsRecord | None = None
    withheld: str | None = None
    selection: SelectionRecord | None = None

    @staticmethod
    def of(fit: OLSFit) -> LeastSquaresRecord:
        parts = parts_of(fit)
        covariance = parts.covariance
        return LeastSquaresRecord(
            **FitRecord.common_fields(parts),
            log_weight=number(parts.log_weight),
            sigma2=parts.sigma2,
            robust=SandwichRecord.of(covariance) if isinstance(covariance, sandwich.Sandwich) else None,
            held_out=HeldOutRecord.of(parts.held_out) if parts.held_out else None,
            bounds=BoundsRecord.of(parts.box),
            withheld=covariance.name if isinstance(covariance, ActiveBound) else None,
            selection=SelectionRecord.of(covariance) if isinstance(covariance, AfterSelection) else None,
        )

    def restore(self) -> OLSFit:
        common = self.common_parts()
        estimate: Estimate = common["estimate"]
        require(estimate.ldl, "factor")
        assert estimate.ldl
        layout: Layout = common["layout"]
        common |= {
            "log_weight": float(self.log_weight),
            "held_out": self.held_out.restore() if self.held_out else None,
            "box": self.bounds.restore(self.layout.width) if self.bounds else None,
        }
        require(not (self.bounds and (layout.spec.absorbed or layout.effects)), "bounds")
        if self.withheld is not None:
            require(self.bounds and not (estimate.ldl.kept & np.isnan(estimate.coef)).any(), "bounds")
            require(self.withheld in ("classical", *registry.meats_for(layout.spec.roles)), "kind of covariance")
            return OLSFit(BoundedParts(**common, covariance=ActiveBound(estimate, self.withheld, self.sigma2)))
        require((estimate.ldl.kept != np.isnan(estimate.coef)).all(), "coefficients")
        rank = int(estimate.ldl.kept.sum())
        common["estimate"] = estimate = replace(estimate, absorbed_rank=round(estimate.rank) - rank)
        require(estimate.rank == round(estimate.rank) and rank <= estimate.rank <= estimate.n, "rank")
        require(bool(layout.spec.absorbed) == bool(layout.effects) == bool(estimate.absorbed_rank), "fixed effects")
        return OLSFit(OLSParts(**common, covariance=self._covariance(estimate, layout.spec.roles)))

    def _covariance(self, estimate: Estimate, roles: Roles) -> Covariance:
        if self.selection:
            return self.selection.restore(estimate)
        if self.robust:
            return self.robust.restore(estimate, roles)
        require(not roles.clusters, "kind of covariance")
        return Classical(estimate) if self.sigma2 is None else KnownVariance(estimate, self.sigma2)
