"""Spark frames, through `mapInArrow`. Only summaries, as bytes, leave the executors."""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import types

from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.base import Job, T
from leastwise.sources.columns import Batch, Needs
from leastwise.sources.engines import worker
from leastwise.sources.streams import arrow_batches, coalesce_tables
from leastwise.threads import single_threaded

_PARTIAL = "position long, parent long, value binary"  # a result, and where it is in its level of the tree
_AT_DRIVER = 4 * worker.FAN_IN  # so few results are added at the driver, without a shuffle
_PARTITIONS_IF_UNKNOWN = 4096
_PREDICTED_ROWS = 2**16  # at a time


def _packed(position: int, result: Any) -> Any:
    return pa.record_batch(
        {
            "position": pa.array([position], pa.int64()),
            "parent": pa.array([position // worker.FAN_IN], pa.int64()),
            "value": pa.array([pickle.dumps(result)], pa.binary()),
        }
    )


def _add_up(partials: Iterable[Mapping[str, Any]]) -> Any:
    """Add partial results in the partitions' order, which a shuffle loses.

    The pickled bytes come from our own tasks, never from a user's data.
    """
    in_order = sorted(partials, key=lambda partial: partial["position"])
    return worker.add_up(pickle.loads(partial["value"]) for partial in in_order)


def _add_children(table: Any) -> Any:
    return pa.table(_packed(table["parent"][0].as_py(), _add_up(table.to_pylist())))


def _partitions(frame: Any) -> int:
    if type(frame).__module__.startswith("pyspark.sql.connect"):  # which does not tell
        return _PARTITIONS_IF_UNKNOWN
    return int(frame.rdd.getNumPartitions())


def _has_months(kind: Any) -> bool:
    """Whether a type is, or holds, an interval of months."""
    inner = [getattr(kind, name) for name in ("elementType", "keyType", "valueType") if hasattr(kind, name)]
    inner += [field.dataType for field in getattr(kind, "fields", ())]
    return isinstance(kind, types.YearMonthIntervalType | types.CalendarIntervalType) or any(map(_has_months, inner))


def _with_names_and_zone(table: Any, needs: Needs, zone: str) -> Any:
    """The table with its columns' names, and with its timestamps in the session's `zone`, as Spark shows them."""
    kinds = [pa.timestamp(kind.unit, zone) if getattr(kind, "tz", None) else kind for kind in table.schema.types]
    named = table.rename_columns(list(needs))
    return named if kinds == table.schema.types else named.cast(pa.schema(zip(needs, kinds, strict=True)))


class SparkSource(worker.RemoteSource):
    """A Spark frame as a source.

    Spark sees the columns as c0, c1, ...: `mapInArrow` would take a dot in a name for a field of a struct.
    """

    def __init__(self, data: Any) -> None:
        # Ask the class, since on Spark Connect any attribute of a frame is a column.
        frame = data.to_spark() if hasattr(type(data), "to_spark") else data
        if not hasattr(type(frame), "mapInArrow"):
            raise LeastwiseError(f"The data is a Spark {type(data).__name__}. Give a DataFrame and a formula.")
        self.names = tuple(frame.columns)
        self.aliases = [f"c{k}" for k in range(len(self.names))]
        self.frame = frame.toDF(*self.aliases)
        self.zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")

    def _require_arrow_types(self, names: Collection[str], remedy: str) -> None:
        for name, field in zip(self.names, self.frame.schema.fields, strict=True):
            if name in names and _has_months(field.dataType):
                raise LeastwiseError(
                    f"Column {quoted(name)} holds intervals with months, which Spark cannot hand to Python. {remedy}"
                )

    def _aliases_of(self, needs: Needs) -> list[str]:
        by_name = dict(zip(self.names, self.aliases, strict=True))
        return [by_name[name] for name in needs]

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        self._require_arrow_types(needs, "Cast it to a number of months.")
        zone = self.zone

        def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
            context = TaskContext.get()
            assert context
            number = context.partitionId()
            named = (_with_names_and_zone(batch, needs, zone) for batch in batches)
            result = worker.run(job, arrow_batches(named, needs, f"partition {number}"), number)
            for _ in batches:  # after an error, let Spark finish sending
                pass
            yield _packed(number, result)

        used = self.frame.select(self._aliases_of(needs))
        level = used.mapInArrow(of_partition, _PARTIAL)
        count = _partitions(used)
        while count > _AT_DRIVER:
            level = level.groupBy("parent").applyInArrow(_add_children, _PARTIAL)
            count = math.ceil(count / worker.FAN_IN)
        result: T | None = worker.unwrap(_add_up(level.collect()))
        return result

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        """The frame with new columns: Spark has no way to line up a column that stands alone."""
        self._require_arrow_types(self.names, "Drop it, or cast it to a string or a number of months.")
        used = self._aliases_of(needs)
        zone = self.zone
        fields = [types.StructField(f"new{k}", types.DoubleType()) for k in range(len(outputs))]

        def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
            for table in coalesce_tables(batches, _PREDICTED_ROWS):
                with single_threaded():
                    named = _with_names_and_zone(table.select(used), needs, zone)
                    values = compute(arrow_batches([named], needs, "its batch"))
                extended = table
                for field, column in zip(fields, values.T, strict=True):
                    # Null, which Spark's sums and averages pass over. One NaN would make them NaN.
                    extended = extended.append_column(field.name, pa.array(column, mask=np.isnan(column)))
                yield from extended.to_batches()

        result = self.frame.mapInArrow(of_partition, types.StructType([*self.frame.schema.fields, *fields]))
        return result.toDF(*self.names, *map(self._unique_name, outputs))

    def _unique_name(self, name: str) -> str:
        taken = {column.lower() for column in self.names}
        while name.lower() in taken:
            name += "_"
        return name
