"""scikit-learn's `cv`, `groups` and `random_state`, as the keywords of a call that cross-validates."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import check_random_state

from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError
from leastwise.passes import guards

_SEEDS = 2**31
_NO_FOLD = -1


def seed_of(random_state: Any) -> int:
    """A number is the seed itself. None and a RandomState draw a new one each time, as in scikit-learn."""
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(check_random_state(random_state).randint(_SEEDS))


def fold_keywords(cv: Any, random_state: Any, X: Any, y: Any, groups: Any) -> dict[str, Any]:
    """`cv` is a number of folds, a word, a splitter, or an iterable of splits."""
    if isinstance(cv, Integral | str):
        if groups is not None:
            raise LeastwiseError(f"cv={cv!r} would ignore groups. Give a splitter that uses them, such as GroupKFold.")
        return {"cv": cv} if isinstance(cv, str) else {"cv": cv, "seed": seed_of(random_state)}
    if isinstance(cv, LeaveOneOut) and len(y) > guards.MAX_FOLDS:
        return {"cv": "loo"}
    splitter = check_cv(cv)
    labels = _as_labels(splitter.split(X, y, groups), len(y))
    if labels is not None:
        return {"folds": labels}
    return {"cv": list(islice(splitter.split(X, y, groups), guards.MAX_FOLDS + 1))}


def _as_labels(splits: Iterable[tuple[Any, Any]], n: int) -> Ints | None:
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
