"""The tasks that the benchmarks run, at default settings."""

import json
import time

from betimes import App, current_connection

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


@app.task(transactional=True, batch=500)
def credit(accounts: list[int]) -> None:
    current_connection().execute(
        "UPDATE accounts SET balance = balance + 1 WHERE id IN (SELECT value FROM json_each(?))",
        [json.dumps(accounts)],
    )


@app.task(transactional=True, batch=500)
def credit_each(accounts: list[int]) -> None:
    current_connection().executemany(
        "UPDATE accounts SET balance = balance + 1 WHERE id = ?", zip(accounts)
    )
