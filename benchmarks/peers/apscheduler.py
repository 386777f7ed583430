"""APScheduler. No other process may share its store, so the producer is the worker too."""

from collections.abc import Sequence

from apscheduler.schedulers.background import BackgroundScheduler

from benchmarks.peers import OPTIONS, STORE, Job, moment
from benchmarks.peers.record import record

scheduler = BackgroundScheduler(timezone="UTC", **OPTIONS.get("scheduler", {}))
if STORE.endswith(".db"):
    scheduler.add_jobstore("sqlalchemy", url=f"sqlite:///{STORE}")
elif STORE:
    host, port = STORE.split(":")
    scheduler.add_jobstore("redis", host=host, port=int(port))
scheduler.start(paused=True)


def start() -> None:
    scheduler.resume()


def add_one(number: int, due: float | None) -> None:
    scheduler.add_job(record, "date", (number,), run_date=moment(due))


def add_many(jobs: Sequence[Job]) -> None:
    for job in jobs:
        add_one(*job)
