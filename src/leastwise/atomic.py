"""Atomic writes: a file is written whole or not at all."""

import os
import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from leastwise.errors import LeastwiseError, printable, quoted

FilePath = str | os.PathLike[str]
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})", re.ASCII)
_MOST_LINKS = 40  # as many as Linux follows


def output_path(path: FilePath) -> Path:
    """The file that `path` names, with ~ expanded as a shell does it. A path that names no file is refused."""
    name = os.path.expanduser(path)
    if not os.path.basename(name) or "\0" in name:
        raise LeastwiseError(f"Cannot write {quoted(name)}: that is not a file's name. Give the name of a file.")
    return Path(name)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of `path` once all of them are on disk.

    A device, a pipe or an open descriptor such as /dev/stdout cannot be replaced, and is written to directly.
    """
    try:
        with _open_for_writing(output_path(path)) as stream:
            yield stream
    except BrokenPipeError:
        raise
    except OSError as error:
        raise LeastwiseError(
            f"Cannot write {printable(str(path))}: {error.strerror or error}. "
            "Give a file name in a folder that exists, is writable and has free space."
        ) from None


def _open_for_writing(path: Path) -> AbstractContextManager[BinaryIO]:
    descriptor = _descriptor(path)
    if descriptor and descriptor["process"] in (None, str(os.getpid())):
        if sys.stdout:
            sys.stdout.flush()  # what was printed earlier comes first
        # Opening it again by name would lose the position and the append mode that the shell gave it.
        return open(int(descriptor["number"]), "wb", closefd=False)
    if descriptor or (path.exists() and not path.is_file()):
        return path.open("ab")
    return _write_then_rename(Path(os.path.realpath(path)))


def _descriptor(path: Path) -> re.Match[str] | None:
    """The open descriptor that `path` leads to, if any. `realpath` would go past it, to the file behind."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        descriptor = _DESCRIPTOR.fullmatch(str(path))
        if descriptor or not path.is_symlink():
            return descriptor
        path = path.parent / path.readlink()
    return None


@contextmanager
def _write_then_rename(target: Path) -> Iterator[BinaryIO]:
    """A stream to a temporary file beside `target`, which is synced and renamed over it on success."""
    draft = target.with_name(f".{secrets.token_hex(6)}.leastwise")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        if os.path.lexists(draft):
            draft.unlink()
