"""Forms that take effect once, though a double click or a proxy sends them again."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from typing import TypeVar

import msgspec
from starlette.requests import Request

from betimes.model.errors import BetimesError
from betimes.server.problems import problem
from betimes.store import IdempotentCall

T = TypeVar("T")


def new_name() -> str:
    """For the hidden field `once` of a page's forms."""
    return secrets.token_hex(16)


def once(
    request: Request, form: Mapping[str, str], meaning: object, answer: Callable[[T, int], str]
) -> IdempotentCall[T]:
    """Forms are copies of each other if they come from one page and have the same `meaning`.

    The receipt's body is the `answer` to a result and its time, or else the text of a refusal.
    """

    def render(result: T | BetimesError, now: int) -> tuple[int, bytes]:
        if isinstance(result, BetimesError):
            return problem(result).status, str(result).encode()
        return 200, answer(result, now).encode()

    name = form.get("once") or request.headers.get("idempotency-key") or new_name()
    digest = hashlib.sha256(msgspec.json.encode([name, request.scope["path"], meaning]))
    # No Idempotency-Key holds a tab, so this key cannot meet one of the API's.
    return IdempotentCall(f"form\t{digest.hexdigest()}", b"", render)
