"""How people write numbers, dates and missing values. Patterns suit both Python's `re` and Arrow's RE2."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

# Missing in any column. "None" or "-" may be a category, so they are missing only among numbers and dates.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "?", ".", "\\N")
_MISSING_WORDS = r"|n/?a|n\.a\.|<na>|-?nan|nat|null|none|nil|missing|\?|\.+|-+|–|—|\\n|\.[a-z_]"
SPREADSHEET_ERRORS = frozenset(["#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?"])
_SPREADSHEET_ERROR = "|".join(sorted(error.replace("?", r"\?") for error in SPREADSHEET_ERRORS))
# Not + < > or the ditto mark, each of which says something about the value.
_PUNCTUATION = r"[(\[]?[-–—.:;*?!_/\\#~|…†‡·]+[)\]]?"
MISSING_NUMBER = rf"(?i)^({_MISSING_WORDS}|{_SPREADSHEET_ERROR}|{_PUNCTUATION})$"
_MISSING_NUMBER = re.compile(MISSING_NUMBER)
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|kr\.?|zł"
# Applied in order, they leave a sign, digits and marks.
REWRITES = (
    ("[−–]", "-"),
    (r"^([-+]?[0-9]*\.[0-9]+)[dD]([-+][0-9]+)$", r"\1e\2"),  # Fortran's exponent
    (rf"^([-+(]?) ?(?:{CURRENCY}) ?", r"\1"),
    (rf" ?(?:{CURRENCY})([-)]?)$", r"\1"),
    (r"([0-9]) ?%([-)]?)$", r"\1e-2\2"),
    (r"^\( ?(.*[0-9]) ?\)$", r"-\1"),
    (r"^([0-9].*[0-9]|[0-9])-$", r"-\1"),
)
AMBIGUOUS_DECIMAL = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 2.600 may be 2.6 or 2600
_AMBIGUOUS_DECIMAL = re.compile(AMBIGUOUS_DECIMAL)
PLAIN = re.compile(r"-?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")
TWO_LETTERS = "[A-Z]{2}"  # among such codes, NA may be North America or Namibia
_SHORT_YEAR_DIGITS = 2
FIRST_YEAR = 1969  # of those that two digits stand for, as in POSIX
# Punctuation and a school year are labels, unless they stand among numbers or dates.
CellKind = Literal["number", "date", "label", "punctuation", "school year"]
MEASURED = ("number", "date")


def number_pattern(decimal: str) -> str:
    """The pattern of a number with this decimal mark. Thousands marks must group by three (or by two, as in India)."""
    other = "," if decimal == "." else r"\."
    grouped = "|".join(f"[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+" for mark in (other, " ", "'", "’"))
    grouped += "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    return rf"(?i)^[-+]?((({grouped}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)$"


def is_missing(cell: str) -> bool:
    """Whether the cell stands for a missing value among numbers or dates."""
    return bool(_MISSING_NUMBER.match(cell))


def decimal_marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    if PLAIN.fullmatch(cell) and "." in cell and not _AMBIGUOUS_DECIMAL.match(cell) and "e" not in cell.lower():
        return {"."}  # the usual case, for which the patterns below are slow
    cell = unicodedata.normalize("NFKC", cell)
    for pattern, replacement in REWRITES:
        cell = re.sub(pattern, replacement, cell)
    return {mark for mark in ".," if re.match(number_pattern(mark), cell)}


def unit(cell: str) -> str | None:
    """The unit that follows a number, such as the kg of 12 kg, if there is one."""
    match = re.fullmatch(r"[-+]?[0-9][0-9.,]* ?([^\s0-9+]\S{0,7})", cell)
    return match[1] if match and not decimal_marks(cell) and not date_orders(cell) else None


@lru_cache(maxsize=4096)
def kind_of(cell: str) -> CellKind | None:
    """The type of value that the cell spells, or None if it is missing."""
    if PLAIN.fullmatch(cell):
        return "number"
    if re.fullmatch(f"{_MISSING_WORDS}|{_SPREADSHEET_ERROR}", cell, re.IGNORECASE):
        return None
    if is_missing(cell):
        return "punctuation"
    if decimal_marks(cell):
        return "number"
    if is_school_year(cell):
        return "school year"
    return "date" if date_orders(cell) else "label"


_MONTHS = ("january february march april may june july august september october november december").split()  # noqa: SIM905
_WORD = r"(?P<m>[a-z]{3,9})\.?"
_DAY = r"(?P<d>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:T|,? )(?P<h>\d\d?):(?P<min>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<oh>\d\d?):?(?P<om>\d\d)?)?)?"
)
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
        r"(?P<y>\d{4})-(?P<m>\d\d)",
        rf"(?P<a>\d\d?)[-/.](?P<b>\d\d?)[-/.]{_YEAR}",
        rf"{_DAY}\.?[- /]?{_WORD},?[- /]?{_YEAR}",
        rf"{_WORD} {_DAY},? (?P<y>\d{{4}})",
        rf"{_WORD}[- ](?P<y>\d{{4}})",
    )
]


_EIGHT_DIGITS = re.compile(r"(?P<y>(?:1[89]|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)", re.ASCII)
_DOTTED_MONTHS = {
    "dmy": re.compile(r"(?P<m>0?[1-9]|1[0-2])\.(?P<y>(?:1[89]|20)\d\d)", re.ASCII),
    "ymd": re.compile(r"(?P<y>(?:1[89]|20)\d\d)\.(?P<m>0?[1-9]|1[0-2])", re.ASCII),
}


def _date_parts(cell: str, order: str) -> dict[str, str]:
    """The named groups of the first date pattern that matches the cell; empty if none does."""
    forms = [_EIGHT_DIGITS] if order == "ymd" else _FORMS
    match = next(filter(None, (form.fullmatch(cell) for form in forms)), None)
    parts = {key: value.lower() for key, value in match.groupdict().items() if value} if match else {}
    if "a" in parts:
        parts["d"] = parts["a" if order == "dmy" else "b"]
        parts["m"] = parts["b" if order == "dmy" else "a"]
    return parts


def parse_date(cell: str, order: str, first_year: int = FIRST_YEAR) -> int | None:
    """Microseconds since 1970 in UTC, or None. `order` is dmy or mdy for 01/02/2024, and ymd for 20240201."""
    parts = _date_parts(cell, order)
    if not parts:
        return None
    year = int(parts["y"])
    if len(parts["y"]) == _SHORT_YEAR_DIGITS:
        year = first_year + (year - first_year) % 100
    hour = int(parts.get("h", 0))
    if "half" in parts:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    named = [k for k, month in enumerate(_MONTHS, 1) if month.startswith(parts["m"])]
    try:
        month = named[0] if named else int(parts["m"])
        moment = datetime(year, month, int(parts.get("d", 1)), hour, int(parts.get("min", 0)), tzinfo=UTC)
    except ValueError:
        return None
    clock = timedelta(seconds=float(parts.get("s", "0").replace(",", ".")) - _offset(parts))
    return (moment - datetime(1970, 1, 1, tzinfo=UTC) + clock) // timedelta(microseconds=1)


def _offset(parts: dict[str, str]) -> int:
    return int(parts.get("sign", "+") + "1") * (3600 * int(parts.get("oh", 0)) + 60 * int(parts.get("om", 0)))


def offset_of(cell: str) -> int:
    """The seconds by which a date's clock is ahead of UTC."""
    return _offset(_date_parts(cell, "dmy")) if ":" in cell else 0


