"""Who may read private reports: whoever has the token."""

import hmac
import secrets

from starlette.requests import Request
from starlette.responses import Response

from betimes.counter.database import Database

COOKIE = "betimes_counter"


def stored_token(database: Database) -> tuple[str, bool]:
    """The token that the counter made for itself, and whether that was just now."""
    with database.write() as db:
        sql = "INSERT INTO {counter}settings VALUES ('token', ?) ON CONFLICT DO NOTHING"
        is_new = db.change(sql, secrets.token_urlsafe(24))
        [(token,)] = db.rows("SELECT value FROM {counter}settings WHERE name = 'token'")
    return token, bool(is_new)


class Access:
    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._pass = hmac.new(self._token, b"signed in", "sha256").hexdigest()

    def is_token(self, text: str) -> bool:
        return hmac.compare_digest(text.strip().encode(errors="replace"), self._token)

    def admits(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        cookie = request.cookies.get(COOKIE, "").encode(errors="replace")
        is_bearer = scheme.lower() == "bearer" and self.is_token(given)
        return is_bearer or hmac.compare_digest(cookie, self._pass.encode())

    def sign_in(self, request: Request, response: Response) -> None:
        # Only for the reports' paths, so that even an owner's hits carry no cookie.
        is_secure = request.headers.get("x-forwarded-proto") == "https"
        response.set_cookie(
            COOKIE, self._pass, 30 * 86_400, path="/sites", secure=is_secure, httponly=True
        )

    def sign_out(self, response: Response) -> None:
        response.delete_cookie(COOKIE, path="/sites")
