"""The handlers. Each run has a token, which it notes in the history and returns as its result."""

import os
import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from betimes import App, current_connection, current_job
from soak.history import History


def define(app: App, history: History) -> None:
    @contextmanager
    def run(name: str) -> Iterator[str]:
        job, token = current_job(), secrets.token_hex(6)
        history.note("begin", name=name, run=token, pid=os.getpid(), due=job.due_at.timestamp())
        yield token
        history.note("end", name=name, run=token)

    def stumble(stumbles: bool) -> None:
        if stumbles and current_job().attempt == 1:
            raise OSError("the first attempt fails on purpose")

    def work(name: str, seconds: float = 0, stumbles: bool = False) -> str:
        with run(name) as token:
            time.sleep(seconds)
            stumble(stumbles)
        return token

    def deposit(name: str, seconds: float = 0, stumbles: bool = False) -> str:
        with run(name) as token:
            time.sleep(seconds)
            current_connection().execute(f"INSERT INTO ledger VALUES ('{name}', '{token}')")
            time.sleep(0.002)
            stumble(stumbles)
        return token

    def crash(name: str) -> None:
        with run(name):
            os.kill(os.getpid(), signal.SIGKILL)

    def idle(seconds: float, padding: str = "") -> None:
        time.sleep(seconds)

    # One attempt, so that an interruption which spent it would show as a failure.
    app.task(name="timer", attempts=1, backoff=0.05)(work)
    app.task(name="backlog", workers=1)(work)
    app.task(name="deposit", transactional=True, attempts=1_000, backoff=lambda _: 0.1)(deposit)
    app.task(name="crash")(crash)
    app.task(name="slow", workers=2)(idle)
    app.task(name="queued")(idle)


def define_unserved(app: App) -> None:
    """Only the clients' app has this task, and it runs no worker."""

    @app.task
    def orphan(name: str) -> None:
        raise AssertionError(f"{name} has no worker")
