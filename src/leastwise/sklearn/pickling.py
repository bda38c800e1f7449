"""The sums that `partial_fit` adds to. A saved fit leaves them out, so an estimator pickles them beside it."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import msgspec

from leastwise.access import parts_of
from leastwise.many.fits import Fits
from leastwise.many.responses.members import SolvedResponses
from leastwise.model.fit import Fit
from leastwise.model.parts import FitParts
from leastwise.model.saved.estimate import SummaryRecord
from leastwise.model.saved.records import Record
from leastwise.model.summary import Summary, SummaryParts
from leastwise.store.many.responses import BorderedRecord


class SumsRecord(Record, frozen=True):
    """The Grams of each model that was fitted singly, and in `runs`, those of each joint fit by fold."""

    singles: list[SummaryRecord | None]
    runs: list[dict[str, BorderedRecord]]


def sums_of(result: Fit | Fits) -> bytes:
    """The sums behind a result, as a JSON `SumsRecord`."""
    singles = [parts_of(result)] if isinstance(result, Fit) else parts_of(result).singles.values()
    joint_fits = [] if isinstance(result, Fit) else _solved(result)
    record = SumsRecord(
        singles=list(map(_grams_record, singles)),
        runs=[{fold: BorderedRecord.of(gram) for fold, gram in solved.by_fold.items()} for solved in joint_fits],
    )
    return msgspec.json.encode(record, enc_hook=lambda scalar: scalar.item())


def with_sums(result: Fit | Fits, sums: bytes) -> Any:
    """A result that was unpickled, with its `sums_of` put back."""
    record = msgspec.json.decode(sums, type=SumsRecord)
    if isinstance(result, Fit):
        return type(result)(_with_grams(parts_of(result), record.singles[0]))
    parts = parts_of(result)
    joint_fits = []
    for joint, solved, saved in zip(parts.joint_fits, _solved(result), record.runs, strict=True):
        by_fold = {fold: gram.restore(solved.gram.q, solved.gram.count) for fold, gram in saved.items()}
        joint_fits.append(replace(joint, solved=replace(solved, by_fold=by_fold)))
    singles = map(_with_grams, parts.singles.values(), record.singles)
    return Fits(replace(parts, joint_fits=tuple(joint_fits), singles=dict(zip(parts.singles, singles, strict=True))))


def _solved(fits: Fits) -> list[SolvedResponses]:
    return [joint.solved for joint in parts_of(fits).joint_fits if isinstance(joint.solved, SolvedResponses)]


def _grams_record(parts: FitParts) -> SummaryRecord | None:
    return SummaryRecord.of(Summary(SummaryParts(parts.grams, None))) if parts.grams else None


def _with_grams(parts: FitParts, record: SummaryRecord | None) -> FitParts:
    return replace(parts, grams=parts_of(record.restore()).grams if record else None)
