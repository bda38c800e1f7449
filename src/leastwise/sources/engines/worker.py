"""What runs on a cluster's workers, whichever the engine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from leastwise.adding import added
from leastwise.errors import LeastwiseError
from leastwise.sources.base import Job, Source
from leastwise.sources.columns import Batch
from leastwise.threads import single_threaded

FAN_IN = 16  # results added at each node of the tree


def run(job: Job[Any], batches: Iterator[Batch], partition: int) -> Any:
    """Run a job on one partition. A user's error is returned, so that the engine neither retries nor wraps it."""
    try:
        with single_threaded():
            return job(batches, partition)
    except LeastwiseError as error:
        return LeastwiseError(str(error))


def add_up(results: Iterable[Any]) -> Any:
    """The sum of the results, or the first error among them, as a value."""
    try:
        return added(map(unwrap, results))
    except LeastwiseError as error:
        return LeastwiseError(str(error))


def unwrap(result: Any) -> Any:
    """Return the result, or raise it if it is an error."""
    if isinstance(result, LeastwiseError):
        raise result
    return result


class RemoteSource(Source):
    """A source whose rows stay on a cluster, so that it offers `reduce` and `derive` but no batches."""

    remote = True
    gives_same_rows = False
    how_to_hold = "Persist it first, with .persist(), or write it out and read it back."

    def batches(self, needs: Any) -> Iterator[Batch]:
        raise LeastwiseError(
            "This would bring every row from the cluster to this machine. Collect the rows yourself if they "
            "fit, or use predict, residuals, check or report, which leave them where they are."
        )
