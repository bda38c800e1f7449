"""Do the same work for many members, each on its own rows, while reading the data no more often than for one.

A member's work is ordinary code that takes a source. Where all the rows fit in one chunk, it is simply given its own.
Otherwise the members move in lockstep. Each runs until it asks for a pass that has not been made; one pass then
serves them all; and each starts again, with the answers that it has so far. One that asks for the rows
themselves, as an iterative solver does, has them gathered by that pass, and starts again on those.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from leastwise.adding import added
from leastwise.caching import cached_property
from leastwise.core.jit import Ints
from leastwise.errors import LeastwiseError
from leastwise.many.chunks import GroupSizes, GroupSource, HeldRows, RowChunk, SizeCheck, chunks_of, chunks_of_source
from leastwise.many.grouping import Grouping, Label, PassInfo
from leastwise.passes.audit import Counts
from leastwise.sources.base import Job, Source, SourceView, Stateless, resumed
from leastwise.sources.columns import Batch, Needs

T = TypeVar("T")
Signature = tuple[str, Needs]  # of a request: the type of its job, and the columns that it reads
_NO_PASS_INFO = PassInfo(columns=(), counts=Counts(read=0))


class Member(NamedTuple):
    """A group, and the position of a response."""

    label: Label
    response: int


@dataclass(frozen=True, kw_only=True)
class MemberSet:
    """The members to work on: each of some `responses`, in each group that the columns `by` make.

    Without a list of the `members`, every group in the data is included. `check` may then refuse their number, as soon
    as the chunks show it.
    """

    by: tuple[str, ...]
    responses: int
    members: Collection[Member] | None = None
    check: SizeCheck | None = None
    is_verbatim: bool = False

    def grouping(self, chunk: RowChunk) -> Grouping:
        return chunk.grouping(self.by, verbatim=self.is_verbatim)

    def of_group(self, label: Label) -> list[Member]:
        candidates = [Member(label, response) for response in range(self.responses)]
        return candidates if self.members is None else [member for member in candidates if member in self.members]

    def count(self, groups: int) -> int:
        return groups * self.responses if self.members is None else len(self.members)

    def pass_info(self, chunk: RowChunk, grouping: Grouping, by_label: dict[Label, Ints | None]) -> PassInfo:
        sizes = [
            chunk.length if rows is None else len(rows) for label, rows in by_label.items() if self.of_group(label)
        ]
        return replace(chunk.pass_info(self.by, grouping), unmatched=chunk.length - sum(sizes))


@dataclass(frozen=True)
class Outcomes(Generic[T]):
    """What the work gave for each member that has rows, or else the error that stopped it."""

    by_member: dict[Member, T | LeastwiseError]
    pass_info: PassInfo


Work = Callable[[Member, Source], T]


def for_each_member(source: Source, needs: Needs, member_set: MemberSet, work: Work[T]) -> Outcomes[T]:
    """Call `work` on each member's rows. `needs` covers all their columns, and those that make the groups."""
    if source.remote:
        return _Lockstep(source, needs, member_set, work).outcomes(None)
    chunks = chunks_of_source(source, needs)
    first = next(chunks, None)
    if first is None:
        return Outcomes({}, _NO_PASS_INFO)
    if not first.is_last:
        chunks = chain(iter([first]), chunks)
        del first  # so that it is freed once the pass has left it
        return _Lockstep(source, needs, member_set, work).outcomes(chunks)
    return for_each_in_chunk(first, source, member_set, work)


def for_each_in_chunk(chunk: RowChunk, source: Source, member_set: MemberSet, work: Work[T]) -> Outcomes[T]:
    """Call `work` on each member's rows in a `chunk` that has all those of the `source`."""
    grouping = member_set.grouping(chunk)
    if member_set.check:
        GroupSizes(member_set.check).add(member_set.count(len(grouping.values)), chunk, grouping)
    by_member: dict[Member, T | LeastwiseError] = {}
    by_label = chunk.rows_by_label(grouping)
    faults = chunk.faults(grouping)
    for label, rows in by_label.items():
        of_group = GroupSource(chunk, rows, source)
        for member in member_set.of_group(label):
            by_member[member] = faults[label] if label in faults else result_or_error(work, member, of_group)
    return Outcomes(by_member, member_set.pass_info(chunk, grouping, by_label))


