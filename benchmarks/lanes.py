"""What lanes cost, and whether a long one delays the others. Each runs on both stores."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks import cluster, drain
from benchmarks.harness import ROUNDS, process, scratch, server, spread, until, verdict
from benchmarks.lateness import Rounds, fire, report, scatter
from benchmarks.tasks import app, noop
from tests.support import databases

LANES = 10_000
BACKLOG = 100_000


def lateness() -> None:
    """1,000 timers over 10 s in 100 lanes, while another lane has 100,000 overdue jobs"""
    with _stores() as stores:
        for name, new_url in stores.items():
            rounds: dict[int, Rounds] = {0: [], BACKLOG: []}
            pace = []
            for seed in range(ROUNDS):
                for backlog, values in rounds.items():
                    with scratch(new_url()) as folder:
                        app.enqueue_many(noop.using(lane="long").prepare() for _ in range(backlog))
                        with server(folder):
                            began = time.perf_counter()
                            values.append(fire(scatter(1_000, seed), lead=1, lanes=100))
                            left = app.jobs.count(lane="long", state="scheduled")
                            assert left or not backlog, "the long lane ran out"
                    if backlog:
                        pace.append((backlog - left) / (time.perf_counter() - began))
            print(f"  {name}: the long lane ran {spread(pace)} jobs a second")
            _, idle = report("idle", rounds[0])
            _, busy = report("beside it", rounds[BACKLOG])
            verdict("p99 within twice the idle figure, or 5 ms", busy <= max(2 * idle, 5))


def throughput() -> None:
    """no-op jobs a second over 10,000 lanes, dealt in turn and at random, and with no lanes"""
    chance = random.Random(0)
    deals: dict[str, Callable[[int], str | None]] = {
        "no lanes": lambda _: None,
        "in turn": lambda number: f"village:{number % LANES}",
        "at random": lambda _: f"village:{chance.randrange(LANES)}",
    }
    with _stores() as stores:
        for store, new_url in stores.items():
            rates: dict[str, list[float]] = {name: [] for name in deals}
            for _ in range(ROUNDS):
                for name, lane_of in deals.items():
                    with scratch(url := new_url()) as folder:
                        rates[name].append(_drain(folder, url, lane_of))
            plain = rates.pop("no lanes")
            print(f"  {store}, no lanes: {spread(plain)}")
            for name, values in rates.items():
                ratio = statistics.median(values) / statistics.median(plain)
                verdict(f"a third of that, {name}: {spread(values)}, {ratio:.0%}", ratio >= 1 / 3)


def _drain(folder: Path, url: str | None, lane_of: Callable[[int], str | None]) -> float:
    count = 200_000 if url is None else 100_000
    for start in range(0, count, 50_000):
        app.enqueue_many(noop.using(lane=lane_of(start + n)).prepare() for n in range(50_000))
    return drain.measure(folder, count) if url is None else _measure(folder, url, count)


def _measure(folder: Path, url: str, count: int) -> float:
    unfinished = " OR ".join(
        f"EXISTS (SELECT FROM betimes.jobs WHERE state = '{state}')"
        for state in ("running", "scheduled", "behind")
    )
    with psycopg.connect(url, autocommit=True) as db:
        for preparation in ("VACUUM ANALYZE", "CHECKPOINT", "SET enable_seqscan = off"):
            db.execute(preparation)
        with process(folder, *cluster.WORKER):
            start = until(lambda: db.execute("TABLE betimes.workers").fetchall(), pause=0.002)
            end = until(lambda: db.execute(f"SELECT {unfinished}").fetchall() == [(False,)], 0.05)
    assert app.jobs.count(state="done") == count
    return count / (end - start)


@contextmanager
def _stores() -> Iterator[dict[str, Callable[[], str | None]]]:
    with databases.postgresql(fsync=True) as postgresql:
        yield {"SQLite": lambda: None, "PostgreSQL": postgresql.create_database}
