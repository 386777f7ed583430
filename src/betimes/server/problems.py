"""Errors as RFC 9457 problem documents."""

from http import HTTPStatus
from typing import Any

from betimes.model.errors import (
    BetimesError,
    InvalidJob,
    JobNotFound,
    KeyHeld,
    StoreError,
    TooLarge,
    TooLate,
    WrongState,
)
from betimes.model.job import for_json
from betimes.server.replies import Reply

# Subclasses come before their bases.
_KINDS: list[tuple[type[BetimesError], int, str]] = [
    (TooLarge, 413, "too_large"),
    (InvalidJob, 400, "invalid"),
    (JobNotFound, 404, "not_found"),
    (KeyHeld, 409, "key_held"),
    (TooLate, 409, "too_late"),
    (WrongState, 409, "wrong_state"),
    (StoreError, 503, "store_unavailable"),
]


class Refusal(Exception):
    """An error that exists only in HTTP."""

    def __init__(self, status: int, code: str, detail: str, **headers: str) -> None:
        super().__init__(detail)
        self.status = status
        self.code = code
        self.headers = headers


def problem(error: BetimesError | Refusal) -> Reply:
    extra: dict[str, Any] = {}
    if isinstance(error, Refusal):
        status, code, headers = error.status, error.code, error.headers
    else:
        status, code = next((s, c) for kind, s, c in _KINDS if isinstance(error, kind))
        headers = {"retry_after": "1"} if status == 503 else {}
        if error.job is not None:
            extra["job"] = for_json(error.job)
    document = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": code,
        "detail": str(error).encode(errors="backslashreplace").decode(),
    }
    return Reply(document | extra, status, **headers)
