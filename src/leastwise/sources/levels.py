"""Equality of values. Each value has one canonical spelling, its level, whatever type or file it came in.

Factors, fixed effects, clusters, groups, folds, times and conditions all tell values apart by this module.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.caching import cached_property
from leastwise.core.jit import Bools, Floats, Ints
from leastwise.sources import times
from leastwise.sources.columns import (
    BOOLEAN,
    EXACT_INTEGERS,
    PLAIN_NUMBER,
    Column,
    Labels,
    Numbers,
    arrow_codes,
    arrow_numpy,
    arrow_texts,
)

NO_LEVEL = -1
_INFINITIES = ("Inf", "-Inf")
_BOOLEAN_SPELLINGS = (BOOLEAN, ("F", "T"), ("0", "1"))
_FULL_DIGITS_BELOW = 1e19  # a whole float below this is spelt with all its digits
_DAYS_HELD_TO_THE_NANOSECOND = 64  # a longer duration needs more digits than one float has
_FLOAT32_DIGITS = 7  # at most, in a decimal that was meant as such
_SPREADSHEET_ROUNDING = 5e-15
_FLOAT64_DIGITS = 13  # at least, in such a decimal once float32 has been widened to float64
_FEW_BITS = 16.0  # halves, quarters and the like are short in any type
_FLOAT32_INTEGERS = 2.0**24
_FLOAT16_EPSILON = 2.0**-10
_SCREENED_FROM = 500  # levels, from which Arrow finds those that may need respelling
_FULL_WIDTH_NUMBER = re.compile("[-－]?[０-９]+([.．][０-９]+)?")
_WHOLE = re.compile(r"(-?\d+)\.0+", re.ASCII)
_FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d*[1-9]|(\.\d+)?[eE][-+]\d{1,3})", re.ASCII)
_IGNORED_MARKS = re.compile(r"[\s\u00ad\u200b-\u200f'’\"]|(?<=[^\W\d])[-_.,](?=\D)|[.,;:]+\s*$")
_MAY_BE_RESPELT = r"(?i)^ | $|  |[^ -~]|^(true|false|-0|[-+]?inf(inity)?)$|^[-+]?\d+([-.: ]|e[-+])[-+.:,\d acdestuyz]*$"


def tidy(cell: str) -> str:
    """The text without padding, and with one spelling of spaces and accents."""
    if cell.isascii() and cell.isprintable() and " " not in cell:
        return cell
    return " ".join(unicodedata.normalize("NFC", cell).replace("\ufeff", "").replace("\0", "").split())


@lru_cache(maxsize=2**14)
def text_level(text: str) -> str:
    """The level of some text. Text that spells a boolean, a number, a timestamp or a duration has that value's level.

    So 3.0 is the level 3, as a column of whole numbers with gaps is often written. But 3.10 is not 3.1, nor 007 7.
    """
    text = tidy(text)
    if not text.isascii() and _FULL_WIDTH_NUMBER.fullmatch(text):
        text = unicodedata.normalize("NFKC", text)
    if text.upper() in BOOLEAN:
        return text.upper()
    if text.lower().lstrip("+-") in ("inf", "infinity") and text[0] in "+-iI" and not text.isupper():
        return _INFINITIES[text.startswith("-")]
    if not text.lstrip("+-")[:1].isdigit():
        return text
    if whole := _WHOLE.fullmatch(text):
        text = whole[1]
    if text.lstrip("-").isdigit():
        return "0" if text == "-0" else text
    if _FRACTION.fullmatch(text) and Decimal(text) == Decimal(repr(float(text))):
        return number_label(_undo_widening(float(text)))
    return times.level_of_text(text) or text


def number_label(value: float) -> str:
    """A number as R spells it, to 15 digits, unless it takes more to tell the value from its neighbours."""
    if math.isinf(value):
        return _INFINITIES[int(value < 0)]
    if value == round(value) and abs(value) < _FULL_DIGITS_BELOW:
        return str(int(value))
    short = f"{value:.15g}"
    return short if float(short) == value else repr(float(value))


def _undo_widening(value: float) -> float:
    """The short decimal behind a widened float32, such as 0.1 for 0.10000000149011612. Any other value is unchanged."""
    if not value % 1 or _digits(repr(value)) < _FLOAT64_DIGITS or not _is_a_float32(np.float64(value)):
        return value
    short = str(np.float32(value))
    is_inexact = float(short) != float(np.float32(value))  # unlike 0.5, whose neighbours are other numbers
    return float(short) if is_inexact and _digits(short) <= _FLOAT32_DIGITS else value


def _is_a_float32(values: Any) -> Any:
    """Whether each value equals a float32, to the 15 digits that a spreadsheet keeps."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.abs(values.astype(np.float32) - values) <= _SPREADSHEET_ROUNDING * np.abs(values)


def _digits(spelt: str) -> int:
    return len(Decimal(spelt).as_tuple().digits)


