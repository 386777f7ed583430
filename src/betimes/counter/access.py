"""The token that opens private reports, where the operator gives none."""

import secrets

from betimes.counter.database import Database


def stored_token(database: Database) -> tuple[str, bool]:
    """The token that the counter made for itself, and whether that was just now."""
    with database.write() as db:
        sql = "INSERT INTO {counter}settings VALUES ('token', ?) ON CONFLICT DO NOTHING"
        is_new = db.change(sql, secrets.token_urlsafe(24))
        [(token,)] = db.rows("SELECT value FROM {counter}settings WHERE name = 'token'")
    return token, bool(is_new)
