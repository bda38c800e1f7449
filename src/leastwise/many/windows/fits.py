"""The `Fits` of rolling windows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from leastwise.errors import quoted
from leastwise.many.fits import Fits
from leastwise.many.windows.members import WindowParts
from leastwise.model.predictor import Request
from leastwise.model.score import Score
from leastwise.render.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class RollingFits(Fits):
    """A `Fits` whose keys end with each window's last period.

    A new row is predicted by the latest window of its group that ends before its period, and is NaN if there is none.
    `errors` and `score` pool those forecasts over each group's windows.
    """

    _parts: WindowParts

    def _scores(self, data: Any, y: Any, request: Request, by: Any) -> Score:
        from leastwise.many.windows.forecasts import scores

        return scores(self._parts, data, y, request, by=by)

    def _table_of(self, score: Score) -> Table:
        from leastwise.many.printout import keyed

        return Table(keyed(self._parts, self._parts.group_keys(), vars(score)))

    def _unknown(self, key: Any) -> str:
        parts = self._parts
        shape = "a group and the last period of a full window" if self.by else "the last period of a full window"
        return (
            f"There is no window {quoted(key)}. A key is {shape}, "
            f"from {parts.key_at(0)!r} to {parts.key_at(parts.count - 1)!r}."
        )
