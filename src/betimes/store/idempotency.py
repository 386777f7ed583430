"""Requests that take effect once however often they are sent, and their recorded answers."""

from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from betimes.model.clock import DAY
from betimes.model.errors import BetimesError, InvalidJob, WrongState

T = TypeVar("T")

UNDER_WAY = 102
"""The status of a receipt whose request has taken effect only in part so far."""


class StoredResponse(msgspec.Struct, frozen=True, gc=False):
    """A request's first answer. `digest` tells a repeat from another request with the same key."""

    key: str
    digest: bytes
    status: int
    body: bytes
    expires_at: int


class IdempotentCall(msgspec.Struct, Generic[T], frozen=True):
    """A request's name. `render` makes a status and a body of its result and the time.

    A refusal is recorded like a success. Otherwise a copy that was held up on its way could take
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
