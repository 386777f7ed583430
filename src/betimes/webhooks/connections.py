"""Posting to a receiver, over connections that are checked before they are opened."""

import asyncio
import re
import socket
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from ipaddress import ip_address
from typing import Any, NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError
from yarl import URL

from betimes.webhooks.addresses import Address

MAX_RESPONSE = 65_536

# Shorter than the 5 s after which common servers drop an idle connection.
_KEEP_ALIVE_SECONDS = 4
_HEADERS = {
    "content-type": "application/json",
    "user-agent": "Betimes",
    "accept-encoding": "identity",
}
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([1-9]\d\d)[ \r\n]")
_HEADERS_END = re.compile(rb"\n\r?\n")
_RETRY_AFTER = re.compile(rb"\nretry-after:([^\n]*)\n", re.IGNORECASE)

_received: ContextVar[bytearray] = ContextVar("received")
"""The first bytes of the answer to this task's request."""


class Answer(NamedTuple):
    status: int
    retry_after: str
    text: bytes


class NotHttp(Exception):
    def __init__(self, text: bytes) -> None:
        self.text = text


class Refused(Exception):
    """None of the host's addresses may be connected to."""


class Connections:
    """Kept-alive connections to one origin, for jobs that may all reach the same addresses."""

    def __init__(self, refusal: Callable[[list[Address]], str | None]) -> None:
        """`refusal` says why none of some addresses may be connected to, or None if one may."""
        self._refusal = refusal
        self._opened: set[Address] = set()
        self._refused: set[Address] = set()
        connector = aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS, socket_factory=self._open_socket
        )
        # aiohttp has no public way to see an answer that it could not parse.
        recorder: type[ResponseHandler] = _Recorder
        connector._factory = partial(recorder, loop=asyncio.get_running_loop())
        self._session = aiohttp.ClientSession(
            connector=connector,
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(),
        )

    def are_allowed(self) -> bool:
        """Whether every address that has been connected to may still be reached."""
        return not any(self._refusal([address]) for address in self._opened)

    async def post(self, url: URL, body: bytes, headers: dict[str, str], timeout: float) -> Answer:
        """Once a status has come, it is the answer, however malformed or late the rest may be."""
        _received.set(received := bytearray())
        response, text = None, b""
        try:
            async with asyncio.timeout(timeout):
                response = await self._session.post(
                    url, data=body, headers=headers, allow_redirects=False
                )
                # The body is read only to quote it and reuse the connection.
                content = response.content
                while not content.at_eof() and len(text) < MAX_RESPONSE:
                    text += await content.read(MAX_RESPONSE - len(text))
        except (TimeoutError, aiohttp.ClientError, HttpProcessingError) as error:
            if response is None:
                return self._salvage(bytes(received), error)
        finally:
            if response is not None:
                response.release()
        return Answer(response.status, response.headers.get("retry-after", ""), text)

    async def close(self) -> None:
        await self._session.close()

    def _salvage(self, received: bytes, error: Exception) -> Answer:
        if answer := _read_loosely(received):
            return answer
        if received and not isinstance(error, TimeoutError):
            raise NotHttp(received)
        is_blocked = isinstance(error.__cause__, _Blocked) and not self._opened
        if is_blocked and (reason := self._refusal(list(self._refused))):
            raise Refused(reason)
        raise error

    def _open_socket(self, found: tuple[Any, ...]) -> socket.socket:
        """Check the resolved address that is about to be connected to, so DNS cannot mislead."""
        family, kind, protocol, _, (text, *_) = found
        if self._refusal([address := ip_address(text)]):
            self._refused.add(address)
            raise _Blocked("one of its addresses is private or withdrawn")
        self._opened.add(address)
        return socket.socket(family, kind, protocol)


class _Blocked(OSError):
    """An OSError, so that the host's other addresses are still tried."""


class _Recorder(ResponseHandler):
    """Keeps the start of each answer, which aiohttp drops if it dislikes a header or a chunk."""

    _start: bytearray | None = None

    def set_response_params(self, **params: Any) -> None:
        # aiohttp calls this in the request's task, before it sends the request.
        self._start = _received.get()
        super().set_response_params(**params)

    def data_received(self, data: bytes) -> None:
        if self._start is not None:
            self._start += data[: MAX_RESPONSE - len(self._start)]
        super().data_received(data)


def _read_loosely(received: bytes) -> Answer | None:
    """The first final status in an answer that is malformed, oversized or unfinished."""
    start = 0
    while line := _STATUS_LINE.match(received, start):
        end = _HEADERS_END.search(received, start)
        body_at = end.end() if end else len(received)
        if (status := int(line[1])) >= 200:
            header = _RETRY_AFTER.search(received, start, body_at)
            retry_after = header[1].strip().decode("latin-1") if header else ""
            return Answer(status, retry_after, received[body_at:])
        start = body_at
    return None
