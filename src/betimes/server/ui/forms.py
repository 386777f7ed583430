"""Forms that take effect once, though a double click or a proxy sends them again."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec
from starlette.requests import Request

from betimes.model.errors import BetimesError
from betimes.server.problems import problem
from betimes.store.idempotency import IdempotentCall

T = TypeVar("T")


def new_id() -> str:
    """For the hidden field `once` of a page's forms."""
    return secrets.token_hex(16)


def idempotent_call(
    request: Request, form: Mapping[str, str], meaning: object, answer: Callable[[T, int], str]
) -> IdempotentCall[T]:
    """Forms are copies of each other if they come from one page and have the same `meaning`.

    The stored body is what `answer` makes of the result and its time, or the text of a refusal.
    """

    def render(result: T | BetimesError, now: int) -> tuple[int, bytes]:
        if isinstance(result, BetimesError):
            return problem(result).status, str(result).encode()
        return 200, answer(result, now).encode()

    form_id = form.get("once") or request.headers.get("idempotency-key") or new_id()
    digest = hashlib.sha256(msgspec.json.encode([form_id, request.scope["path"], meaning]))
    # No Idempotency-Key holds a tab, so this key cannot collide with one of the API's.
    return IdempotentCall(f"form\t{digest.hexdigest()}", b"", render)
