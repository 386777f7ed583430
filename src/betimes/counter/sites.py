"""The sites that are counted."""

import re
from collections.abc import Collection
from datetime import date, datetime
from html import escape
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import msgspec

from betimes.counter.database import Db, as_json
from betimes.counter.errors import CounterError

MAX_TEXT = 300

_HOST = re.compile(r"[a-z0-9_]([a-z0-9_.-]{0,251}[a-z0-9])?")


class Site(msgspec.Struct, frozen=True, kw_only=True):
    id: int = 0
    name: str = ""
    timezone: str = "UTC"
    public: bool = False
    badge: bool = False
    listed: bool = False
    description: str = ""
    category: str = ""
    blocked: frozenset[str] = frozenset()
    """Referrers whose hits are spam. Each covers its subdomains."""

    def today(self) -> date:
        return datetime.now(ZoneInfo(self.timezone)).date()

    def blocks(self, referrer: str) -> bool:
        if not self.blocked:
            return False
        labels = referrer.split(".")
        return any(".".join(labels[start:]) in self.blocked for start in range(len(labels)))


def host_of(text: str) -> str | None:
    """A name or a URL as a host in canonical form: lower case, ASCII, and with no `www.`."""
    try:
        host = urlsplit(text.strip() if "//" in text else f"//{text.strip()}").hostname or ""
        host = host.encode("idna").decode().removeprefix("www.").removesuffix(".")
    except ValueError:
        return None
    return host if _HOST.fullmatch(host) else None


def check_host(text: str) -> str:
    if (host := host_of(text)) is None:
        raise CounterError(f"{text[:80]!r} is not a host name such as example.com")
    return host


def find(db: Db, name: str) -> Site | None:
    rows = db.rows("SELECT * FROM {counter}sites WHERE name = ?", host_of(name) or "")
    return _site(*rows[0]) if rows else None


def get(db: Db, name: str) -> Site:
    if (site := find(db, name)) is None:
        raise CounterError(
            f"there is no site {name[:80]!r}; add it with `betimes counter add-site`"
        )
    return site


def every(db: Db) -> list[Site]:
    return [_site(*row) for row in db.rows("SELECT * FROM {counter}sites ORDER BY name")]


def lock(db: Db, ids: Collection[int]) -> set[int]:
    """Lock sites before changing their counts. Returns those that still exist."""
    sql = """
    SELECT id FROM {counter}sites WHERE id IN (SELECT CAST(key AS bigint) FROM {pairs})
    ORDER BY id {locked}
    """
    return {id for (id,) in db.rows(sql, as_json(dict.fromkeys(ids)))}


def add(db: Db, name: str, **options: Any) -> Site:
    host = check_host(name)
    sql = "INSERT INTO {counter}sites (name, options) VALUES (?, ?) ON CONFLICT DO NOTHING"
    if not db.change(sql, host, "{}"):
        raise CounterError(f"{host} is a site already; see `betimes counter change-site`")
    return change(db, host, **options)


def change(
    db: Db, name: str, block: Collection[str] = (), unblock: Collection[str] = (), **options: Any
) -> Site:
    lock(db, [get(db, name).id])
    site = get(db, name)
    blocked = (site.blocked | set(map(check_host, block))) - set(map(check_host, unblock))
    site = msgspec.structs.replace(site, blocked=blocked, **options)
    try:
        ZoneInfo(site.timezone)
    except (KeyError, ValueError, OSError):
        raise CounterError(f"{site.timezone!r} is not a time zone such as Asia/Almaty") from None
    for text in (site.description, site.category):
        if len(text) > MAX_TEXT or not text.isprintable():
            raise CounterError(f"{text[:80]!r} is not one line of up to {MAX_TEXT} characters")
    db.change("UPDATE {counter}sites SET options = ? WHERE id = ?", as_json(site), site.id)
    return site


def snippet(site: Site, url: str) -> str:
    base = escape(url.rstrip("/"))
    lines = [
        f'<script defer src="{base}/count.js" data-site="{site.name}"></script>',
        f'<noscript><img src="{base}/hit.gif?site={site.name}" alt="" width="1" height="1"'
        ' style="position:absolute" referrerpolicy="no-referrer-when-downgrade"></noscript>',
    ]
    if site.badge:
        lines.append(f'<img src="{base}/badge.svg?site={site.name}" alt="Visit counter">')
    return "\n".join(lines)


def _site(id: int, name: str, options: str) -> Site:
    return msgspec.structs.replace(msgspec.json.decode(options, type=Site), id=id, name=name)
