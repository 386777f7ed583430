"""The routes that read and control jobs."""

import asyncio
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.routing import Route

from betimes import payloads
from betimes.app import App
from betimes.errors import InvalidJob, JobNotFound, StoreError, shown
from betimes.job import Ref, State, for_json
from betimes.jobs import check_filter, check_ref, not_found, read_page, rescheduling
from betimes.server.idempotency import Name
from betimes.server.problems import problem
from betimes.server.query import only, parse_query
from betimes.server.replies import Reply
from betimes.store import Control, Record, controls
from betimes.times import parse_duration, parse_instant

CONTROLS = ("cancel", "pause", "resume", "retry", "reschedule")


class ControlRequest(msgspec.Struct, forbid_unknown_fields=True):
    id: int | None = None
    key: str | None = None

    def ref(self) -> Ref:
        if self.id is not None and self.key is None:
            return self.id
        if self.key is not None and self.id is None:
            return self.key
        raise InvalidJob("the body needs exactly one of id and key")


class RescheduleRequest(ControlRequest):
    delay: float | str | None = None
    at: float | str | None = None
    shift: float | str | None = None


class ListRequest(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    key_prefix: str | None = None
    task: str | None = None
    state: State | None = None
    limit: int = 100
    cursor: int | None = None


_CONTROL = msgspec.json.Decoder(ControlRequest)
_RESCHEDULE = msgspec.json.Decoder(RescheduleRequest)


def job_routes(app: App, description: dict[str, Any]) -> list[Route]:
    store = app.client.store

    async def health(request: Request) -> Reply:
        try:
            settings = await asyncio.to_thread(store.settings)
        except StoreError:
            # This path needs no token, so it does not say where the store is.
            raise StoreError("the store is unavailable; other paths say why") from None
        return Reply({"status": "ok", "store": settings["store_id"]})

    async def openapi(request: Request) -> Reply:
        return Reply(description)

    async def listing(request: Request) -> Reply:
        values = parse_query(request.scope["query_string"])
        # An empty value is no filter, as when a form is sent with a field left blank.
        given = {name: value for name in list(values) if (value := only(values, name))}
        try:
            asked = msgspec.convert(given, ListRequest, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidJob(f"the query: {payloads.explain(error)}") from None
        where = check_filter(asked.key, asked.key_prefix, asked.task, asked.state)

        def page() -> Reply:
            jobs, cursor = read_page(app.client, where, asked.limit, asked.cursor)
            following = None if cursor is None else str(cursor)
            return Reply({"jobs": [for_json(job) for job in jobs], "next": following})

        return await asyncio.to_thread(page)

    def change(request: Request, ref: Ref, control: Control) -> Reply:
        def render(record: Record | None, now: int) -> Reply:
            return problem(not_found(ref)) if record is None else Reply(for_json(record.job(now)))

        name: Name | None = request.state.name
        if name is None:
            return render(store.change(check_ref(ref), control), app.client.now())
        return name.answer(store.change_once(check_ref(ref), control, name.once(render)))

    async def one(request: Request) -> Reply:
        text = request.path_params["id"]
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise JobNotFound(f"no job has the id {shown(text)}; find keys at /v1/jobs?key=")
        if request.method == "DELETE":
            return await asyncio.to_thread(change, request, int(text), controls.delete)
        return Reply(for_json(await app.ajobs.get(int(text))))

    def apply(request: Request) -> Reply:
        verb, body = request.scope["path"].rpartition("/")[2], request.state.body
        if verb != "reschedule":
            ref = payloads.decode("the body", body, _CONTROL).ref()
            return change(request, ref, getattr(controls, verb))
        asked = payloads.decode("the body", body, _RESCHEDULE)
        ref = asked.ref()
        delay, shift = parse_duration("delay", asked.delay), parse_duration("shift", asked.shift)
        return change(request, ref, rescheduling(store, delay, parse_instant(asked.at), shift))

    async def control(request: Request) -> Reply:
        return await asyncio.to_thread(apply, request)

    return [
        Route("/healthz", health),
        Route("/openapi.json", openapi),
        Route("/v1/jobs", listing),
        *(Route(f"/v1/jobs/{name}", control, methods=["POST"]) for name in CONTROLS),
        Route("/v1/jobs/{id}", one, methods=["GET", "DELETE"]),
    ]
