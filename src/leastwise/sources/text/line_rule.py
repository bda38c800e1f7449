"""Decide which lines of a text file are not data, such as totals, notes and repeated headers.

Where it is certain that a line is not data, it is left out with a note. Where it only may be, the user is asked. Every
other line is data, and arithmetic alone never drops one.

Chunks without a suspect line pass unexamined. The first suspect line starts one pass over the whole file, which decides
them all. So neither the ends of the chunks nor the columns of the model bear on the outcome.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from leastwise.core.jit import Floats
from leastwise.errors import listing, quoted
from leastwise.sources.options import Ambiguity, line_ranges
from leastwise.sources.text.chunks import Cells, Chunk
from leastwise.sources.text.non_data_lines import FEWEST_SUMMED, HEADINGS, LABELS, NO_LABEL, LineClassifier, SuspectLine
from leastwise.sources.text.summary_lines import (
    UNLIKELY,
    Candidate,
    Outline,
    Scan,
    Span,
    agreements,
    chance_of_agreement,
    outline_of,
)

HEAD_LINES = 2_000  # a longer file takes no extra pass for a label that these show to be a category
MOST_JUDGED = 1_000  # the most lines with one label that can all be left out as summaries
_FEWEST_FOR_CATEGORY = 20  # lines in the head that make a category
_MOST_STRAYS = 5  # rows below a summary; more are a section of their own
_FEWEST_ROWS = 3  # beside fewer, Average is taken for a rating


@dataclass(frozen=True)
class Verdict:
    """The lines to leave out, the notes that report them, and the first question for the user, if there is one."""

    left_out: set[int] = field(default_factory=set)
    notes: dict[int, str] = field(default_factory=dict)  # by the first line that each is about
    ambiguity: Ambiguity | None = None


@dataclass
class _Classification:
    """The candidates that are summaries, and those that may be. Those that are in neither list are data."""

    summaries: list[SuspectLine] = field(default_factory=list)
    uncertain: list[SuspectLine] = field(default_factory=list)
    categories: set[str] = field(default_factory=set)  # the common labels that sum up nothing


class LineRule:
    """The decision on one file's suspect lines, made on first need and shared between threads."""

    def __init__(self, classifier: LineClassifier, scan: Scan, name: str) -> None:
        self.classifier = classifier
        self.scan = scan
        self.name = name
        self._categories: set[str] | None = None
        self._verdict: Verdict | None = None
        self._lock = threading.RLock()

    def for_chunk(self, chunk: Chunk, cells: Cells) -> Verdict:
        """The whole file's verdict if the chunk has a ragged or suspect line, and otherwise an empty one."""

        def has_odd_line(categories: set[str]) -> bool:
            return bool(cells.ragged) or any(self.classifier.suspect_lines(chunk, cells, categories))

        if self.classifier.may_have_named_total(chunk):
            return self.verdict()
        is_clean = self._categories is None and not has_odd_line(set())
        return Verdict() if is_clean or not has_odd_line(self.categories()) else self.verdict()

    def categories(self) -> set[str]:
        """The summary labels that the first `HEAD_LINES` lines show to be ordinary categories."""
        with self._lock, np.errstate(all="ignore"):
            if self._categories is None:
                head = outline_of(
                    self.classifier, self.scan, last_line=HEAD_LINES, categories=set(), most=_FEWEST_FOR_CATEGORY
                )
                self._categories = _classify(head).categories
            return self._categories

    def verdict(self) -> Verdict:
        """The verdict on the whole file, which takes one pass the first time."""
        with self._lock, np.errstate(all="ignore"):
            if self._verdict is None:
                table = outline_of(self.classifier, self.scan, categories=self.categories(), most=MOST_JUDGED)
                self._verdict = _decide(table, self.name)
            return self._verdict


def _decide(table: Outline, name: str) -> Verdict:
    classified = _classify(table)
    not_data = {*classified.summaries, *classified.uncertain}
    for candidate in table.candidates:
        if candidate.suspect not in not_data:
            table.first = min(table.first, candidate.suspect.line)
            table.last = max(table.last, candidate.suspect.line)
    reasons: dict[tuple[str, str], list[int]] = defaultdict(list)
    for suspect in classified.summaries:
        reasons["sums up rows above it", "sum up rows above them"].append(suspect.line)
    for suspect in table.others:
        if reason := _exclusion_reason(suspect, table):
            reasons[reason].append(suspect.line)
    left_out = {suspect.line for suspect in table.others if suspect.kind in HEADINGS}.union(*reasons.values())
    notes = {
        min(lines): f"Left out {_lines(lines)} of {name}, which {plural if len(lines) > 1 else singular}."
        for (singular, plural), lines in reasons.items()
    }
    return Verdict(left_out, notes, _first_doubt(table, classified, name))


