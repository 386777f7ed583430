"""The dashboard's sessions. Each is kept as a stored response, which workers prune on expiry."""

import logging

from betimes.client.client import Client
from betimes.model.clock import SECOND
from betimes.model.errors import StoreError
from betimes.store import StoredResponse

log = logging.getLogger("betimes")

# No Idempotency-Key holds a tab, so no request to the API can read or replace a session.
_PREFIX = "session\t"
_OPEN, _ENDED = 200, 410


class DashboardSessions:
    def __init__(self, client: Client) -> None:
        self._store = client.store

    def add(self, id: str, until: int) -> None:
        self._put(id, _OPEN, until * SECOND)

    def has(self, id: str) -> bool:
        try:
            stored = self._store.stored_response(_PREFIX + id)
        except StoreError as error:
            log.error("%s", error)
            # The visitor has not signed in yet, so this does not say where the store is.
            raise StoreError("the store is unavailable; the server's log says why") from None
        return stored is not None and stored.status == _OPEN

    def remove(self, id: str) -> None:
        self._put(id, _ENDED, 0)

    def _put(self, id: str, status: int, expires_at: int) -> None:
        with self._store.transaction() as tx:
            tx.put_stored_response(StoredResponse(_PREFIX + id, b"", status, b"", expires_at))
