"""Adding hits to the rollups. It is all in the caller's transaction, so each counts once.

A rollup holds one report of one site's day: the views and visitors of each value, such as a page.
To count a visitor once for each value, the visitor's row for the day has a string of marks. A mark
is one character, whose code gives the report's position and the value's position in that report.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from betimes.counter import sites
from betimes.counter.database import Db, as_json
from betimes.counter.hits import DETAILS, Hit

MAX_VALUES = 2_000
"""In one report of one site's day. Further values are counted under `OTHER`."""

OTHER = "other"
TOTAL = "total"
"""The report whose values are "people", and the kinds of hit that are not people's visits."""

PEOPLE = "people"
REPORTS = (TOTAL, "goal", *DETAILS)
"""Their order is part of each stored mark."""


class Cell(msgspec.Struct, array_like=True, gc=False):
    """Not a list, because the garbage collector would then be most of a large report's time."""

    views: int = 0
    visitors: int = 0


Counts = dict[str, Cell]

decode_counts = msgspec.json.Decoder(Counts).decode

_LOAD = f"""
SELECT report, counts FROM {{counter}}rollups
WHERE site = ? AND day = ? AND report IN {REPORTS}
"""

_SAVE = """
INSERT INTO {counter}rollups SELECT ?, ?, key, value FROM {pairs} WHERE true
ON CONFLICT (site, report, day) DO UPDATE SET counts = excluded.counts
"""

_KNOWN = """
SELECT CAST({object}(key, (
    SELECT marks FROM {counter}visitors
    WHERE site = ? AND day = ? AND visitor = CAST(key AS bigint)
)) AS text) FROM {pairs}
"""

_MARK = """
INSERT INTO {counter}visitors SELECT ?, ?, CAST(key AS bigint), value FROM {pairs} WHERE true
ON CONFLICT (site, day, visitor) DO UPDATE SET marks = excluded.marks
"""

_decode_known = msgspec.json.Decoder(dict[int, str | None]).decode


def fold(db: Db, hits: Iterable[Hit]) -> None:
    """The hits of a site that has been removed are dropped."""
    days: defaultdict[tuple[int, str], list[Hit]] = defaultdict(list)
    for hit in hits:
        days[hit[:2]].append(hit)
    existing = sites.lock(db, {site for site, _ in days})
    for (site, day), its_hits in days.items():
        if site in existing:
            _Day(db, site, day).add(its_hits)


class _Day:
    """One site's rollups for one day."""

    def __init__(self, db: Db, site: int, day: str) -> None:
        self._db = db
        self._key = (site, day)
        self._stored = dict(db.rows(_LOAD, site, day))
        self._changed: dict[str, Counts] = {}
        self._cells: dict[str, Cell] = {}
        self._marks: defaultdict[int, set[str]] = defaultdict(set)

    def add(self, hits: Sequence[Hit]) -> None:
        if views := [hit for hit in hits if hit[2] == "view"]:
            _, _, _, visitors, *details = zip(*views, strict=True)
            columns = map(self._count, DETAILS, details)
            self._mark_visitors(visitors, self._count(TOTAL, [PEOPLE] * len(views)), *columns)
        if goals := [hit for hit in hits if hit[2] == "goal"]:
            people = self._count(TOTAL, [PEOPLE] * len(goals), weight=0)
            names = self._count("goal", [hit[5] for hit in goals])
            self._mark_visitors([hit[3] for hit in goals], people, names)
        if len(views) + len(goals) < len(hits):
            self._count(TOTAL, [hit[2] for hit in hits if hit[2] not in ("view", "goal")])
        if self._marks:
            self._count_visitors()
        changed = {report: as_json(counts) for report, counts in self._changed.items()}
        self._db.change(_SAVE, *self._key, as_json(changed))

    def _count(self, report: str, values: Sequence[str], weight: int = 1) -> Iterator[str]:
        """Add a view for each value, and return the values' marks."""
        if report not in self._changed:
            self._changed[report] = decode_counts(self._stored.get(report, "{}"))
        counts = self._changed[report]
        first = 0x100 + 0x1000 * REPORTS.index(report)
        places = dict(zip(counts, range(first, first + len(counts)), strict=True))
        marks = {}
        for value, views in Counter(values).items():
            name = value if value in counts or len(counts) < MAX_VALUES else OTHER
            if name not in counts:
                places[name], counts[name] = first + len(counts), Cell()
            counts[name].views += views * weight
            marks[value] = mark = chr(places[name])
            self._cells[mark] = counts[name]
        return map(marks.__getitem__, values)

    def _mark_visitors(self, visitors: Sequence[int], *columns: Iterator[str]) -> None:
        by_visitor = self._marks
        for visitor, marks in zip(visitors, zip(*columns, strict=True), strict=True):
            by_visitor[visitor].update(marks)

    def _count_visitors(self) -> None:
        wanted = dict.fromkeys(sorted(self._marks))
        [(known,)] = self._db.rows(_KNOWN, *self._key, as_json(wanted))
        changed, firsts = {}, []
        for visitor, before in _decode_known(known).items():
            marks = self._marks[visitor]
            if new := "".join(marks.difference(before) if before else marks):
                changed[visitor] = (before or "") + new
                firsts.append(new)
        for mark, visitors in Counter("".join(firsts)).items():
            self._cells[mark].visitors += visitors
        self._db.change(_MARK, *self._key, as_json(changed))
