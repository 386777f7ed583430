"""A report's rows as the bars of its chart."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from betimes.counter.hits import day_and_hour
from betimes.counter.reports import Period, Row
from betimes.counter.sites import Site
from betimes.web.charts import Bar, Chart

MAX_BARS = 120
MAX_LABELS = 6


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
    width = math.ceil(period.days / MAX_BARS)
    starts = (period.first + timedelta(days=n) for n in range(0, period.days, width))
    form = "%b %-d" if period.days <= 366 else "%b %-d, %Y"
    bars = [Row(start.strftime(form), 0, 0) for start in starts]
    for row in days:
        bar = bars[(datetime.fromisoformat(row.value).date() - period.first).days // width]
        bar.views += row.views
        bar.visitors += row.visitors
    return _chart("day" if width == 1 else f"{width} days", bars)


def _chart(unit: str, rows: list[Row]) -> Chart:
    bars = [
        Bar(
            (row.views, row.visitors),
            f"{row.value}: {row.views:,} views, {row.visitors:,} visitors",
        )
        for row in rows
    ]
    marks = [((number + 0.5) / len(rows), row.value) for number, row in enumerate(rows)]
    every = math.ceil(len(rows) / MAX_LABELS)
    return Chart(f"Views and visitors by {unit}", ("pale", "strong"), bars, marks[::every])
