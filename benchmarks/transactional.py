"""How fast one worker empties a backlog of jobs that write to the store's own database."""

import sqlite3
import statistics
from contextlib import closing
from pathlib import Path

from benchmarks.harness import ROUNDS, WORKER, fill, process, scratch, until
from benchmarks.table import Table
from benchmarks.tasks import app, credit, credit_each


def run() -> Table:
    """Jobs a second on SQLite, in transactional batches of 500 that update one row each"""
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
    table = Table("Jobs")
    table.add("No-op jobs", {"Jobs a second": plain})
    for name, rounds in rates.items():
        table.add(f"Betimes, by {name}", {"Jobs a second": rounds})
        ratio = statistics.median(rounds) / statistics.median(plain)
        table.target(f"Half of the no-op rate, by {name}", f"{ratio:.0%}", ratio >= 0.5)
    return table


def measure(folder: Path, count: int) -> float:
    """Start a worker on a filled SQLite store, and return its jobs a second."""
    with process(folder, *WORKER):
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


def _time(path: Path, begun: str, ended: str) -> float:
    with closing(sqlite3.connect(path, timeout=30)) as db:
        start = until(lambda: db.execute(begun).fetchall()[0][0], pause=0.001)
        return until(lambda: db.execute(ended).fetchall()[0][0]) - start
