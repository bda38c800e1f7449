"""Ridge regression as course exercises define it."""

from __future__ import annotations

from typing import Any

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.penalised.ridge.call import ridge
from leastwise.penalised.ridge.result import RidgeFit


class RidgeRegression:
    """Ridge regression that solves (X'X + Lambda I) w = X'y, with a column of ones first in X.

    Unlike `leastwise.ridge`, it penalises the intercept with the rest and does not scale the columns.

    >>> from leastwise.textbook import RidgeRegression
    >>> RidgeRegression().fit([[1], [2], [3]], [1, 2, 3], Lambda=1).w.round(2).tolist()
    [0.25, 0.83]
    """

    result: RidgeFit | None = None

    def fit(self, X: Any, y: Any, Lambda: float) -> RidgeRegression:
        """Fit, and store the weights in `w`. Returns the model itself."""
        self.result = ridge(X, y, alpha=Lambda, standardize=False, penalize_intercept=True)
        return self

    @property
    def w(self) -> Floats:
        """The weights, the intercept first."""
        return self._fitted().coef

    def predict(self, X: Any) -> Any:
        """The predictions w[0] + X @ w[1:]."""
        return self._fitted().predict(X)

    def score(self, X: Any, y: Any) -> float:
        """R-squared of the predictions for X, about the mean of this y."""
        return self._fitted().score(X, y)

    def _fitted(self) -> RidgeFit:
        if self.result is None:
            raise LeastwiseError("The model is not fitted yet. Call fit(X, y, Lambda) first.")
        return self.result
