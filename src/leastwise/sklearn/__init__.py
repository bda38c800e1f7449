"""scikit-learn estimators, with its arguments, its meaning of alpha, its attributes and no standardising by default.

Arguments that only tune one of scikit-learn's solvers, such as `max_iter`, are accepted and do nothing. The full
leastwise result is `result_`: one fit, or a sequence of them for several targets. A pickle keeps it if `pickle_result`
is True, or is "auto" and the last fit was by `partial_fit`.

The classes are defined here so that their pickles name only this public module. `base` has what they share.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_matrix

from leastwise.access import parts_of
from leastwise.caching import cached_property
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, checked_bool, one_of, quoted
from leastwise.least_squares.call import ols
from leastwise.model.options import AlphaByResponse
from leastwise.passes import guards
from leastwise.penalised.lasso.call import lasso
from leastwise.penalised.lasso.elastic_net import GRID_SIZE, USUAL_RANGE
from leastwise.penalised.ridge.call import Solver, ridge
from leastwise.sklearn import attributes, scoring
from leastwise.sklearn.base import CrossValidated, Linear, Results, Targets
from leastwise.validation.search import require_few_alphas

__all__ = ["ElasticNet", "ElasticNetCV", "Lasso", "LassoCV", "LinearRegression", "Ridge", "RidgeCV"]

_VANISHING_ALPHA = 1e-300  # at which ridge is minimum-norm least squares
_OVERWHELMING_ALPHA = 1e150  # at which the lasso keeps no term
_SHARED_GRID = 100  # alphas that span the default grids of all the targets
_USUAL_TOL = 1e-6
_THEIR_SOLVERS = ("svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")


class LinearRegression(Linear):
    """Least squares. Where columns are aliased, `coef_` is the minimum-norm solution, as in scikit-learn.

    `positive` allows no coefficient below zero. On dense data with 100 columns or more, and no more rows than that,
    `result_` is ridge at a vanishing alpha.
    """

    _FLAT_COEF = False
    _LAZY = ("singular_",)

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = _USUAL_TOL,
        n_jobs: int | None = None,
        positive: bool = False,
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())

    @cached_property
    def singular_(self) -> Floats:
        """The singular values of X, weighted and centred. As in scikit-learn, a `positive` fit has none."""
        if "rank_" not in vars(self):
            raise AttributeError("singular_ needs a fit, without positive=True.")
        return attributes.singular_values(self._results()[0])

    def _fit_all(self, targets: Targets) -> Results:
        if checked_bool("positive", self.positive):
            self.__dict__.pop("rank_", None)
            return targets.fitted(ols, bounds=(0, None))
        if targets.is_wide:
            results = targets.fitted(ridge, alpha=_VANISHING_ALPHA, standardize=False)
        else:
            results = targets.fitted(ols)
        rank = round(parts_of(results[0]).estimate.rank)
        rank -= bool(self.fit_intercept)
        if self.tol > _USUAL_TOL and rank:
            values = attributes.singular_values(results[0])
            if values[rank - 1] < self.tol * values[0]:
                raise LeastwiseError(
                    f"tol={self.tol:g} asks to drop the least singular values of X, which leastwise does not do. "
                    "Leave tol out, or use Ridge to shrink them."
                )
        self.rank_ = rank
        return results


class Ridge(Linear):
    """Ridge at a given `alpha`: one number, or one for each target. `positive` allows no coefficient below zero.

    `solver` is as for `leastwise.ridge`, and each of scikit-learn's names means "auto".
    """

    _LAZY = ("solver_",)

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        solver: str = "auto",
        positive: bool = False,
        random_state: Any = None,
        standardize: bool = False,
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())

    @cached_property
    def solver_(self) -> str:
        """The solver that was used: "direct" or "iterative"."""
        return str(self._results()[0].solver)

    def _fit_all(self, targets: Targets) -> Results:
        require_few_alphas(self.alpha, targets.count)
        if self.alpha is None or np.size(self.alpha) not in (1, targets.count):
            raise LeastwiseError("alpha needs one number, or one for each target. To search, use RidgeCV.")
        alphas = np.ravel(self.alpha)
        alpha = alphas[0] if len(alphas) == 1 else AlphaByResponse(alphas)
        options = {"alpha": alpha, "standardize": self.standardize, "solver": _our_solver(self.solver)}
        if checked_bool("positive", self.positive):
            options["bounds"] = (0, None)
        results = targets.fitted(ridge, **options)
        self.n_iter_ = np.ones(targets.count, dtype=np.int64)
        return results


class RidgeCV(CrossValidated):
    """Ridge with `alpha_` chosen for the least held-out squared error, whose negative is `best_score_`.

    alphas: the grid; None makes one from the data.
    scoring: a scorer or its name, to choose by in the place of that error. It refits for each alpha and split.
    cv: None for leave-one-out, a number of folds (shuffled by `random_state`), "gcv", "forward", any splitter,
        or an iterable of splits. `partial_fit` exists with a number or "gcv", which need no rows kept.
    store_cv_results: keep in `cv_results_` each row's leave-one-out squared error at each of `alphas_`, or with
        `scoring`, its prediction.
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
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        standardize: bool = False,
        random_state: Any = 0,
        solver: str = "auto",
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())

    def _default_cv(self, X: Any) -> int | str:
        is_too_large = not (isinstance(X, np.ndarray) or guards.can_solve_directly(*X.shape))
        if self.solver == "iterative" or (self.solver == "auto" and is_too_large):
            return guards.USUAL_FOLDS
        return "loo"

    def _can_continue(self) -> bool:
        return super()._can_continue() and self.scoring is None

    def _scorer(self) -> Any:
        return None if self.scoring is None else scoring.scorer_for(self)

    def _fit_all(self, targets: Targets) -> Results:
        def searched(grid: Any) -> Results:
            return targets.fitted(ridge, alpha=grid, standardize=self.standardize, solver=self.solver)

        require_few_alphas(self.alphas)
        grid = None if self.alphas is None else np.ravel(self.alphas)
        results = searched(grid)
        is_shared = len(results) > 1 and not self.alpha_per_target
        needs_predictions = self.scoring is not None or self.store_cv_results
        if grid is None and (is_shared or needs_predictions):
            ends = np.concatenate([curve.alphas for curve in results.curves()])
            grid = np.geomspace(ends.min(), ends.max(), _SHARED_GRID) if len(results) > 1 else ends
            results = searched(grid) if len(results) > 1 else results
        for name in ("cv_results_", "alphas_"):
            self.__dict__.pop(name, None)
        scores = self._scores(targets, np.asarray(grid, dtype=np.float64)) if needs_predictions else None
        if scores is not None:
            if np.isnan(scores).all(axis=1).any():
                raise LeastwiseError("scoring gives NaN at every alpha. Give fewer folds, or another scorer.")
            chosen = np.asarray(grid)[np.nanargmax(scores, axis=1)]
            results = searched(chosen[0] if len(chosen) == 1 else AlphaByResponse(chosen))
            best = np.nanmax(scores, axis=1)
        else:
            if is_shared:  # one alpha for all is chosen by the sum of their errors
                curves = results.curves()
                results = searched([curves[0].alphas[np.nanargmin(sum(curve.mse for curve in curves))]])
            best = -results.figures("mse")
        alphas = results.figures("alpha")
        self.alpha_ = float(alphas[0]) if is_shared else _one_or_each(alphas)
        self.best_score_ = float(best.mean()) if is_shared else _one_or_each(best)
        return results

    def _scores(self, targets: Targets, grid: Floats) -> Floats | None:
        """The scores by alpha, in a row for each choice to be made; None without `scoring`. It keeps `cv_results_`."""
        sample = targets.sample
        scorer = self._scorer()
        keywords = targets.options | {"standardize": self.standardize, "solver": self.solver}
        is_per_target = self.alpha_per_target and targets.count > 1
        is_left_out = keywords.get("cv") == "loo"
        if not is_left_out and (self.store_cv_results or is_per_target):
            name = "store_cv_results" if self.store_cv_results else "alpha_per_target with scoring"
            raise LeastwiseError(f'{name} needs leave-one-out. Give cv="loo" and solver="direct", or leave it out.')
        assert sample
        if not is_left_out:
            model = Ridge(fit_intercept=self.fit_intercept, standardize=self.standardize, solver=self.solver)
            return scoring.scores_over_splits(model, sample, grid, scorer, keywords)
        predictions = scoring.left_out_predictions(sample, grid, keywords)
        if self.store_cv_results:
            by_row = scoring.squared_errors(sample, predictions) if scorer is None else predictions
            self.cv_results_ = by_row.reshape(*sample.y.shape, len(grid))
            self.alphas_ = grid
        return None if scorer is None else scoring.scores_of(predictions, sample, scorer, per_target=is_per_target)


