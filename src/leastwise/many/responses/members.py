"""Many responses that were fitted together on the same rows and columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.core.block import Block
from leastwise.core.bordered_gram import BorderedGram
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.gram import FLOAT64_CANCELLATION
from leastwise.core.jit import Floats, Ints
from leastwise.core.products import project
from leastwise.design.layout import Layout, without_dropped
from leastwise.estimation import fit_statistics
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import least_squares
from leastwise.least_squares.covariances.classical import Classical
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.binding import ResponseLayouts
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.statistics import MemberStatistics, TotalSquares, least_squares_statistics, term_columns
from leastwise.model.intervals import NO_CALIBRATION, LazyCalibration
from leastwise.model.parts import FitParts
from leastwise.passes.audit import Counts
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge import fitting
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.validation.schemes import Validator
from leastwise.validation.search import Search, Selection

if TYPE_CHECKING:
    from leastwise.penalised.lasso.elastic_net import ElasticNetOptions


@dataclass(frozen=True, eq=False, kw_only=True)
class _FinishedSearch(Search):
    """A search that has been made."""

    selection: Selection

    def select(self, validator: Validator) -> tuple[Selection, float]:
        return self.selection, 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class SolvedResponses:
    """The fits of responses that were solved together.

    Least squares has no `penalty` and no `selections`, and only the lasso has a `net`. The Grams `by_fold`, to add rows
    to, are not saved.
    """

    layouts: ResponseLayouts
    counts: Counts
    gram: BorderedGram
    estimates: BatchedEstimates
    penalty: Penalty | None = None
    net: ElasticNetOptions | None = None
    selections: Sequence[Selection] = ()
    by_fold: dict[str, BorderedGram] = field(default_factory=dict)
    calibrations: Sequence[LazyCalibration] = ()

    def take(self, responses: Ints) -> SolvedResponses:
        chosen = responses.tolist()
        return replace(
            self,
            layouts=self.layouts.only(chosen),
            gram=self.gram.only(responses),
            estimates=self.estimates.take(responses),
            selections=[self.selections[k] for k in chosen] if self.selections else (),
            calibrations=[self.calibrations[k] for k in chosen] if self.calibrations else (),
            by_fold={fold: gram.only(responses) for fold, gram in self.by_fold.items()},
        )

    @property
    def layout(self) -> Layout:
        return self.layouts.common

    @property
    def n(self) -> int:
        return round(self.gram.weight) if self.layout.spec.roles.weights_are_frequencies else self.gram.n

    def statistics(self) -> MemberStatistics:
        gram = self.gram
        estimates = self.estimates
        moments = gram.moments()
        y_scale = gram.coordinates.scale[gram.q :]
        total = TotalSquares.of(
            moments.take(slice(ONES + 1, gram.q)),
            moments.take(slice(gram.q, None)),
            y_epsilons=np.array([response.epsilon for response in self.layouts.responses]),
            y_scale=y_scale * np.sqrt(gram.scaled_weight),
            has_intercept=self.layout.spec.has_intercept,
        )
        n = np.full(gram.count, float(self.n))
        dropped = np.full(gram.count, float(self.counts.dropped))
        if self.penalty is None:
            scale = y_scale * gram.coordinates.weight_scale
            return least_squares_statistics(self.layout, estimates, total, n=n, dropped=dropped, residual_scale=scale)
        mse = fit_statistics.gcv(estimates.rss, self.n - estimates.rank, n=self.n, weight=gram.scaled_weight)
        for k, selection in enumerate(self.selections):
            if selection.curve:
                mse[k] = selection.curve.mse[selection.curve.chosen(selection.rule)]
        with np.errstate(over="ignore"):
            mse = mse / y_scale / y_scale
        terms = term_columns(self.layout)
        return MemberStatistics.of(
            self.layout.names[terms],
            estimates.coef[:, terms],
            n=n,
            dropped=dropped,
            r2=fit_statistics.r_squared(estimates.rss, total.tss),
            alpha=np.array([selection.alpha for selection in self.selections]),
            mse=mse,
        )

    def parts(self, response: int) -> FitParts:
        """The parts of one response's fit, by the code for one Gram. All but a lasso take the slopes held here."""
        layout = self.layouts.of_response(response)
        grams = Grams(
            layout, {ALL_ROWS: self.gram.gram(response)}, self.counts, decimal_epsilons=np.zeros(self.gram.q + 1)
        )
        by_fold = {fold: gram.gram(response) for fold, gram in self.by_fold.items()}
        common: dict[str, Any] = {
            "layout": layout,
            "counts": self.counts,
            "calibration": self.calibrations[response] if self.calibrations else NO_CALIBRATION,
            "error": float(self.estimates.error[response]),
            "grams": None if layout.factors else replace(grams, by_fold=by_fold or grams.by_fold),
        }
        if self.penalty is None:
            estimate = self._refined(least_squares(grams, None).estimate, response, is_least_squares=True)
            return OLSParts(
                estimate=estimate, log_weight=self.gram.log_weight, covariance=Classical(estimate), **common
            )
        selection = self.selections[response]
        search = _FinishedSearch(alpha=selection.alpha, scheme=None, selection=selection)
        if self.net:
            from leastwise.penalised.lasso.fitting import from_grams
            from leastwise.penalised.lasso.result import LassoParts

            lasso = from_grams(grams, search, self.penalty, self.net).solution
            return LassoParts(estimate=lasso.estimate, solution=lasso, **common)
        ridge = fitting.from_grams(grams, search, self.penalty).solution
        estimate = self._refined(ridge.estimate, response, is_least_squares=not selection.alpha)
        return RidgeParts(estimate=estimate, solution=replace(ridge, estimate=estimate), **common)

    def _refined(self, estimate: Estimate, response: int, *, is_least_squares: bool) -> Estimate:
        """The estimate and its factor, with the slopes and RSS that are held here, which may have been refined."""
        slopes = self.estimates.slopes[response].copy()
        coef = self.estimates.coef[response].copy()
        rss = float(self.estimates.rss[response])
        old = estimate.factor
        factor = replace(old, basis=old.basis.copy(), constants=old.constants.copy(), pivots=old.pivots.copy())
        factor.basis[RESPONSE, PREDICTORS] = -slopes
        if old.kept[ONES]:
            factor.constants[RESPONSE] = -coef[ONES] / old.units()[ONES]
        tss = estimate.tss
        if is_least_squares:
            factor.pivots[RESPONSE] = rss
            tss += rss - estimate.rss
        return replace(estimate, slopes=slopes, coef=coef, rss=rss, tss=tss, ldl=factor)

    def for_new_rows(self, layout: Layout) -> Layout:
        """One of its layouts, reading only what some response's predictions depend on."""
        if self.net is None or self.penalty is None:
            return layout
        gram = self.gram.gram(0)
        is_dropped = np.asarray((self.estimates.coef == 0).all(axis=0))
        is_dropped[list(self.penalty.unpenalized)] = False
        return without_dropped(layout, is_dropped, gram.coordinates, gram.moments())

    def fitted(self, block: Block) -> Floats:
        """The (n, responses) fitted values of a block of X, by one product in float64 unless that would cancel."""
        gram = self.gram
        coordinates = gram.coordinates.take(slice(gram.q))
        slopes = self.estimates.slopes
        terms = np.abs(slopes.hi) @ np.sqrt(gram.square.hi.diagonal())
        if block.is_dense and (terms <= FLOAT64_CANCELLATION * np.sqrt(gram.squares.hi)).all():
            about_origin = block.shifted(coordinates.origin, coordinates.scale) @ slopes.hi.T
        else:
            about_origin = project(block, coordinates, slopes)
        return np.asarray(about_origin / gram.coordinates.scale[gram.q :] + gram.coordinates.origin[gram.q :])
