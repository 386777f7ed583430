"""`/hit.gif`: a request becomes a hit, and is answered once that is on disk."""

import asyncio
import time
from collections.abc import Sequence
from urllib.parse import unquote_plus

from starlette.types import Scope

from betimes import StoreBusy
from betimes.counter import agents, hits, salts, sites
from betimes.counter.addresses import Proxies, countries
from betimes.counter.engine import HITS_PER_JOB, Engine
from betimes.counter.hits import Hit
from betimes.counter.memo import Memo
from betimes.counter.sites import Site

MAX_QUERY = 8_192
MOST_WAITING = 20_000

_PURPOSES = frozenset((b"sec-purpose", b"purpose", b"x-purpose", b"x-moz"))


class Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Collector:
    def __init__(self, engine: Engine, trusted: Sequence[str], mmdb: str | None) -> None:
        self.proxies = Proxies(trusted)
        self.sites = Memo(self._find_site, 1)
        self._engine = engine
        self._country_of = countries(mmdb)
        self._salts = Memo(self._use_salt, 600)
        self._waiting: list[tuple[Hit, asyncio.Future[None]]] = []
        self._spooling: asyncio.Task[None] | None = None

    async def collect(self, scope: Scope) -> None:
        query = _parse(scope["query_string"])
        if not (name := query.get("site")):
            raise Refused(400, "site is missing")
        if (site := await self.sites.get(name[:300])) is None:
            raise Refused(404, "this site is not counted here")
        # A HEAD is nobody's visit.
        if scope["method"] == "HEAD":
            return
        if len(self._waiting) >= MOST_WAITING:
            raise StoreBusy("too many hits are waiting for the store")
        hit = await self._read(site, query, scope)
        stored = asyncio.get_running_loop().create_future()
        self._waiting.append((hit, stored))
        if self._spooling is None:
            self._spooling = asyncio.create_task(self._spool())
        await stored

    async def _read(self, site: Site, query: dict[str, str], scope: Scope) -> Hit:
        headers = dict(scope["headers"])
        day, hour = hits.day_and_hour(site.timezone, int(time.time()) // 60)
        agent = headers.get(b"user-agent", b"")[: agents.MAX_AGENT].decode("latin-1")
        if (browser_and_os := agents.browser_and_os(agent)) is None:
            return hits.tallied(site.id, day, "bots")
        if not _PURPOSES.isdisjoint(headers):
            return hits.tallied(site.id, day, "prefetches")
        referrer = hits.referrer_of(query.get("ref", ""), site.name)
        if site.blocks(referrer):
            return hits.tallied(site.id, day, "spam")
        # With no script, only the image's own Referer tells which page it is on.
        url = query.get("path") or headers.get(b"referer", b"")[:MAX_QUERY].decode(errors="replace")
        page, campaign = hits.page_of(url)
        goal = hits.label(query.get("goal", "")).strip()
        address = self.proxies.client(scope["client"][0], scope["headers"])
        salt = await self._salts.get((site.id, day))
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
            hits.screen_of(query.get("screen", "")),
            *browser_and_os,
            hits.language_of(headers.get(b"accept-language", b"")[:20].decode("latin-1")),
        )

    async def _spool(self) -> None:
        """The hits that arrive during one commit share the next, and its job."""
        while group := self._waiting:
            self._waiting, failure = [], None
            try:
                await asyncio.to_thread(self._store, [hit for hit, _ in group])
            except Exception as error:
                failure = error
            for _, stored in group:
                if not stored.done():
                    stored.set_result(None) if failure is None else stored.set_exception(failure)
        self._spooling = None

    def _store(self, group: list[Hit]) -> None:
        self._engine.app.enqueue_many(
            self._engine.spool.prepare(list(map(list, group[start : start + HITS_PER_JOB])))
            for start in range(0, len(group), HITS_PER_JOB)
        )

    def _find_site(self, name: str) -> Site | None:
        with self._engine.database.read() as db:
            return sites.find(db, name)

    def _use_salt(self, key: tuple[int, str]) -> bytes:
        with self._engine.database.write() as db:
            return salts.use(db, *key)


def _parse(query: bytes) -> dict[str, str]:
    """The first of each name counts, since an unescaped path may bring its own after it."""
    if len(query) > MAX_QUERY:
        raise Refused(414, f"the query is over {MAX_QUERY:,} bytes")
    pairs = [pair.partition("=") for pair in reversed(query.decode(errors="replace").split("&"))]
    return {
        name: unquote_plus(value) if "%" in value or "+" in value else value
        for name, _, value in pairs
    }
