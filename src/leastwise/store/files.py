"""Save a result and load one of any version: the file's envelope, and the kinds of result."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import msgspec
import numpy as np

from leastwise.atomic import FilePath, replacing
from leastwise.errors import LeastwiseError, printable, quoted
from leastwise.least_squares.iv.result import IVFit
from leastwise.least_squares.iv.saved import IVRecord
from leastwise.least_squares.result import OLSFit
from leastwise.least_squares.saved import LeastSquaresRecord
from leastwise.least_squares.subsets.result import Subsets
from leastwise.least_squares.subsets.saved import SubsetsRecord
from leastwise.model.fit import Fit
from leastwise.model.saveable import Saveable
from leastwise.model.saved import estimate
from leastwise.model.saved.records import Damaged, require
from leastwise.model.summary import Summary
from leastwise.penalised.lasso.result import LassoFit
from leastwise.penalised.lasso.saved import LassoRecord
from leastwise.penalised.pcr.result import PCRFit
from leastwise.penalised.pcr.saved import PCRRecord
from leastwise.penalised.ridge.result import RidgeFit
from leastwise.penalised.ridge.saved import RidgeRecord
from leastwise.store import version1

if TYPE_CHECKING:
    from leastwise.many.fits import Fits

FORMAT = "leastwise"
VERSION = 3
MAX_BYTES = 2**32

_SIGNS_OF_DAMAGE = (ValueError, LookupError, ArithmeticError, TypeError, AttributeError, RecursionError)
_MANY = "Fits"  # the kind of file that holds many fits of one other kind


@dataclass(frozen=True)
class Envelope:
    """A saved file whose checksum has been verified: its format version, its kind of result, and its content."""

    version: int
    kind: str
    content: Any


def checksum(content: Any) -> str:
    """A SHA-256 that is blind to what other JSON tools change: spacing, the order of keys, and 1 for 1.0."""
    canonical = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, separators=(",", ":"), sort_keys=True).encode()).hexdigest()


def _parse_envelope(text: bytes, name: str) -> Envelope:
    """Parse the envelope, and check its version and checksum. `name` is for messages."""
    try:
        envelope = json.loads(text)
    except (ValueError, RecursionError):
        if f'"{FORMAT}"'.encode() in text[:4096]:
            raise Damaged("it is not whole JSON") from None
        raise _not_a_model(name) from None
    if envelope.get("format") != FORMAT:
        raise _not_a_model(name)
    version = envelope.get("version")
    if type(version) is int and version > VERSION:
        raise LeastwiseError(
            f"{name} has format version {version}, newer than this leastwise reads ({VERSION}). Upgrade leastwise."
        )
    if type(version) is not int or version < 1 or envelope.get("sha256") != checksum(envelope.get("content")):
        raise Damaged("its checksum or heading does not match")
    return Envelope(version, str(envelope.get("kind")), envelope.get("content"))


def _bytes_of(path: FilePath) -> bytes:
    """Read a file. A large one of another kind is refused by its first bytes."""
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            start = stream.read(4096)
            is_object = start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
            if not is_object:
                raise _not_a_model(printable(str(path)))
            if os.fstat(stream.fileno()).st_size > MAX_BYTES:
                raise LeastwiseError(
                    f"{printable(str(path))} is over the limit of {MAX_BYTES // 2**30} GB for a saved model. If it "
                    "holds many fits, save them in smaller sets."
                )
            return start + stream.read()
    except OSError as error:
        raise LeastwiseError(f"Cannot read {printable(str(path))}: {error.strerror}. Check the path.") from None


def _not_a_model(name: str) -> LeastwiseError:
    return LeastwiseError(f"{name} is not a leastwise model. Give a file written by save() or --save.")


@dataclass(frozen=True)
class Kind:
    """A class of result, and its record: a class with `of(result)` and `restore()`."""

    result: type
    record: Any


KINDS = {
    "IVFit": Kind(IVFit, IVRecord),  # before the class that it extends
    "OLSFit": Kind(OLSFit, LeastSquaresRecord),
    "RidgeFit": Kind(RidgeFit, RidgeRecord),
    "LassoFit": Kind(LassoFit, LassoRecord),
    "PCRFit": Kind(PCRFit, PCRRecord),
    "Subsets": Kind(Subsets, SubsetsRecord),
    "Summary": Kind(Summary, estimate.SummaryRecord),
}


def name_of(result: type) -> str:
    """The name in `KINDS` under which a class of result is saved."""
    for name, kind in KINDS.items():
        if issubclass(result, kind.result):
            return name
    raise LeastwiseError(
        f"A {result.__name__} cannot be saved, since the saved format has no record for it. Keep its figures with "
        "to_dict(), or list a record for it in leastwise.store.files.KINDS."
    )


def class_of(name: str) -> Any:
    require(name in KINDS, "heading")
    return KINDS[name].result


def content_of(result: Fit | Summary | Subsets) -> dict[str, Any]:
    """The saved content of one fit or summary, as plain values."""
    return as_content(KINDS[name_of(type(result))].record.of(result))


def as_content(record: Any) -> dict[str, Any]:
    """A record as plain values. A name or a number that the user took from an array may be a NumPy scalar."""
    content: dict[str, Any] = msgspec.to_builtins(record, enc_hook=lambda scalar: scalar.item())
    return content


def restored(name: str, content: Any) -> Any:
    """The fit or summary of the kind `name` that this content describes."""
    result = msgspec.convert(content, KINDS[name].record).restore()
    if isinstance(result, Fit | Subsets):
        result.to_dict()  # which checks that every statistic can be computed
    return result


def to_bytes(result: Saveable) -> bytes:
    """The whole saved file of a result."""
    if isinstance(result, Fit | Summary | Subsets):
        kind = name_of(type(result))
        content = content_of(result)
    else:
        from leastwise.store.many.fits import FitsRecord

        kind = _MANY
        content = as_content(FitsRecord.of(cast("Fits", result)))
    envelope = {"format": FORMAT, "version": VERSION, "kind": kind, "sha256": checksum(content), "content": content}
    return json.dumps(envelope, allow_nan=False, separators=(",", ":")).encode() + b"\n"


def from_bytes(saved: bytes, name: str) -> Any:
    """The result in a saved file of any version. `name` is for messages."""
    try:
        return _restored(_parse_envelope(saved, name))
    except Damaged as damage:
        raise LeastwiseError(
            f"{name} is damaged: {printable(str(damage)).rstrip('.')}. Restore it from a copy, or fit and save again."
        ) from None


def save(result: Saveable, path: FilePath) -> None:
    """Write a result to a file, whole or not at all."""
    saved = to_bytes(result)
    with replacing(path) as stream:
        stream.write(saved)


def load(path: FilePath) -> Any:
    """Read a model or a summary that `save` wrote. Nothing in the file is run, and damage is detected.

    >>> import leastwise as lw
    >>> lw.ols("y ~ x", {"x": [1, 2, 3, 4], "y": [2, 4, 5, 9]}).save("line.json")
    >>> lw.load("line.json").predict({"x": [5]}).round(2).tolist()
    [10.5]
    """
    if not isinstance(path, str | os.PathLike):
        raise LeastwiseError(f"{quoted(path)} is not a path. Give the name of a saved model.")
    return from_bytes(_bytes_of(path), printable(str(path)))


def _restored(saved: Envelope) -> Any:
    """The result in an envelope. Any sign of inconsistent content raises Damaged."""
    try:
        with np.errstate(all="ignore"):
            if saved.kind == _MANY:
                from leastwise.store.many.fits import FitsRecord

                return msgspec.convert(saved.content, FitsRecord).restore()
            class_of(saved.kind)
            content = version1.migrate(saved.kind, saved.content) if saved.version == 1 else saved.content
            return restored(saved.kind, content)
    except (msgspec.ValidationError, LeastwiseError) as error:
        raise Damaged(str(error)) from None
    except _SIGNS_OF_DAMAGE:
        raise Damaged("its parts do not fit together") from None
