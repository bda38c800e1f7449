"""Dask frames and arrays as sources. Tasks are pure, so one that is run again after a lost worker counts once.

Where a frame is made, Dask converts every column of Python objects to strings, Decimals among them. Their text alone
does not tell them from codes such as "1" and "2", but the frame's expression still holds the objects, so
`with_numbers_restored` can turn them back.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from functools import partial
from numbers import Real
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import new_collection

from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.base import Job, Source, T
from leastwise.sources.columns import Batch, Needs
from leastwise.sources.engines import worker
from leastwise.sources.memory import MemorySource, as_array, check_length, from_frame, library
from leastwise.threads import single_threaded

_SHUFFLE = re.compile(r"(\w+-)*?(disk|task|simple|p2p)shuffle|hashjoin", re.IGNORECASE)  # as Dask names such tasks


def with_numbers_restored(frame: Any, needs: Needs) -> Any:
    """The frame with the numbers that Dask turned into text converted back, as Decimals."""
    texts = [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.StringDtype)]
    if not texts:
        return frame
    numbers, is_certain = _former_numbers(frame, texts)
    ambiguous = [] if is_certain else [name for name in texts if name not in numbers and needs[str(name)] is None]
    if not (numbers or ambiguous):
        return frame
    return frame.map_partitions(
        _restore_partition, numbers, ambiguous, meta=frame._meta.astype(dict.fromkeys(numbers, object))
    )


def _former_numbers(frame: Any, texts: list[Any]) -> tuple[list[Any], bool]:
    """The columns among `texts` that were numbers, and whether the others surely were not.

    It follows columns through renames and joins, by asking which would be floats if they had been so at first.
    """
    trial = frame.expr
    opaque_steps = {"FromGraph"}  # all that persist() leaves
    for step, names in _conversions(frame.expr):
        opaque_steps.add("MapPartitions")  # whose types are declared, not inferred
        floats = dict.fromkeys(names, float) if step.ndim > 1 else float
        trial = trial.substitute(step, new_collection(step).astype(floats).expr)
    try:
        dtypes = new_collection(trial).dtypes
    except (AttributeError, RuntimeError, TypeError, ValueError):  # a later step treats them as text
        return [], False
    numbers = [name for name in texts if dtypes[name] == "float64"]
    return numbers, opaque_steps.isdisjoint(type(step).__name__ for step in frame.expr.walk())


def _conversions(expression: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each step that made text of numbers, with the columns that it did that to."""
    for step in expression.walk():
        if type(step).__name__ == "FromPandas":
            original = pd.DataFrame(step.frame._data)
        elif type(step).__name__ == "ArrowStringConversion":
            original = _first_objects(new_collection(step.frame))
        else:
            continue
        names = [name for name, column in original.items() if _holds_number_objects(column)]
        if names:
            yield step, names