class _L1Penalised(Linear):
    """What the lasso's estimators share."""

    _LAZY = ("dual_gap_",)

    @cached_property
    def dual_gap_(self) -> Any:
        """The duality gap of each target's fit."""
        return _one_or_each(np.array([attributes.duality_gap(fit) for fit in self._results()]))

    @property
    def sparse_coef_(self) -> Any:
        """`coef_` as a sparse matrix."""
        return csr_matrix(np.atleast_2d(self.coef_))

    def _fitted(self, targets: Targets, alpha: Any, l1_ratio: float) -> Results:
        if self.positive is True and alpha is not None and not np.all(alpha):
            raise LeastwiseError("positive=True needs an alpha above 0. For 0, use LinearRegression(positive=True).")
        options = {"l1_ratio": l1_ratio, "positive": self.positive, "standardize": self.standardize}
        return targets.fitted(lasso, alpha=alpha, **options)

    def _store(self, results: Results, y_dimensions: int, *, is_added: bool) -> Self:
        self.n_iter_ = 1 if len(results) == 1 else [1] * len(results)  # each target is solved once, to the end
        return super()._store(results, y_dimensions, is_added=is_added)


class ElasticNet(_L1Penalised):
    """The elastic net at a given `alpha`. `positive` allows no coefficient below zero."""

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> Self:  # noqa: FBT001, FBT002
        """Fit afresh. The input is checked whatever `check_input` says."""
        return super().fit(X, y, sample_weight)

    def _fit_all(self, targets: Targets) -> Results:
        require_few_alphas(self.alpha)
        if self.alpha is None or np.ndim(self.alpha):
            raise LeastwiseError(f"alpha needs one number. To search, use {type(self).__name__}CV.")
        return self._fitted(targets, self.alpha, self.l1_ratio)


