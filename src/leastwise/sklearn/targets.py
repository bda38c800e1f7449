"""The targets of one call to an estimator, and their fits. Several are fitted as one `Fits`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES, RESPONSE, SLOPES, X_COLUMNS
from leastwise.design.roles import Role
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import LeastwiseError
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.many.fits import Fits
from leastwise.many.passes.binding import with_response
from leastwise.many.solved.responses import SolvedResponses
from leastwise.many.summaries import ManySummary
from leastwise.model import options
from leastwise.model.fit import Fit
from leastwise.model.options import AlphaByResponse
from leastwise.model.summarize import summarize
from leastwise.model.summary import Summary, SummaryParts
from leastwise.passes.binding import Extras, unused_name
from leastwise.passes.folds import RandomFolds
from leastwise.validation.search import Curve


class Results(Sequence[Any]):
    """Each target's fit, as a list would hold it. One that is a member of a `Fits` is made when it is asked for."""

    def __init__(self, holders: Sequence[Fit | Fits]) -> None:
        """For each target: its fit, or the `Fits` that has it at that position."""
        self.holders = list(holders)

    def __len__(self) -> int:
        return len(self.holders)

    @overload
    def __getitem__(self, target: int) -> Any: ...
    @overload
    def __getitem__(self, target: slice) -> list[Any]: ...
    def __getitem__(self, target: int | slice) -> Any:
        if isinstance(target, slice):
            return [self[k] for k in range(len(self))[target]]
        holder = self.holders[target]
        return holder[range(len(self))[target]] if isinstance(holder, Fits) else holder

    def __repr__(self) -> str:
        return f"<{len(self):,} leastwise fits, one for each target>"

    def figures(self, name: str) -> Floats:
        """Each target's `coef`, `alpha` or `mse`."""
        by_target = (getattr(holder, name) for holder in self.holders)
        return np.array([value[k] if isinstance(self.holders[k], Fits) else value for k, value in enumerate(by_target)])

    def curves(self) -> list[Curve]:
        """Of each target's search, in the units of y."""
        curves = []
        for k, holder in enumerate(self.holders):
            run = parts_of(holder).run_at(k) if isinstance(holder, Fits) else None
            if run:
                solved, within = run
                assert isinstance(solved, SolvedResponses)
                curve = solved.selections[within].curve
                scale = solved.gram.coordinates.scale[solved.gram.q + within]
            else:
                parts = parts_of(self[k])
                curve = parts.solution.selection.curve
                scale = parts.estimate.coordinates.scale[RESPONSE]
            assert curve
            curves.append(replace(curve, mse=curve.mse / scale / scale))
        return curves

    def coefficients(self, *, intercept: bool) -> Floats:
        """(targets, 1 + features). Of all the slopes that fit equally well, those of least norm."""
        coef = self.figures("coef")
        if not intercept:
            coef = np.insert(coef, ONES, 0.0, axis=1)
        is_aliased = np.isnan(coef)
        if is_aliased.any():
            for pattern in np.unique(is_aliased, axis=0):
                alike = np.flatnonzero((is_aliased == pattern).all(axis=1))
                coef[alike] = _shortest(coef[alike], parts_of(self[int(alike[0])]).estimate, intercept=intercept)
        return coef


def _shortest(coef: Floats, estimate: Estimate, *, intercept: bool) -> Floats:
    """For targets whose aliased columns are those of the `estimate`."""
    coef = np.nan_to_num(coef)
    aliased = np.flatnonzero(np.isnan(estimate.coef[SLOPES])) + 1
    if len(aliased) and not estimate.is_wide:
        # Each row of `idle` is a change in the slopes that moves no fitted value. The part along them is taken out.
        idle = estimate.factor.basis.hi[aliased, X_COLUMNS] * estimate.coordinates.scale[X_COLUMNS]
        change = np.linalg.lstsq(idle.T, coef[:, SLOPES].T)[0].T @ idle
        coef[:, SLOPES] -= change
        if intercept:
            coef[:, ONES] += change @ estimate.moments.mean[X_COLUMNS]
    return coef


@dataclass(frozen=True)
class Targets:
    """The `arguments` of each call that fits them: one call for all `count`, or one for each."""

    count: int
    arguments: list[tuple[Any, ...]]
    options: dict[str, Any]

    def fitted(self, call: Callable[..., Any], **keywords: Any) -> Results:
        """`call` is `ols`, `ridge` or `lasso`."""
        keywords = self.options | keywords
        alpha = keywords.get("alpha")
        if len(self.arguments) == self.count:
            by_target = [{"alpha": each} for each in alpha] if isinstance(alpha, AlphaByResponse) else [{}] * self.count
            return Results([call(*each, **keywords | own) for each, own in zip(self.arguments, by_target, strict=True)])
        fits = call(*self.arguments[0], **keywords)
        if fits.failed:
            target, reason = next(iter(fits.failed.items()))
            raise LeastwiseError(f"The target {target} cannot be fitted. {reason}")
        return Results([fits] * self.count)


def with_more_rows(
    earlier: Results | None, X: Any, y: Any, summing: dict[str, Any], fitting: dict[str, Any]
) -> Targets:
    """Summaries of these rows and those behind the `earlier` fits. The last two are keywords, for each step."""
    count = y.shape[1]
    first = earlier.holders[0] if earlier else None
    if count > 1 and (earlier is None or all(holder is first for holder in earlier.holders)):
        plan = options.fold_plan(summing.get("cv"), None, summing.get("seed", 0))
        assert plan is None or isinstance(plan, RandomFolds)
        parts = parts_of(first) if isinstance(first, Fits) else None
        many = ManySummary.of(X, y, Extras(weights=summing["weights"]), plan, parts, intercept=summing["intercept"])
        if many:
            return Targets(count, [(many,)], fitting)
    arguments = []
    for k, target in enumerate(y.T):
        after = _so_far(earlier[k], summing.get("cv"), _response_of(X)) if earlier else None
        arguments.append((summarize(X, target, after=after, **summing),))
    return Targets(count, arguments, fitting)


def _response_of(X: Any) -> NumericTerm:
    """As `summarize` names one target."""
    name = unused_name("y", X if isinstance(X, dict) else ())
    return NumericTerm(name, Name(name))


def _so_far(result: Fit, folds: int | None, response: NumericTerm) -> Summary:
    """The rows behind a result, as a weighted summary: a row without a weight has weight 1."""
    grams = parts_of(result).grams
    if grams is None or not grams.by_fold:
        raise LeastwiseError(
            "An iterative fit, or one on more columns than rows, keeps no summary to add to. "
            "Use partial_fit from the start."
        )
    roles = replace(grams.layout.spec.roles, weights=Role("weights", is_given=True))
    spec = replace(with_response(grams.layout.spec, response), roles=roles)
    inputs = {name: grams.layout.inputs.get(name, "number") for name in spec.predictor_inputs + spec.response_inputs}
    plan = RandomFolds(folds, seed=0) if folds else None
    return Summary(SummaryParts(replace(grams, layout=replace(grams.layout, spec=spec, inputs=inputs)), plan))
