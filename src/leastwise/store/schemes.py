"""The saved form of each way of estimating the error on new rows."""

from __future__ import annotations

import math
from typing import Annotated, Literal

import msgspec

from leastwise.passes.folds import RandomFolds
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

Method = Literal["kfold", "loo", "gcv", "forward", "splits", "clusters", "each_cluster"]
Dependence = Annotated[float, msgspec.Meta(ge=0, le=1)] | None  # of neighbouring rows; None if it is not known
_METHODS: dict[type[Scheme], Method] = {
    KFold: "kfold",
    LeaveOneOut: "loo",
    GCV: "gcv",
    Forward: "forward",
    OwnSplits: "splits",
}


def method_of(scheme: Scheme) -> Method:
    if isinstance(scheme, ByCluster):
        return "clusters" if scheme.count else "each_cluster"
    return _METHODS[type(scheme)]


def seed_of(scheme: Scheme) -> int | None:
    plan = scheme.fold_plan
    return scheme.seed if isinstance(scheme, ByCluster) else plan.seed if isinstance(plan, RandomFolds) else None


def gap_of(scheme: Scheme) -> int:
    return scheme.gap if isinstance(scheme, Forward) else 0


def scheme_of(method: Method, random_folds: RandomFolds | None = None, gap: int = 0) -> Scheme:
    if method == "forward":
        return Forward(gap)
    if method in ("clusters", "each_cluster") and random_folds:
        return ByCluster(random_folds.count if method == "clusters" else None, random_folds.seed)
    if method == "splits":
        return OwnSplits()
    if method == "kfold":
        return KFold(random_folds or EarlierFolds())
    return LeaveOneOut() if method == "loo" else GCV()


def dependence_record(dependence: float) -> Dependence:
    return None if math.isnan(dependence) else dependence


def restored_dependence(saved: Dependence) -> float:
    return math.nan if saved is None else saved
