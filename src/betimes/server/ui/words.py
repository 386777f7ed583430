"""Times and addresses as the dashboard writes them."""

import re

from betimes.clock import MILLISECOND, SECOND
from betimes.store.records import masked
from betimes.times import to_datetime

_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def span(micros: float | None) -> str:
    """`live.js` writes whole seconds in the same way."""
    if micros is None:
        return "\N{EN DASH}"
    if not micros:
        return "0"
    if micros < 60 * SECOND:
        unit, size = ("ms", MILLISECOND) if micros < 999_500 else ("s", SECOND)
        amount = micros / size
        return f"{round(amount, 2 if amount < 1 else 1 if amount < 10 else 0):g} {unit}"
    left = int(micros // SECOND)
    parts: list[str] = []
    for unit, size in _UNITS:
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" * bool(count))
    return " ".join(parts[:2]).strip()


def moment(micros: int) -> str:
    return f"{to_datetime(micros):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


def address(url: str) -> str:
    """A query's values are often a key, and a screen is seen by more people than an API is."""
    path, mark, query = masked(url).partition("?")
    return path + mark + re.sub(r"(^|&)([^&=]*=)?[^&]+", r"\1\2***", query)
