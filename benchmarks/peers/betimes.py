"""Betimes at its defaults, on either store."""

from collections.abc import Sequence

from benchmarks.peers import STORE, Job, chunks, moment, spawn
from benchmarks.peers.record import record
from betimes import App

app = App(STORE)


@app.task
def note(number: int) -> None:
    record(number)


def start() -> None:
    spawn("betimes", "worker", f"{__name__}:app")


def add_one(number: int, due: float | None) -> None:
    (note if due is None else note.using(at=moment(due))).enqueue(number)


def add_many(jobs: Sequence[Job]) -> None:
    for some in chunks(jobs, 10_000):
        app.enqueue_many(
            (note if due is None else note.using(at=moment(due))).prepare(number)
            for number, due in some
        )
