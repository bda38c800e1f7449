"""Results as values that strict JSON can hold."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from leastwise.render.table import Table


def plain(value: Any) -> Any:
    """Lists, dicts, numbers and text. NaN and infinity become None."""
    if isinstance(value, Table):
        value = value.to_dict()
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
