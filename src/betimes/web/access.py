"""Signing in with a token. The cookie names a session, which is kept until it ends.

A browser sends a host's cookies to all its ports. So each session has a cookie with a name of its
own, and a server accepts only those that its token signed and its store knows.
"""

import hmac
import re
import secrets
import time
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

LIFETIME_SECONDS = 30 * 86_400
MAX_FORM = 32_768
MAX_COOKIES = 16
"""Signing in drops the oldest cookies beyond these, so that a request's headers stay small."""


class Sessions(Protocol):
    """The sessions that have not been signed out, where every node finds them."""

    def add(self, id: str, until: int) -> None:
        """The session may be forgotten after `until`, which is in Unix seconds."""

    def has(self, id: str) -> bool: ...

    def remove(self, id: str) -> None: ...


class _Cookie(NamedTuple):
    until: int
    name: str
    session: str
    signature: str


class Visitor(NamedTuple):
    """Whoever made a request. A proof is a CSRF token, which another site cannot read."""

    proofs: list[str]
    """For forms to send back: one for each session, newest first."""
    has_token: bool

    @property
    def is_admitted(self) -> bool:
        return self.has_token or bool(self.proofs)

    def has_proof(self, proof: str) -> bool:
        return self.has_token or any(_same(proof, each) for each in self.proofs)


class Access:
    """Checks tokens and sessions. Its methods may block on the store."""

    def __init__(self, token: str, sessions: Sessions, prefix: str, path: str | None) -> None:
        """`prefix` begins each cookie's name. With no `path`, the cookie is for the folder of the
        address that signs in.
        """
        self._token = token
        self._sessions = sessions
        self._prefix = prefix
        self._path = path

    def is_token(self, text: str) -> bool:
        return _same(text.strip(), self._token)

    def visitor(self, request: Request) -> Visitor:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return Visitor(
            [self._sign(f"form {cookie.session}") for cookie in self._valid_cookies(request)],
            scheme.lower() == "bearer" and self.is_token(given),
        )

    def sign_in(self, request: Request, response: Response) -> None:
        session, until = secrets.token_hex(16), int(time.time()) + LIFETIME_SECONDS
        self._sessions.add(session, until)
        response.set_cookie(
            f"{self._prefix}_{session[:8]}",
            f"{until}.{session}.{self._signature(session, until)}",
            LIFETIME_SECONDS,
            path=self._path,
            secure="https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto")),
            httponly=True,
        )
        for cookie in self._cookies(request)[MAX_COOKIES - 1 :]:
            response.set_cookie(cookie.name, "", 0, path=self._path)

    def sign_out(self, request: Request, response: Response) -> None:
        for cookie in self._valid_cookies(request):
            self._sessions.remove(cookie.session)
            response.set_cookie(cookie.name, "", 0, path=self._path)

    def _cookies(self, request: Request) -> list[_Cookie]:
        """The session cookies with this prefix, from any server on the host, newest first."""
        found = [
            _Cookie(int(parts[1]), name, parts[2], parts[3])
            for name, value in request.cookies.items()
            if re.fullmatch(f"{self._prefix}_[0-9a-f]{{8}}", name)
            and (parts := re.fullmatch(r"(\d{1,12})\.(\w+)\.(\w+)", value, re.ASCII))
        ]
        return sorted(found, reverse=True)

    def _valid_cookies(self, request: Request) -> list[_Cookie]:
        # The signature comes first, so that a stranger's request costs the store nothing.
        return [
            cookie
            for cookie in self._cookies(request)[:MAX_COOKIES]
            if _same(cookie.signature, self._signature(cookie.session, cookie.until))
            and time.time() < cookie.until
            and self._sessions.has(cookie.session)
        ]

    def _signature(self, session: str, until: int) -> str:
        return self._sign(f"{self._prefix} {session} {until}")

    def _sign(self, text: str) -> str:
        return hmac.new(self._token.encode(), text.encode(), "sha256").hexdigest()


async def read_form(request: Request) -> dict[str, str]:
    body = b""
    async for part in request.stream():
        if len(body := body + part) > MAX_FORM:
            raise HTTPException(413, "That is too long for this form.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _same(given: str, known: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), known.encode(errors="replace"))
