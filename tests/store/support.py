import msgspec
from msgspec.structs import replace

from betimes.model.clock import HOUR, SECOND
from betimes.store import ClaimRequest, NewJob
from betimes.tasks.cron import Plan, Schedule
from tests.support.clocks import START

NOW = START * SECOND
FAR = 2**62


def job(delay=0, **fields):
    plain = NewJob("task:a", "a", None, None, "error", 5, NOW + delay * SECOND, 3, HOUR, NOW, "{}")
    return replace(plain, **fields)


def add(store, *jobs):
    (answer,) = store.add([jobs])
    if isinstance(answer, Exception):
        raise answer
    return [each.record.id for each in answer]


def claim(store, worker, limit=100, ahead=0, within=0, queue="task:a"):
    until = store.clock.now() + within * SECOND
    return store.claim(worker, [ClaimRequest(queue, limit, ahead)], until)[0]


def ids(things):
    return [thing.id for thing in things]


def peer(store, worker):
    return next(peer for peer in store.workers() if peer.id == worker)


def assert_has_lanes_holds_and_schedules(app):
    """What `formats/make.py` saves from SQLite format 3 and PostgreSQL format 2 on."""
    assert [job.key for job in app.jobs.list(lane="a", state="scheduled")] == ["scheduled"]
    assert list(app.holds()) == ["tick"]
    plan = msgspec.json.decode(app.client.store.settings()["cron:tick"], type=Plan)
    assert plan.schedule == Schedule("0 0 1 1 *", "Europe/Helsinki", "latest")
