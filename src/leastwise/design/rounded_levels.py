"""Levels in files of format version 1, which spelt numbers to 15 digits and times to the second.

New data is spelt exactly, so it has to be rounded in the same way to meet such a level.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.columns import PLAIN_NUMBER, Labels

_WRITTEN_OUT_DIGITS = 19
_TIME_WITH_FRACTION = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)", re.ASCII)


def rounded(label: str) -> str:
    if time := _TIME_WITH_FRACTION.fullmatch(label):
        seconds = np.datetime64(time[1], "s").astype(np.int64) + float(time[2])
        return str(np.datetime64(round(seconds), "s")).removesuffix("T00:00:00")
    if PLAIN_NUMBER.fullmatch(label):
        return f"{float(label):.15g}"
    return label


def matched(column: Labels, levels: Sequence[str]) -> Labels:
    """The column with each value that is one of the `levels` only when rounded spelt as that level."""
    known = set(levels)
    names = [rounded(name) if _meets_only_rounded(name, known) else name for name in column.levels]
    return Labels.of(column.codes, names, declared=column.declared)


def respelt(variable: str, levels: Sequence[str], exact_levels: Sequence[str]) -> tuple[str, ...]:
    """Rounded `levels`, each spelt as the one of `exact_levels` that it stands for, if there is one."""
    known = set(levels)
    candidates = defaultdict(list)
    for name in exact_levels:
        candidates[rounded(name) if _meets_only_rounded(name, known) else name].append(name)
    for level in levels:
        if len(candidates[level]) > 1:
            raise LeastwiseError(
                f"A summary saved by leastwise 0.1 rounded the levels of {variable}, and its {quoted(level)} could "
                f"be either {' or '.join(map(quoted, candidates[level][:2]))}. Summarise its rows again."
            )
    return tuple(next(iter(candidates[level]), level) for level in levels)


def _meets_only_rounded(name: str, known: set[str]) -> bool:
    is_whole_number = (
        name.lstrip("-").isdigit() and len(name.lstrip("-")) <= _WRITTEN_OUT_DIGITS
    )  # those were never rounded
    return name not in known and not is_whole_number and rounded(name) in known