def result_or_error(function: Callable[..., T], *arguments: Any) -> T | LeastwiseError:
    """The function's result, or a copy of its LeastwiseError, whose traceback would keep the rows in memory."""
    try:
        return function(*arguments)
    except LeastwiseError as error:
        return type(error)(str(error))


@dataclass(frozen=True)
class _PassRequest:
    """A member's request for a pass that runs a `job`, or without one, for its rows."""

    needs: Needs
    job: Job[Any] | None

    @property
    def signature(self) -> Signature:
        return type(self.job).__name__, dict(self.needs)


class _Answer(NamedTuple):
    """What a pass gave for the request with this `signature`."""

    signature: Signature
    result: Any


class _Waiting(BaseException):
    """The signal that a member needs a pass that is yet to be made. It is no Exception, so work cannot catch it."""

    def __init__(self, request: _PassRequest) -> None:
        self.request = request


class _Replay(SourceView):
    """A member's source, which replays the `answers` to its earlier passes and raises `_Waiting` at the next."""

    def __init__(self, whole: Source, answers: Sequence[_Answer]) -> None:
        super().__init__(whole)
        self.length = None
        self._answers = list(answers)

    @property
    def can_hold_rows(self) -> bool:
        return False

    def expect_same_order(self) -> None:
        if not self._answers:  # or else that pass has been made
            super().expect_same_order()

    def batches(self, needs: Needs) -> Iterator[Batch]:
        if self.remote:
            return self.source.batches(needs)  # which refuses
        if self._answers:  # the pass that was to gather them found none
            return iter(())
        raise _Waiting(_PassRequest(needs, None))

    def reduce(self, needs: Needs, job: Job[T]) -> T | None:
        if not self._answers:
            raise _Waiting(_PassRequest(needs, job))
        signature, answer = self._answers.pop(0)
        if signature != _PassRequest(needs, job).signature:
            raise AssertionError(f"A member that started again asked for another pass than {signature}.")
        if isinstance(answer, LeastwiseError):
            raise type(answer)(str(answer))
        result: T | None = copy.deepcopy(answer)  # the work may write to it, and may come this way again
        return result


@dataclass(frozen=True)
class _PassResults:
    """What one pass gives: each member's result, or its error."""

    by_member: dict[Member, Any]
    pass_info: PassInfo

    def __add__(self, other: _PassResults) -> _PassResults:
        by_member = dict(self.by_member)
        for member, answer in other.by_member.items():
            by_member[member] = _sum_of(by_member.get(member), answer)
        return _PassResults(by_member, self.pass_info + other.pass_info)


def _sum_of(earlier: Any, later: Any) -> Any:
    for answer in (earlier, later):
        if isinstance(answer, LeastwiseError):
            return answer
    return result_or_error(added, (earlier, later))


@dataclass(frozen=True, kw_only=True)
class _SharedPass:
    """A job that runs each member's job on that member's rows. A new group gets each response's `first` request."""

    needs: Needs
    member_set: MemberSet
    requests: dict[Member, _PassRequest] = field(default_factory=dict)
    first: dict[int, _PassRequest] = field(default_factory=dict)

    def __call__(self, batches: Iterator[Batch], partition: int) -> _PassResults | None:
        return self.over(chunks_of(batches, self.needs), partition)

    def answer(self, member: Member, results: _PassResults | None) -> _Answer:
        request = self._request_of(member)
        assert request
        return _Answer(request.signature, results.by_member.get(member) if results else None)

    def _request_of(self, member: Member) -> _PassRequest | None:
        return self.requests.get(member) or self.first.get(member.response)

    def over(self, chunks: Iterable[RowChunk], partition: int) -> _PassResults | None:
        by_member: dict[Member, Any] = {}
        rows_before: dict[Label, int] = {}
        pass_info = None
        sizes = GroupSizes(self.member_set.check) if self.member_set.check else None
        for chunk in chunks:
            grouping = self.member_set.grouping(chunk)
            by_label = chunk.rows_by_label(grouping)
            faults = chunk.faults(grouping)
            pass_info = added((pass_info, self.member_set.pass_info(chunk, grouping, by_label)))
            if sizes:
                sizes.add(self.member_set.count(len(rows_before.keys() | by_label.keys())), chunk, grouping)
            for label, rows in by_label.items():
                start = rows_before.get(label, 0)
                rows_before[label] = start + (chunk.length if rows is None else len(rows))
                group = _GroupRows(chunk=chunk, rows=rows, start=start, partition=partition)
                for member in self.member_set.of_group(label):
                    if request := self._request_of(member):
                        earlier = _sum_of(by_member.get(member), faults.get(label))
                        by_member[member] = group.added_to(earlier, request)
        return _PassResults(by_member, pass_info) if pass_info else None


