"""scikit-learn estimators, with its meaning of alpha, its attribute names and no standardising by default.

The full leastwise result is `result_`: one fit, or a sequence of them for several targets. The classes are defined here
so that their pickles name only this public module. `base` has what they share, and `pickling` the sums that their
pickles keep for `partial_fit`.
"""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError
from leastwise.least_squares.call import ols
from leastwise.model.options import AlphaByResponse
from leastwise.passes import guards
from leastwise.penalised.lasso.call import lasso
from leastwise.penalised.ridge.call import ridge
from leastwise.sklearn.base import CrossValidated, Linear, Results, Targets
from leastwise.validation.search import require_few_alphas

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]

_VANISHING_ALPHA = 1e-300  # at which ridge is minimum-norm least squares
_SHARED_GRID = 100  # alphas that span the default grids of all the targets


class LinearRegression(Linear):
    """Least squares. Where columns are aliased, `coef_` is the minimum-norm solution, as in scikit-learn.

    On dense data with 100 columns or more, and no more rows than that, `result_` is ridge at a vanishing alpha.
    """

    _FLAT_COEF = False

    def __init__(self, *, fit_intercept: bool = True) -> None:
        self.fit_intercept = fit_intercept

    def _fit_all(self, targets: Targets) -> Results:
        if targets.is_wide:
            results = targets.fitted(ridge, alpha=_VANISHING_ALPHA, standardize=False)
        else:
            results = targets.fitted(ols)
        rank = round(parts_of(results[0]).estimate.rank)
        self.rank_ = rank - 1 if self.fit_intercept else rank
        return results


class Ridge(Linear):
    """Ridge at a given `alpha`: one number, or one for each target. `solver` is as for `leastwise.ridge`."""

    def __init__(
        self, alpha: Any = 1.0, *, fit_intercept: bool = True, standardize: bool = False, solver: str = "auto"
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.standardize = standardize
        self.solver = solver

    def _fit_all(self, targets: Targets) -> Results:
        require_few_alphas(self.alpha, targets.count)
        if self.alpha is None or np.size(self.alpha) not in (1, targets.count):
            raise LeastwiseError("alpha needs one number, or one for each target. To search, use RidgeCV.")
        alphas = np.ravel(self.alpha)
        alpha = alphas[0] if len(alphas) == 1 else AlphaByResponse(alphas)
        return targets.fitted(ridge, alpha=alpha, standardize=self.standardize, solver=self.solver)


class RidgeCV(CrossValidated):
    """Ridge with `alpha_` chosen for the least held-out squared error, whose negative is `best_score_`.

    alphas: the grid; None makes one from the data.
    cv: None for leave-one-out, a number of folds (shuffled by `random_state`), "gcv", "forward", any splitter,
        or an iterable of splits. `partial_fit` exists with a number or "gcv", which need no rows kept.
    alpha_per_target: choose for each target, not one alpha for all.
    solver: as for `leastwise.ridge`. The iterative one has no leave-one-out, so with it, and on sparse data that is
        too large for the direct one, None for `cv` means 10 folds.
    """

    alpha_: Any
    best_score_: Any

    def __init__(
        self,
        alphas: Any = None,
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        standardize: bool = False,
        alpha_per_target: bool = False,
        random_state: Any = 0,
        solver: str = "auto",
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.standardize = standardize
        self.alpha_per_target = alpha_per_target
        self.random_state = random_state
        self.solver = solver

    def _default_cv(self, X: Any) -> int | str:
        is_too_large = not (isinstance(X, np.ndarray) or guards.can_solve_directly(*X.shape))
        if self.solver == "iterative" or (self.solver == "auto" and is_too_large):
            return guards.USUAL_FOLDS
        return "loo"

    def _fit_all(self, targets: Targets) -> Results:
        def searched(grid: Any) -> Results:
            return targets.fitted(ridge, alpha=grid, standardize=self.standardize, solver=self.solver)

        require_few_alphas(self.alphas)
        results = searched(None if self.alphas is None else np.ravel(self.alphas))
        if len(results) > 1 and not self.alpha_per_target:
            # One alpha for all is chosen by the sum of their errors, which needs one grid.
            if self.alphas is None:
                ends = np.concatenate([curve.alphas for curve in results.curves()])
                results = searched(np.geomspace(ends.min(), ends.max(), _SHARED_GRID))
            curves = results.curves()
            results = searched([curves[0].alphas[np.nanargmin(sum(curve.mse for curve in curves))]])
        alphas = results.figures("alpha")
        scores = -results.figures("mse")
        if self.alpha_per_target and len(results) > 1:
            self.alpha_ = alphas
            self.best_score_ = scores
        else:
            self.alpha_ = float(alphas[0])
            self.best_score_ = float(scores.mean())
        return results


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
