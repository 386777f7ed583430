"""The routes that list jobs, and get or delete one by its id."""

import asyncio

import msgspec
from starlette.requests import Request
from starlette.routing import Route

from betimes.app import App
from betimes.model import payloads
from betimes.model.errors import InvalidJob, JobNotFound, shown
from betimes.model.job import State, for_json
from betimes.operations import controls, queries
from betimes.server.control_routes import render_job, respond
from betimes.server.query import only, parse_query
from betimes.server.replies import Reply


class ListRequest(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    key_prefix: str | None = None
    lane: str | None = None
    task: str | None = None
    state: State | None = None
    limit: int = 100
    cursor: int | None = None


def read_routes(app: App) -> list[Route]:
    async def listing(request: Request) -> Reply:
        values = parse_query(request.scope["query_string"])
        # An empty value is no filter, as when a form is sent with a field left blank.
        given = {name: value for name in list(values) if (value := only(values, name))}
        try:
            asked = msgspec.convert(given, ListRequest, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidJob(f"the query: {payloads.explain(error)}") from None
        fields = msgspec.structs.asdict(asked)
        limit, after = fields.pop("limit"), fields.pop("cursor")

        def page() -> Reply:
            records, cursor = queries.page(app.client, queries.check_filter(**fields), limit, after)
            now = app.client.now()
            jobs = [for_json(record.job(now)) for record in records]
            return Reply({"jobs": jobs, "next": None if cursor is None else str(cursor)})

        return await asyncio.to_thread(page)

    async def one(request: Request) -> Reply:
        text = request.path_params["id"]
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise JobNotFound(f"no job has the id {shown(text)}; find keys at /v1/jobs?key=")
        if request.method == "DELETE":
            write = controls.on_one(app.client, "delete", int(text))
            return await asyncio.to_thread(respond, app, request, write, render_job)
        return Reply(for_json(await app.ajobs.get(int(text))))

    return [
        Route("/v1/jobs", listing),
        Route("/v1/jobs/{id}", one, methods=["GET", "DELETE"]),
    ]
