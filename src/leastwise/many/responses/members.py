"""Many responses that were fitted together on the same rows and columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.caching import cached_property
from leastwise.core.block import Block
from leastwise.core.bordered_gram import BorderedGram
from leastwise.core.coordinates import ONES, PREDICTORS, RESPONSE
from leastwise.core.gram import FLOAT64_CANCELLATION
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.core.products import project
from leastwise.design.layout import Layout, without_dropped
from leastwise.estimation.estimate import Estimate
from leastwise.estimation.least_squares import least_squares
from leastwise.least_squares.covariances.classical import Classical
from leastwise.least_squares.statistics import OLSParts
from leastwise.many.binding import ResponseLayouts
from leastwise.many.responses.solver import BatchedEstimates
from leastwise.many.statistics import MemberStatistics, TotalSquares, least_squares_statistics, penalised_statistics
from leastwise.model.covariance import critical
from leastwise.model.intervals import NO_CALIBRATION, LazyCalibration
from leastwise.model.parts import FitParts
from leastwise.model.prediction import BlockOutput, PieceOutput, evaluate_piece
from leastwise.model.predictor import Request
from leastwise.passes.audit import Counts
from leastwise.passes.dataset import Piece
from leastwise.passes.grams import ALL_ROWS, Grams
from leastwise.penalised.problem import Penalty
from leastwise.penalised.ridge import fitting
from leastwise.penalised.ridge.solution import RidgeParts
from leastwise.validation.search import FinishedSearch, Selection

if TYPE_CHECKING:
    from leastwise.penalised.lasso.elastic_net import ElasticNetOptions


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
        weight = gram.scaled_weight
        statistics = penalised_statistics(
            self.layout, estimates, total, self.selections, n=n, dropped=dropped, weight=weight
        )
        with np.errstate(over="ignore"):
            return replace(statistics, mse=statistics.mse / y_scale / y_scale)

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
        search = FinishedSearch.of(selection)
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

    def can_answer(self, request: Request) -> Bools:
        """The responses for which `evaluate_piece` is right: all or none. Penalised ones share no intervals."""
        has_intervals = self.penalty is None and request.method != "empirical" and self.n > self.estimates.rank[0]
        return np.full(self.gram.count, request.interval is None or has_intervals)

    def evaluate_piece(self, piece: Piece, request: Request, weights: Floats, *, watch_range: bool) -> PieceOutput:
        """The request's outputs for each response in turn. They share X, so the first tells which rows have none."""
        first = self._first_estimate

        def compute(block: Block, _offset: Floats | float) -> BlockOutput:
            fitted = self.fitted(block)
            if request.interval is None:
                return BlockOutput(fitted)
            variances = first.whitened_lengths(block)
            if request.interval == "prediction":
                variances += 1 / first.coordinates.scale_weights(weights)
            sigma = np.sqrt(self.estimates.rss / first.df_resid) / self.gram.coordinates.scale[self.gram.q :]
            half_widths = np.outer(np.sqrt(variances), critical(request.level, first.df_resid) * sigma)
            ends = np.stack([fitted, fitted - half_widths, fitted + half_widths], axis=-1)
            return BlockOutput(ends.reshape(block.n, len(request.outputs) * len(sigma)))

        return evaluate_piece(first, compute, piece, watch_range=watch_range)

    @cached_property
    def _first_estimate(self) -> Estimate:
        return self.parts(0).estimate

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
