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
from leastwise.sources.options import Doubt, runs
from leastwise.sources.text.chunks import Cells, Chunk
from leastwise.sources.text.non_data_lines import BLANK, FEWEST_SUMMED, HEADINGS, LABELS, Odd, Spotter
from leastwise.sources.text.summary_lines import (
    UNLIKELY,
    Claim,
    Outline,
    Scan,
    Span,
    agreements,
    chance_of_agreement,
    outline_of,
)

HEAD_LINES = 2_000  # a longer file takes no extra pass for a label that these show to be a category
MOST_JUDGED = 1_000  # the most lines with one label that can all be left out as summaries
_COMMON = 20  # lines in the head that make a category
_MOST_STRAYS = 5  # rows below a summary; more are a section of their own
_FEWEST_ROWS = 3  # beside fewer, Average is taken for a rating


@dataclass(frozen=True)
class Verdict:
    """The lines to leave out, the notes that report them, and the first question for the user, if there is one."""

    left_out: set[int] = field(default_factory=set)
    notes: dict[int, str] = field(default_factory=dict)  # by the first line that each is about
    doubt: Doubt | None = None


@dataclass
class _Sorting:
    """The candidates that are summaries, and those that may be. Those that are in neither list are data."""

    summaries: list[Odd] = field(default_factory=list)
    doubted: list[Odd] = field(default_factory=list)
    categories: set[str] = field(default_factory=set)  # the common labels that sum up nothing


class LineRule:
    """The decision on one file's suspect lines, made on first need and shared between threads."""

    def __init__(self, spotter: Spotter, scan: Scan, name: str) -> None:
        self.spotter = spotter
        self.scan = scan
        self.name = name
        self._categories: set[str] | None = None
        self._verdict: Verdict | None = None
        self._lock = threading.RLock()

    def for_chunk(self, chunk: Chunk, cells: Cells) -> Verdict:
        """The whole file's verdict if the chunk has a ragged or suspect line, and otherwise an empty one."""

        def has_odd_line(categories: set[str]) -> bool:
            return bool(cells.ragged) or any(self.spotter.odd_lines(chunk, cells, categories))

        if self.spotter.may_have_named_total(chunk):
            return self.verdict()
        is_clean = self._categories is None and not has_odd_line(set())
        return Verdict() if is_clean or not has_odd_line(self.categories()) else self.verdict()

    def categories(self) -> set[str]:
        """The summary labels that the first `HEAD_LINES` lines show to be ordinary categories."""
        with self._lock, np.errstate(all="ignore"):
            if self._categories is None:
                head = outline_of(self.spotter, self.scan, last_line=HEAD_LINES, categories=set(), most=_COMMON)
                self._categories = _sorted_claims(head).categories
            return self._categories

    def verdict(self) -> Verdict:
        """The verdict on the whole file, which takes one pass the first time."""
        with self._lock, np.errstate(all="ignore"):
            if self._verdict is None:
                table = outline_of(self.spotter, self.scan, categories=self.categories(), most=MOST_JUDGED)
                self._verdict = _judged(table, self.name)
            return self._verdict


def _judged(table: Outline, name: str) -> Verdict:
    classified = _sorted_claims(table)
    not_data = {*classified.summaries, *classified.doubted}
    for candidate in table.claims:
        if candidate.odd not in not_data:
            table.first = min(table.first, candidate.odd.line)
            table.last = max(table.last, candidate.odd.line)
    reasons: dict[tuple[str, str], list[int]] = defaultdict(list)
    for suspect in classified.summaries:
        reasons["sums up rows above it", "sum up rows above them"].append(suspect.line)
    for suspect in table.others:
        if reason := _reason(suspect, table):
            reasons[reason].append(suspect.line)
    left_out = {suspect.line for suspect in table.others if suspect.kind in HEADINGS}.union(*reasons.values())
    notes = {
        min(lines): f"Left out {_lines(lines)} of {name}, which {plural if len(lines) > 1 else singular}."
        for (singular, plural), lines in reasons.items()
    }
    return Verdict(left_out, notes, _first_doubt(table, classified, name))


