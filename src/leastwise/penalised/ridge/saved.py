"""The saved records of a ridge fit."""

from __future__ import annotations

import msgspec

from leastwise.access import parts_of
from leastwise.estimation.estimate import Estimate
from leastwise.model.saved.records import Count, GramRecord, Number, Packed, number, require
from leastwise.penalised.ridge import spectrum
from leastwise.penalised.ridge.bounded import BoundedRidge
from leastwise.penalised.ridge.iterative.fitting import IterativeRidge
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.penalised.ridge.solution import RidgeParts, RidgeSolution, TallRidge, WideRidge
from leastwise.penalised.saved import PathRecord, PenalisedRecord


class WideRecord(PathRecord, frozen=True):
    """The path and the spectrum of a fit on more columns than rows."""

    squared_values: Packed
    signal: Packed
    free: Count
    rss: Number
    loo_mse: Number

    @staticmethod
    def of(wide: WideRidge) -> WideRecord:
        return WideRecord(
            squared_values=Packed.of(wide.spectrum.values),
            signal=Packed.of(wide.spectrum.signal),
            free=int(wide.spectrum.free_count),
            rss=number(wide.spectrum.rss),
            loo_mse=number(wide.loo_mse),
            **msgspec.structs.asdict(PathRecord.of_path(wide.kept_path)),
        )

    def restore_spectrum(self) -> spectrum.Spectrum:
        values = self.squared_values.floats((None,), "spectrum")
        signal = self.signal.floats(values.shape, "spectrum")
        return spectrum.Spectrum(values=values, signal=signal, free_count=self.free, rss=float(self.rss))


class RidgeRecord(PenalisedRecord, frozen=True):
    """A saved ridge fit. It has one of `gram`, `wide` and `iterated`, by how it was solved."""

    gram: GramRecord | None = None
    wide: WideRecord | None = None
    iterated: PathRecord | None = None

    @staticmethod
    def of(fit: RidgeFit) -> RidgeRecord:
        parts = parts_of(fit)
        ridge = parts.solution
        return RidgeRecord(
            **PenalisedRecord.fields_of(parts),
            gram=GramRecord.of(ridge.gram) if isinstance(ridge, TallRidge) else None,
            wide=WideRecord.of(ridge) if isinstance(ridge, WideRidge) else None,
            iterated=PathRecord.of_path(ridge.kept_path) if isinstance(ridge, IterativeRidge) else None,
        )

    def restore(self) -> RidgeFit:
        m = self.layout.width
        routes = [route for route in (self.gram, self.wide, self.iterated) if route]
        require(len(routes) == 1 and bool(self.gram) == bool(self.estimate.factor), "factor")
        require(bool(self.iterated) == (self.estimate.rank == "nan"), "rank")
        require(self.gram or not self.penalty.bounds, "bounds")
        common = self.common_parts()
        parts = RidgeParts(**common, solution=self._solution(common["estimate"], m))
        return RidgeFit(parts)

    def _solution(self, estimate: Estimate, m: int) -> RidgeSolution:
        penalty = self.restore_penalty()
        if self.iterated:
            return IterativeRidge(
                penalty=penalty,
                selection=self.restore_selection(),
                estimate=estimate,
                kept_path=self.iterated.restore_path(m),
                row_count=self.rows.restore().used,
            )
        if self.wide:
            return WideRidge(
                penalty=penalty,
                selection=self.restore_selection(),
                estimate=estimate,
                kept_spectrum=self.wide.restore_spectrum(),
                kept_path=self.wide.restore_path(m),
                loo_mse=float(self.wide.loo_mse),
            )
        assert self.gram
        return (BoundedRidge if penalty.bounds else TallRidge)(
            penalty=penalty,
            selection=self.restore_selection(),
            estimate=estimate,
            ols_coef=self.restore_ols_coef(),
            ols_gcv=float(self.ols_gcv),
            gram=self.gram.restore(m),
        )
