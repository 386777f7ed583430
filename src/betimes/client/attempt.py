"""The attempt that the calling code runs in, if it is in a handler."""

from collections.abc import Sequence
from contextvars import ContextVar

import msgspec

from betimes.client.handler_transaction import HandlerTransaction
from betimes.store import Claim


class Attempt(msgspec.Struct, gc=False):
    claims: Sequence[Claim]
    is_batch: bool
    transaction: HandlerTransaction | None = None
    has_dropped_handler: bool = False
    """Whether a decorator has called the async handler and never awaited it."""


current_attempt: ContextVar[Attempt | None] = ContextVar("betimes.attempt", default=None)
