"""The ways of measuring an error, in words."""

from __future__ import annotations

from typing import Any

from leastwise.errors import counted, in_syntax, option
from leastwise.passes.folds import RandomFolds
from leastwise.validation.schemes import ByCluster, Forward, KFold, LeaveOneOut, OwnSplits, Scheme

GCV = "generalised cross-validation (GCV)"
_BLOCKS = 10


class _TheSplits:
    """Stands in a call for the splits that the user gave, which a fit does not keep."""

    def __repr__(self) -> str:
        return "splits"


def in_words(scheme: Scheme, folds: int) -> str:
    if isinstance(scheme, KFold):
        return f"{folds:,}-fold cross-validation"
    if isinstance(scheme, ByCluster):
        return f"{folds:,}-fold cross-validation of whole clusters"
    if isinstance(scheme, Forward):
        gap = f" with a gap of {counted(scheme.gap, 'period')}" if scheme.gap else ""
        return f"{folds}-fold forward validation{gap}"
    if isinstance(scheme, OwnSplits):
        return f"validation on the {counted(folds, 'split')} given"
    if isinstance(scheme, LeaveOneOut):
        return "leave-one-out cross-validation"
    return GCV


def as_keywords(scheme: Scheme, folds: int) -> dict[str, Any]:
    """Those that ask for it, besides any column of folds or of times."""
    if isinstance(scheme, KFold):
        seed = scheme.plan.seed if isinstance(scheme.plan, RandomFolds) else 0
        return {"cv": folds, "seed": seed} if seed else {"cv": folds}
    if isinstance(scheme, ByCluster):
        return as_keywords(scheme.by_row(), folds)
    if isinstance(scheme, Forward):
        return {"cv": "forward", "gap": scheme.gap} if scheme.gap else {"cv": "forward"}
    if isinstance(scheme, OwnSplits):
        return {"cv": _TheSplits()}
    return {"cv": "loo" if isinstance(scheme, LeaveOneOut) else "gcv"}


def about_neighbours(dependence: float, rows: int) -> str:
    """For folds that separate neighbours whose residuals have this correlation."""
    blocks = in_syntax(
        python=f"give folds= a label for each block, as in folds=np.arange({rows}) * {_BLOCKS} // {rows}",
        command="give --folds a column that labels each block, such as the year",
    )
    return (
        f"Neighbouring rows have alike residuals (lag-one correlation {dependence:.2f}), as in a time series, "
        "and these folds separate neighbours, so the error on new data may be far higher. "
        f"To predict later rows from earlier ones, use {option('cv', 'forward')} in their place, with "
        f"{option('time')} for a panel. If the order is not one of time, hold out blocks of consecutive rows: {blocks}."
    )
