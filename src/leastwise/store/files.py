"""Save a result, and load one of any version."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from leastwise.atomic import FilePath
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.results.fit import Fit
from leastwise.results.lasso import LassoFit
from leastwise.results.ols import OLSFit
from leastwise.results.ridge import RidgeFit
from leastwise.results.summary import Summary
from leastwise.store import envelope, lasso, ols, ridge, summary, version1
from leastwise.store.records import Damaged, require

_SIGNS_OF_DAMAGE = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError, RecursionError)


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


def save(result: Fit | Summary, path: FilePath) -> None:
    name = next(name for name, kind in _KINDS.items() if isinstance(result, kind.result))
    envelope.write(path, name, msgspec.to_builtins(_KINDS[name].record.of(result)))


def load(path: FilePath) -> Any:
    """Read a model or a summary that `save` wrote. Nothing in the file is run, and damage is detected."""
    if not isinstance(path, str | os.PathLike):
        raise LeastwiseError(f"{quoted(path)} is not a path. Give the name of a saved model.")
    try:
        return _restored(envelope.read(path))
    except Damaged as damage:
        raise LeastwiseError(
            f"{printable(str(path))} is damaged: {printable(str(damage)).rstrip('.')}. "
            "Restore it from a copy, or fit and save again."
        ) from None


def _restored(saved: envelope.Envelope) -> Any:
    require(saved.kind in _KINDS, "heading")
    try:
        with np.errstate(all="ignore"):
            content = version1.migrate(saved.kind, saved.content) if saved.version == 1 else saved.content
            result = msgspec.convert(content, _KINDS[saved.kind].record).restore()
            if isinstance(result, Fit):
                result.to_dict()  # every figure can be computed
    except (msgspec.ValidationError, LeastwiseError) as error:
        raise Damaged(str(error)) from None
    except _SIGNS_OF_DAMAGE:
        raise Damaged("its parts do not fit together") from None
    return result
