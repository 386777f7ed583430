"""The API's description. Its schemas come from the structs that read and write the real JSON."""

from importlib.metadata import version
from typing import Any

import msgspec

from betimes.intake import JobRequest
from betimes.job import Job
from betimes.jobs import MAX_PAGE
from betimes.options import MAX_ATTEMPTS
from betimes.server.idempotency import MAX_KEY
from betimes.server.routes import CONTROLS, ControlRequest, ListRequest, RescheduleRequest

Json = dict[str, Any]

_SUMMARIES = {
    "cancel": "Cancel a waiting job",
    "pause": "Freeze a job's countdown",
    "resume": "Continue a paused job's countdown",
    "retry": "Run a failed job again",
    "reschedule": "Move a waiting job by exactly one of delay, at and shift",
}
_FIELDS: dict[str, Json] = {
    "operate": {"description": "The task's name."},
    "delay": {"description": "Seconds, or a duration such as 1h30m."},
    "shift": {"description": "Seconds or a duration; negative brings the job forward."},
    "at": {"description": "RFC 3339 with an offset, or Unix seconds."},
    "key": {"description": "The caller's own name for the job."},
    "priority": {"minimum": 0, "maximum": 9},
    "attempts": {"minimum": 1, "maximum": MAX_ATTEMPTS},
    "limit": {"minimum": 1, "maximum": MAX_PAGE},
}
_IDEMPOTENCY_KEY: Json = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat of the request within 24 h changes nothing and gets the first answer.",
    "schema": {"type": "string", "pattern": "^[ -~]+$", "maxLength": MAX_KEY},
}


class JobPage(msgspec.Struct):
    jobs: list[Job]
    next: str | None


class Health(msgspec.Struct):
    status: str
    store: str


class Problem(msgspec.Struct):
    type: str
    title: str
    status: int
    code: str
    detail: str
    job: Job | msgspec.UnsetType = msgspec.UNSET


def describe() -> Json:
    kinds = [JobRequest, ControlRequest, RescheduleRequest, ListRequest, JobPage, Health, Problem]
    _, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas["JobRequest"]["properties"]["payload"] = {"default": {}}
    del schemas["JobRequest"]["properties"]["lane"]
    schemas["Job"].pop("description")
    for schema in schemas.values():
        for name, field in schema["properties"].items():
            field.update(_FIELDS.get(name, {}))
    filters = schemas.pop("ListRequest")["properties"]

    job = _ref("Job")
    short = [_query(name, {"type": "string"}) for name in ("operate", "delay", "at", "key")]
    short[0]["required"] = True
    short_form = "Add a job, with delay or at; every other parameter is its payload"
    by_id = [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}]
    paths = {
        "/": {
            method: _operation(f"{method}ShortForm", short_form, job, parameters=short)
            for method in ("get", "post")
        },
        "/v1/jobs": {
            "get": _operation(
                "listJobs",
                "List jobs, newest first",
                _ref("JobPage"),
                parameters=[_query(name, schema) for name, schema in filters.items()],
            ),
            "post": _operation(
                "addJobs",
                "Add a job, or an array of jobs as all or nothing; 200 if every one was kept",
                _one_or_many(job),
                statuses=("200", "201"),
                body=_one_or_many(_ref("JobRequest")),
            ),
        },
        "/v1/jobs/{id}": {
            "get": _operation("getJob", "Get a job", job, parameters=by_id),
            "delete": _operation("deleteJob", "Delete a job for good", job, parameters=by_id),
        },
        "/healthz": {
            "get": _operation("health", "Check the store", _ref("Health")) | {"security": []}
        },
    }
    for name in CONTROLS:
        body = _ref("RescheduleRequest" if name == "reschedule" else "ControlRequest")
        paths[f"/v1/jobs/{name}"] = {
            "post": _operation(f"{name}Job", _SUMMARIES[name], job, body=body)
        }
    for path, operations in paths.items():
        for method, operation in operations.items():
            if method != "get" or path == "/":
                operation["parameters"] = [*operation["parameters"], _IDEMPOTENCY_KEY]
    return {
        "openapi": "3.1.0",
        "info": {"title": "Betimes", "version": version("betimes")},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
        "security": [{"token": []}, {}],
    }


def _operation(
    name: str,
    summary: str,
    answer: Json,
    *,
    statuses: tuple[str, ...] = ("200",),
    parameters: list[Json] | None = None,
    body: Json | None = None,
) -> Json:
    success = {"description": "Success", "content": {"application/json": {"schema": answer}}}
    failure = {
        "description": "An RFC 9457 problem document",
        "content": {"application/problem+json": {"schema": _ref("Problem")}},
    }
    operation: Json = {
        "operationId": name,
        "summary": summary,
        "parameters": parameters or [],
        "responses": dict.fromkeys(statuses, success) | {"4XX": failure, "503": failure},
    }
    if body is not None:
        content = {"application/json": {"schema": body}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _query(name: str, schema: Json) -> Json:
    return {"name": name, "in": "query", "schema": schema | _FIELDS.get(name, {})}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(schema: Json) -> Json:
    return {"oneOf": [schema, {"type": "array", "items": schema}]}