def _first_objects(data: Any) -> Any:
    """A row with the first value of each column of objects, from the first partition that has one."""
    frame = data if data.ndim > 1 else data.to_frame()
    wanted = [name for name, dtype in frame.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
    if not wanted:
        return pd.DataFrame()
    firsts = frame[wanted].map_partitions(_first_values, meta=frame._meta[wanted])
    row = firsts.partitions[0].compute()
    return row if row.notna().to_numpy().all() else firsts.compute()


def _first_values(part: Any) -> Any:
    return pd.DataFrame({name: [next(iter(column.dropna()), None)] for name, column in part.items()}, dtype=object)


def _holds_number_objects(column: Any) -> bool:
    if not pd.api.types.is_object_dtype(column.dtype):
        return False
    first = next((cell for cell in column if pd.notna(cell) is True), None)
    return isinstance(first, Decimal | Real) and not isinstance(first, bool)


def _restore_partition(part: Any, names: list[Any], ambiguous: list[Any]) -> Any:
    """Convert a partition's columns `names` to Decimals. Refuse an `ambiguous` one that holds only whole numbers."""
    for name in ambiguous:
        cells = part[name].dropna()
        if len(cells) and cells.str.fullmatch(r"(0|-?[1-9][0-9]*)").all():
            raise LeastwiseError(
                f"Column {quoted(name)} holds digits as text, which may be categories, or numbers that Dask has "
                'turned into text. Convert it with .astype("category") or .astype(float).'
            )
    part = part.copy(deep=False)
    for name in names:
        part[name] = pd.Series([_number(cell) for cell in part[name].tolist()], index=part.index, dtype=object)
    return part


def _number(cell: Any) -> Any:
    """A cell's text as a Decimal. Text that is not a number stays, to be reported as it would be in memory."""
    try:
        return Decimal(cell) if isinstance(cell, str) else None
    except InvalidOperation:
        return cell


def dask_source(data: Any) -> Source:
    if _is_array(data):
        if data.ndim not in (1, 2):
            raise LeastwiseError(f"X has shape {data.shape}. Give it one or two dimensions.")
        if data.ndim == 1:
            return _ArraySource({"x": data[:, None]}, 0)
        return _ArraySource({"x": data.rechunk({1: -1})}, data.shape[1])
    if not _is_frame(data):
        raise LeastwiseError(f"The data is a Dask {type(data).__name__}. Give a Dask frame or array.")
    return _FrameSource(data if data.ndim > 1 else data.to_frame(data.name or "x"), {})


def _is_array(data: Any) -> bool:
    """Whether it is a Dask array. The class is asked, since a frame's columns are attributes too."""
    return library(data) == "dask" and hasattr(type(data), "rechunk")


def _is_frame(data: Any) -> bool:
    """Whether it is a Dask frame or series."""
    return library(data) == "dask" and hasattr(type(data), "to_dask_array")


def _batches(needs: Needs, part: Any, name: str) -> Iterator[Batch]:
    source: Source | None
    if isinstance(part, dict):
        length = next(iter(part.values())).shape[0]
        source = MemorySource(tuple(part), length, lambda key: as_array(part[key], f"A block of {key}"))
    else:
        source = from_frame(part)
    assert source
    return (replace(batch, whole=False, name=name) for batch in source.batches(needs))


def _run(job: Job[T], needs: Needs, number: int, part: Any) -> Any:
    return worker.run(job, _batches(needs, part, f"partition {number}"), number)


def _reduce(parts: Sequence[Any], needs: Needs, job: Job[T]) -> T | None:
    """Run the job on each partition, and add the results in a tree, in the partitions' order."""
    task = dask.delayed(partial(_run, job, needs))
    level = [task(number, part) for number, part in enumerate(parts)]
    while len(level) > 1:
        level = [dask.delayed(worker.add_up)(level[k : k + worker.FAN_IN]) for k in range(0, len(level), worker.FAN_IN)]
    result: T | None = worker.unwrap(level[0].compute())
    return result


def _derive_partition(compute: Callable[[Iterator[Batch]], Any], needs: Needs, part: Any) -> Any:
    with single_threaded():
        return compute(_batches(needs, part, "its partition"))


def _mismatch_error(name: str) -> LeastwiseError:
    return LeastwiseError(
        f"The partitions of {name} do not hold the same rows as those of the other data, so they cannot be matched. "
        "Take both from one Dask frame, joining them first if need be."
    )


def _shuffles(data: Any) -> set[str]:
    """The steps behind a collection that leave its rows' order open. Persisting may hide one, so it counts."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in data.__dask_graph__()}
    shuffles = {name for name in names if _SHUFFLE.match(name)}
    steps = data.expr.walk() if _is_frame(data) else ()
    return shuffles | {str(step.__dask_keys__()) for step in steps if type(step).__name__ == "FromGraph"}


def _shuffle_error(name: str) -> LeastwiseError:
    return LeastwiseError(
        f"{name} and the other data were persisted or shuffled apart, as by a merge, so their rows may be in "
        "different orders. Persist one Dask frame that holds both, and take them from that."
    )


def _align_partitions(frame: Any, name: str, values: Any) -> Any:
    """`values` as a series or a flat array, in as many partitions as `frame`."""
    if values.ndim > 1 and _is_frame(values):
        if len(values.columns) != 1:
            raise LeastwiseError(f"{name} has {len(values.columns)} columns. Give it one.")
        values = values[values.columns[0]]
    if _is_array(values):
        values = _flat(name, values)
    elif frame.known_divisions and values.known_divisions and values.divisions != frame.divisions:
        if (values.divisions[0], values.divisions[-1]) != (frame.divisions[0], frame.divisions[-1]):
            raise _mismatch_error(name)
        values = values.repartition(divisions=frame.divisions)
    if values.npartitions != frame.npartitions:
        raise _mismatch_error(name)
    return values


def _flat(name: str, array: Any) -> Any:
    if array.ndim == 1:
        return array
    if array.shape[1:] != (1,):
        raise LeastwiseError(f"{name} has shape {array.shape}. Give it one value for each row.")
    return array[:, 0]


def _with_column(frame: Any, name: str, values: Any, needs: Needs) -> Any:
    """Add a column, matching rows by position as in memory. Dask would match them by an index, which may repeat."""

    has_index = _is_frame(values)
    are_apart = _shuffles(frame) != _shuffles(values)
    if are_apart and not (has_index and frame.known_divisions and values.known_divisions):
        raise _shuffle_error(name)
    series = values if has_index else values.to_dask_dataframe()
    column = with_numbers_restored(series.to_frame(name), needs)

    def of_parts(part: Any, extra: Any) -> Any:
        if len(extra) != len(part) or (has_index and not extra.index.equals(part.index)):
            raise _mismatch_error(name)
        if are_apart and not part.index.is_unique:  # or else the index names each row
            raise _shuffle_error(name)
        return part.assign(**{name: extra[name].array})

    return frame.map_partitions(of_parts, column, meta=of_parts(frame._meta, column._meta), align_dataframes=False)


class _FrameSource(worker.RemoteSource):
    """A Dask frame as a source. `extras` are columns that were given beside the frame, such as y."""

    def __init__(self, frame: Any, extras: Mapping[str, Any]) -> None:
        self.frame = frame
        self.extras = extras
        self.names = (*(name for name in map(str, frame.columns) if name not in extras), *extras)
        self._selections: dict[frozenset[Any], Any] = {}

    def _used(self, needs: Needs) -> Any:
        """The frame of the needed columns. It is kept between passes, since restoring numbers may read a partition."""

        key = frozenset(needs.items())
        if key not in self._selections:
            in_frame = [name for name in self.frame.columns if str(name) in needs and str(name) not in self.extras]
            used = with_numbers_restored(self.frame[in_frame], needs)
            for name, values in self.extras.items():
                if name in needs:
                    used = _with_column(used, name, values, needs)
            self._selections[key] = used
        return self._selections[key]

    def joined(self, extras: Mapping[str, Any]) -> Source:
        if not all(_is_frame(values) or _is_array(values) for values in extras.values()):
            return super().joined(extras)
        columns = {name: _align_partitions(self.frame, name, values) for name, values in extras.items()}
        return _FrameSource(self.frame, {**self.extras, **columns})

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return _reduce(self._used(needs).to_delayed(), needs, job)

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        def of_part(part: Any) -> Any:
            return pd.DataFrame(_derive_partition(compute, needs, part), index=part.index, columns=list(outputs))

        result = self._used(needs).map_partitions(of_part, meta=dict.fromkeys(outputs, "f8"))
        return result[outputs[0]] if len(outputs) == 1 else result


class _ArraySource(worker.RemoteSource):
    """Dask arrays as a source: the matrix x, and the vectors that were given beside it, in the same row chunks."""

    def __init__(self, arrays: dict[str, Any], width: int | None) -> None:
        self.arrays = arrays
        self.names = tuple(arrays)
        self.matrix_width = width

    def joined(self, extras: Mapping[str, Any]) -> Source:
        import dask.array as da

        arrays = dict(self.arrays)
        first = arrays[self.names[0]]
        rows = first.chunks[0]
        for name, values in extras.items():
            array = _flat(name, values.to_dask_array() if _is_frame(values) else da.asarray(values))
            if _shuffles(array) != _shuffles(first):
                raise _shuffle_error(name)
            if np.isnan(sum(rows) + array.shape[0]):
                raise LeastwiseError(f"The chunk sizes of X or {name} are unknown. Call compute_chunk_sizes() on both.")
            check_length(name, array.shape[0], sum(rows))
            arrays[name] = array.rechunk((rows,))
        return _ArraySource(arrays, self.matrix_width)

    def by_column(self, names: Sequence[str]) -> Source:
        return _ArraySource({name: self.arrays["x"][:, k] for k, name in enumerate(names)}, None)

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        blocks = zip(*(self.arrays[name].to_delayed().ravel() for name in needs), strict=True)
        return _reduce([dict(zip(needs, block, strict=True)) for block in blocks], needs, job)

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        import dask.array as da

        def of_blocks(*blocks: Any) -> Any:
            return _derive_partition(compute, needs, dict(zip(needs, blocks, strict=True)))

        indexed = [item for name in needs for item in (self.arrays[name], "ij"[: self.arrays[name].ndim])]
        result = da.blockwise(
            of_blocks, "ik", *indexed, new_axes={"k": len(outputs)}, concatenate=True, meta=np.empty((0, 0))
        )
        return result[:, 0] if len(outputs) == 1 else result
