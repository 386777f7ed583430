"""Where a run's time went."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

BUSY, STARVED, BLOCKED, OFF = range(4)


class Meter:
    """One worker's counts. It reads the clock only around waits, so cheap items stay cheap."""

    __slots__ = ("_times", "errors", "items", "retries")

    def __init__(self, state: int = OFF) -> None:
        self.items = self.errors = self.retries = 0
        # One tuple, so that another thread always reads a consistent one.
        self._times = (state, time.perf_counter(), [0.0] * 4)

    def switch(self, state: int) -> None:
        now = time.perf_counter()
        self._times = (state, now, self.seconds(now))

    def seconds(self, now: float) -> list[float]:
        state, since, spent = self._times
        spent = spent.copy()
        spent[state] += max(now - since, 0)
        return spent

    def absorb(self, other: "Meter") -> None:
        """Add the counts of a worker that has ended."""
        self.items += other.items
        self.errors += other.errors
        self.retries += other.retries
        now = time.perf_counter()
        both = zip(self.seconds(now), other.seconds(now), strict=True)
        self._times = (OFF, now, [own + added for own, added in both])


@dataclass(frozen=True)
class StageReport:
    """`items` counts those that the stage has finished with, `errors` those that it gave up on.

    The times are seconds, summed over the stage's workers: `busy` in the function, `starved`
    waiting for an item, and `blocked` waiting for room in the next stage's queue.
    """

    name: str
    workers: int
    items: int
    errors: int
    retries: int
    busy: float
    starved: float
    blocked: float

    @property
    def total(self) -> float:
        return self.busy + self.starved + self.blocked


def summarise(name: str, workers: int, meters: Iterable[Meter]) -> StageReport:
    now = time.perf_counter()
    items = errors = retries = 0
    spent = [0.0] * 4
    for meter in meters:
        items, errors, retries = items + meter.items, errors + meter.errors, retries + meter.retries
        spent = [own + added for own, added in zip(spent, meter.seconds(now), strict=True)]
    return StageReport(name, workers, items, errors, retries, *spent[:OFF])


@dataclass(frozen=True)
class Report:
    """A snapshot of a run. `print` it for a table; `report["parse"]` gives one stage.

    `bottleneck` names whichever was busy for the largest share of the run: a stage, "source",
    or for a stream "consumer".
    """

    seconds: float
    source: StageReport
    stages: tuple[StageReport, ...]
    consumer: StageReport | None
    bottleneck: str

    def __getitem__(self, name: str) -> StageReport:
        return {row.name: row for row in self._rows()}[name]

    def __str__(self) -> str:
        table = [["stage", "workers", "items", "errors", "busy", "starved", "blocked"]]
        notes = [""]
        for row in self._rows():
            shares = (row.busy, row.starved, row.blocked)
            table.append(
                [row.name, *(f"{number:,}" for number in (row.workers, row.items, row.errors))]
                + [f"{share / (row.total or 1):.0%}" for share in shares]
            )
            notes.append("  <- bottleneck" * (row.name == self.bottleneck))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:])]) + note
            for cells, note in zip(table, notes, strict=True)
        ]
        rate = self.source.items / (self.seconds or 1)
        return "\n".join(
            [*lines, f"{self.source.items:,} inputs in {self.seconds:.2f} s, {rate:,.0f} a second"]
        )

    def _rows(self) -> list[StageReport]:
        return [self.source, *self.stages, *filter(None, [self.consumer])]
