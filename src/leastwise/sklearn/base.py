"""What the scikit-learn estimators share: validation, targets, `partial_fit`, prediction, pickles and folds."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from numbers import Integral
from typing import Any, ClassVar, Self, overload

import numpy as np
from scipy.sparse import issparse

from leastwise.access import parts_of
from leastwise.core.coordinates import ONES, RESPONSE, SLOPES, X_COLUMNS
from leastwise.core.jit import Floats, Ints
from leastwise.design.spec import Role
from leastwise.design.terms.numeric import NumericTerm
from leastwise.errors import LeastwiseError, listing, missing_extra, quoted
from leastwise.estimation.estimate import Estimate
from leastwise.formula.syntax import Name
from leastwise.many.binding import with_response
from leastwise.many.call import ManySummary
from leastwise.many.fits import Fits
from leastwise.many.responses.members import SolvedResponses
from leastwise.model import options
from leastwise.model.fit import Fit
from leastwise.model.options import AlphaByResponse
from leastwise.model.summarize import summarize
from leastwise.model.summary import Summary, SummaryParts
from leastwise.passes import guards
from leastwise.passes.binding import Extras, unused_name
from leastwise.passes.folds import FEWEST_UNITS, RandomFolds
from leastwise.penalised.tuning import WIDE_FROM
from leastwise.sklearn import pickling
from leastwise.sources.sparse import validated
from leastwise.validation.search import Curve

try:
    from sklearn import get_config, linear_model
    from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
    from sklearn.model_selection import LeaveOneOut, check_cv
    from sklearn.utils import check_random_state
    from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise missing_extra("sklearn", error) from error

_SEEDS = 2**31
_NO_FOLD = -1
_FEW_CELLS = 2**18
_LEFT_OUT_OF_PICKLE = (
    "This estimator was pickled without result_, the full fit and its sums. Fit it again. To keep them, give "
    "pickle_result=True before pickling."
)


class Results(Sequence[Any]):
    """Each target's fit, as a list would hold it. One that is a member of a `Fits` is made when it is asked for."""

    __module__ = "leastwise.sklearn"  # the name that pickles know it by

    def __init__(self, holders: Sequence[Fit | Fits]) -> None:
        """Take, for each target, its fit or the `Fits` that has it at that position."""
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
        """Each target's cross-validation curve, with its `mse` and `by_fold` in the units of y squared."""
        curves = []
        for k, holder in enumerate(self.holders):
            run = parts_of(holder).joint_fit_at(k) if isinstance(holder, Fits) else None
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
            by_fold = None if curve.by_fold is None else curve.by_fold / scale / scale
            curves.append(replace(curve, mse=curve.mse / scale / scale, by_fold=by_fold))
        return curves

    def coefficients(self, *, intercept: bool, positive: bool) -> Floats:
        """The (targets, 1 + features) coefficients. Of all slopes that fit equally well, these have least norm.

        Those could be negative, so in a `positive` fit an aliased column gets 0.
        """
        coef = np.nan_to_num(self.figures("coef")) if positive else self.figures("coef")
        if not intercept:
            coef = np.insert(coef, ONES, 0.0, axis=1)
        is_aliased = np.isnan(coef)
        if is_aliased.any():
            for pattern in np.unique(is_aliased, axis=0):
                alike = np.flatnonzero((is_aliased == pattern).all(axis=1))
                coef[alike] = _minimum_norm(coef[alike], parts_of(self[int(alike[0])]).estimate, intercept=intercept)
        return coef


def _minimum_norm(coef: Floats, estimate: Estimate, *, intercept: bool) -> Floats:
    """The coefficients with minimum-norm slopes, for targets whose aliased columns are those of the `estimate`."""
    coef = np.nan_to_num(coef)
    if len(estimate.aliased):
        # A change in the slopes along a row of `null_space` alters no fitted value, so that part is projected out.
        null_space = estimate.relations.hi[:, SLOPES] * estimate.coordinates.scale[X_COLUMNS]
        change = np.linalg.lstsq(null_space.T, coef[:, SLOPES].T)[0].T @ null_space
        coef[:, SLOPES] -= change
        if intercept:
            coef[:, ONES] += change @ estimate.moments.mean[X_COLUMNS]
    return coef


