"""What every call does with its model and data."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from leastwise.access import parts_of
from leastwise.design.absorbed.refusals import refuse_absorbed
from leastwise.errors import LeastwiseError, option
from leastwise.model.summary import Summary
from leastwise.passes.binding import Extras, for_fitting
from leastwise.passes.dataset import Dataset
from leastwise.sources.engines.dispatch import adopted
from leastwise.sources.streams import one_pass_only
from leastwise.validation.schemes import Scheme


def paired(formula: Any, data: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """A formula and its data, or X and y, whether they came by position or by name."""
    if (formula is None) == (X is None) or (data is not None and y is not None):
        raise LeastwiseError("Give a formula and data, or X and y.")
    model = formula if X is None else X
    data = data if y is None else y
    if isinstance(model, str):
        return model, adopted(data)
    return adopted(model), data


class AlphaByResponse(tuple[float, ...]):
    """A fixed alpha for each response, in the place of one for them all."""


class Summed:
    """The sums of many models, which stand in for their formula and data."""


def by_response(alpha: Any) -> Sequence[Any]:
    return alpha if isinstance(alpha, AlphaByResponse) else [alpha]


def asks_for_many(model: Any, data: Any, by: Any) -> bool:
    """Whether there are groups, or cbind() on the left, or several columns in y."""
    if by is not None or isinstance(model, Summed):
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
    """None for a summary. Only least squares `may_absorb` effects."""
    rows = None if isinstance(model, Summary) else for_fitting(model, data, extras, intercept=intercept)
    if not may_absorb:
        refuse_absorbed(rows.spec if rows else parts_of(model).grams.layout.spec)
    if rows:
        return rows
    if data is not None or extras.by_keyword() or extras.where is not None or not intercept:
        raise LeastwiseError(
            "A summary holds no rows, so it takes no data, intercept, where, weights, cluster, folds or time. "
            "Give those with the rows."
        )
    return None


def placed(scheme: Scheme | None, rows: Dataset | None, cv: Any) -> Scheme | None:
    """The scheme that `cv` asked for, ready for these rows."""
    if scheme and scheme.rereads_rows:
        require_second_pass(rows, option("cv", cv) if isinstance(cv, str | int) else "A list of splits in cv")
    return scheme.placed(rows) if scheme and rows else scheme


def require_second_pass(rows: Dataset | None, feature: str) -> None:
    if rows is None:
        raise LeastwiseError(f"{feature} needs the rows themselves, and a summary holds none. Fit from the data.")
    if rows.source.once:
        raise one_pass_only(feature)
