"""An app with processes and pipelines, for real workers to run."""

import asyncio
import ctypes
import os
import threading
import time
from contextlib import contextmanager

from betimes import App, Pipeline, Retry, current_job

app = App(os.environ.get("MILL_DB"))


def crash():
    ctypes.string_at(0)


@app.task(mode="process", workers=2, timeout=1, attempts=2, backoff=0)
def compute(do: str) -> list[int]:
    if do == "crash":
        crash()
    if do == "hang":
        time.sleep(3600)
    if do == "retry" and current_job().attempt == 1:
        raise Retry(delay=0)
    if do == "odd":
        return threading.Lock()
    if do == "enqueue":
        threaded.enqueue(0)
    return [os.getpid(), current_job().attempt]


@app.task(attempts=1)
def threaded(seconds: float) -> int:
    time.sleep(abs(seconds))
    return crash() if seconds < 0 else os.getpid()


@app.task(attempts=1)
async def awaited(seconds: float) -> None:
    await asyncio.sleep(seconds)


@app.task(batch=5, attempts=1)
def batched(seconds: list[float]) -> None:
    time.sleep(max(seconds))


slow = app.pipeline("slow", Pipeline().map(time.sleep, workers=4).map(str), attempts=1)


def split(number: int) -> list[str]:
    return [f"{number}.{part}" for part in range(3)]


def grind(part: str) -> str:
    time.sleep(0.002)
    return crash() if part == "-1.1" else part


@contextmanager
def opened():
    with open("written", "ab", buffering=0) as file:
        yield file


def write(parts, file):
    time.sleep(0.01)
    file.write("".join(f"{part}\n" for part in parts).encode())


index = app.pipeline(
    "index",
    Pipeline()
    .flat_map(split)
    .map(grind, mode="process", workers=2)
    .batch(20, within=0.02)
    .map(write, setup=opened, workers=2),
    attempts=1,
)
