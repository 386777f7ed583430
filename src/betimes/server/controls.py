"""The routes that control jobs: one, many, or all through a hold."""

import asyncio
from collections.abc import Callable
from functools import partial

import msgspec
from starlette.requests import Request
from starlette.routing import Route

from betimes.app import App
from betimes.model import payloads
from betimes.model.errors import InvalidJob
from betimes.model.job import Ref, State, for_json, rfc3339
from betimes.model.times import parse_duration, parse_instant, to_datetime
from betimes.operations.filters import rescheduling, sweep
from betimes.operations.holds import names_for
from betimes.operations.jobs import check_ref, not_found
from betimes.server.idempotency import IdempotencyKey
from betimes.server.problems import problem
from betimes.server.replies import Reply
from betimes.store import Control, IdempotentCall, Record, Transaction, apply, holds
from betimes.store.rules import controls
from betimes.store.shifting import give_back_time

_Unset = msgspec.UnsetType


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    task: str | _Unset = msgspec.UNSET
    lane: str | _Unset = msgspec.UNSET
    key_prefix: str | _Unset = msgspec.UNSET
    state: State | _Unset = msgspec.UNSET


class ControlRequest(msgspec.Struct, forbid_unknown_fields=True):
    id: int | None = None
    key: str | None = None
    where: Choice | None = None


class RescheduleRequest(ControlRequest):
    delay: float | str | None = None
    at: float | str | None = None
    shift: float | str | None = None


class HoldRequest(msgspec.Struct, forbid_unknown_fields=True):
    task: str | None = None


class ReleaseRequest(HoldRequest):
    shift: bool = False


class Count(msgspec.Struct):
    count: int


class Hold(msgspec.Struct):
    task: str | None
    since: str


class Holds(msgspec.Struct):
    holds: list[Hold]


_CONTROL = msgspec.json.Decoder(ControlRequest)
_RESCHEDULE = msgspec.json.Decoder(RescheduleRequest)
_HOLD = msgspec.json.Decoder(HoldRequest)
_RELEASE = msgspec.json.Decoder(ReleaseRequest)


def control_routes(app: App) -> list[Route]:
    def route(path: str, method: str, answer: Callable[[App, Request], Reply]) -> Route:
        async def endpoint(request: Request) -> Reply:
            return await asyncio.to_thread(answer, app, request)

        return Route(path, endpoint, methods=[method])

    return [
        *(route(f"/v1/jobs/{v}", "POST", partial(_control, v)) for v in controls.APPLIES_TO),
        route("/v1/hold", "POST", _hold),
        route("/v1/release", "POST", _release),
        route("/v1/holds", "GET", _list_holds),
    ]


def change(app: App, request: Request, ref: Ref, control: Control) -> Reply:
    def render(record: Record | None, now: int) -> Reply:
        return problem(not_found(ref)) if record is None else Reply(for_json(record.job(now)))

    store = app.client.store
    name: IdempotencyKey | None = request.state.name
    if name is None:
        return render(apply.change(store, check_ref(ref), control), app.client.now())
    return name.answer(apply.change_once(store, check_ref(ref), control, name.once(render)))


def _control(verb: str, app: App, request: Request) -> Reply:
    store = app.client.store
    delay = at = shift = None
    if verb == "reschedule":
        asked: ControlRequest = (
            timed := payloads.decode("the body", request.state.body, _RESCHEDULE)
        )
        delay, shift = parse_duration("delay", timed.delay), parse_duration("shift", timed.shift)
        at = parse_instant(timed.at)
    else:
        asked = payloads.decode("the body", request.state.body, _CONTROL)
    given = [each for each in (asked.id, asked.key, asked.where) if each is not None]
    if len(given) != 1:
        raise InvalidJob("the body needs exactly one of id, key and where")
    if not isinstance(chosen := given[0], Choice):
        if verb == "reschedule":
            return change(app, request, chosen, rescheduling(delay, at, shift, store.now()))
        return change(app, request, chosen, getattr(controls, verb))
    checked = sweep(verb, msgspec.to_builtins(chosen), app.client.stamp(), delay, at, shift)
    name: IdempotencyKey | None = request.state.name
    if name is None:
        return _render_count(checked.run(store), 0)
    return name.answer(checked.run_once(store, name.once(_render_count)))


def _hold(app: App, request: Request) -> Reply:
    asked = payloads.decode("the body", request.state.body or b"{}", _HOLD)
    names = names_for(app.client.store, app.tasks, asked.task)

    def place(tx: Transaction) -> object:
        since = holds.place(tx, names)
        return Hold(asked.task, rfc3339(to_datetime(since)))

    return _edit(app, request, place)


def _release(app: App, request: Request) -> Reply:
    store = app.client.store
    asked = payloads.decode("the body", request.state.body or b"{}", _RELEASE)
    name: IdempotencyKey | None = request.state.name
    # A late copy must not shift the timers of a hold that has been placed since.
    if name is not None and (receipt := store.receipt(name.key)):
        return name.answer(receipt)
    names = names_for(store, app.tasks, asked.task)
    count = give_back_time(store, names) if asked.shift else 0

    def lift(tx: Transaction) -> object:
        holds.lift(tx, names)
        return Count(count)

    return _edit(app, request, lift)


def _list_holds(app: App, request: Request) -> Reply:
    return Reply(Holds([Hold(task, rfc3339(since)) for task, since in app.holds().items()]))


def _edit(app: App, request: Request, action: Callable[[Transaction], object]) -> Reply:
    name: IdempotencyKey | None = request.state.name
    with app.client.store.transaction() as tx:
        if name is None:
            return Reply(action(tx))
        once: IdempotentCall[object] = name.once(lambda answer, _: Reply(answer))
        return name.answer(apply.at_most_once(tx, once, lambda: action(tx)))


def _render_count(count: int, now: int) -> Reply:
    return Reply(Count(count))
