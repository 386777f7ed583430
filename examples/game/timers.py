"""What happens by itself. Each task is transactional, so its effect happens exactly once."""

import os
from datetime import datetime, timedelta

from sqlalchemy import update
from sqlalchemy.orm import Session

from betimes import App, Task, current_connection, current_job
from examples.game import rules
from examples.game.models import Sessions, Village, connect

app = App(os.environ.get("BETIMES_DB", "game.db"))
connect(app.db)


def lock(session: Session, id: int) -> Village | None:
    """Everything that changes a village starts here, so that changes come one at a time."""
    session.execute(update(Village).where(Village.id == id).values(id=id))
    return session.get(Village, id)


def arm(
    session: Session, task: Task[..., None], village: Village, key: str, at: datetime, *args: int
) -> None:
    # One lane for each village keeps its events in order, even when they are caught up at once.
    job = task.using(at=at, key=key, lane=lane(village), connection=session).enqueue(
        village.id, *args
    )
    # A job that was starting as the vacation began could not be paused, but its successor can.
    if village.on_vacation:
        app.jobs.pause(job.id, connection=session)


def lane(village: Village) -> str:
    return f"village:{village.id}"


def build_key(village: Village) -> str:
    return f"{lane(village)}:build"


def plot_key(village: Village, number: int) -> str:
    return f"{lane(village)}:plot:{number}"


def start_building(session: Session, village: Village, start: datetime) -> None:
    if village.queue:
        seconds = rules.price(village.queue[0].kind, village.queue[0].level).seconds
        arm(session, finish_building, village, build_key(village), start + timedelta(0, seconds))


def _begin(id: int) -> tuple[Session, Village, datetime]:
    """Counting from `due_at`, not from now, means that a late job costs the player no time."""
    session = current_connection()
    village = lock(session, id)
    assert village is not None
    return session, village, current_job().due_at


def _start_producing(session: Session, village: Village, number: int, start: datetime) -> None:
    at = start + timedelta(seconds=rules.BEAT)
    arm(session, produce, village, plot_key(village, number), at, number)


@app.task(transactional=Sessions.begin, http=False)
def finish_building(village_id: int) -> None:
    session, village, due_at = _begin(village_id)
    order = village.queue.pop(0)
    plot = village.plots[order.plot]
    plot.kind, plot.level = order.kind, order.level
    if order.level == 1 and order.kind in rules.PRODUCTS:
        _start_producing(session, village, plot.number, due_at)
    start_building(session, village, due_at)


@app.task(transactional=Sessions.begin, http=False)
def produce(village_id: int, number: int) -> None:
    session, village, due_at = _begin(village_id)
    plot = village.plots[number]
    assert plot.kind is not None
    product = rules.PRODUCTS[plot.kind]
    setattr(village, product, getattr(village, product) + rules.YIELD * plot.level)
    _start_producing(session, village, number, due_at)


@app.task(transactional=Sessions.begin, http=False)
def harvest(village_id: int, number: int) -> None:
    _, village, _ = _begin(village_id)
    plot = village.plots[number]
    plot.is_sown = False
    village.wheat += rules.HARVEST * plot.level
