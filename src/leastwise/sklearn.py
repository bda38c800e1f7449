"""scikit-learn estimators, with its meaning of alpha, its attribute names and no standardising by default.

The full leastwise result is `result_`: one fit, or a list of them for several targets.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from leastwise import api
from leastwise.core.jit import Floats
from leastwise.design.roles import Role
from leastwise.errors import LeastwiseError, missing_extra
from leastwise.passes.folds import RandomFolds
from leastwise.results.fit import Fit
from leastwise.results.parts import parts_of
from leastwise.results.ridge import RidgeFit
from leastwise.results.summary import Summary, SummaryParts

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.model_selection import check_cv
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("sklearn", error) from error

__all__ = ["LinearRegression", "Ridge", "RidgeCV"]


class _Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh. As in scikit-learn, NaN is refused."""
        X, y, weights = self._validated(X, y, sample_weight, reset=True)
        options = {"weights": weights, "intercept": self.fit_intercept} | self._folds(X, y)
        return self._store(self._fit_all([(self._named(X), target) for target in _targets(y)], options), y.ndim)

    @available_if(lambda self: self._can_continue())  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The outcome equals `fit` on these and all the earlier ones."""
        earlier = self._results() if hasattr(self, "result_") else []
        X, y, weights = self._validated(X, y, sample_weight, reset=not earlier)
        if earlier and len(earlier) != len(_targets(y)):
            raise LeastwiseError(
                f"y has {len(_targets(y))} targets, and had {len(earlier)} before. Give the same ones."
            )
        cv = getattr(self, "cv", None)
        options = {"cv": cv, "seed": self.random_state} if isinstance(cv, Integral) else {}
        options |= {"weights": np.ones(len(y)) if weights is None else weights, "intercept": self.fit_intercept}
        summaries = [
            api.summarize(
                self._named(X), target, after=_so_far(earlier[k], options.get("cv", 0)) if earlier else None, **options
            )
            for k, target in enumerate(_targets(y))
        ]
        return self._store(self._fit_all([(summary,) for summary in summaries], {}), y.ndim)

    def predict(self, X: Any) -> Any:
        """X @ coef_.T + intercept_."""
        check_is_fitted(self)
        return validate_data(self, X, accept_sparse="csr", reset=False) @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, y: Any, weights: Any, reset: bool) -> tuple[Any, Any, Any]:
        X, y = validate_data(self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True, reset=reset)
        if weights is not None:
            weights = np.asarray(weights, dtype=np.float64)
            weights = np.full(len(y), weights) if weights.ndim == 0 else weights
            if np.isnan(weights).any() or not weights.any():
                raise LeastwiseError("sample_weight must hold no NaN, and at least one weight that is not zero.")
        return X, y, weights

    def _named(self, X: Any) -> Any:
        """Every feature is a number with one coefficient. Booleans by name would be read as categories."""
        if not (hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray)):
            return X
        numbers = X.view(np.uint8) if X.dtype == np.bool_ else X
        return dict(zip(self.feature_names_in_, numbers.T, strict=True))

    def _store(self, results: list[Any], y_dimensions: int) -> Self:
        self.result_ = results[0] if y_dimensions == 1 else results
        coef = np.array([_shortest(result) for result in results])
        coef = coef[0] if y_dimensions == 1 else coef
        self.coef_, self.intercept_ = coef[..., 1:], coef[..., 0][()]
        return self

    def _results(self) -> list[Any]:
        return self.result_ if isinstance(self.result_, list) else [self.result_]

    def _can_continue(self) -> bool:
        return True

    def _folds(self, X: Any, y: Any) -> dict[str, Any]:
        return {}

    def _fit_all(self, inputs: list[tuple[Any, ...]], options: dict[str, Any]) -> list[Any]:
        raise NotImplementedError


class LinearRegression(_Linear):
    """Least squares. Where columns are aliased, `coef_` is the shortest solution, as in scikit-learn."""

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _fit_all(self, inputs: list[tuple[Any, ...]], options: dict[str, Any]) -> list[Any]:
        results = [api.ols(*arguments, **options) for arguments in inputs]
        rank = round(parts_of(results[0]).estimate.rank)
        self.rank_ = rank - 1 if self.fit_intercept else rank
        return results


class Ridge(_Linear):
    """Ridge at a given `alpha`: one number, or one for each target."""

    def __init__(self, alpha: Any = 1.0, *, fit_intercept: bool = True, standardize: bool = False) -> None:
        self.alpha, self.fit_intercept, self.standardize = alpha, fit_intercept, standardize

    def _fit_all(self, inputs: list[tuple[Any, ...]], options: dict[str, Any]) -> list[Any]:
        if self.alpha is None or np.size(self.alpha) not in (1, len(inputs)):
            raise LeastwiseError("alpha needs one number, or one for each target. To search, use RidgeCV.")
        alphas = np.broadcast_to(np.ravel(self.alpha), len(inputs))
        return [
            api.ridge(*arguments, alpha=alpha, standardize=self.standardize, **options)
            for arguments, alpha in zip(inputs, alphas, strict=True)
        ]


class RidgeCV(_Linear):
    """Ridge with `alpha_` chosen for the least held-out squared error, whose negative is `best_score_`.

    alphas: the grid; None makes one from the data.
    cv: None for leave-one-out, a number of folds (shuffled by `random_state`), "gcv", or a splitter whose
        test sets share out the rows. `partial_fit` exists with a number or "gcv", which need no rows kept.
    alpha_per_target: choose for each target, not one alpha for all.
    """

    alpha_: Any
    best_score_: Any

    def __init__(
        self, alphas: Any = None, *, fit_intercept: bool = True, cv: Any = None, standardize: bool = False,
        alpha_per_target: bool = False, random_state: int = 0,
    ) -> None:  # fmt: skip
        self.alphas, self.fit_intercept, self.cv, self.standardize = alphas, fit_intercept, cv, standardize
        self.alpha_per_target, self.random_state = alpha_per_target, random_state

    def _can_continue(self) -> bool:
        return isinstance(self.cv, Integral) or self.cv == "gcv"

    def _folds(self, X: Any, y: Any) -> dict[str, Any]:
        if len(y) < 2:
            raise LeastwiseError("Choosing alpha needs two rows or more, and there is 1 sample.")
        if self.cv is None or isinstance(self.cv, Integral | str):
            return {}
        labels, uses = np.zeros(len(y), dtype=np.int64), np.zeros(len(y))
        for k, (train, test) in enumerate(check_cv(self.cv).split(X, y)):
            labels[test] = k
            uses[test] += 1 if len(train) + len(test) == len(y) else np.nan
        if (uses != 1).any():
            raise LeastwiseError(
                "cv must hold out each row once and train on the rest, as KFold does. For others use GridSearchCV."
            )
        return {"folds": labels}

    def _fit_all(self, inputs: list[tuple[Any, ...]], options: dict[str, Any]) -> list[Any]:
        options = options | {"standardize": self.standardize, "seed": self.random_state}
        options |= {} if "folds" in options else {"cv": self.cv or "loo"}

        def searched(grid: Any) -> list[RidgeFit]:
            return [api.ridge(*arguments, alpha=grid, **options) for arguments in inputs]

        results = searched(None if self.alphas is None else np.ravel(self.alphas))
        if len(results) > 1 and not self.alpha_per_target:
            if self.alphas is None:
                ends = np.concatenate([result.path["alpha"] for result in results])
                results = searched(np.geomspace(ends.min(), ends.max(), 100))
            errors = sum(result.cv["mse"] for result in results if result.cv)
            results = searched([results[0].path["alpha"][np.nanargmin(errors)]])
        alphas, scores = (np.array([result.alpha for result in results]), -np.array([result.mse for result in results]))
        separate = self.alpha_per_target and len(results) > 1
        self.alpha_, self.best_score_ = (alphas, scores) if separate else (float(alphas[0]), float(scores.mean()))
        return results


def _targets(y: Any) -> Any:
    return y.reshape(len(y), -1).T


def _so_far(result: Fit, folds: int) -> Summary:
    """The rows behind a result, as a weighted summary: a row without a weight has weight 1."""
    grams = parts_of(result).grams
    if grams is None or not grams.by_fold:
        raise LeastwiseError(
            "A fit on more columns than rows keeps no summary to add to. Use partial_fit from the start."
        )
    roles = replace(grams.layout.spec.roles, weights=Role("weights", is_given=True))
    plan = RandomFolds(folds, seed=0) if folds else None
    return Summary(SummaryParts(replace(grams, layout=grams.layout.with_roles(roles)), plan))


def _shortest(result: Fit) -> Floats:
    """The intercept and the slopes. Of all the slopes that fit equally well, those of least norm."""
    estimate = parts_of(result).estimate
    coef = np.nan_to_num(estimate.coef)
    aliased = np.flatnonzero(np.isnan(estimate.coef[1:])) + 1
    if len(aliased) and estimate.ldl:
        idle = estimate.ldl.basis.hi[aliased, 1:-1] * estimate.coordinates.scale[1:-1]
        change = idle.T @ np.linalg.lstsq(idle.T, coef[1:])[0]
        coef[1:] -= change
        if result.has_intercept:
            coef[0] += change @ estimate.moments.mean[1:-1]
    return coef
