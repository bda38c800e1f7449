"""The saved name of each way of estimating the error on new rows."""

from __future__ import annotations

from typing import Literal

from leastwise.estimators.validation.schemes import GCV, EarlierFolds, KFold, LeaveOneOut, Scheme
from leastwise.passes.folds import RandomFolds

Method = Literal["kfold", "loo", "gcv"]
_METHODS: dict[type[Scheme], Method] = {KFold: "kfold", LeaveOneOut: "loo", GCV: "gcv"}


def method_of(scheme: Scheme) -> Method:
    return _METHODS[type(scheme)]


def scheme_of(method: Method, random_folds: RandomFolds | None = None) -> Scheme:
    if method == "kfold":
        return KFold(random_folds or EarlierFolds())
    return LeaveOneOut() if method == "loo" else GCV()
