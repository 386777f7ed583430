"""Stage functions and a baseline, in a module that costs a worker process nothing to import."""

import time
from typing import Any

Load = tuple[float, int, float]
"""Seconds to wait, steps to compute, and seconds to wait again."""


def same(item: int) -> int:
    return item


def fetch(load: Load) -> Load:
    time.sleep(load[0])
    return load


def compute(load: Load) -> Load:
    sum(step * step for step in range(load[1]))
    return load


def store(load: Load) -> Load:
    time.sleep(load[2])
    return load


async def empty(scope: Any, receive: Any, send: Any) -> None:
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"{}"})