class Lasso(ElasticNet):
    """The lasso at a given `alpha`. `positive` allows no coefficient below zero."""

    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        standardize: bool = False,
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())


class ElasticNetCV(_L1Penalised, CrossValidated):
    """The elastic net with `alpha_` chosen for the least held-out squared error, whose negative is `best_score_`.

    l1_ratio: one number, or a list from which `l1_ratio_` is chosen too.
    alphas: the grid, or its size; None makes one from the data. `n_alphas` is the size's older name.
    eps: the least alpha of a grid of some size, over the least that keeps no term.
    cv: as for `RidgeCV`, but None means 10 folds.

    `alphas_` is the grid that was searched, from its largest, and `mse_path_` each fold's error along it. Each of
    several targets gets its own alpha.
    """

    _SCALAR_INTERCEPT = True

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = USUAL_RANGE,
        n_alphas: int | None = None,
        alphas: Any = None,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = 0,
        selection: str = "cyclic",
        standardize: bool = False,
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())

    def _fit_all(self, targets: Targets) -> Results:
        if not np.size(self.l1_ratio):
            raise LeastwiseError("l1_ratio is empty. Give a number from 0 to 1, or a list of them.")
        require_few_alphas(self.alphas)
        ratios = np.ravel(self.l1_ratio).astype(np.float64)
        is_given = not (self.alphas is None or isinstance(self.alphas, Integral))
        grids = [np.ravel(self.alphas)] * len(ratios) if is_given else self._grids(targets, ratios)
        by_ratio = [self._fitted(targets, grid, ratio) for ratio, grid in zip(ratios.tolist(), grids, strict=True)]
        best = np.argmin([each.figures("mse") for each in by_ratio], axis=0)
        results = Results([by_ratio[ratio].holders[target] for target, ratio in enumerate(best)])
        by_target = zip(*(each.curves() for each in by_ratio), strict=True)
        alphas, mse = zip(*(attributes.search_paths(each, is_grid_given=is_given) for each in by_target), strict=True)
        self.alpha_ = _one_or_each(results.figures("alpha"))
        self.l1_ratio_ = _one_or_each(ratios[best])
        self.best_score_ = _one_or_each(-results.figures("mse"))
        self.alphas_ = alphas[0] if targets.count == 1 else list(alphas)
        self.mse_path_ = mse[0] if targets.count == 1 else list(mse)
        return results

    def _grids(self, targets: Targets, ratios: Floats) -> list[Any]:
        """For each ratio, the grid that a size and `eps` ask for; or None, for leastwise's own, if neither is given."""
        size = self.n_alphas if self.alphas is None else self.alphas
        if size is None and self.eps == USUAL_RANGE:
            return [None] * len(ratios)
        size = GRID_SIZE if size is None else size
        if not isinstance(size, Integral) or size < 1:
            raise LeastwiseError(f"The number of alphas is {quoted(size)}. Give a whole number from 1.")
        require_few_alphas(range(size))
        if not (isinstance(self.eps, Real) and 0 < float(self.eps) < np.inf):
            raise LeastwiseError(f"eps is {quoted(self.eps)}. Give a positive number, such as 1e-3.")
        if not (ratios > 0).all():
            raise LeastwiseError("A grid of some size or eps needs an l1_ratio above 0. Give alphas as a list.")
        unfolded = replace(targets, options={k: v for k, v in targets.options.items() if k in ("weights", "intercept")})
        empty = unfolded.fitted(lasso, alpha=_OVERWHELMING_ALPHA, standardize=self.standardize)
        gradients = np.array([parts_of(fit).solution.kkt_gradient for fit in empty])
        alpha_max = (gradients if self.positive else np.abs(gradients)).max()
        if alpha_max <= 0:  # no alpha keeps any term
            return [np.full(size, np.finfo(np.float64).resolution)] * len(ratios)
        return [np.geomspace(top, top * self.eps, size) for top in alpha_max / ratios]


class LassoCV(ElasticNetCV):
    """The lasso with `alpha_` chosen by cross-validation. Its keywords and attributes are those of `ElasticNetCV`."""

    l1_ratio = 1.0

    def __init__(
        self,
        *,
        eps: float = USUAL_RANGE,
        n_alphas: int | None = None,
        alphas: Any = None,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = 0,
        selection: str = "cyclic",
        standardize: bool = False,
        pickle_result: bool | str = "auto",
    ) -> None:
        self._keep(locals())


def _our_solver(name: str) -> str:
    one_of("solver", name, [*(known.value for known in Solver), *_THEIR_SOLVERS])
    return "auto" if name in _THEIR_SOLVERS else name


def _one_or_each(by_target: Floats) -> Any:
    return float(by_target[0]) if len(by_target) == 1 else by_target
