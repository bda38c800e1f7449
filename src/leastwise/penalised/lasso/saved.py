"""The saved record of a fit by the lasso or the elastic net."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import msgspec
import numpy as np

from leastwise.access import parts_of
from leastwise.model.saved.records import Packed, require
from leastwise.penalised.lasso.elastic_net import ElasticNetOptions
from leastwise.penalised.lasso.result import NOT_REACHED, CountedPath, LassoFit, LassoParts, LassoSolution
from leastwise.penalised.saved import PathRecord, PenalisedRecord


class LassoRecord(PenalisedRecord, frozen=True, kw_only=True):
    """A saved `LassoFit`. `pulls` is the `kkt_gradient` of its `LassoSolution`.

    `kept` counts the slopes that are not zero along the `path`, and is -1 where they are not known.
    """

    l1_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)]
    positive: bool
    path: PathRecord
    kept: list[Annotated[int, msgspec.Meta(ge=NOT_REACHED, lt=2**31)]]
    pulls: Packed
    orders_ties: bool = False

    @staticmethod
    def of(fit: LassoFit) -> LassoRecord:
        parts = parts_of(fit)
        lasso = parts.solution
        return LassoRecord(
            **PenalisedRecord.fields_of(parts),
            l1_ratio=lasso.net.l1_ratio,
            positive=lasso.net.positive,
            path=PathRecord.of_path(lasso.path),
            kept=lasso.path.counts.tolist(),
            pulls=Packed.of(lasso.kkt_gradient),
            orders_ties=lasso.net.orders_ties,
        )

    def restore(self) -> LassoFit:
        m = self.layout.width
        require(len(self.kept) == len(self.path.alphas), "path")
        require(self.estimate.rank != "nan", "rank")
        common = self.common_parts()
        path = self.path.restore_path(m)
        solution = LassoSolution(
            penalty=self.restore_penalty(),
            selection=self.restore_selection(),
            estimate=common["estimate"],
            ols_coef=self.restore_ols_coef(),
            ols_gcv=float(self.ols_gcv),
            net=ElasticNetOptions(l1_ratio=self.l1_ratio, positive=self.positive, orders_ties=self.orders_ties),
            solve_path=partial(CountedPath, path.alphas, path.columns, path.coef, np.array(self.kept)),
            kkt_gradient=self.pulls.floats((m - 1,), "pulls"),
        )
        parts = LassoParts(**common, solution=solution)
        return LassoFit(parts)
