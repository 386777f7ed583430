"""`workers="auto"` against the best fixed numbers, on a wait, a computation and another wait."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.harness import ROUNDS, spread, verdict
from benchmarks.work import Load, compute, fetch, store
from betimes import Pipeline

SECONDS = 8.0
SEARCH_SECONDS = 1.5
CHOICES = ((4, 16, 32, 64, 128), (1, 2, 4), (4, 16, 32, 64, 128))

FIRST: Load = (0.02, 15_000, 0.002)
SECOND: Load = (0.002, 15_000, 0.04)


def run() -> None:
    """items a second over 8 s from a cold start, then 8 s after the slow wait moves to the end"""
    best = [_search(load) for load in (FIRST, SECOND)]
    auto: list[list[float]] = []
    fixed: list[list[float]] = []
    for _ in range(ROUNDS):
        auto.append(_rates(("auto",) * 3, [FIRST, SECOND], SECONDS))
        fixed.append([_rates(best[0], [FIRST], SECONDS)[0], _rates(best[1], [SECOND], SECONDS)[0]])
    for phase, name in enumerate(("from a cold start", "after the move")):
        ours, theirs = [each[phase] for each in auto], [each[phase] for each in fixed]
        print(f"  {name}: auto {spread(ours)}, fixed at {best[phase]} {spread(theirs)}")
        share = statistics.median(ours) / statistics.median(theirs)
        verdict(f"85% of the best fixed setting ({share:.0%})", share >= 0.85)


def _search(load: Load) -> tuple[int, ...]:
    """Try every choice for each stage in turn, keeping the best so far for the others."""
    best = [64, 2, 64]
    for stage, choices in enumerate(CHOICES):
        settings = [(*best[:stage], choice, *best[stage + 1 :]) for choice in choices]
        best = list(max(settings, key=lambda each: _rates(each, [load] * 2, SEARCH_SECONDS)[1]))
    return tuple(best)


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
