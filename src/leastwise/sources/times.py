"""Dates and durations as days: from NumPy, Arrow and ISO 8601 text, in local time, and spelt as levels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.core.dd import DD
from leastwise.core.jit import Floats
from leastwise.errors import LeastwiseError, quoted
from leastwise.sources.columns import Numbers, arrow_nulls, arrow_numpy, integers, masked

SECONDS_A_DAY = 86_400
_NANOSECONDS_A_DAY = SECONDS_A_DAY * 10**9
_TICKS_A_DAY = {"D": 1, "s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}
_LATEST_SECOND = 2.0**37  # in the year 6325: the zones' rules need not be asked beyond it
_UNDER_A_NANOSECOND = 1e-10
_OFFSET = r"(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?"
_TIMESTAMP = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)[T ](?P<clock>\d\d:\d\d(:\d\d)?)(?P<fraction>\.\d{1,9})?" rf" ?(Z|UTC|{_OFFSET})?",
    re.ASCII,
)
# As Python, pandas, DuckDB and spreadsheets write one. 12:30 is left out, since it may be hours or minutes.
DURATION = re.compile(
    r"(?=.)((?P<days>-?\d{1,6}) days?(,? (?=.)|$))?"
    r"((?P<sign>[-+]?)(?P<hours>\d{1,7}):(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d)(\.(?P<fraction>\d{1,9}))?)?",
    re.ASCII,
)


def from_numpy(values: NDArray[Any]) -> Numbers:
    """Convert a datetime64 or timedelta64 array to days."""
    kind = values.dtype.kind
    unit, step = np.datetime_data(values.dtype)
    if unit not in _TICKS_A_DAY or step != 1:
        unit = "s" if unit in "YMWDhm" else "ns"
        values = values.astype(f"{kind}8[{unit}]")
    days = integers(values.astype(np.int64)).exact() / _TICKS_A_DAY[unit]
    days.hi[np.isnat(values)] = np.nan
    return replace(Numbers.of(days, 0.0), is_date=kind == "M", is_duration=kind == "m")


def from_arrow(array: Any, name: str) -> Numbers:
    """Convert a temporal array to days. A time of day is the duration since midnight; extreme dates are infinite."""
    from pyarrow import types

    kind = array.type
    if types.is_interval(kind):
        column = _from_intervals(array, name)
    else:
        ticks = arrow_numpy(array, f"i{kind.bit_width // 8}")
        unit = {"date32[day]": "D", "date64[ms]": "ms"}.get(str(kind)) or kind.unit
        is_date = types.is_date(kind) or types.is_timestamp(kind)
        column = from_numpy(ticks.astype(np.int64, copy=False).view(f"{'M' if is_date else 'm'}8[{unit}]"))
        infinity = np.iinfo(ticks.dtype).max
        if is_date and len(ticks) and (ticks.max() == infinity or ticks.min() == -infinity):
            days = column.exact()
            days.hi[np.abs(ticks) == infinity] *= np.inf
            column = Numbers.of(days, 0.0, is_date=True)
        if getattr(kind, "tz", None) not in (None, "UTC", "Etc/UTC"):
            column = replace(column, zone=kind.tz)
    return masked(column, arrow_nulls(array)) if array.null_count else column


def _from_intervals(array: Any, name: str) -> Numbers:
    parts = arrow_numpy(array, np.dtype([("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")]))
    if parts["months"][~arrow_nulls(array)].any():
        raise LeastwiseError(
            f"Column {quoted(name)} holds intervals with months, whose lengths differ. Convert it to days or months."
        )
    days = integers(parts["nanoseconds"]).exact() / _TICKS_A_DAY["ns"] + parts["days"].astype(np.float64)
    return replace(Numbers.of(days, 0.0), is_duration=True)


def iso_dates(array: Any) -> Numbers | None:
    """Parse Arrow text as ISO 8601 dates. None unless all of it is, either all with a UTC offset or all without."""
    import pyarrow as pa

    first = array.drop_null()[:1].to_pylist()
    if not first or not re.match(r"\d{4}-\d\d-\d\d", first[0]):
        return None
    has_offsets = re.search(rf"[T ].*(Z|{_OFFSET})$", first[0])
    for unit in ("us", "ns"):  # the finer spans only 1678 to 2262
        try:
            dates = from_arrow(array.cast(pa.timestamp(unit, "UTC" if has_offsets else None)), "")
        except pa.ArrowInvalid:
            continue
        return with_offsets(dates, _written_offsets(array)) if has_offsets else dates
    return None


def _written_offsets(array: Any) -> Floats:
    import pyarrow.compute as pc

    ends = pc.binary_slice(array.cast("large_binary"), -len("+00:00")).dictionary_encode(null_encoding="encode")
    offsets = [_seconds_ahead(re.search(f"{_OFFSET}$", (end or b"").decode())) for end in ends.dictionary.to_pylist()]
    return np.array(offsets, dtype=np.float64).take(arrow_numpy(ends.indices, np.int32))


def offsets_written_in(texts: Sequence[str]) -> Floats:
    """The seconds by which each ISO 8601 timestamp is ahead of UTC."""
    return np.array([_seconds_ahead(_TIMESTAMP.fullmatch(text)) for text in texts], dtype=np.float64)


def _seconds_ahead(offset: re.Match[str] | None) -> int:
    if offset is None or not offset["sign"]:
        return 0
    return int(offset["sign"] + "1") * (3600 * int(offset["hours"]) + 60 * int(offset["minutes"] or 0))


def with_offsets(dates: Numbers, offsets: Floats) -> Numbers:
    """The dates, with a `zone` that is this many seconds ahead of UTC in each row."""
    return replace(dates, zone=offsets) if offsets.any() else dates


def offsets_of(dates: Numbers) -> Floats:
    """The seconds by which each row's clock is ahead of UTC."""
    if not isinstance(dates.zone, str):
        return np.zeros(len(dates.hi)) if dates.zone is None else dates.zone
    import pyarrow as pa
    import pyarrow.compute as pc

    exact = np.nan_to_num(dates.hi).clip(-_LATEST_SECOND / SECONDS_A_DAY, _LATEST_SECOND / SECONDS_A_DAY)
    seconds = np.floor(exact * SECONDS_A_DAY + 1e-6).astype(np.int64)
    instants = pa.Array.from_buffers(pa.timestamp("s", dates.zone), len(seconds), [None, pa.py_buffer(seconds)])
    try:
        return np.asarray(arrow_numpy(pc.local_timestamp(instants), np.int64) - seconds, dtype=np.float64)
    except pa.ArrowInvalid:
        raise LeastwiseError(
            f"The time zone {quoted(dates.zone)} is not known here. Convert the dates to one such as Europe/Berlin."
        ) from None


