"""How people write numbers, dates and missing values. Patterns suit both Python's `re` and Arrow's RE2."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

# Missing in any column. "None" or "-" may be a category, so they are missing only among numbers and dates.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "?", ".", "\\N")
MISSING_NUMBER = (
    r"(?i)^(|n/?a|n\.a\.|<na>|-?nan|nat|null|none|nil|missing|\?|\.+|-+|–|—|\\n|"
    r"#n/a|#div/0!|#value!|#num!|#ref!|#null!|#name\?)$"
)
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|kr\.?|zł"
# Applied in order, they leave a sign, digits and marks.
REWRITES = (
    ("[−–]", "-"),
    (rf"^([-+(]?) ?(?:{CURRENCY}) ?", r"\1"),
    (rf" ?(?:{CURRENCY})([-)]?)$", r"\1"),
    (r"^\( ?(.*[0-9]) ?\)$", r"-\1"),
    (r"^([0-9].*[0-9]|[0-9])-$", r"-\1"),
    (r"([0-9]) ?%$", r"\1e-2"),
)
UNDECIDED = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # 2.600 may be 2.6 or 2600


def number_pattern(decimal: str) -> str:
    """Thousands marks must group by three (or by two, as in India)."""
    other = "," if decimal == "." else r"\."
    grouped = "|".join(f"[1-9][0-9]{{0,2}}({mark}[0-9]{{3}})+" for mark in (other, " ", "'", "’"))
    grouped += "|[1-9][0-9]?(,[0-9]{2})+,[0-9]{3}" if decimal == "." else ""
    return rf"(?i)^[-+]?((({grouped}|[0-9]+)([{decimal}][0-9]*)?|[{decimal}][0-9]+)(e[-+]?[0-9]+)?|inf(inity)?)$"


def is_missing(cell: str) -> bool:
    return bool(re.match(MISSING_NUMBER, cell))


def decimal_marks(cell: str) -> set[str]:
    """The decimal marks under which the cell is a number."""
    cell = unicodedata.normalize("NFKC", cell)
    for pattern, replacement in REWRITES:
        cell = re.sub(pattern, replacement, cell)
    return {mark for mark in ".," if re.match(number_pattern(mark), cell)}


def unit(cell: str) -> str | None:
    """The kg of 12 kg."""
    found = re.fullmatch(r"[-+]?[0-9][0-9.,]* ?([^\s0-9+]\S{0,7})", cell)
    return found[1] if found and not decimal_marks(cell) and not date_orders(cell) else None


def first_proof(readings: Iterable[set[str]]) -> str | None:
    """The reading that the first telling cell allows alone."""
    return next((min(allowed) for allowed in readings if len(allowed) == 1), None)


_MONTHS = ("january february march april may june july august september october november december").split()  # noqa: SIM905
_WORD, _DAY, _YEAR = r"(?P<m>[a-z]{3,9})\.?", r"(?P<d>\d\d?)(?:st|nd|rd|th)?", r"(?P<y>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:T|,? )(?P<h>\d\d?):(?P<min>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<sign>[-+])(?P<oh>\d\d):?(?P<om>\d\d)?)?)?"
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


def parse_date(cell: str, order: str) -> int | None:
    """Microseconds since 1970 in UTC, or None. `order` settles 01/02/2024."""
    found = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    if not found:
        return None
    part = {key: value.lower() for key, value in found.groupdict().items() if value}
    if "a" in part:
        part["d"], part["m"] = (part["a"], part["b"]) if order == "dmy" else (part["b"], part["a"])
    named = [k for k, month in enumerate(_MONTHS, 1) if month.startswith(part["m"])]
    year, hour = int(part["y"]), int(part.get("h", 0))
    year += 0 if len(part["y"]) == 4 else 2000 if year < 69 else 1900
    hour = hour % 12 + 12 * (part["half"] == "pm") if "half" in part else hour
    try:
        month = named[0] if named else int(part["m"])
        moment = datetime(year, month, int(part.get("d", 1)), hour, int(part.get("min", 0)), tzinfo=UTC)
    except ValueError:
        return None
    offset = int(part.get("sign", "+") + "1") * (60 * int(part.get("oh", 0)) + int(part.get("om", 0)))
    clock = timedelta(minutes=-offset, seconds=float(part.get("s", "0").replace(",", ".")))
    return (moment - datetime(1970, 1, 1, tzinfo=UTC) + clock) // timedelta(microseconds=1)


def date_orders(cell: str) -> set[str]:
    """The orders under which the cell is a date."""
    return {order for order in ("dmy", "mdy") if parse_date(cell, order) is not None}


def is_school_year(cell: str) -> bool:
    """2008-09 may be a month, or the year that runs from 2008 to 2009."""
    years = re.fullmatch(r"\d\d(\d\d)-(\d\d)", cell)
    return years is not None and (int(years[1]) + 1) % 100 == int(years[2])


def are_dates(cells: Sequence[str]) -> bool:
    return all(map(date_orders, cells)) and not all(map(is_school_year, cells))
