"""Instants and long names as the dashboard writes them."""

import os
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
    shared = [len(os.path.commonprefix(pair)) for pair in pairwise(ordered)]
    # In sorted order, the common prefix of two names is the shortest of the adjacent pairs between.
    return {
        name: _around(name, {*accumulate(shared[n:], min), *accumulate(reversed(shared[:n]), min)})
        for n, name in enumerate(ordered)
    }


def _around(name: str, places: set[int]) -> str:
    if len(name) <= MAX_WHOLE:
        return name
    kept = {n for place in (0, len(name), *places) for n in range(place - AROUND, place + AROUND)}
    # NUL marks what is left out, since no name holds it.
    marked = "".join(letter if n in kept else "\0" for n, letter in enumerate(name))
    return re.sub("\0+", "\N{HORIZONTAL ELLIPSIS}", marked)