def as_decimals(column: Column) -> Column:
    """The column with each float32 or float16 as the decimal that it stands for, so equal levels are equal numbers."""
    if isinstance(column, Labels) or not column.precision or column.lo is not None:
        return column
    hi = column.hi
    is_short = hi != np.floor(hi)
    if hi.dtype == np.float32:
        is_short |= np.abs(hi) > _FLOAT32_INTEGERS
    elif is_short.any():
        is_short &= _is_a_float32(hi) & (hi * _FEW_BITS != np.floor(hi * _FEW_BITS))
    if not is_short.any():
        return column if hi.dtype == np.float64 else replace(column, hi=hi.astype(np.float64))
    values, codes = np.unique(hi[is_short], return_inverse=True)
    if column.precision == _FLOAT16_EPSILON and np.array_equal(values, values.astype(np.float16)):
        values = values.astype(np.float16)
    decimals = hi.astype(np.float64)
    decimals[is_short] = np.array([_undo_widening(float(str(value))) for value in values])[codes]
    return replace(column, hi=decimals)


def equals_rounded(column: Numbers, numbers: Floats, *, verbatim: bool) -> Bools:
    """Whether each row equals `numbers` as the column's type rounds them. There is one number, or one for each row."""
    if len(numbers) == 1:
        return is_among_rounded(column, numbers, verbatim=verbatim)
    if column.hi.dtype == np.float64:
        return np.zeros(1, np.bool_)
    return np.asarray((column.hi == numbers.astype(column.hi.dtype)) & (np.abs(numbers) < EXACT_INTEGERS))


def is_among_rounded(column: Numbers, numbers: Floats, *, verbatim: bool) -> Bools:
    """Whether each row equals any of the `numbers` as the column's type rounds them, or as a widened float32 does."""
    if column.hi.dtype != np.float64 or column.lo is not None:
        return np.isin(column.hi, numbers[np.abs(numbers) < EXACT_INTEGERS].astype(column.hi.dtype))
    as_float32 = numbers.astype(np.float32).astype(np.float64)
    differs = np.isfinite(as_float32) & (as_float32 % 1 != 0) & (as_float32 != numbers) & (not verbatim)
    pairs = zip(as_float32[differs].tolist(), numbers[differs].tolist(), strict=True)
    widened = np.sort([value for value, number in pairs if _undo_widening(value) == number])
    if not len(widened):
        return np.zeros(1, np.bool_)
    nearest = widened[np.searchsorted((widened[1:] + widened[:-1]) / 2, column.hi)]
    return np.asarray(np.abs(column.hi - nearest) <= _SPREADSHEET_ROUNDING * np.abs(nearest))


def distinct_numbers(column: Numbers) -> tuple[Numbers, Ints]:
    """The sorted distinct values, and each row's position among them."""
    if column.lo is None:
        values, codes = np.unique(column.hi, return_inverse=True)
        return column.with_values(values), codes
    pairs, codes = np.unique(column.sortable(), return_inverse=True)
    return column.with_values(pairs.real, pairs.imag), codes


def as_labels(column: Column, *, verbatim: bool = False) -> Labels:
    """The column with each distinct number or date as a level. With `verbatim`, a widened float32 keeps its digits."""
    if isinstance(column, Labels):
        return column
    values, codes = distinct_numbers(column)
    decimals = values if verbatim else as_decimals(values)
    assert isinstance(decimals, Numbers)
    remainders = values.exact().lo.tolist()
    return Labels.of(codes, (_level(column, hi, lo) for hi, lo in zip(decimals.hi, remainders, strict=True)))


def entry_levels(column: Column) -> list[str]:
    """The level of each entry of a column that has no missing ones, such as a table of distinct values."""
    labels = as_labels(column)
    return [labels.levels[code] for code in labels.codes.tolist()]


def _level(column: Numbers, hi: np.floating[Any], lo: float) -> str | None:
    if not math.isfinite(hi):
        return None if math.isnan(hi) else number_label(float(hi))
    if column.is_date or column.is_duration:
        return (times.date_level if column.is_date else times.duration_level)(Fraction(float(hi)) + Fraction(lo))
    if abs(lo) >= 1 or (column.precision == 0 and abs(hi) >= _FULL_DIGITS_BELOW):
        return str(int(hi) + int(lo))
    if column.precision == 0 and lo and abs(hi) > _DAYS_HELD_TO_THE_NANOSECOND:
        return f"{Decimal(float(hi)) + Decimal(lo):.15f}".rstrip("0")
    return number_label(float(str(hi)))  # by way of text, so that float32's 0.1 is 0.1


def distinct_texts(array: Any, spelling: Callable[[str], str | None] = str) -> Labels:
    """Arrow text, with a level for each `spelling` that its cells have."""
    encoded = array.dictionary_encode()
    return Labels.of(arrow_codes(encoded), map(spelling, encoded.dictionary.to_pylist()))


