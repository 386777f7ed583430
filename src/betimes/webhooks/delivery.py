"""One attempt to deliver a webhook."""

import asyncio
import socket
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from functools import lru_cache
from ipaddress import ip_address
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from betimes.clock import DAY, SECOND
from betimes.job import rfc3339
from betimes.retries import DEFAULT_BACKOFF, Fail, Retry
from betimes.store import Claim, Store
from betimes.times import to_datetime
from betimes.webhooks import addresses, signing

TIMEOUT = 15
MAX_RESPONSE = 65_536

# Shorter than the 5 s after which common servers drop an idle connection.
_KEEP_ALIVE = 4
_HEADERS = {
    "content-type": "application/json",
    "user-agent": "Betimes",
    "accept-encoding": "identity",
}


class Sender:
    """What all deliveries share, as the store last had it."""

    def __init__(self, store: Store, count: Callable[[str], None]) -> None:
        """`count` is told the result of each delivery."""
        self.count = count
        self.clock = store.clock
        self._store = store
        self._settings: dict[str, str] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take up a rotated secret or a changed list of hosts."""
        settings = self._store.settings()
        if settings != self._settings:
            self.store_id = settings["store_id"]
            self.secrets = signing.stored_secrets(self._store)
            self.rules = addresses.published_rules(settings)
            self._settings = settings


class Origin:
    """The connections to one scheme, host and port. Use it on one event loop."""

    def __init__(self, sender: Sender, origin: str, *, is_trusted: bool) -> None:
        self._sender = sender
        self._url = URL(origin)
        self._is_trusted = is_trusted
        self._rules = sender.rules
        self._session: aiohttp.ClientSession | None = None
        self._addresses: set[str] = set()

    async def deliver(self, claim: Claim) -> dict[str, int]:
        if not self._is_trusted and self._rules is not self._sender.rules:
            self._rules = self._sender.rules
            if not all(map(self._may_reach, self._addresses)):
                # The operator has withdrawn an address, so connections to it must go too.
                await self.close()
        result = "unreachable"
        try:
            status, retry_after, text = await self._post(claim)
            result = f"{min(status // 100, 5)}xx" if status >= 200 else result
        except TimeoutError:
            result = "timeout"
            raise Retry(reason=f"{self._url} did not answer within {TIMEOUT} s") from None
        except aiohttp.InvalidURL:
            raise Fail(f"{self._url} is not an address that can be connected to") from None
        except aiohttp.ClientError as error:
            if isinstance(error.__cause__, _Refused) and not self._addresses:
                result = "refused"
                raise Fail(addresses.refusal(self._url)) from None
            raise Retry(reason=f"{self._url} could not be reached: {_reason(error)}") from None
        finally:
            self._sender.count(result)
        if 200 <= status < 300:
            return {"status": status}
        reason = f"{self._url} answered {status} {text[:200].decode(errors='replace')!r}"
        if status == 410:
            raise Fail(reason)
        asked = seconds_asked(retry_after, self._sender.clock.now() / SECOND)
        raise Retry(max(asked, DEFAULT_BACKOFF(claim.attempt) / SECOND), reason)

    async def close(self) -> None:
        session, self._session = self._session, None
        self._addresses = set()
        if session is not None:
            await session.close()

    async def _post(self, claim: Claim) -> tuple[int, str, bytes]:
        sender = self._sender
        due_at = rfc3339(to_datetime(claim.due_at))
        body = msgspec.json.encode(
            {"type": claim.task, "timestamp": due_at, "data": msgspec.Raw(claim.payload)}
        )
        message_id = f"msg_{sender.store_id}_{claim.id}"
        headers = signing.signed_headers(sender.secrets, message_id, sender.clock.now(), body)
        response, text = None, b""
        try:
            async with asyncio.timeout(TIMEOUT):
                response = await self._connect().post(
                    _parsed(claim.url or ""), data=body, headers=headers, allow_redirects=False
                )
                content = response.content
                while not content.at_eof() and len(text) < MAX_RESPONSE:
                    text += await content.read(MAX_RESPONSE - len(text))
        except (TimeoutError, aiohttp.ClientError):
            # The status is the answer. The body is read only to quote it and reuse the connection.
            if response is None:
                raise
        finally:
            if response is not None:
                response.release()
        return response.status, response.headers.get("retry-after", ""), text

    def _connect(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, keepalive_timeout=_KEEP_ALIVE, socket_factory=self._open_socket
                ),
                headers=_HEADERS,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(),
            )
        return self._session

    def _open_socket(self, found: tuple[Any, ...]) -> socket.socket:
        """The guard. It sees the very address that is about to be connected to."""
        family, kind, protocol, _, (address, *_) = found
        if not self._is_trusted and not self._may_reach(address):
            raise _Refused(addresses.refusal(self._url))
        self._addresses.add(address)
        return socket.socket(family, kind, protocol)

    def _may_reach(self, address: str) -> bool:
        host, port = self._url.raw_host or "", self._url.port or 0
        return addresses.may_connect(self._sender.rules, host, ip_address(address), port)


_parsed = lru_cache(maxsize=256)(URL)


class _Refused(OSError):
    """An OSError, so that the host's other addresses are still tried."""


def _reason(error: aiohttp.ClientError) -> str:
    # The text of a response error would repeat the URL, whose query may be a secret.
    if isinstance(error, aiohttp.ClientResponseError):
        return f"its answer is not HTTP ({error.message[:200]!r})"
    return str(error.__cause__ or error) or type(error).__name__


def seconds_asked(retry_after: str, now: float) -> float:
    """The wait that a `Retry-After` header asks for, up to a day. Nonsense asks for none."""
    try:
        if retry_after.isdecimal():
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - now
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), DAY / SECOND)