def _first_doubt(table: Outline, classified: _Classification, name: str) -> Ambiguity | None:
    """The first question about lines that may or may not be data, if there is one."""
    for suspect in table.others:
        if not _exclusion_reason(suspect, table):
            return _doubt(suspect, table, name)
    not_data = {*classified.summaries, *classified.uncertain}
    if foot := _summary_above_strays(table, {*classified.summaries}, not_data):
        above = line_ranges(suspect.line for suspect in not_data if suspect.line < foot.line)
        return Ambiguity(
            f"Line {foot.line} of {name} sums up the rows above it, so the few rows below it may be summaries too.",
            {"If they are": {"skip": [*above, f"{foot.line}-{table.end}"]}},
        )
    if classified.uncertain:
        return _doubt_of_summaries(classified.uncertain, classified.summaries, name)
    for suspect, numbers in table.ends.values():
        if _is_sum_of_the_others(numbers, table, not_data):
            problem = f"The row at line {suspect.line} of {name}, {quoted(suspect.text)}, is the sum of the other rows."
            lines = line_ranges(each.line for each in (suspect, *not_data))
            return Ambiguity(problem, {"If it is not data": {"skip": lines}})
    return None


def _is_sum_of_the_others(numbers: Floats, table: Outline, not_data: set[SuspectLine]) -> bool:
    """Whether one ordinary row is the sum of the other rows in several columns, and is unlikely to be so by chance."""
    rows = table.rows_after
    for candidate in table.candidates:
        rows += candidate.rows_before
        if candidate.suspect not in not_data:
            rows += Span.of(candidate.numbers[None, :], keep=False)
    others = replace(rows, total=rows.total - np.nan_to_num(numbers), count=rows.count - np.isfinite(numbers))
    if (
        others.rows_with_numbers < FEWEST_SUMMED
        or np.count_nonzero(agreements(numbers, others, "sum")[0] & (numbers != 0)) <= 1
    ):
        return False
    return (chance_of_agreement(numbers, others, ["sum"]) or 1) < UNLIKELY


def _summary_above_strays(
    table: Outline, summaries: set[SuspectLine], not_data: set[SuspectLine]
) -> SuspectLine | None:
    """The first of the closing summaries, if rows with other labels, such as Range, stand among or below them."""
    foot = None
    rows_below = table.rows_after.rows_with_numbers
    for candidate in reversed(table.candidates):
        if rows_below > _MOST_STRAYS or (
            candidate.suspect in summaries and candidate.rows_before.rows and not rows_below
        ):
            break
        if rows_below and candidate.above is not None and candidate.suspect in not_data:
            foot = candidate.suspect
        rows_below += candidate.rows_before.rows_with_numbers
    return foot


def _exclusion_reason(suspect: SuspectLine, table: Outline) -> tuple[str, str] | None:
    """Why the line is certainly not data, said of one line and of several; None if that is not certain."""
    if suspect.kind == "comment":
        return "is a comment or a footnote", "are comments or footnotes"
    if suspect.kind == "ruling":
        return "has no words or numbers", "have no words or numbers"
    if suspect.kind == "note" and suspect.line < table.first:
        return "has units or labels, not values", "have units or labels, not values"
    if suspect.kind == "note" and suspect.line > table.last:
        return "is a note below the table", "are notes below the table"
    may_start_table = (suspect.is_after_gap or suspect.has_title) and table.first < suspect.line < table.last
    if suspect.kind == "header" and not may_start_table:
        return "repeats the header", "repeat the header"
    return None


def _doubt(suspect: SuspectLine, table: Outline, name: str) -> Ambiguity:
    opening = f"At line {suspect.line} of {name}, {quoted(suspect.text)}"
    if suspect.kind == "numbering":
        return Ambiguity(f"{opening} may number the columns or give their units.", {"If so": {"skip": [suspect.line]}})
    if suspect.kind == "commented row":
        lines = [other.line for other in table.others if other.kind == suspect.kind]
        return Ambiguity(f"{opening} starts a row that may be a comment.", {"If so": {"skip": line_ranges(lines)}})
    headings = [other for other in table.others if other.kind in HEADINGS and not _exclusion_reason(other, table)]
    titles = {other.line - 1 for other in headings if other.has_title}
    start = suspect.line - 1 if suspect.has_title else suspect.line
    remedies: dict[str, dict[str, Any]] = {
        "To read only the rows above it": {"skip": [f"{start}-{table.end}"]},
        "To read all the rows as one table": {"skip": line_ranges(titles | {other.line for other in headings})},
    }
    return Ambiguity(f"{opening} may start a second table.", remedies, offer_as_is=False)


