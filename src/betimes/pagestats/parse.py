"""The `parse` stage, which runs in processes of its own: from bytes to statistics."""

import re
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from selectolax.lexbor import SelectolaxError
from w3lib.encoding import html_to_unicode

from betimes.pagestats.measures import measure
from betimes.pagestats.page import BadPage, Page

_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0e-\x1a\x1c-\x1f]")


def parse(page: Page, _: None = None) -> Page:
    """The page with its statistics or its error, and without its content."""
    if page.content is None:
        return page
    try:
        encoding, html = _decode(page.content, page.url)
        _check(html)
        return replace(page, content=None, stats=measure(html, encoding))
    except BadPage as error:
        return replace(page, content=None, error=str(error))
    except (MemoryError, SelectolaxError):
        # No markup is invalid to an HTML parser, so it fails only for want of memory.
        return replace(page, content=None, error="unparsable: the markup needs too much memory")


@contextmanager
def memory_limit(max_bytes: int) -> Iterator[None]:
    """Cap this process's memory.

    HTML reopens unclosed formatting tags in every later paragraph, so that 100 KB of markup can
    ask for a tree of many gigabytes, well within any time limit.
    """
    if sys.platform == "linux":
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        cap = min([max(1 << 30, 64 * max_bytes), *(each for each in limits if each >= 0)])
        resource.setrlimit(resource.RLIMIT_DATA, (cap, limits[1]))
    yield


def _decode(content: bytes, url: str | None) -> tuple[str, str]:
    try:
        encoding, html = html_to_unicode(None, content, url=url)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:
        # On a page cut off after `<meta`, w3lib's Rust code panics, which is not an Exception.
        raise BadPage(f"unparsable: the decoder failed ({error})") from None
    if encoding == "replacement":
        raise BadPage("unparsable: the page declares an encoding that browsers refuse")
    return encoding, html


def _check(html: str) -> None:
    if not html or html.isspace():
        raise BadPage("empty: the file has no content")
    # A tenth of compressed data is control characters. Real pages have stray ones too, so what
    # opens with a tag gets more room.
    start = html[:1024].lstrip()
    allowed = len(start) * (0.25 if start.startswith("<") else 0.02)
    if start.startswith("%PDF-") or len(_CONTROLS.findall(start)) > allowed:
        raise BadPage("binary: the file is not text")