@dataclass(frozen=True)
class Targets:
    """The targets to fit, as the `arguments` of each call: one call for all `count`, or one for each."""

    count: int
    arguments: list[tuple[Any, ...]]
    options: dict[str, Any]
    is_wide: bool = False  # whether X is dense, and has so many columns that ridge would work from its rows
    sample: Sample | None = None  # the rows, unless they were summed for `partial_fit`

    def fitted(self, call: Callable[..., Any], **keywords: Any) -> Results:
        """Fit every target by `call`, which is `ols`, `ridge` or `lasso`. Raise if any cannot be fitted."""
        keywords = self.options | keywords
        alpha = keywords.get("alpha")
        if len(self.arguments) == self.count:
            by_target = [{"alpha": each} for each in alpha] if isinstance(alpha, AlphaByResponse) else [{}] * self.count
            return Results(
                [call(*each, **keywords | extra) for each, extra in zip(self.arguments, by_target, strict=True)]
            )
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
        after = _summary_behind(earlier[k], summing.get("cv"), _response_of(X)) if earlier else None
        arguments.append((summarize(X, target, after=after, **summing),))
    return Targets(count, arguments, fitting)


def _response_of(X: Any) -> NumericTerm:
    """The response as `summarize` names one target."""
    name = unused_name("y", X if isinstance(X, dict) else ())
    return NumericTerm(name, Name(name))


def _summary_behind(result: Fit, folds: int | None, response: NumericTerm) -> Summary:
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


def seed_of(random_state: Any) -> int:
    """The seed for `random_state`: a number itself, or as in scikit-learn, a new draw from None or a RandomState."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(_SEEDS))


def fold_keywords(cv: Any, random_state: Any, X: Any, y: Any, for_splitter: dict[str, Any]) -> dict[str, Any]:
    """The leastwise keywords for scikit-learn's `cv`: a number of folds, a word, a splitter, or some splits."""
    if isinstance(cv, Integral | str):
        if for_splitter["groups"] is not None:
            raise LeastwiseError(f"cv={cv!r} would ignore groups. Give a splitter that uses them, such as GroupKFold.")
        return {"cv": cv} if isinstance(cv, str) else {"cv": cv, "seed": seed_of(random_state)}
    if isinstance(cv, LeaveOneOut) and len(y) > guards.MAX_FOLDS:
        return {"cv": "loo"}
    splitter = check_cv(cv)
    labels = _fold_labels(splitter.split(X, y, **for_splitter), len(y))
    if labels is not None:
        return {"folds": labels + 10 ** len(str(labels.max()))}  # of one length, since folds are sorted as text
    return {"cv": list(islice(splitter.split(X, y, **for_splitter), guards.MAX_FOLDS + 1))}


def _fold_labels(splits: Iterable[tuple[Any, Any]], n: int) -> Ints | None:
    """The fold of each row, if each is held out once and the rest are trained on. One pass then sums all the folds."""
    labels = np.full(n, _NO_FOLD)
    for fold, (train, test) in enumerate(splits):
        rows = np.concatenate([train, test])
        if rows.dtype.kind not in "iu" or len(rows) != n or rows.min() < 0 or rows.max() >= n:
            return None
        if np.bincount(rows).max() > 1 or (labels[test] != _NO_FOLD).any():
            return None
        labels[test] = fold
    return None if (labels == _NO_FOLD).any() else labels


@dataclass(frozen=True)
class Sample:
    """The arguments of a fit, as scikit-learn validated them, and the keywords that go to a scorer."""

    X: Any
    y: Any
    weights: Floats | None
    for_scorer: dict[str, Any] = field(default_factory=dict)

    @property
    def targets(self) -> Any:
        """y as an (n, targets) array."""
        return self.y.reshape(len(self.y), -1)


