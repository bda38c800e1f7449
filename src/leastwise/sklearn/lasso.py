"""The lasso and the elastic net as scikit-learn estimators. They solve exactly, so they take no `tol` or `max_iter`."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.penalised.lasso.call import lasso
from leastwise.sklearn.base import CrossValidated, Linear
from leastwise.sklearn.targets import Results, Targets
from leastwise.validation.search import require_few_alphas


class ElasticNet(Linear):
    """The elastic net at a given `alpha`. `positive` allows no coefficient below zero."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        positive: bool = False,
        standardize: bool = False,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.positive = positive
        self.standardize = standardize

    def _fit_all(self, targets: Targets) -> Results:
        require_few_alphas(self.alpha)
        if self.alpha is None or np.ndim(self.alpha):
            raise LeastwiseError(f"alpha needs one number. To search, use {type(self).__name__}CV.")
        options = {"l1_ratio": self.l1_ratio, "positive": self.positive, "standardize": self.standardize}
        return targets.fitted(lasso, alpha=self.alpha, **options)


class Lasso(ElasticNet):
    """The lasso at a given `alpha`. `positive` allows no coefficient below zero."""

    def __init__(
        self, alpha: float = 1.0, *, fit_intercept: bool = True, positive: bool = False, standardize: bool = False
    ) -> None:
        super().__init__(alpha, l1_ratio=1.0, fit_intercept=fit_intercept, positive=positive, standardize=standardize)


class ElasticNetCV(CrossValidated):
    """The elastic net with `alpha_` chosen for the least held-out squared error, whose negative is `best_score_`.

    l1_ratio: one number, or a list from which `l1_ratio_` is chosen too.
    alphas: the grid; None makes one from the data. `alphas_` is the grid that was searched, from its largest.
    cv: as for `RidgeCV`, but None means 10 folds.

    Each of several targets gets its own alpha.
    """

    _SCALAR_INTERCEPT = True

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        alphas: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        positive: bool = False,
        standardize: bool = False,
        random_state: Any = 0,
    ) -> None:
        self.l1_ratio = l1_ratio
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.positive = positive
        self.standardize = standardize
        self.random_state = random_state

    def _fit_all(self, targets: Targets) -> Results:
        if isinstance(self.alphas, Integral):
            raise LeastwiseError("alphas is the grid itself, not its size. Give a list, or None for 100 from the data.")
        if not np.size(self.l1_ratio):
            raise LeastwiseError("l1_ratio is empty. Give a number from 0 to 1, or a list of them.")
        require_few_alphas(self.alphas)
        grid = None if self.alphas is None else np.ravel(self.alphas)
        options = {"alpha": grid, "positive": self.positive, "standardize": self.standardize}
        ratios = np.ravel(self.l1_ratio).astype(np.float64)
        by_ratio = [targets.fitted(lasso, l1_ratio=ratio, **options) for ratio in ratios.tolist()]
        best = np.argmin([each.figures("mse") for each in by_ratio], axis=0)
        results = Results([by_ratio[ratio].holders[target] for target, ratio in enumerate(best)])
        grids = [np.sort(curve.alphas)[::-1] for curve in results.curves()]
        self.alpha_ = _one_or_each(results.figures("alpha"))
        self.l1_ratio_ = _one_or_each(ratios[best])
        self.best_score_ = _one_or_each(-results.figures("mse"))
        self.alphas_ = grids[0] if len(grids) == 1 else grids
        return results


class LassoCV(ElasticNetCV):
    """The lasso with `alpha_` chosen by cross-validation. Its keywords and attributes are those of `ElasticNetCV`."""

    def __init__(
        self,
        *,
        alphas: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        positive: bool = False,
        standardize: bool = False,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            l1_ratio=1.0,
            alphas=alphas,
            fit_intercept=fit_intercept,
            cv=cv,
            positive=positive,
            standardize=standardize,
            random_state=random_state,
        )


def _one_or_each(by_target: Floats) -> Any:
    return float(by_target[0]) if len(by_target) == 1 else by_target
