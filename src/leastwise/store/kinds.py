"""The kinds of single result that can be saved, each with its record."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import msgspec

from leastwise.errors import LeastwiseError
from leastwise.least_squares.result import OLSFit
from leastwise.model.fit import Fit
from leastwise.model.summary import Summary
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.store import lasso, ols, ridge, summary
from leastwise.store.records import require


@dataclass(frozen=True)
class _Kind:
    """A class of result, and its record: a class with `of(result)` and `restore()`."""

    result: type
    record: Any


_KINDS = {
    "OLSFit": _Kind(OLSFit, ols.LeastSquares),
    "RidgeFit": _Kind(RidgeFit, ridge.Ridge),
    "LassoFit": _Kind(LassoFit, lasso.Lasso),
    "Summary": _Kind(Summary, summary.Summary),
}


def name_of(result: type) -> str:
    for name, kind in _KINDS.items():
        if issubclass(result, kind.result):
            return name
    raise LeastwiseError(
        f"A {result.__name__} cannot be saved, since the saved format has no record for it. Keep its figures with "
        "to_dict(), or give it a record in leastwise.store.kinds."
    )


def class_of(name: str) -> Any:
    require(name in _KINDS, "heading")
    return _KINDS[name].result


def content_of(result: Fit | Summary) -> dict[str, Any]:
    return as_content(_KINDS[name_of(type(result))].record.of(result))


def as_content(record: Any) -> dict[str, Any]:
    """A name or a number that the user took from an array is a NumPy scalar."""
    content: dict[str, Any] = msgspec.to_builtins(record, enc_hook=lambda scalar: scalar.item())
    return content


def restored(name: str, content: Any) -> Any:
    result = msgspec.convert(content, _KINDS[name].record).restore()
    if isinstance(result, Fit):
        result.to_dict()  # every figure can be computed
    return result
