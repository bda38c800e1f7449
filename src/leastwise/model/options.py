"""Check the keywords of the calls that fit a model, and turn them into what the estimators take."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from leastwise.access import parts_of
from leastwise.errors import LeastwiseError, listing, one_of, option, quoted
from leastwise.model.summary import Summary
from leastwise.passes import guards
from leastwise.passes.folds import FoldPlan, LabelledFolds, RandomFolds
from leastwise.validation.schemes import (
    GCV,
    ByCluster,
    EarlierFolds,
    Forward,
    KFold,
    LeaveOneOut,
    OwnSplits,
    Scheme,
)
from leastwise.validation.validator import FEWEST_UNITS

_SEEDS = 2**63
_SCHEMES: dict[str, Scheme] = {"loo": LeaveOneOut(), "gcv": GCV(), "forward": Forward(gap=0)}


def scheme(cv: Any, folds: Any, seed: int, *, gap: Any, names: Sequence[str]) -> Scheme | None:
    """`names` are the words that cv may be."""
    if not isinstance(cv, Integral):
        _refuse_seed(seed)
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


def _refuse_seed(seed: Any) -> None:
    if not isinstance(seed, Integral) or seed:
        raise LeastwiseError(
            f"{option('seed')} shuffles the rows into folds, and here there are no random folds. "
            f"Leave it out, or give a number of them, as in {option('cv', 10)}."
        )


def following_clusters(asked: Scheme | None) -> Scheme | None:
    """Related rows are held out together, unless the user has said which to hold out."""
    if isinstance(asked, KFold) and isinstance(asked.plan, RandomFolds):
        return ByCluster(asked.plan.count, asked.plan.seed)
    return ByCluster(None) if isinstance(asked, LeaveOneOut) else asked


def is_forward(cv: Any) -> bool:
    return isinstance(cv, str) and cv == "forward"


def periods(keyword: str, count: Any) -> int:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 0:
        raise LeastwiseError(f"{keyword} is {quoted(count)}. Give a whole number of periods, 0 or more.")
    return int(count)


def cv_for_time(time: Any, cv: Any, folds: Any, cov: str | None = None) -> Any:
    """Times that serve no HAC errors make the folds forward."""
    if time is None or is_forward(cv) or cov == "HAC":
        return cv
    if cv is None and folds is None:
        return "forward"
    other = option("folds" if cv is None else "cv")
    raise LeastwiseError(f"{option('time')} makes the folds forward, and {other} asks for others. Give only one.")


def fold_plan(cv: Any, folds: Any, seed: Any, *, dealt: int = 0, names: Sequence[str] = ()) -> FoldPlan | None:
    """`dealt` rows came before these. `names` are the words that the caller would take in place of a number."""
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
    return RandomFolds(int(cv), int(seed) % _SEEDS, dealt)


def check_seed_of_summary(seed: int, summary: Summary) -> None:
    plan = parts_of(summary).folds
    if seed and seed != (plan.seed if isinstance(plan, RandomFolds) else None):
        raise LeastwiseError("A summary's rows are dealt to folds when it is made. Give seed= to lw.summarize.")


def scheme_of_summary(asked: Scheme | None, summary: Summary) -> Scheme | None:
    """To measure one model on a summary's folds, cv must name their number."""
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
