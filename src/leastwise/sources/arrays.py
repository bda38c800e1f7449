"""The values of NumPy and Arrow arrays, exactly and without a copy where that can be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.jit import Bools
from leastwise.sources.columns import EXACT_INTEGERS, Numbers


def integers(values: NDArray[Any]) -> Numbers:
    """Whole numbers of any size, exactly."""
    hi = values.astype(np.float64)
    if values.itemsize < hi.itemsize or not hi.size or max(hi.max(), -hi.min()) < EXACT_INTEGERS:
        return Numbers(hi, None, 0.0)
    low = values % 2048  # the rest then has at most 53 bits
    return Numbers.of(DD.of(values - low) + low.astype(np.float64), 0.0)


def masked(column: Numbers, is_missing: Bools) -> Numbers:
    return replace(column, hi=np.where(is_missing, np.nan, column.hi))


def arrow_numpy(array: Any, dtype: Any) -> NDArray[Any]:
    """The values of a flat array without nulls. `to_numpy` would import pandas, which takes long."""
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * np.dtype(dtype).itemsize)


def arrow_nulls(array: Any) -> Bools:
    return arrow_numpy(array.is_null().cast("uint8"), np.bool_)


def arrow_codes(array: Any) -> NDArray[Any]:
    """Each row's position in a dictionary array's entries, or -1 where it is null."""
    codes = arrow_numpy(array.indices.cast("int32"), np.int32)
    return np.where(arrow_nulls(array), -1, codes) if array.null_count else codes


def arrow_texts(texts: Sequence[str]) -> Any:
    """An Arrow array of them. `pa.array` would import pandas."""
    import pyarrow as pa

    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(texts), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )
