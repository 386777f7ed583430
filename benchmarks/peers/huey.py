"""Huey on SQLite or Redis. It has no bulk call, and its scheduler looks at most once a second."""

from collections.abc import Sequence

from huey import RedisHuey, SqliteHuey

from benchmarks.peers import OPTIONS, STORE, Job, moment, spawn
from benchmarks.peers.record import record

if STORE.endswith(".db"):
    huey = SqliteHuey(filename=STORE, **OPTIONS.get("huey", {}))
else:
    huey = RedisHuey(url=f"redis://{STORE}", **OPTIONS.get("huey", {}))


@huey.task()
def note(number: int) -> None:
    record(number)


def start() -> None:
    spawn("huey.bin.huey_consumer", f"{__name__}.huey", *OPTIONS.get("worker", []))


def add_one(number: int, due: float | None) -> None:
    if due is None:
        note(number)
    else:
        note.schedule((number,), eta=moment(due))


def add_many(jobs: Sequence[Job]) -> None:
    for job in jobs:
        add_one(*job)
