"""`Idempotency-Key`: a request that is sent again takes effect once, and gets its first answer."""

import hashlib
import re
from collections.abc import Callable
from typing import TypeVar

import msgspec
from starlette.types import Scope

from betimes.model.errors import BetimesError, InvalidJob, shown
from betimes.server.problems import Refusal, problem
from betimes.server.replies import Reply
from betimes.store.idempotency import IdempotentCall, StoredResponse

T = TypeVar("T")

MAX_KEY = 255

_KEY = re.compile(rb"[ -~]{1,%d}" % MAX_KEY)


class IdempotencyKey(msgspec.Struct, frozen=True, gc=False):
    """A request's key, and a digest of all else that says what it does."""

    key: str
    digest: bytes

    def call(self, render: Callable[[T, int], Reply]) -> IdempotentCall[T]:
        def to_store(result: T | BetimesError, now: int) -> tuple[int, bytes]:
            reply = problem(result) if isinstance(result, BetimesError) else render(result, now)
            return reply.status, reply.json

        return IdempotentCall(self.key, self.digest, to_store)

    def reply(self, stored: StoredResponse) -> Reply:
        if stored.digest == self.digest:
            return Reply(msgspec.Raw(stored.body), stored.status)
        detail = (
            f"the Idempotency-Key {shown(self.key)} was used for another request; "
            "give each request a key of its own"
        )
        return problem(Refusal(422, "idempotency_key_reused", detail))


def idempotency_key_of(
    scope: Scope, headers: dict[bytes, bytes], body: bytes
) -> IdempotencyKey | None:
    if (key := headers.get(b"idempotency-key")) is None:
        return None
    if not _KEY.fullmatch(key):
        raise InvalidJob(f"Idempotency-Key must be 1 to {MAX_KEY} printable ASCII characters")
    digest = hashlib.sha256(f"{scope['method']} {scope['path']}?".encode())
    digest.update(scope["query_string"] + b"\n")
    digest.update(body)
    return IdempotencyKey(key.decode(), digest.digest())
