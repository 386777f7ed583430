"""Celery on Redis, with no result backend. It has no bulk call, so a producer is reused."""

from collections.abc import Sequence

from celery import Celery

from benchmarks.peers import OPTIONS, STORE, Job, moment, spawn
from benchmarks.peers.record import record

app = Celery(broker=f"redis://{STORE}")
app.conf.update(OPTIONS.get("conf", {}))


@app.task
def note(number: int) -> None:
    record(number)


def start() -> None:
    spawn("celery", "-A", __name__, "worker", *OPTIONS.get("worker", []))


def add_one(number: int, due: float | None) -> None:
    note.apply_async((number,), eta=moment(due))


def add_many(jobs: Sequence[Job]) -> None:
    with app.producer_or_acquire() as producer:
        for number, due in jobs:
            note.apply_async((number,), eta=moment(due), producer=producer)
