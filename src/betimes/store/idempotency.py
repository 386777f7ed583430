"""Requests that take effect once however often they are sent, and their stored responses."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from betimes.model.clock import DAY
from betimes.model.errors import BetimesError, InvalidJob, WrongState

T = TypeVar("T")

UNDER_WAY = 102
"""The status of a stored response whose request has taken effect only in part so far."""


class StoredResponse(msgspec.Struct, frozen=True, gc=False):
    """A request's first response. `digest` tells a repeat from another request with its key."""

    key: str
    digest: bytes
    status: int
    body: bytes
    expires_at: int


class IdempotentCall(msgspec.Struct, Generic[T], frozen=True):
    """A request that has an idempotency key. `render` turns its result into a status and a body.

    A refusal is stored like a success. Otherwise a copy that was held up on its way could take
    effect after its caller had been told no.
    """

    key: str
    digest: bytes
    render: Callable[[T | BetimesError, int], tuple[int, bytes]]

    def response(self, result: T | BetimesError, now: int) -> StoredResponse:
        return StoredResponse(self.key, self.digest, *self.render(result, now), now + DAY)

    def attempt(self, control: Callable[[], T], now: int) -> StoredResponse:
        try:
            return self.response(control(), now)
        except (WrongState, InvalidJob) as refusal:
            return self.response(refusal, now)
