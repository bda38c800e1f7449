"""A last row that totals the others is not data. It is known by its label, or by its sums."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from leastwise.data.columns import Column, Numbers
from leastwise.data.sources.text.chunks import Chunk

_LABEL = rb"(?:grand )?totals?|totale|totaal|sum|summe|gesamt|mean|average"
_FEWEST_ROWS = 5  # among fewer, a row can equal the sum of the others by chance


def without_labelled_total(chunk: Chunk, separator: str) -> tuple[Chunk, int | None]:
    """The chunk, and the line that was cut from it. A label that other rows share is a category."""
    sign = re.escape(separator.encode())
    body = chunk.data.rstrip(b' \t\r\n"' + separator.encode())
    start = max(body.rfind(b"\n"), body.rfind(b"\r")) + 1
    found = re.search(rb'(?:^|%b)[ "]*(%b):?[ "]*(?:%b|$)' % (sign, _LABEL, sign), body[start:], re.IGNORECASE)
    if not found or not start or found[1] in body[:start]:
        return chunk, None
    kept = len(body[:start].splitlines())
    return replace(chunk, data=body[:start], lines=kept), chunk.first_line + kept


class Sums:
    """Running sums of the numeric columns."""

    def __init__(self) -> None:
        self.rows = 0
        self.totals: dict[str, float] = {}

    def include(self, columns: Mapping[str, Column], rows: int) -> None:
        self.rows += rows
        for name, column in columns.items():
            if isinstance(column, Numbers) and not column.is_date:
                with np.errstate(all="ignore"):
                    total = column.hi.sum()
                    self.totals[name] = self.totals.get(name, 0.0) + float(
                        np.nansum(column.hi) if np.isnan(total) else total
                    )

    def end_in_total(self, columns: Mapping[str, Column]) -> bool:
        """Whether the last row is, within a spreadsheet's rounding, the sum of those above in every column."""
        values = [
            (c.hi, self.totals[name]) for name, c in columns.items() if isinstance(c, Numbers) and name in self.totals
        ]
        values = [(column, total) for column, total in values if not np.isnan(column[-1])]
        return (
            self.rows > _FEWEST_ROWS
            and len(values) > 1
            and all(abs(total - 2 * column[-1]) <= 1e-3 * abs(column[-1]) < np.inf for column, total in values)
            and any(not (np.abs(column[:-1]) >= 0.9 * abs(column[-1])).any() for column, _ in values)
        )