def is_full_date(cell: str) -> bool:
    """Whether it has a day, a month and a year in four digits, so that it can hardly be a code."""
    parts = _date_parts(cell, "dmy")
    return "d" in parts and len(parts["y"]) > _SHORT_YEAR_DIGITS and bool(date_orders(cell))


def dotted_month(cell: str) -> tuple[str, int, str] | None:
    """The order (dmy or ymd), the year and the month as written, of a cell like 03.2012 or 2012.3; otherwise None."""
    for order, form in _DOTTED_MONTHS.items():
        if parts := form.fullmatch(cell):
            return order, int(parts["y"]), parts["m"]
    return None


def dotted_months(cells: Collection[str]) -> dict[str, tuple[int, int]] | None:
    """The year and month of each of some distinct cells, if all are written like 03.2012, or all like 2012.3."""
    parts = {}
    for cell in cells:
        if not (parsed := dotted_month(cell)):
            return None
        parts[cell] = parsed
    if len({order for order, _, _ in parts.values()}) != 1:
        return None
    # A number loses its last zero, so among 2012.09 and 2012.11, 2012.1 is October.
    is_padded = any(order == "ymd" and month.startswith("0") for order, _, month in parts.values())
    return {cell: (year, int(month.ljust(2, "0") if is_padded else month)) for cell, (_, year, month) in parts.items()}


def short_year(cell: str) -> int | None:
    """A date's two-digit year, such as the 65 of 01-Jan-65, if it has one."""
    year = _date_parts(cell, "dmy").get("y", "")
    return int(year) if len(year) == _SHORT_YEAR_DIGITS else None


def date_orders(cell: str) -> set[str]:
    """The orders under which the cell is a date."""
    return {order for order in ("dmy", "mdy") if parse_date(cell, order) is not None}


def is_school_year(cell: str) -> bool:
    """Whether the cell may be two consecutive years: 2008-09 may be a month, or the year from 2008 to 2009."""
    years = re.fullmatch(r"\d\d(\d\d)-(\d\d)", cell)
    return years is not None and (int(years[1]) + 1) % 100 == int(years[2])


def are_dates(cells: Sequence[str]) -> bool:
    """Whether all the cells are dates, and not all may be school years."""
    return all(map(date_orders, cells)) and not all(map(is_school_year, cells))
