"""The same model asked for in another way: with rows that where= must leave out, and with an offset put into y."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tests.differential.cases import ARRAYS

WHERE = "spoilt == 0 & !is.na(known)"


@dataclass(frozen=True)
class Disguise:
    has_condition: bool
    has_offset: bool

    @staticmethod
    def of(case):
        """Drawn apart from the case, so that each seed keeps its other features."""
        draws = np.random.default_rng([case.seed, 2]).random(2)
        has_names = case.source not in ARRAYS
        return Disguise(has_condition=has_names and draws[0] < 0.3, has_offset=has_names and draws[1] < 0.3)

    def formula(self, case):
        return case.formula.replace("~", "~ offset(known) +") if self.has_offset else case.formula

    @property
    def where(self):
        return WHERE if self.has_condition else None

    def offset(self, frame):
        return np.arange(len(frame)) % 7 - 3.0 if self.has_offset else np.zeros(len(frame))

    def new_rows(self, frame):
        return frame.copy().assign(known=self.offset(frame))

    def training_rows(self, case, frame):
        """The spoilt rows have wild numbers, a negative weight, and a level that would be the baseline."""
        rows = self.new_rows(frame).assign(y=frame.y + self.offset(frame), spoilt=0)
        if not self.has_condition:
            return rows
        spoilt = pd.concat([rows[: len(rows) // 3], rows[::5]])
        spoilt = spoilt.assign(spoilt=1, y=1e9, w=-1, **dict.fromkeys(case.factors, "absent"))
        return pd.concat([rows, spoilt]).sort_index(kind="stable", ignore_index=True)
