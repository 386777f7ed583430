"""PgQueuer on asyncpg and uvloop. Run with `-m`, it is the worker."""

import time
from collections.abc import Sequence
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager, models

from benchmarks.peers import OPTIONS, STORE, Job, chunks, spawn
from benchmarks.peers.record import record

run = uvloop.new_event_loop().run_until_complete
connection = run(asyncpg.connect(STORE))


async def _queries() -> Queries:
    return Queries(AsyncpgDriver(connection))


queries = run(_queries())


def start() -> None:
    spawn(__name__)


def add_one(number: int, due: float | None) -> None:
    delay = None if due is None else timedelta(seconds=due - time.time())
    run(queries.enqueue("note", b"%d" % number, execute_after=delay))


def add_many(jobs: Sequence[Job]) -> None:
    for some in chunks(jobs, OPTIONS.get("chunk", 10_000)):
        run(_add(some) if some[0][1] is None else _add_timers(some))


async def _add(jobs: Sequence[Job], delays: list[timedelta] | None = None) -> None:
    payloads = [b"%d" % number for number, _ in jobs]
    await queries.enqueue(["note"] * len(jobs), payloads, [0] * len(jobs), delays)


async def _add_timers(jobs: Sequence[Job]) -> None:
    # Delays count from the transaction's start. Reading that makes the due times exact.
    async with connection.transaction():
        now = (await connection.fetchval("SELECT now()")).timestamp()
        await _add(jobs, [timedelta(seconds=(due or now) - now) for _, due in jobs])


async def _work() -> None:
    manager = QueueManager(queries)
    if "poll" in OPTIONS:
        manager.min_dequeue_poll_interval = timedelta(seconds=OPTIONS["poll"])

    @manager.entrypoint("note")
    async def note(job: models.Job) -> None:
        record(int(job.payload))

    await manager.run(**OPTIONS.get("run", {}))


run(_work() if __name__ == "__main__" else queries.install())
