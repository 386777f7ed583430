"""Access to private reports: the token that is made if the operator gives none, and sessions."""

import secrets
import time

from betimes.counter.database import Database

_SESSION = "session:"
_DROP_EXPIRED = """
DELETE FROM {counter}settings
WHERE CASE WHEN name LIKE ? THEN CAST(value AS bigint) <= ? ELSE false END
"""


def stored_token(database: Database) -> tuple[str, bool]:
    """The token that the counter made for itself, and whether that was just now."""
    with database.write() as db:
        sql = "INSERT INTO {counter}settings VALUES ('token', ?) ON CONFLICT DO NOTHING"
        is_new = db.change(sql, secrets.token_urlsafe(24))
        [(token,)] = db.rows("SELECT value FROM {counter}settings WHERE name = 'token'")
    return token, bool(is_new)


class StoredSessions:
    """Each is one of the counter's settings, whose value is when it expires."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, id: str, until: int) -> None:
        with self._database.write() as db:
            db.change(_DROP_EXPIRED, _SESSION + "%", int(time.time()))
            db.change("INSERT INTO {counter}settings VALUES (?, ?)", _SESSION + id, str(until))

    def has(self, id: str) -> bool:
        with self._database.read() as db:
            return bool(db.rows("SELECT 1 FROM {counter}settings WHERE name = ?", _SESSION + id))

    def remove(self, id: str) -> None:
        with self._database.write() as db:
            db.change("DELETE FROM {counter}settings WHERE name = ?", _SESSION + id)
