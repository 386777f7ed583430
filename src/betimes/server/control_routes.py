"""The routes that control jobs: one, many, or all through a hold."""

import asyncio
import codecs
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import msgspec
from starlette.requests import Request
from starlette.routing import Route

from betimes.app import App
from betimes.model import payloads
from betimes.model.errors import InvalidJob
from betimes.model.job import State, for_json, rfc3339
from betimes.model.times import to_datetime
from betimes.operations import controls, holds, writes
from betimes.server.idempotency import IdempotencyKey
from betimes.server.replies import Reply
from betimes.store.records import Record

T = TypeVar("T")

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


def respond(
    app: App, request: Request, write: writes.Write[T], render: Callable[[T, int], Reply]
) -> Reply:
    """Make a change, at most once if the request has an Idempotency-Key."""
    key: IdempotencyKey | None = request.state.idempotency_key
    if key is None:
        return render(writes.run(app.client, write), app.client.now())
    return key.reply(writes.run_once(app.client, write, key.call(render)))


def render_job(record: Record, now: int) -> Reply:
    return Reply(for_json(record.job(now)))


def _render_count(count: int, now: int) -> Reply:
    return Reply(Count(count))


def _control(verb: str, app: App, request: Request) -> Reply:
    body = _body(request, RescheduleRequest if verb == "reschedule" else ControlRequest)
    timing = controls.NO_TIMING
    if isinstance(body, RescheduleRequest):
        timing = controls.Timing.parse(body.delay, body.at, body.shift)
    given = [each for each in (body.id, body.key, body.where) if each is not None]
    if len(given) != 1:
        raise InvalidJob("the body needs exactly one of id, key and where")
    if isinstance(chosen := given[0], Choice):
        write = controls.on_all(app.client, verb, msgspec.to_builtins(chosen), timing)
        return respond(app, request, write, _render_count)
    return respond(app, request, controls.on_one(app.client, verb, chosen, timing), render_job)


def _hold(app: App, request: Request) -> Reply:
    task = _body(request, HoldRequest, default=b"{}").task
    write = holds.hold(app.client, app.tasks.values(), task)
    return respond(app, request, write, lambda since, _: Reply(_hold_json(task, since)))


def _release(app: App, request: Request) -> Reply:
    body = _body(request, ReleaseRequest, default=b"{}")
    write = holds.release(app.client, app.tasks.values(), body.task, body.shift)
    return respond(app, request, write, _render_count)


def _list_holds(app: App, request: Request) -> Reply:
    return Reply(Holds([_hold_json(*each) for each in holds.in_force(app.client).items()]))


def _hold_json(task: str | None, since: int) -> Hold:
    return Hold(task, rfc3339(to_datetime(since)))


def _body(request: Request, shape: type[T], default: bytes = b"") -> T:
    # If the query were ignored, `/v1/hold?task=mail` would hold everything.
    if request.scope["query_string"]:
        raise InvalidJob("this request's fields go in the body, not in the query")
    body = request.state.body.removeprefix(codecs.BOM_UTF8) or default
    return payloads.decode("the body", body, msgspec.json.Decoder(shape))
