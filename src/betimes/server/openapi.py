"""The API's description. Its schemas come from the structs that read and write the real JSON."""

from importlib.metadata import version
from typing import Any

import msgspec

from betimes.client.job_options import MAX_ATTEMPTS, MAX_NAME
from betimes.model.clock import SECOND
from betimes.model.job import Job
from betimes.model.times import MAX_DELAY
from betimes.operations.queries import MAX_PAGE
from betimes.operations.requests import JobRequest
from betimes.server.control_routes import (
    ControlRequest,
    Count,
    HoldRequest,
    Holds,
    ReleaseRequest,
    RescheduleRequest,
)
from betimes.server.idempotency import MAX_KEY
from betimes.server.read_routes import ListRequest

Json = dict[str, Any]

_NUMBER = "([0-9]+[.]?[0-9]*|[.][0-9]+)"
_DURATION = f"({_NUMBER}([eE][-+]?[0-9]+)?|({_NUMBER}(ms|[wdhms]) ?)+)"

_SUMMARIES = {
    "cancel": "Cancel a waiting job",
    "pause": "Freeze a job's countdown",
    "resume": "Continue a paused job's countdown",
    "retry": "Run a failed job again",
    "delete": "Delete a job for good",
    "reschedule": "Move a waiting job by exactly one of delay, at and shift",
}
_FIELDS: dict[str, Json] = {
    "operate": {"description": "The task's name.", "examples": ["build"]},
    "delay": {
        "description": "Seconds, or a duration such as 1h30m.",
        "minimum": 0,
        "maximum": MAX_DELAY // SECOND,
        "pattern": rf"^\s*[-+]?{_DURATION}\s*$",
        "examples": ["1h30m"],
    },
    "shift": {
        "description": "Seconds or a duration; negative brings the job forward.",
        "minimum": -MAX_DELAY // SECOND,
        "maximum": MAX_DELAY // SECOND,
        "pattern": rf"^\s*[-+]?{_DURATION}\s*$",
    },
    "at": {"description": "RFC 3339 with an offset, or Unix seconds.", "minimum": 10**9},
    "cursor": {"minimum": 1},
    "key": {"description": "The caller's own name for the job."},
    "lane": {"description": "Jobs in one lane run one at a time, in order of due time."},
    "where": {"description": "In place of id or key: every job that matches. Gives a count."},
    "priority": {"minimum": 0, "maximum": 9},
    "attempts": {"minimum": 1, "maximum": MAX_ATTEMPTS},
    "limit": {"minimum": 1, "maximum": MAX_PAGE},
}
_NAME: Json = {"minLength": 1, "maxLength": MAX_NAME, "pattern": r"^[^\x00-\x1f\x7f-\x9f]+$"}
_ONE_OF = {
    "ControlRequest": [("id", "key", "where")],
    "RescheduleRequest": [("id", "key", "where"), ("delay", "at", "shift")],
}
_BLANK: Json = {"const": "", "description": "As if it were left out."}
_EXAMPLE = {"task": "build", "delay": 90, "key": "v7:farm", "payload": {"village": 7}}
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
    kinds += [HoldRequest, ReleaseRequest, Count, Holds]
    _, schemas = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    schemas["JobRequest"]["properties"]["payload"] = {"default": {}}
    schemas["Job"].pop("description")
    for schema in schemas.values():
        for name, field in schema["properties"].items():
            field.update(_FIELDS.get(name, {}))
            if name in ("task", "key", "key_prefix", "lane"):
                field.update(_NAME)
    shift = {"type": "boolean", "default": False, "description": "Give back the time held."}
    schemas["ReleaseRequest"]["properties"]["shift"] = shift
    for name, fields in _ONE_OF.items():
        schemas[name]["allOf"] = [{"oneOf": list(map(_given, choices))} for choices in fields]
    schemas["JobRequest"] |= {
        "anyOf": [_given("task"), _given("url")],
        "not": _given("delay", "at"),
        "examples": [_EXAMPLE],
    }
    filters = schemas.pop("ListRequest")["properties"]

    job = _ref("Job")
    short = [
        _query(name, {"type": "string"} | _FIELDS[name] | (_NAME if is_name else {}))
        for is_name, names in ((True, ("operate", "key", "lane")), (False, ("delay", "at")))
        for name in names
    ]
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
                parameters=[
                    _query(name, {"anyOf": [each, _BLANK]}) for name, each in filters.items()
                ],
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
        "/v1/hold": {
            "post": _operation(
                "hold",
                "Start no more jobs, or none of one task",
                _ref("Hold"),
                body=_ref("HoldRequest"),
            )
        },
        "/v1/release": {
            "post": _operation(
                "release",
                "End a hold, and count the timers shifted",
                _ref("Count"),
                body=_ref("ReleaseRequest"),
            )
        },
        "/v1/holds": {"get": _operation("listHolds", "List the holds in force", _ref("Holds"))},
        "/healthz": {
            "get": _operation("health", "Check the store and the worker", _ref("Health"))
            | {"security": []}
        },
        "/metrics": {
            "get": _operation(
                "metrics", "Figures for Prometheus", {"type": "string"}, media="text/plain"
            )
        },
    }
    for path in ("/v1/hold", "/v1/release"):
        paths[path]["post"]["requestBody"]["required"] = False
    job_or_count = {"oneOf": [job, _ref("Count")]}
    for name, summary in _SUMMARIES.items():
        body = _ref("RescheduleRequest" if name == "reschedule" else "ControlRequest")
        paths[f"/v1/jobs/{name}"] = {
            "post": _operation(f"{name}Jobs", summary, job_or_count, body=body)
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
    media: str = "application/json",
) -> Json:
    success = {"description": "Success", "content": {media: {"schema": answer}}}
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
    return {"name": name, "in": "query", "schema": schema}


def _given(*names: str) -> Json:
    return {"required": names, "properties": {name: {"not": {"type": "null"}} for name in names}}


def _ref(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(schema: Json) -> Json:
    return {"oneOf": [schema, {"type": "array", "items": schema}]}
