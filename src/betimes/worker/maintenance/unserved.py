"""Warning of due jobs that no worker can run."""

import logging

from betimes.store import Store
from betimes.store.rules import routes
from betimes.store.serving import unserved
from betimes.worker.lease import Lease

log = logging.getLogger("betimes")


def warn_of_unserved(store: Store, lease: Lease, warned: set[str]) -> float:
    has_joined = lease.covers(lease.worker)
    # Asked in any case, because a step that returns is taken to mean that the store works.
    queues = set(unserved(store, store.clock.now()))
    if not has_joined:
        return 1
    for queue in sorted(queues - warned):
        log.warning("jobs are due for %s, which no running worker serves", routes.describe(queue))
    warned.clear()
    warned |= queues
    return 5
