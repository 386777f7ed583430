"""Importing logs. A part's hits and the record of its lines commit together."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any, cast

from betimes import Pipeline
from betimes.counter import addresses, logs, salts, sites
from betimes.counter.database import Database, Db
from betimes.counter.errors import CounterError
from betimes.counter.fold import fold
from betimes.counter.hits import Hit
from betimes.counter.logs import Parsed
from betimes.counter.sites import Site

VERDICTS = ("counted", "bots", "assets", "unsuccessful", "rejected", "already_imported")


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

    def source() -> Any:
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
    for parsed in stages.stream(source(), ordered=True):
        with database.write() as db:
            _store(db, site, parsed)
        tally.update(parsed.verdicts)
        on_part(parsed, tally)
    if failures:
        raise failures[0]
    return {"lines": tally.total()} | {verdict: tally[verdict] for verdict in VERDICTS}


def _store(db: Db, site: Site, parsed: Parsed) -> None:
    if not sites.lock(db, [site.id]):
        raise CounterError(f"{site.name} was removed during the import")
    done = _record(db, site, parsed)
    parsed.verdicts[:done] = ["already_imported"] * done
    salt_of = lru_cache(maxsize=None)(partial(salts.use, db, site.id))
    visitor = lru_cache(maxsize=None)(lambda day, identity: salts.visitor(salt_of(day), identity))
    hits = [
        (*hit[:3], visitor(hit[1], hit[3]), *hit[4:]) if hit[2] == "view" else hit
        for hit in parsed.hits[done:]
        if hit is not None
    ]
    fold(db, cast("list[Hit]", hits))


def _record(db: Db, site: Site, parsed: Parsed) -> int:
    """Note a part's lines as imported, and return how many of them were so already."""
    if set(parsed.verdicts) == {"rejected"}:
        return 0
    key = (site.id, parsed.name)
    rows = db.rows("SELECT trail FROM {counter}imports WHERE site = ? AND part = ?", *key)
    shared = max((_shared(trail, parsed.trail) for (trail,) in rows), key=len, default="")
    if shared != parsed.trail:
        sql = "DELETE FROM {counter}imports WHERE site = ? AND part = ? AND trail = ?"
        db.change(sql, *key, shared)
        db.change("INSERT INTO {counter}imports VALUES (?, ?, ?)", *key, parsed.trail)
    return len(shared) // 4


def _shared(one: str, other: str) -> str:
    """The start that two trails have in common."""
    pairs = enumerate(zip(one, other, strict=False))
    end = next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))
    return one[: end - end % 4]
