"""The dashboard's sessions. Each is stored as a receipt, which workers prune once it expires."""

import logging

from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.store import Store, StoredResponse

log = logging.getLogger("betimes")

# No Idempotency-Key holds a tab, so no request to the API can read or take a session's receipt.
_PREFIX = "session\t"
_OPEN, _ENDED = 200, 410


class IdempotencySessions:
    def __init__(self, store: Store) -> None:
        self._store = store

    def add(self, id: str, until: int) -> None:
        self._put(id, _OPEN, until * SECOND)

    def has(self, id: str) -> bool:
        try:
            receipt = self._store.receipt(_PREFIX + id)
        except StoreError as error:
            log.error("%s", error)
            # Nobody has been let in yet, so this does not say where the store is.
            raise StoreError("the store is unavailable; the server's log says why") from None
        return receipt is not None and receipt.status == _OPEN

    def remove(self, id: str) -> None:
        self._put(id, _ENDED, 0)

    def _put(self, id: str, status: int, expires_at: int) -> None:
        with self._store.transaction() as tx:
            tx.put_response(StoredResponse(_PREFIX + id, b"", status, b"", expires_at))
