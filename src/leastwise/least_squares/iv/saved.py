"""The saved record of a fit by two-stage least squares."""

from __future__ import annotations

from dataclasses import fields
from typing import Annotated, Any

import msgspec

from leastwise.access import parts_of
from leastwise.least_squares.iv.anderson_rubin import AndersonRubin
from leastwise.least_squares.iv.diagnostics import Diagnostic, Diagnostics
from leastwise.least_squares.iv.result import IVFit, IVParts
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.saved import LeastSquaresRecord
from leastwise.model.saved.records import Count, Number, Packed, Positive, Record, number, require

_SUMS = "Anderson-Rubin sums"


class DiagnosticRecord(Record, frozen=True):
    """One test. Without `df_resid` it is chi-squared."""

    test: str
    statistic: Number
    df: Count
    df_resid: Number

    @staticmethod
    def of(found: Diagnostic) -> DiagnosticRecord:
        return DiagnosticRecord(found.test, number(found.statistic), int(found.df), number(found.df_resid))

    def restore(self) -> Diagnostic:
        return Diagnostic(test=self.test, statistic=float(self.statistic), df=self.df, df_resid=float(self.df_resid))


class AndersonRubinRecord(Record, frozen=True):
    """The sums of the Anderson-Rubin test: see `least_squares.iv.anderson_rubin`."""

    centre: float
    step: Positive
    means: Packed
    covariances: Packed
    variances: Packed
    multiple: Number
    df: Positive

    @staticmethod
    def of(sums: AndersonRubin) -> AndersonRubinRecord:
        return AndersonRubinRecord(
            centre=sums.centre,
            step=sums.step,
            means=Packed.of(sums.means),
            covariances=Packed.of(sums.covariances.reshape(3, -1)),
            variances=Packed.of(sums.variances),
            multiple=number(sums.multiple),
            df=float(sums.df),
        )

    def restore(self, instruments: int, controls: int) -> AndersonRubin:
        both = instruments + controls
        return AndersonRubin(
            centre=self.centre,
            step=self.step,
            means=self.means.floats((2, both), _SUMS),
            covariances=self.covariances.floats((3, both * instruments), _SUMS).reshape(3, both, instruments),
            variances=self.variances.floats((3, controls), _SUMS),
            multiple=float(self.multiple),
            df=self.df,
        )


class IVRecord(Record, frozen=True):
    """A two-stage fit. `structural` is its equation for y, whose last columns each have a `first_stage`."""

    formula: str
    structural: LeastSquaresRecord
    first_stage: Annotated[tuple[LeastSquaresRecord, ...], msgspec.Meta(min_length=1)]
    first_stage_f: tuple[DiagnosticRecord, ...]
    wu_hausman: DiagnosticRecord
    strength: Number
    endogeneity: float
    overidentification: DiagnosticRecord | None = None
    anderson_rubin: AndersonRubinRecord | None = None

    @staticmethod
    def of(fit: IVFit) -> IVRecord:
        parts = parts_of(fit)
        found = parts.diagnostics
        return IVRecord(
            formula=parts.formula,
            structural=LeastSquaresRecord.of(fit),
            first_stage=tuple(map(LeastSquaresRecord.of, fit.first_stage.values())),
            first_stage_f=tuple(map(DiagnosticRecord.of, found.first_stage)),
            wu_hausman=DiagnosticRecord.of(found.wu_hausman),
            strength=number(found.strength),
            endogeneity=found.endogeneity,
            overidentification=DiagnosticRecord.of(found.overidentification) if found.overidentification else None,
            anderson_rubin=AndersonRubinRecord.of(parts.anderson_rubin) if parts.anderson_rubin else None,
        )

    def restore(self) -> IVFit:
        count = len(self.first_stage)
        controls = self.structural.layout.width - 1 - count
        require(controls > 0 and len(self.first_stage_f) == count, "first stage")
        require(bool(self.anderson_rubin) == (count == 1), _SUMS)
        diagnostics = Diagnostics(
            first_stage=tuple(each.restore() for each in self.first_stage_f),
            wu_hausman=self.wu_hausman.restore(),
            overidentification=self.overidentification.restore() if self.overidentification else None,
            strength=float(self.strength),
            endogeneity=self.endogeneity,
        )
        sums = self.anderson_rubin.restore(self.first_stage_f[0].df, controls) if self.anderson_rubin else None
        return IVFit(
            IVParts(
                **_fields_of(self.structural.restore()),
                formula=self.formula,
                first_stage=tuple(parts_of(each.restore()) for each in self.first_stage),
                diagnostics=diagnostics,
                anderson_rubin=sums,
            )
        )


def _fields_of(fit: OLSFit) -> dict[str, Any]:
    parts = parts_of(fit)
    return {field.name: getattr(parts, field.name) for field in fields(parts)}
