"""Jobs that the store has as running in this worker, although the worker is done with them.

A database that fails over to an asynchronous standby can forget an outcome and remember its claim.
Nobody else would free such a job, because its worker is alive.
"""

import logging
from collections.abc import Iterable

from betimes.store import Claim, Store
from betimes.worker.lease import Lease

log = logging.getLogger("betimes")


class LostOutcomes:
    def __init__(self, store: Store, lease: Lease) -> None:
        self.suspects: set[int] = set()
        """The jobs that were claimed at both of the last two checks. Most are just slow."""
        self._store = store
        self._lease = lease
        self._seen: set[int] = set()

    def look(self) -> float:
        """Run on a thread of its own, so that no timer waits for it."""
        claimed = self._store.claimed_by(self._lease.worker)
        self.suspects, self._seen = claimed & self._seen, claimed
        return self._lease.interval

    def put_back(self, held: Iterable[Claim]) -> None:
        """Run between claims, with every claim whose outcome the store has yet to be told."""
        suspects, self.suspects = self.suspects, set()
        lost = suspects.difference(claim.id for claim in held)
        if lost and (count := self._store.put_back(self._lease.worker, lost)):
            log.warning("the store has lost the outcomes of %d jobs; they will run again", count)
