"""How ridge describes itself."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from leastwise.errors import listing
from leastwise.estimators.ridge.routing import SHORT_SIDE
from leastwise.estimators.validation.curve import AlphaRule
from leastwise.estimators.validation.schemes import KFold
from leastwise.estimators.validation.search import Selection
from leastwise.inference.bias_variance import Decomposition, Population
from leastwise.inference.ridge import RidgeParts
from leastwise.passes.guards import USUAL_FOLDS
from leastwise.present.description import Description, HeldOutError, Plot, Recipe, Rival
from leastwise.present.markup import number
from leastwise.present.methods import schemes, verdict
from leastwise.results.parts import parts_of
from leastwise.results.ridge import BiasVariance, RidgeFit

if TYPE_CHECKING:
    from leastwise.present.worked.sheet import Step


@dataclass(frozen=True, eq=False)
class RidgeDescription(Description):
    fit: RidgeFit

    NAME = "ridge"
    MOST_COLUMNS = 40

    @property
    def parts(self) -> RidgeParts:
        return parts_of(self.fit)

    @property
    def _selection(self) -> Selection:
        return self.parts.ridge.selection

    @property
    def _alphas_searched(self) -> int:
        curve = self._selection.search_curve
        return len(curve.alphas) if curve else 0

    @property
    def _penalised_columns(self) -> str:
        return "standardised columns" if self.fit.standardize else "the columns as given"

    @property
    def _has_penalised_slopes(self) -> bool:
        return len(self.parts.ridge.spectrum.values) > 0

    @property
    def heading(self) -> str:
        return "Ridge regression"

    @property
    def error_method(self) -> str:
        curve = self._selection.curve
        return schemes.in_words(curve.scheme, curve.folds) if curve else schemes.GCV

    @property
    def verdict(self) -> str:
        fit = self.fit
        selection = self._selection
        curve = selection.curve
        if curve is None or not selection.is_held_out:
            return verdict.without_held_out_error(has_ols=fit.ols_coef is not None)
        chosen = curve.chosen(selection.rule)
        contest = verdict.Contest(
            alpha=fit.alpha,
            ridge=float(curve.mse[chosen]),
            ols=curve.ols_mse,
            gap_se=float(curve.gap_se[chosen]),
            errors=(fit.mse, fit.ols_mse),
            folds=curve.folds,
            wins=None if curve.wins is None else int(curve.wins[chosen]),
            dependence=selection.dependence,
            rows=self.parts.counts.read,
        )
        return verdict.verdict(contest)

    def call(self) -> Recipe:
        selection = self._selection
        penalty = self.parts.ridge.penalty
        keywords: dict[str, Any] = {}
        if selection.search_curve is None:
            keywords["alpha"] = selection.alpha
        elif not selection.own_grid:
            keywords["alpha"] = selection.search_curve.alphas.tolist()
        if not penalty.standardize:
            keywords["standardize"] = False
        if penalty.penalize_intercept:
            keywords["penalize_intercept"] = True
        if penalty.unpenalized:
            keywords["unpenalized"] = [self.parts.layout.names[k] for k in penalty.unpenalized]
        if self.parts.estimate.is_iterated or self.parts.layout.width > SHORT_SIDE:
            keywords["solver"] = self.fit.solver
        if selection.rule is not AlphaRule.MIN:
            keywords["rule"] = selection.rule.value
        return Recipe("lw.ridge", keywords | _folds_keywords(selection))

    def coefficient_headings(self) -> dict[str, str]:
        return {"coef": "ridge", "ols_coef": "least squares"}

    def figures(self) -> dict[str, float]:
        fit = self.fit
        measure = "held-out MSE" if fit.is_held_out else "GCV"
        figures = {"n": fit.n, "alpha": fit.alpha, "effective df": fit.df, "R-squared": fit.r2, measure: fit.mse}
        if not math.isnan(fit.ols_mse):
            figures["least squares"] = fit.ols_mse
        return figures

    def method_lines(self) -> Iterator[str]:
        scope = f"The penalty is on {self._penalised_columns}"
        if self.parts.ridge.penalty.penalize_intercept and self.fit.has_intercept:
            scope += ", the intercept included"
        yield f"{scope}. {self._how_measured()}"
        yield self.verdict

    def _how_measured(self) -> str:
        fit = self.fit
        if self._alphas_searched <= 1:
            if fit.is_held_out:
                return f"Held-out error is by {self.error_method}."
            return "GCV, generalised cross-validation, is a formula on the training rows."
        if self._selection.rule is AlphaRule.ONE_SE:
            choice = f"as the largest within one standard error of the best ({number(fit.alpha_min or 0)})"
        else:
            choice = f"for the least error (the one-standard-error rule gives {number(fit.alpha_1se or 0)})"
        return f"Alpha was chosen from {self._alphas_searched:,} values by {self.error_method}, {choice}."

    def notes(self) -> Iterator[str]:
        yield from self._grid_notes()
        constants = [self.parts.layout.names[k] for k in self.parts.zeroed_constants()]
        if constants:
            yield f"Constant, so given a coefficient of zero: {listing(constants)}."

    def _grid_notes(self) -> Iterator[str]:
        curve = self._selection.search_curve
        if curve is None:
            return
        best = self.fit.alpha_min
        lowest = curve.alphas.min()
        highest = curve.alphas.max()
        if self._selection.own_grid:
            if best == highest and self._has_penalised_slopes:
                measure = "Held-out error" if self.fit.is_held_out else "GCV"
                yield f"{measure} is least with the penalised slopes shrunk to nothing: they do not help to predict."
        elif best and lowest < highest and best in (lowest, highest):
            side = "lower" if best == lowest else "upper"
            yield f"The best alpha is at the {side} edge of the grid given. Extend the grid, or leave alpha out."

    def held_out_error(self) -> HeldOutError | None:
        fit = self.fit
        if not fit.is_held_out or math.isnan(fit.mse):
            return None
        return HeldOutError(fit.mse, self.error_method, is_too_low=fit.rows_are_dependent)

    def rival(self) -> Rival | None:
        coef = self.fit.ols_coef
        return None if coef is None else Rival("least squares", coef)

    @property
    def variant(self) -> str:
        return f"ridge on {self._penalised_columns}, alpha = {self.fit.alpha:.6g}"

    def settings(self) -> dict[str, str]:
        return {"ridge alpha": number(self.fit.alpha)}

    def conclusions(self) -> Iterator[str]:
        yield self.verdict

    def slope_caveats(self) -> Iterator[str]:
        if self.parts.is_penalised:
            yield "These slopes are biased by the penalty, which also decides how related terms share an effect."

    def slope_plots(self) -> Iterator[Plot]:
        from leastwise.present.plots import ridge as plots

        fit = self.fit
        if self._alphas_searched > 1:
            measure = "Error on held-out rows" if fit.is_held_out else "GCV, a formula on the training rows,"
            yield Plot(f"{measure} for each penalty. Lower is better.", partial(plots.cv_curve, fit))
        caption = "A larger penalty shrinks the slopes as a whole, though one may grow."
        yield Plot(caption, partial(plots.ridge_path, fit))
        if fit.ols_coef is not None:
            caption = "The penalty trades variance for bias. This takes the linear model to be true."
            yield Plot(caption, partial(plots.bias_variance, fit))

    def worked_steps(self) -> Iterable[Step]:
        from leastwise.present.worked import ridge, steps

        return [
            steps.matrices,
            steps.normal_equations,
            partial(ridge.penalty, fit=self.fit),
            partial(ridge.solution, fit=self.fit),
            partial(ridge.shrinkage, fit=self.fit),
            steps.residuals,
        ]


def _folds_keywords(selection: Selection) -> dict[str, Any]:
    """Folds that the data labels are a role, and no keyword of ridge's own."""
    keywords: dict[str, Any] = {}
    plan = selection.random_folds
    curve = selection.curve
    if plan:
        if not (selection.is_tuned and plan.count == USUAL_FOLDS):
            keywords["cv"] = plan.count
        if plan.seed:
            keywords["seed"] = plan.seed
    elif curve and not isinstance(curve.scheme, KFold):
        keywords = schemes.as_keywords(curve.scheme, curve.folds)
    return keywords


def bias_variance_table(decomposition: Decomposition, population: Population) -> BiasVariance:
    assumptions = (
        "This assumes that the linear model is true, with independent errors of equal variance, "
        "and predicts at the training rows."
    )
    estimated = []
    if population.coef is None:
        estimated.append("the true coefficients")
    if population.sigma2 is None:
        estimated.append("the noise")
    if estimated:
        assumptions += f" Estimated from least squares: {' and '.join(estimated)}."
    best = f"Expected error is least at alpha = {number(decomposition.best_alpha)}."
    return BiasVariance(decomposition.columns, [best, assumptions], decomposition.best_alpha)
