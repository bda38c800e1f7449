"""Spark frames, through `mapInArrow`. Only summaries, as bytes, leave the executors."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import functions, types

from leastwise.data.columns import Batch, Needs
from leastwise.data.sources.base import Job, T
from leastwise.data.sources.streams import arrow_batches, grouped
from leastwise.engines import worker
from leastwise.threads import alone

_PARTIAL = "node long, value binary"
_AT_DRIVER = 4 * worker.FAN_IN  # so few results are added at the driver, without a shuffle


def _packed(node: int, result: Any) -> Any:
    value = pa.array([pickle.dumps(result)], pa.binary())
    return pa.record_batch({"node": pa.array([node // worker.FAN_IN], pa.int64()), "value": value})


def _add_up(values: Iterable[bytes]) -> Any:
    """These bytes come from this module's own tasks, never from a user's data."""
    return worker.add_up(map(pickle.loads, values))


def _add_node(table: Any) -> Any:
    return pa.table(_packed(table["node"][0].as_py(), _add_up(value.as_py() for value in table["value"])))


class SparkSource(worker.RemoteSource):
    def __init__(self, frame: Any) -> None:
        self.frame = frame.to_spark() if hasattr(frame, "to_spark") else frame
        self.names = tuple(self.frame.columns)

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
            context = TaskContext.get()
            assert context
            number = context.partitionId()
            result = worker.run(job, arrow_batches(batches, needs, f"partition {number}"), number)
            for _ in batches:  # after an error, let Spark finish sending
                pass
            yield _packed(number, result)

        used = self.frame.select([functions.col("`" + name.replace("`", "``") + "`") for name in needs])
        level, count = used.mapInArrow(of_partition, _PARTIAL), _partitions(used)
        while count > _AT_DRIVER:
            level, count = level.groupBy("node").applyInArrow(_add_node, _PARTIAL), -(-count // worker.FAN_IN)
        result: T | None = worker.raised(_add_up(bytes(row.value) for row in level.collect()))
        return result

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        """The frame with new columns: Spark has no way to line up a column that stands alone."""
        names = []
        for name in outputs:
            while name.lower() in map(str.lower, self.names):
                name += "_"
            names.append(name)

        def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
            for table in grouped(batches, 2**16):
                with alone():
                    values = compute(arrow_batches([table], needs, "its batch"))
                for name, column in zip(names, values.T, strict=True):
                    table = table.append_column(name, pa.array(column))
                yield from table.to_batches()

        fields = [types.StructField(name, types.DoubleType()) for name in names]
        return self.frame.mapInArrow(of_partition, types.StructType([*self.frame.schema.fields, *fields]))


def _partitions(frame: Any) -> int:
    """Spark Connect does not tell, so there a tree for a few thousand is assumed."""
    return int(frame.rdd.getNumPartitions()) if "connect" not in type(frame).__module__ else 4096
