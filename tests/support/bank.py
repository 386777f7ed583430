"""An app whose handlers keep books in the store's own database."""

import os
import random
import time
from datetime import timedelta

from sqlalchemy import orm, text

from betimes import App, current_connection, current_job
from tests.support.connections import engine

app = App()


def earn(amount):
    return f"UPDATE purse SET gold = gold + {int(amount)}"


@app.task(transactional=True, workers=2)
def deposit(amount: int) -> None:
    time.sleep(0.01)
    current_connection().execute(earn(amount))
    time.sleep(0.002)


@app.task(transactional=True, batch=5, workers=1)
def deposit_many(amounts: list[int]) -> None:
    time.sleep(0.02)
    current_connection().execute(earn(sum(amounts)))


@app.task(transactional=orm.sessionmaker(engine(app.db)).begin, workers=2)
def deposit_by_orm(amount: int) -> None:
    time.sleep(0.01)
    current_connection().execute(text(earn(amount)))


@app.task(transactional=True, mode="process", workers=1)
def deposit_apart(amount: int) -> None:
    current_connection().execute(earn(amount))


@app.task(transactional=True)
def finish() -> None:
    job = current_job()
    current_connection().execute(f"INSERT INTO book VALUES ({job.id}, '{job.due_at}')")


def log(kind):
    job = current_job()
    line = f"{job.lane} {kind} {job.id} {job.due_at.timestamp()} {os.getpid()}\n"
    with open("steps", "a") as steps:
        steps.write(line)


def step(fails: bool = False, successors: int = 0) -> None:
    log("begin")
    job = current_job()
    time.sleep(random.random() / 200)
    if fails and job.attempt == 1:
        log("error")
        raise OSError("once")
    if successors:
        due_at = job.due_at + timedelta(seconds=1.5)
        options = {"lane": job.lane, "key": f"after {job.id}", "if_exists": "once"}
        march.using(at=due_at, **options).enqueue(successors=successors - 1)
    log("end")


march = app.task(name="march", backoff=0.05)(step)
attack = app.task(name="attack", backoff=0.05, transactional=True)(step)
