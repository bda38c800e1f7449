"""RidgeCV's search by a scorer, and its leave-one-out results. Both need held-out predictions, not only their sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, missing_extra
from leastwise.penalised.ridge.call import ridge
from leastwise.sklearn.base import Sample

try:
    from sklearn.base import BaseEstimator, RegressorMixin
    from sklearn.metrics import check_scoring
    from sklearn.model_selection import PredefinedSplit
except ImportError as error:
    raise missing_extra("sklearn", error) from error


class _Echo(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """A regressor that predicts its input, so that a scorer can judge predictions that are already made."""

    def predict(self, X: Any) -> Any:
        return X


def scorer_for(model: Any) -> Any:
    """The scorer that a model's `scoring` names."""
    return check_scoring(model, model.scoring)


def left_out_predictions(sample: Sample, grid: Floats, keywords: dict[str, Any]) -> Floats:
    """The (rows, targets, alphas) predictions, each by `ridge` with these keywords on all the other rows."""
    predictions = np.empty((*sample.targets.shape, len(grid)))
    for target, position in np.ndindex(predictions.shape[1:]):
        y = sample.targets[:, target]
        fit = ridge(sample.X, y, alpha=grid[position], **keywords)
        held_out = fit.held_out_predictions(sample.X, y, weights=sample.weights)
        if sample.weights is not None and not sample.weights.all():  # the fit itself leaves out a row of weight 0
            slopes = np.nan_to_num(fit.coef)
            fitted = sample.X @ slopes[1:] + slopes[0] if keywords["intercept"] else sample.X @ slopes
            held_out = np.where(sample.weights > 0, held_out, fitted)
        predictions[:, target, position] = held_out
    return predictions


def squared_errors(sample: Sample, predictions: Floats) -> Floats:
    """The weighted squared errors of (rows, targets, alphas) predictions."""
    errors = np.square(predictions - sample.targets[..., None])
    return np.asarray(errors if sample.weights is None else errors * sample.weights[:, None, None])


def scores_of(predictions: Floats, sample: Sample, scorer: Any, *, per_target: bool) -> Floats:
    """The scores of (rows, targets, alphas) predictions: (targets, alphas), or (1, alphas) for all together."""
    if per_target:
        pairs = list(zip(sample.targets.T, predictions.T.swapaxes(0, 1), strict=True))
    else:
        pairs = [(sample.y, np.moveaxis(predictions, -1, 0).reshape(-1, *sample.y.shape))]
    return np.array([[_score(scorer, _Echo(), each, y, sample.for_scorer) for each in path] for y, path in pairs])


def scores_over_splits(model: Any, sample: Sample, grid: Floats, scorer: Any, keywords: dict[str, Any]) -> Floats:
    """The (1, alphas) mean scores of a `Ridge`, refitted on each of the splits that these keywords of `ridge` make."""
    by_split = []
    for train, test in _splits(sample, grid, keywords):
        training = (sample.X[train], sample.y[train], None if sample.weights is None else sample.weights[train])
        held_out = (sample.X[test], sample.y[test])
        metadata = {
            name: np.asarray(value)[test] if np.shape(value)[:1] == sample.y.shape[:1] else value
            for name, value in sample.for_scorer.items()
        }
        fits = (model.set_params(alpha=alpha).fit(*training) for alpha in grid)
        by_split.append([_score(scorer, fit, *held_out, metadata) for fit in fits])
    return np.asarray(np.mean(by_split, axis=0, keepdims=True))


def _splits(sample: Sample, grid: Floats, keywords: dict[str, Any]) -> list[Any]:
    cv = keywords.get("cv")
    if isinstance(cv, list):
        return cv
    if isinstance(cv, str):
        raise LeastwiseError(f"scoring cannot be used with cv={cv!r}. Give a number of folds, or a splitter.")
    labels = keywords.get("folds")
    if labels is None:
        rows = (sample.X, sample.targets[:, 0])
        labels = ridge(*rows, alpha=grid.max(), **keywords).folds(*rows, weights=sample.weights)
    return list(PredefinedSplit(labels).split())


def _score(scorer: Any, model: Any, X: Any, y: Any, metadata: dict[str, Any]) -> float:
    try:
        return float(scorer(model, X, y, **metadata))
    except TypeError as error:
        if "sample_weight" not in str(error):
            raise
        raise LeastwiseError("scoring takes no sample_weight. Give a scorer that does, or no weights.") from error
