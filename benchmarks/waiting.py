"""Whether a store that is full of far timers is any slower, or its worker any larger."""

import multiprocessing
import os
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import psutil

from benchmarks.entrants import SQLITE
from benchmarks.harness import ROUNDS, scaled, scratch_folder
from benchmarks.table import Table, number
from benchmarks.timers import sparse
from benchmarks.trial import trial
from betimes import App

FEW, MANY = 100_000, 10_000_000
ALLOWED = 1.5
DAY = 86_400
SPAN = 30 * DAY
SINGLY, BULK = "Single enqueues a second", "Bulk enqueues a second"
_COMMIT, _TOGETHER = 20_000, 100


def run() -> Table:
    """Betimes on SQLite with 100,000 timers waiting, and with 10,000,000"""
    few, many = scaled(FEW), scaled(MANY)
    first = time.time() + DAY
    rounds: dict[int, list[dict[str, float]]] = {few: [], many: []}
    faults: Counter[str] = Counter()
    with scratch_folder() as folder:
        began = time.perf_counter()
        _fill(full := folder / "full.db", many, first)
        print(f"  filled in {time.perf_counter() - began:.0f} s", flush=True)
        for seed in range(ROUNDS):
            # Anew each round, since measuring adds a good share to so few.
            _fill(small := folder / f"{seed}.db", few, first)
            for count, store in ((few, small), (many, full)):
                rounds[count].append(_measure(store, first, seed, faults))
        size = full.stat().st_size
    table = Table("Waiting", notes=[f"The larger store takes {size / 1e6:,.0f} MB on disk."])
    for count, results in rounds.items():
        cells = {column: [each[column] for each in results] for column in results[0]}
        table.add(f"Betimes, {count:,}", cells)
    said = ", ".join(f"{count:,} {fault}" for fault, count in faults.items())
    table.target("Every due job runs once, and none early", said, not faults)
    for column in table.columns:
        before, after = (table.median(name, column) for name in table.rows)
        cost = before / after if column in (SINGLY, BULK) else after / before
        wanted = f"{column}: at most {ALLOWED} times as costly"
        table.target(wanted, f"{number(cost)} times", cost <= ALLOWED)
    return table


def _measure(store: Path, first: float, seed: int, faults: Counter[str]) -> dict[str, float]:
    with scratch_folder() as folder, trial(SQLITE, folder, str(store)) as current:
        current.add([None])
        began = time.time()
        current.start()
        figures = {"Start-up, s": current.collect().starts[0] - began}
        current.warm_up()
        figures |= sparse(current, seed)
        workers = psutil.Process(current.pid).children(recursive=True)
        figures["Worker's memory, MB"] = sum(each.memory_info().rss for each in workers) / 1e6
        # At random among those that wait, which is the hardest case for the index.
        chance = random.Random(seed)
        for column, count in ((SINGLY, 2_000), (BULK, 10_000)):
            dues = [first + chance.uniform(0, SPAN) for _ in range(scaled(count))]
            figures[column] = len(dues) / current.add(dues, singly=column == SINGLY)
        faults.update(current.faults)
    return figures


def _fill(store: Path, count: int, first: float) -> None:
    """Two processes take turns, so that one prepares its jobs while the other commits."""
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_add, store, count, first), range(2)))
    app = App(store)
    assert app.jobs.count(state="scheduled") == count
    app.close()
    os.sync()


def _add(store: Path, count: int, first: float, turn: int) -> None:
    app = App(store)

    @app.task
    def note(number: int) -> None:
        raise AssertionError("a far timer is never due")

    for start in range(turn * _COMMIT, count, 2 * _COMMIT):
        jobs = []
        for place in range(start, min(start + _COMMIT, count), _TOGETHER):
            due = datetime.fromtimestamp(first + SPAN * place / count, UTC)
            jobs += [note.using(at=due).prepare(-1)] * min(_TOGETHER, count - place)
        app.enqueue_many(jobs)
    app.close()
