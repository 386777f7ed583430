"""Importing logs. A part's hits and the record of its lines commit together."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import cast

from betimes import Pipeline
from betimes.counter import addresses, logs, salts, sites
from betimes.counter.database import Database, Db
from betimes.counter.errors import CounterError
from betimes.counter.fold import fold
from betimes.counter.hits import Hit
from betimes.counter.logs import Parsed
from betimes.counter.sites import Site

VERDICTS = ("counted", "bots", "assets", "unsuccessful", "rejected", "already_imported")

_TRAILS = "SELECT trail FROM {counter}imports WHERE site = ? AND part = ?"
_FORGET = "DELETE FROM {counter}imports WHERE site = ? AND part = ? AND trail = ?"
_RECORD = "INSERT INTO {counter}imports VALUES (?, ?, ?)"


def import_logs(
    database: Database,
    site: Site,
    files: Sequence[str],
    mmdb: str | None = None,
    on_part: Callable[[Parsed, Counter[str]], None] = lambda *_: None,
) -> dict[str, int]:
    """Returns how many lines there were, and how many got each verdict."""
    addresses.countries(mmdb)
    failures: list[CounterError] = []

    def source() -> Iterator[logs.Part]:
        # What was read before a damaged file is still stored.
        try:
            yield from chain.from_iterable(map(logs.parts, files))
        except CounterError as error:
            failures.append(error)

    parse = partial(logs.parse, site, mmdb)
    stages = Pipeline[logs.Part, logs.Part]().map(
        parse, name="parse", mode="process", workers="auto", buffer=4
    )
    tally: Counter[str] = Counter()

    @lru_cache(maxsize=1_000)
    def salt_of(day: str, period: int) -> bytes:
        with database.write() as db:
            return salts.use(db, site.id, day)

    for parsed in stages.stream(source(), ordered=True):
        _store(database, site, parsed, salt_of)
        tally.update(parsed.verdicts)
        on_part(parsed, tally)
    if failures:
        raise failures[0]
    return {"lines": tally.total()} | {verdict: tally[verdict] for verdict in VERDICTS}


def _store(
    database: Database, site: Site, parsed: Parsed, salt_of: Callable[[str, int], bytes]
) -> None:
    if set(parsed.verdicts) == {"rejected"}:
        return
    with database.read() as db:
        known = _imported(db, site, parsed)
    # Hash the visitors before the write transaction, which holds up the collector.
    hits, period = parsed.hits, int(time.monotonic() // salts.REFRESH_SECONDS)
    for place in range(len(known) // 4, len(hits)):
        if (hit := hits[place]) is not None and hit[2] == "view":
            hits[place] = (*hit[:3], salts.visitor(salt_of(hit[1], period), hit[3]), *hit[4:])
    if known != parsed.trail:
        with database.write() as db:
            if not sites.lock(db, [site.id]):
                raise CounterError(f"{site.name} was removed during the import")
            # Another import may have come further meanwhile.
            if (known := _imported(db, site, parsed)) != parsed.trail:
                db.change(_FORGET, site.id, parsed.name, known)
                db.change(_RECORD, site.id, parsed.name, parsed.trail)
                fold(db, cast("Iterable[Hit]", filter(None, hits[len(known) // 4 :])))
    done = len(known) // 4
    parsed.verdicts[:done] = ["already_imported"] * done


def _imported(db: Db, site: Site, parsed: Parsed) -> str:
    """The start of a part's trail whose lines have been imported."""
    rows = db.rows(_TRAILS, site.id, parsed.name)
    common = max((len(os.path.commonprefix([trail, parsed.trail])) for (trail,) in rows), default=0)
    return parsed.trail[: common - common % 4]
