"""What `cluster=` holds: one way of clustering the rows, or two. Each names columns, or has a label for each row."""

from __future__ import annotations

import re
from typing import Any

from leastwise.design.roles import Role
from leastwise.errors import LeastwiseError, in_syntax, listing, option, quoted
from leastwise.sources.base import Source

_MOST_WAYS = 2
_MOST_NAMES = 5  # a longer list of words is taken as labels without a look at the columns


class ColumnNames(tuple[str, ...]):
    """Words that are known to name columns, as on the command line."""

    __slots__ = ()


def possible_names(cluster: Any) -> list[str]:
    """The words in it that may name columns, as far as can be told without the data."""
    entries = [cluster] if isinstance(cluster, str) else cluster
    if not isinstance(entries, list | tuple) or len(entries) > _MOST_NAMES:
        return []
    names = [entry for entry in entries if isinstance(entry, str)]
    return list(dict.fromkeys([*names, *(part for name in names for part in _parts(name))]))


def role_of(name: str, source: Source) -> Role:
    """As after a formula's |, "a:b" crosses two columns, unless one column has that very name."""
    parts = _parts(name)
    if name in source.names or len(parts) == 1:
        return Role(name)
    return Role(":".join(parts), crossed=parts)


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part.strip().strip("`") for part in name.split(":"))


def ways_of(cluster: Any, source: Source) -> list[Any]:
    ways = _separated(cluster, source)
    names = [way for way in ways if isinstance(way, str)]
    for name in names:
        _refuse_joined_names(name, source)
    if len(set(names)) < len(names):
        raise LeastwiseError(f"cluster names a column twice: {listing(map(quoted, names))}. Give each once.")
    if len(ways) > _MOST_WAYS:
        raise LeastwiseError(
            f"cluster has {len(ways)} columns, and errors can be clustered in at most two ways. "
            "Where one column is nested in another, as firms are in industries, give only the coarser."
        )
    return ways


def _refuse_joined_names(name: str, source: Source) -> None:
    """As other programs would take "firm + year" or "firm,year"."""
    parts = re.split(r"\s*[,+]\s*", name)
    if name not in source.names and len(parts) == _MOST_WAYS and set(parts) <= set(source.names):
        remedy = in_syntax(python=f"cluster={parts}", command=" ".join(option("cluster", part) for part in parts))
        raise LeastwiseError(f"There is no column {quoted(name)}. To cluster in two ways, give {remedy}.")


def _separated(cluster: Any, source: Source) -> list[Any]:
    if isinstance(cluster, list | tuple):
        return list(cluster) if _lists_columns(cluster, source) else [cluster]
    shape: tuple[int, ...] = getattr(cluster, "shape", ())
    if len(shape) <= 1:
        return [cluster]
    if hasattr(cluster, "columns"):
        return [cluster[name] for name in getattr(cluster, "column_names", cluster.columns)]
    return [cluster[:, k] for k in range(shape[1])] if shape[1] == _MOST_WAYS else [cluster]


def _lists_columns(entries: list[Any] | tuple[Any, ...], source: Source) -> bool:
    """A list with an entry for each row is their labels, whatever the columns are called."""
    if isinstance(entries, ColumnNames):
        return True
    if not 0 < len(entries) <= _MOST_NAMES or len(entries) == source.length:
        return False
    if not all(isinstance(entry, str) or hasattr(entry, "__len__") for entry in entries):
        return False
    if source.length is not None or source.remote:
        return True
    names = possible_names(entries)
    return not all(isinstance(entry, str) for entry in entries) or any(name in source.names for name in names)
