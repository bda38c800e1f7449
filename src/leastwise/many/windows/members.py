"""What the `Fits` of rolling windows is made of."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.caching import cached_property
from leastwise.core.jit import Ints
from leastwise.design.spec import Role
from leastwise.errors import counted
from leastwise.many.grouping import Label
from leastwise.many.members import FitsParts, as_keys
from leastwise.many.windows.periods import Windows

ROW = Role("row")  # stands for the time where the rows are the periods


@dataclass(frozen=True, eq=False, kw_only=True)
class WindowParts(FitsParts):
    """A member for each window. The last of `by` is the time, and a label ends with the window's last period."""

    labels: Windows

    @property
    def group_roles(self) -> tuple[Role, ...]:
        return self.by[:-1]

    @property
    def time(self) -> Role | None:
        return None if self.labels.times is None else self.by[-1]

    @property
    def extent(self) -> str:
        windows = self.labels
        unit = "period" if self.time else "row"
        text = f", in {counted(len(windows), 'window')} of {counted(windows.length, unit)}"
        return f"{text}, for {self.groups_in_words(windows.groups_with_any)}" if self.group_roles else text

    @cached_property
    def key_columns(self) -> list[list[Any]]:
        return [values.tolist() for values in self.key_arrays(np.arange(self.count))]

    def key_arrays(self, groups: Ints) -> list[NDArray[Any]]:
        windows = self.labels
        of_groups = [values[windows.groups[groups]] for values in self.group_keys()]
        return [*of_groups, windows.end_keys(groups, self.pass_info.columns[-1])]

    def group_keys(self) -> list[NDArray[Any]]:
        """For each column that makes the groups, every group's value in it."""
        labels = self.labels.group_labels
        return [as_keys(key.keys([label[k] for label in labels])) for k, key in enumerate(self.pass_info.columns[:-1])]

    def heading_of(self, role: Role) -> str:
        return "time" if role is self.time and role.is_given else super().heading_of(role)

    @cached_property
    def group_numbers(self) -> dict[Label, int]:
        return {label: k for k, label in enumerate(self.labels.group_labels)}

    def position_of(self, label: Label) -> int | None:
        group = self.group_number(label[:-1])
        return None if group is None else self.labels.find(group, label[-1])
