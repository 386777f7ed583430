"""Betimes and PgQueuer on one throwaway PostgreSQL server, at its defaults and with fsync on."""

import asyncio
import json
import random
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import psycopg

from benchmarks import lateness, pgqueuer_peer
from benchmarks.harness import ROUNDS, fill, process, scratch, server, spread, until, verdict
from benchmarks.tasks import app, stamp, wait
from tests.support import databases
from tests.support.databases import query

WORKER = ("betimes", "worker", "benchmarks.tasks:app")
PEER = "benchmarks.pgqueuer_peer"
PEER_BATCHES = (200, 1_000)

CHURN_RATE = 1_000
CHURN_MINUTES = ("before", *["snapshot held"] * 5, "after", "after")


def timers() -> None:
    """1,000 timers over 10 s on PostgreSQL, beside PgQueuer"""
    ours, theirs = [], []
    with databases.postgresql(fsync=True) as postgresql:
        for seed in range(ROUNDS):
            offsets = lateness.scatter(1_000, seed)
            with scratch(postgresql.create_database()) as folder, server(folder):
                ours.append(lateness.fire(offsets, lead=1))
            with _peer_store(postgresql) as (folder, url):
                with process(folder, PEER, "10"):
                    asyncio.run(pgqueuer_peer.enqueue(url, "noop", [0]))
                    until(lambda: not query(url, "SELECT id FROM pgqueuer LIMIT 1"))
                    asyncio.run(pgqueuer_peer.enqueue(url, "stamp", [1 + each for each in offsets]))
                    time.sleep(11.2)
                    until(lambda: not query(url, "SELECT id FROM pgqueuer LIMIT 1"))
                theirs.append(json.loads((folder / "late").read_text()))
                assert len(theirs[-1]) == len(offsets)
    p50, p99 = lateness.report("Betimes", ours)
    _, their_p99 = lateness.report("PgQueuer", theirs)
    verdict("never early", min(map(min, ours)) >= 0)
    verdict("p50 under 1 ms", p50 < 1)
    verdict(f"p99 a tenth of PgQueuer's (1/{their_p99 / p99:.0f})", p99 <= their_p99 / 10)


def drain() -> None:
    """no-op jobs a second on PostgreSQL: Betimes at its defaults, PgQueuer with large batches"""
    ours, count = [], 100_000
    theirs: dict[int, list[float]] = {batch: [] for batch in PEER_BATCHES}
    with databases.postgresql(fsync=True) as postgresql:
        for _ in range(ROUNDS):
            with scratch(url := postgresql.create_database()) as folder:
                fill(count, lambda _: 0)
                ours.append(count / _time(url, "betimes.jobs", count, process(folder, *WORKER)))
                assert app.jobs.count(state="done") == count
            for batch, rates in theirs.items():
                with _peer_store(postgresql) as (folder, url):
                    asyncio.run(pgqueuer_peer.enqueue(url, "noop", [0] * count))
                    rates.append(
                        count / _time(url, "pgqueuer", count, process(folder, PEER, str(batch)))
                    )
    print(f"  Betimes               {spread(ours)}")
    for batch, rates in theirs.items():
        print(f"  PgQueuer, batch {batch:<5} {spread(rates)}")
    ratio = statistics.median(ours) / statistics.median(theirs[200])
    verdict(f"2 x PgQueuer at batch 200 ({ratio:.1f} x)", ratio >= 2)


def scaling() -> None:
    """jobs a second that wait 20 ms, with 8 threads on each of 1, 2 and 4 nodes"""
    rates: dict[int, list[float]] = {1: [], 2: [], 4: []}
    with databases.postgresql(fsync=True) as postgresql:
        for _ in range(ROUNDS):
            for nodes, values in rates.items():
                with scratch(postgresql.create_database()) as folder, ExitStack() as stack:
                    for _ in range(nodes):
                        stack.enter_context(process(folder, *WORKER))
                    until(lambda nodes=nodes: len(app.client.store.peers()) == nodes)
                    app.enqueue_many(wait.prepare() for _ in range(2_000 * nodes))
                    until(lambda: not app.client.store.heads(2**62), pause=0.2)
                    until(lambda: not app.jobs.count(state="running"))
                    jobs = app.jobs.list(state="done")
                    assert len(jobs) == 2_000 * nodes
                    span = max(job.finished_at for job in jobs) - min(j.started_at for j in jobs)
                    values.append(len(jobs) / span.total_seconds())
    for nodes, values in rates.items():
        print(f"  {nodes} nodes  {spread(values)}")
    ratio = statistics.median(rates[4]) / statistics.median(rates[1])
    verdict(f"3.6 x at four nodes ({ratio:.2f} x)", ratio >= 3.6)


def churn() -> None:
    """lateness by the minute at 1,000 timers a second, with an old snapshot held for five"""
    chance = random.Random(0)
    with (
        databases.postgresql(fsync=True) as postgresql,
        scratch(url := postgresql.create_database()) as folder,
        server(folder),
        psycopg.connect(url) as reader,
    ):
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        began = time.time()
        for tick in range(600 * len(CHURN_MINUTES)):
            if tick % 600 == 0:
                is_held = CHURN_MINUTES[tick // 600] == "snapshot held"
                reader.execute("SELECT 1") if is_held else reader.rollback()
            time.sleep(max(began + tick / 10 - time.time(), 0))
            delays = [chance.uniform(0.1, 1) for _ in range(CHURN_RATE // 10)]
            app.enqueue_many(stamp.using(delay=delay).prepare() for delay in delays)
        until(lambda: app.jobs.count(state="done") == 60 * CHURN_RATE * len(CHURN_MINUTES), pause=1)
        minutes = query(
            url,
            f"""SELECT percentile_disc(ARRAY[0, 0.5, 0.99])
                WITHIN GROUP (ORDER BY result::float8 * 1000 - due_at / 1000.0)
            FROM betimes.jobs GROUP BY (due_at - {int(began * 1e6)}) / 60000000
            ORDER BY min(due_at) LIMIT {len(CHURN_MINUTES)}""",
        )
    for phase, [(_, p50, p99)] in zip(CHURN_MINUTES, minutes, strict=True):
        print(f"  {phase:<14} p50 {p50:.2f}, p99 {p99:.2f} ms")
    verdict("never early", min(least for [(least, _, _)] in minutes) >= 0)
    verdict("p50 back within twice what it was", minutes[-1][0][1] <= 2 * minutes[0][0][1])


@contextmanager
def _peer_store(postgresql: databases.Server) -> Iterator[tuple[Path, str]]:
    with scratch(url := postgresql.create_database()) as folder:
        asyncio.run(pgqueuer_peer.install(url))
        yield folder, url


def _time(url: str, table: str, count: int, worker: AbstractContextManager[object]) -> float:
    """From the first job's claim until the last thousand are recorded as done."""
    waits, is_left = {
        "betimes.jobs": ("state = 'scheduled'", "state <> 'done'"),
        "pgqueuer": ("status = 'queued'", "true"),
    }[table]
    with psycopg.connect(url, autocommit=True) as db:
        db.execute("VACUUM ANALYZE")
        db.execute("CHECKPOINT")

        def none(condition: str) -> bool:
            return not db.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1").fetchall()

        with worker:
            start = until(lambda: none(f"id = 1 AND {waits}"), pause=0.002)
            until(lambda: none(f"id = {count} AND {waits}"))
            end = until(lambda: none(f"id > {count - 1000} AND {is_left}"))
            until(lambda: none(is_left))
    return end - start
