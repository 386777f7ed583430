"""The overview's three charts."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from betimes.model.times import span
from betimes.monitor import tallies
from betimes.monitor.counts import JobCounts
from betimes.monitor.tallies import Period
from betimes.store.stats import Tally
from betimes.web.charts import Bar, Chart


def past(period: Period, stored: Sequence[Tally], now: int) -> dict[str, Any]:
    by_slot: dict[int, list[Tally]] = defaultdict(list)
    for tally in stored:
        by_slot[tally.slot].append(tally)
    late, ended = [], []
    total: Counter[str] = Counter()
    for slot in period.slots(now):
        total += (amounts := tallies.sums(by_slot[slot]))
        when = f"From {span(now - slot)} ago"
        p99, p50 = (tallies.percentile(amounts, percent) for percent in (99, 50))
        late.append(Bar((p99 or 0, p50 or 0), f"{when}: p50 {span(p50)}, p99 {span(p99)}"))
        done, erred = amounts["done"], amounts["retry"] + amounts["failed"]
        tip = f"{when}: {done:,} done, {erred:,} errors"
        ended.append(Bar((erred and done + erred, done), tip))
    whole = period.step * period.bars
    marks = [(0, f"{span(whole)} ago"), (0.5, f"{span(whole / 2)} ago"), (1, "now")]
    return {
        "lateness": Chart("Lateness at p50 and p99", ("pale", "strong"), late, marks, span),
        "throughput": Chart("Attempts that ended", ("erred", "strong"), ended, marks),
        "percentiles": {percent: tallies.percentile(total, percent) for percent in (50, 90, 99)},
        "total": total,
    }


def coming(period: Period, counts: JobCounts) -> dict[str, Any]:
    due = [counts.coming[bar] for bar in range(period.bars)]
    bars = [Bar((n,), f"Up to {span(bar * period.step)}: {n:,}") for bar, n in enumerate(due, 1)]
    whole = period.step * period.bars
    marks = [(0, "now"), (0.5, f"in {span(whole / 2)}"), (1, f"in {span(whole)}")]
    chart = Chart("Jobs that fall due", ("strong",), bars, marks)
    return {"coming": chart, "soon": sum(due), "later": counts.coming[period.bars]}
