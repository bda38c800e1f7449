"""What every source offers: batches, and a way to run a job over them and add up the results."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Generic, Protocol, TypeVar

from leastwise.errors import LeastwiseError, listing, quoted, unknown
from leastwise.sources.columns import Batch, Needs

T = TypeVar("T")
BATCH_CELLS = 2**21


class Job(Protocol[T]):
    """The work of one pass on one partition. The partitions' results add."""

    def __call__(self, batches: Iterator[Batch], partition: int, /) -> T | None:
        """The result for these batches of the partition with this number, or None if they have no rows."""

    def after(self, earlier: T, /) -> Job[T]:
        """The job for rows that follow, in the same partition, those for which it gave `earlier`."""


@dataclass(frozen=True)
class Stateless(Generic[T]):
    """A job that is one `function` of its batches, and needs to know nothing of the rows before them."""

    function: Callable[[Iterator[Batch], int], T | None]

    def __call__(self, batches: Iterator[Batch], partition: int, /) -> T | None:
        return self.function(batches, partition)

    def after(self, earlier: T, /) -> Job[T]:
        return self


class Source(ABC):
    """Rows in batches. `once`, `remote`, `gives_same_rows`, `keeps_order` and `can_hold_rows` say what it can do."""

    names: tuple[str, ...]
    title = ""  # for messages: a file's name
    length: int | None = None
    once = False  # whether there can be no second pass
    remote = False  # whether the rows must stay on a cluster
    gives_same_rows = True  # whether each pass is sure to: see `checked`
    how_to_hold = ""  # for messages: what makes a fixed table of it
    index: Any = None  # a pandas index
    sparse_width: int = 0  # how many of its columns, or of a matrix's, come as their stored values alone
    matrix_width: int | None = None  # if it is an engine's array, as the one column x; 0 if that is 1-D

    @property
    def keeps_order(self) -> bool:
        """Whether the rows are sure to come in the order in which the user sees them."""
        return True

    def require_order(self, purpose: str, alternative: str = "") -> None:
        """Refuse something that goes by the rows' positions, if they have none."""
        if not self.keeps_order:
            raise LeastwiseError(
                f"{purpose} goes by the order of the rows, and a query that joins, groups or sorts has no "
                f"fixed order: even a sort may leave ties. {self.how_to_hold} {alternative}".rstrip()
            )

    def expect_same_order(self) -> None:  # noqa: B027
        """Say that the next pass deals rows to folds by position, so it must agree with any other that did."""

    @property
    def can_hold_rows(self) -> bool:
        """Whether its batches are at hand, so that a fit may look ahead in them, or keep them in place of sums.

        They are not on a cluster, nor where many models share each pass.
        """
        return not self.remote

    @abstractmethod
    def batches(self, needs: Needs) -> Iterator[Batch]: ...

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        return job(self.batches(needs), 0)

    def derive(self, needs: Needs, outputs: Sequence[str], compute: Callable[[Iterator[Batch]], Any]) -> Any:
        """New columns. `compute` gives an (n, len(outputs)) array; an engine gives a lazy one of its own."""
        self.require_order("An array with an entry for each row")
        return compute(self.batches(needs))

    def joined(self, extras: Mapping[str, Any]) -> Source:
        """A remote source with more columns, which must live on the same engine."""
        raise LeastwiseError(
            f"On a cluster, {listing(extras)} must be a column of the data. Add it, and give its name."
        )

    def require(self, names: Sequence[str]) -> None:
        if not names:
            return
        counts = Counter(self.names)
        for name in names:
            if name not in counts and name in getattr(self.index, "names", ()):
                raise LeastwiseError(
                    f"{quoted(name)} is in the frame's index, not a column. Call .reset_index() first."
                )
            if name not in counts:
                raise unknown("column", name, self.names, f" in {self.title}" if self.title else "")
            if counts[name] > 1:
                raise LeastwiseError(f"There are {counts[name]} columns named {quoted(name)}. {self._on_repeats()}")

    def _on_repeats(self) -> str:
        return "Rename all but one."


class SourceView(Source):
    """Another `source`, with something added or left out. It can do just what that can."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.names = source.names
        self.title = source.title
        self.length = source.length
        self.once = source.once
        self.remote = source.remote
        self.gives_same_rows = source.gives_same_rows
        self.how_to_hold = source.how_to_hold
        self.index = source.index
        self.sparse_width = source.sparse_width

    @property
    def keeps_order(self) -> bool:
        return self.source.keeps_order

    @property
    def can_hold_rows(self) -> bool:
        return self.source.can_hold_rows

    def expect_same_order(self) -> None:
        self.source.expect_same_order()


def resumed(job: Job[T], earlier: T | None) -> Job[T]:
    """`Job.after`, where there may have been no rows so far."""
    return job if earlier is None else job.after(earlier)


def batch_rows(width: int) -> int:
    """Enough rows that adding their summary, O(width^2), costs little beside making it."""
    return max(BATCH_CELLS // (width + 1), min(8 * width, 16_384))


def spans(length: int, width: int, *, in_place: bool = False) -> list[slice]:
    """Equal runs of rows, an even number of them. They depend on the shape alone, never on the threads.

    Rows that the kernels read `in_place` cost no memory, so they come in fewer, longer runs.
    """
    if length * width <= BATCH_CELLS // 8:
        return [slice(0, length)]
    count = -(-length // batch_rows(width))
    if in_place:
        count = max(min(-(-count // 2), 8), count // 4)
    count = min(count + count % 2, length)
    return [slice(a, b) for a, b in pairwise(length * k // count for k in range(count + 1))]


class PrefetchedSource(Source):
    """The `held` batches can be read many times. With a `rest` to follow them, there is only one pass."""

    def __init__(self, names: tuple[str, ...], held: list[Batch], rest: Iterator[Batch] | None = None) -> None:
        self.names = names
        self.once = rest is not None
        self._held = held
        self._rest = rest

    def batches(self, needs: Needs) -> Iterator[Batch]:
        return chain(self._held, self._rest or ())
