"""The dashboard and the metrics on a store of 1,000,000 jobs."""

import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from benchmarks.harness import ROUNDS, WORKER, fill, process, scaled, scratch, server
from benchmarks.lateness import fire, percentiles
from benchmarks.table import Table, number
from benchmarks.tasks import app, build
from benchmarks.timers import P50, P99, scatter
from tests.support import databases
from tests.support.site import request

JOBS = 1_000_000
REFRESH = 2.0
FIRST = "The first /ui after a start"
PATHS = [
    "/ui",
    "/ui?period=24h",
    "/metrics",
    "/ui/jobs",
    "/ui/jobs?key=v7",
    "/ui/jobs?task=noop",
    "/ui/jobs?lane=7",
    "/ui/jobs?state=scheduled",
    "/ui/jobs?state=done",
    "/ui/jobs?state=failed",
    "/ui/jobs?task=build&state=done",
    "/ui/jobs/{id}",
]


def pages() -> Table:
    """Milliseconds to answer, with 500,000 jobs done and 500,000 newer ones waiting"""
    table = Table("Page")
    for name, folder in _stores():
        times: dict[str, list[float]] = {each: [] for each in (*PATHS, FIRST)}
        for _ in range(ROUNDS):
            with server(folder) as (_, port):
                _get(port, "/ui/jobs")
                times[FIRST].append(_get(port, "/ui"))
                _get(port, "/ui?period=24h")
                for path in PATHS:
                    times[path].append(_get(port, path.format(id=scaled(JOBS) // 2)))
        for path, values in times.items():
            table.add(path, {f"{name}, ms": values})
        slowest = max(table.median(path, f"{name}, ms") for path in PATHS)
        first = table.median(FIRST, f"{name}, ms")
        table.target(f"Each under 100 ms on {name}", f"{number(slowest)} ms", slowest < 100)
        table.target(f"The first too, on {name}", f"{number(first)} ms", first < 100)
    return table


def lateness() -> Table:
    """Lateness of 1,000 timers over 10 s on that store, while the overview is polled and not"""
    table = Table()
    for name, folder in _stores():
        rounds: dict[str, list[list[float]]] = {f"{name}, closed": [], f"{name}, open": []}
        for seed in range(ROUNDS):
            for is_open, values in enumerate(rounds.values()):
                with server(folder) as (_, port), _watching(port) if is_open else nullcontext():
                    values.append(fire(scatter(1_000, seed), lead=1))
        for row, values in rounds.items():
            table.add(row, percentiles(values))
        for column, allowed in ((P50, 0.1), (P99, 1.0)):
            closed, open_ = (table.median(row, column) for row in rounds)
            wanted = f"On {name}, {column[:3]} moves by under {allowed:g} ms"
            table.target(wanted, f"{open_ - closed:+.2f} ms", open_ - closed < allowed)
    return table


def _stores() -> Iterator[tuple[str, Path]]:
    with scratch() as folder:
        _fill(folder)
        yield "SQLite", folder
    with (
        databases.postgresql(fsync=True) as postgresql,
        scratch(url := postgresql.create_database()) as folder,
    ):
        _fill(folder)
        # As autovacuum soon would, but not in the middle of a round.
        for chore in ("VACUUM ANALYZE", "CHECKPOINT"):
            databases.query(url, chore)
        yield "PostgreSQL", folder


def _fill(folder: Path) -> None:
    half, chance = scaled(JOBS) // 2, random.Random(0)
    fill(half, lambda _: 0)
    with process(folder, *WORKER, "--drain") as worker:
        worker.wait()
    assert app.jobs.count(state="done") == half
    for start in range(0, half, 50_000):
        app.enqueue_many(
            build.using(
                delay=chance.uniform(3_600, 86_400),
                key=f"v{village}:farm",
                lane=None if village % 50 else str(village // 50 % 100),
            ).prepare(village, "farm")
            for village in range(start, min(start + 50_000, half))
        )


def _get(port: int, path: str) -> float:
    began = time.perf_counter()
    assert request(port, "GET", path).status == 200
    return (time.perf_counter() - began) * 1000


@contextmanager
def _watching(port: int) -> Iterator[None]:
    """Ask as the page's script does. A browser is left out, since it is on another machine."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(REFRESH):
            _get(port, "/ui")

    _get(port, "/ui")
    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
