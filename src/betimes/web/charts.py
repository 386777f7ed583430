"""The numbers behind a bar chart. `chart.html` draws them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Bar(NamedTuple):
    values: tuple[float, ...]
    """One for each of the chart's shades. Each is drawn over the one before."""
    tip: str


class Chart(NamedTuple):
    title: str
    shades: tuple[str, ...]
    bars: Sequence[Bar]
    marks: Sequence[tuple[float, str]]
    """The labels below, each with how far across it stands, from 0 to 1."""
    scale: Callable[[int], str] = "{:,}".format

    @property
    def top(self) -> int:
        """A round number that no bar passes, and whose half is whole."""
        most = math.ceil(max(2, *(value for bar in self.bars for value in bar.values)))
        unit: int = 10 ** (len(str(most)) - 1)
        rounds = (digit * unit for digit in (1, 2, 3, 4, 5, 6, 8, 10))
        return next(top for top in rounds if top >= most and top % 2 == 0)
