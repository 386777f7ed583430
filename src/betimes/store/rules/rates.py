"""A task's rate. The store keeps the latest start time given out, so all workers share it."""

from collections.abc import Sequence

import msgspec

from betimes.model.clock import SECOND
from betimes.store.records import Claim, ClaimRequest

MAX_START_AHEAD = 3 * SECOND
"""No start is given out this far ahead. If one is stored, the clock has been set back since."""


class Rate(msgspec.Struct, frozen=True):
    task: str
    gap: int
    """The least time between two starts."""

    def narrow(self, request: ClaimRequest, last: int, now: int, until: int) -> ClaimRequest:
        """Ask for no more jobs than may start by `until`."""
        first = max(last + self.gap, now)
        room = 0 if first > until else (until - first) // self.gap + 1
        return ClaimRequest(request.queue, min(request.limit, room), request.ahead)

    def space(self, claims: Sequence[Claim], last: int, until: int) -> int:
        """Give each claim its start time, `gap` apart, and return the last."""
        if last > until + MAX_START_AHEAD:
            last = until
        for claim in sorted(claims, key=lambda each: each.ready_at):
            last = claim.run_at = claim.ready_at = max(last + self.gap, claim.ready_at)
        return last
