"""Reports. They read only the rollups."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date, datetime

import msgspec

from betimes.counter.database import Db
from betimes.counter.errors import CounterError
from betimes.counter.fold import PEOPLE, TOTAL, Cell, Counts, decode_counts
from betimes.counter.hits import DETAILS
from betimes.counter.sites import Site

BY = ("day", *DETAILS, "goal")
BLOCKED = "(blocked)"
DEFAULT_DAYS = 30

_ROLLUPS = """
SELECT day, counts FROM {counter}rollups
WHERE site = ? AND report = ? AND day BETWEEN ? AND ? ORDER BY day
"""


class Row(msgspec.Struct, omit_defaults=True, gc=False):
    value: str
    views: int
    visitors: int
    conversion: float | None = None
    """For a goal: the share of all visitors who reached it."""


class Period(msgspec.Struct, frozen=True):
    """Days in the site's time zone, both included."""

    first: date
    last: date

    @property
    def days(self) -> int:
        return (self.last - self.first).days + 1


ALL_TIME = Period(date.min, date.max)


def period(site: Site, first: str | None = None, last: str | None = None) -> Period:
    end = _date("to", last) if last else site.today()
    usual = date.fromordinal(max(end.toordinal() - DEFAULT_DAYS + 1, 1))
    start = _date("from", first) if first else usual
    if start > end:
        raise CounterError(f"from ({start}) is after to ({end})")
    return Period(start, end)


def report(db: Db, site: Site, by: str, period: Period) -> list[Row]:
    """Days and hours in order of time, and the rest by views. Visitors are summed over days."""
    if by == "day":
        days = ((day, counts.get(PEOPLE)) for day, counts in _rollups(db, site, TOTAL, period))
        return [Row(day, cell.views, cell.visitors) for day, cell in days if cell is not None]
    sums = _sum(db, site, by, period)
    if by == "referrer" and site.blocked:
        for host in [host for host in sums if site.blocks(host)]:
            _add(sums, {BLOCKED: sums.pop(host)})
    rows = [Row(value, cell.views, cell.visitors) for value, cell in sums.items()]
    if by == "hour":
        return sorted(rows, key=lambda row: datetime.fromisoformat(row.value))
    if by == "goal":
        everyone = totals(db, site, period)["visitors"]
        for row in rows:
            row.conversion = round(row.visitors / everyone, 4)
    return sorted(rows, key=lambda row: (-row.views, row.value))


def totals(db: Db, site: Site, period: Period) -> Counter[str]:
    """People's "views" and "visitors", and the hits of "bots", "prefetches" and "spam"."""
    sums = _sum(db, site, TOTAL, period)
    people = sums.pop(PEOPLE, Cell())
    apart = {kind: cell.views for kind, cell in sums.items()}
    return Counter(views=people.views, visitors=people.visitors, **apart)


def as_csv(by: str, rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer, width = csv.writer(text), 4 if by == "goal" else 3
    writer.writerow(Row.__struct_fields__[:width])
    for row in rows:
        writer.writerow(
            (_escape_formulas(row.value), row.views, row.visitors, row.conversion)[:width]
        )
    return text.getvalue()


def _escape_formulas(value: str) -> str:
    """A spreadsheet runs a cell that starts as a formula, and in many locales `;` starts a cell."""
    cells = value.split(";")
    return ";".join(f"'{c}" if c.lstrip(' "').startswith(tuple("=+-@")) else c for c in cells)


def _rollups(db: Db, site: Site, name: str, period: Period) -> Iterator[tuple[str, Counts]]:
    rows = db.rows(_ROLLUPS, site.id, name, period.first.isoformat(), period.last.isoformat())
    return ((day, decode_counts(counts)) for day, counts in rows)


def _sum(db: Db, site: Site, name: str, period: Period) -> Counts:
    sums: Counts = {}
    for _, counts in _rollups(db, site, name, period):
        _add(sums, counts)
    return sums


def _add(sums: Counts, counts: Counts) -> None:
    for value, cell in counts.items():
        if (total := sums.setdefault(value, cell)) is not cell:
            total.views += cell.views
            total.visitors += cell.visitors


def _date(name: str, text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise CounterError(f"{name} must be a date such as 2030-01-31, not {text[:40]!r}") from None
