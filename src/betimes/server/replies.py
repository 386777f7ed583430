"""Reading request bodies and sending JSON, on bare ASGI."""

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from betimes.model.errors import TooLarge

MAX_BODY = 16 << 20

_ALWAYS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Reply:
    """A JSON response, and an ASGI application that sends it. An error's is a problem document."""

    __slots__ = ("_headers", "json", "status")

    def __init__(self, content: object, status: int = 200, **headers: str) -> None:
        self.status = status
        self.json = msgspec.json.encode(content)
        media_type = b"application/json" if status < 400 else b"application/problem+json"
        self._headers = [(b"content-type", media_type), *_ALWAYS]
        for name, value in headers.items():
            self._headers.append((name.replace("_", "-").encode(), value.encode()))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status, "headers": self._headers})
        await send({"type": "http.response.body", "body": self.json + b"\n"})


async def read_body(headers: dict[bytes, bytes], receive: Receive) -> bytes:
    declared = headers.get(b"content-length", b"")
    size = int(declared) if declared.isdigit() else 0
    body = bytearray()
    while size <= MAX_BODY:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        size = max(size, len(body))
        if size <= MAX_BODY and not message.get("more_body"):
            if len(body) < size:
                raise ClientDisconnect
            return bytes(body)
    raise TooLarge("the request's body is over the limit of 16 MiB")
