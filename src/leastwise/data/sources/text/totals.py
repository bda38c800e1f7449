"""Rows at the foot of a table that total the others are not data. They are known by a label, or by their sums."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leastwise.core.jit import Floats
from leastwise.data.columns import Batch, Column, Numbers
from leastwise.data.sources.text.chunks import Chunk
from leastwise.errors import LeastwiseError

_TOTAL, _OTHER = rb"(?:grand )?totals?|totale|totaal|summe|gesamt", rb"sum|mean|average"
_FOOT = 12  # the lines that are looked at
_FEWEST_ROWS = 5  # among fewer, a row can equal the sum of the others by chance
Labelled = dict[int, bool]  # by line: whether the label can only mean a total. "Average" may be a category.


def labelled_foot(chunk: Chunk, separator: str) -> tuple[Chunk, Labelled]:
    """Find the labels, and blank those of totals, which may stand in a column of numbers."""
    sign = re.escape(separator.encode())
    label = re.compile(rb'(?:^|%b)[ "]*(?:(%b)|%b):?[ "]*(?:%b|$)' % (sign, _TOTAL, _OTHER, sign), re.IGNORECASE)
    has_number = re.compile(rb'(?:^|%b)[ "(]*[-+$]?[0-9][0-9.,]*[ ")]*(?:%b|$)' % (sign, sign))
    lines, found = chunk.data.splitlines(), {}
    filled = [k for k, line in enumerate(lines) if line.strip(b' "\t' + separator.encode())]
    for k in reversed(filled[1:][-_FOOT:]):
        if match := label.search(lines[k]):
            # A label that earlier rows share is a category.
            found[chunk.first_line + k] = is_total = bool(match[1]) and not any(match[0] in line for line in lines[:k])
            if is_total:
                lines[k] = lines[k][: match.start(1)] + b"NA" + lines[k][match.end(1) :].removeprefix(b":")
        elif has_number.search(lines[k]):
            break
    return (replace(chunk, data=b"\n".join(lines) + b"\n") if any(found.values()) else chunk), found


class Sums:
    """Each numeric column's running sum and count."""

    def __init__(self) -> None:
        self.columns: dict[str, Floats] = {}

    def include(self, columns: Mapping[str, Column]) -> None:
        for name, values in _numeric(columns).items():
            with np.errstate(all="ignore"):
                total, count = values.sum(), len(values)
                if np.isnan(total):
                    total, count = np.nansum(values), int(np.count_nonzero(~np.isnan(values)))
                self.columns[name] = self.columns.get(name, 0.0) + np.array([total, count])

    def total_rows(self, batch: Batch, labelled: Labelled) -> list[int]:
        """The rows of the last batch that are totals, found from the bottom up and past any footnotes."""
        assert batch.lines is not None
        numeric, found = _numeric(batch.read()), []
        for row in reversed(range(batch.length)[-_FOOT:]):
            cells = {name: float(values[row]) for name, values in numeric.items() if np.isfinite(values[row])}
            for name, value in cells.items():
                self.columns[name] -= (value, 1)
            label = labelled.get(int(batch.lines[row]))
            if label and self._all_match(cells, 0.5):
                raise LeastwiseError(
                    f"The total at {batch.place(row)} is half the sum of the rows above it, so some of those are "
                    "subtotals. Remove them."
                )
            if label or self._is_summary(cells, label is not None, {name: numeric[name][:row] for name in cells}):
                found.append(row)
            elif cells:
                break
        return found

    def _is_summary(self, cells: dict[str, float], is_labelled: bool, above: dict[str, Floats]) -> bool:
        if is_labelled:
            means = (_agree(value, total / max(count, 1), 1) for value, (total, count) in self._paired(cells))
            return self._all_match(cells, 1) or (len(cells) > 1 and all(means))
        stands_out = any(not (np.abs(above[name]) >= 0.9 * abs(value)).any() for name, value in cells.items())
        return stands_out and self._all_match(cells, 1)

    def _all_match(self, cells: dict[str, float], share: float) -> bool:
        pairs = self._paired(cells)
        enough = len(pairs) > 1 and max(count for _, (_, count) in pairs) >= _FEWEST_ROWS
        return enough and all(_agree(value, share * total, count) for value, (total, count) in pairs)

    def _paired(self, cells: dict[str, float]) -> list[tuple[float, Floats]]:
        return [(value, self.columns[name]) for name, value in cells.items()]


def _numeric(columns: Mapping[str, Column]) -> dict[str, Floats]:
    return {name: column.hi for name, column in columns.items() if isinstance(column, Numbers) and not column.is_date}


def _agree(shown: float, exact: float, cells: float) -> bool:
    """Within what rounding that many cells to the digits shown could do."""
    decimals = next((k for k in range(12) if round(shown, k) == shown), 12)
    allowed = min(math.sqrt(cells) * 10.0**-decimals, (1e-2 if cells == 1 else 1e-3) * abs(shown))
    return abs(shown - float(exact)) <= allowed + 1e-9 * abs(shown)
