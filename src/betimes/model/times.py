"""Durations and instants: from users' forms to microseconds, and back."""

import math
import re
from datetime import UTC, datetime, timedelta

import msgspec

from betimes.model.clock import DAY, MILLISECOND, SECOND
from betimes.model.errors import InvalidJob, shown

Duration = float | timedelta

MAX_DELAY = 36_525 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_DIGITS = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
_NUMBER = re.compile(rf"[-+]?{_DIGITS}(?:[eE][-+]?\d{{1,3}})?", re.ASCII)
_PART = re.compile(rf"({_DIGITS})(ms|[wdhms]) ?", re.ASCII)
_PARTS = re.compile(rf"[-+]?(?:{_PART.pattern}){{1,6}}", re.ASCII)


def to_datetime(micros: int) -> datetime:
    return _EPOCH + _MICROSECOND * micros


def span(micros: float | None) -> str:
    """A duration for people to read. The dashboard's script writes whole seconds in this way."""
    if micros is None:
        return "\N{EN DASH}"
    if micros < 59.5 * SECOND:
        unit, amount = ("ms", micros / MILLISECOND) if micros < 999_500 else ("s", micros / SECOND)
        return f"{round(amount, 2 if amount < 1 else 1 if amount < 10 else 0):g} {unit}"
    left = max(int(micros // SECOND), 60)
    parts: list[str] = []
    for unit in "dhms":
        count, left = divmod(left, int(_UNITS[unit]))
        if count or parts:
            parts.append(f"{count}{unit}" * bool(count))
    return " ".join(parts[:2]).strip()


def duration(field: str, value: object, *, signed: bool = False) -> int:
    """Check seconds or a timedelta, and give it in microseconds."""
    if isinstance(value, timedelta):
        micros: float = value // _MICROSECOND
    elif isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        micros = value * SECOND
    else:
        raise InvalidJob(f"{field} must be a number of seconds or a timedelta, not {shown(value)}")
    if micros < 0 and not signed:
        raise InvalidJob(f"{field} must not be negative, but is {shown(value)}")
    if abs(micros) > MAX_DELAY:
        raise InvalidJob(f"{field} must be at most 100 years, but is {shown(value)}")
    return round(micros)


def instant(value: object, now: int) -> int:
    """Check the value of `at`, and give it in microseconds since 1970."""
    if not isinstance(value, datetime):
        raise InvalidJob(f"at must be a datetime with a time zone, not {shown(value)}")
    if value.utcoffset() is None:
        raise InvalidJob(f"at needs a UTC offset (such as Z or +02:00): {value.isoformat()}")
    micros = (value - _EPOCH) // _MICROSECOND
    if not 0 <= micros <= now + MAX_DELAY:
        raise InvalidJob(f"at must lie between 1970 and 100 years from now: {value.isoformat()}")
    return micros


def parse_duration(field: str, value: float | str | None) -> float | None:
    """Read seconds, or text such as `90`, `1h30m` or `-250ms`, as seconds."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if _NUMBER.fullmatch(text):
        return float(text)
    if _PARTS.fullmatch(text):
        seconds = math.fsum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text))
        return -seconds if text.startswith("-") else seconds
    raise InvalidJob(f"{field} must be seconds or a duration such as 1h30m, not {shown(value)}")


def parse_instant(value: float | str | None) -> datetime | None:
    """Read the value of `at`: RFC 3339 or Unix seconds."""
    if value is None:
        return None
    try:
        if isinstance(value, str) and not _NUMBER.fullmatch(value):
            # The + of an offset arrives as a space when a query string is typed by hand.
            return msgspec.convert(re.sub(r" (?=\d\d:?\d\d$)", "+", value), datetime)
        # Smaller numbers are a delay or a date by mistake, and would be due at once.
        if float(value) < 1e9:
            raise ValueError
        return _EPOCH + timedelta(seconds=float(value))
    except (ValueError, OverflowError, msgspec.ValidationError):
        raise InvalidJob(
            "at must be a time such as 2030-01-31T12:00:00Z, or Unix seconds (not milliseconds), "
            f"not {shown(value)}"
        ) from None
