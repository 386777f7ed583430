"""The tasks that the benchmarks run, at default settings."""

import time

from betimes import App

app = App()


@app.task
def noop() -> None:
    pass


@app.task
def stamp() -> float:
    """The time at which the handler's own code starts."""
    return time.time()


@app.task
def wait() -> None:
    time.sleep(0.02)


@app.task
def build(village: int, house: str) -> None:
    pass
