"""One attempt to deliver a webhook."""

from collections.abc import Callable
from email.utils import parsedate_to_datetime

import aiohttp
import msgspec
from yarl import URL

from betimes.model.clock import DAY, SECOND
from betimes.model.job import rfc3339
from betimes.model.retries import DEFAULT_BACKOFF, Fail, Retry
from betimes.model.times import to_datetime
from betimes.model.urls import with_urls_masked, without_secrets
from betimes.store import Claim, Store
from betimes.webhooks import addresses, signing
from betimes.webhooks.connections import Answer, Connections, NotHttp, Refused
from betimes.webhooks.hosts import Policy

TIMEOUT_SECONDS = 15
QUOTED_CHARACTERS = 200
"""How many characters of a receiver's answer an error repeats."""


class Sender:
    """What all deliveries share: the store's id, secrets and host policy, as last read."""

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
            self.policy = Policy.of(settings)
            self._settings = settings


class Origin:
    """The deliveries to one scheme, host and port. Use it on one event loop."""

    def __init__(self, sender: Sender, origin: str, *, is_trusted: bool) -> None:
        """A trusted origin is the operator's choice, so it is refused only if withdrawn."""
        self._sender = sender
        self._url = URL(origin)
        self._is_trusted = is_trusted
        self._policy = sender.policy
        self._pools: dict[str | None, Connections] = {}
        """One for each `allowed_hosts`, so that no job reuses a connection that it may not open."""

    async def deliver(self, claim: Claim) -> dict[str, int]:
        if self._policy is not self._sender.policy:
            self._policy = self._sender.policy
            await self._close([key for key, pool in self._pools.items() if not pool.are_allowed()])
        result = "unreachable"
        try:
            status, retry_after, text = await self._post(claim)
            result = f"{min(status // 100, 5)}xx" if status >= 200 else result
        except TimeoutError:
            result = "timeout"
            raise Retry(reason=f"{self._url} did not answer within {TIMEOUT_SECONDS} s") from None
        except Refused as refusal:
            result = "refused"
            raise Fail(str(refusal)) from None
        except NotHttp as answer:
            reason = f"{self._url} gave an answer that is not HTTP: {_quote(answer.text, claim)}"
            raise Retry(reason=reason) from None
        except aiohttp.InvalidURL:
            raise Fail(f"{self._url} is not an address that can be connected to") from None
        except aiohttp.ClientError as error:
            cause = with_urls_masked(str(error.__cause__ or error)) or type(error).__name__
            raise Retry(reason=f"{self._url} could not be reached: {cause}") from None
        finally:
            self._sender.count(result)
        if 200 <= status < 300:
            return {"status": status}
        reason = f"{self._url} answered {status} {_quote(text, claim)}"
        if status == 410:
            raise Fail(reason)
        asked = seconds_asked(retry_after, self._sender.clock.now() / SECOND)
        raise Retry(max(asked, DEFAULT_BACKOFF(claim.attempt) / SECOND), reason)

    async def close(self) -> None:
        await self._close(list(self._pools))

    async def _close(self, keys: list[str | None]) -> None:
        # All are dropped before the first wait, in which another delivery could pick one.
        for pool in [self._pools.pop(key) for key in keys]:
            await pool.close()

    async def _post(self, claim: Claim) -> Answer:
        sender = self._sender
        due_at = rfc3339(to_datetime(claim.due_at))
        body = msgspec.json.encode(
            {"type": claim.task, "timestamp": due_at, "data": msgspec.Raw(claim.payload)}
        )
        # A restored store gives ids out again, and the stamp keeps their messages apart.
        stamp = "" if claim.stamp is None else f"_{claim.stamp}"
        message_id = f"msg_{sender.store_id}_{claim.id}{stamp}"
        headers = signing.signed_headers(sender.secrets, message_id, sender.clock.now(), body)
        url = addresses.as_written(claim.url or "")
        return await self._pool(claim.allowed_hosts).post(url, body, headers, TIMEOUT_SECONDS)

    def _pool(self, allowed_hosts: str | None) -> Connections:
        if (pool := self._pools.get(allowed_hosts)) is None:
            own = addresses.EVERYWHERE if self._is_trusted else addresses.parse_rules(allowed_hosts)
            pool = self._pools[allowed_hosts] = Connections(
                lambda candidates: self._policy.refusal(own, self._url, candidates)
            )
        return pool


def _quote(answer: bytes, claim: Claim) -> str:
    # Masked before it is cut, or the start of a secret could be left.
    text = without_secrets(
        answer[: 5 * QUOTED_CHARACTERS].decode(errors="replace"), claim.url or ""
    )
    return repr(text[:QUOTED_CHARACTERS])


def seconds_asked(retry_after: str, now: float) -> float:
    """The wait that a `Retry-After` header asks for, up to a day. 0 if it is malformed."""
    try:
        if retry_after.isdecimal():
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - now
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), DAY / SECOND)
