"""PgQueuer on asyncpg and uvloop. Run as `-m` with a batch size, it is the worker."""

import os
import signal
import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Job, Queries, QueueManager


async def install(url: str) -> None:
    connection = await asyncpg.connect(url)
    await Queries(AsyncpgDriver(connection)).install()
    await connection.close()


async def enqueue(url: str, name: str, delays: Sequence[float]) -> None:
    connection, count = await asyncpg.connect(url), len(delays)
    after = [timedelta(seconds=delay) for delay in delays]
    await Queries(AsyncpgDriver(connection)).enqueue(
        [name] * count, [None] * count, [0] * count, after
    )
    await connection.close()


async def _work(batch: int) -> None:
    connection = await asyncpg.connect(os.environ["BETIMES_DB"])
    manager = QueueManager(Queries(AsyncpgDriver(connection)))
    late = []

    @manager.entrypoint("noop")
    async def noop(job: Job) -> None:
        pass

    @manager.entrypoint("stamp")
    async def stamp(job: Job) -> None:
        late.append((time.time() - job.execute_after.timestamp()) * 1000)

    signal.signal(signal.SIGTERM, lambda *_: (Path("late").write_text(str(late)), os._exit(0)))
    await manager.run(batch_size=batch)


if __name__ == "__main__":
    uvloop.run(_work(int(sys.argv[1])))