def text_labels(array: Any) -> Labels:
    """Arrow text as levels."""
    encoded = array.dictionary_encode()
    stored = Labels(arrow_codes(encoded), tuple(encoded.dictionary.to_pylist()))
    return respelt(stored, text_levels(stored.levels, encoded.dictionary))


def text_levels(texts: Sequence[str], in_arrow: Any = None) -> list[str]:
    """The level of each text. Among many, Arrow finds those that may change; `in_arrow` has them for it."""
    if len(texts) < _SCREENED_FROM:
        return list(map(text_level, texts))
    import pyarrow.compute as pc

    array = arrow_texts(texts) if in_arrow is None else in_arrow
    if (stamps := times.timestamp_levels(array)) is not None:
        return list(stamps.to_pylist())
    levels = list(texts)
    for k in arrow_numpy(pc.indices_nonzero(pc.match_substring_regex(array, _MAY_BE_RESPELT)), np.int64).tolist():
        levels[k] = text_level(levels[k])
    return levels


def respelt(column: Labels, names: Iterable[str | None]) -> Labels:
    """The column with these `names` for its levels. They may repeat, or be None for missing."""
    names = tuple(names)
    if names == column.levels:
        return column
    labels = Labels.of(column.codes, names, declared=column.declared)
    return replace(labels, is_ordered=column.is_ordered, stored=column.stored or column)


def as_stored(column: Column) -> Column:
    """The column as models of formats 1 and 2 read it: text as it is stored, dates in UTC, durations as numbers."""
    if column.stored or isinstance(column, Labels):
        return column.stored or column
    return replace(column, zone=None, is_duration=False) if column.zone is not None or column.is_duration else column


def sorted_levels(levels: Iterable[str]) -> tuple[str, ...]:
    """Sort numbers and durations by value, and words alphabetically, ignoring case and accents as R mostly does."""
    names = sorted(levels)
    if all(PLAIN_NUMBER.fullmatch(name) or name in _INFINITIES for name in names):
        return tuple(sorted(names, key=float))
    if all(map(times.DURATION.fullmatch, names)):
        return tuple(sorted(names, key=lambda name: times.nanoseconds_of(name) or 0))

    def alphabetical(name: str) -> tuple[str, str]:
        bare = (c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
        return "".join(bare).casefold(), name.swapcase()

    return tuple(sorted(names, key=alphabetical))


def near_duplicates(levels: Iterable[str]) -> tuple[str, str] | None:
    """Two levels that a person would take for one, such as North and "north.", if there are any."""
    by_letters: dict[str, str] = {}
    for level in levels:
        letters = _IGNORED_MARKS.sub("", unicodedata.normalize("NFKC", level).casefold())
        if by_letters.setdefault(letters, level) != level:
            return by_letters[letters], level
    return None


class LevelIndex:
    """A look-up of values among the `levels` that a model was fitted on."""

    def __init__(self, levels: Sequence[str]) -> None:
        self.positions = {level: k for k, level in enumerate(levels)}

    def find(self, column: Labels) -> NDArray[np.int32]:
        """Each row's position among the levels, or NO_LEVEL."""
        # A dictionary may declare far more levels than these rows use. The extra last entry is for the code -1.
        is_used = np.zeros(len(column.levels) + 1, dtype=np.bool_)
        is_used[column.codes] = True
        used = np.flatnonzero(is_used[:-1]).tolist()
        by_code = np.full(len(is_used), NO_LEVEL, np.int32)
        by_code[used] = self.of_levels(column.levels, column.aliases, used)
        return by_code.take(column.codes)

    def of_levels(self, levels: Sequence[str], aliases: Sequence[str], wanted: Sequence[int]) -> list[int]:
        """The positions of the `wanted` ones among a column's `levels`, or else of their `aliases`."""
        positions = self._boolean_positions(levels) or self.positions
        found = [positions.get(levels[code], NO_LEVEL) for code in wanted]
        if NO_LEVEL not in found:
            return found
        for k, code in enumerate(wanted):
            if found[k] == NO_LEVEL:
                other = self.positions.get(aliases[code], NO_LEVEL) if aliases else NO_LEVEL
                found[k] = self._respelt.get(text_level(levels[code]), other)
        return found

    @cached_property
    def _respelt(self) -> dict[str, int]:
        """The positions by canonical spelling. An older model's levels are as stored, and a user may type any form."""
        return {text_level(level): k for level, k in reversed(self.positions.items())}

    def _boolean_positions(self, spelt_as: Sequence[str]) -> dict[str, int]:
        """The positions when TRUE and FALSE must be matched with T and F, or with 1 and 0; otherwise empty."""
        for new, old in permutations(_BOOLEAN_SPELLINGS, 2) if len(spelt_as) <= len(BOOLEAN) else ():
            if BOOLEAN in (new, old) and set(spelt_as) <= set(new) and self.positions.keys() <= set(old):
                return {one: self.positions[two] for one, two in zip(new, old, strict=True) if two in self.positions}
        return {}
