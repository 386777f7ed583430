"""The app that real processes run. Each start of a handler is a line in the file `events`."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from betimes import App, Fail, current_job
from tests.support.clocks import SharedClock

shared = SharedClock("clock")
app = App(clock=shared.clock)
events = os.open("events", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def record(**facts):
    job = current_job()
    now = shared.time()
    late = now - job.due_at.timestamp()
    event = {"id": job.id, "attempt": job.attempt, "pid": os.getpid(), "at": now, "late": late}
    os.write(events, json.dumps(event | facts).encode() + b"\n")


@app.task
def mark(tag: str = "") -> None:
    record(tag=tag)


@app.task(workers=1)
def single() -> None:
    record()


@app.task
def build(village: int, house: str, rooms: list[str] | None = None, size: float | None = 1) -> str:
    record()
    return house


@app.task
def anything(value=None) -> None:
    record()


@app.task(workers=64)
def nap(seconds: float, tag: str = "") -> None:
    record()
    time.sleep(seconds)


@app.task(workers=2)
def gate(name: str) -> int:
    """Runs until the file `name`, or `name.PID`, exists."""
    record()
    while not (Path(name).exists() or Path(f"{name}.{os.getpid()}").exists()):
        time.sleep(0.01)
    return os.getpid()


@app.task
def relay(name: str) -> int:
    """As `gate`, and then it uses the store."""
    gate(name)
    return mark.enqueue().id


@app.task
async def forever() -> None:
    record()
    await asyncio.Event().wait()


@app.task
def beat(number: int, last: int) -> None:
    job = current_job()
    record(key=job.key, number=number)
    if number < last:
        beat.using(at=job.due_at + timedelta(seconds=0.3), key=job.key).enqueue(number + 1, last)


@app.task(attempts=1)
def explode(message: str) -> None:
    raise ValueError(message)


@app.task(http=False)
def internal() -> None:
    raise Fail("this must not be reachable over HTTP")


@dataclass
class Plot:
    x: int
    y: int = 0

    def __post_init__(self):
        assert self.x >= 0, "off the map"


@app.task
def plant(plots: list[Plot], key: str = "all") -> None:
    record()


@app.task(batch=10)
def survey(plots: list[Plot]) -> None:
    pass


@app.task(attempts=1)
def shell(command: str) -> None:
    subprocess.run(command, shell=True, check=True)


@app.task
def fork() -> None:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply(int)
        pool.apply_async(time.sleep, (3600,))
