"""Instants and long names as the dashboard writes them."""

import re
from collections.abc import Iterable
from itertools import accumulate, pairwise

from betimes.model.times import to_datetime

MAX_WHOLE = 60
AROUND = 12
"""How many characters a shortened name keeps at each end, and on each side of a difference."""


def moment(micros: int) -> str:
    return f"{to_datetime(micros):%Y-%m-%d %H:%M:%S.%f}"[:-3] + " UTC"


def shortened(names: Iterable[str | None]) -> dict[str, str]:
    """Each name in a short form that keeps the places where it first differs from the others."""
    ordered = sorted(set(filter(None, names)))
    shared = [_shared(*pair) for pair in pairwise(ordered)]
    # In sorted order, two names share as much as the least that the neighbours between them do.
    return {
        name: _around(name, {*accumulate(shared[n:], min), *accumulate(reversed(shared[:n]), min)})
        for n, name in enumerate(ordered)
    }


def _shared(first: str, second: str) -> int:
    """The length of their common start."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _around(name: str, places: set[int]) -> str:
    if len(name) <= MAX_WHOLE:
        return name
    kept = {n for place in (0, len(name), *places) for n in range(place - AROUND, place + AROUND)}
    # No name holds NUL.
    marked = "".join(letter if n in kept else "\0" for n, letter in enumerate(name))
    return re.sub("\0+", "\N{HORIZONTAL ELLIPSIS}", marked)
