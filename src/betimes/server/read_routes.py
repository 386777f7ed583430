"""The routes that read jobs."""

import asyncio

import msgspec
from starlette.requests import Request
from starlette.routing import Route

from betimes.app import App
from betimes.model import payloads
from betimes.model.errors import InvalidJob, JobNotFound, shown
from betimes.model.job import State, for_json
from betimes.operations.filters import check_filter
from betimes.operations.jobs import read_page
from betimes.server.controls import change
from betimes.server.query import only, parse_query
from betimes.server.replies import Reply
from betimes.store import Filter
from betimes.store.rules import controls


class ListRequest(msgspec.Struct, forbid_unknown_fields=True):
    key: str | None = None
    key_prefix: str | None = None
    lane: str | None = None
    task: str | None = None
    state: State | None = None
    limit: int = 100
    cursor: int | None = None


def job_routes(app: App) -> list[Route]:
    async def listing(request: Request) -> Reply:
        values = parse_query(request.scope["query_string"])
        # An empty value is no filter, as when a form is sent with a field left blank.
        given = {name: value for name in list(values) if (value := only(values, name))}
        try:
            asked = msgspec.convert(given, ListRequest, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidJob(f"the query: {payloads.explain(error)}") from None
        where = check_filter(**{name: getattr(asked, name) for name in Filter.__struct_fields__})

        def page() -> Reply:
            jobs, cursor = read_page(app.client, where, asked.limit, asked.cursor)
            following = None if cursor is None else str(cursor)
            return Reply({"jobs": [for_json(job) for job in jobs], "next": following})

        return await asyncio.to_thread(page)

    async def one(request: Request) -> Reply:
        text = request.path_params["id"]
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise JobNotFound(f"no job has the id {shown(text)}; find keys at /v1/jobs?key=")
        if request.method == "DELETE":
            return await asyncio.to_thread(change, app, request, int(text), controls.delete)
        return Reply(for_json(await app.ajobs.get(int(text))))

    return [
        Route("/v1/jobs", listing),
        Route("/v1/jobs/{id}", one, methods=["GET", "DELETE"]),
    ]
