"""The file around a result: one JSON object that names its format, version and kind, and carries a checksum."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

from leastwise.atomic import FilePath, replacing
from leastwise.errors import LeastwiseError, printable
from leastwise.store.records import Damaged

FORMAT = "leastwise"
VERSION = 3
MAX_BYTES = 2**32


@dataclass(frozen=True)
class Envelope:
    version: int
    kind: str
    content: Any


def write(path: FilePath, kind: str, content: Any) -> None:
    envelope = {"format": FORMAT, "version": VERSION, "kind": kind, "sha256": checksum(content), "content": content}
    with replacing(path) as stream:
        stream.write(json.dumps(envelope, allow_nan=False, separators=(",", ":")).encode() + b"\n")


def checksum(content: Any) -> str:
    """Blind to what other JSON tools change: spacing, the order of keys, and 1 for 1.0."""
    canonical = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, separators=(",", ":"), sort_keys=True).encode()).hexdigest()


def read(path: FilePath) -> Envelope:
    text = _bytes_of(path)
    try:
        envelope = json.loads(text)
    except (ValueError, RecursionError):
        if f'"{FORMAT}"'.encode() in text[:4096]:
            raise Damaged("it is not whole JSON") from None
        raise _foreign(path) from None
    if envelope.get("format") != FORMAT:
        raise _foreign(path)
    version = envelope.get("version")
    if type(version) is int and version > VERSION:
        raise LeastwiseError(
            f"{printable(str(path))} has format version {version}, newer than this leastwise reads ({VERSION}). "
            "Upgrade leastwise."
        )
    if type(version) is not int or version < 1 or envelope.get("sha256") != checksum(envelope.get("content")):
        raise Damaged("its checksum or heading does not match")
    return Envelope(version, str(envelope.get("kind")), envelope.get("content"))


def _bytes_of(path: FilePath) -> bytes:
    """A large file of another kind is refused by its first bytes."""
    try:
        with open(os.path.expanduser(path), "rb") as stream:
            start = stream.read(4096)
            is_object = start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
            if not is_object or os.fstat(stream.fileno()).st_size > MAX_BYTES:
                raise _foreign(path)
            return start + stream.read()
    except OSError as error:
        raise LeastwiseError(f"Cannot read {printable(str(path))}: {error.strerror}. Check the path.") from None


def _foreign(path: FilePath) -> LeastwiseError:
    return LeastwiseError(f"{printable(str(path))} is not a leastwise model. Give a file written by save() or --save.")
