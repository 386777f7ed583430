"""What lanes cost, and whether a long one delays the others. Each runs on both stores."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks import servers, transactional
from benchmarks.harness import ROUNDS, WORKER, process, scratch, server, until
from benchmarks.install import version
from benchmarks.lateness import Rounds, fire, percentiles
from benchmarks.table import Table, number, shown
from benchmarks.tasks import app, noop
from benchmarks.timers import P99, scatter

LANES = 10_000
BACKLOG = 100_000


def lateness() -> Table:
    """Lateness of 1,000 timers in 100 lanes, while another lane has 100,000 overdue jobs"""
    table = Table("Store")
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
            table.notes.append(f"On {name}, the long lane ran {shown(pace)} jobs a second.")
            table.add(without := f"{name}, without the long lane", percentiles(rounds[0]))
            table.add(beside := f"Betimes on {name}, beside it", percentiles(rounds[BACKLOG]))
            idle, busy = table.median(without, P99), table.median(beside, P99)
            wanted = f"On {name}, p99 within twice that without it, or 5 ms"
            table.target(wanted, f"{number(busy)} ms", busy <= max(2 * idle, 5))
    table.notes.append(f"{version('PostgreSQL')}.")
    return table


def throughput() -> Table:
    """No-op jobs a second, dealt over 10,000 lanes"""
    table = Table("Store", notes=[f"{version('PostgreSQL')}."])
    chance = random.Random(0)
    deals: dict[str, Callable[[int], str | None]] = {
        "no lanes": lambda _: None,
        "in turn": lambda place: f"village:{place % LANES}",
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
            table.add(f"{store}, no lanes", {"Jobs a second": plain})
            for name, values in rates.items():
                table.add(f"Betimes on {store}, {name}", {"Jobs a second": values})
                ratio = statistics.median(values) / statistics.median(plain)
                wanted = f"On {store}, {name}: a third of the rate with no lanes"
                table.target(wanted, f"{ratio:.0%}", ratio >= 1 / 3)
    return table


def _drain(folder: Path, url: str | None, lane_of: Callable[[int], str | None]) -> float:
    count = 200_000 if url is None else 100_000
    for start in range(0, count, 50_000):
        app.enqueue_many(noop.using(lane=lane_of(start + n)).prepare() for n in range(50_000))
    return transactional.measure(folder, count) if url is None else _measure(folder, url, count)


def _measure(folder: Path, url: str, count: int) -> float:
    unfinished = " OR ".join(
        f"EXISTS (SELECT FROM betimes.jobs WHERE state = '{state}')"
        for state in ("running", "scheduled", "behind")
    )
    with psycopg.connect(url, autocommit=True) as db:
        for preparation in ("VACUUM ANALYZE", "CHECKPOINT", "SET enable_seqscan = off"):
            db.execute(preparation)
        with process(folder, *WORKER):
            start = until(lambda: db.execute("TABLE betimes.workers").fetchall(), pause=0.002)
            end = until(lambda: db.execute(f"SELECT {unfinished}").fetchall() == [(False,)], 0.05)
    assert app.jobs.count(state="done") == count
    return count / (end - start)


@contextmanager
def _stores() -> Iterator[dict[str, Callable[[], str | None]]]:
    with servers.postgresql() as postgresql:
        yield {"SQLite": lambda: None, "PostgreSQL": postgresql.create_database}
