"""Save a result, and load one of any version."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from leastwise.atomic import FilePath
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.model.fit import Fit
from leastwise.model.summary import Summary
from leastwise.store import envelope, kinds, version1
from leastwise.store.records import Damaged

if TYPE_CHECKING:
    from leastwise.many.fits import Fits

_SIGNS_OF_DAMAGE = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError, RecursionError)
_MANY = "Fits"  # the kind of file that holds many fits of one other kind


def save(result: Fit | Summary | Fits, path: FilePath) -> None:
    if isinstance(result, Fit | Summary):
        envelope.write(path, kinds.name_of(type(result)), kinds.content_of(result))
        return
    from leastwise.store.many import fits

    envelope.write(path, _MANY, kinds.as_content(fits.Fits.of(result)))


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
    try:
        with np.errstate(all="ignore"):
            if saved.kind == _MANY:
                from leastwise.store.many import fits

                return msgspec.convert(saved.content, fits.Fits).restore()
            kinds.class_of(saved.kind)
            content = version1.migrate(saved.kind, saved.content) if saved.version == 1 else saved.content
            return kinds.restored(saved.kind, content)
    except (msgspec.ValidationError, LeastwiseError) as error:
        raise Damaged(str(error)) from None
    except _SIGNS_OF_DAMAGE:
        raise Damaged("its parts do not fit together") from None
