"""How fast one worker process empties a backlog. Both are timed by watching their files."""

import sqlite3
import statistics
from contextlib import chdir, closing
from pathlib import Path

from benchmarks.harness import ROUNDS, fill, process, scratch, spread, until, verdict
from benchmarks.tasks import app, credit, credit_each

HUEY_THREADS = (1, 2, 8)


def run() -> None:
    """no-op jobs a second: Betimes at its defaults, Huey on SQLite at its best"""
    ours = []
    theirs: dict[int, list[float]] = {threads: [] for threads in HUEY_THREADS}
    for _ in range(ROUNDS):
        ours.append(_betimes(200_000))
        for threads, rates in theirs.items():
            rates.append(_huey(20_000, threads))
    print(f"  Betimes          {spread(ours)}")
    for threads, rates in theirs.items():
        print(f"  Huey, {threads} threads  {spread(rates)}")
    ratio = statistics.median(ours) / max(map(statistics.median, theirs.values()))
    verdict(f"10 x Huey ({ratio:.1f} x)", ratio >= 10)


def transactional() -> None:
    """jobs a second in a transactional batch task that updates one row for each, beside no-ops"""
    count = 200_000
    plain: list[float] = []
    rates: dict[str, list[float]] = {"one statement": [], "executemany": []}
    for _ in range(ROUNDS):
        plain.append(_betimes(count))
        for task, rounds in zip((credit, credit_each), rates.values(), strict=True):
            with scratch() as folder, closing(sqlite3.connect(folder / "betimes.db")) as db:
                app.enqueue_many(task.prepare(number) for number in range(count))
                with db:
                    db.execute("CREATE TABLE accounts (id INTEGER PRIMARY KEY, balance INTEGER)")
                    db.executemany("INSERT INTO accounts VALUES (?, 0)", zip(range(count)))
                rounds.append(measure(folder, count))
                assert db.execute("SELECT DISTINCT balance FROM accounts").fetchall() == [(1,)]
    print(f"  no-op jobs     {spread(plain)}")
    for name, rounds in rates.items():
        print(f"  {name:<14} {spread(rounds)}")
        ratio = statistics.median(rounds) / statistics.median(plain)
        verdict(f"half of the no-op rate ({ratio:.0%})", ratio >= 0.5)


def measure(folder: Path, count: int) -> float:
    """Start a worker on a filled SQLite store, and return its jobs a second."""
    with process(folder, "betimes", "worker", "benchmarks.tasks:app"):
        seconds = _time(
            folder / "betimes.db",
            begun="SELECT state != 'scheduled' FROM betimes_jobs WHERE id = 1",
            ended="""SELECT NOT EXISTS (SELECT 1 FROM betimes_heads)
                AND NOT EXISTS (SELECT 1 FROM betimes_jobs WHERE worker > 0)""",
        )
    assert app.jobs.count(state="done") == count
    return count / seconds


def _betimes(count: int) -> float:
    with scratch() as folder:
        fill(count, lambda _: 0)
        return measure(folder, count)


def _huey(count: int, threads: int) -> float:
    with scratch() as folder, chdir(folder):
        from benchmarks import peers

        peers.huey.storage.initialize_schema()
        for _ in range(count):
            peers.noop()
        peers.huey.storage.close()
        consumer = ("huey.bin.huey_consumer", "benchmarks.peers.huey", "--quiet", "--no-periodic")
        with process(folder, *consumer, "--workers", str(threads)):
            return count / _time(
                folder / "huey.db",
                begun="SELECT NOT EXISTS (SELECT 1 FROM task WHERE id = 1)",
                ended="SELECT NOT EXISTS (SELECT 1 FROM task)",
            )


def _time(path: Path, begun: str, ended: str) -> float:
    with closing(sqlite3.connect(path, timeout=30)) as db:
        start = until(lambda: db.execute(begun).fetchall()[0][0], pause=0.001)
        return until(lambda: db.execute(ended).fetchall()[0][0]) - start
