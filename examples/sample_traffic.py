"""`python -m examples.sample_traffic DB` fills a store with made-up visits, for the demo."""

import math
import random
import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from betimes import App
from betimes.counter import cleanup, sites
from betimes.counter.database import Database
from betimes.counter.fold import fold
from betimes.counter.hits import NONE, Hit, day_and_hour, excluded

T = TypeVar("T")

DAYS = 45
SITES = {
    "recipes.example": (700, "Food", "Asia/Almaty"),
    "trains.example": (260, "Travel", "Europe/Helsinki"),
    "allotment.example": (60, "Food", "America/Chicago"),
}
PAGES = ["/", "/about", "/search", *(f"/sample/article-{number}" for number in range(1, 40))]
REFERRERS = [NONE, "search.example", "forum.example", "news.example", "blog.example"]
CAMPAIGNS = [NONE] * 6 + ["sample-newsletter", "sample-launch"]
PLACES = [("US", "en"), ("DE", "de"), ("KZ", "kk"), ("FI", "fi"), ("BR", "pt"), ("JP", "ja")]
DEVICES = [
    ("1920x1080", "Chrome", "Windows"),
    ("390x844", "Mobile Safari", "iOS"),
    ("412x915", "Chrome Mobile", "Android"),
    ("1440x900", "Safari", "Mac OS X"),
    ("2560x1440", "Firefox", "Linux"),
]


def visits(site: sites.Site, daily: int, chance: random.Random) -> Iterator[Hit]:
    def pick(choices: Sequence[T]) -> T:
        return chance.choices(choices, [1 / rank for rank in range(1, len(choices) + 1)])[0]

    now = int(time.time()) // 60
    for _ in range(daily * DAYS):
        minute = now - int(DAYS * 1440 * chance.random() ** 1.15)
        if chance.random() < 0.2 * (2 + math.sin(minute / 1604) + math.sin(minute / 229.2)):
            continue
        day, hour = day_and_hour(site.timezone, minute)
        visitor, (country, language) = chance.getrandbits(63), pick(PLACES)
        source, rest = (pick(REFERRERS), pick(CAMPAIGNS)), (country, *pick(DEVICES), language)
        for _ in range(pick([1, 2, 3, 5])):
            yield (site.id, day, "view", visitor, hour, pick(PAGES), *source, *rest)
            source = (NONE, NONE)
        if chance.random() < 0.06:
            goal = pick(["sample-signup", "sample-download"])
            yield (site.id, day, "goal", visitor, hour, goal, *source, *rest)
        if chance.random() < 0.2:
            yield excluded(site.id, day, "bots")


def main(place: str) -> None:
    database = Database(App(place))
    for name, (daily, category, timezone) in SITES.items():
        with database.read() as db:
            old = sites.find(db, name)
        if old is not None:
            cleanup.remove(database, old)
        with database.write() as db:
            shown = dict.fromkeys(("public", "listed", "badge"), True)
            about = "SAMPLE TRAFFIC: a made-up site, with made-up visits."
            site = sites.add(
                db, name, timezone=timezone, category=category, description=about, **shown
            )
            fold(db, visits(site, daily, random.Random(name)))


if __name__ == "__main__":
    main(sys.argv[1])
