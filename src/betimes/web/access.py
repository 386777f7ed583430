"""Signing in with a token. The cookie proves that the token was given, and cannot stand for it."""

import hmac
import time
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

LIFETIME = 30 * 86_400
MAX_FORM = 32_768


class Access:
    def __init__(self, token: str, cookie: str, path: str | None) -> None:
        """With no `path`, the cookie is for the folder of the address that signs in."""
        self._token = token
        self._cookie = cookie
        self._path = path

    def is_token(self, text: str) -> bool:
        return _same(text.strip(), self._token)

    def admits(self, request: Request) -> bool:
        value = request.cookies.get(self._cookie, "")
        until = value.partition(".")[0]
        is_signed_in = _same(value, self._pass(until)) and time.time() < int(until)
        return is_signed_in or self._has_bearer(request)

    def proof(self, request: Request) -> str:
        """For a form to send back. Another site can make a browser post, but cannot read this."""
        return self._sign(f"form {request.cookies.get(self._cookie, '')}")

    def is_meant(self, request: Request, proof: str) -> bool:
        return _same(proof, self.proof(request)) or self._has_bearer(request)

    def sign_in(self, request: Request, response: Response) -> None:
        value = self._pass(str(int(time.time()) + LIFETIME))
        is_secure = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
        response.set_cookie(
            self._cookie, value, LIFETIME, path=self._path, secure=is_secure, httponly=True
        )

    def sign_out(self, response: Response) -> None:
        response.set_cookie(self._cookie, "", 0, path=self._path)

    def _has_bearer(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and self.is_token(given)

    def _pass(self, until: str) -> str:
        return f"{until}.{self._sign(f'{self._cookie} {until}')}"

    def _sign(self, text: str) -> str:
        return hmac.new(self._token.encode(), text.encode(errors="replace"), "sha256").hexdigest()


async def read_form(request: Request) -> dict[str, str]:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > MAX_FORM:
            raise HTTPException(413, "That is too long for this form.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode(errors="replace"))
