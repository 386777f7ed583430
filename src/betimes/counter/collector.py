"""`/hit.gif`: requests become hits, and are answered once those are on disk.

The requests that arrive during one commit are read together, which halves the cost of reading
them, and share the next commit and its job.
"""

import logging
import time
from collections.abc import Awaitable, Sequence
from functools import lru_cache
from urllib.parse import unquote_plus

from starlette.types import Scope

from betimes import StoreError
from betimes.batcher import AsyncBatcher
from betimes.counter import agents, hits, salts, sites
from betimes.counter.addresses import Proxies, countries
from betimes.counter.hits import Hit
from betimes.counter.jobs import CounterJobs
from betimes.counter.sites import Site

log = logging.getLogger("betimes")

MAX_QUERY = 8_192
MAX_BATCH = 2_000
SITE_CACHE_SECONDS = 1

Refusal = tuple[int, str]

_NO_SITE = (400, "site is missing")
_UNKNOWN = (404, "this site is not counted here")
_TOO_LONG = (414, f"the query is over {MAX_QUERY:,} bytes")
_NOT_STORED = (503, "the hit could not be stored")

_PURPOSES = frozenset((b"sec-purpose", b"purpose", b"x-purpose", b"x-moz"))


class Collector:
    def __init__(self, jobs: CounterJobs, trusted: Sequence[str], mmdb: str | None) -> None:
        self.proxies = Proxies(trusted)
        self._jobs = jobs
        self._country_of = countries(mmdb)
        self._sites: dict[str, tuple[Site, float]] = {}
        self._salts: dict[tuple[int, str], bytes] = {}
        self._salts_at = 0.0
        self._batcher = AsyncBatcher(self._store_or_refuse, MAX_BATCH)

    def collect(self, scope: Scope) -> Awaitable[Refusal | None]:
        return self._batcher.submit(scope)

    def _store_or_refuse(self, scopes: list[Scope]) -> Sequence[Refusal | None]:
        try:
            return self._store(scopes)
        except Exception as error:
            is_bug = not isinstance(error, StoreError)
            log.error("%d hits were not stored: %s", len(scopes), error, exc_info=is_bug)
            return [_NOT_STORED] * len(scopes)

    def _store(self, scopes: list[Scope]) -> list[Refusal | None]:
        queries = [_parse(scope["query_string"][:MAX_QUERY]) for scope in scopes]
        known = self._find_sites({query.get("site", "") for query in queries})
        minute = int(time.time()) // 60
        refusals: list[Refusal | None] = []
        spooled = []
        for scope, query in zip(scopes, queries, strict=True):
            refusal = None
            if len(scope["query_string"]) > MAX_QUERY:
                refusal = _TOO_LONG
            elif (site := known.get(name := query.get("site", ""))) is None:
                refusal = _UNKNOWN if name else _NO_SITE
            elif scope["method"] == "GET":
                try:
                    spooled.append(self._read(site, query, scope, minute))
                except (ValueError, LookupError):
                    log.exception("a hit could not be read")
                    refusal = _NOT_STORED
            refusals.append(refusal)
        if spooled:
            self._jobs.spool(spooled)
        return refusals

    def _read(self, site: Site, query: dict[str, str], scope: Scope, minute: int) -> Hit:
        headers = dict(scope["headers"])
        day, hour = hits.day_and_hour(site.timezone, minute)
        agent = headers.get(b"user-agent", b"")[: agents.MAX_AGENT].decode("latin-1")
        if (browser_and_os := agents.browser_and_os(agent)) is None:
            return hits.excluded(site.id, day, "bots")
        if not _PURPOSES.isdisjoint(headers):
            return hits.excluded(site.id, day, "prefetches")
        referrer = _referrer(query.get("ref", "")[: hits.MAX_PATH], site.name)
        if site.blocks(referrer):
            return hits.excluded(site.id, day, "spam")
        if path := query.get("path"):
            page, campaign = _page(path) if len(path) <= hits.MAX_PATH else _page.__wrapped__(path)
        else:
            # With no script, only the image's own Referer tells which page it is on.
            url = headers.get(b"referer", b"")[:MAX_QUERY].decode(errors="replace")
            page, campaign = hits.page_of(url)
        goal = query.get("goal") and hits.label(unquote_plus(query["goal"])).strip()
        address = self.proxies.client(scope["client"][0], scope["headers"])
        salt = self._salts.get((site.id, day)) or self._use_salt(site.id, day)
        return (
            site.id,
            day,
            "goal" if goal else "view",
            salts.visitor(salt, salts.identity(site.name, address, agent)),
            hour,
            goal or page,
            referrer,
            campaign,
            self._country_of(address),
            _screen(query.get("screen", "")[:20]),
            *browser_and_os,
            _language(headers.get(b"accept-language", b"")[:8]),
        )

    def _find_sites(self, names: set[str]) -> dict[str, Site]:
        now = time.monotonic()
        if now - self._salts_at > salts.REFRESH_SECONDS:
            self._salts, self._sites, self._salts_at = {}, {}, now
        if stale := [n for n in names if n not in self._sites or self._sites[n][1] < now]:
            with self._jobs.database.read() as db:
                for name in stale:
                    self._sites.pop(name, None)
                    if len(name) < 300 and (site := sites.find(db, unquote_plus(name))):
                        self._sites[name] = (site, now + SITE_CACHE_SECONDS)
        found = {name: self._sites[name][0] for name in names if name in self._sites}
        # Callers can spell one site in any number of ways, so the cache needs a limit.
        if len(self._sites) > 100_000:
            self._sites = {}
        return found

    def _use_salt(self, site: int, day: str) -> bytes:
        with self._jobs.database.write() as db:
            salt = salts.use(db, site, day)
        self._salts[site, day] = salt
        return salt


def _parse(query: bytes) -> dict[str, str]:
    """Values stay quoted. A name's first value wins, as an unquoted path may repeat the name."""
    pairs = reversed(query.decode(errors="replace").split("&"))
    return dict([pair.partition("=")[::2] for pair in pairs])


@lru_cache(maxsize=10_000)
def _page(quoted: str) -> tuple[str, str]:
    return hits.page_of(unquote_plus(quoted))


@lru_cache(maxsize=10_000)
def _referrer(quoted: str, site: str) -> str:
    return hits.referrer_of(unquote_plus(quoted), site)


@lru_cache(maxsize=1_000)
def _screen(quoted: str) -> str:
    return hits.screen_of(unquote_plus(quoted))


@lru_cache(maxsize=1_000)
def _language(accepted: bytes) -> str:
    return hits.language_of(accepted.decode("latin-1"))
