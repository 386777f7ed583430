"""Access logs in the combined and common formats: cutting files into parts, and reading lines."""

import gzip
import io
import re
import sys
import zlib
from array import array
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta, timezone
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import accumulate, islice
from typing import Any, NamedTuple, TextIO

from betimes.counter import addresses, agents, hits, salts
from betimes.counter.errors import CounterError
from betimes.counter.hits import NONE
from betimes.counter.sites import Site

PART_LINES = 5_000
"""What has been imported is recorded by parts, so this can never change."""

MAX_LINE = 32_768

_QUOTED = r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"'
_LINE = re.compile(
    rf"(\S+) \S+ [^\[]*+\[([^\]]{{17}}):\d\d ([-+]\d{{4}})\] {_QUOTED} (\d{{3}}) (?:\d+|-)"
    rf"(?: {_QUOTED} {_QUOTED}(?!\S)|\s*$)"
)
_MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split()  # noqa: SIM905
_ASSET = re.compile(
    r"\.(css|js|mjs|map|json|xml|txt|rss|atom|webmanifest|wasm|png|jpe?g|gif|svgz?|ico|webp|avif|bmp"
    r"|tiff?|woff2?|ttf|otf|eot|mp[34]|m4[av]|webm|og[gv]|wav|mov|avi|flv|swf|pdf|docx?|xlsx?|pptx?"
    r"|csv|zip|t?gz|bz2|xz|7z|rar|tar|jar|exe|dmg|iso|apk|deb|rpm)$",
    re.I,
)


class Part(NamedTuple):
    file: str
    first: int
    """The number of its first line."""
    before: bytes
    """A digest of all the file's earlier lines."""
    text: str
    is_unfinished: bool
    """Whether its last line has no newline, and so may still be being written."""


class Parsed(NamedTuple):
    file: str
    first: int
    name: str
    """Identifies this part of this log, however the file has grown or been renamed."""
    trail: str
    """Four hex digits for each line: a checksum of the part up to that line."""
    verdicts: list[str]
    hits: list[tuple[Any, ...] | None]
    """One for each line. A view has an unsalted identity where its visitor will be."""


def parts(file: str) -> Iterator[Part]:
    number, digest = 1, blake2b(digest_size=16)
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if file == "-" else stack.enter_context(open(file, "rb"))
            if raw.peek(2).startswith(b"\x1f\x8b"):
                raw = stack.enter_context(gzip.open(raw))
            lines = _lines(io.TextIOWrapper(raw, "utf-8-sig", "replace"))
            while batch := list(islice(lines, PART_LINES)):
                text = "".join(batch)
                yield Part(file, number, digest.digest(), text, not text.endswith("\n"))
                digest.update(text.encode())
                number += len(batch)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise CounterError(
            f"cannot read {file}{f' after line {number - 1:,}' * (number > 1)}: {reason}"
        ) from None


def _lines(stream: TextIO) -> Iterator[str]:
    read = partial(stream.readline, MAX_LINE)
    for line in iter(read, ""):
        if len(line) == MAX_LINE:
            while len(line) == MAX_LINE and not line.endswith("\n"):
                line = read()
            line = "(a line that is too long)\n"
        yield line


def parse(site: Site, mmdb: str | None, part: Part) -> Parsed:
    lines = part.text.removesuffix("\n").split("\n")
    matches = list(map(_LINE.match, lines))
    last = matches[-1]
    # A combined line that is cut off in the right place looks like a whole common one.
    if (
        part.is_unfinished
        and last
        and last[7] is None
        and any(each and each[7] for each in matches)
    ):
        matches[-1] = None
    reader = _Reader(site, mmdb)
    verdicts, found = zip(*map(reader.read, matches), strict=True)
    # A line counts only up to its status, so it is known again if its end was written later.
    marks = [line[: m.end(5)] if m else line for line, m in zip(lines, matches, strict=True)]
    if part.is_unfinished and verdicts[-1] == "rejected":
        marks.pop()
    checks = accumulate(
        map(str.encode, marks), lambda check, mark: zlib.crc32(mark, check), initial=0
    )
    trail = array("H", [check & 0xFFFF for check in checks][1:])
    name = blake2b(part.before + "".join(marks[:1]).encode(), digest_size=12).hexdigest()
    return Parsed(part.file, part.first, name, trail.tobytes().hex(), list(verdicts), list(found))


class _Reader:
    def __init__(self, site: Site, mmdb: str | None) -> None:
        self._site = site
        self._country_of = addresses.countries(mmdb)
        self._referrer = lru_cache(maxsize=None)(partial(hits.referrer_of, site=site.name))

    def read(self, line: re.Match[str] | None) -> tuple[str, tuple[Any, ...] | None]:
        if line is None:
            return "rejected", None
        site = self._site
        address, stamp, offset, request, status, referrer, agent = line.groups()
        if (when := _when(site.timezone, stamp, offset)) is None:
            return "rejected", None
        day, hour = when
        # The common format names no user agent, so there everyone passes for a person.
        kind = (NONE, NONE) if agent is None else _agent(agent)
        if kind is None:
            return "bots", hits.excluded(site.id, day, "bots")
        method, page, campaign, is_asset = (_short_page if len(request) < 300 else _page)(request)
        if is_asset:
            return "assets", None
        if method != "GET" or not (status[0] == "2" or status == "304"):
            return "unsuccessful", None
        referrer = self._referrer(referrer or "")
        if site.blocks(referrer):
            return "bots", hits.excluded(site.id, day, "spam")
        identity, country = self._identify(address, agent or "")
        details = (hour, page, referrer, campaign, country, NONE, *kind, NONE)
        return "counted", (site.id, day, "view", identity, *details)

    def _identify(self, text: str, agent: str) -> tuple[bytes, str]:
        address = addresses.normalize(text)
        identity = salts.identity(self._site.name, address or text, agent[: agents.MAX_AGENT])
        return identity, self._country_of(address) if address else NONE


def _agent(agent: str) -> tuple[str, str] | None:
    return agents.browser_and_os("" if agent == "-" else agent[: agents.MAX_AGENT])


def _page(request: str) -> tuple[str, str, str, bool]:
    method, _, rest = request.partition(" ")
    url = rest.rpartition(" HTTP/")[0] or rest
    if "\\" in url:
        url = url.replace("\\x", "%").replace('\\"', '"')
    page, campaign = hits.page_of(url)
    return method, page, campaign, bool(_ASSET.search(page))


_short_page = lru_cache(maxsize=20_000)(_page)


@lru_cache(maxsize=4_096)
def _when(zone: str, stamp: str, offset: str) -> tuple[str, str] | None:
    """From `10/Oct/2030:13:55` and `-0700`, whatever the machine's language."""
    try:
        east = timedelta(hours=int(offset[:3]), minutes=int(offset[0] + offset[3:]))
        month = _MONTHS.index(stamp[3:6]) + 1
        fields = int(stamp[7:11]), month, int(stamp[:2]), int(stamp[12:14]), int(stamp[15:])
        moment = datetime(*fields, tzinfo=timezone(east))
        return hits.day_and_hour(zone, int(moment.timestamp()) // 60)
    except (ValueError, OverflowError):
        return None
