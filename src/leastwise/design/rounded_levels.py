"""Levels in files of format version 1, which spelt some values otherwise than today.

It rounded numbers to 15 digits and times to the second. In a dictionary, it kept a Decimal's trailing zeros, and gave a
float32 the digits of its float64. So a new value has to be spelt in the old ways too, to meet such a level.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.columns import PLAIN_NUMBER, Labels

_TIME_WITH_FRACTION = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)", re.ASCII)
_WRITTEN_OUT = re.compile(r"-?\d{1,19}", re.ASCII)  # whole numbers, which were never rounded
_DECIMAL = re.compile(r"-?\d+(\.\d+|(\.\d+)?E[-+]\d{1,3})", re.ASCII)  # as Python spells one, if not whole


def rounded(label: str) -> str:
    if time := _TIME_WITH_FRACTION.fullmatch(label):
        seconds = np.datetime64(time[1], "s").astype(np.int64) + float(time[2])
        return str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00")
    if PLAIN_NUMBER.fullmatch(label) and not _WRITTEN_OUT.fullmatch(label):
        return f"{float(label):.15g}"
    return label


class _OldLevels:
    def __init__(self, levels: Sequence[str]) -> None:
        self.known = set(levels)
        self.by_value = {Decimal(level): level for level in levels if _DECIMAL.fullmatch(level)}

    def spelling_of(self, name: str) -> str:
        """The level that a new value stands for, or failing that its own name."""
        if name in self.known:
            return name
        if rounded(name) in self.known:
            return rounded(name)
        if not (_WRITTEN_OUT.fullmatch(name) or _DECIMAL.fullmatch(name.upper())):
            return name
        if Decimal(name) in self.by_value:
            return self.by_value[Decimal(name)]
        return next((widened for widened in _widened(name) if widened in self.known), name)


def _widened(name: str) -> list[str]:
    """Its old spelling as each short type of float that today is spelt as `name`."""
    with np.errstate(over="ignore"):
        values: list[Any] = [np.float32(name), np.float16(name)]
    return [f"{float(value):.15g}" for value in values if float(str(value)) == float(name)]


def matched(column: Labels, levels: Sequence[str]) -> Labels:
    """The column with each value spelt as the one of the old `levels` that it stands for."""
    return Labels.of(column.codes, map(_OldLevels(levels).spelling_of, column.levels), declared=column.declared)


def respelt(variable: str, levels: Sequence[str], new_levels: Sequence[str]) -> tuple[str, ...]:
    """Old `levels`, each spelt as the one of `new_levels` that it stands for, if there is one."""
    old = _OldLevels(levels)
    candidates = defaultdict(list)
    for name in new_levels:
        candidates[old.spelling_of(name)].append(name)
    for level in levels:
        if len(candidates[level]) > 1:
            raise LeastwiseError(
                f"A summary saved by leastwise 0.1 rounded the levels of {variable}, and its {quoted(level)} could "
                f"be either {' or '.join(map(quoted, candidates[level][:2]))}. Summarise its rows again."
            )
    return tuple(next(iter(candidates[level]), level) for level in levels)