@dataclass(frozen=True, kw_only=True)
class _GroupRows:
    """A group's `rows` in one chunk. It had `start` rows before them in this partition."""

    chunk: RowChunk
    rows: Ints | None
    start: int
    partition: int

    @cached_property
    def _held(self) -> HeldRows:
        """A copy of the rows, which serves all the group's responses."""
        return HeldRows.of(self.chunk, self.rows)

    def added_to(self, earlier: Any, request: _PassRequest) -> Any:
        """A member's `earlier` result, with that of its request on these rows added."""
        if isinstance(earlier, LeastwiseError):
            return earlier
        if request.job is None:
            return _sum_of(earlier, self._held)
        batches = self.chunk.batches_of(self.rows, request.needs, start=self.start, is_all=False)
        return _sum_of(earlier, result_or_error(resumed(request.job, earlier), batches, self.partition))


class _Lockstep(Generic[T]):
    """The loop that replays each member's work and makes one pass for all their requests, until all are done."""

    def __init__(self, source: Source, needs: Needs, member_set: MemberSet, work: Work[T]) -> None:
        self._source = source
        self._needs = needs
        self._member_set = member_set
        self._work = work

    def outcomes(self, chunks: Iterator[RowChunk] | None) -> Outcomes[T]:
        """Run every member's work to its end. `chunks` are those of a first pass that has begun."""
        job = self._first_pass()
        first = job.over(chunks, 0) if chunks else self._source.reduce(self._needs, Stateless(job))
        if first is None:
            return Outcomes({}, _NO_PASS_INFO)
        history = {member: [job.answer(member, first)] for member in first.by_member}
        pass_info = first.pass_info
        del first  # each member's answers are freed when it is done
        by_member = {}
        while history:
            requests = {}
            for member in list(history):
                outcome = self._replayed(member, history[member])
                if isinstance(outcome, _PassRequest):
                    requests[member] = outcome
                else:
                    by_member[member] = outcome
                    del history[member]
            if requests:
                job = _SharedPass(
                    needs=self._needs, member_set=replace(self._member_set, check=None), requests=requests
                )
                answers = self._source.reduce(self._needs, Stateless(job))
                for member, earlier in history.items():
                    earlier.append(job.answer(member, answers))
        return Outcomes(by_member, pass_info)

    def _first_pass(self) -> _SharedPass:
        """The job of the first pass. No group has seen a row yet, so all make the same request."""
        member_set = self._member_set
        if member_set.members is not None:
            requests = {member: self._first_request(member) for member in member_set.members}
            return _SharedPass(needs=self._needs, member_set=member_set, requests=requests)
        first = {response: self._first_request(Member((), response)) for response in range(member_set.responses)}
        return _SharedPass(needs=self._needs, member_set=member_set, first=first)

    def _first_request(self, member: Member) -> _PassRequest:
        """A member's first request. An error this early is in the call and not in any rows, so it is raised."""
        outcome = self._replayed(member, [])
        if isinstance(outcome, LeastwiseError):
            raise outcome
        assert isinstance(outcome, _PassRequest)
        return outcome

    def _replayed(self, member: Member, answers: list[_Answer]) -> T | LeastwiseError | _PassRequest:
        try:
            return result_or_error(lambda: self._work(member, self._source_after(answers)))
        except _Waiting as waiting:
            return waiting.request

    def _source_after(self, answers: list[_Answer]) -> Source:
        if answers and isinstance(answers[-1].result, HeldRows):
            return answers[-1].result.source(self._needs, self._source)
        return _Replay(self._source, answers)
