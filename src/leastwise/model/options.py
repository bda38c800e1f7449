"""Check the arguments that all the calls share: the model, its data, and its folds."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.design.fixed_effects import refuse_absorbed
from leastwise.errors import LeastwiseError, listing, one_of, option, quoted
from leastwise.formula.lags import has_lags
from leastwise.model.summary import Summary
from leastwise.passes import guards
from leastwise.passes.binding import Extras, for_fitting
from leastwise.passes.dataset import Dataset
from leastwise.passes.folds import FEWEST_UNITS, FoldPlan, LabelledFolds, RandomFolds
from leastwise.sources.opening import wrap_if_remote
from leastwise.sources.streams import one_pass_only
from leastwise.validation.schemes import GCV, ByCluster, EarlierFolds, Forward, KFold, LeaveOneOut, ListedSplits, Scheme

_SEEDS = 2**63
_SCHEMES: dict[str, Scheme] = {"loo": LeaveOneOut(), "gcv": GCV(), "forward": Forward(gap=0)}


def model_and_data(formula: Any, data: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """A formula and its data, or X and y, whether they came by position or by name."""
    if (formula is None) == (X is None) or (data is not None and y is not None):
        raise LeastwiseError("Give a formula and data, or X and y.")
    model = formula if X is None else X
    data = data if y is None else y
    if isinstance(model, str):
        return model, wrap_if_remote(data)
    return wrap_if_remote(model), data


class AlphaByResponse(tuple[float, ...]):
    """A fixed alpha for each response, in the place of one for them all."""


class SummedModels:
    """The base class of the sums of many models, which stand in for their formula and data."""


def by_response(alpha: Any) -> Sequence[Any]:
    """The alpha of each response, or a list of the one that they share."""
    return alpha if isinstance(alpha, AlphaByResponse) else [alpha]


def asks_for_many(model: Any, data: Any, by: Any) -> bool:
    """Whether there are groups, or cbind() on the left, or several columns in y."""
    if by is not None or isinstance(model, SummedModels):
        return True
    if isinstance(model, str):
        return "cbind" in model and re.match(r"\s*cbind\s*\(", model) is not None
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], list | tuple | np.ndarray) and np.size(data[0]) > 1
    if isinstance(data, Mapping) and not hasattr(data, "shape"):  # SciPy's DOK format is a dict too
        return len(data) > 1
    columns: tuple[Any, ...] = getattr(data, "shape", ())[1:]
    return len(columns) == 1 and bool(columns[0] > 1)


def dataset_of(model: Any, data: Any, extras: Extras, *, intercept: bool, may_absorb: bool = False) -> Dataset | None:
    """The dataset to fit, or None for a summary. Only least squares `may_absorb` fixed effects."""
    rows = None if isinstance(model, Summary) else for_fitting(model, data, extras, intercept=intercept)
    if not may_absorb:
        refuse_absorbed(rows.spec if rows else parts_of(model).grams.layout.spec)
    if rows:
        return rows
    is_given = any(each is not None for each in (data, extras.where, extras.unit))
    if is_given or extras.by_keyword() or extras.impute or not intercept:
        raise LeastwiseError(
            "A summary holds no rows, so it takes no data, intercept, where, impute, weights, cluster, folds, "
            "unit or time. Give those with the rows. To use a summary's folds, give their number as cv."
        )
    return None


def bind_scheme(scheme: Scheme | None, rows: Dataset | None, cv: Any) -> Scheme | None:
    """The scheme that `cv` asked for, with whatever its folds must first learn of these rows."""
    if scheme and scheme.rereads_rows:
        require_second_pass(rows, option("cv", cv) if isinstance(cv, str | int) else "A list of splits in cv")
    return scheme.bound_to(rows) if scheme and rows else scheme


def require_second_pass(rows: Dataset | None, feature: str) -> None:
    """Raise LeastwiseError, naming the `feature`, unless the rows can be read again."""
    if rows is None:
        raise LeastwiseError(f"{feature} needs the rows themselves, and a summary holds none. Fit from the data.")
    if rows.source.once:
        raise one_pass_only(feature)


def parse_scheme(cv: Any, folds: Any, seed: int, *, gap: Any, names: Sequence[str]) -> Scheme | None:
    """The validation scheme that these keywords ask for, if any. `names` are the words that cv may be."""
    if not isinstance(cv, Integral):
        _refuse_seed(seed)
    if gap is not None and not is_forward(cv):
        raise LeastwiseError(f"{option('gap')} is for forward folds. Give {option('cv', 'forward')} too.")
    if isinstance(cv, str):
        one_of("cv, if not a number of folds,", cv, names)
        if folds is not None:
            raise LeastwiseError(f"{option('cv', cv)} uses no folds of yours. Give either cv or folds.")
        return _SCHEMES[cv] if gap is None else Forward(checked_periods("gap", gap))
    if isinstance(cv, Iterable) or hasattr(cv, "split"):
        from leastwise.passes.folds import given_splits

        if folds is not None:
            raise LeastwiseError("cv lists its own splits, so folds has no use. Give only one of them.")
        return ListedSplits(given_splits(cv))
    plan = fold_plan(cv, folds, seed, names=names)
    return KFold(plan) if plan else None


def _refuse_seed(seed: Any) -> None:
    if not isinstance(seed, Integral) or seed:
        raise LeastwiseError(
            f"{option('seed')} shuffles the rows into folds, and here there are no random folds. "
            f"Leave it out, or give a number of them, as in {option('cv', 10)}."
        )


def clustered_scheme(asked: Scheme | None) -> Scheme | None:
    """The scheme that holds out whole clusters in place of rows, unless the user has said which rows to hold out."""
    if isinstance(asked, KFold) and isinstance(asked.plan, RandomFolds):
        return ByCluster(asked.plan.count, asked.plan.seed)
    return ByCluster(None) if isinstance(asked, LeaveOneOut) else asked


def is_forward(cv: Any) -> bool:
    return isinstance(cv, str) and cv == "forward"


def checked_periods(keyword: str, count: Any) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 0:
        raise LeastwiseError(f"{keyword} is {quoted(count)}. Give a whole number of periods, 0 or more.")
    return int(count)


def uses_lags(model: Any, where: Any) -> bool:
    """Whether the formula or the condition calls lag(), lead() or diff()."""
    return has_lags(model) or has_lags(where)


def cv_for_time(time: Any, cv: Any, folds: Any, *, serves_lags: bool = False) -> Any:
    """The `cv` to use: "forward" if there are times. Other folds are allowed only if the times also `serves_lags`."""
    if time is None or is_forward(cv):
        return cv
    if cv is None and folds is None:
        return "forward"
    if serves_lags:
        return cv
    other = option("folds" if cv is None else "cv")
    raise LeastwiseError(f"{option('time')} makes the folds forward, and {other} asks for others. Give only one.")


def fold_plan(cv: Any, folds: Any, seed: Any, *, rows_before: int = 0, names: Sequence[str] = ()) -> FoldPlan | None:
    """The plan that assigns rows to folds, if `cv` or `folds` asks for one.

    `rows_before` rows came before these. `names` are the words that the caller would take in place of a number.
    """
    if folds is not None and cv is not None:
        raise LeastwiseError(f"{option('folds')} names each row's fold, so {option('cv')} has no use. Give only one.")
    if cv is None:
        _refuse_seed(seed)
        return None if folds is None else LabelledFolds()
    if not isinstance(cv, Integral) or not FEWEST_UNITS <= int(cv) <= guards.MAX_FOLDS:
        words = f", or one of: {listing(names)}" if names else ""
        raise LeastwiseError(f"cv is {quoted(cv)}. Give from 2 to {guards.MAX_FOLDS:,} folds{words}.")
    if not isinstance(seed, Integral):
        raise LeastwiseError(f"seed is {quoted(seed)}. Give a whole number.")
    return RandomFolds(int(cv), int(seed) % _SEEDS, rows_before)


def check_seed_of_summary(seed: int, summary: Summary) -> None:
    plan = parts_of(summary).folds
    if seed and seed != (plan.seed if isinstance(plan, RandomFolds) else None):
        raise LeastwiseError("A summary's rows are assigned to folds when it is made. Give seed= to lw.summarize.")


def scheme_of_summary(asked: Scheme | None, summary: Summary) -> Scheme | None:
    """The scheme that measures one model on a summary's folds, whose number cv must give."""
    if asked is None or not isinstance(asked.fold_plan, RandomFolds):
        return asked
    check_seed_of_summary(asked.fold_plan.seed, summary)
    wanted = asked.fold_plan.count
    parts = parts_of(summary)
    if not parts.folds:
        raise LeastwiseError(
            f"This summary kept no folds apart, so none can be held out. Make it with lw.summarize(..., cv={wanted})."
        )
    count = parts.folds.count if isinstance(parts.folds, RandomFolds) else len(parts.grams.by_fold)
    if wanted != count:
        raise LeastwiseError(f"cv is {wanted}, and this summary was made with {count} folds. Give cv={count}.")
    return KFold(EarlierFolds())