def _first_doubt(table: Outline, sorting: _Sorting, name: str) -> Doubt | None:
    """The first question about lines that may or may not be data, if there is one."""
    for suspect in table.others:
        if not _reason(suspect, table):
            return _doubt(suspect, table, name)
    not_data = {*sorting.summaries, *sorting.doubted}
    if foot := _foot_with_strays(table, {*sorting.summaries}, not_data):
        above = runs(suspect.line for suspect in not_data if suspect.line < foot.line)
        return Doubt(
            f"Line {foot.line} of {name} sums up the rows above it, so the few rows below it may be summaries too.",
            {"If they are": {"skip": [*above, f"{foot.line}-{table.end}"]}},
        )
    if sorting.doubted:
        return _doubt_of_summaries(sorting.doubted, sorting.summaries, name)
    for suspect, numbers in table.ends.values():
        if _is_sum_of_the_others(numbers, table, not_data):
            problem = f"The row at line {suspect.line} of {name}, {quoted(suspect.text)}, is the sum of the other rows."
            lines = runs(each.line for each in (suspect, *not_data))
            return Doubt(problem, {"If it is not data": {"skip": lines}})
    return None


def _is_sum_of_the_others(numbers: Floats, table: Outline, not_data: set[Odd]) -> bool:
    """Whether one ordinary row is the sum of the other rows in several columns, and is unlikely to be so by chance."""
    rows = table.rows_after
    for candidate in table.claims:
        rows += candidate.rows_before
        if candidate.odd not in not_data:
            rows += Span.of(candidate.numbers[None, :], keep=False)
    others = replace(rows, total=rows.total - np.nan_to_num(numbers), count=rows.count - np.isfinite(numbers))
    if (
        others.rows_with_numbers < FEWEST_SUMMED
        or np.count_nonzero(agreements(numbers, others, "sum")[0] & (numbers != 0)) <= 1
    ):
        return False
    return (chance_of_agreement(numbers, others, ["sum"]) or 1) < UNLIKELY


def _foot_with_strays(table: Outline, summaries: set[Odd], not_data: set[Odd]) -> Odd | None:
    """The first of the closing summaries, if rows with other labels, such as Range, stand among or below them."""
    foot = None
    rows_below = table.rows_after.rows_with_numbers
    for candidate in reversed(table.claims):
        if rows_below > _MOST_STRAYS or (candidate.odd in summaries and candidate.rows_before.rows and not rows_below):
            break
        if rows_below and candidate.above is not None and candidate.odd in not_data:
            foot = candidate.odd
        rows_below += candidate.rows_before.rows_with_numbers
    return foot


def _reason(odd: Odd, table: Outline) -> tuple[str, str] | None:
    """Why the line is certainly not data, said of one line and of several; None if that is not certain."""
    if odd.kind == "comment":
        return "is a comment or a footnote", "are comments or footnotes"
    if odd.kind == "ruling":
        return "has no words or numbers", "have no words or numbers"
    if odd.kind == "note" and odd.line < table.first:
        return "has units or labels, not values", "have units or labels, not values"
    if odd.kind == "note" and odd.line > table.last:
        return "is a note below the table", "are notes below the table"
    may_start_table = (odd.is_after_gap or odd.has_title) and table.first < odd.line < table.last
    if odd.kind == "header" and not may_start_table:
        return "repeats the header", "repeat the header"
    return None


def _doubt(odd: Odd, table: Outline, name: str) -> Doubt:
    opening = f"At line {odd.line} of {name}, {quoted(odd.text)}"
    if odd.kind == "numbering":
        return Doubt(f"{opening} may number the columns or give their units.", {"If so": {"skip": [odd.line]}})
    if odd.kind == "commented row":
        lines = [other.line for other in table.others if other.kind == odd.kind]
        return Doubt(f"{opening} starts a row that may be a comment.", {"If so": {"skip": runs(lines)}})
    headings = [other for other in table.others if other.kind in HEADINGS and not _reason(other, table)]
    titles = {other.line - 1 for other in headings if other.has_title}
    start = odd.line - 1 if odd.has_title else odd.line
    remedies: dict[str, dict[str, Any]] = {
        "To read only the rows above it": {"skip": [f"{start}-{table.end}"]},
        "To read all the rows as one table": {"skip": runs(titles | {other.line for other in headings})},
    }
    return Doubt(f"{opening} may start a second table.", remedies, or_as_is=False)


