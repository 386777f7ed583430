"""What a user agent is: a person's browser and system, or a bot."""

import re
from functools import cache, lru_cache

import ua_parser
from is_crawler import is_crawler

from betimes.counter.hits import NONE, label

MAX_AGENT = 512

# Two exceptions to is_crawler: Cubot makes phones, and old UC Browsers look like crawlers.
_PHONE = re.compile("cubot", re.I)
_BOT = re.compile("bot|spider|crawl|headless", re.I)


@lru_cache(maxsize=20_000)
def browser_and_os(agent: str) -> tuple[str, str] | None:
    """None for a bot."""
    agent = _PHONE.sub("phone", agent)
    is_uc = "UCBrowser/" in agent or agent.startswith("UCWEB/")
    if _BOT.search(agent) if is_uc else is_crawler(agent):
        return None
    found = parser()(agent, ua_parser.Domain.USER_AGENT | ua_parser.Domain.OS)
    browser, system = found.user_agent, found.os
    return label(browser.family) if browser else NONE, label(system.family) if system else NONE


@cache
def parser() -> ua_parser.Resolver:
    """Slow to build, so it leaves out the rules for devices, which no report needs."""
    browsers, systems, _ = ua_parser.load_lazy_builtins()
    return ua_parser.Parser.from_matchers((browsers, systems, [])).resolver