def in_local_time(dates: Numbers) -> Numbers:
    """The dates in their zone's local time, which is what the calendar goes by."""
    if dates.zone is None:
        return dates
    with np.errstate(invalid="ignore"):
        seconds = dates.exact() * float(SECONDS_A_DAY)
        whole = np.round(seconds.hi)
        fraction = np.round((seconds - whole).hi, 9)  # so that midnight stays exact
        days = (DD.of(whole + offsets_of(dates)) + fraction) / float(SECONDS_A_DAY)
    return Numbers.of(DD(np.where(np.isinf(dates.hi), dates.hi, days.hi), days.lo), dates.precision, is_date=True)


def nanoseconds_of(text: str) -> int | None:
    """The nanoseconds in a duration such as 1 day 02:30:00, or None if the text is not a duration."""
    parts = DURATION.fullmatch(text)
    if parts is None:
        return None
    seconds = 3600 * int(parts["hours"] or 0) + 60 * int(parts["minutes"] or 0) + int(parts["seconds"] or 0)
    clock = seconds * 10**9 + int((parts["fraction"] or "").ljust(9, "0"))
    return int(parts["days"] or 0) * _NANOSECONDS_A_DAY + (-clock if parts["sign"] == "-" else clock)


def durations(texts: tuple[str, ...]) -> Numbers | None:
    """The texts as durations, or None if any is not one."""
    parts = []
    for text in texts:
        if (nanoseconds := nanoseconds_of(text)) is None:
            return None
        parts.append(divmod(nanoseconds, _NANOSECONDS_A_DAY))
    days, rest = np.array(parts, dtype=np.float64).reshape(-1, 2).T
    return replace(Numbers.of(DD.of(rest) / _TICKS_A_DAY["ns"] + days, 0.0), is_duration=True)


def date_level(days: Fraction) -> str:
    """A date's level: ISO 8601 in UTC, to the nanosecond, without trailing zeros."""
    seconds, nanoseconds = divmod(round(days * _NANOSECONDS_A_DAY), 10**9)
    return _trimmed(str(np.datetime64(seconds, "s")), f".{nanoseconds:09}")


def _trimmed(stamp: str, fraction: str) -> str:
    return (stamp + fraction.rstrip("0").rstrip(".")).removesuffix("T00:00:00")


def duration_level(days: Fraction) -> str:
    """A duration's level, such as 02:30:00, 7 days or 1 day 02:30:00; if negative, as in DuckDB: -1 day -02:30:00."""
    whole_days, rest = divmod(abs(round(days * _NANOSECONDS_A_DAY)), _NANOSECONDS_A_DAY)
    seconds, nanoseconds = divmod(rest, 10**9)
    sign = "-" if days < 0 else ""
    clock = _trimmed(f"{sign}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}", f".{nanoseconds:09}")
    if not whole_days:
        return clock
    return f"{sign}{whole_days} {'day' if whole_days == 1 else 'days'}" + (f" {clock}" if rest else "")


def level_of_text(text: str) -> str | None:
    """The level of the ISO 8601 timestamp or the duration that the text spells, if it spells one."""
    if parts := _TIMESTAMP.fullmatch(text):
        try:
            moment = datetime.fromisoformat(f"{parts['day']}T{parts['clock']}")
            return _trimmed((moment - timedelta(seconds=_seconds_ahead(parts))).isoformat(), parts["fraction"] or "")
        except (ValueError, OverflowError):
            return None
    nanoseconds = nanoseconds_of(text)
    return None if nanoseconds is None else duration_level(Fraction(nanoseconds, _NANOSECONDS_A_DAY))


def timestamp_levels(texts: Any) -> Any:
    """`level_of_text` for a whole Arrow array at once, or None unless all of it is ISO 8601 timestamps."""
    import pyarrow as pa
    import pyarrow.compute as pc

    dates = iso_dates(texts)
    if dates is None or not pc.all(pc.match_substring_regex(texts, r"^.{10}($|[T ]\d\d:\d\d)")).as_py():
        return None
    seconds = dates.exact() * float(SECONDS_A_DAY)
    whole = np.round(seconds.hi)
    if np.abs((seconds - whole).hi).max() > _UNDER_A_NANOSECOND:
        return None
    stamps = pa.Array.from_buffers(pa.timestamp("s"), len(whole), [None, pa.py_buffer(whole.astype(np.int64))])
    return pc.replace_substring(pc.replace_substring(stamps.cast(pa.string()), " 00:00:00", ""), " ", "T")