def _doubt_of_summaries(doubted: list[Odd], summaries: list[Odd], name: str) -> Doubt:
    """The question about the lines that may be summaries.

    Its advice skips the certain summaries too, since their arithmetic may rest on where the others end.
    """
    odd = min(doubted, key=lambda odd: odd.line)
    problem = f"is labelled {quoted(odd.text)}, but its numbers leave it open whether it sums up other rows"
    if odd.kind == "blank":
        problem = "has no label, and numbers that sum up other rows"
    if len(doubted) > 1:
        problem += f" (in doubt are {_lines([odd.line for odd in doubted])})"
    lines = runs(odd.line for odd in (*doubted, *summaries))
    return Doubt(f"The row at line {odd.line} of {name} {problem}.", {"If it is not data": {"skip": lines}})


def _lines(lines: list[int]) -> str:
    return f"lines {listing(runs(lines))}" if len(lines) > 1 else f"line {lines[0]}"


def _sorted_claims(table: Outline) -> _Sorting:
    """Classify the candidates as summaries, uncertain or data. Those with the same label are considered together."""
    candidates = table.claims
    spans = [*(candidate.rows_before for candidate in candidates), table.rows_after]
    for candidate, chance in zip(candidates, _chances(candidates, spans, table), strict=True):
        candidate.above = chance
    for candidate, chance in zip(candidates[::-1], _chances(candidates[::-1], spans[::-1], table), strict=True):
        candidate.below = chance
    rows = sum(span.rows for span in spans)
    by_kind = defaultdict(list)
    for candidate in candidates:
        by_kind[candidate.odd.kind].append(candidate)
    foot = [candidate for candidate in candidates if candidate.odd.line > table.last and candidate.above is not None]
    classified = _Sorting()
    for kind, alike in by_kind.items():
        significant = [
            candidate for candidate in alike if min(candidate.above or 1, candidate.below or 1) * len(alike) < UNLIKELY
        ]
        if kind != "blank" and len(alike) <= MOST_JUDGED and all(_is_borne_out(candidate, foot) for candidate in alike):
            classified.summaries += [candidate.odd for candidate in alike]
        elif 2 * len(significant) >= len(alike) or _is_suspect(alike, table, rows):
            classified.doubted += [candidate.odd for candidate in alike]
        elif significant:
            classified.doubted += [candidate.odd for candidate in significant]
        elif len(alike) >= _COMMON and not table.is_whole:
            classified.categories.add(kind)
    return classified


def _is_borne_out(claim: Claim, foot: list[Claim]) -> bool:
    """Whether the candidate's numbers confirm it as a summary of the rows above it.

    A total needs only to agree with them. A word such as Max or Average needs an agreement that is unlikely by chance,
    or other summaries beside it at the foot.
    """
    if claim.above is None:
        return False
    has_company = len(foot) > 1 and any(claim is other for other in foot)
    return (claim.odd.kind == "total" and claim.odd.is_label) or claim.above < UNLIKELY or has_company


def _is_suspect(alike: list[Claim], table: Outline, rows: int) -> bool:
    """Whether the label alone is reason to ask. One that several rows share may be a category."""
    where = LABELS.get(alike[0].odd.kind, BLANK).is_suspect
    if where == "never" or not all(candidate.odd.is_label for candidate in alike):
        return False
    if len(alike) > 1:
        return where == "anywhere" and rows >= 2 * len(alike)  # each would sum up two rows or more
    is_in_place = where == "if alone" or alike[0].odd.line > table.last
    return where == "anywhere" or (is_in_place and rows >= _FEWEST_ROWS)


def _chances(claims: list[Claim], spans: list[Span], table: Outline) -> Iterator[float | None]:
    """Each candidate's lesser `chance_of_agreement`, with the section that it closes or with all the rows so far.

    `spans[k]` holds the ordinary rows that precede `candidates[k]`.
    """
    everything = Span.of(np.empty((0, len(spans[0].total))), keep=True)
    section = everything
    is_closed = False
    for candidate, rows in zip(claims, spans, strict=False):
        if rows.rows:
            section = rows if is_closed else section + rows
            everything += rows
            is_closed = False
        suspect = candidate.odd
        statistics = LABELS.get(suspect.kind, BLANK).statistics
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
