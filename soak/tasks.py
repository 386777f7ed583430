"""The handlers. Each run has a token, which it notes in the history and returns as its result."""

import os
import secrets
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from betimes import App, current_connection, current_job
from betimes.client.attempt import current_attempt
from soak.checker.schedules import PERIODS, RATE
from soak.history import History, tick_name


def define(app: App, history: History) -> None:
    @contextmanager
    def run(name: str) -> Iterator[str]:
        token = secrets.token_hex(6)
        times = {
            "due": current_job().due_at.timestamp(),
            "claimed": current_attempt.get().claims[0].ready_at / 1e6,
        }
        history.note("begin", name=name, run=token, pid=os.getpid(), **times)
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

    def deposit(
        name: str, seconds: float = 0, stumbles: bool = False, locks: Sequence[int] = ()
    ) -> str:
        with run(name) as token:
            time.sleep(seconds)
            current_connection().execute(f"INSERT INTO ledger VALUES ('{name}', '{token}')")
            for lock in locks:
                current_connection().execute("SELECT pg_advisory_xact_lock(%s)", (lock,))
                time.sleep(0.03)
            time.sleep(0.002)
            stumble(stumbles)
        return token

    def crash(name: str) -> None:
        with run(name):
            os.kill(os.getpid(), signal.SIGKILL)

    def idle(seconds: float, padding: str = "") -> None:
        time.sleep(seconds)

    def schedule(task: str, seconds: float = 0, fails: bool = False, **options: object) -> None:
        @app.task(name=task, cron=f"*/{PERIODS[task]} * * * * *", workers=1, **options)
        def tick() -> str:
            with run(tick_name(task, current_job().due_at.timestamp())) as token:
                time.sleep(seconds)
                if fails:
                    raise OSError("every attempt fails on purpose")
            return token

    # One attempt, so that an interruption which spent it would show as a failure.
    app.task(name="timer", attempts=1, backoff=0.05)(work)
    app.task(name="backlog", workers=1)(work)
    # Few workers, because each may become a process for jobs that have been in two crashes.
    app.task(name="keyed", backoff=1, workers=3)(work)
    app.task(name="paced", rate=RATE, workers=1)(work)
    app.task(name="held", workers=1)(work)
    app.task(name="flop", attempts=1, workers=1)(work)
    app.task(name="deposit", transactional=True, attempts=1_000, backoff=lambda _: 0.1)(deposit)
    app.task(name="crash", workers=1)(crash)
    app.task(name="slow", workers=2)(idle)
    app.task(name="queued")(idle)
    # It outlasts its period, so its runs would overlap if they could.
    schedule("tick-latest", seconds=1.2)
    schedule("tick-all", missed="all")
    schedule("tick-failing", fails=True, attempts=1_000, backoff=lambda _: 0.7)


def define_unserved(app: App) -> None:
    """Only the clients' app has this task, and it runs no worker."""

    @app.task
    def orphan(name: str) -> None:
        raise AssertionError(f"{name} has no worker")
