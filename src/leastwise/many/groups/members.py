"""Groups that were solved together: their statistics, their members, and their predictions and intervals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.coordinates import PREDICTORS, SLOPES, X_COLUMNS
from leastwise.core.dd import DD
from leastwise.core.group_grams import exact_rows, padded_rows
from leastwise.core.group_ldl import fitted_by_group, mapped_by_group
from leastwise.core.grouping import rows_by_code
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.design.layout import Layout
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Outside
from leastwise.estimation.least_squares import least_squares
from leastwise.least_squares.covariances.classical import Classical
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.groups.robust import GroupSandwiches
from leastwise.many.groups.solver import GroupEquations
from leastwise.many.groups.sums import DROPPED, GroupCounts
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.statistics import (
    MemberStatistics,
    least_squares_statistics,
    penalised_statistics,
    term_columns,
    total_squares_by_group,
)
from leastwise.model.covariance import critical
from leastwise.model.influence import squared_lengths
from leastwise.model.intervals import NO_CALIBRATION, LazyCalibration
from leastwise.model.parts import FitParts
from leastwise.model.predictor import Request
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.penalised.ridge import fitting
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.penalised.ridge.spectrum import error_df
from leastwise.validation.search import FinishedSearch, Selection


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedGroups:
    """The fits of groups that share a layout, and were solved together.

    Ridge has one of the `selections` for each group, and robust least squares has `sandwiches`. Both may have one of
    the `calibrations` for each.
    """

    equations: GroupEquations
    counts: GroupCounts
    estimates: BatchedEstimates
    selections: Sequence[Selection] = ()
    sandwiches: GroupSandwiches | None = None
    calibrations: Sequence[LazyCalibration] = ()

    @property
    def layout(self) -> Layout:
        return self.equations.layout

    def take(self, groups: Ints) -> SolvedGroups:
        chosen = groups.tolist()
        return SolvedGroups(
            equations=self.equations.take(groups),
            counts=self.counts.take(groups),
            estimates=self.estimates.take(groups),
            selections=[self.selections[k] for k in chosen] if self.selections else (),
            sandwiches=self.sandwiches.take(groups) if self.sandwiches else None,
            calibrations=[self.calibrations[k] for k in chosen] if self.calibrations else (),
        )

    def statistics(self) -> MemberStatistics:
        equations = self.equations
        common = (self.layout, self.estimates, total_squares_by_group(equations.moments, self.layout))
        counts: dict[str, Any] = {"n": equations.n, "dropped": self.counts.table[:, DROPPED].astype(np.float64)}
        if self.selections:
            return penalised_statistics(*common, self.selections, **counts, weight=equations.weight)
        statistics = least_squares_statistics(*common, **counts, residual_scale=1.0)
        return replace(statistics, se=self.sandwiches.std_errors(equations)) if self.sandwiches else statistics

    def parts(self, group: int) -> FitParts:
        """The parts of one group's fit, by the code that fits one Gram, which repeats the same arithmetic."""
        layout = self.layout
        gram = self.equations.grams.gram(group)
        counts = replace(self.counts.of_group(group), is_of_a_group=layout.spec.where is not None)
        grams = Grams(layout, {ALL_ROWS: gram}, counts, decimal_epsilons=np.zeros(len(gram.low)))
        calibration = self.calibrations[group] if self.calibrations else NO_CALIBRATION
        common: dict[str, Any] = {"layout": layout, "counts": counts, "calibration": calibration}
        if self.equations.penalty:
            ridge = fitting.from_grams(grams, FinishedSearch.of(self.selections[group]), self.equations.penalty)
            return RidgeParts(estimate=ridge.solution.estimate, error=ridge.error, solution=ridge.solution, **common)
        fitted = least_squares(grams, None)
        estimate = fitted.estimate
        robust = self.sandwiches.of_group(group, estimate, layout.spec.roles) if self.sandwiches else None
        return OLSParts(
            estimate=estimate,
            error=fitted.error,
            log_weight=gram.log_weight,
            covariance=robust or Classical(estimate),
            **common,
        )

    def can_answer(self, request: Request) -> Bools:
        """The groups for which `outputs` is right. The others need the code for one fit, if only to say why not."""
        is_plain = np.asarray(~np.isnan(self.estimates.coef[:, SLOPES]).any(axis=1))
        if request.interval is None:
            return is_plain
        if request.interval == "confidence" and self.selections:
            return np.zeros(len(is_plain), dtype=np.bool_)
        if request.method == "empirical":
            is_plain &= [bool(each.get()) for each in self.calibrations] or False
        return np.asarray(is_plain & ~np.isnan(self._noise) & self.equations.whitens_in_float64(self._whiteners))

    def outputs(self, block: Block, groups: Ints, request: Request, weights: Floats) -> Floats:
        """The request's (n, outputs), for rows in these `groups` and with these `weights`."""
        values = exact_rows(*padded_rows(block))
        fitted = fitted_by_group(values, groups, self.equations.origin, self.estimates.slopes).hi
        if request.interval is None:
            return fitted[:, None]
        return np.column_stack([fitted, *self._endpoints(values, groups, fitted, request, weights)])

    def far_outside(self, block: Block, groups: Ints) -> Outside:
        """The rows and columns with a cell that is `Estimate.far_outside` for its own group."""
        low, high = self._limits
        rows = np.zeros(block.n, dtype=np.bool_)
        columns = np.zeros(block.m - 1, dtype=np.bool_)
        cells = (column for part in block.picked_parts() for column in part.dense().hi.T)
        for k, x in enumerate(cells):
            is_far = (x < low[k].take(groups)) | (x > high[k].take(groups))
            columns[k] = is_far.any()
            rows |= is_far
        return Outside(rows, columns)

    def _endpoints(self, values: DD, groups: Ints, fitted: Floats, request: Request, weights: Floats) -> Floats:
        """The intervals, (2, n), by the rules of `model.intervals`, for rows with these `weights`."""
        equations = self.equations
        is_sampled = self.layout.spec.roles.weight_kind == "sampling"
        typical = equations.weight / equations.n if is_sampled else np.ones(len(self._noise))
        variances = squared_lengths(mapped_by_group(values, groups, equations.origin, self._covariance_roots))
        if request.interval == "prediction":
            variances += (self._noise / typical)[groups] / weights
        half_widths = critical(request.level, self._interval_df)[groups] * np.sqrt(variances)
        ends = np.array([fitted - half_widths, fitted + half_widths])
        if request.interval == "prediction" and request.method != "normal" and self.calibrations:
            lengths = squared_lengths(mapped_by_group(values, groups, equations.origin, self._whiteners))
            multipliers = np.sqrt(lengths * typical[groups] + 1 / weights)
            for lazy, rows in zip(self.calibrations, rows_by_code(groups, len(typical)), strict=True):
                if len(rows) and (calibration := lazy.get()):
                    ends[:, rows] = calibration.endpoints(fitted[rows], multipliers[rows], request.level)
        return ends

    @cached_property
    def _limits(self) -> Floats:
        grams = self.equations.grams
        return fit_statistics.extrapolation_limits(grams.low[:, X_COLUMNS].T, grams.high[:, X_COLUMNS].T)

    @cached_property
    def _whiteners(self) -> Floats:
        return self.equations.factored().whiteners()[:, term_columns(self.layout)]

    @cached_property
    def _noise(self) -> Floats:
        return fit_statistics.residual_variance(self.estimates.rss, self.equations.n - self.estimates.rank)

    @cached_property
    def _covariance_roots(self) -> Floats:
        """For each group, the matrix that takes a row to a vector whose squared length is its prediction's variance."""
        if self.sandwiches:
            return np.asarray(np.linalg.cholesky(self.sandwiches.matrices).mT @ self._whiteners)
        return np.asarray(np.sqrt(self._noise)[:, None, None] * self._whiteners)

    @cached_property
    def _interval_df(self) -> Floats:
        """The degrees of freedom of `_noise`. Ridge's residual factors are the eigenvalues of U P U'."""
        equations = self.equations
        if not self.selections:
            return equations.n - self.estimates.rank
        whiteners = self._whiteners
        shrinkage = whiteners * equations.penalties()[:, None, PREDICTORS] @ whiteners.mT
        squared = shrinkage @ shrinkage
        kept = np.count_nonzero(whiteners.any(axis=2), axis=1)
        return error_df(equations.n - kept, np.einsum("gii->g", squared), np.einsum("gij,gij->g", squared, squared))
