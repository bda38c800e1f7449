"""What the scikit-learn estimators share: validation, `partial_fit`, prediction, and the choice of folds."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.sparse import issparse

from leastwise.core.jit import Floats
from leastwise.core.numbering import ONES, SLOPES
from leastwise.errors import LeastwiseError, missing_extra
from leastwise.passes import guards
from leastwise.sklearn.targets import Results, Targets, with_more_rows
from leastwise.sources.sparse import validated
from leastwise.validation.schemes import FEWEST_UNITS

try:
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted, validate_data

    from leastwise.sklearn.splitters import fold_keywords, seed_of
except ImportError as error:
    raise missing_extra("sklearn", error) from error


@dataclass(frozen=True)
class Sample:
    """As scikit-learn validated it."""

    X: Any
    y: Any
    weights: Floats | None

    @property
    def targets(self) -> Any:
        """(n, targets)."""
        return self.y.reshape(len(self.y), -1)


def _safe_to_convert(values: Any, name: str) -> Any:
    """scikit-learn converts a sparse matrix without checking its indices."""
    return validated(values, name) if issparse(values) else values


class Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool

    # What a y of shape (n, 1) gives. scikit-learn's estimators differ in this, and each of ours follows its namesake.
    _FLAT_COEF: ClassVar[bool] = True
    _SCALAR_INTERCEPT: ClassVar[bool] = False

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh. As in scikit-learn, NaN is refused."""
        return self._fit_afresh(self._validated(X, y, sample_weight, reset=True), {})

    def _fit_afresh(self, sample: Sample, folds: dict[str, Any]) -> Self:
        options = {"weights": sample.weights, "intercept": self.fit_intercept} | folds
        targets = Targets(sample.targets.shape[1], [(self._named(sample.X), sample.targets)], options)
        return self._store(self._fit_all(targets), sample.y.ndim)

    @available_if(lambda self: self._can_continue())  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The outcome equals `fit` on these and all the earlier ones."""
        earlier = self._results() if hasattr(self, "result_") else None
        sample = self._validated(X, y, sample_weight, reset=not earlier)
        count = sample.targets.shape[1]
        if earlier and len(earlier) != count:
            raise LeastwiseError(f"y has {count} targets, and had {len(earlier)} before. Give the same ones.")
        cv = getattr(self, "cv", None)
        options: dict[str, Any] = {"cv": cv, "seed": seed_of(self.random_state)} if isinstance(cv, Integral) else {}

        # Summaries add only if both have weights, and a later call may bring some.
        weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
        options |= {"weights": weights, "intercept": self.fit_intercept}
        fitting = {} if cv is None else {"cv": cv}
        targets = with_more_rows(earlier, self._named(sample.X), sample.targets, options, fitting)
        return self._store(self._fit_all(targets), sample.y.ndim)

    def predict(self, X: Any) -> Any:
        """X @ coef_.T + intercept_."""
        check_is_fitted(self)
        X = validate_data(self, _safe_to_convert(X, "X"), accept_sparse="csr", reset=False)
        return X @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _validated(self, X: Any, y: Any, weights: Any, *, reset: bool) -> Sample:
        X = _safe_to_convert(X, "X")
        y = _safe_to_convert(y, "y")
        X, y = validate_data(self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True, reset=reset)
        y = y.toarray() if hasattr(y, "toarray") else y
        if weights is not None:
            weights = np.asarray(weights, dtype=np.float64)
            weights = np.full(len(y), weights) if weights.ndim == 0 else weights
            if np.isnan(weights).any() or not weights.any():
                raise LeastwiseError("sample_weight must hold no NaN, and at least one weight that is not zero.")
        return Sample(X, y, weights)

    def _named(self, X: Any) -> Any:
        """Every feature is a number with one coefficient. Booleans by name would be read as categories."""
        if not (hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray)):
            return X
        numbers = X.view(np.uint8) if X.dtype == np.bool_ else X
        return dict(zip(self.feature_names_in_, numbers.T, strict=True))

    def _store(self, results: Results, y_dimensions: int) -> Self:
        self.result_ = results[0] if y_dimensions == 1 else results
        coef = results.coefficients(intercept=self.fit_intercept)
        is_column = y_dimensions > 1 and len(results) == 1
        is_flat = y_dimensions == 1 or (is_column and self._FLAT_COEF)
        is_scalar = y_dimensions == 1 or (is_column and self._SCALAR_INTERCEPT)
        self.coef_ = coef[0, SLOPES] if is_flat else coef[:, SLOPES]
        intercept = coef[0, ONES] if is_scalar else coef[:, ONES]
        self.intercept_ = intercept if self.fit_intercept else 0.0
        return self

    def _results(self) -> Results:
        return self.result_ if isinstance(self.result_, Results) else Results([self.result_])

    def _can_continue(self) -> bool:
        return True

    def _fit_all(self, targets: Targets) -> Results:
        raise NotImplementedError


class CrossValidated(Linear):
    """An estimator that chooses alpha. `cv=None` stands for its `_default_cv`."""

    cv: Any
    random_state: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit afresh. `groups` goes to a splitter such as GroupKFold."""
        sample = self._validated(X, y, sample_weight, reset=True)
        if len(sample.y) < FEWEST_UNITS:
            raise LeastwiseError("Choosing alpha needs two rows or more, and there is 1 sample.")
        cv = self._default_cv(sample.X) if self.cv is None else self.cv
        return self._fit_afresh(sample, fold_keywords(cv, self.random_state, sample.X, sample.y, groups))

    def _can_continue(self) -> bool:
        return isinstance(self.cv, Integral) or self.cv == "gcv"

    def _default_cv(self, X: Any) -> int | str:
        return guards.USUAL_FOLDS
