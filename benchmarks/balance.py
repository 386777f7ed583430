"""`workers="auto"` against the best fixed numbers, on a wait, a computation and another wait."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import ROUNDS
from benchmarks.table import Table
from benchmarks.work import Load, compute, fetch, store
from betimes import Pipeline

SECONDS = 8.0
SEARCH_SECONDS = 1.5
CHOICES = ((4, 16, 32, 64, 128), (1, 2, 4), (4, 16, 32, 64, 128))
WIDEST = (128, 2, 128)

Setting = tuple[int, ...]

FIRST: Load = (0.02, 15_000, 0.002)
SECOND: Load = (0.002, 15_000, 0.04)


def run() -> Table:
    """Items a second over 8 s from a cold start, and the next 8 s after the bottleneck moves"""
    loads = [FIRST, SECOND]
    auto: list[list[float]] = []
    fixed: list[dict[Setting, list[float]]] = [
        {each: [] for each in _search(load)} for load in loads
    ]
    for _ in range(ROUNDS):
        auto.append(_rates(("auto",) * 3, loads, SECONDS))
        for load, finalists in zip(loads, fixed, strict=True):
            for setting, rates in finalists.items():
                rates += _rates(setting, [load], SECONDS)
    table = Table("Workers")
    for phase, name in enumerate(("From a cold start", "After the move")):
        ours = [each[phase] for each in auto]
        best, theirs = max(fixed[phase].items(), key=lambda each: statistics.median(each[1]))
        table.add("Betimes, auto", {name: ours})
        table.add("The best fixed setting", {name: theirs})
        table.notes.append(f"{name}, the best fixed setting is {best}.")
        share = statistics.median(ours) / statistics.median(theirs)
        table.target(f"{name}, 85% of the best fixed setting", f"{share:.0%}", share >= 0.85)
    return table


def _search(load: Load) -> set[Setting]:
    """Try every choice for each stage in turn, keeping the best so far for the others.

    Short runs are noisy, so the three best and the widest all go on to be run at full length.
    """
    best: Setting = WIDEST
    seen: dict[Setting, float] = {}
    for stage, choices in enumerate(CHOICES):
        for setting in ((*best[:stage], choice, *best[stage + 1 :]) for choice in choices):
            if setting not in seen:
                seen[setting] = _rates(setting, [load] * 2, SEARCH_SECONDS)[1]
        best = max(seen, key=seen.__getitem__)
    return {WIDEST, *sorted(seen, key=seen.__getitem__)[-3:]}


def _rates(workers: tuple[Any, ...], loads: list[Load], seconds: float) -> list[float]:
    """Run each load for so long, and count the results that come out meanwhile."""
    pipeline = (
        Pipeline[Load]()
        .map(fetch, workers=workers[0])
        .map(compute, workers=workers[1], mode="process")
        .map(store, workers=workers[2])
    )
    began = time.perf_counter()

    def phase() -> int:
        return int((time.perf_counter() - began) / seconds)

    def source() -> Iterator[Load]:
        while True:
            yield loads[min(phase(), len(loads) - 1)]

    counts = [0] * len(loads)
    for _ in pipeline.stream(source()):
        if (now := phase()) >= len(loads):
            break
        counts[now] += 1
    return [count / seconds for count in counts]