def _safe_to_convert(values: Any, name: str) -> Any:
    """The values, checked if they are sparse, since scikit-learn converts those without checking their indices."""
    return validated(values, name) if issparse(values) else values


def _is_ready(values: Any, *, dimensions: int) -> bool:
    """Whether this is a small, finite float64 array. It can skip scikit-learn's validation, which is slow."""
    is_plain = type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == dimensions
    return bool(is_plain and 0 < values.size <= _FEW_CELLS and np.isfinite(values).all())


class Linear(MultiOutputMixin, RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """The base of the estimators. A subclass gives `_fit_all`, which fits every target."""

    fit_intercept: bool
    pickle_result: bool | str

    _LAZY: ClassVar[tuple[str, ...]] = ()  # the fitted attributes that are computed from `result_` when first read
    _was_added_to = False  # whether the last fit was by `partial_fit`

    # What a y of shape (n, 1) gives. scikit-learn's estimators differ in this, and each of ours follows its namesake.
    _FLAT_COEF: ClassVar[bool] = True
    _SCALAR_INTERCEPT: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Make each public estimator an instance of its namesake, which RANSACRegressor, for one, looks for."""
        super().__init_subclass__(**keywords)
        if cls.__module__ == "leastwise.sklearn" and hasattr(linear_model, cls.__name__):
            getattr(linear_model, cls.__name__).register(cls)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit afresh. As in scikit-learn, NaN is refused."""
        return self._fit_afresh(self._validated(X, y, sample_weight, reset=True), {})

    def _fit_afresh(self, sample: Sample, folds: dict[str, Any]) -> Self:
        options = {"weights": sample.weights, "intercept": self.fit_intercept} | folds
        is_wide = not issparse(sample.X) and sample.X.shape[1] >= max(len(sample.y), WIDE_FROM)
        arguments = [(self._named(sample.X), sample.targets)]
        targets = Targets(sample.targets.shape[1], arguments, options, is_wide=is_wide, sample=sample)
        return self._store(self._fit_all(targets), sample.y.ndim, is_added=False)

    @available_if(lambda self: self._can_continue())  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows. The outcome equals `fit` on these and all the earlier ones."""
        if "coef_" in vars(self) and not hasattr(self, "result_"):
            raise LeastwiseError(f"partial_fit has nothing to add to. {_LEFT_OUT_OF_PICKLE}")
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
        return self._store(self._fit_all(targets), sample.y.ndim, is_added=True)

    def predict(self, X: Any) -> Any:
        """The predictions, X @ coef_.T + intercept_."""
        check_is_fitted(self)
        X = validate_data(self, _safe_to_convert(X, "X"), accept_sparse="csr", reset=False)
        return X @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getattr__(self, name: str) -> Any:
        if name == "result_" and "coef_" in vars(self):
            raise AttributeError(_LEFT_OUT_OF_PICKLE)
        return object.__getattribute__(self, name)  # which fails again, in its own words

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy keeps `result_`, which a pickle may not."""
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "result_" not in state:
            return state
        state |= {name: getattr(self, name) for name in self._LAZY if hasattr(self, name)}
        if not (self._was_added_to if self.pickle_result == "auto" else self.pickle_result):
            del state["result_"]
        elif self._can_continue():
            state["_sums"] = {holder: pickling.sums_of(holder) for holder in dict.fromkeys(self._results().holders)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An older pickle lacks the newer arguments.
        arguments = inspect.signature(type(self)).parameters
        defaults = {name: each.default for name, each in arguments.items() if each.default is not each.empty}
        super().__setstate__(defaults | {name: value for name, value in state.items() if name != "_sums"})
        if "_sums" in state:
            whole = {holder: pickling.with_sums(holder, sums) for holder, sums in state["_sums"].items()}
            results = Results([whole[holder] for holder in self._results().holders])
            self.result_: Any = results if isinstance(self.result_, Results) else results[0]

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as attributes, unchecked and unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _validated(self, X: Any, y: Any, weights: Any, *, reset: bool) -> Sample:
        if self.pickle_result not in ("auto", True, False):
            raise LeastwiseError(f'pickle_result is {quoted(self.pickle_result)}. Give True, False or "auto".')
        if reset and _is_ready(X, dimensions=2) and _is_ready(y, dimensions=1) and len(X) == len(y):
            self.n_features_in_ = X.shape[1]
            self.__dict__.pop("feature_names_in_", None)
        else:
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
        """X under its feature names, if any. Booleans become numbers, or they would be read as categories."""
        if not (hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray)):
            return X
        numbers = X.view(np.uint8) if X.dtype == np.bool_ else X
        return dict(zip(self.feature_names_in_, numbers.T, strict=True))

    def _store(self, results: Results, y_dimensions: int, *, is_added: bool) -> Self:
        for name in self._LAZY:
            self.__dict__.pop(name, None)
        self._was_added_to = is_added
        self.result_ = results[0] if y_dimensions == 1 else results
        coef = results.coefficients(intercept=self.fit_intercept, positive=getattr(self, "positive", False))
        is_column = y_dimensions > 1 and len(results) == 1
        is_flat = y_dimensions == 1 or (is_column and self._FLAT_COEF)
        is_scalar = y_dimensions == 1 or (is_column and self._SCALAR_INTERCEPT)
        self.coef_ = coef[0, SLOPES] if is_flat else coef[:, SLOPES]
        intercept = coef[0, ONES] if is_scalar else coef[:, ONES]
        self.intercept_ = intercept if self.fit_intercept else 0.0
        return self

    def _results(self) -> Results:
        if "coef_" not in vars(self):
            check_is_fitted(self)
        return self.result_ if isinstance(self.result_, Results) else Results([self.result_])

    def _can_continue(self) -> bool:
        return True

    def _fit_all(self, targets: Targets) -> Results:
        raise NotImplementedError


class CrossValidated(Linear):
    """An estimator that chooses alpha. `cv=None` stands for its `_default_cv`."""

    cv: Any
    random_state: Any

    # It is the splitter that asks for groups, so those that are meant for an outer search are not sent here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": False}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, **params: Any) -> Self:
        """Fit afresh. `groups` goes to a splitter such as GroupKFold, and `params` where they are routed."""
        sample = self._validated(X, y, sample_weight, reset=True)
        if len(sample.y) < FEWEST_UNITS:
            raise LeastwiseError("Choosing alpha needs two rows or more, and there is 1 sample.")
        cv = self._default_cv(sample.X) if self.cv is None else self.cv
        for_splitter = {"groups": groups}
        for_scorer = {} if sample.weights is None else {"sample_weight": sample.weights}
        if get_config()["enable_metadata_routing"]:
            given = {name: value for name, value in (for_splitter | for_scorer).items() if value is not None}
            routed = process_routing(self, "fit", **given, **params)
            for_splitter |= routed.splitter.split
            for_scorer = dict(routed.scorer.score)
        elif params:
            raise LeastwiseError(
                f"fit was given {listing(params)}, which only metadata routing can pass on. Leave that out, or call "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
        folds = fold_keywords(cv, self.random_state, sample.X, sample.y, for_splitter)
        return self._fit_afresh(replace(sample, for_scorer=for_scorer), folds)

    def get_metadata_routing(self) -> Any:
        """The router that sends the metadata of `fit` to the splitter and the scorer."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))
        return router.add(scorer=self._scorer(), method_mapping=MethodMapping().add(caller="fit", callee="score"))

    def _scorer(self) -> Any:
        return None

    def _can_continue(self) -> bool:
        return isinstance(self.cv, Integral) or self.cv == "gcv"

    def _default_cv(self, X: Any) -> int | str:
        return guards.USUAL_FOLDS
