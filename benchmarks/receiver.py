"""A webhook receiver that costs little, so that the sender is what is measured.

Run it with `-m`, a port, and the secret if deliveries must be signed.
"""

import asyncio
import base64
import hmac
import re
import sys
from typing import cast

import uvloop

from benchmarks.peers.record import record

CHECKED_ONE_IN = 50
_LENGTH = re.compile(rb"(?i)content-length: (\d+)")
_NUMBER = re.compile(rb'"number":(\d+)')


class _Connection(asyncio.Protocol):
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._unread = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._unread += data
        head, gap, body = self._unread.partition(b"\r\n\r\n")
        if gap and len(body) >= int(_LENGTH.findall(head)[0]):
            self._unread = b""
            number = int(_NUMBER.findall(body)[0])
            if not self._key or number % CHECKED_ONE_IN or self._is_signed(head, body):
                record(number)
            self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    def _is_signed(self, head: bytes, body: bytes) -> bool:
        fields = dict(re.findall(rb"webhook-(\w+): (\S+)", head))
        content = b".".join([fields.get(b"id", b""), fields.get(b"timestamp", b""), body])
        digest = base64.b64encode(hmac.digest(self._key, content, "sha256"))
        return fields.get(b"signature") == b"v1," + digest


async def _serve(port: str, secret: str = "") -> None:
    key = base64.b64decode(secret.removeprefix("whsec_"))
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(key), "127.0.0.1", int(port))
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(*sys.argv[1:]))
