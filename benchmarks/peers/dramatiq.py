"""Dramatiq on Redis. It has no bulk call."""

import os
import time
from collections.abc import Sequence

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.peers import OPTIONS, STORE, Job, spawn
from benchmarks.peers.record import record

dramatiq.set_broker(RedisBroker(url=f"redis://{STORE}", middleware=OPTIONS.get("middleware")))


@dramatiq.actor
def note(number: int) -> None:
    record(number)


def start() -> None:
    os.environ.update(OPTIONS.get("environment", {}))
    spawn("dramatiq", __name__, *OPTIONS.get("worker", []))


def add_one(number: int, due: float | None) -> None:
    delay = None if due is None else round(due * 1000) - int(time.time() * 1000)
    note.send_with_options(args=(number,), delay=delay)


def add_many(jobs: Sequence[Job]) -> None:
    for job in jobs:
        add_one(*job)
