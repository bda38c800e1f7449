"""The description that ridge and the lasso share, and their verdict against least squares on held-out rows."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from leastwise.access import parts_of
from leastwise.core.jit import Floats
from leastwise.errors import counted, listing, option
from leastwise.estimation.bounds import in_words
from leastwise.model.description import Description, FitCall, HeldOutError, Plot, ReferenceFit
from leastwise.passes.guards import USUAL_FOLDS
from leastwise.penalised.result import PenalisedFit, ShrinkageFit
from leastwise.penalised.solution import PenalisedParts
from leastwise.render.formats import number
from leastwise.validation import schemes
from leastwise.validation.schemes import KFold, dependence_note
from leastwise.validation.search import AlphaRule, Selection

_TINY_GAP = 0.0005  # a relative difference under this is none, however steady it is
_MODEST_GAP = 0.15  # a relative difference that noise can be believed to explain
_NOISE_SES = 2  # standard errors
_SIGN_TEST_LEVEL = 0.025  # the one-sided p-value under which the better method is named
_MANY_TIMES = 10


@dataclass(frozen=True, kw_only=True)
class PairedErrors:
    """The held-out errors of a penalised method and of least squares, on the same folds.

    `penalised` and `ols` are in any one unit, and `errors` has both in the user's. `gap_se` is the standard error of
    their difference, and `wins` the number of `folds` in which the `method`'s is the lower; None for leave-one-out.
    `dependence` is as `validation.row_splits.dependence` finds it, and NaN if it is not known.
    """

    method: str
    alpha: float
    penalised: float
    ols: float
    gap_se: float
    errors: tuple[float, float]
    folds: int
    wins: int | None
    dependence: float
    rows: int

    @staticmethod
    def of(method: str, parts: PenalisedParts) -> PairedErrors:
        selection = parts.solution.selection
        curve = selection.curve
        assert curve
        chosen = curve.chosen(selection.rule)
        return PairedErrors(
            method=method,
            alpha=parts.alpha,
            penalised=float(curve.mse[chosen]),
            ols=curve.ols_mse,
            gap_se=float(curve.gap_se[chosen]),
            errors=(parts.mse, parts.ols_mse),
            folds=curve.folds,
            wins=None if curve.wins is None else int(curve.wins[chosen]),
            dependence=selection.dependence,
            rows=parts.counts.in_the_data,
        )


def how_to_measure(what: str) -> str:
    return f"Give {option('cv', 10)} to measure {what} on rows left out of the fit."


def without_held_out_error(method: str, *, has_ols: bool) -> str:
    """The sentence that replaces the verdict when no rows were held out."""
    if not has_ols:
        remedy = how_to_measure(f"{method}'s error")
        return f"There is no verdict, since there are too few rows for least squares. {remedy}"
    return (
        "There is no verdict against least squares, since GCV is a formula on the training rows and can point the "
        f"wrong way. {how_to_measure('both')}"
    )


def verdict(paired: PairedErrors) -> str:
    """Say whether the method or least squares predicts better, or why that cannot be told."""
    if math.isnan(paired.ols):
        sentence = "There are too few rows to judge least squares on held-out data; "
        sentence += f"{paired.method}'s penalty makes the fit possible."
    elif not paired.alpha:
        sentence = "With alpha 0 this is least squares."
    elif not paired.ols:
        return "Least squares fits these rows perfectly."
    elif paired.dependence > 0:
        sentence = f"{_difference(paired)} on these folds, but that is no verdict."
    elif paired.folds == 1:
        return f"{_difference(paired)}, but one split cannot tell whether that is more than noise."
    else:
        return _comparison(paired)
    if paired.dependence > 0:
        return f"{sentence} {dependence_note(paired.dependence, paired.rows)}"
    return sentence


def _comparison(paired: PairedErrors) -> str:
    gap = paired.penalised - paired.ols
    if abs(gap) > max(_NOISE_SES * paired.gap_se, _TINY_GAP * paired.ols):
        return f"{_difference(paired)}, which is more than noise: {_claim(paired)}."
    if abs(gap) < _MODEST_GAP * paired.ols:
        return f"{_difference(paired)}, which is within noise: either will do."
    return _on_noisy_folds(paired)


def _on_noisy_folds(paired: PairedErrors) -> str:
    """The verdict on a large gap with a large standard error, by a one-sided sign test over the folds.

    Losses are not negative, so a total that is many times the other's and still so uncertain comes from a few of them.
    """
    is_ahead = paired.penalised < paired.ols
    leader = paired.method if is_ahead else "least squares"
    loser = "least squares" if is_ahead else paired.method
    units = "rows" if paired.wins is None else "folds"
    is_lopsided = max(paired.penalised, paired.ols) >= _MANY_TIMES * min(paired.penalised, paired.ols)
    if is_lopsided:
        sentence = f"{_both_errors(paired)}, mostly because {loser} went far wrong on a few of the {units}."
    else:
        sentence = f"{_both_errors(paired)}, but the gap varies too much among the {units} to be sure of its size."
    if paired.wins is None:
        return f"{sentence} That does not settle which is better on most rows."
    wins = paired.wins if is_ahead else paired.folds - paired.wins
    p_value = sum(math.comb(paired.folds, k) for k in range(wins, paired.folds + 1)) / 2**paired.folds
    ending = f"so {_claim(paired)}" if p_value < _SIGN_TEST_LEVEL else "which does not settle it"
    return f"{sentence} {leader.capitalize()} did better in {wins:,} of the {paired.folds:,} folds, {ending}."


def _difference(paired: PairedErrors) -> str:
    ratio = paired.penalised / paired.ols
    if ratio >= _MANY_TIMES:
        return f"{paired.method.capitalize()}'s error is {number(ratio, 3)} times that of least squares"
    if ratio <= 1 / _MANY_TIMES:
        return _both_errors(paired)
    size = f"{abs(ratio - 1):.1%}" if abs(ratio - 1) >= _TINY_GAP else "under 0.1%"
    direction = "higher" if ratio > 1 else "lower"
    return f"{paired.method.capitalize()}'s error is {size} {direction} than that of least squares"


def _both_errors(paired: PairedErrors) -> str:
    penalised, ols = paired.errors
    return f"{paired.method.capitalize()}'s error is {number(penalised, 3)} against {number(ols, 3)} for least squares"


def _claim(paired: PairedErrors) -> str:
    claim = f"{'least squares' if paired.penalised > paired.ols else paired.method} predicts better here"
    return f"{claim}, if the rows are independent" if math.isnan(paired.dependence) else claim


@dataclass(frozen=True, eq=False)
class ShrinkageDescription(Description):
    """What the views show of any fit that is compared with least squares: its error, and the reference fit."""

    fit: ShrinkageFit

    MOST_COLUMNS = 40

    @property
    def parts(self) -> PenalisedParts:
        return parts_of(self.fit)

    @property
    def _selection(self) -> Selection:
        return self.parts.solution.selection

    @property
    def error_method(self) -> str:
        curve = self._selection.curve
        return schemes.in_words(curve.scheme, curve.folds) if curve else schemes.GCV_IN_WORDS

    def _with_warning_of_neighbours(self, sentence: str) -> str:
        if not self._selection.dependence > 0:
            return sentence
        return f"{sentence} {schemes.dependence_note(self._selection.dependence, self.parts.counts.in_the_data)}"

    def held_out_error(self) -> HeldOutError | None:
        mse = self.fit.mse
        if not self._selection.is_held_out or math.isnan(mse):
            return None
        return HeldOutError(mse, self.error_method, is_too_low=self._selection.dependence > 0)

    def reference_fit(self) -> ReferenceFit | None:
        coef = self.fit.ols_coef
        return None if coef is None else ReferenceFit("least squares", coef)

    @property
    @abstractmethod
    def verdict(self) -> str: ...

    def notes(self) -> Iterator[str]:
        constants = [self.parts.layout.names[k] for k in self.parts.zeroed_constants()]
        if constants:
            yield f"Constant, so given a coefficient of zero: {listing(constants)}."


@dataclass(frozen=True, eq=False)
class PenalisedDescription(ShrinkageDescription):
    """The figures, notes and verdict that the views show for any penalised fit."""

    fit: PenalisedFit

    SUBJECT: ClassVar[str]  # as in "the lasso predicts better"
    FUNCTION: ClassVar[str]

    @property
    def _alphas_searched(self) -> int:
        curve = self._selection.search_curve
        return len(curve.alphas) if curve else 0

    @property
    def _penalised_columns(self) -> str:
        if self.fit.standardize == "numbers":
            return "standardised numbers and unscaled dummies"
        return "standardised columns" if self.fit.standardize else "the columns as given"

    @property
    def _weights(self) -> dict[str, float]:
        """The penalty weights that are not 1, by column."""
        weights = self.parts.solution.penalty.weights or ()
        return {self.parts.layout.names[k]: weight for k, weight in enumerate(weights) if weight != 1}

    def _about_bounds(self) -> Iterator[str]:
        parts = self.parts
        if bounds := parts.solution.penalty.bounds:
            same = " Least squares has the same bounds." if self.fit.ols_coef is not None else ""
            yield in_words(bounds, parts.estimate.coef, parts.layout.names) + same

    @property
    @abstractmethod
    def _has_penalised_slopes(self) -> bool: ...

    @abstractmethod
    def _method_keywords(self) -> dict[str, Any]:
        """The keywords of the call that only this method has."""

    @abstractmethod
    def _size_figures(self) -> dict[str, float]:
        """The figures for the model's size, which are printed after alpha."""

    @property
    def verdict(self) -> str:
        fit = self.fit
        selection = self._selection
        curve = selection.curve
        if curve is None or not selection.is_held_out:
            return without_held_out_error(self.SUBJECT, has_ols=fit.ols_coef is not None)
        return verdict(PairedErrors.of(self.SUBJECT, self.parts))

    def call(self) -> FitCall:
        selection = self._selection
        penalty = self.parts.solution.penalty
        keywords: dict[str, Any] = {}
        if selection.search_curve is None:
            keywords["alpha"] = selection.alpha
        elif not selection.is_default_grid:
            keywords["alpha"] = selection.search_curve.alphas.tolist()
        if penalty.standardize is not True:
            keywords["standardize"] = penalty.standardize
        if penalty.penalize_intercept:
            keywords["penalize_intercept"] = True
        if penalty.unpenalized:
            keywords["unpenalized"] = [self.parts.layout.names[k] for k in penalty.unpenalized]
        if penalty.weights:
            keywords["penalty_weights"] = self._weights
        if penalty.bounds:
            keywords["bounds"] = penalty.bounds.as_keyword(self.parts.layout.names)
        if selection.rule is not AlphaRule.MIN:
            keywords["rule"] = selection.rule.value
        return FitCall(self.FUNCTION, keywords | self._method_keywords() | folds_keywords(selection))

    def coefficient_headings(self) -> dict[str, str]:
        return {"coef": self.NAME, "ols_coef": "least squares"}

    def figures(self) -> dict[str, float]:
        fit = self.fit
        measure = "held-out MSE" if fit.is_held_out else "GCV"
        figures = {"n": fit.n, "alpha": fit.alpha, **self._size_figures(), "R-squared": fit.r2, measure: fit.mse}
        if not math.isnan(fit.ols_mse):
            figures["least squares"] = fit.ols_mse
        return figures

    def method_lines(self) -> Iterator[str]:
        yield f"{self._scope()}. {self._how_measured()}"
        yield from self._about_bounds()
        yield self.verdict

    def _scope(self) -> str:
        scope = f"The penalty is on {self._penalised_columns}"
        if self.parts.solution.penalty.penalize_intercept and self.fit.has_intercept:
            scope += ", the intercept included"
        if self._weights:
            scope += f", with weights ({listing(f'{name} {weight:g}' for name, weight in self._weights.items())})"
        return scope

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
        yield from super().notes()

    def _grid_notes(self) -> Iterator[str]:
        curve = self._selection.search_curve
        if curve is None:
            return
        best = self.fit.alpha_min
        lowest = curve.alphas.min()
        highest = curve.alphas.max()
        if self._selection.is_default_grid:
            if best == highest and self._has_penalised_slopes:
                measure = "Held-out error" if self.fit.is_held_out else "GCV"
                yield f"{measure} is least with the penalised slopes shrunk {self._how_far}."
        elif best and lowest < highest and best in (lowest, highest):
            side = "lower" if best == lowest else "upper"
            yield f"The best alpha is at the {side} edge of the grid given. Extend the grid, or leave alpha out."

    @property
    def _how_far(self) -> str:
        bounds = self.parts.solution.penalty.bounds
        return "as far as their bounds allow" if bounds else "to nothing: they do not help to predict"

    @property
    def variant(self) -> str:
        weighted = " with penalty weights" if self._weights else ""
        bounded = " within bounds" if self.parts.solution.penalty.bounds else ""
        return f"{self.NAME} on {self._penalised_columns}{weighted}{bounded}, alpha = {self.fit.alpha:.6g}"

    def settings(self) -> dict[str, str]:
        return {f"{self.NAME} alpha": number(self.fit.alpha)}

    def conclusions(self) -> Iterator[str]:
        yield self.verdict

    def slope_caveats(self) -> Iterator[str]:
        yield from self._about_bounds()

    def slope_plots(self) -> Iterator[Plot]:
        from leastwise.report.plots import coefficients as plots

        fit = self.fit
        if self._alphas_searched > 1:
            measure = "Error on held-out rows" if fit.is_held_out else "GCV, a formula on the training rows,"
            yield Plot(f"{measure} for each penalty. Lower is better.", partial(plots.cv_curve, fit))


def about_unconverged(method: str, alphas: Floats) -> Iterator[str]:
    """Yield a note on the alphas at which the method did not converge, if there are any."""
    if len(alphas):
        yield (
            f"The {method} did not converge at {counted(len(alphas), 'alpha')}, from {number(alphas.max())} down. "
            "Those have no held-out error, and could not be chosen."
        )


def folds_keywords(selection: Selection) -> dict[str, Any]:
    """The keywords that reproduce the folds. Folds that the data labels are a role, and need none here."""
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
