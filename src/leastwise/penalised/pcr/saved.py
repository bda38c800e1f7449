"""The saved record of principal components regression."""

from __future__ import annotations

from leastwise.access import parts_of
from leastwise.model.saved.records import GramRecord, require
from leastwise.penalised.pcr.result import PCRFit, PCRParts, PCRSolution
from leastwise.penalised.saved import PenalisedRecord


class PCRRecord(PenalisedRecord, frozen=True, kw_only=True):
    """A saved `PCRFit`. An alpha in it stands for k components as 1 / (k + 1)."""

    gram: GramRecord

    @staticmethod
    def of(fit: PCRFit) -> PCRRecord:
        parts = parts_of(fit)
        return PCRRecord(**PenalisedRecord.fields_of(parts), gram=GramRecord.of(parts.solution.gram))

    def restore(self) -> PCRFit:
        common = self.common_parts()
        alphas = [self.penalty.alpha, *(self.curve.alphas if self.curve else ())]
        require(self.estimate.factor and all(1 / self.layout.width < alpha <= 1 for alpha in alphas), "components")
        solution = PCRSolution(
            penalty=self.restore_penalty(),
            selection=self.restore_selection(),
            estimate=common["estimate"],
            ols_coef=self.restore_ols_coef(),
            ols_gcv=float(self.ols_gcv),
            gram=self.gram.restore(self.layout.width),
        )
        return PCRFit(PCRParts(**common, solution=solution))
