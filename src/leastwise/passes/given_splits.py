"""Check the splits that a user lists in `cv`."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError
from leastwise.passes import guards
from leastwise.passes.folds import GivenSplits

_FORM = "Give (train, test) pairs of row numbers, such as a scikit-learn splitter's split(X) yields."


def given_splits(cv: Any) -> GivenSplits:
    if hasattr(cv, "split"):
        raise LeastwiseError(f"cv is a {type(cv).__name__}. {_FORM}")
    try:
        pairs = [(train, test) for train, test in islice(cv, guards.MAX_FOLDS + 1)]
    except (TypeError, ValueError) as error:
        raise LeastwiseError(f"cv does not give pairs ({error}). {_FORM} For a label a row, use folds.") from None
    if not pairs:
        raise LeastwiseError("cv has no splits. If it is a generator that has been used up, make a list of it first.")
    if len(pairs) > guards.MAX_FOLDS:
        raise LeastwiseError(f"cv has more than the limit of {guards.MAX_FOLDS:,} splits. Give fewer.")
    return GivenSplits(
        train=tuple(_row_numbers(train, k) for k, (train, _) in enumerate(pairs)),
        test=tuple(_row_numbers(test, k) for k, (_, test) in enumerate(pairs)),
    )


def _row_numbers(rows: Any, k: int) -> Ints:
    """From numbers, or from a mask."""
    numbers = np.asarray(rows)
    if numbers.dtype == np.bool_ and numbers.ndim == 1:
        numbers = np.flatnonzero(numbers)
    if not numbers.size:
        raise LeastwiseError(f"Split {k} of cv (counting from 0) has an empty side. Leave that split out.")
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or numbers.min() < 0:
        raise LeastwiseError(f"Split {k} of cv (counting from 0) does not hold row numbers from 0. {_FORM}")
    return numbers.astype(np.int64, copy=False)
