"""The saved format: a result's fields as JSON, read back strictly by their declared types.

Field names are therefore part of the format. Changing one needs a new VERSION and a migration.
"""

from __future__ import annotations

import hashlib
import json
import math
import types
import typing
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from leastwise.atomic import FilePath, replacing
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, printable

FORMAT, VERSION = "leastwise", 1
MAX_BYTES = 2**32


class Damaged(Exception):
    """The file is ours, but its content is not what was written."""


def save(result: Any, path: FilePath) -> None:
    content = _encode(result)
    envelope = {
        "format": FORMAT,
        "version": VERSION,
        "kind": type(result).__name__,
        "sha256": checksum(content),
        "content": content,
    }
    with replacing(path) as stream:
        stream.write(json.dumps(envelope, allow_nan=False, separators=(",", ":")).encode() + b"\n")


def checksum(content: Any) -> str:
    """Blind to what other JSON tools change: spacing, the order of keys, and 1 for 1.0."""
    canonical = json.loads(json.dumps(content), parse_int=float)
    return hashlib.sha256(json.dumps(canonical, separators=(",", ":"), sort_keys=True).encode()).hexdigest()


def read(path: FilePath, kinds: Mapping[str, type]) -> Any:
    name = printable(str(path))
    foreign = LeastwiseError(f"{name} is not a leastwise model. Give a file written by save() or --save.")
    try:
        with Path(path).expanduser().open("rb") as stream:
            start = stream.read(4096)
            if (
                not start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
                or Path(path).expanduser().stat().st_size > MAX_BYTES
            ):
                raise foreign
            text = start + stream.read()
    except OSError as error:
        raise LeastwiseError(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    try:
        envelope = json.loads(text)
    except (ValueError, RecursionError):
        raise (Damaged("it is not whole JSON") if b'"leastwise"' in start else foreign) from None
    if envelope.get("format") != FORMAT:
        raise foreign
    if isinstance(version := envelope.get("version"), int) and version > VERSION:
        raise LeastwiseError(
            f"{name} has format version {version}, newer than this leastwise reads ({VERSION}). Upgrade leastwise."
        )
    if (
        version != VERSION
        or str(envelope.get("kind")) not in kinds
        or envelope.get("sha256") != checksum(envelope.get("content"))
    ):
        raise Damaged("its checksum or heading does not match")
    return _decode(envelope["content"], kinds[envelope["kind"]], "content")


def _encode(value: Any) -> Any:
    if is_dataclass(value):
        return {name: _encode(getattr(value, name)) for name in _schema(value.__class__)}
    if isinstance(value, np.ndarray):
        numbers = value.ravel().tolist()
        return {"shape": list(value.shape), "values": numbers if np.isfinite(value).all() else _encode(numbers)}
    if isinstance(value, dict):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "nan" if math.isnan(value) else str(float(value))
    return value.item() if isinstance(value, np.generic) else value


def _schema(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {field.name: hints[field.name] for field in fields(kind) if field.metadata.get("saved", True)}


def _decode(value: Any, kind: Any, place: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _decode(value, arguments[0], place)
    if kind == Floats and isinstance(value, dict) and value.keys() == {"shape", "values"}:
        shape = _decode(value["shape"], tuple[int, ...], place)
        if isinstance(value["values"], list):
            return np.array([x if type(x) is float else _decode(x, float, place) for x in value["values"]]).reshape(
                shape
            )
    if (
        isinstance(kind, type)
        and is_dataclass(kind)
        and isinstance(value, dict)
        and value.keys() == _schema(kind).keys()
    ):
        return kind(**{name: _decode(value[name], hint, f"{place}.{name}") for name, hint in _schema(kind).items()})
    if origin is dict and isinstance(value, dict):
        return {key: _decode(item, arguments[1], place) for key, item in value.items()}
    if origin is tuple and isinstance(value, list):
        return tuple(_decode(item, arguments[0], place) for item in value)
    if kind is float and (type(value) in (int, float) or value in ("nan", "inf", "-inf")):
        return float(value)
    if kind is int and type(value) is int and not -(2**63) <= value < 2**63:
        raise Damaged(f"{place} is out of range")
    if type(value) is kind or (origin is Literal and value in arguments):
        return value
    raise Damaged(f"{place} is not what the format expects")
