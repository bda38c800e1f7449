"""The ways of measuring an error, in words."""

from __future__ import annotations

from leastwise.estimators.validation.schemes import KFold, LeaveOneOut, Scheme

GCV = "generalised cross-validation (GCV)"


def in_words(scheme: Scheme, folds: int) -> str:
    if isinstance(scheme, KFold):
        return f"{folds:,}-fold cross-validation"
    if isinstance(scheme, LeaveOneOut):
        return "leave-one-out cross-validation"
    return GCV


def as_keyword(scheme: Scheme, folds: int) -> int | str:
    """The value of `cv` that asks for it."""
    if isinstance(scheme, KFold):
        return folds
    return "loo" if isinstance(scheme, LeaveOneOut) else "gcv"
