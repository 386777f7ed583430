"""The game's HTTP API and its page. It has no sign-in: anyone who knows a village's id plays it."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException
from fastapi import Path as InPath
from fastapi.staticfiles import StaticFiles
from sqlalchemy.orm import Session

from betimes import JobNotFound, TooLate
from examples.game import moves, rules, timers
from examples.game.models import Plot, Sessions, Village
from examples.game.timers import app

api = FastAPI(title="Village")

View = dict[str, Any]
Id = Annotated[int, InPath(ge=1, lt=2**31)]
Number = Annotated[int, InPath(ge=0, lt=rules.PLOTS)]


@api.post("/villages")
def found() -> View:
    with Sessions.begin() as session:
        id = moves.found(session).id
    return show(id)


@api.get("/villages/{id}")
def show(id: Id) -> View:
    with Sessions() as session:
        village = _existing(session.get(Village, id))
        queue = [
            {"id": order.id, "plot": order.plot, "kind": order.kind, "level": order.level}
            | rules.price(order.kind, order.level)._asdict()
            for order in village.queue
        ]
        return {
            "id": id,
            "goods": {name: getattr(village, name) for name in rules.START},
            "on_vacation": village.on_vacation,
            "plots": [_plot(village, plot) for plot in village.plots],
            "queue": queue,
            "remaining": _remaining(timers.build_key(village)) if queue else None,
            "behind": _behind(village),
            "seed": rules.SEED,
            "hurry": {"gold": rules.HURRY_COST, "seconds": rules.HURRY_SECONDS},
        }


@api.post("/villages/{id}/plots/{number}/build/{kind}")
def build(id: Id, number: Number, kind: rules.Kind) -> View:
    return _play(id, lambda session, village: moves.build(session, village, number, kind))


@api.post("/villages/{id}/plots/{number}/plant")
def plant(id: Id, number: Number) -> View:
    return _play(id, lambda session, village: moves.plant(session, village, number))


@api.post("/villages/{id}/orders/{order}/hurry")
def hurry(id: Id, order: int) -> View:
    return _play(id, lambda session, village: moves.hurry(session, village, order))


@api.post("/villages/{id}/orders/{order}/cancel")
def cancel(id: Id, order: int) -> View:
    return _play(id, lambda session, village: moves.cancel(session, village, order))


@api.post("/villages/{id}/vacation")
def vacation(id: Id, on: Annotated[bool, Body(embed=True)]) -> View:
    return _play(id, lambda session, village: moves.set_vacation(session, village, on))


api.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))


def _play(id: int, move: Callable[[Session, Village], None]) -> View:
    try:
        with Sessions.begin() as session:
            move(session, _existing(timers.lock(session, id)))
    except moves.Refused as refusal:
        raise HTTPException(409, str(refusal)) from None
    except TooLate:
        raise HTTPException(409, moves.FINISHING) from None
    return show(id)


def _existing(village: Village | None) -> Village:
    if village is None:
        raise HTTPException(404, "There is no such village.")
    return village


def _plot(village: Village, plot: Plot) -> View:
    kinds = list(rules.BUILDINGS) if plot.kind is None else [plot.kind]
    is_working = plot.is_sown or plot.kind in rules.PRODUCTS
    work = {
        "goods": "wheat" if plot.kind is None else rules.PRODUCTS.get(plot.kind, "wheat"),
        "amount": (rules.HARVEST if plot.is_sown else rules.YIELD) * plot.level,
        "seconds": rules.GROWING if plot.is_sown else rules.BEAT,
        "remaining": _remaining(timers.plot_key(village, plot.number)) if is_working else 0,
    }
    return {
        "kind": plot.kind,
        "level": plot.level,
        "work": work if is_working else None,
        "offers": {
            kind: rules.price(kind, plot.level + 1).wood
            for kind in kinds
            if plot.level < rules.TOP_LEVEL
        },
    }


def _behind(village: Village) -> float:
    """Seconds since its most overdue timer fell due. With a worker running, that is next to 0."""
    now, waiting = app.now(), app.jobs.list(lane=timers.lane(village), state="scheduled")
    return max([0, *((now - job.due_at).total_seconds() for job in waiting)])


def _remaining(key: str) -> float:
    try:
        return app.jobs.get(key).remaining
    except JobNotFound:
        return 0
