"""A hit, and the functions that reduce a request or a log line to values with nothing private."""

import re
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Literal
from urllib.parse import parse_qsl, unquote
from zoneinfo import ZoneInfo

import msgspec

from betimes.counter.sites import host_of

NONE = "(none)"
MAX_PATH = 300
MAX_LABEL = 100

DETAILS = ("hour", "page", "referrer", "campaign", "country", "screen", "browser", "os", "language")

Kind = Literal["view", "goal", "bots", "prefetches", "spam"]
Day = Annotated[str, msgspec.Meta(pattern=r"^\d{4}-\d\d-\d\d$")]

Signed = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

Hit = tuple[Signed, Day, Kind, Signed, str, str, str, str, str, str, str, str, str]
"""The site, the day, the kind, the visitor, and `DETAILS`. A goal's name is in place of the page.

Spooled jobs hold these, so a later release must still read this form.
"""

_URL = re.compile(r"(?:[a-zA-Z][\w+.-]*://[^/?#]*)?([^?#;]*)[^?#]*(?:\?([^#]*))?(#!?/[^?&]*)?")
_SCREEN = re.compile(r"(\d{2,5})[x,](\d{2,5})", re.ASCII)
_LANGUAGE = re.compile(r" *([a-zA-Z]{2,3})\b")


def excluded(site: int, day: str, kind: Kind) -> Hit:
    """A hit that is not a person's visit. The reports keep only the number of these."""
    return (site, day, kind, 0, "", "", "", "", "", "", "", "", "")


def label(text: str, limit: int = MAX_LABEL) -> str:
    text = text[:limit]
    return text if text.isprintable() else "".join(c if c.isprintable() else "\ufffd" for c in text)


def page_of(url: str) -> tuple[str, str]:
    """The page and the campaign. Of a query, only the campaign's name is kept."""
    found = _URL.match(url)
    assert found is not None
    path, query, route = found.groups("")
    campaign = ""
    if "utm_" in query:
        tags = dict(parse_qsl(query))
        campaign = label(tags.get("utm_campaign") or tags.get("utm_source", "")).strip()
    page = unquote(path + route)
    return label(page if page.startswith("/") else f"/{page}", MAX_PATH), campaign or NONE


def referrer_of(url: str, site: str) -> str:
    """Only the referring site's host, since a path could be private."""
    return _referrer("/".join(url.split("/", 3)[:3]).partition("?")[0][:MAX_PATH], site)


@lru_cache(maxsize=10_000)
def _referrer(origin: str, site: str) -> str:
    host = host_of(origin)
    return NONE if host is None or host == site else host


def screen_of(text: str) -> str:
    return f"{found[1]}x{found[2]}" if (found := _SCREEN.fullmatch(text)) else NONE


def language_of(accepted: str) -> str:
    return found[1].lower() if (found := _LANGUAGE.match(accepted)) else NONE


@lru_cache(maxsize=4_096)
def day_and_hour(timezone: str, minute: int) -> tuple[str, str]:
    """`minute` counts from 1970. The hour has its UTC offset, so a repeated hour is told apart."""
    local = datetime.fromtimestamp(minute * 60, ZoneInfo(timezone)).isoformat()
    return local[:10], f"{local[:13]}:00{local[19:25]}"
