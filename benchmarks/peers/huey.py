"""Huey on SQLite. It has no bulk call, and its scheduler looks at most once a second."""

from collections.abc import Sequence

from huey import SqliteHuey

from benchmarks.peers import OPTIONS, STORE, Job, moment, spawn
from benchmarks.peers.record import record

huey = SqliteHuey(filename=STORE, **OPTIONS.get("huey", {}))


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
