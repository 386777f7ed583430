"""The numbers behind a report's chart. The template draws them."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from betimes.counter.hits import day_and_hour
from betimes.counter.reports import Period, Row
from betimes.counter.sites import Site

MOST_BARS = 120
MOST_LABELS = 6


class Chart(NamedTuple):
    unit: str
    bars: list[Row]
    top: int
    """A round number that no bar passes."""
    label_every: int


def by_hour(site: Site, period: Period, hours: Sequence[Row]) -> Chart:
    """Every hour that one day had, with or without visits."""
    known = {row.value: row for row in hours}
    midnight = datetime.combine(period.first, time(), ZoneInfo(site.timezone))
    minute = int((midnight - datetime.fromtimestamp(0, UTC)).total_seconds()) // 60
    moments = [day_and_hour(site.timezone, minute + 15 * step) for step in range(26 * 4)]
    names = dict.fromkeys(hour for day, hour in moments if day == period.first.isoformat())
    rows = [known.get(name) or Row(name, 0, 0) for name in names | dict.fromkeys(known)]
    return _chart("hour", [Row(row.value[11:16], row.views, row.visitors) for row in rows])


def by_day(period: Period, days: Sequence[Row]) -> Chart:
    """A long period has several days to a bar."""
    width = math.ceil(period.days / MOST_BARS)
    starts = (period.first + timedelta(days=n) for n in range(0, period.days, width))
    form = "%b %-d" if period.days <= 366 else "%b %-d, %Y"
    bars = [Row(start.strftime(form), 0, 0) for start in starts]
    for row in days:
        bar = bars[(datetime.fromisoformat(row.value).date() - period.first).days // width]
        bar.views += row.views
        bar.visitors += row.visitors
    return _chart("day" if width == 1 else f"{width} days", bars)


def _chart(unit: str, bars: list[Row]) -> Chart:
    most = max(2, *(max(bar.views, bar.visitors) for bar in bars))
    scale = 10 ** (len(str(most)) - 1)
    top = next(
        n * scale for n in (1, 2, 3, 4, 5, 6, 8, 10) if n * scale >= most and n * scale % 2 == 0
    )
    return Chart(unit, bars, top, math.ceil(len(bars) / MOST_LABELS))