def _doubt_of_summaries(uncertain: list[SuspectLine], summaries: list[SuspectLine], name: str) -> Ambiguity:
    """The question about the lines that may be summaries.

    Its advice skips the certain summaries too, since their arithmetic may rest on where the others end.
    """
    suspect = min(uncertain, key=lambda suspect: suspect.line)
    problem = f"is labelled {quoted(suspect.text)}, but its numbers leave it open whether it sums up other rows"
    if suspect.kind == "blank":
        problem = "has no label, and numbers that sum up other rows"
    if len(uncertain) > 1:
        problem += f" (in doubt are {_lines([suspect.line for suspect in uncertain])})"
    lines = line_ranges(suspect.line for suspect in (*uncertain, *summaries))
    return Ambiguity(f"The row at line {suspect.line} of {name} {problem}.", {"If it is not data": {"skip": lines}})


def _lines(lines: list[int]) -> str:
    return f"lines {listing(line_ranges(lines))}" if len(lines) > 1 else f"line {lines[0]}"


def _classify(table: Outline) -> _Classification:
    """Classify the candidates as summaries, uncertain or data. Those with the same label are considered together."""
    candidates = table.candidates
    spans = [*(candidate.rows_before for candidate in candidates), table.rows_after]
    for candidate, chance in zip(candidates, _chances(candidates, spans, table), strict=True):
        candidate.above = chance
    for candidate, chance in zip(candidates[::-1], _chances(candidates[::-1], spans[::-1], table), strict=True):
        candidate.below = chance
    rows = sum(span.rows for span in spans)
    by_kind = defaultdict(list)
    for candidate in candidates:
        by_kind[candidate.suspect.kind].append(candidate)
    foot = [
        candidate for candidate in candidates if candidate.suspect.line > table.last and candidate.above is not None
    ]
    classified = _Classification()
    for kind, alike in by_kind.items():
        significant = [
            candidate for candidate in alike if min(candidate.above or 1, candidate.below or 1) * len(alike) < UNLIKELY
        ]
        if kind != "blank" and len(alike) <= MOST_JUDGED and all(_is_confirmed(candidate, foot) for candidate in alike):
            classified.summaries += [candidate.suspect for candidate in alike]
        elif 2 * len(significant) >= len(alike) or _label_is_suspect(alike, table, rows):
            classified.uncertain += [candidate.suspect for candidate in alike]
        elif significant:
            classified.uncertain += [candidate.suspect for candidate in significant]
        elif len(alike) >= _FEWEST_FOR_CATEGORY and not table.is_whole:
            classified.categories.add(kind)
    return classified


def _is_confirmed(candidate: Candidate, foot: list[Candidate]) -> bool:
    """Whether the candidate's numbers confirm it as a summary of the rows above it.

    A total needs only to agree with them. A word such as Max or Average needs an agreement that is unlikely by chance,
    or other summaries beside it at the foot.
    """
    if candidate.above is None:
        return False
    has_company = len(foot) > 1 and any(candidate is other for other in foot)
    return (
        (candidate.suspect.kind == "total" and candidate.suspect.is_label) or candidate.above < UNLIKELY or has_company
    )


def _label_is_suspect(alike: list[Candidate], table: Outline, rows: int) -> bool:
    """Whether the label alone is reason to ask. One that several rows share may be a category."""
    where = LABELS.get(alike[0].suspect.kind, NO_LABEL).is_suspect
    if where == "never" or not all(candidate.suspect.is_label for candidate in alike):
        return False
    if len(alike) > 1:
        return where == "anywhere" and rows >= 2 * len(alike)  # each would sum up two rows or more
    is_in_place = where == "if alone" or alike[0].suspect.line > table.last
    return where == "anywhere" or (is_in_place and rows >= _FEWEST_ROWS)


def _chances(candidates: list[Candidate], spans: list[Span], table: Outline) -> Iterator[float | None]:
    """Each candidate's lesser `chance_of_agreement`, with the section that it closes or with all the rows so far.

    `spans[k]` holds the ordinary rows that precede `candidates[k]`.
    """
    everything = Span.of(np.empty((0, len(spans[0].total))), keep=True)
    section = everything
    is_closed = False
    for candidate, rows in zip(candidates, spans, strict=False):
        if rows.rows:
            section = rows if is_closed else section + rows
            everything += rows
            is_closed = False
        suspect = candidate.suspect
        statistics = LABELS.get(suspect.kind, NO_LABEL).statistics
        chances = (chance_of_agreement(candidate.numbers, span, statistics) for span in (section, everything))
        chance = min((each for each in chances if each is not None), default=None)
        yield chance
        is_foot = suspect.kind != "blank" and suspect.line > table.last
        if is_foot or (suspect.kind == "total" and suspect.is_label) or (chance or 1) < UNLIKELY:
            is_closed = True
        else:
            this_row = Span.of(candidate.numbers[None, :], keep=True)
            section = this_row if is_closed else section + this_row
            everything += this_row
            is_closed = False
