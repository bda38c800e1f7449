"""Check the keywords of the calls that fit a model, and turn them into what the estimators take."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

from leastwise.design.roles import Role, Roles
from leastwise.errors import LeastwiseError, listing, one_of, option, quoted
from leastwise.estimators.validation.schemes import GCV, EarlierFolds, Forward, KFold, LeaveOneOut, OwnSplits, Scheme
from leastwise.estimators.validation.validator import FEWEST_UNITS
from leastwise.inference.covariances.kinds import meats_for
from leastwise.passes import guards
from leastwise.passes.folds import FoldPlan, LabelledFolds, RandomFolds
from leastwise.results.parts import parts_of
from leastwise.results.summary import Summary

_SEEDS = 2**63
_SCHEMES: dict[str, Scheme] = {"loo": LeaveOneOut(), "gcv": GCV(), "forward": Forward(gap=0)}


def checked_cov(cov: str | None, cluster: Any, sigma2: float | None) -> str:
    """The kind of covariance as its class is registered, or "classical"."""
    if cov == "classical" and cluster is not None:
        raise LeastwiseError(
            f"{option('cov', 'classical')} takes the errors as independent, and {option('cluster')} says that they "
            "are not. Give only one."
        )
    if cov is None:
        cov = "classical" if cluster is None else "HC1"
    elif cov != "classical":
        cov = str(cov).upper()
        if cluster is None:
            one_of("cov", cov, ["classical", *meats_for(Roles())])
        elif cov == "HAC":
            raise LeastwiseError(
                f"{option('cov', 'HAC')} cannot be combined with {option('cluster')}. With {option('time')} it already "
                "allows any correlation among the rows of nearby periods. Give only one."
            )
        else:
            one_of("With cluster, cov", cov, list(meats_for(Roles(clusters=Role("cluster")))))
    if sigma2 is not None and not (isinstance(sigma2, Real) and 0 < sigma2 < math.inf):
        raise LeastwiseError(f"sigma2 is {quoted(sigma2)}. A known error variance must be a positive number.")
    if sigma2 is not None and cov != "classical":
        raise LeastwiseError("sigma2 says that the variance is known, and robust errors that it is not. Give only one.")
    return cov


def checked_lags(lags: Any, cov: str) -> int | None:
    if lags is not None and cov != "HAC":
        raise LeastwiseError(f"{option('lags')} is for HAC errors. Give {option('cov', 'HAC')} too.")
    return None if lags is None else periods("lags", lags)


def scheme(cv: Any, folds: Any, seed: int, *, gap: Any, names: Sequence[str]) -> Scheme | None:
    """`names` are the words that cv may be."""
    if gap is not None and not is_forward(cv):
        raise LeastwiseError(f"{option('gap')} is for forward folds. Give {option('cv', 'forward')} too.")
    if isinstance(cv, str):
        one_of("cv, if not a number of folds,", cv, names)
        if folds is not None:
            raise LeastwiseError(f"{option('cv', cv)} uses no folds of yours. Give either cv or folds.")
        return _SCHEMES[cv] if gap is None else Forward(periods("gap", gap))
    if isinstance(cv, Iterable) or hasattr(cv, "split"):
        from leastwise.passes.given_splits import given_splits

        if folds is not None:
            raise LeastwiseError("cv lists its own splits, so folds has no use. Give only one of them.")
        return OwnSplits(given_splits(cv))
    plan = fold_plan(cv, folds, seed, names=names)
    return KFold(plan) if plan else None


def is_forward(cv: Any) -> bool:
    return isinstance(cv, str) and cv == "forward"


def periods(keyword: str, count: Any) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 0:
        raise LeastwiseError(f"{keyword} is {quoted(count)}. Give a whole number of periods, 0 or more.")
    return int(count)


def check_time(time: Any, cv: Any, cov: str | None = None) -> None:
    """`cov` is None for a method that has no standard errors."""
    if time is not None and not is_forward(cv) and cov != "HAC":
        uses = option("cv", "forward") if cov is None else f"{option('cov', 'HAC')} or {option('cv', 'forward')}"
        raise LeastwiseError(f"{option('time')} orders the rows for {uses}, and has no use alone. Give that too.")


def fold_plan(cv: Any, folds: Any, seed: Any, *, dealt: int = 0, names: Sequence[str] = ()) -> FoldPlan | None:
    """`dealt` rows came before these. `names` are the words that the caller would take in place of a number."""
    if folds is not None:
        return LabelledFolds()
    if cv is None:
        return None
    if not isinstance(cv, Integral) or not FEWEST_UNITS <= int(cv) <= guards.MAX_FOLDS:
        words = f", or one of: {listing(names)}" if names else ""
        raise LeastwiseError(f"cv is {quoted(cv)}. Give from 2 to {guards.MAX_FOLDS:,} folds{words}.")
    if not isinstance(seed, Integral):
        raise LeastwiseError(f"seed is {quoted(seed)}. Give a whole number.")
    return RandomFolds(int(cv), int(seed) % _SEEDS, dealt)


def scheme_of_summary(asked: Scheme | None, summary: Summary) -> Scheme | None:
    """To measure one model on a summary's folds, cv must name their number."""
    if asked is None or not isinstance(asked.fold_plan, RandomFolds):
        return asked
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
