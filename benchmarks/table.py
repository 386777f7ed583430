"""A part's result: rows of figures, and targets that are met or missed."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Cell = Sequence[float] | float | str
"""A figure for each round, one figure, or words."""


@dataclass
class Table:
    heading: str = ""
    """Of the column that holds the rows' names."""
    rows: dict[str, dict[str, Cell]] = field(default_factory=dict)
    targets: list[tuple[str, str, bool]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, name: str, cells: Mapping[str, Cell]) -> None:
        """Add a row, or more cells to it. Each column of figures gets a panel in the chart."""
        self.rows.setdefault(name, {}).update(cells)

    def target(self, wanted: str, reached: str, is_met: bool) -> None:
        self.targets.append((wanted, reached, is_met))

    def median(self, name: str, column: str) -> float:
        return statistics.median(figures(self.rows[name][column]))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for cells in self.rows.values() for column in cells))


def figures(cell: Cell) -> list[float]:
    if isinstance(cell, str):
        return []
    return [cell] if isinstance(cell, int | float) else list(cell)


def number(value: float) -> str:
    """To three digits, or two below one, since no machine repeats more."""
    if value == 0:
        return "0"
    magnitude = math.floor(math.log10(abs(value)))
    places = min(2 - magnitude, 2) if magnitude > -2 else 1 - magnitude
    return f"{round(value, places):,.12g}"


def shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    middle = number(statistics.median(values := figures(cell)))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if values[1:] else middle
