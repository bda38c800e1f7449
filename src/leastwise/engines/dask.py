"""Dask frames and arrays. Tasks are pure, so one that is run again after a lost worker counts once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np

from leastwise.data.columns import Batch, Needs
from leastwise.data.sources.base import Job, Source, T
from leastwise.data.sources.memory import MemorySource, check_length, from_frame, library
from leastwise.engines import worker
from leastwise.errors import LeastwiseError
from leastwise.threads import alone


def dask_source(data: Any) -> Source:
    if hasattr(data, "chunks"):
        if data.ndim not in (1, 2):
            raise LeastwiseError(f"X has shape {data.shape}. Give it one or two dimensions.")
        matrix = data[:, None] if data.ndim == 1 else data.rechunk({1: -1})
        return _ArraySource({"x": matrix}, 0 if data.ndim == 1 else data.shape[1])
    return _FrameSource(data if data.ndim == 2 else data.to_frame(data.name or "x"))


def _batches(needs: Needs, part: Any, name: str) -> Iterator[Batch]:
    is_arrays = isinstance(part, dict)
    source = MemorySource(tuple(part), part["x"].shape[0], part.__getitem__) if is_arrays else from_frame(part)
    assert source
    return (replace(batch, whole=False, name=name) for batch in source.batches(needs))


def _run(job: Job[T], needs: Needs, number: int, part: Any) -> Any:
    return worker.run(job, _batches(needs, part, f"partition {number}"), number)


def _reduce(parts: Sequence[Any], needs: Needs, job: Job[T]) -> T | None:
    task = dask.delayed(partial(_run, job, needs))
    level = [task(number, part) for number, part in enumerate(parts)]
    while len(level) > 1:
        level = [dask.delayed(worker.add_up)(level[k : k + worker.FAN_IN]) for k in range(0, len(level), worker.FAN_IN)]
    result: T | None = worker.raised(level[0].compute())
    return result


def _derived(compute: Callable[[Iterator[Batch]], Any], needs: Needs, part: Any) -> Any:
    with alone():
        return compute(_batches(needs, part, "its partition"))


class _FrameSource(worker.RemoteSource):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, tuple(map(str, frame.columns))

    def _used(self, needs: Needs) -> Any:
        return self.frame[[name for name in self.frame.columns if str(name) in needs]]

    def joined(self, extras: Mapping[str, Any]) -> Source:
        if not all(library(values) == "dask" for values in extras.values()):
            return super().joined(extras)
        return _FrameSource(self.frame.assign(**extras))

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return _reduce(self._used(needs).to_delayed(), needs, job)

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        import pandas as pd

        def of_part(part: Any) -> Any:
            return pd.DataFrame(_derived(compute, needs, part), index=part.index, columns=list(outputs))

        result = self._used(needs).map_partitions(of_part, meta=dict.fromkeys(outputs, "f8"))
        return result[outputs[0]] if len(outputs) == 1 else result


class _ArraySource(worker.RemoteSource):
    def __init__(self, arrays: dict[str, Any], width: int) -> None:
        self.arrays, self.names, self.matrix_width = arrays, tuple(arrays), width

    def joined(self, extras: Mapping[str, Any]) -> Source:
        import dask.array as da

        arrays, rows = dict(self.arrays), self.arrays["x"].chunks[0]
        for name, values in extras.items():
            array = values.to_dask_array() if hasattr(values, "to_dask_array") else da.asarray(values)
            array = array[:, 0] if array.shape[1:] == (1,) else array
            if array.ndim != 1:
                raise LeastwiseError(f"{name} has shape {array.shape}. Give it one value for each row.")
            if np.isnan(sum(rows) + array.shape[0]):
                raise LeastwiseError(f"The chunk sizes of X or {name} are unknown. Call compute_chunk_sizes() on both.")
            check_length(name, array.shape[0], sum(rows))
            arrays[name] = array.rechunk((rows,))
        assert self.matrix_width is not None
        return _ArraySource(arrays, self.matrix_width)

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        blocks = zip(*(self.arrays[name].to_delayed().ravel() for name in needs), strict=True)
        return _reduce([dict(zip(needs, block, strict=True)) for block in blocks], needs, job)

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        import dask.array as da

        def of_blocks(*blocks: Any) -> Any:
            return _derived(compute, needs, dict(zip(needs, blocks, strict=True)))

        indexed = [item for name in needs for item in (self.arrays[name], "ij" if name == "x" else "i")]
        result = da.blockwise(
            of_blocks, "ik", *indexed, new_axes={"k": len(outputs)}, concatenate=True, meta=np.empty((0, 0))
        )
        return result[:, 0] if len(outputs) == 1 else result
